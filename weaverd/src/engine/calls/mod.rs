//! The subject's system calls: emulated, passed to the kernel, or refused by name.
#![allow(non_upper_case_globals, reason = "libc's names for system calls")]

mod attributes;
mod buffers;
mod client;
mod files;
mod futex;
mod injection;
mod injection_streams;
mod memory;
mod private_changes;
mod private_files;
mod processes;
mod signals;
mod splice;
mod table;
mod threads;
mod time;
mod transfers;
mod waits;

pub(super) use buffers::MappedFiles;
use libc::c_long;
pub use private_changes::Effect;
use table::Footprint;
pub(super) use table::{flags_of_calls, step_kind};
pub(super) use transfers::append_output;

use super::machine::{Machine, Phase};
use super::run::{Flow, Halt};
use super::{Error, Outcome, Result};
use crate::schedule::ThreadId;
use crate::sys::abi::flag;
use crate::translate::Position;

pub(super) const SYSCALL_BYTES: u64 = 2;

/// A system call that a thread is making.
#[derive(Clone, Copy)]
struct Call {
    thread: ThreadId,
    number: c_long,
    arguments: [u64; 6],
}

/// How a call was dealt with.
enum Done {
    /// It returns this.
    Returns(i64),
    /// The thread is blocked or gone.
    Suspended,
    /// The thread goes on somewhere else.
    Jumped,
    /// Nothing was done, and the call will be made again after this halt.
    Deferred(Halt),
    Halts(Halt),
}

fn fails(errno: i32) -> Result<Done> {
    Ok(Done::Returns(-i64::from(errno)))
}

impl Machine {
    /// The call in a thread's registers.
    fn call_of(&self, thread: ThreadId) -> Call {
        let r = self.registers(thread);
        Call {
            thread,
            number: r.rax as c_long,
            arguments: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
        }
    }

    pub(super) fn syscall(&mut self, thread: ThreadId) -> Flow {
        let call = self.call_of(thread);
        self.place(thread, self.registers(thread).rip, Position::Returning);
        if self.steps_before(call) {
            return Ok(None);
        }
        let agent_tried = self.state.translated && !self.process.shared.control().leaves_calls;
        let quick =
            if agent_tried { Ok(None) } else { self.process.answer_quickly(thread.index()) };
        let done = match quick {
            Ok(Some(result)) => Ok(Done::Returns(result)),
            Ok(None) => self.dispatch_in_tree(call),
            Err(error) => Err(error),
        };
        let done = match done {
            Err(Error::Memory(_)) => Done::Returns(-i64::from(libc::EFAULT)),
            other => other?,
        };
        match done {
            Done::Returns(result) => {
                self.state.world.thread_mut(thread).unfinished = None;
                self.note_buffers(call, result)?;
                if let Some(address) = self.freed_buffer(call, result) {
                    return Ok(Some(Halt::Ended(Outcome::UseAfterFree { thread, address })));
                }
                self.route_signals()?;
                let (translated, context) = (self.takes_steps(), self.context_mut(thread));
                context.registers.rax = result as u64;
                let pace = &mut context.pace;
                let muted = pace.muted != 0 && pace.call_flags & flag::UNMUTABLE == 0;
                let is_step = translated && !muted && pace.call_flags & flag::SILENT == 0;
                if translated && !pace.charge_call() {
                    return self.tick_for_calls(thread);
                }
                Ok(is_step.then_some(Halt::Paused))
            }
            Done::Suspended => {
                let waiter = self.state.world.thread(thread);
                if waiter.deadline.is_some() && waiter.progress.sleeps_in_a_loop() {
                    return Ok(Some(self.check_progress(thread)));
                }
                self.state.world.stop_repeating(thread);
                Ok(Some(Halt::Paused))
            }
            Done::Jumped => Ok(None),
            Done::Deferred(halt) => {
                self.rewind_call(thread);
                Ok(Some(halt))
            }
            Done::Halts(halt) => Ok(Some(halt)),
        }
    }

    /// Has a thread make its system call again when it next runs.
    pub(super) fn rewind_call(&mut self, thread: ThreadId) {
        self.place(thread, self.registers(thread).rip - SYSCALL_BYTES, Position::Instruction);
    }

    fn dispatch(&mut self, call: Call) -> Result<Done> {
        if self.is_for_client(call) {
            return self.client_call(call);
        }
        if let Some(replacement) = self.replacement(call)? {
            return Ok(Done::Halts(Halt::Replace(Box::new(replacement))));
        }
        if self.starts_drawing(call.thread, call.number, call.arguments[0]) {
            return Ok(Done::Deferred(Halt::Drawing));
        }
        let footprint = self.footprint(call)?;
        if footprint >= Footprint::Shared
            && !std::mem::replace(&mut self.state.entangled, true)
            && self.state.phase != Phase::Searching
        {
            return Ok(Done::Deferred(Halt::Entangling));
        }
        self.process.tainted |= matches!(footprint, Footprint::Process | Footprint::Unknown);
        self.scratch.prepare_for(footprint >= Footprint::Shared)?;
        self.process.children.share_view(&self.scratch.view);
        self.call_in_view(call, footprint)
    }

    fn carry_out(&mut self, call: Call, footprint: Footprint) -> Result<Done> {
        match (emulation(call.number), call.number) {
            (Some(emulate), _) => emulate(self, call),
            (_, number) if table::is_uncontrollable(number) => {
                Err(self.unsupported(call.thread, format!("the system call {}", name(number))))
            }
            (_, number) if table::direction(number).is_some() => self.transfer(call),
            _ => self.file_call(call, footprint),
        }
    }

    /// Makes a call for real.
    fn pass(&mut self, call: Call) -> Result<i64> {
        self.in_call = Some(call.number as u64);
        let result = self.process.syscall(call.number, &call.arguments)?;
        self.in_call = None;
        Ok(result)
    }

    /// Lets waiters see what a call has changed in the kernel.
    fn after_kernel_change(&mut self) -> Result<()> {
        self.process.children.settle()?;
        self.wake_where(|wait| *wait == super::Wait::Kernel);
        self.poll_waiters(0)
    }

    fn read_string(&self, address: u64) -> Vec<u8> {
        const USUAL_BYTES: usize = 256;
        let mut bytes = [0; libc::PATH_MAX as usize];
        let mut readable = self.process.read_some(address, &mut bytes[..USUAL_BYTES]);
        if !bytes[..USUAL_BYTES].contains(&0) {
            readable = self.process.read_some(address, &mut bytes);
        }
        bytes[..memchr::memchr(0, &bytes[..readable]).unwrap_or(readable)].into()
    }
}

type Emulation = fn(&mut Machine, Call) -> Result<Done>;

/// What carries out a call in place of the kernel, if anything does.
fn emulation(number: c_long) -> Option<Emulation> {
    use libc::*;
    Some(match number {
        SYS_futex => Machine::futex,
        SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => Machine::clone_call,
        SYS_exit => Machine::exit_thread,
        SYS_exit_group => {
            |_, call| Ok(Done::Halts(Halt::Ended(Outcome::of_exit(call.arguments[0] as i32))))
        }
        SYS_execve | SYS_execveat => Machine::execute_call,
        SYS_wait4 | SYS_waitid => Machine::wait_for_child,
        SYS_set_tid_address | SYS_arch_prctl | SYS_prctl | SYS_getrandom | SYS_getcpu => {
            Machine::thread_call
        }
        SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise | SYS_brk | SYS_msync
        | SYS_mincore | SYS_mlock | SYS_munlock => Machine::memory_call,
        SYS_getrusage | SYS_times | SYS_nanosleep | SYS_clock_nanosleep | SYS_alarm
        | SYS_setitimer | SYS_getitimer | SYS_timerfd_create | SYS_timerfd_settime
        | SYS_timerfd_gettime => Machine::time_call,
        SYS_rt_sigaction
        | SYS_rt_sigreturn
        | SYS_rt_sigpending
        | SYS_rt_sigsuspend
        | SYS_rt_sigtimedwait
        | SYS_pause
        | SYS_kill
        | SYS_tkill
        | SYS_tgkill
        | SYS_rt_sigqueueinfo
        | SYS_rt_tgsigqueueinfo => Machine::signal_call,
        SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
        | SYS_epoll_pwait2 => Machine::multiplex,
        SYS_getpriority
        | SYS_setpriority
        | SYS_sched_getaffinity
        | SYS_sched_setaffinity
        | SYS_sched_getparam
        | SYS_sched_setparam
        | SYS_sched_getscheduler
        | SYS_sched_setscheduler => Machine::priority_call,
        SYS_splice | SYS_tee => Machine::splice,
        SYS_membarrier => |machine, call| {
            machine.fence_every_thread(call.thread);
            Ok(Done::Returns(if call.arguments[0] == 0 { 0x7f } else { 0 }))
        },
        _ => return None,
    })
}

/// A system call's name.
pub(super) fn name(number: c_long) -> String {
    syscalls::Sysno::new(number as usize)
        .map_or_else(|| format!("number {number}"), |call| call.name().into())
}
