//! Tests that say themselves where threads stop: breakpoints, sweeps and scripts.

mod annotated;
mod breakpoint;
mod cast;
mod checkpoint;
mod link;
mod options;
mod outcome;
mod proxy;
mod questions;
mod scripts;
mod sweep;
mod thread;

use std::cell::Cell;

#[doc(hidden)]
pub use annotated::{Group, check_return};
pub use breakpoint::{Breakpoint, Hit, Stop, Unreachable};
pub use checkpoint::{BlockingAnswer, Checkpoint};
pub use options::SweepOptions;
pub(crate) use outcome::Payloads;
pub use outcome::Place;
pub use proxy::{BlockingProxy, Intercepted, Interceptor};
pub use questions::{Unresolved, functions_of, lines_of};
pub use scripts::{Script, Scripts, scripts};
pub use sweep::{Sweep, sweep};
pub use thread::{Status, TestThread, ThreadMonitor, ThreadRef};

use crate::check::judge;
use crate::protocol::directed::Plan;
use crate::{RunResult, TestReturn};

/// Runs a test that steers its threads itself, with [`Breakpoint`]s and [`TestThread`]s.
///
/// The body runs once, in a traced copy of the test. One thread runs at a time, and the others
/// get their turn only while the body waits.
///
/// # Panics
/// With the report, if the body fails or the threads deadlock.
#[track_caller]
pub fn direct<R: TestReturn>(body: impl FnOnce() -> R) {
    try_direct(body).assert_passed();
}

/// As [`direct`], for a test that examines the result.
pub fn try_direct<R: TestReturn>(body: impl FnOnce() -> R) -> RunResult {
    let body = Cell::new(Some(body));
    link::run(Plan::Free, |_| {
        judge(body.take().expect("each execution starts with the body untaken"))
    })
}
