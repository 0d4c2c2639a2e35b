//! The memory that each system call reads and writes.

use libc::*;

/// How much memory an argument points to.
#[derive(Clone, Copy)]
pub enum Length {
    Bytes(usize),
    /// So many bytes for each that another argument counts.
    Counted {
        argument: usize,
        each: usize,
    },
    /// So many bytes for each that the result counts.
    Returned {
        each: usize,
    },
    /// Through a terminator.
    String,
    /// The same, but no longer than a thread's name can be.
    Name,
    /// As the `socklen_t` says that the next argument points to.
    Address,
    /// A `fd_set` for as many descriptors as the first argument says.
    Descriptors,
    /// The buffers of as many `iovec`s as the next argument says, up to the result.
    Vectors,
    /// The buffers of a `msghdr`, up to the result.
    Message,
}

/// An argument that points to memory. A null one points to none.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub argument: usize,
    pub length: Length,
    pub writes: bool,
}

const fn reads(argument: usize, length: Length) -> Pointer {
    Pointer { argument, length, writes: false }
}

const fn writes(argument: usize, length: Length) -> Pointer {
    Pointer { argument, length, writes: true }
}

const fn one<T>() -> Length {
    Length::Bytes(size_of::<T>())
}

const fn bytes_in(argument: usize) -> Length {
    Length::Counted { argument, each: 1 }
}

const RETURNED: Length = Length::Returned { each: 1 };
const PATH: Length = Length::String;
const SIGNALS: Length = one::<u64>();
const TIME: Length = one::<timespec>();

macro_rules! calls {
    ($($($number:ident)|+ => $($pointer:expr),*;)*) => {
        /// The pointers of a call. `None` if they are not known.
        pub fn pointers(number: c_long) -> Option<&'static [Pointer]> {
            use Length::*;
            match number {
                $($($number)|+ => Some(const { &[$($pointer),*] }),)*
                _ => None,
            }
        }
    };
}

calls! {
    SYS_read | SYS_pread64 | SYS_getdents | SYS_getdents64 => writes(1, RETURNED);
    SYS_write | SYS_pwrite64 => reads(1, RETURNED);
    SYS_readv | SYS_preadv | SYS_preadv2 => writes(1, Vectors);
    SYS_writev | SYS_pwritev | SYS_pwritev2 => reads(1, Vectors);
    SYS_recvfrom => writes(1, RETURNED), writes(4, Address);
    SYS_sendto => reads(1, RETURNED), reads(4, bytes_in(5));
    SYS_recvmsg => writes(1, Message);
    SYS_sendmsg => reads(1, Message);
    SYS_getrandom | SYS_getcwd => writes(0, RETURNED);
    SYS_sendfile => writes(2, one::<off_t>());
    SYS_splice | SYS_copy_file_range => writes(1, one::<off_t>()), writes(3, one::<off_t>());

    SYS_open | SYS_creat | SYS_access | SYS_chdir | SYS_mkdir | SYS_rmdir | SYS_unlink | SYS_chmod
        | SYS_chown | SYS_lchown | SYS_truncate | SYS_mknod | SYS_memfd_create => reads(0, PATH);
    SYS_openat | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat | SYS_unlinkat | SYS_fchmodat
        | SYS_fchownat | SYS_mknodat | SYS_inotify_add_watch => reads(1, PATH);
    SYS_openat2 => reads(1, PATH), reads(2, bytes_in(3));
    SYS_rename | SYS_link | SYS_symlink => reads(0, PATH), reads(1, PATH);
    SYS_renameat | SYS_renameat2 | SYS_linkat => reads(1, PATH), reads(3, PATH);
    SYS_symlinkat => reads(0, PATH), reads(2, PATH);
    SYS_readlink => reads(0, PATH), writes(1, RETURNED);
    SYS_readlinkat => reads(1, PATH), writes(2, RETURNED);
    SYS_stat | SYS_lstat => reads(0, PATH), writes(1, one::<stat>());
    SYS_fstat => writes(1, one::<stat>());
    SYS_newfstatat => reads(1, PATH), writes(2, one::<stat>());
    SYS_statx => reads(1, PATH), writes(4, Bytes(256));
    SYS_statfs => reads(0, PATH), writes(1, one::<statfs>());
    SYS_fstatfs => writes(1, one::<statfs>());
    SYS_utimensat => reads(1, PATH), reads(2, one::<[timespec; 2]>());

    SYS_pipe | SYS_pipe2 => writes(0, one::<[c_int; 2]>());
    SYS_socketpair => writes(3, one::<[c_int; 2]>());
    SYS_bind | SYS_connect => reads(1, bytes_in(2));
    SYS_accept | SYS_accept4 | SYS_getsockname | SYS_getpeername => writes(1, Address);
    SYS_setsockopt => reads(3, bytes_in(4));
    SYS_getsockopt => writes(3, Address);
    SYS_poll => writes(0, Counted { argument: 1, each: size_of::<pollfd>() });
    SYS_ppoll => writes(0, Counted { argument: 1, each: size_of::<pollfd>() }), reads(2, TIME);
    SYS_select | SYS_pselect6 =>
        writes(1, Descriptors), writes(2, Descriptors), writes(3, Descriptors), writes(4, TIME);
    SYS_epoll_ctl => reads(3, one::<epoll_event>());
    SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 =>
        writes(1, Returned { each: size_of::<epoll_event>() });

    SYS_timer_create => reads(1, one::<sigevent>()), writes(2, one::<c_int>());
    SYS_timerfd_settime | SYS_timer_settime =>
        reads(2, one::<itimerspec>()), writes(3, one::<itimerspec>());
    SYS_timerfd_gettime | SYS_timer_gettime | SYS_getitimer => writes(1, one::<itimerspec>());
    SYS_setitimer => reads(1, one::<itimerval>()), writes(2, one::<itimerval>());
    SYS_clock_gettime | SYS_clock_getres => writes(1, TIME);
    SYS_gettimeofday => writes(0, TIME);
    SYS_time => writes(0, one::<time_t>());
    SYS_rt_sigprocmask => reads(1, SIGNALS), writes(2, SIGNALS);
    SYS_rt_sigaction => reads(1, one::<[u64; 4]>()), writes(2, one::<[u64; 4]>());
    SYS_sigaltstack => reads(0, one::<stack_t>()), writes(1, one::<stack_t>());
    SYS_rt_sigqueueinfo => reads(2, one::<siginfo_t>());
    SYS_rt_tgsigqueueinfo => reads(3, one::<siginfo_t>());
    SYS_get_robust_list => writes(1, one::<usize>()), writes(2, one::<usize>());
    SYS_rt_sigpending => writes(0, SIGNALS);
    SYS_rt_sigtimedwait => reads(0, SIGNALS), writes(1, one::<siginfo_t>());
    SYS_wait4 => writes(1, one::<c_int>()), writes(3, one::<rusage>());
    SYS_waitid => writes(2, one::<siginfo_t>()), writes(4, one::<rusage>());
    SYS_getrusage => writes(1, one::<rusage>());
    SYS_getrlimit => writes(1, one::<rlimit>());
    SYS_setrlimit => reads(1, one::<rlimit>());
    SYS_prlimit64 => reads(2, one::<rlimit>()), writes(3, one::<rlimit>());
    SYS_times => writes(0, one::<tms>());
    SYS_uname => writes(0, one::<utsname>());
    SYS_sysinfo => writes(0, one::<sysinfo>());
    SYS_getgroups => writes(1, Returned { each: size_of::<gid_t>() });
    SYS_sched_getaffinity => writes(2, RETURNED);
    SYS_sched_setaffinity => reads(2, bytes_in(1));
    SYS_sched_getparam => writes(1, one::<c_int>());
    SYS_sched_setparam => reads(1, one::<c_int>());
    SYS_sched_setscheduler => reads(2, one::<c_int>());
    SYS_getcpu => writes(0, one::<c_uint>()), writes(1, one::<c_uint>());

    // These have no pointers, or only in a call that sleeps, takes a signal or starts a thread or a
    // program. A futex's word is the address of its step.
    SYS_close | SYS_close_range | SYS_lseek | SYS_dup | SYS_dup2 | SYS_dup3 | SYS_flock | SYS_fsync
        | SYS_fdatasync | SYS_ftruncate | SYS_fallocate | SYS_fadvise64 | SYS_fchmod | SYS_fchown
        | SYS_fchdir | SYS_umask | SYS_socket | SYS_listen | SYS_shutdown | SYS_tee | SYS_eventfd
        | SYS_eventfd2 | SYS_epoll_create | SYS_epoll_create1 | SYS_timerfd_create
        | SYS_inotify_init | SYS_inotify_init1 | SYS_inotify_rm_watch | SYS_pidfd_open
        | SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise | SYS_msync | SYS_brk
        | SYS_mlock | SYS_munlock | SYS_membarrier | SYS_futex | SYS_clone | SYS_clone3 | SYS_fork
        | SYS_vfork | SYS_execve | SYS_execveat | SYS_set_tid_address | SYS_set_robust_list
        | SYS_rseq | SYS_sched_yield | SYS_nanosleep
        | SYS_clock_nanosleep | SYS_alarm | SYS_pause | SYS_kill | SYS_tkill | SYS_tgkill
        | SYS_rt_sigsuspend | SYS_getpid | SYS_gettid | SYS_getppid | SYS_getuid | SYS_geteuid
        | SYS_getgid | SYS_getegid | SYS_getpgrp | SYS_getpgid | SYS_getsid | SYS_setpgid
        | SYS_setsid | SYS_getpriority | SYS_setpriority | SYS_sched_getscheduler
        | SYS_sched_get_priority_max | SYS_sched_get_priority_min | SYS_sync | SYS_syncfs
        | SYS_timer_getoverrun | SYS_timer_delete => ;
}

/// The pointers of `fcntl` or `ioctl`, which depend on the command.
pub fn command_pointers(number: c_long, command: u64) -> Option<&'static [Pointer]> {
    const OWNER_COMMANDS: std::ops::RangeInclusive<c_int> = 15..=16;
    if number == SYS_fcntl {
        return match command as c_int {
            F_GETLK | F_OFD_GETLK => Some(const { &[writes(2, one::<flock>())] }),
            F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => {
                Some(const { &[reads(2, one::<flock>())] })
            }
            command => (!OWNER_COMMANDS.contains(&command)).then_some(&[]),
        };
    }
    match Ioctl::from(command as u32) {
        FIONREAD | TIOCOUTQ => Some(const { &[writes(2, one::<c_int>())] }),
        FIONBIO => Some(const { &[reads(2, one::<c_int>())] }),
        TIOCGWINSZ => Some(const { &[writes(2, one::<winsize>())] }),
        TCGETS | FIOCLEX | FIONCLEX => Some(&[]),
        _ => None,
    }
}

/// The pointers of `prctl` or `arch_prctl`, which depend on the option.
pub fn option_pointers(number: c_long, option: u64) -> Option<&'static [Pointer]> {
    const ARCH_SET_BASE: std::ops::RangeInclusive<c_int> = 0x1001..=0x1002;
    const ARCH_GET_BASE: std::ops::RangeInclusive<c_int> = 0x1003..=0x1004;
    match option as c_int {
        option if number == SYS_arch_prctl && ARCH_GET_BASE.contains(&option) => {
            Some(const { &[writes(1, one::<u64>())] })
        }
        option if number == SYS_arch_prctl => ARCH_SET_BASE.contains(&option).then_some(&[]),
        PR_SET_NAME => Some(const { &[reads(1, Length::Name)] }),
        PR_GET_NAME => Some(const { &[writes(1, one::<[u8; 16]>())] }),
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => Some(const { &[writes(1, one::<c_int>())] }),
        PR_SET_VMA => Some(const { &[reads(4, Length::String)] }),
        PR_SET_PDEATHSIG
        | PR_SET_CHILD_SUBREAPER
        | PR_GET_DUMPABLE
        | PR_SET_DUMPABLE
        | PR_GET_KEEPCAPS
        | PR_SET_KEEPCAPS
        | PR_CAPBSET_READ
        | PR_GET_TIMERSLACK
        | PR_SET_TIMERSLACK
        | PR_GET_NO_NEW_PRIVS
        | PR_SET_NO_NEW_PRIVS
        | PR_GET_THP_DISABLE
        | PR_SET_THP_DISABLE
        | PR_SET_PTRACER => Some(&[]),
        _ => None,
    }
}
