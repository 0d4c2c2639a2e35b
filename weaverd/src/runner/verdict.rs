//! The one place that decides whether a search is complete.

use super::Coverage;
use crate::search::Claim;

pub(super) const ABANDONED: &str = "an execution ran too long and was abandoned";
pub(super) const UNREPEATED: &str = "an execution failed, and did not fail again";
const BUDGET: &str = "the budget ended first";
const INTERRUPTED: &str = "the search was interrupted";

/// Where the leading worker stood when a search ended with no failure.
#[derive(Default)]
pub(super) struct Ending {
    /// What its strategy had exhausted.
    pub claim: Claim,
    /// Why that strategy could not exhaust everything.
    pub gap: Option<&'static str>,
    /// Whether it had no more executions to run.
    pub is_finished: bool,
    pub interrupted: bool,
    /// The bounds on the choices that it varied.
    pub bounds: Vec<String>,
}

/// Adds the last gaps to those that the executions showed. A search with none is complete.
pub(super) fn decide(coverage: &mut Coverage, ending: Ending) {
    coverage.bounds = ending.bounds;
    coverage.gaps.extend(ending.gap.map(Into::into));
    if let (Claim::Preemptions(bound), true) = (ending.claim, coverage.gaps.is_empty()) {
        coverage.bound = Some(bound);
    }
    if ending.claim != Claim::Everything && (!ending.is_finished || coverage.gaps.is_empty()) {
        coverage.gaps.insert(if ending.interrupted { INTERRUPTED } else { BUDGET }.into());
    }
    coverage.complete = coverage.gaps.is_empty();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_is_complete_or_says_why_not() {
        for claim in [Claim::Nothing, Claim::Preemptions(2), Claim::Everything] {
            for (is_finished, has_gap) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
                let gaps = has_gap.then(|| ABANDONED.into()).into_iter().collect();
                let mut coverage = Coverage { gaps, ..Coverage::default() };
                decide(&mut coverage, Ending { claim, is_finished, ..Ending::default() });
                assert_eq!(coverage.complete, claim == Claim::Everything && !has_gap);
                assert_eq!(coverage.complete, coverage.gaps.is_empty());
                assert_eq!(coverage.bound.is_some(), claim == Claim::Preemptions(2) && !has_gap);
            }
        }
    }
}
