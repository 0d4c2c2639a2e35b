//! Reading and setting modes, owners, times and extended attributes; and paths that a call returns.
#![allow(non_upper_case_globals, reason = "libc's names for system calls")]

use std::fs;
use std::mem::offset_of;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use libc::*;
use nix::unistd::{AccessFlags, geteuid};

use super::calls::{CURRENT, Plan, Request};
use super::resolve::{Found, Last, Target, is_kernel_link};
use super::store::check_access;
use super::tree::{NodeId, Time};
use super::{Guest, Result, View, fail};

pub fn now(guest: &dyn Guest) -> Time {
    [guest.now().as_secs() as i64, guest.now().subsec_nanos().into()]
}

impl View {
    /// `stat`, or `statx` if there is a `mask`.
    pub(super) fn status(
        &mut self,
        guest: &mut dyn Guest,
        found: Found,
        buffer: u64,
        mask: Option<u64>,
    ) -> Result<Plan> {
        let is_changed = |id| self.tree[id].stored.is_some() || self.tree[id].times[2].is_some();
        let path = match found.target {
            Target::Missing => return fail(ENOENT),
            Target::Node(id) if is_changed(id) || found.diverted => {
                self.reachable(&found, self.contents_path(id))
            }
            Target::Direct(_) if found.diverted => found.direct_path(),
            _ => return Ok(Plan::Unchanged),
        };
        let flags = if found.link.as_ref() == Some(&path) { 0 } else { AT_SYMLINK_NOFOLLOW as u64 };
        let path = guest.lend_path(&path)?;
        match mask {
            Some(mask) => guest.make(SYS_statx, &[CURRENT, path, flags, mask, buffer]),
            None => guest.make(SYS_newfstatat, &[CURRENT, path, buffer, flags]),
        }?;
        if let Some(id) = found.node().filter(|id| is_changed(*id)) {
            let len = if mask.is_some() { size_of::<statx>() } else { size_of::<stat>() };
            let mut bytes = guest.bytes(buffer, len)?;
            self.correct_status(id, &mut bytes, mask.is_some())?;
            guest.put(buffer, &bytes)?;
        }
        Ok(Plan::Returns(0))
    }

    /// Makes what the kernel says of a node's contents describe the node.
    fn correct_status(&self, id: NodeId, bytes: &mut [u8], extended: bool) -> Result<()> {
        let node = &self.tree[id];
        let mut set = |offset: usize, len: usize, value: u64| {
            bytes[offset..offset + len].copy_from_slice(&value.to_le_bytes()[..len]);
        };
        macro_rules! field {
            ($plain:ident, $extended:ident) => {
                if extended { offset_of!(statx, $extended) } else { offset_of!(stat, $plain) }
            };
        }
        set(field!(st_ino, stx_ino), 8, node.inode);
        set(field!(st_nlink, stx_nlink), 4, node.links);
        if extended {
            set(offset_of!(statx, stx_dev_major), 4, major(node.device).into());
            set(offset_of!(statx, stx_dev_minor), 4, minor(node.device).into());
        } else {
            set(offset_of!(stat, st_dev), 8, node.device);
        }
        let mut times = node.times;
        if let Some(real) = node.origin.as_ref().map(|origin| &origin.metadata) {
            let changed = (node.attributes_changed && !node.left_store)
                .then(|| fs::symlink_metadata(self.attributes_path(id)));
            let changed = changed.transpose()?;
            let current = changed.as_ref().unwrap_or(real);
            set(field!(st_mode, stx_mode), 2, current.mode().into());
            set(field!(st_uid, stx_uid), 4, current.uid().into());
            set(field!(st_gid, stx_gid), 4, current.gid().into());
            times[0].get_or_insert([real.atime(), real.atime_nsec()]);
            times[1].get_or_insert([real.mtime(), real.mtime_nsec()]);
            times[2].get_or_insert([real.ctime(), real.ctime_nsec()]);
        }
        let offsets =
            [field!(st_atime, stx_atime), field!(st_mtime, stx_mtime), field!(st_ctime, stx_ctime)];
        for (offset, [seconds, nanos]) in offsets.into_iter().zip(times.into_iter().flatten()) {
            set(offset, 8, seconds as u64);
            set(offset + 8, 4, nanos as u64);
        }
        Ok(())
    }

    pub(super) fn set_by_path(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
        index: usize,
        flags: u64,
    ) -> Result<Plan> {
        let found = self.find_in(guest, request, index, flags)?;
        match found.target {
            Target::Missing => fail(ENOENT),
            Target::Direct(_) if !found.diverted => Ok(Plan::Unchanged),
            Target::Direct(_) => request.with_path(guest, index, &found.direct_path())?.make(guest),
            Target::Node(id) => self.set(guest, request, &found, id, index),
        }
    }

    pub(super) fn set_by_descriptor(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
    ) -> Result<Plan> {
        let found = self.find_descriptor(guest, request.arguments[0])?;
        let Some(id) = found.node() else { return Ok(Plan::Unchanged) };
        if guest.position_and_flags(request.arguments[0])?.1 & O_PATH != 0 {
            return fail(EBADF);
        }
        let (number, index) = match request.number {
            SYS_fchmod => (SYS_chmod, 0),
            SYS_fchown => (SYS_chown, 0),
            SYS_fsetxattr => (SYS_setxattr, 0),
            SYS_fremovexattr => (SYS_removexattr, 0),
            times => (times, 1),
        };
        self.set(guest, Request { number, ..request }, &found, id, index)
    }

    fn is_owner(&self, id: NodeId) -> bool {
        let owner = self.tree[id].origin.as_ref().map(|origin| origin.metadata.uid());
        owner.is_none_or(|owner| geteuid().is_root() || geteuid().as_raw() == owner)
    }

    /// Makes a call whose path is argument `index` on a node's file in the store.
    fn set(
        &mut self,
        guest: &mut dyn Guest,
        request: Request,
        found: &Found,
        id: NodeId,
        index: usize,
    ) -> Result<Plan> {
        if let Some(origin) = &self.tree[id].origin
            && check_access(&origin.path, AccessFlags::W_OK) == Err(nix::Error::EROFS)
        {
            return fail(EROFS);
        }
        match request.number {
            SYS_utime | SYS_utimes | SYS_futimesat | SYS_utimensat => {
                return self.set_times(guest, id, request.number, request.arguments[index + 1]);
            }
            _ if self.is_owner(id) => {}
            SYS_setxattr | SYS_lsetxattr | SYS_removexattr | SYS_lremovexattr => {
                check_access(&self.contents_path(id), AccessFlags::W_OK)?
            }
            _ => return fail(EPERM),
        }
        // A device or FIFO stays the real one, so its attributes cannot be private.
        let node = &self.tree[id];
        if node.origin.is_some() && matches!(node.kind, S_IFCHR | S_IFBLK) {
            let path = self.tree.path(id);
            if path.starts_with("/dev/pts") {
                return Ok(Plan::Unchanged);
            }
            return Err(super::Failure::Refused(format!(
                "a change to the device {}",
                path.display()
            )));
        }
        let path = self.stand_in(id)?;
        let mirrored = self.link_in_mirror(id);
        let path = mirrored.clone().unwrap_or_else(|| self.reachable(found, path));
        let plan = request.with_path(guest, index, &path)?.make(guest)?;
        // The kernel has told those who watch a file's copy or its link.
        if !self.tree[id].is_file() || mirrored.is_none() && self.mirrored_name(id).is_some() {
            self.report_attributes(id);
        }
        self.tree[id].known_writable = false;
        (self.tree[id].attributes_changed, self.tree[id].times[2]) = (true, Some(now(guest)));
        Ok(plan)
    }

    fn set_times(
        &mut self,
        guest: &mut dyn Guest,
        id: NodeId,
        number: c_long,
        address: u64,
    ) -> Result<Plan> {
        let signed = |words: [u64; 4]| words.map(|word| word as i64);
        let [a, b, c, d] = match number {
            _ if address == 0 => [0, UTIME_NOW, 0, UTIME_NOW],
            SYS_utime => guest.words(address).map(|[a, m]| signed([a, 0, m, 0]))?,
            SYS_utimensat => signed(guest.words(address)?),
            _ => {
                let [a, b, c, d] = signed(guest.words(address)?);
                [a, b.saturating_mul(1000), c, d.saturating_mul(1000)]
            }
        };
        let is_valid = |nanos| matches!(nanos, 0..1_000_000_000 | UTIME_NOW | UTIME_OMIT);
        match (b, d) {
            _ if !is_valid(b) || !is_valid(d) => return fail(EINVAL),
            (UTIME_OMIT, UTIME_OMIT) => return Ok(Plan::Returns(0)),
            _ if self.is_owner(id) => {}
            (UTIME_NOW, UTIME_NOW) => check_access(&self.contents_path(id), AccessFlags::W_OK)?,
            _ => return fail(EPERM),
        }
        self.tree.pin(id);
        self.tree.changed = true;
        let node = &mut self.tree[id];
        for (which, time) in [[a, b], [c, d]].into_iter().enumerate() {
            if time[1] != UTIME_OMIT {
                node.times_chosen[which] = time[1] != UTIME_NOW;
                node.times[which] = Some(if time[1] == UTIME_NOW { now(guest) } else { time });
            }
        }
        (node.times[2], node.used_as_data) = (Some(now(guest)), true);
        self.report_attributes(id);
        Ok(Plan::Returns(0))
    }

    pub(super) fn read_link(
        &mut self,
        guest: &mut dyn Guest,
        path: [u64; 2],
        buffer: u64,
        room: u64,
    ) -> Result<Plan> {
        if room as i32 <= 0 {
            return fail(EINVAL);
        }
        let may_be_empty = if path[0] == CURRENT { 0 } else { AT_EMPTY_PATH as u64 };
        let found = self.find_argument(guest, path, Last::Keep, may_be_empty)?;
        let text = match &found.target {
            Target::Missing => return fail(ENOENT),
            Target::Node(id) => fs::read_link(self.contents_path(*id))?.into_os_string(),
            Target::Direct(link) if is_kernel_link(link) => match self.behind_link(link) {
                Ok(Target::Node(id)) => {
                    let mut text = self.tree.path(id).into_os_string();
                    if !self.tree.is_in_place(id) || self.tree[id].links == 0 {
                        text.push(" (deleted)");
                    }
                    text
                }
                _ => return Ok(Plan::Unchanged),
            },
            Target::Direct(_) if found.diverted => fs::read_link(found.direct_path())?.into(),
            Target::Direct(_) => return Ok(Plan::Unchanged),
        };
        let mut text = text.into_vec();
        text.truncate(room as u32 as usize);
        guest.put(buffer, &text).map(|()| Plan::Returns(text.len() as i64))
    }

    pub(super) fn current_folder(
        &mut self,
        guest: &mut dyn Guest,
        buffer: u64,
        room: u64,
    ) -> Result<Plan> {
        let Some(id) = self.find_descriptor(guest, CURRENT)?.node() else {
            return Ok(Plan::Unchanged);
        };
        let mut text = self.tree.path(id).into_os_string().into_vec();
        text.push(0);
        if self.tree[id].links == 0 {
            return fail(ENOENT);
        } else if text.len() as u64 > room {
            return fail(ERANGE);
        }
        guest.put(buffer, &text).map(|()| Plan::Returns(text.len() as i64))
    }
}
