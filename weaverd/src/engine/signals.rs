//! Delivers signals to the subject's threads, with the frames that the kernel would build.

use super::machine::Machine;
use super::run::{Flow, Halt};
use super::{Outcome, Result, Wait};
use crate::address::Registers;
use crate::model::signals::{Action, Effect, Pending, bit};
use crate::process::{SignalInfo, word_bytes};
use crate::schedule::ThreadId;
use crate::sys::abi::EXTENDED_STATE_BYTES;
use crate::sys::abi::quick_calls::SECOND;
use crate::translate::Position;

/// Where a function that weaverd called returns to. Nothing is mapped there.
pub(super) const CALL_RETURN: u64 = 0x800;

/// Places in a `ucontext_t`, in words.
const REGISTERS_AT: usize = 5;
const EXTENDED_AT: usize = REGISTERS_AT + 23;
const MASK_AT: usize = REGISTERS_AT + 32;
const CONTEXT_WORDS: usize = MASK_AT + 1;

/// The registers in the order of an `mcontext_t`.
fn saved(registers: &mut Registers) -> [&mut u64; 18] {
    let Registers {
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rdi,
        rsi,
        rbp,
        rbx,
        rdx,
        rax,
        rcx,
        rsp,
        rip,
        rflags,
        ..
    } = registers;
    [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags]
}

fn has_flag(action: &Action, flag: i32) -> bool {
    action[1] & u64::from(flag as u32) != 0
}

impl Machine {
    /// Makes a stopped thread call `extern "C" fn(u64)` when it next runs, and then come back to
    /// the start of the instruction that it is stopped at.
    pub fn call_function(&mut self, thread: ThreadId, function: u64, argument: u64) -> Result<()> {
        self.enter_handler(thread, &[function, 0, CALL_RETURN, 0], &[0; 128])?;
        self.context_mut(thread).registers.rdi = argument;
        Ok(())
    }

    /// Sends a signal from the subject to one of its threads, or to any.
    pub(super) fn raise(&mut self, number: i32, thread: Option<ThreadId>, code: i32) {
        let sender =
            self.process.shared.control().pid | u64::from(nix::unistd::getuid().as_raw()) << 32;
        let mut info = [0; 128];
        info[..24].copy_from_slice(&word_bytes(&[number as u64, u64::from(code as u32), sender]));
        self.state.world.signals.raise(Pending { number, thread, info });
    }

    /// Takes over the signals that the kernel sent, and wakes the threads that signals are for.
    pub(super) fn route_signals(&mut self) -> Result<()> {
        for info in std::mem::take(&mut self.process.arrived) {
            let number = i32::from(info[0]);
            let thread = (number == libc::SIGPIPE).then_some(self.running());
            let sender = i32::from_le_bytes([info[16], info[17], info[18], info[19]]);
            let is_foreign = info[8..12] == [0; 4]
                && sender != self.process.tracee().pid()
                && !self.process.children.has_been(sender);
            if is_foreign && self.state.world.signals.effect(number) == Effect::Death {
                return Err(super::Error::Killed(number));
            }
            self.state.world.signals.raise(Pending { number, thread, info });
        }
        if !self.state.world.signals.any_pending() {
            return Ok(());
        }
        // Like the kernel, prefer the sender and then the main thread.
        let live: Vec<_> = self.state.world.local().map(|(id, _)| id).collect();
        let running = Some(self.running()).filter(|id| live.contains(id));
        let mut claimed = 0;
        for id in running.into_iter().chain(live) {
            let signals = &self.state.world.signals;
            let pending = signals.pending_set(id) & (!claimed | signals.directed_set(id));
            let wait = self.state.world.thread(id).wait().cloned();
            if matches!(wait, Some(Wait::Signal(set)) if set & pending != 0) {
                claimed |= pending;
                self.wake(id, self.running());
                continue;
            }
            let deliverable = pending & !self.context(id).signal_mask;
            let mut effects =
                (1..=64).filter(|n| deliverable & bit(*n) != 0).map(|n| signals.effect(n));
            match (effects.find(|effect| *effect != Effect::Nothing), wait) {
                (Some(effect), Some(wait)) if self.interrupt(id, &wait, effect)? => {
                    claimed |= deliverable
                }
                (_, None) => claimed |= deliverable,
                _ => {}
            }
        }
        Ok(())
    }

    /// Ends a wait for the sake of a signal, unless it is a wait on weaverd.
    fn interrupt(&mut self, id: ThreadId, wait: &Wait, effect: Effect) -> Result<bool> {
        let restart =
            matches!(effect, Effect::Handler(action) if has_flag(&action, libc::SA_RESTART));
        let now = self.now();
        let thread = self.state.world.thread_mut(id);
        let (left, remaining_at) =
            (thread.deadline.map(|at| at.saturating_sub(now)), thread.remaining_at);
        let interrupted = -libc::EINTR as u64;
        match (wait, thread.unfinished) {
            (_, Some(call)) if restart && call.restartable && call.done == 0 => {
                thread.unfinished = None
            }
            (_, Some(call)) => {
                thread.unfinished = None;
                self.place(id, self.registers(id).rip + 2, Position::Returning);
                self.context_mut(id).registers.rax =
                    if call.done > 0 { call.done } else { interrupted };
            }
            // A futex may always wake spuriously, which is as good as a restart.
            (Wait::Futex { .. }, _) if restart && left.is_none() => {}
            (Wait::Futex { .. } | Wait::Sleep, _) => {
                if let Some(left) = left.filter(|_| *wait == Wait::Sleep && remaining_at != 0) {
                    self.process.write_words(remaining_at, &[left / SECOND, left % SECOND])?;
                }
                self.context_mut(id).registers.rax = interrupted;
            }
            _ => return Ok(false),
        }
        self.wake(id, self.running());
        Ok(true)
    }

    /// Starts the handler of a signal that the thread does not block, if there is one.
    pub(super) fn deliver_signal(&mut self, id: ThreadId) -> Flow {
        while self.state.world.signals.any_pending() {
            let unblocked = !self.context(id).signal_mask;
            let Some(Pending { number, info, .. }) = self.state.world.signals.take(id, unblocked)
            else {
                break;
            };
            if self.state.world.signals.effect(number) != Effect::Nothing {
                return self.force_signal(id, number, &info);
            }
        }
        Ok(None)
    }

    /// Delivers a signal now. One that is blocked or has no handler kills.
    pub(super) fn force_signal(
        &mut self,
        thread: ThreadId,
        signal: i32,
        info: &SignalInfo,
    ) -> Flow {
        let death = Ok(Some(Halt::Ended(Outcome::Signal { signal, thread })));
        let Effect::Handler(action) = self.state.world.signals.effect(signal) else { return death };
        if self.context(thread).signal_mask & bit(signal) != 0
            || self.enter_handler(thread, &action, info).is_err()
        {
            return death;
        }
        self.recorder.trace.open_ended = true;
        self.pass_through_kernel(thread);
        let itself = if has_flag(&action, libc::SA_NODEFER) { 0 } else { bit(signal) };
        self.context_mut(thread).signal_mask |= action[3] | itself;
        if has_flag(&action, libc::SA_RESETHAND) {
            self.state.world.signals.set_action(signal, Action::default());
        }
        Ok(None)
    }

    fn enter_handler(&mut self, id: ThreadId, action: &Action, info: &SignalInfo) -> Result<()> {
        self.process.save_contexts()?;
        let mut context = *self.context(id);
        let [base, _, size] = context.signal_stack;
        let on_own_stack = context.registers.rsp.wrapping_sub(base) >= size;
        let switches = has_flag(action, libc::SA_ONSTACK) && size != 0 && on_own_stack;
        let top = if switches { base + size } else { context.registers.rsp.wrapping_sub(128) };
        let extended = top.wrapping_sub(EXTENDED_STATE_BYTES as u64) & !63;
        let info_at = extended.wrapping_sub(128);
        let context_at = info_at.wrapping_sub(8 * CONTEXT_WORDS as u64) & !15;

        let mut words = [0; CONTEXT_WORDS];
        words[2..REGISTERS_AT].copy_from_slice(&context.signal_stack);
        for (word, register) in words[REGISTERS_AT..].iter_mut().zip(saved(&mut context.registers))
        {
            *word = *register;
        }
        words[EXTENDED_AT] = extended;
        words[MASK_AT] =
            self.state.world.thread_mut(id).saved_mask.take().unwrap_or(context.signal_mask);
        self.process.write(extended, &context.extended.0)?;
        self.process.write(info_at, info)?;
        self.process.write_words(context_at, &words)?;
        self.process.write_words(context_at - 8, &[action[2]])?;

        const DIRECTION: u64 = 1 << 10;
        let registers = &mut self.context_mut(id).registers;
        (registers.rdi, registers.rsi, registers.rdx) = (info[0].into(), info_at, context_at);
        (registers.rsp, registers.rax, registers.rflags) =
            (context_at - 8, 0, registers.rflags & !DIRECTION);
        self.place(id, action[0], Position::Instruction);
        Ok(())
    }

    /// `rt_sigreturn`.
    pub(super) fn return_from_handler(&mut self, id: ThreadId) -> Result<()> {
        self.process.save_contexts()?;
        let mut context = *self.context(id);
        let words: [u64; CONTEXT_WORDS] = self.process.read_words(context.registers.rsp)?;
        for (register, word) in
            saved(&mut context.registers).into_iter().zip(&words[REGISTERS_AT..])
        {
            *register = *word;
        }
        context.signal_mask = words[MASK_AT];
        self.process.read(words[EXTENDED_AT], &mut context.extended.0)?;
        *self.context_mut(id) = context;
        self.place(id, context.registers.rip, Position::Instruction);
        Ok(())
    }
}
