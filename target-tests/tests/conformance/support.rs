//! What the conformance tests share.

use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;

use weaver::{Breakpoint, CodePosition, Role, RunResult, TestThread};

/// The number of the line of `source` that ends in the comment `marker`.
pub fn line_in(source: &str, marker: &str) -> u32 {
    let index = source.lines().position(|line| line.ends_with(&format!("// {marker}")));
    index.unwrap_or_else(|| panic!("no line is marked {marker:?}")) as u32 + 1
}

/// The number of a marked line of the subjects.
pub fn line_number(marker: &str) -> u32 {
    line_in(include_str!("subjects.rs"), marker)
}

/// A marked line of the subjects.
pub fn line(marker: &str) -> CodePosition {
    CodePosition::line("conformance/subjects.rs", line_number(marker))
}

/// The numbers that the runs of a passing test observed.
#[track_caller]
pub fn observed(result: &RunResult) -> BTreeSet<usize> {
    result.assert_passed();
    result.outcomes().iter().map(|outcome| outcome.parse().unwrap()).collect()
}

#[track_caller]
pub fn assert_fails(result: &RunResult, verdict: &str, role: Role, text: &str) {
    assert_eq!(result.verdict(), verdict, "{result}");
    let roles: Vec<Role> = result.panics().iter().map(|panic| panic.role).collect();
    assert_eq!(roles, [role], "{result}");
    assert!(result.panics()[0].message.contains(text), "expected {text:?} in: {result}");
}

/// Runs `work` on a thread, and has `look` look at the state each time it comes to `position`.
pub fn at_each_hit<T: Default + Sync, V>(
    position: impl Into<CodePosition>,
    work: impl FnOnce(&T) + Send,
    look: impl Fn(&T) -> V,
) -> Vec<V> {
    let state = T::default();
    thread::scope(|scope| {
        let worker = TestThread::scoped(scope, || work(&state));
        let breakpoint = Breakpoint::at(position).thread(&worker);
        worker.start();
        let mut seen = Vec::new();
        while breakpoint.try_wait().is_ok() {
            seen.push(look(&state));
            breakpoint.resume();
            breakpoint.rebind(&worker);
        }
        // Some of the work panics on purpose.
        let _ = worker.try_join();
        seen
    })
}

/// Polls a future until it is ready.
pub fn block_on(future: impl Future<Output = ()>) {
    let mut future = pin!(future);
    while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

/// The message with which `body` panics.
#[track_caller]
pub fn panic_of<R>(body: impl FnOnce() -> R) -> String {
    let Err(payload) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)) else {
        panic!("it did not panic");
    };
    let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
    literal.unwrap_or_else(|| payload.downcast_ref::<String>().unwrap().clone())
}
