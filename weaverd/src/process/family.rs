//! The real processes of a tree, which take turns as the one that a [`Process`] steers.
//!
//! All of them map the same shared block, and so have one clock, one log and one code cache. That
//! is safe because all but one are always stopped. Each is weaverd's own child: who is whose parent
//! is only in the model.

use std::mem::swap;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use libc::c_long;

use super::{Image, Loaded, Pages, Parked, Process, SignalInfo, Stop, Zygote};
use crate::debuginfo::Memory;
use crate::error::Result;
use crate::model::processes::SharedMapping;
use crate::sys::Tracee;
use crate::sys::abi::command;
use crate::sys::abi::layout::{SCRATCH, SHARED, SHARED_END};
use crate::sys::abi::reserve::Reserve;

/// Room for arguments that must outlast the emulation of a call, which uses the start of the area.
pub const OWN_SCRATCH: u64 = SCRATCH + (1 << 20);

/// A stopped process that waits for its turn. It is killed when this is dropped.
pub struct Member {
    tracee: Tracee,
    alive: bool,
    parked: Parked,
    traps_counter: bool,
    origin: Option<Rc<Zygote>>,
    pages: Pages,
    tainted: bool,
    arrived: Vec<SignalInfo>,
    reserve: Reserve,
    pid: u64,
}

impl Member {
    pub fn tracee(&self) -> Tracee {
        self.tracee
    }
}

impl Memory for Member {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.tracee.read(address, buffer) == buffer.len()
    }
}

impl Memory for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        Process::read(self, address, buffer).is_ok()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.alive {
            self.tracee.destroy();
        }
    }
}

impl Process {
    /// Steers `other` from now on, and leaves the process steered so far in its place.
    pub fn exchange(&mut self, other: &mut Member) {
        // One that has died meanwhile says so when it is next used.
        let _ = self.halt();
        swap(&mut self.tracee, &mut other.tracee);
        swap(&mut self.alive, &mut other.alive);
        swap(&mut self.parked, &mut other.parked);
        swap(&mut self.traps_counter, &mut other.traps_counter);
        swap(&mut self.origin, &mut other.origin);
        swap(&mut self.pages, &mut other.pages);
        swap(&mut self.tainted, &mut other.tainted);
        swap(&mut self.arrived, &mut other.arrived);
        let control = self.shared.control_mut();
        swap(&mut control.reserve, &mut other.reserve);
        swap(&mut control.pid, &mut other.pid);
        control.settled.forget(0, u64::MAX);
        self.watchdog.follow(self.alive.then(|| self.tracee.pid()));
    }

    /// Forks a child that knows itself as `pid`, or returns the call's error.
    pub fn fork_member(&mut self, pid: i32, shares_memory: bool) -> Result<Result<Member, i64>> {
        self.command(command::NOTHING)?;
        self.tainted = true;
        let memory = if shares_memory { libc::CLONE_VM } else { 0 };
        let flags = libc::CLONE_PARENT | libc::SIGCHLD | memory;
        self.set_arguments(libc::SYS_clone as u64, &[flags as u64]);
        let tracee = match self.fork()? {
            Ok(tracee) => tracee,
            Err(errno) => return Ok(Err(errno)),
        };
        let member = Member {
            tracee,
            alive: true,
            parked: Parked::Elsewhere,
            traps_counter: self.traps_counter,
            origin: None,
            pages: self.pages.inherited(),
            tainted: true,
            arrived: Vec::new(),
            reserve: self.shared.control().reserve,
            pid: pid as u64,
        };
        self.run_to_stop(false)?;
        Ok(Ok(member))
    }

    /// Makes the subject's `execve`, and stops before the new program's first instruction. Returns
    /// the call's error if it fails.
    pub fn replace_image(&mut self, number: c_long, arguments: &[u64]) -> Result<Option<i64>> {
        self.command(command::NOTHING)?;
        self.halt()?;
        self.tainted = true;
        self.set_arguments(number as u64, arguments);
        if !matches!(self.issue(command::SYSCALL, false)?, Stop::Executed) {
            return Ok(Some(self.shared.control().result));
        }
        // The call has yet to return, and would overwrite a register when it did.
        self.tracee.finish_syscall()?;
        (self.parked, self.origin, self.pages) = (Parked::Elsewhere, None, Pages::default());
        let control = self.shared.control_mut();
        control.reserve = Reserve::default();
        control.settled.forget(0, u64::MAX);
        Ok(None)
    }

    /// The program that the process has executed, unless it keeps that from its tracer.
    pub fn program(&self) -> Option<PathBuf> {
        std::fs::read_link(self.tracee.proc_path("exe")).ok()
    }

    /// Opens the shared block in the process, for the program that it is about to execute. `None`
    /// if it may not, as after a change of user.
    pub fn open_shared_block(&mut self) -> Result<Option<i32>> {
        let path = format!("/proc/{}/fd/{}\0", std::process::id(), self.shared.file().as_raw_fd());
        self.shared.write(OWN_SCRATCH, path.as_bytes());
        let result = self.syscall(libc::SYS_open, &[OWN_SCRATCH, libc::O_RDWR as u64])?;
        Ok((result >= 0).then_some(result as i32))
    }

    /// Puts the agent into a process that has just executed `image` and has the shared block open
    /// as `block`. `thread` is then about to run its first instruction.
    pub fn boot_member(
        &mut self,
        thread: usize,
        block: i32,
        image: Arc<Image>,
        random: [u8; 16],
    ) -> Result<Vec<Loaded>> {
        // Booting starts thread 0, whose context belongs to the first process.
        let first = *self.shared.context(0);
        let loaded = self.boot(block, image, random);
        let booted = std::mem::replace(self.shared.context_mut(0), first);
        let context = self.shared.context_mut(thread);
        (context.registers, context.extended) = (booted.registers, booted.extended);
        loaded
    }

    /// Brings the process to where `thread` is about to make a system call again, in its own code.
    pub fn back_to_call(&mut self, thread: usize, pc: u64) -> Result<()> {
        // It has been told to stop trapping `rdtsc`, and must not start again.
        self.traps_counter = true;
        self.resume(thread, pc, true)?;
        let mut registers = self.tracee.registers()?;
        (registers.rip, registers.rax, registers.orig_rax) = (pc, registers.orig_rax, u64::MAX);
        Ok(self.tracee.set_registers(registers)?)
    }

    /// Lets the process run on by itself, as one of the children that are not controlled.
    pub fn release(&mut self) -> Result<()> {
        self.alive = false;
        self.children.release(self.tracee)
    }

    /// What the process has mapped with `MAP_SHARED`, apart from the shared block.
    pub fn shared_mappings(&self) -> Result<Vec<SharedMapping>> {
        let parse = |line: &str| {
            let fields: Vec<&str> = line.splitn(6, ' ').collect();
            let [range, permissions, offset, device, inode, ..] = fields[..] else { return None };
            permissions.ends_with('s').then_some(())?;
            let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
            let (start, end) = range.split_once('-')?;
            Some(SharedMapping {
                range: hex(start).filter(|start| !(SHARED..SHARED_END).contains(start))?..hex(end)?,
                object: (hex(&device.replace(':', ""))?, inode.parse().ok()?),
                offset: hex(offset)?,
                writable: permissions.contains('w'),
            })
        };
        let text = std::fs::read(self.tracee.proc_path("maps"))?;
        Ok(String::from_utf8_lossy(&text).lines().filter_map(parse).collect())
    }
}
