//! Puts the system calls of a process that runs natively through the private view of the files.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use libc::{c_long, user_regs_struct};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::files::{Failure, Guest, Plan, Request, Sequel, View};
use crate::sys::{Event, Tracee};

const SYSCALL_BYTES: u64 = 2;
const RED_ZONE_BYTES: u64 = 128;
const CODE_SEGMENT_64: u64 = 0x33;
const NO_CALL: u64 = u64::MAX;
const NOT_IMPLEMENTED: i64 = -(libc::ENOSYS as i64);

#[derive(Default)]
pub struct FileCalls {
    pub view: Option<Rc<RefCell<View>>>,
    /// The calls in progress, with the registers to put back if the call was rewritten.
    running: FxHashMap<i32, Option<(user_regs_struct, Sequel)>>,
    /// Why the search cannot go on.
    pub error: Option<Error>,
}

impl FileCalls {
    /// Notes that a process is in no call that this has seen begin.
    pub fn forget(&mut self, child: Tracee) {
        self.running.remove(&child.pid());
    }

    /// Deals with a stop at either end of a call. Returns the process's end if that came meanwhile.
    pub fn serve(
        &mut self,
        child: Tracee,
        is_relayed: impl FnOnce((c_long, [u64; 6])) -> bool,
    ) -> Option<Event> {
        let running = self.running.remove(&child.pid());
        if let Some(None) = running {
            return None;
        }
        let registers = child.registers().ok()?;
        let mut caller = Caller::new(child, registers);
        let served = match running.flatten() {
            Some((asked, sequel)) => self.leave(&mut caller, asked, sequel),
            None if registers.rax as i64 == NOT_IMPLEMENTED => self.enter(&mut caller, is_relayed),
            // The end of the call that started it.
            None => Ok(()),
        };
        caller.signals.iter().for_each(|signal| child.send(*signal));
        if let Err(error) = served {
            // A process that is being killed fails every request, and that is no error.
            if caller.end.is_none() && child.registers().is_ok() {
                self.error.get_or_insert(error);
            }
            if caller.end.is_none() {
                child.kill();
            }
        }
        caller.end
    }

    fn enter(
        &mut self,
        caller: &mut Caller,
        is_relayed: impl FnOnce((c_long, [u64; 6])) -> bool,
    ) -> Result<()> {
        let asked = caller.asked;
        let refusal = |failure: Failure| failure.into_error(|| "a call in a child process".into());
        if asked.cs != CODE_SEGMENT_64 {
            return Err(refusal(Failure::Refused("a 32-bit program".into())));
        }
        let view =
            self.view.clone().ok_or_else(|| io::Error::other("a child has no view of files"))?;
        let mut view = view.borrow_mut();
        let arguments = [asked.rdi, asked.rsi, asked.rdx, asked.r10, asked.r8, asked.r9];
        let request = Request { number: asked.orig_rax as c_long, arguments };
        view.catch_up(caller).map_err(refusal)?;
        let plan = match request.number {
            // Their requests would go round the view. Programs fall back on ordinary calls.
            libc::SYS_io_uring_setup | libc::SYS_io_setup => Plan::Returns(NOT_IMPLEMENTED),
            _ if is_relayed((request.number, arguments)) => Plan::Returns(0),
            _ => view.enter(caller, request).map_err(refusal)?,
        };
        let after = match plan {
            Plan::Returns(result) => {
                let answered = user_regs_struct { orig_rax: NO_CALL, rax: result as u64, ..asked };
                caller.child.set_registers(answered)?;
                if caller.is_entering {
                    self.running.insert(caller.pid(), None);
                }
                return Ok(());
            }
            Plan::Unchanged => {
                // A lock is about to be taken on a file that has just been copied.
                view.catch_up(caller).map_err(refusal)?;
                if !caller.is_entering {
                    caller.begin(request.number, &request.arguments)?;
                }
                None
            }
            Plan::Becomes(request, sequel) => {
                caller.begin(request.number, &request.arguments)?;
                Some((asked, sequel))
            }
        };
        self.running.insert(caller.pid(), after);
        Ok(())
    }

    fn leave(
        &mut self,
        caller: &mut Caller,
        asked: user_regs_struct,
        sequel: Sequel,
    ) -> Result<()> {
        let rax = caller.asked.rax;
        caller.child.set_registers(user_regs_struct { rax, ..asked })?;
        self.view
            .as_ref()
            .map_or(Ok(()), |view| view.borrow_mut().leave(caller, sequel, rax as i64))
    }
}

/// A process that is stopped at the start of a call, or at the end of one that was put in its place.
struct Caller {
    child: Tracee,
    asked: user_regs_struct,
    is_entering: bool,
    /// The lowest address that has been borrowed from its stack.
    stash: u64,
    /// The signals that came while it was making calls for the view, to be sent again.
    signals: Vec<i32>,
    end: Option<Event>,
}

impl Caller {
    fn new(child: Tracee, asked: user_regs_struct) -> Caller {
        let stash = asked.rsp.saturating_sub(RED_ZONE_BYTES);
        Caller { child, asked, is_entering: true, stash, signals: Vec::new(), end: None }
    }

    /// Stops it at the start of this call.
    fn begin(&mut self, number: c_long, arguments: &[u64]) -> Result<()> {
        let [rdi, rsi, rdx, r10, r8, r9] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        let registers = user_regs_struct { rdi, rsi, rdx, r10, r8, r9, ..self.asked };
        if std::mem::replace(&mut self.is_entering, true) {
            return Ok(self
                .child
                .set_registers(user_regs_struct { orig_rax: number as u64, ..registers })?);
        }
        let rip = registers.rip - SYSCALL_BYTES;
        self.child.set_registers(user_regs_struct {
            rip,
            rax: number as u64,
            orig_rax: NO_CALL,
            ..registers
        })?;
        self.advance()
    }

    /// Runs it to the next start or end of a call.
    fn advance(&mut self) -> Result<()> {
        const POLLS_BETWEEN_CHECKS: usize = 1000;
        self.child.resume_through_syscalls(0)?;
        // A wait could block for ever: a dead leader reports only after its other threads.
        for polls in 1.. {
            match self.child.poll()? {
                Some(Event::Syscall) => return Ok(()),
                Some(Event::Signal(signal)) => {
                    self.signals.push(signal);
                    self.child.resume_through_syscalls(0)?;
                }
                Some(end) => {
                    self.end = Some(end);
                    break;
                }
                None if polls % POLLS_BETWEEN_CHECKS == 0 && !super::is_traced(self.child) => break,
                None => std::thread::yield_now(),
            }
        }
        Err(Error::Killed(libc::SIGKILL))
    }
}

impl Guest for Caller {
    fn pid(&self) -> i32 {
        self.child.pid()
    }

    fn is_own_id(&self, id: u64) -> bool {
        id == self.pid() as u64
    }

    fn runs_alone(&self) -> bool {
        false
    }

    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.child.read(address, buffer)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.child.write(address, bytes)
    }

    fn stash(&mut self, bytes: &[u8]) -> Result<u64> {
        self.stash = self.stash.saturating_sub(bytes.len() as u64) & !7;
        // Only the slower way makes a stack grow.
        if !self.child.write(self.stash, bytes) {
            self.child.patch(self.stash, bytes)?;
        }
        Ok(self.stash)
    }

    fn call(&mut self, number: c_long, arguments: &[u64]) -> Result<i64> {
        self.begin(number, arguments)?;
        self.is_entering = false;
        self.advance()?;
        Ok(self.child.registers()?.rax as i64)
    }
}
