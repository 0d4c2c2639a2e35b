//! What a subject gets in place of the user's: a temporary folder, and a file for the output of
//! its children.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};

const MOST_CHILD_OUTPUT: u64 = 1 << 20;

pub(super) struct Scratch {
    /// Seeded randomness gives every job the same temporary names, so each has its own folder.
    pub folder: PathBuf,
    /// Removes the folder when its pipe closes, which it does even if weaverd is killed.
    janitor: Option<Child>,
    pub output: File,
    /// The files and folders elsewhere that the execution has made, in order.
    pub made: Vec<PathBuf>,
}

impl Scratch {
    pub fn new() -> io::Result<Scratch> {
        let output = File::from(memfd_create("weaver-output", MFdFlags::MFD_CLOEXEC)?);
        nix::fcntl::fcntl(&output, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_APPEND))?;
        let folder = std::path::absolute(std::env::temp_dir())?
            .join(format!("weaver-{:012x}", fastrand::u64(..1 << 48)));
        Ok(Scratch { folder, janitor: None, output, made: Vec::new() })
    }

    /// Whether `path` is in the folder.
    pub fn holds(&self, path: &[u8]) -> bool {
        path.starts_with(self.folder.as_os_str().as_bytes())
    }

    /// Makes the folder, if it is `needed`. Most subjects never touch it.
    pub fn prepare_for(&mut self, needed: bool) -> io::Result<()> {
        if needed && self.janitor.is_none() {
            let mut janitor = Command::new("/bin/sh");
            janitor
                .args(["-c", "read -r _; exec rm -rf -- \"$0\""])
                .arg(&self.folder)
                .process_group(0);
            self.janitor = Some(
                janitor
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()?,
            );
            fs::DirBuilder::new().mode(0o700).create(&self.folder)?;
        }
        Ok(())
    }

    /// Notes that `path` is gone, and says whether the execution had made it.
    pub fn forget(&mut self, path: &Path) -> bool {
        let index = self.made.iter().position(|made| made == path);
        index.map(|index| self.made.remove(index)).is_some()
    }

    /// Discards what an execution left.
    pub fn clear(&mut self) -> io::Result<()> {
        self.output.set_len(0)?;
        for path in self.made.drain(..).rev() {
            // A folder that holds what others put there stays.
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
        }
        if self.janitor.is_some()
            && !fs::read_dir(&self.folder).is_ok_and(|mut entries| entries.next().is_none())
        {
            // The subject may have removed it.
            let _ = fs::remove_dir_all(&self.folder);
            fs::DirBuilder::new().mode(0o700).create(&self.folder)?;
        }
        Ok(())
    }

    /// Frees all but the end of that output, so that a child cannot fill memory with it.
    pub fn trim_child_output(&self) -> io::Result<()> {
        use nix::fcntl::{FallocateFlags as Flags, fallocate};
        if let Some(old @ 1..) = self.output.metadata()?.len().checked_sub(MOST_CHILD_OUTPUT) {
            fallocate(
                &self.output,
                Flags::FALLOC_FL_PUNCH_HOLE | Flags::FALLOC_FL_KEEP_SIZE,
                0,
                old as i64,
            )?;
        }
        Ok(())
    }

    /// The end of what was written to the real standard output and error.
    pub fn child_output(&self) -> io::Result<Vec<u8>> {
        let len = self.output.metadata()?.len();
        let mut bytes = vec![0; len.min(MOST_CHILD_OUTPUT) as usize];
        self.output.read_exact_at(&mut bytes, len.saturating_sub(MOST_CHILD_OUTPUT))?;
        Ok(bytes)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its pipe first.
        let _ = self.janitor.as_mut().map(Child::wait);
    }
}
