//! A traced process: its agent, its translated code, its snapshots and its children.
//!
//! The process has one kernel thread. The subject's threads are contexts that take turns on it,
//! which is what lets `fork` snapshot a program that has several.

pub mod agent;
mod boot;
mod children;
mod family;
pub mod family_signals;
mod family_slices;
mod guards;
mod handover;
mod image;
mod rewind;
mod watchdog;

use std::rc::Rc;
use std::time::Instant;

use children::Children;
pub use children::Inheritance;
pub use family::{Member, OWN_SCRATCH};
pub use family_slices::TIME_SLICE;
pub use guards::fault_address;
pub use image::{Image, Loaded};
use libc::{c_long, user_regs_struct};
use rewind::Pages;
pub use rewind::{Finding, Zygote};
use watchdog::Watchdog;
pub use watchdog::{interrupt, interrupted};

use crate::address::{Registers, word_bytes};
use crate::error::{Error, Result};
use crate::sys::abi::layout::{AGENT, AGENT_END, PAGE};
use crate::sys::abi::{command, quick_calls, reason};
use crate::sys::{Event, Shared, Tracee};

/// A `siginfo_t`.
pub type SignalInfo = [u8; 128];

/// Why a thread stopped.
#[derive(Debug)]
pub enum Stop {
    /// The agent stopped it, for this [`reason`].
    Agent(u32),
    /// It made a system call from untranslated code.
    NativeSyscall,
    /// It faulted. Its `rip` is that of the code that really ran.
    Fault(SignalInfo),
    /// It has run untranslated code for a whole [`TIME_SLICE`].
    Interrupted,
    /// The process replaced its image.
    Executed,
}

/// Where a stopped process will continue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parked {
    /// In the agent, ready for a command.
    InAgent,
    /// In this thread's code, with its vector registers still in the CPU.
    InThread(usize),
    /// Somewhere of no use, as after a fork.
    Elsewhere,
}

/// The process that executions run in.
pub struct Process {
    tracee: Tracee,
    /// Whether `tracee` has yet to be waited for.
    alive: bool,
    parked: Parked,
    /// Whether `rdtsc` faults. Translated code needs no such help, and it slows every stop.
    traps_counter: bool,
    pub shared: Shared,
    /// The snapshot that `tracee` was forked from.
    origin: Option<Rc<Zygote>>,
    pages: Pages,
    /// Whether it has changed in a way that only a fresh fork undoes.
    pub tainted: bool,
    /// Whether it takes no short cut: no rewind, no yielding, and no call that the agent answers.
    pub is_reference: bool,
    pub children: Children,
    /// Signals that the kernel sent it and that the model has yet to take over.
    pub arrived: Vec<SignalInfo>,
    watchdog: Watchdog,
    pub slices: family_slices::SliceTimer,
    handover: handover::Handover,
}

impl Process {
    pub fn tracee(&self) -> Tracee {
        self.tracee
    }

    /// Has the process killed if it is still running at `deadline`.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.watchdog.arm(self.tracee.pid(), deadline);
    }

    /// Whether its time is up.
    pub fn is_overdue(&self) -> bool {
        self.watchdog.is_overdue()
    }

    /// Whether the process died of its deadline or an interruption.
    pub fn timed_out(&self) -> bool {
        self.watchdog.fired()
    }

    /// Reads as much of `buffer` as is mapped, and says how much that was.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rewinding = self.origin.as_ref().filter(|_| self.shared.control().rewind);
        rewinding.map_or(self.tracee, |zygote| zygote.tracee).read(address, buffer)
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let whole = buffer.is_empty() || self.read_some(address, buffer) == buffer.len();
        whole.then_some(()).ok_or(Error::Memory(address))
    }

    pub fn read_bytes(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        if len > 1 << 30 {
            return Err(Error::Memory(address));
        }
        let mut bytes = vec![0; len as usize];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
    }

    pub fn read_u32(&self, address: u64) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if self.shared.control().rewind {
            self.command(command::NOTHING)?;
        }
        if !self.tracee.write(address, bytes) {
            return Err(Error::Memory(address));
        }
        // The faults of this write are counted as weaverd's, so the agent cannot notice them.
        (address / PAGE..=(address + bytes.len() as u64 - 1) / PAGE)
            .for_each(|page| self.note_dirty(page * PAGE));
        Ok(())
    }

    pub fn write_words(&mut self, address: u64, words: &[u64]) -> Result<()> {
        self.write(address, &word_bytes(words))
    }

    /// Answers a quick system call that reached weaverd rather than the agent.
    pub fn answer_quickly(&mut self, thread: usize) -> Result<Option<i64>> {
        /// The writes to make, and the first address that could not be read.
        struct Remote(Tracee, Vec<(u64, u64)>, Option<u64>);
        impl Remote {
            fn bytes<const N: usize>(&mut self, address: u64) -> [u8; N] {
                let mut bytes = [0; N];
                if self.0.read(address, &mut bytes) < N {
                    self.2.get_or_insert(address);
                }
                bytes
            }
        }
        impl quick_calls::Words for Remote {
            fn get(&mut self, address: u64) -> u64 {
                u64::from_le_bytes(self.bytes(address))
            }
            fn get_half(&mut self, address: u64) -> u32 {
                u32::from_le_bytes(self.bytes(address))
            }
            fn set(&mut self, address: u64, value: u64) {
                self.1.push((address, value));
            }
        }
        let mut memory = Remote(self.tracee, Vec::new(), None);
        let (control, context) = self.shared.control_and_context(thread);
        let before = (context.signal_mask, context.signal_stack);
        let result = quick_calls::answer(control, context, &mut memory);
        if let Some(address) = memory.2 {
            (context.signal_mask, context.signal_stack) = before;
            return Err(Error::Memory(address));
        }
        for (address, value) in memory.1 {
            self.write_words(address, &[value])?;
        }
        Ok(result)
    }

    /// Makes a system call in the process. Failure is a negated `errno`.
    pub fn syscall(&mut self, number: c_long, arguments: &[u64]) -> Result<i64> {
        self.set_arguments(number as u64, arguments);
        self.command(command::SYSCALL)
    }

    /// Makes a system call that has to succeed.
    pub fn require(&mut self, number: c_long, arguments: &[u64]) -> Result<u64> {
        match self.syscall(number, arguments)? {
            errno @ ..0 => Err(std::io::Error::from_raw_os_error(-errno as i32).into()),
            result => Ok(result as u64),
        }
    }

    /// Makes a system call on a descriptor without blocking, and says whether it might have.
    pub fn attempt(&mut self, number: c_long, arguments: &[u64]) -> Result<(i64, bool)> {
        self.set_arguments(number as u64, arguments);
        Ok((self.command(command::ATTEMPT)?, self.shared.control().blocking != 0))
    }

    /// Calls a function that takes no arguments.
    pub fn call(&mut self, function: u64) -> Result<u64> {
        self.set_arguments(function, &[]);
        Ok(self.command(command::CALL)? as u64)
    }

    fn set_arguments(&mut self, first: u64, rest: &[u64]) {
        let arguments = &mut self.shared.control_mut().arguments;
        *arguments = [first, 0, 0, 0, 0, 0, 0];
        arguments[1..=rest.len()].copy_from_slice(rest);
    }

    /// Makes sure that every thread's context holds its vector registers.
    pub fn save_contexts(&mut self) -> Result<()> {
        if let Parked::InThread(_) = self.parked {
            self.command(command::NOTHING)?;
        }
        Ok(())
    }

    fn command(&mut self, command: u32) -> Result<i64> {
        match self.issue(command, false)? {
            Stop::Agent(reason::DONE) => Ok(self.shared.control().result),
            stop => Err(std::io::Error::other(format!("the agent stopped with {stop:?}")).into()),
        }
    }

    /// Runs `thread` from the code address `at`.
    pub fn resume(&mut self, thread: usize, at: u64, native: bool) -> Result<Stop> {
        if std::mem::replace(&mut self.traps_counter, native) != native {
            // Sandboxes may lack the switch.
            let mode = if native { libc::PR_TSC_SIGSEGV } else { libc::PR_TSC_ENABLE };
            self.syscall(libc::SYS_prctl, &[libc::PR_SET_TSC as u64, mode as u64])?;
        }
        // The agent's own system calls must not be mistaken for the subject's.
        if native && self.shared.control().rewind {
            self.command(command::NOTHING)?;
        }
        let (control, context) = self.shared.control_and_context(thread);
        control.context = Shared::context_address(thread);
        control.thread = thread as u32;
        control.resume = at;
        if !control.sets_fs_base {
            self.tracee.set_fs_base(context.registers.fs_base)?;
        }
        if native && self.slices.is_wanted {
            self.slices.start(self.tracee.pid());
        }
        let stop = self.issue(command::RESUME, native);
        let stop = if self.slices.stop() { Stop::Interrupted } else { stop? };
        if !matches!(stop, Stop::Agent(_)) {
            let registers =
                from_kernel(&self.tracee.registers()?, matches!(stop, Stop::NativeSyscall));
            let (control, context) = self.shared.control_and_context(thread);
            (context.registers, context.pace) = (registers, control.pace);
            self.parked = Parked::InThread(thread);
        }
        Ok(stop)
    }

    /// Points the process at the agent and sets the command that it will find there.
    fn prepare(&mut self, command: u32) -> Result<()> {
        if self.parked != Parked::InAgent {
            let mut registers = self.tracee.registers()?;
            registers.rip = agent::routine("serve");
            if let Parked::InThread(thread) = self.parked {
                (registers.rip, registers.rcx) =
                    (agent::routine("adopt"), Shared::context_address(thread));
            }
            // Otherwise the kernel could restart a system call at the new address.
            registers.orig_rax = u64::MAX;
            self.tracee.set_registers(registers)?;
            self.parked = Parked::InAgent;
        }
        let control = self.shared.control_mut();
        (control.command, control.reason) = (command, reason::NONE);
        Ok(())
    }

    fn issue(&mut self, command: u32, native: bool) -> Result<Stop> {
        self.prepare(command)?;
        match self.run_to_stop(native)? {
            Stop::Agent(reason::NEW_PAGES) => {
                self.recover_rewind()?;
                self.issue(command, native)
            }
            stop => Ok(stop),
        }
    }

    fn died(&mut self, signal: i32) -> Error {
        self.watchdog.follow(None);
        (self.alive, self.tainted) = (false, true);
        Error::Killed(signal)
    }

    /// Waits for this process. The end of a time slice passes for a system call, until `resume`.
    fn next_event(&mut self) -> Result<Event> {
        loop {
            let event = self.next_own_event()?;
            if event != Event::Signal(libc::SIGSTOP)
                || !self.slices.has_signalled(self.tracee.pid())
            {
                return Ok(event);
            }
            if !self.slices.is_running() {
                self.tracee.resume(0)?;
            } else if (AGENT..AGENT_END).contains(&self.tracee.registers()?.rip) {
                self.tracee.resume_to_syscall()?;
            } else {
                self.slices.expire();
                return Ok(Event::Syscall);
            }
        }
    }

    /// Waits for this process, and keeps its children going meanwhile.
    fn next_own_event(&mut self) -> Result<Event> {
        while self.children.any() {
            match Tracee::wait_any()? {
                (tracee, event) if tracee == self.tracee => return Ok(event),
                (child, event) => self.children.serve(child, event),
            }
        }
        Ok(self.tracee.wait()?)
    }

    fn destroy(&mut self) {
        self.watchdog.follow(None);
        self.handover.reset();
        self.children.destroy();
        if std::mem::take(&mut self.alive) {
            self.tracee.destroy();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.destroy();
    }
}

macro_rules! convert_registers {
    ($($name:ident)*) => {
        fn from_kernel(kernel: &user_regs_struct, in_syscall: bool) -> Registers {
            let rax = if in_syscall { kernel.orig_rax } else { kernel.rax };
            Registers { rax, rflags: kernel.eflags, $($name: kernel.$name),* }
        }

        fn to_kernel(own: &Registers, kernel: user_regs_struct) -> user_regs_struct {
            user_regs_struct { rax: own.rax, eflags: own.rflags, orig_rax: u64::MAX, $($name: own.$name,)* ..kernel }
        }
    };
}

convert_registers!(rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip fs_base);
