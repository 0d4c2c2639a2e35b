//! Which seed of the program's random bytes each execution has.
//!
//! A search runs to its end with one seed, and then starts over with the next. One that is slow to
//! end is interrupted now and then by a sweep: one random schedule with each of many new seeds.

use std::time::Duration;

use crate::schedule::{Choice, ChoiceKind, ThreadId};

/// How many seeds a proof covers, and a sweep tries.
const SEEDS: u32 = 100;
/// How many executions with one seed come before its first sweep, and between later ones.
const FIRST_SWEEP: u32 = 24;
const BETWEEN_SWEEPS: u32 = 2_000;
/// Each seed runs the set-up again. That may take this share of the time, and run this far ahead of it.
const SET_UP_SHARE: f64 = 0.1;
const MOST_DEBT: Duration = Duration::from_millis(200);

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
    /// The time that set-ups have taken beyond their share, and whether sweeps wait until it is paid.
    debt: Duration,
    is_resting: bool,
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
        if self.is_resting {
            return None;
        }
        (self.left, self.swept) = (self.left - 1, self.swept.wrapping_add(1));
        Some(self.swept)
    }

    /// Counts an execution that took `whole`, of which `set_up` went on setting up for a sweep.
    pub fn charge(&mut self, set_up: Duration, whole: Duration) {
        self.debt = (self.debt + set_up).saturating_sub(whole.mul_f64(SET_UP_SHARE));
        // Rests are long, since going back to the search's own seed costs a set-up too.
        self.is_resting = self.debt > if self.is_resting { Duration::ZERO } else { MOST_DEBT };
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

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100,000 executions of 0.1 ms are swept, if each of those first takes `set_up`.
    fn swept(set_up: Duration) -> usize {
        let mut seeds = Seeds { is_varied: true, ..Seeds::new(0) };
        let is_swept = |_: &u32| {
            let is_swept = seeds.sweep().is_some();
            let set_up = set_up * u32::from(is_swept);
            seeds.charge(set_up, set_up + Duration::from_micros(100));
            is_swept
        };
        (0..100_000).filter(is_swept).count()
    }

    #[test]
    fn a_slow_set_up_gets_fewer_seeds_but_never_none() {
        assert!(swept(Duration::from_micros(100)) > 4_000);
        assert!((20..40).contains(&swept(Duration::from_millis(40))));
    }
}
