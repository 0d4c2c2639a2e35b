//! Finds, explains and replays thread-interleaving bugs in unmodified code.

#[doc(hidden)]
pub mod protocol;
