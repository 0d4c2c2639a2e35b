//! Processes that run outside the scheduler: those started outside a search, and those that
//! cannot be controlled.

use libc::*;

use crate::address::word_bytes;
use crate::engine::calls::threads::Cloning;
use crate::engine::calls::{Call, Done, SYSCALL_BYTES};
use crate::engine::run::Halt;
use crate::engine::{Machine, Outcome, Result, Wait};
use crate::model::processes::{Change, Life, ProcessId};
use crate::process::Inheritance;
use crate::schedule::ThreadId;
use crate::sys::Event;
use crate::sys::abi::layout::SCRATCH;

impl Machine {
    /// The calls that make real what `thread` has only in the model.
    pub(super) fn inheritance(&mut self, thread: ThreadId) -> Vec<Inheritance> {
        let mut words = vec![self.context(thread).signal_mask];
        let mut calls = vec![
            (SYS_prctl, [PR_SET_TSC as u64, PR_TSC_ENABLE as u64, 0, 0]),
            (SYS_rt_sigprocmask, [SIG_SETMASK as u64, SCRATCH, 0, 8]),
        ];
        for (number, action) in self.state.world.signals.actions.iter() {
            calls
                .push((SYS_rt_sigaction, [*number as u64, SCRATCH + 8 * words.len() as u64, 0, 8]));
            words.extend(action);
        }
        self.process.shared.write(SCRATCH, &word_bytes(&words));
        calls
    }

    pub(super) fn spawn_natively(&mut self, call: Call, cloning: &Cloning) -> Result<Done> {
        self.note_gap("a child process runs outside the scheduler");
        let mut registers = self.registers(call.thread);
        registers.rax = 0;
        if cloning.stack != 0 {
            registers.rsp = cloning.stack;
        }
        let inheritance = self.inheritance(call.thread);
        let result =
            self.process.spawn_child(call.number, &call.arguments, &registers, &inheritance)?;
        self.after_kernel_change()?;
        Ok(Done::Returns(result))
    }

    pub(super) fn execute_natively(&mut self, call: Call) -> Result<Done> {
        let inheritance = self.inheritance(call.thread);
        self.in_call = Some(call.number as u64);
        let outcome = match self.process.execute(call.number, &call.arguments, &inheritance)? {
            Ok(Event::Killed(signal)) => Outcome::Signal { signal, thread: call.thread },
            Ok(Event::Exited(status)) => Outcome::of_exit(status),
            Ok(_) => Outcome::Abandoned,
            Err(errno) => return Ok(Done::Returns(errno)),
        };
        Ok(Done::Halts(Halt::Ended(outcome)))
    }

    pub(super) fn wait_natively(&mut self, mut call: Call) -> Result<Done> {
        let options = if call.number == SYS_wait4 { 2 } else { 3 };
        let waits = call.arguments[options] as i32 & WNOHANG == 0;
        call.arguments[options] |= WNOHANG as u64;
        self.process.children.settle()?;
        let result = self.pass(call)?;
        const PID_IN_INFO: u64 = 16;
        let info = call.arguments[2];
        let found = result != 0
            || call.number == SYS_waitid
                && (info == 0 || self.process.read_u32(info + PID_IN_INFO)? != 0);
        if found || !waits {
            return Ok(Done::Returns(result));
        }
        Ok(self.block_and_retry(call, Wait::Kernel, self.attempts(call, None, true), 0))
    }

    /// Whether the current process could leave the scheduler with nothing left behind in the model.
    pub(super) fn can_be_released(&self) -> bool {
        let (id, world) = (self.current(), &self.state.world);
        id != ProcessId::FIRST
            && world.local().count() == 1
            && world.processes[id].lender.is_none()
            && world.processes.those(|other| other.parent == Some(id)).is_empty()
    }

    /// Lets the current process make a call that is not followed natively, if it can.
    pub(super) fn release_or_refuse(&mut self, call: Call, what: &str) -> Result<Done> {
        if !self.can_be_released() {
            return Err(self.unsupported(call.thread, what.into()));
        }
        self.release_at_call(call, what)
    }

    /// Makes real what the current process has only in the model, before it is released.
    pub(super) fn prepare_release(&mut self, thread: ThreadId) -> Result<()> {
        for (number, arguments) in self.inheritance(thread) {
            self.process.syscall(number, &arguments)?;
        }
        let id = self.current();
        let own = &mut self.state.world.processes[id];
        own.real_group = (own.group == own.pid).then_some(self.process.tracee().pid());
        if own.session == Some(own.pid) {
            self.process.syscall(SYS_setsid, &[])?;
        } else if own.group == own.pid {
            self.process.syscall(SYS_setpgid, &[0, 0])?;
        }
        Ok(())
    }

    /// Has the current process make `call` again, and all that follows, natively.
    pub(super) fn release_at_call(&mut self, call: Call, what: &str) -> Result<Done> {
        // That makes every page of code executable again.
        self.start_translating()?;
        self.prepare_release(call.thread)?;
        let pc = self.registers(call.thread).rip - SYSCALL_BYTES;
        self.process.back_to_call(call.thread.index(), pc)?;
        self.release_process(&format!("uses {what}"))
    }

    /// Lets the current process run on natively. Its parent can still signal it and wait for it.
    pub(super) fn release_process(&mut self, why: &str) -> Result<Done> {
        let (id, pid) = (self.current(), self.process.tracee().pid());
        self.note_gap(format!("a child process {why}, and so runs outside the scheduler"));
        self.process.release()?;
        self.end_threads(None);
        self.remove_process(id);
        self.state.world.processes[id].life = Life::Native(pid);
        self.return_memory(id);
        self.after_kernel_change().map(|()| Done::Halts(Halt::Paused))
    }

    /// Passes on the signals of native processes, and tells the parents of those that have ended.
    pub(in crate::engine) fn notice_native_ends(&mut self) -> Result<()> {
        self.deliver_held_signals()?;
        for id in self.state.world.processes.those(|child| matches!(child.life, Life::Native(_))) {
            match self.real_pid(id).and_then(|pid| self.process.children.end_of(pid)) {
                Some(Event::Exited(status)) => self.announce_end(id, Change::Exited(status))?,
                Some(Event::Killed(signal)) => self.announce_end(id, Change::Killed(signal))?,
                _ => {}
            }
        }
        Ok(())
    }
}
