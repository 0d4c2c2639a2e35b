//! Memory mappings. Anonymous ones come from a reserve and mostly need no real call, so that an
//! execution that starts threads can still be rewound in place.

mod heap;
mod modules;

use std::ops::Range;

use libc::*;

use super::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::sys::abi::layout::*;
use crate::sys::abi::quick_calls::LARGEST_SIGNAL_STACK;
use crate::sys::abi::reserve::Reserve;

/// How much unmapped memory the kernel may go on holding.
const MOST_UNRELEASED: u64 = 64 << 20;
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;
const END_OF_ADDRESSES: u64 = 1 << 47;
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
/// The advice that changes what a later access finds.
const DESTRUCTIVE_ADVICE: [i32; 5] =
    [MADV_DONTNEED, MADV_REMOVE, MADV_DONTNEED_LOCKED, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE];

fn pages(address: u64, len: u64) -> Range<u64> {
    address..address.saturating_add(len.min(1 << 48).next_multiple_of(PAGE))
}

fn is_reserved(address: u64) -> bool {
    (MAPPINGS..MAPPINGS_END).contains(&address)
}

impl Machine {
    pub(super) fn memory_call(&mut self, mut call: Call) -> Result<Done> {
        if matches!(call.number, SYS_mlock | SYS_munlock) {
            let offset = call.arguments[0] % PAGE;
            call.arguments[0] -= offset;
            call.arguments[1] = call.arguments[1].saturating_add(offset);
        }
        let [address, len, third, fourth, ..] = call.arguments;
        let range = pages(address, len);
        let is_valid = !range.is_empty() && address % PAGE == 0 && range.end <= END_OF_ADDRESSES;
        // This is how newer glibc guards a thread's stack, which must not cost a fork.
        if is_valid
            && (call.number, third as i32) == (SYS_madvise, MADV_GUARD_INSTALL)
            && self.is_muted(call.thread)
            && self.is_new(&range)
        {
            self.undecided.remove(&range.start);
            return self.process.protect(range, PROT_NONE).map(|()| Done::Returns(0));
        }
        let changes_memory = match call.number {
            SYS_mmap => fourth as i32 & MAP_FIXED != 0,
            SYS_madvise => DESTRUCTIVE_ADVICE.contains(&(third as i32)),
            SYS_mprotect => !self.context(call.thread).attributes.sets_up_stack(address),
            number => matches!(number, SYS_munmap | SYS_mremap),
        };
        if is_valid && changes_memory && self.take_step_first(call, Some(&range)) {
            return Ok(Done::Jumped);
        }
        match call.number {
            SYS_brk => self.move_break(address),
            SYS_mmap if len > 0 && call.arguments[5].is_multiple_of(PAGE) => self.map(call),
            SYS_mremap if address % PAGE == 0 => self.remap(call),
            // The kernel says what is wrong.
            _ if !is_valid || call.number == SYS_mmap => self.pass(call).map(Done::Returns),
            SYS_munmap if self.is_muted(call.thread) && is_reserved(address) => {
                // libc trims its cache of stacks, which it would be free to keep.
                self.note_unmapped(range.clone());
                self.release_if_much(range).map(|()| Done::Returns(0))
            }
            SYS_munmap => self.unmap(range).map(Done::Returns),
            SYS_mprotect => self.change_protection(call, range),
            SYS_madvise => self.advise(call, range),
            _ => {
                self.process.tainted |= matches!(call.number, SYS_mlock | SYS_munlock);
                let result = self.pass(call)?;
                self.unless_in_hole(&range, result)
            }
        }
    }

    fn pass_tainting(&mut self, call: Call) -> Result<i64> {
        self.process.tainted = true;
        self.pass(call)
    }

    fn reserve(&self) -> &Reserve {
        &self.process.shared.control().reserve
    }

    pub(in crate::engine) fn first_hole(&self, range: &Range<u64>) -> Option<u64> {
        self.state.world.mappings.first_hole(range, self.reserve())
    }

    fn is_free(&self, range: &Range<u64>) -> bool {
        self.state.world.mappings.is_free(range, self.reserve())
    }

    /// Whether `range` is private memory that this execution has mapped, so that a rewind need not
    /// undo what happens to it. Any other kind of mapping has tainted the process.
    fn is_new(&self, range: &Range<u64>) -> bool {
        let in_snapshot = &self.state.world.mappings.in_snapshot;
        let ends = [range.start, range.end - 1];
        !self.process.tainted && ends.iter().all(|end| self.reserve().is_newer(in_snapshot, *end))
    }

    /// An address in the reserve that has never been used.
    fn fresh_address(&mut self, len: u64, is_library: bool) -> Option<u64> {
        loop {
            let reserve = &mut self.process.shared.control_mut().reserve;
            let start = reserve.place(pages(0, len).end, is_library)?;
            if !self.state.world.mappings.was_chosen(&pages(start, len)) {
                return Some(start);
            }
        }
    }

    fn move_break(&mut self, wanted: u64) -> Result<Done> {
        if (BREAK..SMALL_MAPPINGS).contains(&wanted) {
            let (kept, old) =
                (pages(BREAK, wanted - BREAK), pages(BREAK, self.state.world.mappings.break_bytes));
            if kept.end < old.end {
                self.process.discard(kept.end..old.end)?;
            } else {
                self.process.protect(old.end..kept.end, READ_WRITE)?;
            }
            self.state.world.mappings.break_bytes = wanted - BREAK;
        }
        Ok(Done::Returns((BREAK + self.state.world.mappings.break_bytes) as i64))
    }

    fn map(&mut self, mut call: Call) -> Result<Done> {
        let [hint, len, protection, flags, descriptor, offset] = call.arguments;
        let (protection, flags) = (protection as i32, flags as i32);
        let is_private_memory = flags & (MAP_ANONYMOUS | MAP_TYPE) == MAP_ANONYMOUS | MAP_PRIVATE;
        let is_exact = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        // A hint is taken where the subject has made room itself.
        let wanted = pages(hint, len);
        let takes_hint = hint % PAGE == 0
            && (is_exact || self.state.world.mappings.was_chosen(&wanted))
            && self.is_free(&wanted);
        let overlaps = |own: Range<u64>| own.start < wanted.end && wanted.start < own.end;
        if is_exact
            && (overlaps(AGENT..SHARED_END)
                || overlaps(FREED_BITS..FREED_BITS + (HEAP_END - HEAP) / 128))
        {
            let what = format!("a mapping at {hint:#x}, where Weaver keeps its own memory");
            return Err(self.unsupported(call.thread, what));
        }
        if takes_hint {
            call.arguments[3] = (flags & !MAP_FIXED_NOREPLACE | MAP_FIXED) as u64;
        } else if !is_exact && flags & MAP_32BIT == 0 {
            let Some(start) = self.fresh_address(len, flags & MAP_DENYWRITE != 0) else {
                // The kernel looks for other faults in the call before it finds no room.
                call.arguments[1] = END_OF_ADDRESSES << 10;
                return self.pass(call).map(Done::Returns);
            };
            if is_private_memory && is_reserved(start) && flags & MAP_HUGETLB == 0 {
                let protection = protection & (READ_WRITE | PROT_EXEC);
                self.map_from_reserve(pages(start, len), protection, flags & MAP_STACK != 0)?;
                let settings = call.arguments[2] | call.arguments[3] << 32;
                let request = [SYS_mmap as u64, start, len, settings];
                let (control, context) =
                    self.process.shared.control_and_context(call.thread.index());
                control.settled.insert(request);
                context.attributes.note_mapping(start, len, call.arguments[3]);
                return Ok(Done::Returns(start as i64));
            }
            (call.arguments[0], call.arguments[3]) = (start, (flags | MAP_FIXED) as u64);
        }
        let result = self.pass_tainting(call)?;
        if result < 0 {
            return Ok(Done::Returns(result));
        }
        let range = pages(result as u64, len);
        self.state.world.mappings.forget_shared(&range);
        if (is_exact || takes_hint) && is_reserved(range.start) {
            self.state.world.mappings.note_fixed(range.clone());
        }
        if flags & MAP_SHARED != 0 {
            self.state.world.mappings.shared.push(range.clone());
        }
        self.process.note_protection(range, protection);
        self.note_new_code(protection);
        if protection & PROT_EXEC != 0 && flags & MAP_ANONYMOUS == 0 {
            self.note_module(descriptor, result as u64, offset)?;
        }
        Ok(Done::Returns(result))
    }

    /// A stack is mapped with one protection and at once given another, in part. Leaving those
    /// parts as the last execution did saves two real calls.
    fn map_from_reserve(
        &mut self,
        mut range: Range<u64>,
        protection: i32,
        is_stack: bool,
    ) -> Result<()> {
        if is_stack && protection == PROT_NONE {
            return self.process.protect(range.start..range.start + PAGE, protection);
        }
        if is_stack
            && range.end - range.start <= LARGEST_SIGNAL_STACK
            && self.process.protection(range.start) == PROT_NONE
        {
            self.undecided.insert(range.start);
            range.start += PAGE;
        }
        self.process.protect(range, protection)
    }

    fn change_protection(&mut self, mut call: Call, mut range: Range<u64>) -> Result<Done> {
        let [address, len, asked, ..] = call.arguments;
        let mut protection = asked as i32;
        self.context_mut(call.thread).attributes.new_stack = [0; 2];
        // The loader makes the main stack executable in this way, for a library that asks.
        if protection & PROT_GROWSDOWN != 0 && (MAPPINGS..BREAK).contains(&address) {
            protection &= !PROT_GROWSDOWN;
            range.start = self.process.main_stack_bottom().min(address);
        }
        if protection & !(READ_WRITE | PROT_EXEC) != 0 {
            return self.pass_tainting(call).map(Done::Returns);
        }
        // Like the kernel, change what lies before a hole.
        let hole = self.first_hole(&range);
        range.end = hole.unwrap_or(range.end);
        if range.is_empty() {
            return fails(ENOMEM);
        }
        self.undecided.remove(&range.start);
        if self.is_new(&range) {
            self.process.protect(range, protection)?;
            if protection & PROT_EXEC == 0 && hole.is_none() {
                let request = [SYS_mprotect as u64, address, len, asked];
                self.process.shared.control_mut().settled.insert(request);
            }
        } else {
            call.arguments = [range.start, range.end - range.start, protection as u64, 0, 0, 0];
            let result = self.pass_tainting(call)?;
            if result < 0 {
                return Ok(Done::Returns(result));
            }
            if protection & PROT_WRITE != 0 {
                self.note_writable_code(&range);
            }
            self.process.note_protection(range, protection);
        }
        self.note_new_code(protection);
        if hole.is_some() { fails(ENOMEM) } else { Ok(Done::Returns(0)) }
    }

    fn advise(&mut self, mut call: Call, range: Range<u64>) -> Result<Done> {
        let advice = call.arguments[2] as i32;
        // Snapshots are forks, which must get every page.
        if advice == MADV_WIPEONFORK {
            return fails(EINVAL);
        }
        // No snapshot follows once the search has begun.
        let is_for_children = matches!(advice, MADV_DONTFORK | MADV_DOFORK) && self.is_searched();
        let result = if is_for_children || DESTRUCTIVE_ADVICE.contains(&advice) {
            self.pass_tainting(call)?
        } else {
            // Given no pages, the kernel only says whether it knows the advice.
            call.arguments[1] = 0;
            self.pass(call)?
        };
        self.unless_in_hole(&range, result)
    }

    /// The result of a real call on `range`, which the kernel took to be mapped.
    fn unless_in_hole(&self, range: &Range<u64>, result: i64) -> Result<Done> {
        if result == 0 && self.first_hole(range).is_some() {
            return fails(ENOMEM);
        }
        Ok(Done::Returns(result))
    }

    fn note_unmapped(&mut self, range: Range<u64>) {
        self.forget_modules_in(&range);
        self.undecided.remove(&range.start);
        self.state.world.mappings.note_unmapped(range);
    }

    fn unmap(&mut self, range: Range<u64>) -> Result<i64> {
        if !is_reserved(range.start) {
            self.process.tainted = true;
            let result = self.process.syscall(SYS_munmap, &[range.start, range.end - range.start]);
            self.forget_modules_in(&range);
            self.state.world.mappings.forget_shared(&range);
            self.process.note_protection(range, PROT_NONE);
            return result;
        }
        self.note_unmapped(range.clone());
        if self.is_new(&range) {
            self.process.protect(range.clone(), PROT_NONE)?;
            self.release_if_much(range)?;
        } else {
            self.process.discard(range)?;
            // A file stays open, and so locked, for as long as it is mapped.
            self.wake_where(|wait| *wait == Wait::Kernel);
        }
        Ok(0)
    }

    /// Gives pages back to the kernel once it holds many, though that costs a fork.
    fn release_if_much(&mut self, range: Range<u64>) -> Result<()> {
        let mappings = &mut self.state.world.mappings;
        mappings.unreleased += range.end - range.start;
        if mappings.unreleased > MOST_UNRELEASED { self.process.discard(range) } else { Ok(()) }
    }

    fn remap(&mut self, mut call: Call) -> Result<Done> {
        let [address, old_len, len, flags, target, _] = call.arguments;
        let (old, new, flags) = (pages(address, old_len), pages(address, len), flags as i32);
        let may_move = flags & MREMAP_MAYMOVE != 0;
        if flags & !(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) != 0
            || new.is_empty()
            || flags != 0 && !may_move
        {
            return fails(EINVAL);
        }
        if self.first_hole(&(address..old.end.min(new.end).max(address + 1))).is_some() {
            return fails(EFAULT);
        }
        let must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) != 0;
        if !must_move && new.end <= old.end {
            let result = if new.end < old.end { self.unmap(new.end..old.end)? } else { 0 };
            return Ok(Done::Returns(if result < 0 { result } else { address as i64 }));
        }
        let added = old.end..new.end.max(old.end);
        let grows_in_place = !must_move && !may_move && self.is_free(&added);
        if grows_in_place {
            self.process.require(SYS_munmap, &[added.start, added.end - added.start])?;
        } else if may_move && flags & MREMAP_FIXED == 0 {
            let Some(start) = self.fresh_address(len, false) else { return fails(ENOMEM) };
            (call.arguments[3], call.arguments[4]) = ((flags | MREMAP_FIXED) as u64, start);
        }
        let result = self.pass_tainting(call)?;
        if result < 0 {
            if grows_in_place {
                self.process.discard(added)?;
            }
            return Ok(Done::Returns(result));
        }
        let (moved, protection) = (pages(result as u64, len), self.process.protection(address));
        let mappings = &mut self.state.world.mappings;
        let is_shared = mappings.shared.iter().any(|shared| shared.contains(&address));
        if moved.start == target || moved.start == address {
            mappings.note_fixed(moved.clone());
        }
        mappings.shared.extend(is_shared.then(|| moved.clone()));
        if moved.start != address && flags & MREMAP_DONTUNMAP == 0 && !old.is_empty() {
            self.unmap(old)?;
        }
        self.process.note_protection(moved, protection);
        Ok(Done::Returns(result))
    }
}
