//! Faults that `--faults` asks for. Each is a choice, and is offered only where Linux could do it.

use std::os::unix::fs::FileTypeExt;

use libc::*;

use super::{Call, Done, fails, table};
use crate::engine::machine::Phase;
use crate::engine::{Machine, Result, Wait};
use crate::model::descriptors::Kind;
use crate::model::processes::{Change, ProcessId};
use crate::model::signals::{Effect, bit};
use crate::model::timers::TimerId;
use crate::schedule::{ChoiceKind, Fault, ThreadId};

/// Signals that tell of a fault in the program, ask it to end, or belong to libc.
const NOT_SENT: [i32; 15] = [
    SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, SIGPIPE, SIGXFSZ, SIGHUP, SIGINT,
    SIGQUIT, SIGTERM, 32, 33,
];

/// Calls whose effects no other process can see, or that dying has as well.
const UNSEEN: &[c_long] = &[
    SYS_stat,
    SYS_lstat,
    SYS_fstat,
    SYS_newfstatat,
    SYS_statx,
    SYS_statfs,
    SYS_fstatfs,
    SYS_access,
    SYS_faccessat,
    SYS_faccessat2,
    SYS_readlink,
    SYS_readlinkat,
    SYS_getdents64,
    SYS_getcwd,
    SYS_pread64,
    SYS_preadv,
    SYS_lseek,
    SYS_fadvise64,
    SYS_close,
    SYS_dup,
    SYS_dup2,
    SYS_dup3,
    SYS_pipe,
    SYS_pipe2,
    SYS_socket,
    SYS_socketpair,
    SYS_chdir,
    SYS_fchdir,
    SYS_umask,
    SYS_ioctl,
    SYS_mmap,
    SYS_munmap,
    SYS_mprotect,
    SYS_mremap,
    SYS_madvise,
    SYS_brk,
    SYS_arch_prctl,
    SYS_prctl,
    SYS_set_tid_address,
    SYS_rt_sigaction,
    SYS_rt_sigreturn,
    SYS_getrandom,
    SYS_prlimit64,
    SYS_getuid,
    SYS_geteuid,
    SYS_getgid,
    SYS_getegid,
    SYS_getppid,
    SYS_getpgrp,
    SYS_uname,
    SYS_sysinfo,
    SYS_getrusage,
    SYS_execve,
    SYS_poll,
    SYS_ppoll,
    SYS_select,
    SYS_pselect6,
];

impl Machine {
    pub(super) fn allows(&self, fault: Fault) -> bool {
        self.rules().faults.contains(&fault) && self.state.phase == Phase::Searching
    }

    /// Such as `write on state`.
    pub(super) fn call_in_words(&self, thread: ThreadId) -> String {
        match self.describe_call(thread) {
            (name, object) if object.is_empty() => name,
            (name, object) => format!("{name} on {object}"),
        }
    }

    /// Offers one fault. If it is taken, the report gets `event`, given the call, and `reason`.
    fn injects(
        &mut self,
        thread: ThreadId,
        kind: ChoiceKind,
        event: impl Fn(String) -> String,
        reason: &str,
    ) -> bool {
        let choice = self.choose(thread, kind, 2);
        // A search tries each context before it repeats one. The third write of a loop leaves other
        // files behind than the first, so each counts as a place of its own.
        if let Some(point) = self.recorder.trace.choice_points.last_mut() {
            point.context = point.context.wrapping_add(choice.ordinal.into());
        }
        if choice.alternative != 0 {
            self.remark(choice, event(self.call_in_words(thread)), reason);
        }
        choice.alternative != 0
    }

    /// May kill a child before a call that others could see. Says whether it did.
    pub(super) fn injects_kill(&mut self, call: Call) -> Result<bool> {
        let id = self.current();
        if id == ProcessId::FIRST || !self.allows(Fault::Kill) || !self.is_worth_a_kill(call) {
            return Ok(false);
        }
        if self.state.world.processes.shares_memory(id) {
            self.note_gap("a child that shares memory is killed only at its system calls");
        }
        let reason = "Any process can get SIGKILL at any moment, from a user or for want of \
                      memory. What it has written stays, and its locks on files are released.";
        let event = |call| format!("is killed before {call}");
        let is_killed = self.injects(call.thread, ChoiceKind::Kill, event, reason);
        if is_killed {
            self.end_process(id, Change::Killed(SIGKILL))?;
        }
        Ok(is_killed)
    }

    /// Whether dying before a call leaves anything other than dying before the next one does.
    fn is_worth_a_kill(&self, call: Call) -> bool {
        let [first, second, ..] = call.arguments;
        let is_file = || self.file_behind(first).is_some_and(|file| file.is_file());
        match call.number {
            SYS_open | SYS_openat => {
                table::opened_path(call).is_some_and(|(_, it)| it & (O_CREAT | O_TRUNC) != 0)
            }
            SYS_read | SYS_readv => !is_file(),
            SYS_write | SYS_writev => {
                self.state.world.descriptors.kind(first) != Some(Kind::Output)
            }
            SYS_fcntl => matches!(second as i32, F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW),
            SYS_futex => second as i32 & FUTEX_PRIVATE_FLAG == 0,
            SYS_exit => self.state.world.local().count() == 1,
            // With shared memory, any call may come between two stores that others see.
            SYS_nanosleep | SYS_clock_nanosleep | SYS_fsync | SYS_fdatasync | SYS_msync => {
                self.state.world.processes.shares_memory(self.current())
            }
            number => !UNSEEN.contains(&number),
        }
    }

    pub(super) fn dispatch_with_faults(&mut self, call: Call) -> Result<Done> {
        if self.rules().faults.is_empty() || self.is_for_client(call) {
            return self.dispatch(call);
        }
        if let Some(errno) = self.file_fault(call) {
            return fails(errno);
        }
        let is_retry = self.state.world.thread(call.thread).unfinished.is_some();
        let done = match self.transfer_in_part(call)? {
            Some(done) => done,
            None => self.dispatch(call)?,
        };
        if matches!(done, Done::Suspended) && !is_retry && self.allows(Fault::Interrupt) {
            return self.interrupt_wait(call);
        }
        Ok(done)
    }

    /// The error that a call on a file is to fail with, if any.
    fn file_fault(&mut self, call: Call) -> Option<i32> {
        let (thread, [descriptor, ..]) = (call.thread, call.arguments);
        let is_file = |machine: &Machine| {
            machine.file_behind(descriptor).is_some_and(|file| file.is_file())
                && !machine.is_system_file(descriptor)
                && machine
                    .name_of_descriptor(descriptor)
                    .is_some_and(|name| !name.to_string_lossy().starts_with("/memfd:"))
        };
        let (uses_disk, takes_space) = match call.number {
            SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_ftruncate => {
                (is_file(self), false)
            }
            SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_fallocate | SYS_fsync
            | SYS_fdatasync => (is_file(self), is_file(self)),
            SYS_mkdir | SYS_mkdirat | SYS_link | SYS_linkat | SYS_symlink | SYS_symlinkat
            | SYS_rename | SYS_renameat | SYS_renameat2 => (false, true),
            _ => (false, self.creates_file(call)),
        };
        let failure = |errno| move |call| format!("gets {errno} from {call}");
        let broken = "A disk or a network file system can fail any read, write or sync.";
        if uses_disk
            && self.allows(Fault::IoError)
            && self.injects(thread, ChoiceKind::IoError, failure("EIO"), broken)
        {
            return Some(EIO);
        }
        let full = "Another program can fill the disk at any moment. A file system that copies on \
                    write, or allocates late, then fails even an overwrite or a sync.";
        (takes_space
            && self.allows(Fault::NoSpace)
            && self.injects(thread, ChoiceKind::NoSpace, failure("ENOSPC"), full))
        .then_some(ENOSPC)
    }

    fn creates_file(&mut self, call: Call) -> bool {
        table::opened_path(call).is_some_and(|(_, flags)| flags & O_CREAT != 0)
            && self.kind_to_open(call) == Some(0)
    }

    /// May cut short the wait that a call has just begun.
    fn interrupt_wait(&mut self, call: Call) -> Result<Done> {
        let waiter = self.state.world.thread(call.thread);
        let never_restarts = match (waiter.wait(), waiter.unfinished) {
            (Some(Wait::Sleep), _) => true,
            (Some(Wait::Futex { .. }), _) => waiter.deadline.is_some(),
            (Some(Wait::Signal(0)), _) | (_, None) => return Ok(Done::Suspended),
            (_, Some(unfinished)) => !unfinished.restartable || unfinished.done > 0,
        };
        if let Some(signal) = self.interrupting_signal(call.thread, never_restarts) {
            let name = nix::sys::signal::Signal::try_from(signal)
                .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string());
            let why = if never_restarts {
                "this call is never restarted after a handler"
            } else {
                "its handler was installed without SA_RESTART"
            };
            let reason = format!("Any process of the same user can send {name}, and {why}.");
            let event = |call| format!("is interrupted by {name} in {call}");
            if self.injects(call.thread, ChoiceKind::Interrupt, event, &reason) {
                self.raise(signal, Some(call.thread), SI_USER);
            }
        } else if matches!(call.number, SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2) {
            let reason = "This call fails with EINTR, with no handler at all, when the process is \
                          stopped and continued or a debugger attaches to it: see signal(7).";
            let event = |call| format!("gets EINTR from {call}");
            if self.injects(call.thread, ChoiceKind::Interrupt, event, reason) {
                return self.fail_wait(call, EINTR);
            }
        }
        Ok(Done::Suspended)
    }

    /// A signal whose handler would end a thread's wait.
    fn interrupting_signal(&self, thread: ThreadId, never_restarts: bool) -> Option<i32> {
        let world = &self.state.world;
        // An alarm that is set is a deadline, and its handler may rightly give up.
        let is_deadline =
            |signal| signal == SIGALRM && world.timers.get(TimerId::Alarm).deadline.is_some();
        (1..=64).find(|signal| {
            matches!(world.signals.effect(*signal), Effect::Handler([_, flags, ..])
                if never_restarts || flags as i32 & SA_RESTART == 0)
                && self.context(thread).signal_mask & bit(*signal) == 0
                && !NOT_SENT.contains(signal)
                && !is_deadline(*signal)
        })
    }

    /// Whether a descriptor is a pipe, or else a stream socket. `None` if it is neither.
    pub(super) fn stream_is_pipe(&mut self, descriptor: u64) -> Result<Option<bool>> {
        Ok(match self.file_behind(descriptor).map(|file| file.file_type()) {
            Some(kind) if kind.is_fifo() => Some(true),
            Some(kind) if kind.is_socket() => {
                (self.socket_option(descriptor, SO_TYPE)? == SOCK_STREAM).then_some(false)
            }
            _ => None,
        })
    }
}
