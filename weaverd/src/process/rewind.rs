//! Snapshots, and the two ways back to one: restoring the dirty pages, or forking afresh.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashSet;

use super::boot::mappings;
use super::guards::MARKS;
use super::{Parked, Process};
use crate::error::{Error, Result};
use crate::sys::abi::layout::*;
use crate::sys::abi::{command, reason};
use crate::sys::{Event, Tracee};

/// Past this, copying pages back is no quicker than a fork.
const MOST_DIRTY_PAGES: usize = 4096;
/// Past this, finding the dirty pages is no quicker than a fork.
const MOST_SCANNED_BYTES: u64 = 4 << 30;

/// A stopped process that holds a snapshot's memory and descriptors.
pub struct Zygote {
    pub(super) tracee: Tracee,
    protections: RangeMap<u64, i32>,
    traps_counter: bool,
}

impl Drop for Zygote {
    fn drop(&mut self) {
        self.tracee.destroy();
    }
}

/// What is known of the running process's pages.
#[derive(Default)]
pub struct Pages {
    /// The real protections of the subject's own mappings. They outlive a rewind, so that an
    /// execution that maps what the last one did needs no system call.
    protections: RangeMap<u64, i32>,
    /// Everything outside the heap that may have been written since the fork.
    writable: RangeSet<u64>,
    /// Whether `writable` includes what was mapped before the fork.
    surveyed: bool,
    dirty: FxHashSet<u64>,
    overflowed: bool,
    threads: usize,
}

impl Pages {
    /// What a fork of the process starts with.
    pub(super) fn inherited(&self) -> Pages {
        Pages { protections: self.protections.clone(), ..Pages::default() }
    }
}

impl Process {
    /// Freezes the process as a snapshot, and carries on in a fork of it.
    pub fn snapshot(&mut self) -> Result<Rc<Zygote>> {
        self.command(command::NOTHING)?;
        self.halt()?;
        let protections = self.pages.protections.clone();
        let zygote =
            Rc::new(Zygote { tracee: self.tracee, protections, traps_counter: self.traps_counter });
        self.alive = false;
        self.fork_from(&zygote)?;
        Ok(zygote)
    }

    /// Returns memory to `zygote`'s. `threads` is how many the last execution had.
    pub fn restore(&mut self, zygote: &Rc<Zygote>, threads: usize) -> Result<()> {
        self.arrived.clear();
        if !self.can_rewind_to(zygote) {
            return self.fork_from(zygote);
        }
        self.save_contexts()?;
        self.pages.threads = self.pages.threads.max(threads);
        // The next command does it, which saves a stop.
        self.shared.control_mut().rewind = true;
        Ok(())
    }

    /// Whether [`Process::restore`] would keep the process, and so its descriptors.
    pub fn can_rewind_to(&self, zygote: &Rc<Zygote>) -> bool {
        let same = self.origin.as_ref().is_some_and(|origin| Rc::ptr_eq(origin, zygote));
        same && !self.tainted && !self.pages.overflowed
    }

    fn fork_from(&mut self, zygote: &Rc<Zygote>) -> Result<()> {
        self.destroy();
        let control = self.shared.control_mut();
        let interrupted_call = control.arguments;
        (control.rewind, control.dirty_pages, control.faults) = (false, 0, 0);
        (self.tracee, self.parked) = (zygote.tracee, Parked::Elsewhere);
        // As weaverd's own child, the fork is reaped by weaverd.
        self.set_arguments(libc::SYS_clone as u64, &[(libc::CLONE_PARENT | libc::SIGCHLD) as u64]);
        let fork = self.fork()?.map_err(|errno| nix::Error::from_raw(-errno as i32))?;
        let finished = self.run_to_stop(false).and_then(|_| self.halt());
        (self.tracee, self.alive, self.parked, self.tainted) =
            (fork, true, Parked::Elsewhere, false);
        finished?;
        self.shared.control_mut().arguments = interrupted_call;
        self.watchdog.follow(Some(fork.pid()));
        self.traps_counter = zygote.traps_counter;
        self.shared.control_mut().settled.forget(0, u64::MAX);
        self.pages = Pages { protections: zygote.protections.clone(), ..Pages::default() };
        self.origin = Some(zygote.clone());
        Ok(())
    }

    /// Starts the fork or clone in the arguments. Returns the stopped child, with the parent still
    /// inside the call, or the call's error.
    pub(super) fn fork(&mut self) -> Result<Result<Tracee, i64>> {
        self.halt()?;
        self.prepare(command::SYSCALL)?;
        loop {
            self.tracee.resume(0)?;
            match self.tracee.wait()? {
                Event::Forked => {
                    let child = self.tracee.event_subject()?;
                    child.wait()?;
                    return Ok(Ok(child));
                }
                _ if self.shared.control().reason == reason::DONE => {
                    return Ok(Err(self.shared.control().result));
                }
                Event::Signal(_) => self.arrived.push(self.tracee.signal_info()?),
                _ => return Err(self.died(libc::SIGKILL)),
            }
        }
    }

    /// Lists the pages that the agent found missing from the rewind, or else forks afresh.
    pub(super) fn recover_rewind(&mut self) -> Result<()> {
        if self.find_dirty_pages().is_ok() && !self.pages.overflowed {
            self.shared.control_mut().faults = u64::MAX;
            return Ok(());
        }
        let zygote = self.origin.clone().ok_or(Error::Unrestartable)?;
        self.fork_from(&zygote)?;
        let thread = self.shared.control().thread as usize;
        Ok(self.tracee.set_fs_base(self.shared.context(thread).registers.fs_base)?)
    }

    pub(super) fn note_dirty(&mut self, page: u64) {
        let Some(zygote) = &self.origin else { return };
        let index = self.pages.dirty.len() as u64;
        if self.pages.dirty.contains(&page) {
            return;
        }
        let protection = self.pages.protections.get(&page);
        if index as usize == MOST_DIRTY_PAGES
            || protection.is_some_and(|p| p & libc::PROT_WRITE == 0)
        {
            self.pages.overflowed = true;
            return;
        }
        self.pages.dirty.insert(page);
        let copy = self.shared.bytes(PRISTINE + index * PAGE, PAGE as usize);
        // What the snapshot had not mapped yet starts as zeroes.
        if zygote.tracee.read(page, copy) == 0 {
            copy.fill(0);
        }
        self.shared.write(DIRTY_LIST + index * 8, &page.to_le_bytes());
        self.shared.control_mut().dirty_pages = index + 1;
    }

    fn find_dirty_pages(&mut self) -> Result<()> {
        for page in self.written_pages(self.pages.threads)? {
            self.note_dirty(page);
        }
        Ok(())
    }

    /// The pages that no longer are the snapshot's: those that this process alone maps.
    fn written_pages(&mut self, threads: usize) -> Result<Vec<u64>> {
        const EXCLUSIVE: u64 = 1 << 56;
        const FILE: u64 = 1 << 61;
        const SWAPPED: u64 = 1 << 62;
        if !std::mem::replace(&mut self.pages.surveyed, true) {
            let is_heap = |range: &Range<u64>| range.start == HEAP || range.start == FREED_BITS;
            let writable = mappings(self.tracee)?.into_iter().filter(|m| m.private_and_writable);
            self.pages.writable.extend(writable.map(|m| m.range).filter(|range| !is_heap(range)));
        }
        let mut used = [0; 8];
        self.tracee.read(HEAP, &mut used);
        let heap = [
            HEAP..HEAP + PAGE + threads as u64 * THREAD_HEAP_BYTES,
            COMMON_HEAP..COMMON_HEAP + u64::from_le_bytes(used).min(HEAP_END - COMMON_HEAP),
        ];
        let bits = heap
            .clone()
            .map(|r| FREED_BITS + (r.start - HEAP) / 128..FREED_BITS + (r.end - HEAP) / 128 + 1);
        let ranges: Vec<_> = self.pages.writable.iter().cloned().chain(heap).chain(bits).collect();
        if ranges.iter().map(|range| range.end - range.start).sum::<u64>() > MOST_SCANNED_BYTES {
            return Err(Error::Limit("4 GiB of writable mappings"));
        }
        let pagemap = File::open(self.tracee.proc_path("pagemap"))?;
        let (mut written, mut entries) = (Vec::new(), Vec::new());
        for range in ranges {
            let pages = range.start / PAGE..range.end.div_ceil(PAGE);
            entries.resize((pages.end - pages.start) as usize, [0; 8]);
            pagemap.read_exact_at(entries.as_flattened_mut(), pages.start * 8)?;
            for (page, entry) in pages.zip(entries.iter().copied().map(u64::from_le_bytes)) {
                if entry & (EXCLUSIVE | FILE) == EXCLUSIVE || entry & SWAPPED != 0 {
                    written.push(page * PAGE);
                }
            }
        }
        Ok(written)
    }

    /// A hash of all that was written since the snapshot, but for the `ignored` ranges. `None` if
    /// that is too much to read.
    pub fn digest(&mut self, threads: usize, ignored: &[Range<u64>]) -> Option<u64> {
        let pages = self
            .written_pages(threads)
            .ok()
            .filter(|pages| pages.len() <= 16 * MOST_DIRTY_PAGES)?;
        let (mut hasher, mut bytes) = (rustc_hash::FxHasher::default(), [0; PAGE as usize]);
        // The agent's pages say only whose turn it is and what is in quarantine.
        for page in pages.into_iter().filter(|page| !(AGENT..AGENT_END).contains(page)) {
            self.tracee.read(page, &mut bytes);
            for range in ignored {
                let offset = |address: u64| (address.clamp(page, page + PAGE) - page) as usize;
                bytes[offset(range.start)..offset(range.end)].fill(0);
            }
            (page, &bytes).hash(&mut hasher);
        }
        Some(hasher.finish())
    }

    /// The real protection of one of the subject's own pages.
    pub fn protection(&self, address: u64) -> i32 {
        self.pages.protections.get(&address).copied().unwrap_or(libc::PROT_NONE)
    }

    /// Gives part of the subject's own mappings a protection, unless it has it already.
    pub fn protect(&mut self, range: Range<u64>, protection: i32) -> Result<()> {
        let known = &self.pages.protections;
        let holds = known.overlapping(&range).all(|(_, p)| *p == protection)
            && (protection == libc::PROT_NONE || known.gaps(&range).next().is_none());
        if range.is_empty() || holds {
            return Ok(());
        }
        self.require(
            libc::SYS_mprotect,
            &[range.start, range.end - range.start, (protection & !MARKS) as u64],
        )?;
        if protection & libc::PROT_WRITE == 0 {
            self.tainted |= self.pages.dirty.iter().any(|page| range.contains(page));
        }
        self.note_protection(range, protection);
        Ok(())
    }

    /// Records the protection that a real `mmap` gave.
    pub fn note_protection(&mut self, range: Range<u64>, protection: i32) {
        if protection & libc::PROT_WRITE != 0 {
            self.pages.writable.insert(range.clone());
        }
        self.shared.control_mut().settled.forget(range.start, range.end);
        self.pages.protections.insert(range, protection);
    }
}
