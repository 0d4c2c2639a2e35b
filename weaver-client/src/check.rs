//! Searches a whole test body.

use std::fmt::Debug;
use std::process::ExitCode;

use crate::protocol::{Failure, Op, SearchKind, SearchRequest};
use crate::session::{self, channel};
use crate::{Options, Panic, Role, RunResult};

/// What a test may return.
pub trait TestReturn {
    /// Why the test failed, if it did.
    fn failure(self) -> Option<String>;
}

impl TestReturn for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl TestReturn for ExitCode {
    fn failure(self) -> Option<String> {
        (self != ExitCode::SUCCESS).then(|| format!("it returned {self:?}"))
    }
}

impl<T: TestReturn, E: Debug> TestReturn for Result<T, E> {
    fn failure(self) -> Option<String> {
        self.map_or_else(|error| Some(format!("Error: {error:?}")), T::failure)
    }
}

/// Searches the interleavings of whatever threads `body` starts.
///
/// This is [`#[weaver::test]`](macro@crate::test) as a function, for a test that examines the
/// result.
pub fn check<R: TestReturn>(options: Options, body: impl Fn() -> R) -> RunResult {
    let request = SearchRequest { options, kind: SearchKind::Explore };
    session::run(&request, |_| judge(&body))
}

/// Runs a test's body, which fails by panicking or by what it returns.
pub(crate) fn judge<R: TestReturn>(body: impl FnOnce() -> R) -> Result<(), Failure> {
    match session::catch(Role::Body, || body().failure())? {
        None => Ok(()),
        Some(message) => Err(Panic { role: Role::Body, message, location: None }.into()),
    }
}

/// Records an outcome of this execution, for [`RunResult::outcomes`].
///
/// Any thread may call it. Outside a search it does nothing.
pub fn observe(outcome: impl Debug) {
    if channel::is_open() {
        channel::call(Op::Observe, 0, format!("{outcome:?}").as_bytes());
    }
}
