//! The subject's `malloc`: predictable addresses, and a quarantine that exposes use after free.

use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::abi::flag;
use crate::abi::layout::*;
use crate::abi::quick_calls::Attributes;

/// A block's size precedes it. Blocks are aligned to this and padded by it.
const HEADER: u64 = 16;
const LARGEST_IN_SLOT: u64 = 8 << 10;
const QUARANTINE_BLOCKS: usize = 1 << 15;
const QUARANTINE_BYTES: u64 = 16 << 20;
const CLASSES: usize = 64 + 4 * 40;
/// A freed block up to this size is watched through the shadow, which costs by the byte.
const LARGEST_SHADOWED: u64 = 256 << 10;
/// Of a larger one only the ends are. The pages between are sealed: made inaccessible.
const SHADOWED_HEAD: u64 = 64 << 10;
/// How many of the latest frees `malloc` looks through for a block to reuse at once.
const RECENT_FREES: usize = 32;
/// An entry of the quarantine holds a block's address in this many bits, and above it a tag.
const ADDRESS_BITS: u32 = 38;
const _: () = assert!(HEAP_END <= 1 << ADDRESS_BITS);
const ENOMEM: i32 = 12;
const EINVAL: i32 = 22;

#[derive(Clone, Copy)]
struct Slot {
    next: u64,
    end: u64,
}

#[repr(C)]
struct Heap {
    thread: usize,
    oldest: usize,
    newest: usize,
    quarantined_bytes: u64,
    bytes_in_use: u64,
    reusable: [u64; CLASSES],
    slots: [Slot; MAX_THREADS],
    /// Zero where a block has left early.
    quarantine: [u64; QUARANTINE_BLOCKS],
}

// SAFETY: every field is an integer.
static mut STATE: Heap = unsafe { core::mem::zeroed() };

/// libc's `__errno_location`, if weaverd has found it.
#[unsafe(no_mangle)]
static mut weaver_errno_location: Option<extern "C" fn() -> &'static mut i32> = None;

/// Only a forked child, whose threads are real, ever contends for this.
static LOCKED: AtomicBool = AtomicBool::new(false);

fn with_heap<T>(action: impl FnOnce(&mut Heap) -> T) -> T {
    while LOCKED.swap(true, Ordering::Acquire) {
        core::hint::spin_loop();
    }
    let state = &raw mut STATE;
    // SAFETY: the lock is held.
    let result = action(unsafe { &mut *state });
    LOCKED.store(false, Ordering::Release);
    result
}

pub fn set_thread(thread: u32) {
    // SAFETY: no thread of the subject is running.
    unsafe { STATE.thread = thread as usize % MAX_THREADS }
}

/// The running thread's attributes, if it is in a search.
fn searched_thread() -> Option<&'static mut Attributes> {
    Some(&mut crate::context(crate::control()).attributes).filter(|thread| thread.searched)
}

fn word(address: u64) -> &'static mut u64 {
    // SAFETY: callers pass aligned addresses in the heap, its bitmap or shared memory, which are always mapped.
    unsafe { &mut *(address as *mut u64) }
}

/// The class of a request, and the size of that class: steps of 16 bytes up to 1 KiB, then four
/// steps for each doubling.
fn class_of(size: u64) -> (usize, u64) {
    let last = size.max(1) - 1;
    if last < 1024 {
        return ((last / 16) as usize, (last | 15) + 1);
    }
    let step = last.ilog2() - 2;
    let class = 64 + (step as u64 - 8) * 4 + (last >> step & 3);
    (class as usize % CLASSES, ((last >> step) + 1) << step)
}

fn take_common(bytes: u64) -> Option<u64> {
    let used = word(HEAP);
    let start = COMMON_HEAP + *used;
    (start + bytes <= HEAP_END).then(|| {
        *used += bytes;
        start
    })
}

fn freed_bit(address: u64) -> (&'static mut u64, u64) {
    let granule = (address - HEAP) / 16;
    (word(FREED_BITS + granule / 64 * 8), 1 << (granule % 64))
}

fn set_freed(block: u64, size: u64, freed: bool) {
    let end = block + size;
    if size <= LARGEST_SHADOWED {
        return set_shadow(block, end, freed);
    }
    let (first_page, last_page) = ((block + SHADOWED_HEAD) / PAGE * PAGE, end / PAGE * PAGE);
    set_shadow(block, first_page, freed);
    set_shadow(last_page, end, freed);
    // Outside a search, the call would be taken for the subject's own.
    if searched_thread().is_some() {
        const MPROTECT: u64 = 10;
        let protection = if freed { 0 } else { 3 };
        crate::syscall([MPROTECT, first_page, last_page - first_page, protection, 0, 0, 0]);
        let (low, high) = (word(SEALED_HEAP), word(SEALED_HEAP + 8));
        *low = if *high == 0 { first_page } else { first_page.min(*low) };
        *high = last_page.max(*high);
    }
}

fn set_shadow(start: u64, end: u64, freed: bool) {
    for address in (start..end).step_by(16) {
        let (bits, bit) = freed_bit(address);
        if freed {
            *bits |= bit;
            let shadow = SHADOW + u64::from(address as u32);
            // SAFETY: the shadow covers every 32-bit offset, and the address is aligned.
            unsafe { *(shadow as *mut u128) |= u128::from_ne_bytes([flag::FREED; 16]) };
        } else {
            *bits &= !bit;
        }
    }
}

fn block_of(entry: u64) -> u64 {
    entry & ((1 << ADDRESS_BITS) - 1)
}

impl Heap {
    /// A block, and whether it has been used before.
    fn allocate(&mut self, size: u64, align: u64) -> Option<(u64, bool)> {
        if size > HEAP_END - HEAP || align > 1 << 30 {
            return None;
        }
        let (class, size) = class_of(size);
        let mut watched = self.tag(class).and(searched_thread()).map(|it| &mut it.allocations);
        watched.iter_mut().for_each(|allocations| allocations.note(size));
        let used = self.take_recent(class, size, align).or_else(|| self.take_old(class, align));
        if let Some(block) = used {
            set_freed(block, size, false);
            self.bytes_in_use += size;
            return Some((block, true));
        }
        let room = size + align;
        let start = if room > LARGEST_IN_SLOT { take_common(room)? } else { self.take_own(room)? };
        let block = (start + align) & !(align - 1);
        *word(block - 8) = size;
        if let Some(allocations) = watched.filter(|it| it.first_own == 0 && room <= LARGEST_IN_SLOT)
        {
            allocations.first_own = block;
        }
        self.bytes_in_use += size;
        Some((block, false))
    }

    /// Marks the blocks of a class that the running thread frees in code that is searched.
    fn tag(&self, class: usize) -> Option<u64> {
        let is_searched = searched_thread().is_some() && crate::control().pace.muted == 0;
        is_searched.then(|| ((self.thread as u64 + 1) << 8 | class as u64) << ADDRESS_BITS)
    }

    /// If weaverd has chosen so, the block that the running thread freed last, as glibc's cache for
    /// each thread would give, or the one that another thread did, as a shared list would.
    fn take_recent(&mut self, class: usize, size: u64, align: u64) -> Option<u64> {
        let takes_others = crate::control().pace.takes_others_blocks;
        let thread = searched_thread()?;
        let takes = takes_others || thread.reuses_blocks;
        let own = self.tag(class).filter(|_| takes || !thread.could_reuse)?;
        let recent = self.oldest.max(self.newest.saturating_sub(RECENT_FREES))..self.newest;
        let fits = |entry: u64| {
            let tag = entry - block_of(entry);
            let is_of_class = tag != 0 && (tag >> ADDRESS_BITS) as u8 == class as u8;
            is_of_class && (tag != own) == takes_others && entry & (align - 1) == 0
        };
        let index =
            recent.rev().map(|at| at % QUARANTINE_BLOCKS).find(|at| fits(self.quarantine[*at]))?;
        thread.could_reuse |= !takes_others;
        thread.took_others_block |= takes_others;
        takes.then(|| {
            self.quarantined_bytes = self.quarantined_bytes.saturating_sub(size);
            block_of(core::mem::take(&mut self.quarantine[index]))
        })
    }

    /// A block that has been through quarantine.
    fn take_old(&mut self, class: usize, align: u64) -> Option<u64> {
        let block = self.reusable[class];
        (block != 0 && block & (align - 1) == 0).then(|| {
            self.reusable[class] = *word(block - HEADER);
            block
        })
    }

    fn take_own(&mut self, bytes: u64) -> Option<u64> {
        let slot = &mut self.slots[self.thread % MAX_THREADS];
        if slot.next + bytes > slot.end {
            let own = thread_heap(self.thread);
            slot.next = if slot.end == 0 { own } else { take_common(THREAD_HEAP_BYTES)? };
            slot.end = slot.next + THREAD_HEAP_BYTES;
        }
        slot.next += bytes;
        Some(slot.next - bytes)
    }

    fn release(&mut self, block: u64, size: u64) {
        while self.newest - self.oldest == QUARANTINE_BLOCKS
            || self.quarantined_bytes > QUARANTINE_BYTES
        {
            let oldest = block_of(self.quarantine[self.oldest % QUARANTINE_BLOCKS]);
            self.oldest += 1;
            if oldest == 0 {
                continue;
            }
            let (class, size) = class_of(*word(oldest - 8));
            self.quarantined_bytes = self.quarantined_bytes.saturating_sub(size);
            *word(oldest - HEADER) = self.reusable[class];
            self.reusable[class] = oldest;
        }
        set_freed(block, size, true);
        self.quarantine[self.newest % QUARANTINE_BLOCKS] =
            block | self.tag(class_of(size).0).unwrap_or(0);
        self.newest += 1;
        self.quarantined_bytes += size;
        self.bytes_in_use -= size;
    }
}

fn allocate(size: u64, align: u64) -> Option<(u64, bool)> {
    let block = with_heap(|heap| heap.allocate(size, align));
    // SAFETY: weaverd writes it only while the subject is stopped.
    if let (None, Some(errno_location)) = (block, unsafe { weaver_errno_location }) {
        *errno_location() = ENOMEM;
    }
    block
}

#[unsafe(no_mangle)]
extern "C" fn weaver_memalign(align: u64, size: u64) -> u64 {
    let align = align.clamp(HEADER, 1 << 31).next_power_of_two();
    allocate(size, align).map_or(0, |(block, _)| block)
}

#[unsafe(no_mangle)]
extern "C" fn weaver_malloc(size: u64) -> u64 {
    weaver_memalign(HEADER, size)
}

#[unsafe(no_mangle)]
extern "C" fn weaver_valloc(size: u64) -> u64 {
    weaver_memalign(PAGE, size.saturating_add(PAGE - 1) & !(PAGE - 1))
}

#[unsafe(no_mangle)]
extern "C" fn weaver_posix_memalign(result: &mut u64, align: u64, size: u64) -> i32 {
    if !align.is_power_of_two() || align < 8 {
        return EINVAL;
    }
    match weaver_memalign(align, size) {
        0 => ENOMEM,
        block => {
            *result = block;
            0
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn weaver_calloc(count: u64, size: u64) -> u64 {
    let size = count.saturating_mul(size);
    let Some((block, used)) = allocate(size, HEADER) else { return 0 };
    if used {
        // SAFETY: the block has at least this size.
        unsafe { ptr::write_bytes(block as *mut u8, 0, size as usize) };
    }
    block
}

/// Zero for null and for what the dynamic loader allocated by itself.
#[unsafe(no_mangle)]
extern "C" fn weaver_malloc_usable_size(block: u64) -> u64 {
    if (HEAP + PAGE..HEAP_END).contains(&block) { *word((block & !7) - 8) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn weaver_free(block: u64) {
    if !(HEAP + PAGE..HEAP_END).contains(&block) {
        return;
    }
    let size = weaver_malloc_usable_size(block);
    let (bits, bit) = freed_bit(block);
    // glibc aborts on these too. Translated code reports a double free before it gets here.
    assert!(block.is_multiple_of(HEADER) && class_of(size).1 == size && *bits & bit == 0);
    with_heap(|heap| heap.release(block, size));
}

#[unsafe(no_mangle)]
extern "C" fn weaver_realloc(old: u64, size: u64) -> u64 {
    let old_size = weaver_malloc_usable_size(old);
    if size == 0 && old != 0 {
        weaver_free(old);
        return 0;
    }
    if size <= old_size && old != 0 {
        return old;
    }
    let new = weaver_malloc(size);
    if new != 0 && old_size != 0 {
        // SAFETY: the blocks are distinct, and the new one is the larger.
        unsafe { ptr::copy_nonoverlapping(old as *const u8, new as *mut u8, old_size as usize) };
        weaver_free(old);
    }
    new
}

/// A `struct mallinfo2`: the bytes of the arena, and of those the bytes in use and the free ones.
#[repr(C)]
struct Statistics<T>([T; 10]);

#[unsafe(no_mangle)]
extern "C" fn weaver_mallinfo2() -> Statistics<u64> {
    let (used, free) = with_heap(|heap| (heap.bytes_in_use, heap.quarantined_bytes));
    Statistics([used + free, 0, 0, 0, 0, 0, 0, used, free, 0])
}

#[unsafe(no_mangle)]
extern "C" fn weaver_mallinfo() -> Statistics<u32> {
    Statistics(weaver_mallinfo2().0.map(|bytes| bytes as u32))
}
