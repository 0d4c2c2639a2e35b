//! Tells spinning from working, and livelock from both.
//!
//! A thread *ticks* after a quantum of loop iterations or system calls. One whose registers and
//! top of stack are as they were at an earlier tick is *repeating*. If all memory is too, and only
//! repeating threads have run since, it is *stuck*: nothing but time or the outside can free it.

mod busy_time;

pub use busy_time::{Busy, Work};
use rustc_hash::FxHashSet;

use super::{State, Thread, World};
use crate::schedule::ThreadId;

/// How many yields a timeout counts as.
pub const TIMEOUT_WEIGHT: u64 = 20;
/// A multiple of every short period, so that a spin is in the same state at its next tick.
const EVEN_QUANTUM: u32 = 420;
/// Ticks after which even a thread that gets somewhere lets the others run. The ticks in between
/// are undisturbed, which is what lets a spin be seen to repeat.
const TICKS_BEFORE_YIELDING: u32 = 4;
/// Repeats after which memory is compared although no timer depends on it.
const REPEATS_BEFORE_DIGEST: u32 = 8;
/// Repeats after which a thread is stopped at each step in turn, in case it always ticks while it
/// holds what the others need.
const REPEATS_BEFORE_JITTER: u32 = 4;
/// Timeouts in a row after which a thread's sleeps count as ticks.
const TIMEOUTS_BEFORE_TICKING: u32 = 16;
/// How many places after a tick are tried in turn.
const JITTER_STEPS: u32 = 128;
/// Stuck ticks that make a livelock of one thread. Several get a whole round of jitter first.
const STUCK_TICKS_ALONE: u32 = 32;
/// Spins that another thread has ended, after which a thread is taken to be in a hand-off.
const SPINS_BEFORE_HAND_OFF: u32 = 4;
/// The iterations and calls of a quantum in a hand-off, where each round of a spin is wasted.
const HAND_OFF: Quantum = Quantum { iterations: 12, calls: 1 };
/// How many times it then hands over where it last spun, before it is checked again.
const UNCHECKED_HAND_OVERS: u32 = 32;
/// Two minutes, in nanoseconds.
const LONGEST_POLLED_DEADLINE: u64 = 120_000_000_000;
const MOST_REMEMBERED_STATES: usize = 4096;

/// How long a thread runs until its next tick.
#[derive(Clone, Copy)]
pub struct Quantum {
    pub iterations: u32,
    pub calls: u32,
}

/// What is known of whether a thread is getting anywhere.
#[derive(Clone, Default)]
pub struct Progress {
    ticks: u32,
    /// Ticks in a row in new states, and in known ones.
    fresh: u32,
    repeats: u32,
    stuck: u32,
    pub(super) timeouts: u32,
    /// How many of its spins have ended, where the last was, and how often it may yet hand over there.
    spins: u32,
    spun_at: u64,
    hand_overs: u32,
    own_states: FxHashSet<u64>,
    whole_states: FxHashSet<(u64, u64)>,
    /// Whether it has not run since its last tick.
    at_tick: bool,
    /// Whether it may run on from that tick although it is stuck.
    released: bool,
    /// How much of its jitter is left, if it takes that a step at a time so as to miss no probe.
    pub jitter_left: u64,
    /// Whether it has just stopped to let the others run.
    pub yielding: bool,
}

impl Progress {
    /// Spinning threads tick soon, and working ones ever less often.
    pub fn quantum(&self) -> Quantum {
        if self.spins >= SPINS_BEFORE_HAND_OFF && self.fresh.max(self.repeats) <= 1 {
            return HAND_OFF;
        }
        let growth = self.fresh.min(6);
        // An uneven length keeps ticks from always landing on one line of a loop.
        let iterations =
            if self.repeats > 0 { 150 + self.ticks * 37 % 101 } else { EVEN_QUANTUM << growth };
        Quantum { iterations, calls: 16 << growth }
    }

    /// After how many atomics and calls it should be stopped, if it should.
    pub fn jitter(&self) -> Option<u64> {
        let is_due = self.at_tick && self.repeats >= REPEATS_BEFORE_JITTER;
        is_due.then(|| u64::from(1 + self.repeats % JITTER_STEPS))
    }

    pub fn is_repeating(&self) -> bool {
        self.repeats > 0
    }

    pub fn is_spinning(&self) -> bool {
        self.at_tick && self.is_repeating()
    }

    pub fn is_stuck(&self) -> bool {
        self.at_tick && !self.released && self.stuck > 0
    }

    pub fn sleeps_in_a_loop(&self) -> bool {
        self.timeouts >= TIMEOUTS_BEFORE_TICKING
    }
}

impl World {
    /// Notes that a thread is about to run.
    pub fn start_running(&mut self, id: ThreadId) {
        let previous = std::mem::replace(&mut self.running, id);
        self.thread_mut(previous).progress.yielding = false;
        let progress = &mut self.thread_mut(id).progress;
        progress.at_tick = false;
        if progress.repeats == 0 {
            self.note_progress();
        }
    }

    /// Something happened that may free a stuck thread.
    pub fn note_progress(&mut self) {
        if std::mem::take(&mut self.has_compared_memory) {
            self.change_live(|Thread { progress, .. }| {
                progress.stuck = 0;
                progress.whole_states.clear();
            });
        }
    }

    /// Notes that a thread has left its loop, to block or exit.
    pub fn stop_repeating(&mut self, id: ThreadId) {
        if std::mem::take(&mut self.thread_mut(id).progress.repeats) > 0 {
            self.note_progress();
        }
    }

    /// Has a thread in a hand-off let the others run, if it ticks where it last spun. That spares
    /// it a second tick to prove the spin, and claims nothing: it does not count as repeating.
    pub fn hands_over_at(&mut self, id: ThreadId, place: u64) -> bool {
        let progress = &mut self.thread_mut(id).progress;
        if progress.hand_overs == 0 || progress.spun_at != place || progress.repeats > 0 {
            return false;
        }
        (progress.hand_overs, progress.fresh) = (progress.hand_overs - 1, 0);
        (progress.at_tick, progress.yielding) = (true, true);
        true
    }

    /// Records a tick at `place`, at which the thread's own state hashes to `own`. Says whether
    /// [`World::compare_memory`] should follow.
    pub fn tick(&mut self, id: ThreadId, place: u64, own: u64) -> bool {
        let progress = &mut self.thread_mut(id).progress;
        let was_repeating = progress.is_repeating();
        if progress.own_states.len() == MOST_REMEMBERED_STATES {
            progress.own_states.clear();
        }
        (progress.fresh, progress.repeats) = if progress.own_states.insert(own) {
            (progress.fresh + 1, 0)
        } else {
            (0, progress.repeats + 1)
        };
        if progress.is_repeating() {
            (progress.spun_at, progress.hand_overs) = (place, 0);
        } else if was_repeating {
            progress.spins = progress.spins.saturating_add(1);
            if progress.spins >= SPINS_BEFORE_HAND_OFF {
                progress.hand_overs = UNCHECKED_HAND_OVERS;
            }
        }
        progress.ticks = progress.ticks.wrapping_add(1) % (1 << 24);
        (progress.at_tick, progress.released) = (true, false);
        progress.yielding =
            progress.repeats > 0 || progress.fresh.is_multiple_of(TICKS_BEFORE_YIELDING);
        let repeats = progress.repeats;
        if repeats == 0 {
            self.note_progress();
            return false;
        }
        let others_work =
            self.live().any(|(_, t)| t.state == State::Runnable && t.progress.repeats == 0);
        !others_work && (repeats >= REPEATS_BEFORE_DIGEST || self.next_deadline().is_some())
    }

    /// Completes a tick with the hash of the process's memory.
    pub fn compare_memory(&mut self, id: ThreadId, own: u64, memory: u64) {
        self.has_compared_memory = true;
        let progress = &mut self.thread_mut(id).progress;
        if progress.whole_states.len() == MOST_REMEMBERED_STATES {
            progress.whole_states.clear();
        }
        progress.stuck =
            if progress.whole_states.insert((own, memory)) { 0 } else { progress.stuck + 1 };
    }

    /// Lets stuck threads run again, when there is nothing else to do.
    pub fn release_stuck(&mut self) {
        if self.has_compared_memory {
            self.change_live(|thread| thread.progress.released = true);
        }
    }

    /// Whether the threads have waited more than `patience` times with no end in sight: no long
    /// timeout is pending, and any deadline that they check on the clock would have come by `now`.
    pub fn has_outwaited(&self, patience: u64, now: u64, reads_clock: bool) -> bool {
        let awaits_timeout =
            |thread: &Thread| thread.deadline.is_some() && !thread.progress.sleeps_in_a_loop();
        self.waits > patience
            && !self.live().any(|(_, thread)| awaits_timeout(thread))
            && (!reads_clock || now > LONGEST_POLLED_DEADLINE)
    }

    /// Whether the `allowed` threads that will ever run again have long been going round in circles.
    pub fn is_livelocked(&self, allowed: &dyn Fn(ThreadId) -> bool) -> bool {
        if !self.has_compared_memory {
            return false;
        }
        let active = self
            .live()
            .filter(|(id, t)| allowed(*id) && (t.wait().is_none() || t.deadline.is_some()));
        let (count, least_stuck) = active.fold((0, u32::MAX), |(count, least), (_, thread)| {
            (count + 1, least.min(thread.progress.stuck))
        });
        let enough = if count == 1 { STUCK_TICKS_ALONE } else { JITTER_STEPS };
        count > 0 && least_stuck >= enough && self.timers.next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spin(own: impl Fn(u64) -> u64, memory: impl Fn(u64) -> u64) -> bool {
        let mut world = World::with_threads(1);
        (0..200).any(|round| {
            world.start_running(ThreadId(0));
            if world.tick(ThreadId(0), 0, own(round)) {
                world.compare_memory(ThreadId(0), own(round), memory(round));
            }
            world.is_livelocked(&|_| true)
        })
    }

    #[test]
    fn only_a_cycle_of_the_whole_state_is_a_livelock() {
        assert!(spin(|round| round % 3, |round| round % 2));
        assert!(!spin(|round| round, |_| 0));
        assert!(!spin(|_| 0, |round| round));
    }
}
