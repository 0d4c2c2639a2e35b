//! The only unsafe code: thin, safe wrappers over the kernel, and the agent that runs in subjects.

#[allow(missing_docs, dead_code, reason = "some of it is only for the agent")]
pub mod abi;
#[cfg(any())]
#[path = "agent/main.rs"]
mod agent; // Declared so that rustfmt sees it. `build.rs` compiles it.
pub mod cores;
mod mapped_file;
mod shared;
mod tracee;

pub use mapped_file::map_file;
pub use shared::Shared;
pub use tracee::{Event, Tracee};
