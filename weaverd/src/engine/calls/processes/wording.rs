//! Names a system call and what it acts on, for reports.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::*;

use super::objects::path_arguments;
use crate::engine::Machine;
use crate::engine::calls::{name, table};
use crate::schedule::ThreadId;

impl Machine {
    /// The system call in a thread's registers, and its files: `("rename", "state.next to state")`.
    pub fn describe_call(&self, thread: ThreadId) -> (String, String) {
        let call = self.call_of(thread);
        let (tracee, first) = (self.tracee_of(self.process_of(thread)), call.arguments[0]);
        let read_path = |index: &usize| {
            let mut bytes = vec![0; PATH_MAX as usize];
            tracee.map(|tracee| tracee.read(call.arguments[*index], &mut bytes));
            let text = bytes.split(|byte| *byte == 0).next().filter(|text| !text.is_empty())?;
            Some(self.shortened(Path::new(OsStr::from_bytes(text))))
        };
        let paths: Vec<String> = path_arguments(call.number).iter().filter_map(read_path).collect();
        let has_descriptor = table::direction(call.number).is_some()
            || matches!(
                call.number,
                SYS_close
                    | SYS_flock
                    | SYS_fcntl
                    | SYS_fstat
                    | SYS_newfstatat
                    | SYS_statx
                    | SYS_lseek
                    | SYS_pread64
                    | SYS_pwrite64
                    | SYS_preadv
                    | SYS_pwritev
                    | SYS_ftruncate
                    | SYS_fallocate
                    | SYS_fsync
                    | SYS_fdatasync
                    | SYS_getdents64
            );
        let file = tracee
            .filter(|_| has_descriptor && paths.is_empty())
            .and_then(|tracee| std::fs::read_link(tracee.descriptor_path(first)).ok());
        let object = match file {
            // Such as `pipe:[1234]`, whose number differs from run to run.
            Some(file) if file.is_relative() => {
                let text = file.to_string_lossy();
                let kind = text.trim_start_matches("anon_inode:").trim_start_matches('[');
                format!("{} {first}", kind.split([':', ']']).next().unwrap_or_default())
            }
            Some(file) => self.shortened(&self.scratch.view.borrow().path_in_view(file)),
            None => paths.join(" to "),
        };
        (name(call.number), object)
    }

    /// A path, less the working directory or the temporary folder, whose name differs each run.
    fn shortened(&self, path: &Path) -> String {
        match path.strip_prefix(&self.scratch.folder) {
            Ok(inside) => Path::new("$TMPDIR").join(inside).display().to_string(),
            Err(_) => {
                let here = std::env::current_dir().unwrap_or_default();
                let inside = path.strip_prefix(here).ok().filter(|it| it.file_name().is_some());
                inside.unwrap_or(path).display().to_string()
            }
        }
    }
}
