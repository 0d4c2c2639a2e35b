//! Lists a folder: its real names that remain, and then its new ones.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt};

use libc::*;
use rustc_hash::FxHashSet;

use super::calls::{Plan, Request};
use super::tree::NodeId;
use super::{Guest, Result, View, fail};

/// Every name that a folder has had. A descriptor's offset is an index, so none is ever taken out.
#[derive(Clone, Default)]
pub struct Listing {
    slots: Vec<Slot>,
    names: FxHashSet<OsString>,
}

#[derive(Clone)]
struct Slot {
    name: OsString,
    /// The inode and `d_type` that the real folder lists.
    real: Option<(u64, u8)>,
}

impl Listing {
    fn add(&mut self, name: &OsStr, real: Option<(u64, u8)>) {
        if self.names.insert(name.into()) {
            self.slots.push(Slot { name: name.into(), real });
        }
    }

    pub fn add_new(&mut self, name: &OsStr) {
        self.add(name, None);
    }
}

fn listed_type(kind: fs::FileType) -> u8 {
    let kinds = [
        (kind.is_file(), DT_REG),
        (kind.is_dir(), DT_DIR),
        (kind.is_symlink(), DT_LNK),
        (kind.is_fifo(), DT_FIFO),
        (kind.is_socket(), DT_SOCK),
        (kind.is_char_device(), DT_CHR),
    ];
    kinds.into_iter().find(|(is, _)| *is).map_or(DT_BLK, |(_, kind)| kind)
}

impl View {
    /// Brings a folder's listing up to date with the real folder, which others may change.
    fn survey(&mut self, id: NodeId) -> Result<()> {
        let folder = &mut self.tree[id];
        let listing = folder.listing.get_or_insert_default();
        listing.add_new(".".as_ref());
        listing.add_new("..".as_ref());
        if let Some(origin) = &folder.origin {
            let mut real = rustc_hash::FxHashMap::default();
            for entry in fs::read_dir(&origin.path)? {
                let entry = entry?;
                listing.add_new(&entry.file_name());
                let kind = entry.file_type().map_or(DT_UNKNOWN, listed_type);
                real.insert(entry.file_name(), (entry.ino(), kind));
            }
            listing.slots.iter_mut().for_each(|slot| slot.real = real.get(&slot.name).copied());
        }
        let unlisted = folder.entries.iter().filter(|(name, _)| !listing.names.contains(*name));
        let mut new: Vec<_> =
            unlisted.filter_map(|(name, entry)| Some((entry.now?, name))).collect();
        new.sort();
        new.into_iter().for_each(|(_, name)| listing.add_new(name));
        Ok(())
    }

    /// The slots of a folder from `start` on that are in use: index, name, inode and `d_type`.
    fn slots(&self, id: NodeId, start: usize) -> impl Iterator<Item = (usize, &OsStr, u64, u8)> {
        let folder = &self.tree[id];
        let slots = folder.listing.as_ref().and_then(|listing| listing.slots.get(start..));
        slots.unwrap_or_default().iter().zip(start..).filter_map(move |(slot, index)| {
            let describe = |id: NodeId| (self.tree[id].inode, (self.tree[id].kind >> 12) as u8);
            let (inode, kind) = match (index, folder.entries.get(&slot.name)) {
                (0, _) => describe(id),
                (1, _) => describe(self.tree.parent(id)),
                (_, Some(entry)) => describe(entry.now?),
                (_, None) => slot.real?,
            };
            Some((index, &*slot.name, inode, kind))
        })
    }

    /// The names in a folder, other than `.` and `..`.
    pub(super) fn names(&mut self, id: NodeId) -> Result<Vec<OsString>> {
        self.survey(id)?;
        Ok(self.slots(id, 2).map(|(_, name, ..)| name.into()).collect())
    }

    pub(super) fn list(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let [descriptor, buffer, room, ..] = request.arguments;
        let id = self.find_descriptor(guest, descriptor)?.node();
        let Some(id) = id.filter(|id| self.tree[*id].is_folder()) else {
            return Ok(Plan::Unchanged);
        };
        let start = guest.make(SYS_lseek, &[descriptor, 0, SEEK_CUR as u64])? as usize;
        if self.tree[id].links == 0 {
            return fail(ENOENT);
        }
        if start == 0 || self.tree[id].listing.is_none() {
            self.survey(id)?;
        }
        let (mut bytes, mut next) = (Vec::new(), start);
        for (index, name, inode, kind) in self.slots(id, start) {
            let len = (20 + name.len()).next_multiple_of(8);
            let end = bytes.len() + len;
            if end > room as u32 as usize {
                if bytes.is_empty() {
                    return fail(EINVAL);
                }
                break;
            }
            next = index + 1;
            bytes.extend([inode, next as u64].map(u64::to_le_bytes).as_flattened());
            bytes.extend((len as u16).to_le_bytes());
            // The older call has the type in a record's last byte.
            let is_old = request.number == SYS_getdents;
            bytes.extend((!is_old).then_some(kind));
            bytes.extend(name.as_bytes());
            bytes.resize(end, 0);
            bytes[end - 1] = if is_old { kind } else { 0 };
        }
        guest.put(buffer, &bytes)?;
        if next != start {
            guest.make(SYS_lseek, &[descriptor, next as u64, SEEK_SET as u64])?;
        }
        Ok(Plan::Returns(bytes.len() as i64))
    }
}
