//! Search options, as a test's source gives them.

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
}
