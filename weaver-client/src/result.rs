//! What a search found.

use std::collections::BTreeSet;
use std::fmt;

use nanoserde::{DeJson, SerJson};

use crate::directed::Payloads;
use crate::protocol::SearchResult;
use crate::session;

/// A part of a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerJson, DeJson)]
pub enum Role {
    /// The body of a `#[weaver::test]`.
    Body,
    /// The set-up that runs before the threads.
    Before,
    /// A thread, counted from 0 in the order given.
    Thread(usize),
    /// What runs after the threads, including the drop of their shared state.
    After,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Role::Body => f.write_str("the test"),
            Role::Before => f.write_str("the set-up"),
            Role::Thread(index) => write!(f, "thread {}", index + 1),
            Role::After => f.write_str("the final check"),
        }
    }
}

/// A panic in a failing execution.
#[derive(Clone, Debug, PartialEq, Eq, SerJson, DeJson)]
pub struct Panic {
    /// Who panicked.
    pub role: Role,
    /// The payload's text.
    pub message: String,
    /// Where, as `file:line:column`.
    pub location: Option<String>,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{} panicked at {location}:", self.role)?,
            None => write!(f, "{} failed:", self.role)?,
        }
        write!(f, "\n{}", self.message)
    }
}

/// What a search found. It displays as the report.
#[derive(Clone, Debug)]
#[must_use = "a failure goes unnoticed unless the result is checked"]
pub struct RunResult(pub(crate) SearchResult, pub(crate) Payloads);

impl RunResult {
    /// Whether every execution passed.
    pub fn passed(&self) -> bool {
        self.0.failure.is_none()
    }

    /// `pass`, or the kind of failure: `panic`, `deadlock`, `livelock`, `use-after-free`, ...
    pub fn verdict(&self) -> &str {
        self.0.failure.as_deref().unwrap_or("pass")
    }

    /// The panics of the failing execution.
    pub fn panics(&self) -> &[Panic] {
        &self.0.panics
    }

    /// The panic of one role in the failing execution.
    pub fn panic_of(&self, role: Role) -> Option<&Panic> {
        self.0.panics.iter().find(|panic| panic.role == role)
    }

    /// The `Debug` form of each distinct value given to [`observe`](crate::observe).
    pub fn outcomes(&self) -> BTreeSet<&str> {
        self.0.observations.iter().map(String::as_str).collect()
    }

    /// How many executions ran, up to and including the first failure.
    pub fn executions(&self) -> u64 {
        self.0.executions
    }

    /// Whether the search exhausted the bounded space that its report states.
    pub fn is_complete(&self) -> bool {
        self.0.complete
    }

    /// The token that replays the failure.
    pub fn replay_token(&self) -> Option<&str> {
        self.0.replay.as_deref()
    }

    /// How many preemptions the failing schedule has.
    pub fn preemptions(&self) -> Option<u64> {
        self.0.preemptions
    }

    /// Prints the output of a pass's first execution, and what the pass covered.
    ///
    /// # Panics
    /// With the report, if an execution failed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
        session::announce(&self.0);
    }
}

#[doc(hidden)]
impl From<SearchResult> for RunResult {
    fn from(result: SearchResult) -> Self {
        RunResult(result, Payloads::default())
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.report.trim_end())
    }
}
