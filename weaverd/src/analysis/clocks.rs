//! Vector clocks: for each thread, how far into the trace it knows each other thread's steps.

use crate::schedule::ThreadId;

/// Past this many entries, the rest of a trace is not analysed.
pub(super) const MOST_CLOCK_ENTRIES: usize = 16 << 20;

pub(super) struct Clocks {
    threads: usize,
    current: Vec<u32>,
    /// Copies of clocks, and where each step's is.
    stamps: Vec<u32>,
    stamp_of: Vec<u32>,
    /// Where each thread's clock is in `stamps`, while it is unchanged.
    latest_stamp: Vec<Option<u32>>,
}

impl Clocks {
    pub fn new(threads: usize, steps: usize) -> Clocks {
        Clocks {
            threads,
            current: vec![0; threads * threads],
            stamps: Vec::new(),
            stamp_of: Vec::with_capacity(steps),
            latest_stamp: vec![None; threads],
        }
    }

    pub fn is_full(&self) -> bool {
        self.stamps.len() > MOST_CLOCK_ENTRIES
    }

    /// Whether `thread`'s next step is known to come after `step`, which `other` took.
    pub fn knows(&self, thread: ThreadId, other: ThreadId, step: u32) -> bool {
        other == thread || self.current[thread.index() * self.threads + other.index()] > step
    }

    /// Makes that so, and says whether it is news.
    pub fn learn(&mut self, thread: ThreadId, other: ThreadId, step: u32) -> bool {
        if self.knows(thread, other, step) {
            return false;
        }
        let clock = &mut self.current[thread.index() * self.threads..][..self.threads];
        let stamp = &self.stamps[self.stamp_of[step as usize] as usize..][..self.threads];
        clock.iter_mut().zip(stamp).for_each(|(own, other)| *own = (*own).max(*other));
        clock[other.index()] = step + 1;
        self.latest_stamp[thread.index()] = None;
        true
    }

    /// Records the clock of the next step, which `thread` has taken.
    pub fn stamp(&mut self, thread: ThreadId) {
        self.stamp_of.push(*self.latest_stamp[thread.index()].get_or_insert_with(|| {
            self.stamps
                .extend_from_slice(&self.current[thread.index() * self.threads..][..self.threads]);
            (self.stamps.len() - self.threads) as u32
        }));
    }
}
