//! Which of the kernel's objects a call reads and writes, so that calls on different ones need not
//! be tried in both orders. A call that is not known here conflicts with every other.
//!
//! A file stands under the last part of its name, for both that name and its contents. Files that
//! are called alike then conflict needlessly, which costs time and hides nothing.

use std::fs::Metadata;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use libc::*;

use crate::engine::Machine;
use crate::engine::calls::{Call, table};
use crate::model::descriptors::Kind;
use crate::schedule::StepKind;
use crate::sys::abi::flag;

/// An object's number, and whether it is written.
type Use = (u16, bool);

/// All pipes, sockets and the like. A call on one pipe reads this, and any other writes it.
const STREAMS: u16 = 1;
/// The lists of all folders. Changes of names commute with each other, so they are the readers.
const LISTINGS: u16 = 2;
/// Nothing writes this. Its readers conflict only with unknown calls, which may send signals.
const SIGNALS: u16 = 3;
const FIRST_NAMED: u16 = 4;
const OBJECTS: u64 = 1 << 15;

fn object(key: impl std::hash::Hash) -> u16 {
    let hash = rustc_hash::FxBuildHasher.hash_one(key);
    FIRST_NAMED + (hash % (OBJECTS - u64::from(FIRST_NAMED))) as u16
}

fn file_object(path: &Path) -> u16 {
    let name = path.file_name().unwrap_or_default().as_bytes();
    object(name.strip_suffix(b" (deleted)").unwrap_or(name))
}

/// Whether a file is part of the installed system. Reading one is taken to conflict with nothing,
/// or each call of the dynamic loader would race with every unknown call of another process.
fn is_installed(path: &Path) -> bool {
    ["/usr/lib", "/usr/lib64", "/usr/share", "/lib", "/lib64", "/etc"]
        .iter()
        .any(|top| path.starts_with(top))
}

/// Which arguments of a call are paths.
pub(super) fn path_arguments(number: c_long) -> &'static [usize] {
    match number {
        SYS_open | SYS_creat | SYS_stat | SYS_lstat | SYS_access | SYS_readlink | SYS_statfs
        | SYS_unlink | SYS_truncate | SYS_chmod | SYS_mkdir | SYS_rmdir | SYS_chdir
        | SYS_execve | SYS_mknod => &[0],
        SYS_openat | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2
        | SYS_readlinkat | SYS_unlinkat | SYS_fchmodat | SYS_mkdirat | SYS_mknodat => &[1],
        SYS_rename | SYS_link | SYS_symlink => &[0, 1],
        SYS_renameat | SYS_renameat2 | SYS_linkat => &[1, 3],
        _ => &[],
    }
}

impl Machine {
    /// Has the step of a call say what it touches.
    pub(super) fn note_objects(&mut self, call: Call) {
        if self.state.world.processes.is_empty() {
            return;
        }
        let has_step = self.state.world.thread(call.thread).has_taken_step;
        let flags = self.process.shared.control().calls[usize::from(call.number as u16)];
        match call.number {
            _ if flags & flag::SILENT != 0 && !has_step => return,
            SYS_futex | SYS_clone | SYS_clone3 => return,
            SYS_fork | SYS_vfork => return self.amend_step(call.thread, StepKind::Spawn, 0),
            SYS_exit if self.state.world.local().count() > 1 => return,
            _ => {}
        }
        if self.changes_installation(call) {
            self.note_gap("a process changes the system's libraries or settings");
        }
        let (kind, packed) = match self.uses(call) {
            Some(uses) if uses.is_empty() => (StepKind::Local, 0),
            // Threads also share their descriptors and working directory.
            Some(uses) if !self.has_company(call.thread) => {
                let halves = uses.iter().map(|(object, writes)| object << 1 | u16::from(*writes));
                (StepKind::Syscall, halves.fold(0, |all, half| all << 16 | u64::from(half)))
            }
            _ => (StepKind::Syscall, 0),
        };
        self.amend_step(call.thread, kind, packed);
    }

    fn changes_installation(&self, call: Call) -> bool {
        let changes = match table::opened_path(call) {
            Some((_, flags)) => !table::is_read_only(flags),
            None => !matches!(
                call.number,
                SYS_stat
                    | SYS_lstat
                    | SYS_newfstatat
                    | SYS_statx
                    | SYS_access
                    | SYS_faccessat
                    | SYS_faccessat2
                    | SYS_readlink
                    | SYS_readlinkat
                    | SYS_statfs
                    | SYS_chdir
                    | SYS_execve
            ),
        };
        let is_in_it =
            |index: &usize| is_installed(Path::new(&self.read_text(call.arguments[*index])));
        changes && path_arguments(call.number).iter().any(is_in_it)
    }

    /// At most four uses, or `None` if the call could touch anything.
    fn uses(&mut self, call: Call) -> Option<Vec<Use>> {
        let [first, second, third, ..] = call.arguments;
        let is_alone = !self.has_company(call.thread);
        Some(match call.number {
            SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid | SYS_getgroups | SYS_uname
            | SYS_sysinfo | SYS_clock_getres | SYS_set_tid_address | SYS_nanosleep
            | SYS_clock_nanosleep | SYS_membarrier | SYS_getrusage | SYS_fadvise64 => Vec::new(),
            SYS_write | SYS_writev
                if self.is_for_client(call)
                    || self.state.world.descriptors.kind(first) == Some(Kind::Output) =>
            {
                Vec::new()
            }
            SYS_pipe | SYS_pipe2 | SYS_socket | SYS_socketpair | SYS_dup | SYS_umask
            | SYS_getcwd
                if is_alone =>
            {
                Vec::new()
            }
            SYS_mmap | SYS_munmap | SYS_mprotect | SYS_mremap | SYS_madvise if is_alone => {
                Vec::new()
            }
            SYS_rt_sigaction => vec![(SIGNALS, false)],
            SYS_prlimit64 if first == 0 && is_alone => Vec::new(),
            SYS_wait4 | SYS_waitid if is_alone && self.waits_for_one_end(call) => Vec::new(),
            SYS_fcntl
                if is_alone
                    && matches!(second as i32, F_GETFD | F_SETFD | F_DUPFD | F_DUPFD_CLOEXEC) =>
            {
                Vec::new()
            }
            SYS_ioctl if is_alone && matches!(second, TCGETS | TIOCGWINSZ | FIOCLEX) => Vec::new(),
            SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 if self.ignores_signals() => {
                vec![(STREAMS, true)]
            }
            SYS_fstat | SYS_pread64 | SYS_preadv | SYS_fsync | SYS_fdatasync => {
                self.descriptor_uses(first, false)?
            }
            SYS_newfstatat | SYS_statx if self.read_string(second).is_empty() => {
                self.descriptor_uses(first, false)?
            }
            SYS_getdents64 => vec![(LISTINGS, true)],
            // These move an offset, or free a lock, that other processes may share.
            SYS_read | SYS_readv | SYS_lseek | SYS_close => {
                self.descriptor_uses(first, !self.is_system_file(first))?
            }
            SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_ftruncate | SYS_fallocate
            | SYS_flock | SYS_fcntl | SYS_fchmod => self.descriptor_uses(first, true)?,
            SYS_open | SYS_openat => {
                let (_, flags) = table::opened_path(call)?;
                let mut uses = self.path_uses(call, flags & (O_CREAT | O_TRUNC) != 0)?;
                uses.extend((flags & O_CREAT != 0).then_some((LISTINGS, false)));
                uses
            }
            SYS_stat | SYS_lstat | SYS_newfstatat | SYS_statx | SYS_access | SYS_faccessat
            | SYS_faccessat2 | SYS_readlink | SYS_readlinkat | SYS_statfs => {
                self.path_uses(call, false)?
            }
            SYS_unlinkat if third as i32 & AT_REMOVEDIR != 0 => return None,
            SYS_unlink | SYS_unlinkat | SYS_rename | SYS_renameat | SYS_renameat2
            | SYS_truncate => [self.path_uses(call, true)?, vec![(LISTINGS, false)]].concat(),
            _ => return None,
        })
    }

    /// Whether no signal that another process sends could cut a wait short.
    fn ignores_signals(&self) -> bool {
        self.state.world.signals.action(SIGCHLD)[0] <= SIG_IGN as u64
    }

    /// What a descriptor is open on, as a user would name it.
    pub(in crate::engine::calls) fn name_of_descriptor(&self, descriptor: u64) -> Option<PathBuf> {
        self.descriptor_name(descriptor as i32).map(PathBuf::from)
    }

    pub(in crate::engine::calls) fn file_behind(&self, descriptor: u64) -> Option<Metadata> {
        std::fs::metadata(self.process.tracee().descriptor_path(descriptor)).ok()
    }

    /// Whether a descriptor is open on a library or the like, which each process opens for itself.
    pub(in crate::engine::calls) fn is_system_file(&self, descriptor: u64) -> bool {
        let is_system = |path: PathBuf| {
            ["/usr", "/lib", "/lib64", "/etc", "/proc", "/sys"]
                .iter()
                .any(|top| path.starts_with(top))
                || path.as_os_str().as_bytes().windows(3).any(|part| part == b".so")
        };
        self.state.world.descriptors.kind(descriptor) == Some(Kind::ReadOnly)
            && self.name_of_descriptor(descriptor).is_some_and(is_system)
    }

    fn descriptor_uses(&self, descriptor: u64, writes: bool) -> Option<Vec<Use>> {
        if self.state.world.descriptors.kind(descriptor) == Some(Kind::Output) {
            return Some(Vec::new());
        }
        let Some(file) = self.file_behind(descriptor) else { return Some(Vec::new()) };
        let name = || self.name_of_descriptor(descriptor);
        Some(match file.file_type() {
            kind if kind.is_file() && !writes && is_installed(&name()?) => Vec::new(),
            kind if kind.is_file() && (file.nlink() < 2 || !writes) || kind.is_dir() => {
                vec![(file_object(&name()?), writes)]
            }
            kind if kind.is_char_device() => vec![(object(file.rdev()), false)],
            kind if kind.is_file() || kind.is_block_device() => return None,
            // Opening a FIFO matters to its other users.
            kind if kind.is_fifo() && name()?.is_absolute() => return None,
            _ => vec![(STREAMS, true)],
        })
    }

    /// The kind of file that one of a call's paths leads to, and the path of that file.
    pub(in crate::engine::calls) fn file_named(
        &mut self,
        call: Call,
        index: usize,
    ) -> Option<(u32, PathBuf)> {
        let has_folder = index > 0 && call.number != SYS_rename;
        let folder = if has_folder { call.arguments[index - 1] } else { AT_FDCWD as u64 };
        self.look_up(folder, &self.read_string(call.arguments[index]))
    }

    /// The names in a call. A change to a link, a folder or a FIFO can touch more than those.
    fn path_uses(&mut self, call: Call, writes: bool) -> Option<Vec<Use>> {
        let mut uses = Vec::new();
        for &index in path_arguments(call.number) {
            let given = PathBuf::from(self.read_text(call.arguments[index]));
            if !writes && is_installed(&given) {
                continue;
            }
            let given = file_object(&given);
            // A missing folder on the way can only be made by a call that conflicts with all.
            let (kind, reached) = self
                .file_named(call, index)
                .map_or((0, given), |(kind, path)| (kind, file_object(&path)));
            let is_plain = matches!(kind, 0 | S_IFREG | S_IFCHR) || kind == S_IFDIR && !writes;
            if !is_plain || writes && reached != given {
                return None;
            }
            uses.push((given, writes));
            uses.extend((reached != given).then_some((reached, false)));
        }
        Some(uses)
    }
}
