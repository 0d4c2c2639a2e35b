//! Gives real files the modes, owners, extended attributes and times that an execution set.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::{Commit, Result, Uncommitted};
use crate::files::store::copy_attributes;
use crate::files::tree::{NodeId, Time, identity};
use crate::sys::abi::quick_calls::REALTIME_START;

impl Commit<'_> {
    pub(super) fn give_attributes(&self, id: NodeId, model: &Path, path: &Path) -> io::Result<()> {
        let node = &self.tree[id];
        if node.attributes_changed && node.kind != libc::S_IFLNK {
            // Extended attributes are copied only from a readable file to a writable one.
            let mode = fs::metadata(model)?.permissions();
            fs::set_permissions(model, Permissions::from_mode(mode.mode() | 0o600))?;
            let _ = fs::set_permissions(path, Permissions::from_mode(mode.mode() | 0o600));
            copy_attributes(model, path)?;
            [model, path].into_iter().try_for_each(|file| fs::set_permissions(file, mode.clone()))
        } else if node.origin.is_some() || node.attributes_changed {
            copy_attributes(model, path)
        } else if node.kind == libc::S_IFLNK {
            Ok(())
        } else {
            // It keeps the group, and the set-group-ID bit, that its folder hands down.
            let inherited = fs::metadata(path)?.mode() & libc::S_ISGID;
            fs::set_permissions(
                path,
                Permissions::from_mode(fs::metadata(model)?.mode() | inherited),
            )
        }
    }

    pub(super) fn times(&self, id: NodeId) -> [TimeSpec; 2] {
        let node = &self.tree[id];
        [0, 1].map(|which| match node.times[which] {
            Some(time) if node.times_chosen[which] => real_time(time),
            Some(_) if node.origin.is_some() && !node.is_log() => TimeSpec::UTIME_NOW,
            _ => TimeSpec::UTIME_OMIT,
        })
    }

    pub(super) fn give_times(&self, id: NodeId, path: &Path) -> io::Result<()> {
        let [accessed, modified] = self.times(id);
        match utimensat(
            nix::fcntl::AT_FDCWD,
            path,
            &accessed,
            &modified,
            UtimensatFlags::NoFollowSymlink,
        ) {
            // Only its owner may set one time of a file and leave the other.
            Err(nix::Error::EPERM) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Gives a real file that has stayed the same inode its attributes and times.
    pub(super) fn finish_real_file(&self, id: NodeId) -> Result<()> {
        let node = &self.tree[id];
        let Some(origin) =
            node.origin.as_ref().filter(|_| node.times[2].is_some() && node.links > 0)
        else {
            return Ok(());
        };
        let is_there = origin
            .path
            .symlink_metadata()
            .is_ok_and(|now| identity(&now) == identity(&origin.metadata));
        if is_there && !self.replaced.contains(&id) {
            self.finish(id, &origin.path)?;
        }
        Ok(())
    }

    fn finish(&self, id: NodeId, path: &Path) -> Result<()> {
        let node = &self.tree[id];
        let model =
            self.kept.stored(id).filter(|_| node.attributes_changed || node.origin.is_none());
        let given = model.map_or(Ok(()), |model| self.give_attributes(id, &model, path));
        // A folder's own times have followed its changes.
        let has_times = !node.is_folder() || node.times_chosen != [false; 2];
        given
            .and_then(|()| if has_times { self.give_times(id, path) } else { Ok(()) })
            .map_err(Uncommitted::at(path))
    }

    /// Gives folders their modes, the deepest first, since a mode may shut the way to the others.
    pub(super) fn finish_folders(&self) -> Result<()> {
        let is_due = |id: &NodeId| {
            let node = &self.tree[*id];
            node.is_folder() && node.links != 0 && node.times[2].is_some()
        };
        let mut folders: Vec<_> =
            self.tree.ids().filter(is_due).map(|id| (self.location(id), id)).collect();
        folders.sort();
        folders.iter().rev().try_for_each(|(path, id)| self.finish(*id, path))
    }
}

/// A time that the program chose. One that it took from its own clock is moved to the real one.
fn real_time([seconds, nanos]: Time) -> TimeSpec {
    const DAY: i64 = 24 * 60 * 60;
    let start = Duration::from_nanos(REALTIME_START).as_secs() as i64;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let is_virtual = (start - DAY..start + DAY).contains(&seconds);
    TimeSpec::new(if is_virtual { now + (seconds - start).min(0) } else { seconds }, nanos)
}
