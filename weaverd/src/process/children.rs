//! The subject's child processes. They run natively, and are traced so that they use its private
//! view of the files, and so that none outlives it.

mod file_calls;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use libc::c_long;

use self::file_calls::FileCalls;
use super::boot::bare_syscall;
use super::family_signals::Relay;
use super::{Process, Stop, agent, to_kernel};
use crate::address::Registers;
use crate::error::Result;
use crate::files::View;
use crate::sys::abi::command;
use crate::sys::abi::layout::NO_SIGNALS;
use crate::sys::{Event, Tracee};

/// How long a busy child may hold up the schedule before the subject goes on beside it.
const LONGEST_SETTLING: Duration = Duration::from_millis(500);

/// Every live descendant, thread by thread.
#[derive(Default)]
pub struct Children {
    live: Vec<Tracee>,
    /// Those announced by their parent whose first stop has yet to be seen.
    unborn: Vec<Tracee>,
    ended: Vec<(i32, Event)>,
    has_news: bool,
    file_calls: FileCalls,
    pub relay: Relay,
}

impl Children {
    pub fn any(&self) -> bool {
        !self.live.is_empty()
    }

    pub fn share_view(&mut self, view: &Rc<RefCell<View>>) {
        self.file_calls.view.get_or_insert_with(|| view.clone());
    }

    /// Fails if one has made a call that the view of the files refuses.
    pub fn take_error(&mut self) -> Result<()> {
        self.file_calls.error.take().map_or(Ok(()), Err)
    }

    /// Lets a stopped process run natively.
    pub(super) fn release(&mut self, child: Tracee) -> Result<()> {
        self.adopt(child);
        Ok(child.resume_through_syscalls(0)?)
    }

    /// Whether one has ended since this was last asked, or has a signal held.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news) || !self.relay.held.is_empty()
    }

    /// How a descendant has ended, if it has.
    pub fn end_of(&self, pid: i32) -> Option<Event> {
        self.ended.iter().find(|(ended, _)| *ended == pid).map(|(_, event)| *event)
    }

    /// Every live thread.
    pub fn live(&self) -> &[Tracee] {
        &self.live
    }

    /// Whether `pid` is or was a descendant.
    pub fn has_been(&self, pid: i32) -> bool {
        self.end_of(pid).is_some() || self.live.iter().any(|child| child.pid() == pid)
    }

    /// Lets a descendant go on as if it were not traced.
    pub(super) fn serve(&mut self, child: Tracee, event: Event) {
        let is_new = !self.live.contains(&child) || self.unborn.contains(&child);
        self.unborn.retain(|other| *other != child);
        let mut signal = 0;
        match event {
            Event::Exited(_) | Event::Killed(_) => {
                self.ended.push((child.pid(), event));
                self.has_news = true;
                self.file_calls.forget(child);
                return self.live.retain(|other| *other != child);
            }
            Event::Signal(libc::SIGSTOP) if is_new => self.adopt(child),
            Event::Signal(number) => signal = number,
            Event::Forked => {
                let is_unseen = |new: &Tracee| !self.live.contains(new) && is_traced(*new);
                if let Some(new) = child.event_subject().ok().filter(is_unseen) {
                    self.live.push(new);
                    self.unborn.push(new);
                }
            }
            // A thread that executes takes its leader's id, and its own never reports again.
            Event::Executed => {
                let former = child.event_subject().ok().filter(|former| *former != child);
                self.live.retain(|other| Some(*other) != former);
                [child].into_iter().chain(former).for_each(|it| self.file_calls.forget(it));
            }
            Event::Syscall => {
                let is_relayed = |call| self.relay.takes(child, call, &self.live);
                if let Some(end) = self.file_calls.serve(child, is_relayed) {
                    return self.serve(child, end);
                }
            }
        }
        // It may have been killed meanwhile, which its next event will say.
        let _ = child.resume_through_syscalls(signal);
    }

    fn adopt(&mut self, child: Tracee) {
        if !self.live.contains(&child) {
            self.live.push(child);
        }
    }

    /// Waits until every child has ended or sleeps, so that what the subject sees of them depends
    /// on the schedule rather than on timing.
    pub fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.any() && start.elapsed() < LONGEST_SETTLING {
            // A child that shares this core needs it to reach its next stop.
            std::thread::yield_now();
            if let Some((child, event)) = Tracee::poll_any()? {
                self.serve(child, event);
            } else if self.live.iter().all(|child| is_asleep(*child)) {
                break;
            } else {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        self.take_error()
    }

    pub(super) fn destroy(&mut self) {
        while self.any() {
            self.live.iter().for_each(|child| child.kill());
            match Tracee::wait_any() {
                Ok((child, event)) => self.serve(child, event),
                Err(_) => self.live.clear(),
            }
        }
        let view = self.file_calls.view.take();
        *self = Children::default();
        self.file_calls.view = view;
    }
}

/// The letter that follows the name in `/proc/pid/stat`.
fn state(child: Tracee) -> Option<u8> {
    let stat = std::fs::read(child.proc_path("stat")).ok()?;
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2).copied()
}

fn is_asleep(child: Tracee) -> bool {
    state(child) == Some(b'S')
}

/// False for a process whose whole life was reported before its parent announced it.
fn is_traced(child: Tracee) -> bool {
    state(child).is_some_and(|state| state != b'Z')
}

/// A system call that gives a real process some state that the subject only had in the model.
pub type Inheritance = (c_long, [u64; 4]);

impl Process {
    /// Makes the subject's `fork` or `clone`. The child starts natively, with `registers`.
    pub fn spawn_child(
        &mut self,
        number: c_long,
        arguments: &[u64],
        registers: &Registers,
        inheritance: &[Inheritance],
    ) -> Result<i64> {
        self.command(command::NOTHING)?;
        self.tainted = true;
        self.set_arguments(number as u64, arguments);
        let child = match self.fork()? {
            Ok(child) => child,
            Err(errno) => return Ok(errno),
        };
        self.children.adopt(child);
        for (number, arguments) in inheritance {
            bare_syscall(child, agent::routine("bare_syscall"), *number, arguments)?;
        }
        child.set_registers(to_kernel(registers, child.registers()?))?;
        self.children.release(child)?;
        self.run_to_stop(false)?;
        self.children.settle()?;
        Ok(self.shared.control().result)
    }

    /// Makes the subject's `execve`. If that succeeds, the new image runs natively to its end,
    /// which is returned; if not, the call's error is.
    pub fn execute(
        &mut self,
        number: c_long,
        arguments: &[u64],
        inheritance: &[Inheritance],
    ) -> Result<Result<Event, i64>> {
        self.tainted = true;
        for (number, arguments) in inheritance {
            self.syscall(*number, arguments)?;
        }
        self.set_arguments(number as u64, arguments);
        if !matches!(self.issue(command::SYSCALL, false)?, Stop::Executed) {
            let errno = self.shared.control().result;
            self.syscall(libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as u64, NO_SIGNALS, 0, 8])?;
            return Ok(Err(errno));
        }
        self.children.release(self.tracee)?;
        loop {
            let (tracee, event) = Tracee::wait_any()?;
            self.children.serve(tracee, event);
            if tracee == self.tracee && matches!(event, Event::Exited(_) | Event::Killed(_)) {
                let error = self.died(libc::SIGKILL);
                return if self.timed_out() { Err(error) } else { Ok(Ok(event)) };
            }
        }
    }
}
