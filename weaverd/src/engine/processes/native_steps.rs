//! The steps of a process that runs its own code.
//!
//! With one thread and no shared memory, a process meets the others only in the kernel. It needs
//! no translation, and weaverd counts and logs its system calls as their stubs would.

use crate::address::Registers;
use crate::engine::machine::Phase;
use crate::engine::run::{Flow, Halt, STEP};
use crate::engine::{Machine, calls};
use crate::process::TIME_SLICE;
use crate::schedule::{StepKind, ThreadId, Until};
use crate::sys::abi::flag;
use crate::translate::Position;

impl Machine {
    /// Whether the current process's system calls are steps.
    pub(in crate::engine) fn takes_steps(&self) -> bool {
        self.state.translated || self.state.phase == Phase::Searching
    }

    /// Deals with a system call from untranslated code.
    pub(in crate::engine) fn call_natively(&mut self, id: ThreadId, until: Until) -> Flow {
        if !self.takes_steps() {
            return self.native_syscall(id);
        }
        self.tree.sliced.remove(&id);
        if self.is_spawning_thread(id) {
            self.start_translating()?;
            self.rewind_call(id);
            return Ok(None);
        }
        let registers = self.registers(id);
        let number = registers.rax as u16;
        let flags = self.process.shared.control().calls[usize::from(number)];
        if flags & flag::SILENT == 0 {
            if !self.may_take_step() {
                self.rewind_call(id);
                return Ok(Some(self.stop_before_step(id, until)));
            }
            let logged = u32::from(number) | (registers.rsi as u32) << 16;
            let kind = calls::step_kind(logged, registers.rdi, &self.state.world);
            let futex = matches!(kind, StepKind::Wait | StepKind::Wake).then_some(registers.rdi);
            self.record_native_step(id, registers.rip - calls::SYSCALL_BYTES, kind, futex);
            // Every `open` is one instruction of libc. The depth of the stack tells its callers apart.
            let steps = &mut self.recorder.trace.steps;
            if steps.len() as u64 == self.recorder.steps
                && let Some(step) = steps.last_mut()
            {
                step.callers = registers.rsp as u32;
            }
        }
        self.context_mut(id).pace.call_flags = flags;
        self.native_syscall(id)
    }

    /// Takes the step that returns from a system call, unless the thread is due to stop first.
    pub(super) fn return_natively(&mut self, id: ThreadId, until: Until) -> Option<Halt> {
        if self.state.translated || self.state.positions[id.index()] != Position::Returning {
            return None;
        }
        let pc = self.registers(id).rip;
        if self.context(id).pace.call_flags & flag::SILENT == 0 {
            if !self.may_take_step() {
                return Some(self.stop_before_step(id, until));
            }
            self.record_native_step(id, pc, StepKind::Resume, None);
        }
        self.place(id, pc, Position::Instruction);
        None
    }

    /// Lets the others have a turn, after a thread has run for long without a system call.
    pub(in crate::engine) fn end_time_slice(&mut self, id: ThreadId) -> Flow {
        let registers = Registers { rip: 0, rflags: 0, ..self.registers(id) };
        let is_spinning = self.tree.sliced.insert(id, registers) == Some(registers);
        let world = &self.state.world;
        let others = || world.live().filter(|(other, it)| *other != id && it.wait().is_none());
        // Time passes only once every other thread has had its turn.
        let all_loop = others()
            .all(|(other, it)| it.progress.is_repeating() || self.tree.sliced.contains_key(&other));
        let deadline = world.next_deadline().filter(|_| all_loop);
        if others().next().is_none() && deadline.is_none() {
            return Ok(None);
        }
        self.note_gap("a child process was preempted by the real clock, in a long loop");
        if let Some(deadline) = deadline {
            let after_slice = self.now() + TIME_SLICE.as_nanos() as u64;
            self.advance_clock(if is_spinning { deadline } else { deadline.min(after_slice) })?;
        }
        self.state.world.thread_mut(id).progress.yielding = true;
        Ok(Some(Halt::Paused))
    }

    /// Charges a step to the grant, unless that is used up.
    fn may_take_step(&mut self) -> bool {
        let control = self.process.shared.control_mut();
        let left = control.budget.checked_sub(u64::from(control.mask & STEP != 0));
        control.budget = left.unwrap_or(0);
        left.is_some()
    }
}
