//! Links and renames that involve the temporary folder, which the kernel manages directly.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::*;
use nix::fcntl::{AT_FDCWD, AtFlags};

use super::attributes::now;
use super::calls::CURRENT;
use super::resolve::{Found, Target};
use super::store::{EVERYTHING, copy_attributes};
use super::tree::{NodeId, Time};
use super::{Failure, Guest, Result, View, fail};

fn hard_link(from: &Found, to: &Path) -> Result<()> {
    let (path, flags) = match &from.link {
        Some(link) => (link.clone(), AtFlags::AT_SYMLINK_FOLLOW),
        None => (from.direct_path(), AtFlags::empty()),
    };
    Ok(nix::unistd::linkat(AT_FDCWD, &path, AT_FDCWD, to, flags)?)
}

impl View {
    /// Checks that a name in the view is on the same file system as a direct one.
    fn check_same_device(&self, in_view: &Found, direct: &Found) -> Result<()> {
        let is_temporary =
            direct.link.is_some() || direct.direct_path().starts_with(&self.temporary);
        if is_temporary && self.device_of_names(in_view) == fs::metadata(&self.store.live)?.dev() {
            Ok(())
        } else {
            fail(EXDEV)
        }
    }

    pub(super) fn link_temporary(&mut self, from: &Found, to: &Found, now: Time) -> Result<()> {
        match (from.node(), &to.target) {
            (None, Target::Direct(_)) => hard_link(from, &self.own_path(to)?),
            (Some(id), _) if self.tree[id].is_folder() => fail(EPERM),
            (Some(id), _) => {
                self.check_same_device(from, to)?;
                self.export(id, &to.direct_path(), now)
            }
            (None, _) => {
                let place = self.vacant_place(to, false)?;
                self.check_same_device(to, from)?;
                self.check_writable(place.0)?;
                hard_link(from, &self.store.path(self.tree.stored.len()))?;
                self.adopt(place, now).map(drop)
            }
        }
    }

    pub(super) fn rename_temporary(
        &mut self,
        guest: &mut dyn Guest,
        from: &Found,
        to: &Found,
        flags: u32,
    ) -> Result<()> {
        let now = now(guest);
        let mut rename = |from: &Path, to: &Path| {
            let [from, to] = [guest.lend_path(from)?, guest.lend_path(to)?];
            guest.make(SYS_renameat2, &[CURRENT, from, CURRENT, to, flags.into()]).map(drop)
        };
        match (&from.target, &to.target) {
            (Target::Direct(_), Target::Direct(_)) => {
                rename(&self.own_path(from)?, &self.own_path(to)?)
            }
            _ if flags == RENAME_EXCHANGE => {
                Err(Failure::Refused("RENAME_EXCHANGE between TMPDIR and another folder".into()))
            }
            (Target::Missing, _) => fail(ENOENT),
            (Target::Node(id), _) => {
                let Some(place) = from.place() else { return fail(EBUSY) };
                self.check_same_device(from, to)?;
                self.check_removable(place.0, *id)?;
                // An empty stand-in meets every error that the move would.
                let (probe, path) = (self.store.root.join("probe"), to.direct_path());
                let is_folder = self.tree[*id].is_folder();
                let remove =
                    if is_folder { fs::remove_dir::<&Path> } else { fs::remove_file::<&Path> };
                if is_folder { fs::create_dir(&probe) } else { fs::write(&probe, "") }?;
                rename(&probe, &path).inspect_err(|_| drop(remove(&probe)))?;
                remove(&path)?;
                self.export(*id, &path, now)?;
                self.tree.replace(place, Some(*id), None, now);
                self.release(*id);
                Ok(())
            }
            (Target::Direct(_), _) => {
                let Some(place) = to.place() else { return fail(EBUSY) };
                self.check_same_device(to, from)?;
                let is_folder = fs::symlink_metadata(from.direct_path())?.is_dir();
                self.check_writable(place.0)?;
                if let Some(old) = to.node() {
                    match (is_folder, self.tree[old].is_folder()) {
                        _ if flags == RENAME_NOREPLACE => return fail(EEXIST),
                        (true, false) => return fail(ENOTDIR),
                        (false, true) => return fail(EISDIR),
                        (true, true) if !self.names(old)?.is_empty() => return fail(ENOTEMPTY),
                        _ => self.check_removable(place.0, old)?,
                    }
                }
                fs::rename(from.direct_path(), self.store.path(self.tree.stored.len()))?;
                if let Some(old) = to.node() {
                    self.tree.replace(place, Some(old), None, now);
                    self.release(old);
                }
                self.adopt(place, now).map(drop)
            }
        }
    }

    /// Gives a name to the file that has just been put in the store, and takes in what it holds.
    fn adopt(&mut self, place: (NodeId, &OsStr), now: Time) -> Result<()> {
        let path = self.store.path(self.tree.stored.len());
        let metadata = fs::symlink_metadata(&path).map_err(Failure::of_store)?;
        let id = self.tree.add_new(metadata.mode() & S_IFMT, self.tree[place.0].device, now);
        self.tree.replace(place, None, Some(id), now);
        let node = &mut self.tree[id];
        (node.inode, node.used_as_data) = (metadata.ino(), true);
        node.times[1] = Some([metadata.mtime(), metadata.mtime_nsec()]);
        if metadata.is_dir() {
            node.links = 2;
            let entries = fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            for entry in entries.map_err(Failure::of_store)? {
                fs::rename(entry.path(), self.store.path(self.tree.stored.len()))
                    .map_err(Failure::of_store)?;
                self.adopt((id, &entry.file_name()), now)?;
            }
        }
        Ok(())
    }

    /// Makes `path` a link to a node's private copy, or moves what a folder holds there.
    fn export(&mut self, id: NodeId, path: &Path, now: Time) -> Result<()> {
        if !self.tree[id].is_folder() {
            fs::hard_link(self.fill(id, false)?, path)?;
            // Writes through the new name are not seen.
            self.tree[id].written.insert(EVERYTHING);
            self.tree[id].attributes_changed = true;
            return Ok(());
        }
        fs::create_dir(path).map_err(Failure::of_store)?;
        for name in self.names(id)? {
            let Some(child) = self.tree.child(id, &name)? else { continue };
            self.export(child, &path.join(&name), now)?;
            self.tree.replace((id, &name), Some(child), None, now);
            self.release(child);
        }
        copy_attributes(&self.attributes_path(id), path).map_err(Failure::of_store)
    }
}
