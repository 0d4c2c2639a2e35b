//! Shares `--total` among tests, in rounds.
//!
//! The first round gives every test a short turn. Each later one gives longer turns, under a new
//! seed, to the tests that were still showing new interleavings when their last turn ended.

use std::time::{Duration, Instant};

use weaver::protocol::SearchKind;

use crate::report::{Conflict, Record, Status};
use crate::runner::SearchOptions;

/// A first turn is no longer than a search without `--total`.
const LONGEST_FIRST_TURN: Duration = Duration::from_secs(5);
/// A shorter turn would go on starting the test.
const SHORTEST_TURN: Duration = Duration::from_millis(20);
/// How many times longer than its last turn a test's next may be.
const GROWTH: u32 = 4;

/// The time that one run of a test may spend.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    each_search: Duration,
    /// The end of the whole budget.
    deadline: Instant,
}

impl Allowance {
    /// Lowers a search's budget to the allowance, and says whether that is less than it asked for.
    pub fn cut(self, options: &mut SearchOptions, kind: &SearchKind) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now()).max(SHORTEST_TURN);
        // The trials of a check count shares of one budget, which must stay the same.
        let time =
            if kind.trial().is_some() { self.each_search } else { self.each_search.min(left) };
        let is_less = options.seconds.is_none_or(|own| time.as_secs_f64() < own);
        if is_less {
            options.seconds = Some(time.as_secs_f64());
        }
        is_less
    }
}

pub(super) struct Budget {
    deadline: Instant,
}

impl Budget {
    pub fn new(total: Duration) -> Budget {
        Budget { deadline: Instant::now() + total }
    }

    /// An equal part of what is left, for one of `tests`.
    fn part(&self, tests: usize) -> Duration {
        self.deadline.saturating_duration_since(Instant::now()) / tests.max(1) as u32
    }

    /// The first turn of one of the `tests` that have had none. Half is kept for later rounds.
    pub fn first_turn(&self, tests: usize) -> Allowance {
        let part = if tests == 1 { self.part(1) } else { self.part(tests) / 2 };
        let each_search = part.clamp(SHORTEST_TURN, LONGEST_FIRST_TURN);
        Allowance { each_search, deadline: self.deadline }
    }

    /// The turn after `last`, for one of the `tests` that this round has yet to run.
    pub fn next_turn(&self, last: Allowance, searches: u32, tests: usize) -> Option<Allowance> {
        let each_search = (self.part(tests) / searches.max(1)).min(last.each_search * GROWTH);
        // A much shorter turn would only repeat the start of the last.
        let is_worth_it = each_search >= SHORTEST_TURN.max(last.each_search / GROWTH);
        is_worth_it.then_some(Allowance { each_search, ..last })
    }
}

/// Whether more time might find something in a test whose latest turn gave this record.
pub(super) fn deserves_more(Record { status, covered, .. }: &Record) -> bool {
    matches!(status, Status::Pass)
        && covered.searched
        && covered.is_cut_short
        && !covered.is_saturated
}

/// The record of all of a test's turns.
pub(super) fn merged(earlier: Record, mut latest: Record) -> Record {
    latest.seconds += earlier.seconds;
    let (all, earlier) = (&mut latest.covered, earlier.covered);
    all.executions += earlier.executions;
    all.abandoned += earlier.abandoned;
    all.threads = all.threads.max(earlier.threads);
    Conflict::merge(&mut all.conflicts, &earlier.conflicts);
    if !all.complete {
        // The turns may have seen the same interleavings, or different ones.
        (all.distinct, all.is_capped) = (all.distinct.max(earlier.distinct), true);
        all.gaps.extend(earlier.gaps);
    }
    latest
}
