//! Follows writes through descriptors, and moves descriptors from a real file to its private copy.
#![allow(non_upper_case_globals, reason = "libc's names for system calls")]

use std::fs;
use std::ops::Range;
use std::path::Path;

use libc::*;

use super::calls::{CURRENT, Plan, Request, Sequel};
use super::store::EVERYTHING;
use super::tree::NodeId;
use super::{Guest, Result, View};

impl View {
    /// Notes the bytes that a call may write to a private file, if it is such a call.
    pub(super) fn write(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let [a, b, c, d, e, _] = request.arguments;
        let descriptor = match request.number {
            SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_ftruncate
            | SYS_fallocate | SYS_sendfile => a,
            SYS_ioctl if [FICLONE, FICLONERANGE].contains(&(b as u32).into()) => a,
            SYS_copy_file_range | SYS_splice => c,
            SYS_mmap if d as i32 & (MAP_SHARED | MAP_ANONYMOUS) == MAP_SHARED => e,
            // It may lengthen any of the mappings.
            SYS_mremap => {
                let mapped = self.tree.nodes.iter_mut().filter(|node| node.mapped);
                mapped.for_each(|node| node.written.insert(EVERYTHING));
                return Ok(Plan::Unchanged);
            }
            _ => return Ok(Plan::Unchanged),
        };
        let id = self.find_descriptor(guest, descriptor)?.node();
        let Some(id) = id.filter(|id| self.tree[*id].filled && self.tree[*id].is_file()) else {
            return Ok(Plan::Unchanged);
        };
        if request.number != SYS_mmap {
            self.report_write(guest, descriptor, id);
        }
        // Only a big file is worth more than comparing all of it afterwards.
        let range = match request.number {
            _ if !self.tree[id].is_big() => EVERYTHING,
            _ => written_range(guest, request, descriptor)?,
        };
        let node = &mut self.tree[id];
        if !range.is_empty() && node.origin.is_some() {
            node.written.insert(range);
            node.mapped |= request.number == SYS_mmap;
        }
        let least_result = match request.number {
            SYS_mmap => return Ok(Plan::Unchanged),
            SYS_ftruncate | SYS_fallocate | SYS_ioctl => 0,
            _ => 1,
        };
        node.used_as_data |= least_result == 0;
        Ok(Plan::Becomes(request, Sequel::Wrote { id, least_result }))
    }

    /// A lock is taken on a private copy, so that jobs do not wait for each other's.
    pub(super) fn lock(&mut self, guest: &mut dyn Guest, descriptor: u64) -> Result<Plan> {
        match self.find_descriptor(guest, descriptor)?.node() {
            Some(id) if self.tree[id].is_file() || self.tree[id].is_folder() => {
                drop(self.fill(id, false)?)
            }
            _ => {}
        }
        Ok(Plan::Unchanged)
    }

    /// Moves a process's descriptors and shared mappings to the copies that have been made since
    /// it was last asked. Says whether it had any to move.
    pub fn catch_up(&mut self, guest: &mut dyn Guest) -> Result<bool> {
        if self.copies == 0 || self.caught_up.insert(guest.pid(), self.copies) == Some(self.copies)
        {
            return Ok(false);
        }
        self.reopen_all(guest)
    }

    /// The node of a real path whose contents are now private.
    fn copied(&mut self, real: &Path) -> Option<NodeId> {
        if !real.is_absolute() || real.starts_with(&self.store.root) {
            return None;
        }
        self.tree.real(real).ok().filter(|id| self.tree[*id].filled && !self.tree[*id].left_store)
    }

    fn reopen_all(&mut self, guest: &mut dyn Guest) -> Result<bool> {
        let mut stale = Vec::new();
        for entry in fs::read_dir(format!("/proc/{}/fd", guest.pid()))?.flatten() {
            let number = entry.file_name().to_str().and_then(|name| name.parse::<u64>().ok());
            let id = fs::read_link(entry.path()).ok().and_then(|path| self.copied(&path));
            stale.extend(number.zip(id));
        }
        let mut moved = false;
        while let Some((descriptor, id)) = stale.pop() {
            let (position, flags) = guest.position_and_flags(descriptor)?;
            if flags & O_PATH != 0 {
                continue;
            }
            // Duplicates share an offset, and must go on sharing one.
            let mut duplicates = vec![descriptor];
            guest.make(SYS_lseek, &[descriptor, position + 1, SEEK_SET as u64])?;
            let follows =
                |other| guest.position_and_flags(other).is_ok_and(|(at, _)| at == position + 1);
            let candidates: Vec<_> =
                stale.iter().filter(|other| other.1 == id && follows(other.0)).copied().collect();
            guest.make(SYS_lseek, &[descriptor, position, SEEK_SET as u64])?;
            for other in candidates {
                if guest.position_and_flags(other.0)?.0 == position {
                    duplicates.push(other.0);
                    stale.retain(|kept| *kept != other);
                }
            }
            self.with_copy(guest, id, flags, |guest, copy| {
                guest.make(SYS_lseek, &[copy, position, SEEK_SET as u64])?;
                for number in duplicates {
                    let closes = guest.position_and_flags(number)?.1 & O_CLOEXEC;
                    guest.make(SYS_dup3, &[copy, number, closes as u64])?;
                }
                Ok(())
            })?;
            moved = true;
        }
        Ok(self.remap_all(guest)? | moved)
    }

    fn remap_all(&mut self, guest: &mut dyn Guest) -> Result<bool> {
        let mut moved = false;
        let maps = fs::read(format!("/proc/{}/maps", guest.pid()))?;
        for line in String::from_utf8_lossy(&maps).lines() {
            let fields: Vec<_> = line.splitn(6, ' ').collect();
            let [range, "r--s", offset, _, _, path] = fields[..] else { continue };
            let Some(id) = self.copied(Path::new(path.trim_start())) else { continue };
            let number = |text| u64::from_str_radix(text, 16).unwrap_or(0);
            let (start, end) =
                range.split_once('-').map_or((0, 0), |(a, b)| (number(a), number(b)));
            self.with_copy(guest, id, O_RDONLY, |guest, copy| {
                let (protection, flags) = (PROT_READ as u64, (MAP_SHARED | MAP_FIXED) as u64);
                guest
                    .make(SYS_mmap, &[start, end - start, protection, flags, copy, number(offset)])
                    .map(drop)
            })?;
            moved = true;
        }
        Ok(moved)
    }

    /// Lends the guest a descriptor of a node's copy, whatever mode that has by now.
    fn with_copy(
        &mut self,
        guest: &mut dyn Guest,
        id: NodeId,
        flags: i32,
        work: impl FnOnce(&mut dyn Guest, u64) -> Result<()>,
    ) -> Result<()> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.contents_path(id);
        let (mode, address) = (fs::metadata(&path)?.permissions(), guest.lend_path(&path)?);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        let copy = guest.make(SYS_openat, &[CURRENT, address, flags as u64]);
        fs::set_permissions(&path, mode)?;
        let copy = copy? as u64;
        work(guest, copy).and(guest.make(SYS_close, &[copy]).map(drop))
    }
}

fn written_range(guest: &dyn Guest, request: Request, descriptor: u64) -> Result<Range<u64>> {
    let [_, b, c, d, e, f] = request.arguments;
    let (position, flags) = guest.position_and_flags(descriptor)?;
    let total = || -> Result<u64> {
        let lengths = (0..c.min(UIO_MAXIOV as u64)).map(|index| guest.words::<2>(b + 16 * index));
        lengths.into_iter().try_fold(0, |sum: u64, part| Ok(sum.saturating_add(part?[1])))
    };
    let (start, len) = match request.number {
        _ if flags & O_ACCMODE == O_RDONLY => (0, 0),
        SYS_write => (position, c),
        SYS_writev => (position, total()?),
        SYS_pwrite64 => (d, c),
        SYS_pwritev | SYS_pwritev2 => (if d as i64 == -1 { position } else { d }, total()?),
        SYS_ftruncate => (b, u64::MAX),
        SYS_fallocate if b as i32 & (FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE) == 0 => {
            (c, d)
        }
        SYS_sendfile => (position, d),
        SYS_copy_file_range | SYS_splice => {
            (if d == 0 { position } else { guest.words::<1>(d)?[0] }, e)
        }
        SYS_mmap => (f, b.saturating_add(crate::sys::abi::layout::PAGE)),
        _ => (0, u64::MAX),
    };
    Ok(start..start.saturating_add(len))
}
