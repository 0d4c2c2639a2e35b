//! What every way to search has in common.

use crate::analysis::Analysis;
use crate::schedule::{ChoicePlan, Scheduler, Trace};

/// A way to search: it plans executions and learns from them.
pub trait Strategy: Scheduler {
    /// Plans the next execution. False if it has none left.
    fn plan(&mut self, profile: &super::Profile) -> bool;

    /// The choices, other than of threads, that the planned execution is to make.
    fn choices(&self) -> ChoicePlan {
        ChoicePlan::default()
    }

    /// Learns from the execution that it planned. `analysis` is there if every step was logged.
    fn learn(&mut self, _trace: &Trace, _analysis: Option<&Analysis>) {}

    /// Whether it may yet exhaust the space.
    fn may_exhaust(&self) -> bool {
        false
    }

    /// Why it cannot, if the reason lies with it rather than with some trace.
    fn gap(&self) -> Option<&'static str> {
        Some(gap::SAMPLED)
    }

    /// What it has exhausted.
    fn claim(&self) -> Claim {
        Claim::Nothing
    }
}

/// Why a strategy cannot exhaust a space.
pub(super) mod gap {
    pub const SAMPLED: &str = "this strategy only samples schedules";
    pub const SHARDED: &str = "other shards have part of the search";
    pub const TOO_MANY: &str = "there are too many interleavings to keep track of";
    pub const DIVERGED: &str = "the program did not do the same under the same schedule";
    pub const WIDE_CHOICE: &str = "a choice has too many alternatives to try";
}

/// A space of schedules that a search has covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// None that can be stated.
    #[default]
    Nothing,
    /// Every schedule with at most this many preemptions.
    Preemptions(usize),
    /// Every order of conflicting steps.
    Everything,
}
