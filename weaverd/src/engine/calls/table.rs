//! What kind of call each system call is.

use libc::*;
use weaver::protocol::CHANNEL_FD;

use super::Call;
use crate::engine::run::STEP;
use crate::engine::{Machine, Result};
use crate::model::World;
use crate::model::descriptors::Kind;
use crate::schedule::StepKind;
use crate::sys::abi::flag;

/// What a call can leave behind in the kernel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Footprint {
    /// Nothing that a rewind does not undo.
    Nothing,
    /// A change to the process, which a fork copies and so a fresh fork undoes.
    Process,
    /// An object that forks share, such as a pipe or a file. No snapshot can follow it.
    Shared,
    /// Either of those.
    Unknown,
}

/// Fills in the step flags of each system call.
pub fn flags_of_calls(table: &mut [u8]) {
    table.fill(STEP);
    // A thread's private business, whose order among threads nothing can observe.
    for number in [
        SYS_mmap,
        SYS_munmap,
        SYS_mprotect,
        SYS_mremap,
        SYS_madvise,
        SYS_brk,
        SYS_rt_sigprocmask,
        SYS_sigaltstack,
        SYS_rt_sigreturn,
        SYS_rt_sigaction,
        SYS_set_robust_list,
        SYS_rseq,
        SYS_gettid,
        SYS_getpid,
        SYS_prctl,
        SYS_arch_prctl,
        SYS_getrandom,
        SYS_sched_getaffinity,
        SYS_getcpu,
    ] {
        table[number as usize] = flag::SILENT;
    }
    for number in [SYS_clone, SYS_clone3, SYS_exit] {
        table[number as usize] |= flag::UNMUTABLE;
    }
}

/// The kind of step that a logged call is. `logged` holds its number and its second argument.
pub fn step_kind(logged: u32, first: u64, world: &World) -> StepKind {
    let is_captured =
        || first == CHANNEL_FD as u64 || world.descriptors.kind(first) == Some(Kind::Output);
    match c_long::from(logged as u16) {
        SYS_futex
            if matches!((logged >> 16) as i32 & FUTEX_CMD_MASK, FUTEX_WAIT | FUTEX_WAIT_BITSET) =>
        {
            StepKind::Wait
        }
        SYS_futex => StepKind::Wake,
        SYS_clone | SYS_clone3 => StepKind::Spawn,
        SYS_exit => StepKind::Exit,
        SYS_sched_yield => StepKind::Yield,
        SYS_clock_gettime | SYS_gettimeofday | SYS_time => StepKind::Clock,
        SYS_nanosleep | SYS_clock_nanosleep | SYS_exit_group | SYS_membarrier => StepKind::Local,
        SYS_write | SYS_writev if is_captured() => StepKind::Local,
        _ => StepKind::Syscall,
    }
}

/// The `poll` event that a call on a descriptor may have to wait for.
pub fn direction(number: c_long) -> Option<i16> {
    match number {
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept
        | SYS_accept4 => Some(POLLIN),
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_connect
        | SYS_sendfile => Some(POLLOUT),
        _ => None,
    }
}

/// Whether a call blocks, wakes or signals in a way that the model cannot follow.
pub fn is_uncontrollable(number: c_long) -> bool {
    const FUTEX_WAITV: c_long = 449;
    const FUTEX2: std::ops::RangeInclusive<c_long> = 454..=456;
    FUTEX2.contains(&number)
        || matches!(
            number,
            FUTEX_WAITV
                | SYS_io_uring_setup
                | SYS_io_setup
                | SYS_signalfd
                | SYS_signalfd4
                | SYS_semop
                | SYS_semtimedop
                | SYS_msgrcv
                | SYS_mq_timedreceive
                | SYS_userfaultfd
                | SYS_shmat
                | SYS_ptrace
                | SYS_seccomp
        )
}

/// Whether a call returns a new descriptor.
pub fn opens_descriptor(call: Call) -> bool {
    matches!(
        call.number,
        SYS_open
            | SYS_openat
            | SYS_openat2
            | SYS_creat
            | SYS_socket
            | SYS_accept
            | SYS_accept4
            | SYS_epoll_create
            | SYS_epoll_create1
            | SYS_eventfd
            | SYS_eventfd2
            | SYS_memfd_create
            | SYS_pidfd_open
            | SYS_inotify_init
            | SYS_inotify_init1
    )
}

/// The path and flags of a call that opens a file.
pub fn opened_path(call: Call) -> Option<(u64, i32)> {
    match (call.number, call.arguments) {
        (SYS_open, [path, flags, ..]) | (SYS_openat, [_, path, flags, ..]) => {
            Some((path, flags as i32))
        }
        _ => None,
    }
}

pub fn is_read_only(flags: i32) -> bool {
    flags & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY
}

impl Machine {
    pub(super) fn footprint(&mut self, call: Call) -> Result<Footprint> {
        let [first, second, ..] = call.arguments;
        let kind = self.state.world.descriptors.kind(first);
        let is_plain_file = matches!(kind, Some(Kind::ReadOnly | Kind::Random));
        let path = match call.number {
            SYS_open | SYS_stat | SYS_lstat | SYS_access | SYS_readlink | SYS_statfs
            | SYS_chdir => Some(first),
            SYS_openat | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2
            | SYS_readlinkat => Some(second),
            _ => None,
        };
        if let Some(path) = path.filter(|_| !self.scratch.is_prepared()) {
            self.scratch.prepare_for(self.scratch.holds(&self.read_string(path)))?;
        }
        Ok(match call.number {
            _ if opened_path(call).is_some_and(|(_, flags)| is_read_only(flags)) => {
                Footprint::Nothing
            }
            SYS_read | SYS_readv | SYS_close | SYS_lseek | SYS_getdents64 if is_plain_file => {
                Footprint::Nothing
            }
            SYS_read if first == 0 && !self.state.entangled => Footprint::Nothing,
            SYS_write | SYS_writev if kind == Some(Kind::Output) => Footprint::Nothing,
            SYS_fcntl if matches!(second as i32, F_GETFD | F_GETFL) => Footprint::Nothing,
            SYS_ioctl if matches!(second, TCGETS | TIOCGWINSZ | FIONREAD) => Footprint::Nothing,
            SYS_prlimit64 if call.arguments[2] == 0 => Footprint::Nothing,
            SYS_mmap
                if call.arguments[3] as i32 & MAP_SHARED != 0
                    && call.arguments[2] as i32 & PROT_WRITE != 0 =>
            {
                Footprint::Unknown
            }
            // A search along `PATH` for a program.
            SYS_execve if self.is_missing(first) => Footprint::Nothing,
            SYS_clone | SYS_clone3 if self.spawns_thread(call)? => Footprint::Nothing,

            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork | SYS_execve | SYS_execveat
            | SYS_wait4 | SYS_waitid => Footprint::Unknown,

            // Questions that change nothing.
            SYS_stat
            | SYS_lstat
            | SYS_fstat
            | SYS_newfstatat
            | SYS_statx
            | SYS_statfs
            | SYS_fstatfs
            | SYS_access
            | SYS_faccessat
            | SYS_faccessat2
            | SYS_readlink
            | SYS_readlinkat
            | SYS_pread64
            | SYS_preadv
            | SYS_getcwd
            | SYS_uname
            | SYS_sysinfo
            | SYS_getrusage
            | SYS_times
            | SYS_getrlimit
            | SYS_getuid
            | SYS_geteuid
            | SYS_getgid
            | SYS_getegid
            | SYS_getgroups
            | SYS_getppid
            | SYS_getpgrp
            | SYS_getpgid
            | SYS_getsid
            | SYS_clock_getres
            | SYS_sched_get_priority_max
            | SYS_sched_get_priority_min
            | SYS_fadvise64
            | SYS_mincore
            | SYS_getsockname
            | SYS_getpeername => Footprint::Nothing,

            SYS_chdir | SYS_fchdir | SYS_umask | SYS_setrlimit | SYS_prlimit64 | SYS_mlock
            | SYS_munlock => Footprint::Process,

            number if direction(number).is_some() || opens_descriptor(call) => Footprint::Shared,
            SYS_close | SYS_pipe | SYS_pipe2 | SYS_socketpair | SYS_dup | SYS_dup2 | SYS_dup3
            | SYS_fcntl | SYS_ioctl | SYS_flock | SYS_lseek | SYS_pwrite64 | SYS_pwritev
            | SYS_bind | SYS_listen | SYS_shutdown | SYS_setsockopt | SYS_getsockopt
            | SYS_epoll_ctl | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2
            | SYS_timerfd_create | SYS_timerfd_settime | SYS_timerfd_gettime | SYS_mkdir
            | SYS_mkdirat | SYS_rmdir | SYS_unlink | SYS_unlinkat | SYS_rename | SYS_renameat
            | SYS_renameat2 | SYS_link | SYS_linkat | SYS_symlink | SYS_symlinkat | SYS_chmod
            | SYS_fchmod | SYS_fchmodat | SYS_truncate | SYS_ftruncate | SYS_fallocate
            | SYS_fsync | SYS_fdatasync | SYS_utimensat | SYS_getdents64 | SYS_copy_file_range
            | SYS_splice | SYS_tee => Footprint::Shared,
            number if super::emulation(number).is_some() => Footprint::Nothing,
            _ => Footprint::Unknown,
        })
    }
}
