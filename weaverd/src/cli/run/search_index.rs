//! Says which of a test's searches a token belongs to.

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

    /// The search after `previous`, which is this trial of a check, or 0 for any other.
    pub fn after(previous: Option<SearchIndex>, trial: u32) -> SearchIndex {
        SearchIndex {
            call: previous.map_or(0, |previous| previous.call + u32::from(trial == 0)),
            trial,
        }
    }

    /// The number that a token holds.
    pub fn number(self) -> u32 {
        self.call.wrapping_add(self.trial << CALL_BITS)
    }

    /// Whether the search with this number is a later trial of the same check.
    pub fn leads_to(self, number: u32) -> bool {
        number != SearchIndex::END.number()
            && number % (1 << CALL_BITS) == self.call
            && number > self.number()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_keeps_its_number_however_many_trials_came_before() {
        let last_of = |trials: &[u32]| {
            trials.iter().fold(None, |at, &trial| Some(SearchIndex::after(at, trial))).unwrap()
        };
        assert_eq!(last_of(&[0, 1, 2, 0, 1]).number(), last_of(&[0, 0, 1]).number());
        assert_eq!(last_of(&[0, 1, 2, 0]).number(), 1);
        assert!(last_of(&[0, 0]).leads_to(last_of(&[0, 0, 1]).number()));
        assert!(!last_of(&[0]).leads_to(last_of(&[0, 0, 1]).number()));
    }
}
