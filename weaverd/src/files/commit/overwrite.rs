//! Gives a real file new contents without replacing it, as its other names and its size may demand.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};

use crate::files::store::{copy_contents, copy_range, differences, open_own};
use crate::files::tree::{Node, Origin};

/// How a private copy differs from its real file.
pub struct Edit {
    copy: File,
    ranges: Vec<Range<u64>>,
    old_len: u64,
    new_len: u64,
}

impl Edit {
    pub fn between(origin: &Origin, node: &Node, copy: File) -> io::Result<Option<Edit>> {
        let (old_len, new_len) = (origin.metadata.len(), copy.metadata()?.len());
        let common = old_len.min(new_len);
        let ranges = match File::open(&origin.path) {
            Ok(real) => differences(&real, &copy, node.written.iter().cloned(), common)?,
            Err(_) => std::iter::once(0..common).collect(),
        };
        let differs = !ranges.is_empty() || old_len != new_len;
        Ok(differs.then_some(Edit { copy, ranges, old_len, new_len }))
    }

    pub fn only_appends(&self) -> bool {
        self.ranges.is_empty() && self.new_len > self.old_len
    }

    /// Saves in `backup` what the edit will destroy: the whole file, or else only those bytes, each
    /// at its own offset.
    pub fn save(&self, real: &Path, backup: &File, whole: bool) -> io::Result<()> {
        let real = File::open(real).or_else(|_| open_own(real))?;
        if whole {
            copy_contents(&real, backup)?;
        } else {
            let cut = self.new_len.min(self.old_len)..self.old_len;
            for range in self.ranges.iter().cloned().chain([cut]) {
                copy_range(&real, backup, range)?;
            }
        }
        backup.sync_all()
    }

    /// Opens the real file, and makes sure of the room that it will need.
    pub fn prepare(&self, path: &Path) -> io::Result<File> {
        let open = || File::options().write(true).open(path);
        // The program may have made it writable for a while.
        let real = open().or_else(|error| {
            use std::os::unix::fs::PermissionsExt;
            let mode = fs::metadata(path)?.permissions();
            fs::set_permissions(path, fs::Permissions::from_mode(mode.mode() | 0o200))
                .or(Err(error))?;
            let real = open();
            fs::set_permissions(path, mode).and(real)
        })?;
        for range in self.additions()? {
            let (start, len) = (range.start as i64, (range.end - range.start) as i64);
            if let Err(full @ (nix::Error::ENOSPC | nix::Error::EDQUOT)) =
                fallocate(&real, FallocateFlags::FALLOC_FL_KEEP_SIZE, start, len)
            {
                return Err(full.into());
            }
        }
        Ok(real)
    }

    fn additions(&self) -> io::Result<Vec<Range<u64>>> {
        crate::files::store::data_ranges(&self.copy, self.old_len)
    }

    pub fn apply(&self, real: &File) -> io::Result<()> {
        for range in self.additions()?.into_iter().chain(self.ranges.iter().cloned()) {
            copy_range(&self.copy, real, range)?;
        }
        real.set_len(self.new_len)?;
        if self.only_appends() { Ok(()) } else { real.sync_all() }
    }
}

/// The names that may be given to what was called `name` before.
pub fn old_names(name: &OsStr) -> impl Iterator<Item = OsString> {
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    const LONGEST_STEM: usize = 230;
    let stem = &name.as_bytes()[..name.len().min(LONGEST_STEM)];
    (1_usize..).map(move |number| {
        OsString::from_vec([stem, format!(".weaver-old-{number}").as_bytes()].concat())
    })
}

/// A free name beside `path`, for what was there before.
pub fn name_for_old(path: &Path) -> PathBuf {
    old_names(path.file_name().unwrap_or_default())
        .map(|name| path.with_file_name(name))
        .find(|path| path.symlink_metadata().is_err())
        .expect("some name is free")
}
