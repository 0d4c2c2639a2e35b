//! Links and renames that involve the temporary folder, which the kernel manages directly.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::*;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::attributes::now;
use super::calls::CURRENT;
use super::commit::old_names;
use super::resolve::{Found, Target};
use super::store::{EVERYTHING, copy_attributes};
use super::tree::{NodeId, Time, Tree};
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
                hard_link(from, &self.next_path()?)?;
                self.adopt(place, now).map(|id| self.report_added(place, id))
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
                self.report_moved(*id, [Some(place), None], None);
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
                fs::rename(from.direct_path(), self.next_path()?)?;
                if let Some(old) = to.node() {
                    self.tree.replace(place, Some(old), None, now);
                    self.release(old);
                }
                self.adopt(place, now).map(|id| self.report_moved(id, [None, Some(place)], None))
            }
        }
    }

    /// Gives a name to the file that has just been put in the store, and takes in what it holds.
    fn adopt(&mut self, place: (NodeId, &OsStr), now: Time) -> Result<NodeId> {
        let path = self.next_path()?;
        let metadata = fs::symlink_metadata(&path).map_err(Failure::of_store)?;
        let returning = self.tree.exported.get(&metadata.ino()).copied();
        let id = match returning.filter(|id| self.links_to_copy(*id, metadata.ino()).is_some()) {
            Some(id) => fs::remove_file(&path).map(|()| id).map_err(Failure::of_store)?,
            None => {
                let kind = metadata.mode() & S_IFMT;
                let id = self.tree.add_new(kind, self.tree[place.0].device, now);
                self.tree[id].inode = metadata.ino();
                id
            }
        };
        self.tree.replace(place, None, Some(id), now);
        let node = &mut self.tree[id];
        node.used_as_data = true;
        if metadata.is_dir() {
            node.links = 2;
            let entries = fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            for entry in entries.map_err(Failure::of_store)? {
                fs::rename(entry.path(), self.next_path()?).map_err(Failure::of_store)?;
                self.adopt((id, &entry.file_name()), now)?;
            }
        }
        let (node, modified) = (&mut self.tree[id], [metadata.mtime(), metadata.mtime_nsec()]);
        if node.modified() != modified {
            (node.times[1], node.times_chosen[1]) = (Some(modified), true);
        }
        Ok(id)
    }

    /// Makes `path` a link to a node's private copy, or moves what a folder holds there.
    fn export(&mut self, id: NodeId, path: &Path, now: Time) -> Result<()> {
        let [seconds, nanos] = self.tree[id].modified();
        let keep_time = || {
            let (time, flags) = (TimeSpec::new(seconds, nanos), UtimensatFlags::NoFollowSymlink);
            utimensat(AT_FDCWD, path, &TimeSpec::UTIME_OMIT, &time, flags)
        };
        if !self.tree[id].is_folder() {
            fs::hard_link(self.fill(id, false)?, path)?;
            // The copy has the true time of a file that may have been written through another name.
            if self.tree.exported.insert(fs::symlink_metadata(path)?.ino(), id).is_none() {
                keep_time()?;
            }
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
        keep_time()?;
        copy_attributes(&self.attributes_path(id), path).map_err(Failure::of_store)
    }

    /// Notes the real files that would be lost with the temporary folder.
    pub(super) fn note_stranded(&mut self) {
        for (inode, id) in self.tree.exported.clone() {
            // What an earlier search stranded has another copy by now, and stays stranded.
            let Some(links) = self.links_to_copy(id, inode) else { continue };
            let node = &mut self.tree[id];
            node.stranded = links > 1 && node.links == 0 && node.origin.is_some();
        }
    }

    /// How many names a node's copy has, if it is still that inode.
    fn links_to_copy(&self, id: NodeId, inode: u64) -> Option<u64> {
        let copy = self.attributes_path(id).symlink_metadata().ok()?;
        (copy.ino() == inode).then(|| copy.nlink())
    }
}

impl Tree {
    /// Gives a name to each stranded file, since a native run would have left it where it can be found.
    pub(super) fn rescue_stranded(&mut self) {
        for id in self.ids() {
            if self[id].stranded && self[id].links == 0 {
                self.bring_back(id);
            }
        }
    }

    /// Puts a nameless node back in its folder. The outermost one returns as `NAME.weaver-old-N`.
    fn bring_back(&mut self, id: NodeId) {
        let Some((folder, name)) = self[id].place.clone() else { return };
        if self[folder].links == 0 {
            self.bring_back(folder);
        }
        let is_inner = self[folder].stranded;
        self[id].stranded = true;
        let mut names = is_inner.then(|| name.clone()).into_iter().chain(old_names(&name));
        let free = names.find(|name| !matches!(self.child(folder, name), Ok(Some(_))));
        self[id].links = if self[id].is_folder() { 2 } else { 0 };
        let now = self[id].times[2].unwrap_or_default();
        self.replace((folder, &free.expect("some name is free")), None, Some(id), now);
    }
}
