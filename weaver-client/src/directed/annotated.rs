//! What the tests that `#[weaver::threaded]` writes have in common.

use super::link;
use crate::protocol::Failure;
use crate::protocol::directed::Plan;
use crate::{Role, RunResult, TestReturn, session};

/// Fails the calling role if a method returned an error.
#[track_caller]
pub fn check_return(returned: impl TestReturn) {
    if let Some(message) = returned.failure() {
        panic!("{message}");
    }
}

/// One test of an annotated `impl` block.
pub struct Group {
    /// Runs before the first run.
    pub before_all: fn(),
    /// Makes the runs.
    pub run: fn() -> RunResult,
    /// Runs after the last run, even if that failed.
    pub after_all: fn(),
    /// The role that should panic, and some of its message.
    pub expected: Option<(Role, &'static str)>,
}

impl Group {
    /// Runs a `#[test]` method under [`direct`](crate::direct), and then `after` even if it failed.
    pub fn directed<T>(before: fn() -> T, test: fn(&T), after: fn(&T)) -> RunResult {
        link::run(Plan::Free, |_| {
            let state = session::catch(Role::Before, before)?;
            let stages = [(Role::Body, test), (Role::After, after)];
            let results = stages.map(|(role, stage)| session::catch(role, || stage(&state)));
            let panics: Vec<_> = results.into_iter().filter_map(Result::err).collect();
            if panics.is_empty() { Ok(()) } else { Err(Failure { panics }) }
        })
    }

    /// Runs the test.
    #[track_caller]
    pub fn test(self) {
        // Only the traced copy has the state that the runs start from.
        let result = session::delegate(|| {
            (self.before_all)();
            let result = (self.run)();
            (self.after_all)();
            result.0
        });
        let result = RunResult::from(result.unwrap_or_else(session::skipped));
        let Some((role, text)) = self.expected else { return result.assert_passed() };
        assert!(!result.passed(), "{role} should have panicked, but every run passed");
        let panic = result.panics().iter().find(|panic| panic.role == role);
        assert!(
            result.verdict() == "panic" && panic.is_some_and(|it| it.message.contains(text)),
            "{role} should have panicked with {text:?}, but the test failed in another way:\n{result}"
        );
    }
}
