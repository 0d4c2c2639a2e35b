//! Finds, explains and replays thread-interleaving bugs in unmodified code.
//!
//! Mark a test with [`#[weaver::test]`](macro@test) to search the interleavings of whatever
//! threads it starts, or give each thread's part to [`interleave`]. Both run under plain
//! `cargo test`, given the `weaverd` command.
#![allow(clippy::question_mark, reason = "nanoserde's derived code trips it")]

#[doc(hidden)]
pub mod asynchronous;
mod check;
mod directed;
#[cfg(feature = "fixture")]
pub mod fixture;
mod interleave;
mod linearizability;
mod options;
mod position;
#[doc(hidden)]
pub mod protocol;
mod result;
#[doc(hidden)]
pub mod session;

pub use check::{TestReturn, check, observe};
pub use directed::{
    BlockingAnswer, BlockingProxy, Breakpoint, Checkpoint, Hit, Intercepted, Interceptor, Place,
    Script, Scripts, Status, Stop, Sweep, SweepOptions, TestThread, ThreadMonitor, ThreadRef,
    Unreachable, Unresolved, direct, functions_of, lines_of, scripts, sweep, try_direct,
};
#[doc(hidden)]
pub use directed::{Group, check_return};
pub use interleave::{Interleave, Returned, interleave};
pub use linearizability::{
    Against, Arguments, Itself, Linearizable, generate, linearizable, linearizable_against,
    would_block,
};
pub use options::{Names, Options, Time};
pub use position::{Call, CodePosition, ParsePositionError};
pub use result::{Panic, Role, RunResult};
pub use weaver_macros::{proxy, test, threaded};

/// All that a test needs, for `use weaver::prelude::*`.
///
/// It leaves out the attribute [`test`](macro@crate::test). Rust rejects a plain `#[test]` as
/// ambiguous beside a glob that brings in another, as `use weaver::*` does.
pub mod prelude {
    pub use crate::{
        BlockingAnswer, BlockingProxy, Breakpoint, Checkpoint, CodePosition, Options, Role,
        RunResult, Script, Scripts, Sweep, SweepOptions, TestThread, ThreadMonitor, check, direct,
        generate, interleave, linearizable, linearizable_against, observe, proxy, scripts, sweep,
        threaded, try_direct, would_block,
    };
}
