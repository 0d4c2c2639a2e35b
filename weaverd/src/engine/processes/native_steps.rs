//! The steps of a process that runs its own code.
//!
//! With one thread and no shared memory, a process meets the others only in the kernel. It needs
//! no translation, and weaverd counts and logs its system calls as their stubs would.

use crate::engine::machine::Phase;
use crate::engine::run::{Flow, Halt, STEP};
use crate::engine::{Machine, calls};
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
        if self.is_spawning_thread(id) {
            self.state.translated = true;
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

    /// Charges a step to the grant, unless that is used up.
    fn may_take_step(&mut self) -> bool {
        let control = self.process.shared.control_mut();
        let left = control.budget.checked_sub(u64::from(control.mask & STEP != 0));
        control.budget = left.unwrap_or(0);
        left.is_some()
    }
}
