//! Traced processes: launching, resuming, waiting, registers and memory.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_int, user_regs_struct};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::sys::{prctl, ptrace};
use nix::unistd::Pid;

/// What a traced process reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A signal is about to be delivered, or `int3` was executed.
    Signal(c_int),
    /// It is entering a system call, which will be skipped.
    Syscall,
    /// It forked or cloned.
    Forked,
    /// It replaced its image.
    Executed,
    Exited(i32),
    Killed(c_int),
}

/// A process that this thread traces. Only that thread may use it, so it is not `Send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(Pid, PhantomData<*const ()>);

impl Tracee {
    /// Starts `command` stopped at its first instruction, with `inherited` left open in it.
    pub fn launch(command: &mut Command, inherited: &File) -> io::Result<Tracee> {
        let descriptor: RawFd = inherited.as_raw_fd();
        let parent = nix::unistd::getpid();
        let prepare = move || {
            // This covers the moment until PTRACE_O_EXITKILL is set.
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if nix::unistd::getppid() != parent {
                return Err(Errno::ESRCH.into());
            }
            // A huge page would make every rewind copy 2 MiB. Sandboxes may lack the switch.
            let _ = prctl::set_thp_disable(true);
            // SAFETY: it only clears a descriptor flag.
            Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) })?;
            Ok(ptrace::traceme()?)
        };
        // SAFETY: `prepare` makes only async-signal-safe calls.
        let child = unsafe { command.process_group(0).pre_exec(prepare) }.spawn()?;
        let tracee = Tracee::new(child.id() as i32);
        tracee.wait()?;
        use ptrace::Options as O;
        let children = O::PTRACE_O_TRACEFORK | O::PTRACE_O_TRACEVFORK | O::PTRACE_O_TRACECLONE;
        let own = O::PTRACE_O_EXITKILL | O::PTRACE_O_TRACESYSGOOD | O::PTRACE_O_TRACEEXEC;
        ptrace::setoptions(tracee.0, children | own)?;
        Ok(tracee)
    }

    fn new(pid: i32) -> Tracee {
        Tracee(Pid::from_raw(pid), PhantomData)
    }

    pub fn pid(self) -> i32 {
        self.0.as_raw()
    }

    /// The path of one of its files in `/proc`.
    pub fn proc_path(self, file: impl std::fmt::Display) -> String {
        format!("/proc/{}/{file}", self.0)
    }

    /// The link to what one of its descriptors is open on.
    pub fn descriptor_path(self, descriptor: u64) -> String {
        self.proc_path(format_args!("fd/{}", descriptor as i32))
    }

    // nix's wrappers know no real-time signals, so resuming and waiting use libc.
    fn request(self, request: libc::c_uint, address: usize, data: u64) -> nix::Result<()> {
        // SAFETY: none of the requests made here reads or writes this process's memory.
        Errno::result(unsafe { libc::ptrace(request as _, self.0, address, data) }).map(drop)
    }

    /// Continues it, delivering `signal` unless that is 0.
    pub fn resume(self, signal: c_int) -> nix::Result<()> {
        self.request(libc::PTRACE_CONT as _, 0, signal as u64)
    }

    /// Continues it up to its next system call.
    pub fn resume_to_syscall(self) -> nix::Result<()> {
        self.request(libc::PTRACE_SYSEMU as _, 0, 0)
    }

    /// Lets the system call that it is stopped inside return, and stops it there.
    pub fn finish_syscall(self) -> nix::Result<()> {
        self.request(libc::PTRACE_SYSCALL as _, 0, 0)?;
        self.wait().map(drop)
    }

    /// Continues it up to the next start or end of a system call, delivering `signal` unless that is 0.
    pub fn resume_through_syscalls(self, signal: c_int) -> nix::Result<()> {
        self.request(libc::PTRACE_SYSCALL as _, 0, signal as u64)
    }

    /// Its next event, if that is ready.
    pub fn poll(self) -> nix::Result<Option<Event>> {
        Ok(wait_for(self.pid(), libc::WNOHANG)?.map(|(_, event)| event))
    }

    /// Sends a signal to this very thread, unless it has died.
    pub fn send(self, signal: c_int) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::syscall(libc::SYS_tkill, self.pid(), signal) };
    }

    /// Sends a signal to its whole process, unless that has died.
    pub fn send_to_process(self, signal: c_int) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::kill(self.pid(), signal) };
    }

    pub fn set_fs_base(self, base: u64) -> nix::Result<()> {
        self.request(libc::PTRACE_POKEUSER as _, offset_of!(user_regs_struct, fs_base), base)
    }

    pub fn wait(self) -> nix::Result<Event> {
        wait_for(self.pid(), 0)?.map(|(_, event)| event).ok_or(Errno::ECHILD)
    }

    /// Waits for any process that this thread traces.
    pub fn wait_any() -> nix::Result<(Tracee, Event)> {
        wait_for(-1, 0)?.ok_or(Errno::ECHILD)
    }

    /// An event of any process that this thread traces, if one is ready.
    pub fn poll_any() -> nix::Result<Option<(Tracee, Event)>> {
        wait_for(-1, libc::WNOHANG)
    }

    /// The process behind an [`Event::Forked`], or the thread behind an [`Event::Executed`].
    pub fn event_subject(self) -> nix::Result<Tracee> {
        Ok(Tracee::new(ptrace::getevent(self.0)? as i32))
    }

    pub fn registers(self) -> nix::Result<user_regs_struct> {
        ptrace::getregs(self.0)
    }

    pub fn set_registers(self, registers: user_regs_struct) -> nix::Result<()> {
        ptrace::setregs(self.0, registers)
    }

    /// The `siginfo_t` of an [`Event::Signal`].
    pub fn signal_info(self) -> nix::Result<[u8; 128]> {
        // SAFETY: `siginfo_t` is 128 bytes, all of which the kernel fills.
        Ok(unsafe {
            std::mem::transmute::<libc::siginfo_t, [u8; 128]>(ptrace::getsiginfo(self.0)?)
        })
    }

    /// Reads as much of `buffer` as is mapped, and says how much that was.
    pub fn read(self, address: u64, buffer: &mut [u8]) -> usize {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[remote]).unwrap_or(0)
    }

    /// Writes to writable memory, and says whether all of it was.
    pub fn write(self, address: u64, bytes: &[u8]) -> bool {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        process_vm_writev(self.0, &[IoSlice::new(bytes)], &[remote]) == Ok(bytes.len())
    }

    /// Writes to memory whatever its protection.
    pub fn patch(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        File::options().write(true).open(self.proc_path("mem"))?.write_all_at(bytes, address)
    }

    /// Sends it SIGKILL. It must still be waited for.
    pub fn kill(self) {
        // It may have died by itself.
        let _ = kill(self.0, Signal::SIGKILL);
    }

    /// Kills it and waits until it is gone.
    pub fn destroy(self) {
        self.kill();
        while !matches!(self.wait(), Err(_) | Ok(Event::Exited(_) | Event::Killed(_))) {}
    }
}

fn wait_for(pid: i32, flags: c_int) -> nix::Result<Option<(Tracee, Event)>> {
    let mut status = 0;
    let pid = loop {
        // SAFETY: `status` outlives the call.
        let pid =
            unsafe { libc::waitpid(pid, &mut status, flags | libc::__WALL | libc::__WNOTHREAD) };
        match Errno::result(pid) {
            Err(Errno::EINTR) => {}
            Ok(0) => return Ok(None),
            other => break other?,
        }
    };
    let event = if libc::WIFEXITED(status) {
        Event::Exited(libc::WEXITSTATUS(status))
    } else if libc::WIFSIGNALED(status) {
        Event::Killed(libc::WTERMSIG(status))
    } else {
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_EXEC, _) => Event::Executed,
            (1.., _) => Event::Forked,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Event::Syscall,
            (_, signal) => Event::Signal(signal),
        }
    };
    Ok(Some((Tracee::new(pid), event)))
}
