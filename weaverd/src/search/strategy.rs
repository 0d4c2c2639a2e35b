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

    /// What it has exhausted.
    fn claim(&self) -> Claim {
        Claim::Nothing
    }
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
