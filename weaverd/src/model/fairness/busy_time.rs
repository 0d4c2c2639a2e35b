//! How much virtual time loops take.
//!
//! An iteration takes a nanosecond, as fast as any machine, so that work is never late for a
//! timeout that it meets natively. But a stress test runs until the clock says stop, and at that
//! rate a second holds a thousand million iterations. So while something waits only for time to
//! pass, iterations grow slower the longer the threads have been busy, as on a loaded machine.

use crate::model::{Wait, World};
use crate::schedule::ThreadId;
use crate::sys::abi::quick_calls::SECOND;

/// The time of an iteration that executes `pause`.
const PAUSE_NANOS: u64 = 40;
/// So many iterations are never slowed.
const GRACE_ITERATIONS: u64 = 1 << 20;
/// Then an iteration gets a nanosecond slower after each so many. A loop of atomics reaches one
/// second in 9 million iterations and five in 19 million.
const STRESS_ITERATIONS: u64 = 1 << 15;
/// The same for a loop with none, which is more likely a computation: one second in 47 million.
const PLAIN_ITERATIONS: u64 = 1 << 20;
/// A longer sleep, by a thread that did not start the busy one, is taken for a watchdog's.
const LONGEST_TIME_BOX: u64 = 3 * SECOND;
/// The clock counts as polled for this many iterations of each runnable thread: a turn of each.
const POLLING_ITERATIONS: u64 = 1 << 17;
/// It takes this many reads, so that a program which only times its work is not polling.
const LEAST_POLLS: u64 = 16;

/// What a thread did in one quantum.
pub struct Work {
    pub iterations: u64,
    pub pauses: bool,
    pub has_atomics: bool,
    /// How often any thread has read the clock so far.
    pub clock_reads: u64,
}

/// How long the threads have been busy.
#[derive(Clone, Default)]
pub struct Busy {
    /// Iterations in which something waited for time to pass, since a wait last timed out.
    iterations: u64,
    /// The count of clock reads at the end of the last quantum.
    clock_reads: u64,
    /// For how many more iterations it counts as polled.
    polled_for: u64,
}

impl Busy {
    pub(in crate::model) fn restart(&mut self) {
        self.iterations = 0;
    }
}

impl World {
    /// How long `work` took, which a thread has done up to `now`.
    pub fn time_of(&mut self, id: ThreadId, work: Work, now: u64) -> u64 {
        let least = work.iterations * if work.pauses { PAUSE_NANOS } else { 1 };
        self.waits += if work.pauses { work.iterations } else { 0 };
        let busy = &mut self.busy;
        busy.polled_for = busy.polled_for.saturating_sub(work.iterations);
        let reads = work.clock_reads - std::mem::replace(&mut busy.clock_reads, work.clock_reads);
        if reads >= LEAST_POLLS {
            busy.polled_for = POLLING_ITERATIONS * self.runnable as u64;
        }
        let next = self.next_deadline();
        if self.busy.polled_for == 0 && !self.ends_time_box(id, next) {
            self.busy.restart();
            return least;
        }
        self.busy.iterations += work.iterations;
        let period = if work.has_atomics { STRESS_ITERATIONS } else { PLAIN_ITERATIONS };
        let slowed =
            work.iterations * (self.busy.iterations.saturating_sub(GRACE_ITERATIONS) / period);
        least.max(slowed.min(next.map_or(u64::MAX, |deadline| deadline.saturating_sub(now))))
    }

    /// Whether the threads have been busy for so long, while time is waited for, that loops slow down.
    pub fn is_in_time_box(&self) -> bool {
        self.busy.iterations > GRACE_ITERATIONS
    }

    /// Whether `deadline` is that of a sleep which may be meant to end this thread's loop.
    fn ends_time_box(&self, busy: ThreadId, deadline: Option<u64>) -> bool {
        let mut due = deadline.into_iter().flat_map(|deadline| self.due_within(deadline, deadline));
        due.any(|id| {
            let (sleeper, is_parent) = (self.thread(id), self.thread(busy).parent == Some(id));
            sleeper.wait() == Some(&Wait::Sleep)
                && (is_parent || sleeper.sleep_length <= LONGEST_TIME_BOX)
        })
    }
}
