//! What a subject gets in place of the user's: a temporary folder, a private view of all other
//! files, and a file for the output of its children.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Error, Result};
use crate::files::{Ledger, View};

const STORE_EXTENSION: &str = "files";
/// The subject may have left folders that even their owner cannot empty.
const JANITOR: &str =
    r#"read -r _; rm -rf -- "$0" "$1" || { chmod -R u+rwX -- "$0" "$1"; rm -rf -- "$0" "$1"; }"#;
const MOST_CHILD_OUTPUT: u64 = 1 << 20;

pub(super) struct Scratch {
    /// Seeded randomness gives every job the same temporary names, so each has its own folder.
    pub folder: PathBuf,
    /// Removes the folder and the store when its pipe closes, which it does even if weaverd is killed.
    janitor: Option<Child>,
    pub output: File,
    pub view: Rc<RefCell<View>>,
    /// Whether what came before the current search will be run again after it.
    pub set_up_repeats: bool,
}

impl Scratch {
    pub fn new(ledger: &Ledger) -> io::Result<Scratch> {
        let output = File::from(memfd_create("weaver-output", MFdFlags::MFD_CLOEXEC)?);
        nix::fcntl::fcntl(&output, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_APPEND))?;
        let folder = std::env::temp_dir();
        // The view knows the folder by the path that the kernel gives for it.
        let folder = folder
            .canonicalize()
            .or_else(|_| std::path::absolute(&folder))?
            .join(format!("weaver-{:012x}", fastrand::u64(..1 << 48)));
        let view = View::new(folder.clone(), folder.with_extension(STORE_EXTENSION), ledger);
        let view = Rc::new(RefCell::new(view));
        Ok(Scratch { folder, janitor: None, output, view, set_up_repeats: false })
    }

    /// Whether `path` is in the folder, or in the view's store beside it.
    pub fn holds(&self, path: &[u8]) -> bool {
        path.starts_with(self.folder.as_os_str().as_bytes())
    }

    pub fn is_prepared(&self) -> bool {
        self.janitor.is_some()
    }

    /// Makes the folder, if it is `needed`. Most subjects never touch it.
    pub fn prepare_for(&mut self, needed: bool) -> Result<()> {
        if needed && self.janitor.is_none() {
            let mut janitor = Command::new("/bin/sh");
            janitor
                .args(["-c", JANITOR])
                .args([&self.folder, &self.folder.with_extension(STORE_EXTENSION)])
                .process_group(0);
            self.janitor = Some(
                janitor
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()?,
            );
            fs::DirBuilder::new().mode(0o700).create(&self.folder).map_err(Error::PrivateFiles)?;
            self.view.borrow().prepare().map_err(Error::PrivateFiles)?;
        }
        Ok(())
    }

    /// Takes on the files that an earlier search left, as the program goes past it again.
    pub fn pass_search(&mut self, search: usize) -> Result<()> {
        self.view.borrow_mut().pass_search(search).map_err(Error::PrivateFiles)
    }

    /// Discards what an execution left.
    pub fn clear(&mut self) -> io::Result<()> {
        self.output.set_len(0)?;
        // The folder itself stays if it can, as it may be a snapshot's working directory.
        let remove = |entry: io::Result<fs::DirEntry>| {
            entry.and_then(|it| {
                fs::remove_file(it.path()).or_else(|_| fs::remove_dir_all(it.path()))
            })
        };
        if self.janitor.is_some()
            && fs::read_dir(&self.folder)
                .and_then(|mut entries| entries.try_for_each(remove))
                .is_err()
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
