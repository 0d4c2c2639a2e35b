//! Snapshots, and the two ways back to one: restoring the dirty pages, or forking afresh.

mod checks;

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashSet;

pub use self::checks::Finding;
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

/// A count of faults that no process has, so that the first rewind looks for dirty pages.
const UNCOUNTED: u64 = u64::MAX - 1;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// A stopped process that holds a snapshot's memory and descriptors.
pub struct Zygote {
    pub(super) tracee: Tracee,
    protections: RangeMap<u64, i32>,
    has_patched_code: bool,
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
    /// Whether a dirty page may have lost its write permission.
    has_locked: bool,
    /// Whether the subject has made the code of one of its files writable.
    pub(super) has_patched_code: bool,
    /// How many writes to guarded pages have been stepped over.
    pub(super) writes_to_code: u32,
    /// Whether rewinding would be slower than a fork, or cannot be trusted.
    overflowed: bool,
    threads: usize,
}

impl Pages {
    /// What a fork of the process starts with.
    pub(super) fn inherited(&self) -> Pages {
        let (protections, has_patched_code) = (self.protections.clone(), self.has_patched_code);
        Pages { protections, has_patched_code, ..Pages::default() }
    }
}

impl Process {
    /// Freezes the process as a snapshot, and carries on in a fork of it.
    pub fn snapshot(&mut self) -> Result<Rc<Zygote>> {
        self.command(command::NOTHING)?;
        self.halt()?;
        let protections = self.pages.protections.clone();
        let (has_patched_code, traps_counter) = (self.pages.has_patched_code, self.traps_counter);
        let zygote =
            Rc::new(Zygote { tracee: self.tracee, protections, has_patched_code, traps_counter });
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
        self.unseal_heap()?;
        self.unlock_dirty_pages()?;
        self.pages.threads = self.pages.threads.max(threads);
        // The next command does it, which saves a stop.
        self.shared.control_mut().rewind = true;
        Ok(())
    }

    /// Whether [`Process::restore`] would keep the process, and so its descriptors.
    pub fn can_rewind_to(&self, zygote: &Rc<Zygote>) -> bool {
        let same = self.origin.as_ref().is_some_and(|origin| Rc::ptr_eq(origin, zygote));
        // Some sandboxes count no faults, and the agent could then not notice a new dirty page.
        same && !self.is_reference
            && !self.tainted
            && !self.pages.overflowed
            && self.shared.control().faults != 0
    }

    /// Takes from the agent the range of the heap in which it has made freed blocks inaccessible.
    fn take_sealed_heap(&mut self) -> Range<u64> {
        let bytes = self.shared.bytes(SEALED_HEAP, 16).as_chunks_mut().0;
        let [start, end] = [0, 1].map(|at| u64::from_le_bytes(std::mem::take(&mut bytes[at])));
        start..end
    }

    /// Whether a fault at this address of the heap is on a freed block.
    pub fn is_sealed(&self, address: u64) -> bool {
        let [start, end] = self.read_words(SEALED_HEAP).unwrap_or_default();
        (start..end).contains(&address) && !self.pages.protections.contains_key(&address)
    }

    fn unseal_heap(&mut self) -> Result<()> {
        let sealed = self.take_sealed_heap();
        if sealed.is_empty() {
            return Ok(());
        }
        // Pages whose protection the subject has set are in blocks that it still uses.
        for gap in self.pages.protections.gaps(&sealed).collect::<Vec<_>>() {
            self.require(libc::SYS_mprotect, &[gap.start, gap.end - gap.start, READ_WRITE as u64])?;
        }
        Ok(())
    }

    /// Lets the agent write every dirty page. Those that it could not are in mappings newer than
    /// the snapshot, and the next execution gives them their protection when it maps them.
    fn unlock_dirty_pages(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.pages.has_locked) {
            return Ok(());
        }
        for page in self.pages.dirty.iter().copied().collect::<Vec<_>>() {
            let known = self.pages.protections.get_key_value(&page);
            if known.is_some_and(|(_, protection)| protection & libc::PROT_WRITE == 0) {
                let pages = (page..).step_by(PAGE as usize);
                let run = pages.take_while(|page| self.pages.dirty.contains(page)).count() as u64;
                self.protect(page..page + run * PAGE, READ_WRITE)?;
            }
        }
        Ok(())
    }

    fn fork_from(&mut self, zygote: &Rc<Zygote>) -> Result<()> {
        self.destroy();
        self.take_sealed_heap();
        let control = self.shared.control_mut();
        let interrupted_call = control.arguments;
        (control.rewind, control.dirty_pages, control.faults) = (false, 0, UNCOUNTED);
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
        let (protections, has_patched_code) = (zygote.protections.clone(), zygote.has_patched_code);
        self.pages = Pages { protections, has_patched_code, ..Pages::default() };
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
            let control = self.shared.control_mut();
            let interrupted_call = control.arguments;
            control.rewind = false;
            self.unlock_dirty_pages()?;
            let control = self.shared.control_mut();
            (control.arguments, control.rewind, control.faults) =
                (interrupted_call, true, u64::MAX);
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
        if index as usize == MOST_DIRTY_PAGES {
            self.pages.overflowed = true;
            return;
        }
        let protection = self.pages.protections.get(&page);
        self.pages.has_locked |= protection.is_some_and(|p| p & libc::PROT_WRITE == 0);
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
        let written = self.written_pages(self.pages.threads)?;
        // Every execution writes some page, so a kernel that lists none cannot tell.
        self.pages.overflowed |= written.is_empty();
        written.into_iter().for_each(|page| self.note_dirty(page));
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

    /// A hash of the `shared` mappings and all that was written since the snapshot, but for the
    /// `ignored` ranges. `None` if that is too much to read.
    pub fn digest(
        &mut self,
        threads: usize,
        shared: &[Range<u64>],
        ignored: &[Range<u64>],
    ) -> Option<u64> {
        const MOST_PAGES: usize = 16 * MOST_DIRTY_PAGES;
        let mut pages = self.written_pages(threads).ok()?;
        let shared = shared.iter().flat_map(|range| range.clone().step_by(PAGE as usize));
        let is_writable = |page: &u64| self.protection(*page) & libc::PROT_WRITE != 0;
        pages.extend(shared.take(MOST_PAGES).filter(is_writable));
        if pages.len() >= MOST_PAGES {
            return None;
        }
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

    pub fn main_stack_bottom(&self) -> u64 {
        let mut below = self.pages.protections.overlapping(MAIN_STACK_FLOOR..MAIN_STACK_TOP);
        below.next().map_or(MAIN_STACK_TOP, |(range, _)| range.start)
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
        self.pages.has_locked |= protection & libc::PROT_WRITE == 0;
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

    /// Gives part of the reserve back to the kernel, with whatever was mapped there.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        self.tainted = true;
        let len = range.end - range.start;
        self.require(libc::SYS_mmap, &[range.start, len, 0, flags as u64, u64::MAX, 0])?;
        self.pages.writable.remove(range.clone());
        self.note_protection(range, libc::PROT_NONE);
        Ok(())
    }
}
