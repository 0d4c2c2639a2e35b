//! Gets a test's work done under `weaverd`, however the test was started.
//!
//! Under `weaverd run` the test is traced already. Under plain `cargo test` it starts
//! `weaverd serve`, which launches a traced copy of that one test. Both copies run the test's
//! code; at each [`delegate`] the traced one does the work and the untraced one takes its answer.

pub mod channel;
mod discover;
mod panics;
mod race;
mod server;

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use panics::describe;
pub use panics::{cannot_run, catch};
pub use race::race;

use crate::protocol::{
    Answer, Failure, Message, Op, SERVING_VARIABLE, SearchRequest, SearchResult, decode, encode,
};
use crate::{Role, RunResult};

/// Whether Weaver can run on this platform.
pub const SUPPORTED: bool = cfg!(all(target_os = "linux", target_arch = "x86_64", not(miri)));

/// Set in the traced copy while it does delegated work.
static DELEGATED: AtomicBool = AtomicBool::new(false);

/// How a body is being run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As one execution of its own search. The process is rewound when the body returns.
    Searched,
    /// Once, inside an execution of an enclosing search, which goes on afterwards.
    Nested,
}

/// Runs one search from either copy of a test.
pub fn run(request: &SearchRequest, body: impl Fn(Mode) -> Result<(), Failure>) -> RunResult {
    delegate(|| search(request, body)).unwrap_or_else(skipped).into()
}

/// Does `work` in the traced copy, and returns its value or repeats its panic in both copies.
///
/// Returns `None` on a platform where Weaver cannot run.
pub fn delegate<T: Message>(work: impl FnOnce() -> T) -> Option<T> {
    if !SUPPORTED {
        return None;
    }
    if !channel::is_open() {
        return match server::next_answer() {
            Answer::Returned(message) => Some(understand(message.as_bytes())),
            Answer::Panicked(message) => panic!("{message}"),
        };
    }
    if DELEGATED.load(Relaxed) {
        return Some(work());
    }
    panics::record_locations();
    DELEGATED.store(true, Relaxed);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    DELEGATED.store(false, Relaxed);
    if std::env::var_os(SERVING_VARIABLE).is_some() {
        let answer = match &result {
            Ok(value) => Answer::Returned(encode(value)),
            Err(payload) => Answer::Panicked(panics::message(payload.as_ref())),
        };
        channel::call(Op::Tell, 0, encode(&answer).as_bytes());
    }
    Some(result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

/// Runs `body` once for each execution of a search. Call it inside [`delegate`].
///
/// Nothing that `body` does to memory is visible afterwards, unless the search was nested.
pub fn search(request: &SearchRequest, body: impl Fn(Mode) -> Result<(), Failure>) -> SearchResult {
    search_from(false, request, &body)
}

/// As [`search`], for a body that calls [`race`]. What comes before that call is not searched.
pub fn search_race(
    request: &SearchRequest,
    body: impl Fn(Mode) -> Result<(), Failure>,
) -> SearchResult {
    search_from(true, request, &body)
}

fn search_from(
    race: bool,
    request: &SearchRequest,
    body: &dyn Fn(Mode) -> Result<(), Failure>,
) -> SearchResult {
    match channel::call(Op::Search, race.into(), encode(request).as_bytes()) {
        Op::EXECUTE => {
            // No panic may leave an execution, not even one from a destructor.
            let result = catch(Role::After, || body(Mode::Searched));
            match result.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(()) => channel::call(Op::Finish, 0, &[]),
                Err(failure) => channel::call(Op::Finish, 1, encode(&failure).as_bytes()),
            };
            unreachable!("weaverd resumed an execution that had finished")
        }
        Op::NESTED => nested_result(body(Mode::Nested)),
        length => understand(&channel::fetch(length)),
    }
}

/// Does bookkeeping that no other thread can see. `weaverd` knows this function by name, and
/// counts no steps inside it, which keeps executions short and traces clean.
#[inline(never)]
pub(crate) fn unlogged<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// The result of a search on a platform where Weaver cannot run.
pub fn skipped() -> SearchResult {
    let warning = "skipped: Weaver runs on Linux x86_64 only".to_owned();
    SearchResult { report: warning.clone(), warning: Some(warning), ..SearchResult::default() }
}

/// Says what a pass printed and covered. A traced test leaves that to `weaverd`.
pub(crate) fn announce(result: &SearchResult) {
    if channel::is_open() {
        return;
    }
    println!("{}{}", result.output.as_deref().unwrap_or_default(), result.report.trim_end());
    if let Some(warning) = &result.warning {
        // The harness would hide what `eprintln!` prints in a passing test.
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("test");
        let _ = std::io::stderr().write_all(format!("warning: {test}: {warning}\n").as_bytes());
    }
}

pub(crate) fn nested_result(result: Result<(), Failure>) -> SearchResult {
    let mut nested = SearchResult { executions: 1, ..SearchResult::default() };
    if let Err(Failure { panics }) = result {
        nested.failure = Some("panic".into());
        nested.report = panics.iter().map(|panic| format!("{panic}\n")).collect();
        nested.panics = panics;
    }
    nested
}

fn understand<T: Message>(line: &[u8]) -> T {
    decode(line).unwrap_or_else(|error| {
        cannot_run(&format!(
            "an answer from the traced copy of this test cannot be read: {error}\n\
             A test must make the same calls to Weaver, in the same order, each time it runs."
        ))
    })
}
