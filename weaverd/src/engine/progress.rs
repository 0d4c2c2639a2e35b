//! Hashes the state of threads and memory, to tell whether they are getting anywhere.

use std::hash::BuildHasher;
use std::ops::Range;

use super::run::Halt;
use super::{Machine, Outcome, Wait};
use crate::model::fairness::Work;
use crate::schedule::ThreadId;
use crate::sys::abi::EXTENDED_STATE_BYTES;

/// The part of a thread's stack, around its stack pointer, that counts as its own state.
const RED_ZONE: u64 = 128;
const OWN_STACK: u64 = 1024;
const DEAD_STACK: u64 = 64 << 10;
/// The x87, vector and mask registers, without what `xsave` adds about their last use.
const REGISTERS_IN_XSAVE: [Range<usize>; 3] = [0..6, 24..416, 576..EXTENDED_STATE_BYTES];

impl Machine {
    /// A hash of a thread's registers, the top of its stack, and what has come in from outside.
    pub fn own_state(&mut self, id: ThreadId) -> u64 {
        let registers = self.registers(id);
        let mut stack = [0; (RED_ZONE + OWN_STACK) as usize];
        self.process.read_some(registers.rsp.wrapping_sub(RED_ZONE), &mut stack);
        let from_outside = (self.process.shared.control().clock_reads, self.state.world.inputs);
        let extended = self.process.save_contexts().is_ok().then(|| &self.context(id).extended.0);
        let vectors = extended.map(|area| REGISTERS_IN_XSAVE.map(|part| &area[part]));
        rustc_hash::FxBuildHasher.hash_one((registers, &stack, from_outside, vectors))
    }

    /// A hash of memory, less the own states of some threads. `None` if that is too much to read.
    pub fn memory_state(&mut self, apart_from: &[ThreadId]) -> Option<u64> {
        let tops = apart_from.iter().map(|thread| self.registers(*thread).rsp);
        let ignored: Vec<_> =
            tops.map(|top| top.saturating_sub(DEAD_STACK)..top.saturating_add(OWN_STACK)).collect();
        let world = &self.state.world;
        self.process.digest(world.threads.len(), &world.mappings.shared, &ignored)
    }

    /// Lets the time of a quantum of loop iterations pass.
    pub(super) fn charge_iterations(&mut self, id: ThreadId) {
        let (control, context) = self.process.shared.control_and_context(id.index());
        let work = Work {
            iterations: context.pace.full_fuel.into(),
            pauses: self.recorder.paused,
            has_atomics: std::mem::take(&mut self.recorder.has_atomics),
            clock_reads: control.clock_reads,
        };
        control.clock += self.state.world.time_of(id, work, control.clock);
        // Its first million rounds have been checked, and checking the rest would take seconds.
        if self.state.world.is_in_time_box() {
            self.recorder.checker.give_up();
        }
    }

    /// Compares a thread's state with its earlier ones, and ends a livelock.
    pub(super) fn check_progress(&mut self, id: ThreadId) -> Halt {
        let place = self.registers(id).rip;
        if self.state.world.hands_over_at(id, place) {
            return Halt::Paused;
        }
        let clock_reads = self.process.shared.control().clock_reads;
        let reads_clock =
            std::mem::replace(&mut self.state.clock_reads_at_tick, clock_reads) != clock_reads;
        let own = self.own_state(id);
        if self.state.world.tick(id, place, own) {
            let repeating =
                self.state.world.live().filter(|(_, thread)| thread.progress.is_repeating());
            let repeating: Vec<ThreadId> = repeating.map(|(other, _)| other).collect();
            if let Some(memory) = self.memory_state(&repeating) {
                self.state.world.compare_memory(id, own, memory);
            }
        }
        let world = &self.state.world;
        let exhausted = self
            .patience
            .is_some_and(|patience| world.has_outwaited(patience, self.now(), reads_clock));
        // A driver may yet answer a thread that can free the others.
        let awaits_driver = || world.waiting().any(|(_, wait)| *wait == Wait::Driver);
        if (exhausted || world.is_livelocked(&|_| true))
            && !self.awaits_outside()
            && !awaits_driver()
        {
            return Halt::Ended(Outcome::Livelock);
        }
        Halt::Paused
    }
}
