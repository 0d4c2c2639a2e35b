//! Calls that change files outside the subject's temporary folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::*;

use super::{Call, table};
use crate::engine::Machine;

const CURRENT: u64 = AT_FDCWD as u64;

/// What a call does to the file system. Each path is a directory descriptor and a string's address.
enum Change {
    /// It may make this path.
    Makes([u64; 2]),
    Removes([u64; 2]),
    Moves([u64; 2], [u64; 2]),
}

fn change(call: Call) -> Option<Change> {
    let [a, b, c, d, ..] = call.arguments;
    Some(match call.number {
        _ if table::opened_path(call).is_some_and(|(_, flags)| table::is_read_only(flags)) => {
            return None;
        }
        SYS_open | SYS_creat | SYS_mkdir | SYS_mknod => Change::Makes([CURRENT, a]),
        SYS_openat | SYS_mkdirat | SYS_mknodat => Change::Makes([a, b]),
        SYS_symlink | SYS_link => Change::Makes([CURRENT, b]),
        SYS_symlinkat => Change::Makes([b, c]),
        SYS_linkat => Change::Makes([c, d]),
        SYS_unlink | SYS_rmdir => Change::Removes([CURRENT, a]),
        SYS_unlinkat => Change::Removes([a, b]),
        SYS_rename => Change::Moves([CURRENT, a], [CURRENT, b]),
        SYS_renameat | SYS_renameat2 => Change::Moves([a, b], [c, d]),
        _ => return None,
    })
}

impl Machine {
    /// The absolute form of a path, unless it is a device or in the temporary folder.
    fn outside_path(&self, [directory, name]: [u64; 2]) -> Option<PathBuf> {
        let tracee = self.process.tracee();
        let is_current = directory as i32 == AT_FDCWD;
        let link =
            if is_current { tracee.proc_path("cwd") } else { tracee.descriptor_path(directory) };
        let directory = std::fs::read_link(link).unwrap_or_default();
        let path = directory.join(OsStr::from_bytes(&self.read_string(name)));
        let is_own = self.scratch.holds(path.as_os_str().as_bytes())
            || path.starts_with("/dev") && !path.starts_with("/dev/shm");
        (!is_own).then_some(path)
    }

    /// Makes a call, and notes any file that it brings into being so that a restart can remove it.
    pub(super) fn pass_noting_files(&mut self, call: Call) -> crate::engine::Result<i64> {
        let (from, to) = match change(call) {
            None => return self.pass(call),
            Some(Change::Makes(path)) => (None, self.outside_path(path)),
            Some(Change::Removes(path)) => (self.outside_path(path), None),
            Some(Change::Moves(from, to)) => (self.outside_path(from), self.outside_path(to)),
        };
        self.shares_machine |= from.is_some() || to.is_some();
        let is_absent = |path: &Path| path.symlink_metadata().is_err();
        // A log is meant to outlive the execution that starts it.
        let is_log = table::opened_path(call)
            .is_some_and(|(_, flags)| flags & (O_APPEND | O_EXCL) == O_APPEND);
        let new = to.filter(|path| is_absent(path) && !is_log);
        let result = self.pass(call)?;
        if result >= 0 {
            // A file that was there before the execution is never removed, under any name.
            let is_own = from.is_none_or(|from| self.scratch.forget(&from));
            self.scratch.made.extend(new.filter(|_| is_own));
        }
        Ok(result)
    }
}
