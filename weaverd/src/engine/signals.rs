//! Delivers signals to the subject's threads, with the frames that the kernel would build.

use super::machine::Machine;
use super::run::{Flow, Halt};
use super::{Outcome, Result, Wait};
use crate::address::Registers;
use crate::address::word_bytes;
use crate::model::signals::{Action, Effect, Pending, bit};
use crate::process::SignalInfo;
use crate::schedule::{StepKind, ThreadId};
use crate::sys::abi::EXTENDED_STATE_BYTES;
use crate::sys::abi::quick_calls::{
    SECOND, SS_AUTODISARM, SS_DISABLE, UNBLOCKABLE, is_on_signal_stack,
};
use crate::translate::Position;

/// Where a function that weaverd called returns to. Nothing is mapped there.
pub(super) const CALL_RETURN: u64 = 0x800;

/// Places in a `ucontext_t`, in words.
const STACK_AT: usize = 2;
const REGISTERS_AT: usize = 5;
const ERROR_CODE_AT: usize = REGISTERS_AT + 19;
const EXTENDED_AT: usize = REGISTERS_AT + 23;
/// Words that the kernel reserves, and in which weaverd keeps what the handler interrupted.
const OWN_AT: usize = EXTENDED_AT + 1;
const MASK_AT: usize = REGISTERS_AT + 32;
const CONTEXT_WORDS: usize = MASK_AT + 1;

/// Places in an `xsave` area: the set of components that are in use, and the vector unit's modes.
const XSAVE_COMPONENTS: std::ops::Range<usize> = 512..520;
const MXCSR: std::ops::Range<usize> = 24..28;
const DEFAULT_MXCSR: u32 = 0x1f80;

/// The class of contended memory that handlers' accesses are put in.
const HANDLED_CLASS: u8 = 127;
/// How far below its frame a handler's own locals are taken to reach.
const HANDLER_STACK: u64 = 64 << 10;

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
        let signals = &self.state.world.signals;
        let mut pending: Vec<_> = signals.pending().collect();
        pending.sort_by_key(|(number, _)| signals.effect(*number) == Effect::Nothing);
        for (number, thread) in pending {
            let Some(id) = self.taker(number, thread) else { continue };
            let (effect, taker) =
                (self.state.world.signals.effect(number), self.state.world.thread(id));
            // One that is ignored is dropped, unless a handler that is about to start may block it.
            let is_about_to_run = id == self.running() || taker.saved_mask.is_some();
            match taker.wait().cloned() {
                Some(_) if self.awaits_signal(id, number) => self.wake(id, self.running()),
                None if is_about_to_run || self.awaits_signal(id, number) => {}
                _ if effect == Effect::Nothing => {
                    self.state.world.signals.take(id, bit(number));
                }
                Some(wait) => self.interrupt(id, &wait, effect)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Whether a thread is in `sigwait` or its kin for this signal.
    fn awaits_signal(&self, id: ThreadId, number: i32) -> bool {
        self.state.world.thread(id).awaited_signals & bit(number) != 0
    }

    /// The thread that a pending signal goes to. One for the whole process goes, as in Linux, to
    /// the main thread if that wants it, and otherwise to the first that does.
    fn taker(&self, number: i32, sent_to: Option<ThreadId>) -> Option<ThreadId> {
        let wants = |id: &ThreadId| {
            self.context(*id).signal_mask & bit(number) == 0 || self.awaits_signal(*id, number)
        };
        let can_be_interrupted = |id: &ThreadId| {
            use Wait::{Done, Driver, Gate, Gathering, Race};
            let wait = self.state.world.thread(*id).wait();
            !matches!(wait, Some(Gate | Gathering(_) | Race(_) | Done | Driver))
        };
        match sent_to {
            Some(thread) => Some(thread).filter(wants),
            None => {
                self.state.world.local().map(|(id, _)| id).filter(wants).find(can_be_interrupted)
            }
        }
    }

    /// Ends a wait for the sake of a signal, unless it is a wait on weaverd.
    fn interrupt(&mut self, id: ThreadId, wait: &Wait, effect: Effect) -> Result<()> {
        let restart =
            matches!(effect, Effect::Handler(action) if has_flag(&action, libc::SA_RESTART));
        let now = self.now();
        let thread = self.state.world.thread_mut(id);
        let (left, remaining_at) =
            (thread.deadline.map(|at| at.saturating_sub(now)), thread.remaining_at);
        let mut interrupted = -libc::EINTR as u64;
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
                    let time = [left / SECOND, left % SECOND];
                    if self.process.write_words(remaining_at, &time).is_err() {
                        interrupted = -libc::EFAULT as u64;
                    }
                }
                self.context_mut(id).registers.rax = interrupted;
            }
            _ => return Ok(()),
        }
        self.state.world.thread_mut(id).awaited_signals = 0;
        self.wake(id, self.running());
        Ok(())
    }

    /// Starts the handlers of the signals that a thread takes. As in Linux, the last runs first.
    pub(super) fn deliver_signal(&mut self, id: ThreadId) -> Flow {
        while self.state.world.signals.any_pending() {
            let signals = &self.state.world.signals;
            let is_due = |signal: &Pending| {
                self.taker(signal.number, signal.thread).is_some_and(|taker| {
                    // A fatal signal ends every thread at once.
                    !self.awaits_signal(taker, signal.number)
                        && (taker == id || signals.effect(signal.number) == Effect::Death)
                })
            };
            let Some(index) = signals.first_where(is_due) else { break };
            let Pending { number, info, thread } = self.state.world.signals.take_at(index);
            let taker = self.taker(number, thread).unwrap_or(id);
            if self.state.world.signals.effect(number) != Effect::Nothing
                && let Some(halt) = self.force_signal(taker, number, &info)?
            {
                return Ok(Some(halt));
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
        self.recorder.trace.unseen.insert(crate::schedule::Unseen::Signals);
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
        let [base, stack_flags, size] = context.signal_stack;
        let switches =
            has_flag(action, libc::SA_ONSTACK) && size != 0 && !is_on_signal_stack(&context);
        let top = if switches { base + size } else { context.registers.rsp.wrapping_sub(128) };
        let extended = top.wrapping_sub(EXTENDED_STATE_BYTES as u64) & !63;
        let info_at = extended.wrapping_sub(128);
        let context_at = info_at.wrapping_sub(8 * CONTEXT_WORDS as u64) & !15;

        let mut words = [0; CONTEXT_WORDS];
        words[STACK_AT..REGISTERS_AT].copy_from_slice(&context.signal_stack);
        for (word, register) in words[REGISTERS_AT..].iter_mut().zip(saved(&mut context.registers))
        {
            *word = *register;
        }
        words[EXTENDED_AT] = extended;
        let first_step = self.steps().len() as u64;
        let pace = context.pace;
        words[OWN_AT..][..4].copy_from_slice(&[
            pace.muted,
            pace.loaded,
            pace.saved_fuel.into(),
            first_step,
        ]);
        words[MASK_AT] =
            self.state.world.thread_mut(id).saved_mask.take().unwrap_or(context.signal_mask);
        self.process.write(extended, &context.extended.0)?;
        self.process.write(info_at, info)?;
        self.process.write_words(context_at, &words)?;
        self.process.write_words(context_at - 8, &[action[2]])?;

        if std::mem::take(&mut self.state.world.thread_mut(id).has_taken_step) {
            self.recorder.returns_as(id, StepKind::Resume, 0);
        }
        let context = self.context_mut(id);
        // The handler is the program's own code, whatever it interrupts.
        context.pace.muted = 0;
        // It starts with the floating-point unit as a new program does.
        context.extended.0[XSAVE_COMPONENTS].fill(0);
        context.extended.0[MXCSR].copy_from_slice(&DEFAULT_MXCSR.to_le_bytes());
        if stack_flags & SS_AUTODISARM != 0 {
            context.signal_stack = [0, SS_DISABLE, 0];
        }
        const DIRECTION: u64 = 1 << 10;
        let registers = &mut self.context_mut(id).registers;
        (registers.rdi, registers.rsi, registers.rdx) = (info[0].into(), info_at, context_at);
        (registers.rsp, registers.rax, registers.rflags) =
            (context_at - 8, 0, registers.rflags & !DIRECTION);
        self.place(id, action[0], Position::Instruction);
        Ok(())
    }

    /// Tells a handler that has just been entered of its page fault, as the CPU would.
    pub(super) fn describe_page_fault(
        &mut self,
        id: ThreadId,
        code: u64,
        address: u64,
    ) -> Result<()> {
        const PAGE_FAULT: u64 = 14;
        let place = self.registers(id).rdx + 8 * ERROR_CODE_AT as u64;
        self.process.write_words(place, &[code, PAGE_FAULT, 0, address])
    }

    /// A handler races with the thread that it interrupts, though no two threads need touch the
    /// same memory. Counting that memory as contended makes the search stop the thread there, where
    /// the signal can then arrive.
    fn mark_handlers_memory(&mut self, id: ThreadId, first_step: usize) {
        let frame = self.registers(id).rsp;
        let locals = frame.saturating_sub(HANDLER_STACK)..frame + 8 * CONTEXT_WORDS as u64 + 144;
        let steps = self.steps().get(first_step..).unwrap_or_default().iter();
        let unmarked = steps.filter(|step| {
            let is_new = step.thread == id && step.class == 0 && step.touches_memory();
            is_new && step.size <= 256 && !locals.contains(&step.address)
        });
        let unmarked = unmarked.map(|step| step.address..step.address + u64::from(step.size));
        for bytes in unmarked.collect::<Vec<_>>() {
            self.mark(bytes, HANDLED_CLASS);
        }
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
        context.signal_mask = words[MASK_AT] & !UNBLOCKABLE;
        let [muted, loaded, saved_fuel, first_step] = std::array::from_fn(|at| words[OWN_AT + at]);
        (context.pace.muted, context.pace.loaded) = (muted, loaded);
        context.pace.saved_fuel = saved_fuel as u32;
        if words[STACK_AT + 1] & SS_AUTODISARM != 0 {
            context.signal_stack.copy_from_slice(&words[STACK_AT..REGISTERS_AT]);
        }
        self.mark_handlers_memory(id, first_step as usize);
        self.process.read(words[EXTENDED_AT], &mut context.extended.0)?;
        *self.context_mut(id) = context;
        self.place(id, context.registers.rip, Position::Instruction);
        Ok(())
    }
}
