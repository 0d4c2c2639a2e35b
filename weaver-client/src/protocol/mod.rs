//! What the client and `weaverd` say to each other.

mod call;

pub use call::{CHANNEL_FD, CHANNEL_VARIABLE, Call, Op};
