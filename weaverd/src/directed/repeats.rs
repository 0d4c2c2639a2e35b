//! Tells when a thread that spins comes to a probe just as it did before.
//!
//! A run that stopped it there would repeat an earlier one, and a sweep of such stops has no end.

use rustc_hash::FxHashSet;

use crate::engine::Machine;
use crate::schedule::ThreadId;

/// The states in which one thread has come to probes.
#[derive(Clone, Default)]
pub(super) struct Repeats {
    own: FxHashSet<u64>,
    /// Memory is slow to hash, so it is added only where the thread's own state repeats.
    whole: FxHashSet<(u64, u64)>,
    /// The probes of a cycle that the thread cannot leave by itself.
    cycle: FxHashSet<u64>,
}

impl Repeats {
    /// Notes a thread at a probe, and says whether that is a repeat.
    pub fn observe(&mut self, machine: &mut Machine, thread: ThreadId) -> bool {
        let probe = machine.registers(thread).rip;
        if self.cycle.contains(&probe) {
            return true;
        }
        let own = machine.own_state(thread);
        let is_repeat = !self.own.insert(own)
            && machine.memory_state(&[thread]).is_some_and(|it| !self.whole.insert((own, it)));
        match is_repeat {
            true => drop(self.cycle.insert(probe)),
            false => self.forget_cycle(),
        }
        is_repeat
    }

    /// For when something may have freed the thread.
    pub fn forget_cycle(&mut self) {
        self.cycle.clear();
    }
}
