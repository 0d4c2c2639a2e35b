//! Which seed of the program's random bytes each execution has.
//!
//! A search runs to its end with one seed, and then starts over with the next. One that is slow to
//! end is interrupted now and then by a sweep: one random schedule with each of many new seeds.

use crate::schedule::{Choice, ChoiceKind, ThreadId};

/// How many seeds a proof covers, and a sweep tries.
const SEEDS: u32 = 100;
/// How many executions with one seed come before its first sweep, and between later ones.
const FIRST_SWEEP: u32 = 24;
const BETWEEN_SWEEPS: u32 = 2_000;

#[derive(Default)]
pub(super) struct Seeds {
    /// Whether the program has been seen to draw, and its seed may be varied.
    pub is_varied: bool,
    /// The seed that the search has come to, and how many executions it has had.
    current: u32,
    executions: u32,
    /// The seed that was swept last, and how many are left of that sweep.
    swept: u32,
    left: u32,
}

impl Seeds {
    /// Each worker sweeps seeds of its own.
    pub fn new(worker: u32) -> Seeds {
        Seeds { swept: worker.wrapping_mul(1 << 22) + SEEDS, ..Seeds::default() }
    }

    /// The seed of the next execution, if that is part of a sweep.
    pub fn sweep(&mut self) -> Option<u32> {
        if self.left == 0 {
            self.executions += u32::from(self.is_varied);
            let is_first = self.executions == FIRST_SWEEP && self.current == 0;
            self.left = if is_first || self.executions % BETWEEN_SWEEPS == BETWEEN_SWEEPS - 1 {
                SEEDS
            } else {
                0
            };
            return None;
        }
        (self.left, self.swept) = (self.left - 1, self.swept.wrapping_add(1));
        Some(self.swept)
    }

    pub fn current(&self) -> u32 {
        self.current
    }

    /// Whether a proof needs more seeds than it has come to.
    pub fn has_more(&self) -> bool {
        self.is_varied && self.current + 1 < SEEDS
    }

    pub fn advance(&mut self) {
        (self.current, self.executions) = (self.current + 1, 0);
    }

    /// The bound that the seeds put on a proof, in words.
    pub fn bound(&self) -> Option<String> {
        self.is_varied.then(|| format!("{SEEDS} seeds of random bytes"))
    }
}

/// The choice that gives an execution this seed, unless it is the usual one.
pub(super) fn choice_of(seed: u32) -> Option<Choice> {
    let kind = ChoiceKind::RandomBytes;
    (seed != 0).then_some(Choice { thread: ThreadId(0), kind, ordinal: 0, alternative: seed })
}
