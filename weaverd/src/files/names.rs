//! Making, removing, linking and renaming. Each call checks for errors in the kernel's order.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use libc::*;
use nix::unistd::{AccessFlags, geteuid};

use super::attributes::now;
use super::calls::{CURRENT, Plan, Request};
use super::resolve::{Found, Last, Target};
use super::store::check_access;
use super::tree::{NodeId, Time};
use super::{Failure, Guest, Result, View, fail};

const DONE: Result<Plan> = Ok(Plan::Returns(0));

impl View {
    /// Checks that the names in a folder may be changed.
    pub(super) fn check_writable(&mut self, id: NodeId) -> Result<()> {
        let folder = &self.tree[id];
        if folder.links == 0 {
            return fail(ENOENT);
        }
        let path = match &folder.origin {
            Some(origin) if !folder.attributes_changed => &origin.path,
            _ => &self.attributes_path(id),
        };
        if !folder.known_writable {
            check_access(path, AccessFlags::W_OK | AccessFlags::X_OK)?;
            let metadata = fs::metadata(path)?;
            self.tree[id].handed_group = (metadata.mode() & S_ISGID != 0).then(|| metadata.gid());
            self.tree[id].known_writable = true;
        }
        Ok(())
    }

    /// Gives a new file the group of its folder, if that is set-group-ID. A new folder becomes so too.
    pub(super) fn inherit_group(&mut self, folder: NodeId, id: NodeId) {
        let Some(group) = self.tree[folder].handed_group else { return };
        let path = self.attributes_path(id);
        // Only a member may give a file to a group. The commit then leaves it to the real folder.
        if lchown(&path, None, Some(group)).is_ok() {
            self.tree[id].attributes_changed = true;
            if let Some(made) = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_dir) {
                let _ =
                    fs::set_permissions(path, fs::Permissions::from_mode(made.mode() | S_ISGID));
            }
        }
    }

    pub(super) fn check_removable(&mut self, folder: NodeId, id: NodeId) -> Result<()> {
        self.check_writable(folder)?;
        let real = |id: NodeId| self.tree[id].origin.as_ref().map(|origin| &origin.metadata);
        if let (Some(folder), Some(file)) = (real(folder), real(id))
            && folder.mode() & S_ISVTX != 0
            && ![0, folder.uid(), file.uid()].contains(&geteuid().as_raw())
        {
            return fail(EPERM);
        }
        Ok(())
    }

    fn check_not_mounted(&self, folder: NodeId, id: NodeId) -> Result<()> {
        let is_mounted =
            self.tree[id].is_folder() && self.tree[id].device != self.tree[folder].device;
        if is_mounted { fail(EBUSY) } else { Ok(()) }
    }

    /// The path of a direct target whose name may be changed.
    pub(super) fn own_path(&self, found: &Found) -> Result<std::path::PathBuf> {
        let path = found.direct_path();
        if path.starts_with("/sys")
            && path.parent().is_some_and(|p| check_access(p, AccessFlags::W_OK).is_ok())
        {
            return Err(Failure::Refused(format!("a change to {}", path.display())));
        }
        Ok(path)
    }

    /// Gives a missing name a new file, which the guest makes in the store under its own umask.
    pub(super) fn add(
        &mut self,
        guest: &mut dyn Guest,
        found: &Found,
        kind: u32,
        making: impl FnOnce(&mut dyn Guest, &Path) -> Result<Request>,
    ) -> Result<(NodeId, i64)> {
        let place = self.vacant_place(found, kind == S_IFDIR)?;
        self.check_writable(place.0)?;
        // A mirror may still have a name that somebody else has removed.
        self.report_removed(place);
        let mirrored = self.watches.mirrored(place).filter(|_| kind == S_IFREG);
        let path = self.next_path()?;
        let request = making(guest, mirrored.as_ref().unwrap_or(&path))?;
        let result =
            guest.make(request.number, &request.arguments).map_err(|failure| match failure {
                Failure::Errno(errno @ (ENOSPC | EDQUOT)) => {
                    Failure::of_store(std::io::Error::from_raw_os_error(errno))
                }
                other => other,
            })?;
        let id = self.tree.add_new(kind, self.tree[place.0].device, now(guest));
        self.tree[id].links = if kind == S_IFDIR { 2 } else { 0 };
        self.tree.replace(place, None, Some(id), now(guest));
        match mirrored {
            Some(path) => self.take_from_mirror(id, &path).map_err(Failure::of_store)?,
            None => self.report_added(place, id),
        }
        self.inherit_group(place.0, id);
        Ok((id, result))
    }

    pub(super) fn vacant_place<'f>(
        &self,
        found: &'f Found,
        for_folder: bool,
    ) -> Result<(NodeId, &'f std::ffi::OsStr)> {
        match found.place().filter(|_| found.target == Target::Missing) {
            None => fail(EEXIST),
            Some(_) if found.ends_in_slash && !for_folder => fail(ENOENT),
            Some(place) => Ok(place),
        }
    }

    /// `mkdir`, `mknod` and `symlink`, whose path is argument `index`.
    pub(super) fn create(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
        path: [u64; 2],
        index: usize,
        kind: u32,
    ) -> Result<Plan> {
        let found = self.find_argument(guest, path, Last::Name, 0)?;
        if let Target::Direct(_) = found.target {
            return request.with_path(guest, index, &self.own_path(&found)?)?.make(guest);
        }
        let kind = if kind == 0 { S_IFREG } else { kind };
        self.add(guest, &found, kind, |guest, path| request.with_path(guest, index, path))?;
        DONE
    }

    pub(super) fn remove(
        &mut self,
        guest: &mut dyn Guest,
        path: [u64; 2],
        flags: u64,
    ) -> Result<Plan> {
        let wants_folder = match flags as i32 {
            0 => false,
            AT_REMOVEDIR => true,
            _ => return fail(EINVAL),
        };
        let found = self.find_argument(guest, path, Last::Name, 0)?;
        let (id, place) = match (&found.target, found.place()) {
            _ if found.name == ".." && wants_folder => return fail(ENOTEMPTY),
            (Target::Direct(_), _) => {
                let path = guest.lend_path(&self.own_path(&found)?)?;
                return guest.make(SYS_unlinkat, &[CURRENT, path, flags]).map(Plan::Returns);
            }
            (Target::Missing, _) => return fail(ENOENT),
            (_, None) if !wants_folder => return fail(EISDIR),
            (_, None) => return fail(if found.name == "." { EINVAL } else { EBUSY }),
            (Target::Node(id), Some(place)) => (*id, place),
        };
        let is_folder = self.tree[id].is_folder();
        if found.ends_in_slash && !wants_folder {
            return fail(if is_folder { EISDIR } else { ENOTDIR });
        }
        self.check_removable(place.0, id)?;
        if is_folder != wants_folder {
            return fail(if is_folder { EISDIR } else { ENOTDIR });
        }
        self.check_not_mounted(place.0, id)?;
        if is_folder && !self.names(id)?.is_empty() {
            return fail(ENOTEMPTY);
        }
        self.tree.replace(place, Some(id), None, now(guest));
        self.release(id);
        self.report_removed(place);
        DONE
    }

    /// Notes that a node has lost a name for good.
    pub(super) fn release(&mut self, id: NodeId) {
        let path = self.attributes_path(id);
        // Its watchers hear of its end when its copy goes.
        let is_watched = self.watches.has(id) && !self.tree.exported.values().any(|it| *it == id);
        let node = &mut self.tree[id];
        node.used_as_data = true;
        if node.is_folder() {
            node.links = 0;
            self.end_mirror(id);
        } else if node.links == 0 && (node.origin.is_none() || is_watched) {
            node.left_store = fs::remove_file(path).is_ok();
        }
    }

    pub(super) fn link(
        &mut self,
        guest: &mut dyn Guest,
        from: [u64; 2],
        to: [u64; 2],
        flags: u64,
    ) -> Result<Plan> {
        if flags as i32 & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 {
            return fail(EINVAL);
        }
        let last = if flags as i32 & AT_SYMLINK_FOLLOW == 0 { Last::Keep } else { Last::Follow };
        let from = self.find_argument(guest, from, last, flags)?;
        if from.target == Target::Missing {
            return fail(ENOENT);
        }
        let to = self.find_argument(guest, to, Last::Name, 0)?;
        let (Target::Node(id), Target::Node(_) | Target::Missing) = (&from.target, &to.target)
        else {
            return self.link_temporary(&from, &to, now(guest)).and(DONE);
        };
        let place = self.vacant_place(&to, false)?;
        if self.device_of_names(&from) != self.tree[place.0].device {
            return fail(EXDEV);
        }
        self.check_writable(place.0)?;
        let node = &self.tree[*id];
        if node.is_folder() {
            return fail(EPERM);
        } else if node.left_store || node.origin.is_some() && node.links == 0 {
            return fail(ENOENT);
        }
        self.tree.pin(*id);
        let is_named = self.tree[*id].links > 0 && self.tree.is_in_place(*id);
        let first_name = self.tree[*id].place.clone().filter(|_| is_named);
        self.tree.replace(place, None, Some(*id), now(guest));
        let node = &mut self.tree[*id];
        (node.place, node.used_as_data) = (first_name.or(node.place.take()), true);
        self.report_added(place, *id);
        DONE
    }

    /// The device of a node's folder. On an overlay file system, a file's own may differ.
    pub(super) fn device_of_names(&self, found: &Found) -> u64 {
        let folder = found.folder.or(found.node().map(|id| self.tree.parent(id)));
        folder.map_or(0, |folder| self.tree[folder].device)
    }

    pub(super) fn rename(
        &mut self,
        guest: &mut dyn Guest,
        from: [u64; 2],
        to: [u64; 2],
        flags: u32,
    ) -> Result<Plan> {
        if ![0, RENAME_NOREPLACE, RENAME_EXCHANGE].contains(&flags) {
            return fail(EINVAL);
        }
        let from = self.find_argument(guest, from, Last::Name, 0)?;
        let to = self.find_argument(guest, to, Last::Name, 0)?;
        if [&from, &to].iter().any(|found| matches!(found.target, Target::Direct(_))) {
            return self.rename_temporary(guest, &from, &to, flags).and(DONE);
        }
        self.rename_nodes(&from, &to, flags, now(guest)).and(DONE)
    }

    pub(super) fn rename_nodes(
        &mut self,
        from: &Found,
        to: &Found,
        flags: u32,
        now: Time,
    ) -> Result<()> {
        let exchanges = flags == RENAME_EXCHANGE;
        let Some(source) = from.place() else { return fail(EBUSY) };
        let Some(destination) = to.place() else {
            return fail(if flags == RENAME_NOREPLACE { EEXIST } else { EBUSY });
        };
        if self.tree[source.0].device != self.tree[destination.0].device {
            return fail(EXDEV);
        }
        let (Some(id), old) = (from.node(), to.node()) else { return fail(ENOENT) };
        let folders = [Some(id), old].map(|id| id.filter(|id| self.tree[*id].is_folder()));
        let is_folder = |id: NodeId| folders.contains(&Some(id));
        match old {
            Some(_) if flags == RENAME_NOREPLACE => return fail(EEXIST),
            None if exchanges => return fail(ENOENT),
            Some(old) if exchanges && !is_folder(old) && to.ends_in_slash => return fail(ENOTDIR),
            _ if !is_folder(id) && (from.ends_in_slash || to.ends_in_slash && !exchanges) => {
                return fail(ENOTDIR);
            }
            _ if self.tree.is_within(destination.0, id) => return fail(EINVAL),
            Some(old) if self.tree.is_within(source.0, old) => {
                return fail(if exchanges { EINVAL } else { ENOTEMPTY });
            }
            Some(old) if old == id => return Ok(()),
            _ => {}
        }
        self.check_removable(source.0, id)?;
        match old {
            None => self.check_writable(destination.0)?,
            Some(old) => self.check_removable(destination.0, old)?,
        }
        if old.is_some_and(|old| !exchanges && is_folder(old) != is_folder(id)) {
            return fail(if is_folder(id) { ENOTDIR } else { EISDIR });
        }
        // A folder that moves has its `..` rewritten.
        for moved in [Some(id), old.filter(|_| exchanges)].into_iter().flatten() {
            if is_folder(moved) && source.0 != destination.0 {
                check_access(&self.attributes_path(moved), AccessFlags::W_OK)?;
            }
        }
        self.check_not_mounted(source.0, id)?;
        if let Some(old) = old {
            self.check_not_mounted(destination.0, old)?;
            if !exchanges && self.tree[old].is_folder() && !self.names(old)?.is_empty() {
                return fail(ENOTEMPTY);
            }
        }
        self.tree.replace(source, Some(id), old.filter(|_| exchanges), now);
        self.tree.replace(destination, old, Some(id), now);
        self.tree[id].used_as_data = true;
        self.report_moved(id, [Some(source), Some(destination)], old.filter(|_| exchanges));
        if let Some(old) = old.filter(|_| !exchanges) {
            self.release(old);
        }
        Ok(())
    }
}
