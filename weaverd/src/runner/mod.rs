//! Runs a search: its workers, its budget, and what it may claim. It never prints.

mod harm;
mod inspection;
mod liveness;
mod recognition;
mod searcher;
mod seeds;
mod spins;
mod surveying;
mod verdict;
mod workers;

use std::collections::BTreeSet;

pub use harm::search;

use crate::engine::Execution;
use crate::schedule::{Gap, Rules};
use crate::search::{Shard, StrategyName};

/// How to search.
#[derive(Clone, Debug, Default)]
pub struct SearchOptions {
    /// Stop after this long.
    pub seconds: Option<f64>,
    /// Stop after this many executions. With neither limit, both have defaults.
    pub executions: Option<u64>,
    /// The seed of the strategies' choices.
    pub seed: u64,
    /// How many workers. By default, one for each core that no other weaverd is using.
    pub jobs: Option<usize>,
    /// Which strategy.
    pub strategy: StrategyName,
    /// Which part of the search is this machine's.
    pub shard: Shard,
    /// What is checked, and what may be varied.
    pub rules: Rules,
    /// Whether to fill [`Searched::sample`].
    pub keeps_sample: bool,
}

/// What a search has covered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// Whole executions, up to and including the first failure.
    pub executions: u64,
    /// The time from the start of the search to the end of the last of those.
    pub seconds: f64,
    /// The seconds that are left of the budget, if it has a time limit.
    pub seconds_left: Option<f64>,
    /// How many different orders of contended steps they had.
    pub distinct: u64,
    /// Whether that count has reached its cap, and so is a lower bound.
    pub distinct_capped: bool,
    /// The most threads that one had, leaving out a test harness's.
    pub threads: usize,
    /// Whether every order of conflicting steps was run.
    pub complete: bool,
    /// Every schedule with at most this many preemptions was run.
    pub bound: Option<usize>,
    /// Executions that ran too long to finish, or whose failure did not repeat.
    pub abandoned: u64,
    /// The reasons why it is not complete.
    pub gaps: BTreeSet<Gap>,
    /// The bounds within which it is complete, each as it follows `with`: `at most one stale load`.
    pub bounds: Vec<String>,
}

/// The result of a search.
#[derive(Debug)]
pub struct Searched {
    /// What it covered.
    pub coverage: Coverage,
    /// The first failure, as a replay of its schedule confirmed it.
    pub failure: Option<Execution>,
    /// What its executions observed.
    pub observations: BTreeSet<Vec<u8>>,
    /// What the first of them printed.
    pub output: Vec<u8>,
    /// The first executions with different orders, if they were asked for.
    pub sample: Vec<Execution>,
}
