//! Search options, as a test's source gives them.

use std::path::Path;
use std::time::Duration;

use nanoserde::{DeJson, SerJson};

/// How to search. Options on `weaverd`'s command line, or in `WEAVER_*` variables, win over these.
#[derive(Clone, Debug, Default, PartialEq, SerJson, DeJson)]
#[non_exhaustive]
pub struct Options {
    /// The budget in seconds.
    pub seconds: Option<f64>,
    /// The budget in executions.
    pub executions: Option<u64>,
    /// The seed of the search.
    pub seed: Option<u64>,
    /// How many workers search at once.
    pub jobs: Option<usize>,
    /// The name of the strategy.
    pub strategy: Option<String>,
    /// The checks to leave out, separated by commas.
    pub without: Option<String>,
    /// The faults to inject, separated by commas.
    pub faults: Option<String>,
    /// How long runnable work may be held up in one execution, such as `50ms`.
    pub stall: Option<String>,
    /// The file of data races to excuse.
    pub suppressions: Option<String>,
}

/// One name, several separated by commas, or an array of them.
pub trait Names {
    /// The names, separated by commas.
    fn joined(self) -> String;
}

impl Names for &str {
    fn joined(self) -> String {
        self.into()
    }
}

impl Names for String {
    fn joined(self) -> String {
        self
    }
}

impl Names for &[&str] {
    fn joined(self) -> String {
        self.join(",")
    }
}

impl<const N: usize> Names for [&str; N] {
    fn joined(self) -> String {
        self.join(",")
    }
}

/// A length of time: a [`Duration`], text such as `"50ms"`, or `0`.
pub trait Time {
    /// The time as the command line would have it.
    fn spelled(self) -> String;
}

impl Time for Duration {
    fn spelled(self) -> String {
        format!("{}s {}ns", self.as_secs(), self.subsec_nanos())
    }
}

impl Time for &str {
    fn spelled(self) -> String {
        self.into()
    }
}

impl Time for String {
    fn spelled(self) -> String {
        self
    }
}

impl Time for i32 {
    fn spelled(self) -> String {
        self.to_string()
    }
}

fn extended(list: Option<String>, more: impl Names) -> Option<String> {
    Some(list.map(|list| list + ",").unwrap_or_default() + &more.joined())
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops searching after this long.
    ///
    /// # Panics
    /// If `seconds` is not a positive, finite number.
    #[track_caller]
    pub fn seconds(self, seconds: impl Into<f64>) -> Self {
        let seconds = seconds.into();
        assert!(seconds > 0.0 && seconds.is_finite(), "`seconds` must be above 0, not {seconds}");
        Self { seconds: Some(seconds), ..self }
    }

    /// Stops searching after this many executions.
    ///
    /// # Panics
    /// If `executions` is 0.
    #[track_caller]
    pub fn executions(self, executions: u64) -> Self {
        assert!(executions > 0, "`executions` must be at least 1");
        Self { executions: Some(executions), ..self }
    }

    /// Seeds the search. The default seed is fixed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Searches with this many workers.
    ///
    /// # Panics
    /// If `jobs` is 0.
    #[track_caller]
    pub fn jobs(self, jobs: usize) -> Self {
        assert!(jobs > 0, "`jobs` must be at least 1");
        Self { jobs: Some(jobs), ..self }
    }

    /// Searches with one named strategy, such as `"pct"`.
    pub fn strategy(self, name: impl Into<String>) -> Self {
        Self { strategy: Some(name.into()), ..self }
    }

    /// Leaves out any of `races`, `weak-memory`, `spurious`, `task-order` and `random-bytes`.
    pub fn without(self, checks: impl Names) -> Self {
        Self { without: extended(self.without, checks), ..self }
    }

    /// Injects any of `short-io`, `interrupt`, `io-error`, `no-space` and `kill`.
    pub fn faults(self, faults: impl Names) -> Self {
        Self { faults: extended(self.faults, faults), ..self }
    }

    /// Lets runnable work be held up for this long in one execution. The default is 50 ms.
    pub fn stall(self, time: impl Time) -> Self {
        Self { stall: Some(time.spelled()), ..self }
    }

    /// Excuses the data races that this file lists, in ThreadSanitizer's format. A relative path
    /// starts at the package's folder.
    pub fn suppressions(self, file: impl AsRef<Path>) -> Self {
        Self { suppressions: Some(file.as_ref().to_string_lossy().into()), ..self }
    }
}
