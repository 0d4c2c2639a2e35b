//! Passes the core back and forth between weaverd and the agent.
//!
//! A trap and a `waitpid` always work, and cost about 10 µs. Two threads that have a core to
//! themselves can swap in under half that by yielding it, so the agent yields a few times before
//! it traps. On a busy core a yield gives a whole time slice away; then both fall back to traps.

use std::time::{Duration, Instant};

use super::{Parked, Process, SignalInfo, Stop};
use crate::error::Result;
use crate::sys::Event;
use crate::sys::abi::layout::{AGENT, AGENT_END, CONTROL, STACK};
use crate::sys::abi::{HANDOVER_YIELDS, reason};

/// A swap that takes longer met other work, or was a run so long that a trap would not matter.
const LONGEST_SWAP: Duration = Duration::from_micros(700);
const MOST_TRAPS_BETWEEN_TRIES: u32 = 8192;

/// Decides when to try yielding.
#[derive(Default)]
pub struct Handover {
    /// How many more swaps use traps, and how many the next failure will cost.
    traps: u32,
    penalty: u32,
    /// Whether the agent may be in its loop of yields rather than stopped.
    agent_awake: bool,
}

impl Handover {
    fn note(&mut self, worked: bool) {
        if worked {
            self.penalty -= self.penalty.div_ceil(64);
        } else {
            self.traps = self.penalty;
            self.penalty = (2 * self.penalty + 1).min(MOST_TRAPS_BETWEEN_TRIES);
        }
    }

    /// Notes that the process has been replaced by one that is stopped.
    pub fn reset(&mut self) {
        self.agent_awake = false;
    }
}

impl Process {
    /// Brings the process to a real stop, which ptrace requests need.
    pub(super) fn halt(&mut self) -> Result<()> {
        self.shared.control_mut().may_yield = false;
        if std::mem::take(&mut self.handover.agent_awake) {
            self.wait_for_stop(false)?;
        }
        Ok(())
    }

    /// Has the agent carry out its command, and waits for the next stop.
    pub(super) fn run_to_stop(&mut self, native: bool) -> Result<Stop> {
        debug_assert!(self.parked == Parked::InAgent);
        self.handover.traps = self.handover.traps.saturating_sub(1);
        let needs_ptrace = native || self.children.any() || !self.shared.control().sets_fs_base;
        let yields = !needs_ptrace && !self.is_reference && self.handover.traps == 0;
        if !yields {
            self.halt()?;
        }
        let start = Instant::now();
        let control = self.shared.control_mut();
        (control.may_yield, control.agents_turn) = (yields, true);
        if !std::mem::take(&mut self.handover.agent_awake) {
            self.proceed(native)?;
        }
        if yields {
            let answered = (0..HANDOVER_YIELDS).any(|_| {
                std::thread::yield_now();
                !self.shared.control().agents_turn
            });
            self.handover.note(answered && start.elapsed() < LONGEST_SWAP);
            if answered {
                self.handover.agent_awake = true;
                return Ok(Stop::Agent(self.shared.control().reason));
            }
            self.shared.control_mut().may_yield = false;
        }
        self.wait_for_stop(native)
    }

    fn proceed(&mut self, native: bool) -> Result<()> {
        Ok(if native { self.tracee.resume_to_syscall() } else { self.tracee.resume(0) }?)
    }

    /// A fault on the agent's stack, as it answers a quick call, comes of a bad pointer in the
    /// call. The thread's context has been saved, so weaverd can answer it instead.
    fn classify_fault(&mut self, info: SignalInfo) -> Result<Stop> {
        if self.shared.control().reason != reason::SYSCALL {
            return Ok(Stop::Fault(info));
        }
        let registers = self.tracee.registers()?;
        let is_agent = (AGENT..AGENT_END).contains(&registers.rip);
        if !is_agent || !(CONTROL..STACK).contains(&registers.rsp) {
            return Ok(Stop::Fault(info));
        }
        self.parked = Parked::Elsewhere;
        // This is how weaverd knows that the agent has left a call to it.
        self.shared.control_mut().leaves_calls = true;
        Ok(Stop::Agent(reason::SYSCALL))
    }

    fn wait_for_stop(&mut self, native: bool) -> Result<Stop> {
        loop {
            let event = self.next_event()?;
            let control = self.shared.control();
            match event {
                Event::Syscall => return Ok(Stop::NativeSyscall),
                // It gave up yielding just before its turn came.
                Event::Signal(libc::SIGTRAP) if control.trapped && control.agents_turn => {}
                Event::Signal(libc::SIGTRAP) if control.trapped => {
                    return Ok(Stop::Agent(control.reason));
                }
                Event::Signal(signal) => {
                    let info = self.tracee.signal_info()?;
                    let from_kernel =
                        i32::from_le_bytes([info[8], info[9], info[10], info[11]]) > 0;
                    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
                    if from_kernel && matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP)
                    {
                        return self.classify_fault(info);
                    }
                    self.arrived.push(info);
                }
                Event::Executed => return Ok(Stop::Executed),
                Event::Forked => {}
                Event::Exited(_) => return Err(self.died(0)),
                Event::Killed(signal) => return Err(self.died(signal)),
            }
            self.proceed(native)?;
        }
    }
}
