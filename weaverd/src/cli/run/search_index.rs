//! Says which of a test's searches a token belongs to.

use weaver::protocol::FIRST_SAVED_TRIAL;

/// A call of the test's to Weaver and, if that is a linearizability check, a trial within it.
///
/// Trials are counted apart because their number depends on the time that a check is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SearchIndex {
    call: u32,
    trial: u32,
}

const CALL_BITS: u32 = 12;

impl SearchIndex {
    /// Where a test is when it fails outside any search.
    pub const END: SearchIndex =
        SearchIndex { call: (1 << CALL_BITS) - 1, trial: u32::MAX >> CALL_BITS };

    /// The index that a token's number stands for.
    pub fn of(number: u32) -> SearchIndex {
        SearchIndex { call: number % (1 << CALL_BITS), trial: number >> CALL_BITS }
    }

    /// The search after `previous`: this trial of the same check, or else a new call.
    pub fn after(previous: Option<SearchIndex>, trial: Option<u32>) -> SearchIndex {
        SearchIndex {
            call: previous.map_or(0, |previous| previous.call + u32::from(trial.is_none())),
            trial: trial.unwrap_or(0),
        }
    }

    /// The number that a token holds.
    pub fn number(self) -> u32 {
        self.call.wrapping_add(self.trial << CALL_BITS)
    }

    /// Which of the test's calls to Weaver it is, from 0.
    pub fn call(self) -> u32 {
        self.call
    }

    /// Whether it is a trial of a check, other than the rehearsal with which that begins.
    pub fn is_trial(self) -> bool {
        self.trial > 0 && self != SearchIndex::END
    }

    /// Whether it is a trial of a saved scenario.
    pub fn is_saved_trial(self) -> bool {
        self.is_trial() && self.trial >= FIRST_SAVED_TRIAL
    }

    /// Whether the search with this number is a later trial of the same check.
    pub fn leads_to(self, number: u32) -> bool {
        let later = SearchIndex::of(number);
        later.is_trial() && later.call == self.call && number > self.number()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_keeps_its_number_however_many_trials_came_before() {
        let last_of = |trials: &[u32]| {
            let trials = trials.iter().map(|trial| Some(*trial).filter(|trial| *trial > 0));
            trials.fold(None, |at, trial| Some(SearchIndex::after(at, trial))).unwrap()
        };
        assert_eq!(last_of(&[0, 1, 2, 0, 1]).number(), last_of(&[0, 0, 1]).number());
        assert_eq!(last_of(&[0, 1, 2, 0]).number(), 1);
        assert!(last_of(&[0, 0]).leads_to(last_of(&[0, 0, 1]).number()));
        assert!(!last_of(&[0]).leads_to(last_of(&[0, 0, 1]).number()));
    }
}
