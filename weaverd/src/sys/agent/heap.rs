//! The subject's `malloc`: predictable addresses, and a quarantine that exposes use after free.

use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::abi::layout::*;
use crate::abi::{WATCHED_FREE_BYTES, flag};

/// A block's size precedes it. Blocks are aligned to this and padded by it.
const HEADER: u64 = 16;
const LARGEST_IN_SLOT: u64 = 8 << 10;
const QUARANTINE_BLOCKS: usize = 1 << 15;
const QUARANTINE_BYTES: u64 = 16 << 20;
const CLASSES: usize = 64 + 4 * 40;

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
    reusable: [u64; CLASSES],
    slots: [Slot; MAX_THREADS],
    quarantine: [u64; QUARANTINE_BLOCKS],
}

// SAFETY: every field is an integer.
static mut STATE: Heap = unsafe { core::mem::zeroed() };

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

fn word(address: u64) -> &'static mut u64 {
    // SAFETY: callers pass aligned addresses in the heap or its bitmap, which are always mapped.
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
    for address in (block..block + size.min(WATCHED_FREE_BYTES)).step_by(16) {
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

impl Heap {
    /// A block, and whether it has been used before.
    fn allocate(&mut self, size: u64, align: u64) -> Option<(u64, bool)> {
        if size > HEAP_END - HEAP || align > 1 << 30 {
            return None;
        }
        let (class, size) = class_of(size);
        let block = self.reusable[class];
        if block != 0 && block & (align - 1) == 0 {
            self.reusable[class] = *word(block - HEADER);
            set_freed(block, size, false);
            return Some((block, true));
        }
        let room = size + align;
        let start = if room > LARGEST_IN_SLOT { take_common(room)? } else { self.take_own(room)? };
        let block = (start + align) & !(align - 1);
        *word(block - 8) = size;
        Some((block, false))
    }

    fn take_own(&mut self, bytes: u64) -> Option<u64> {
        let slot = &mut self.slots[self.thread % MAX_THREADS];
        if slot.next + bytes > slot.end {
            let own = HEAP + PAGE + self.thread as u64 * THREAD_HEAP_BYTES;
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
            let oldest = self.quarantine[self.oldest % QUARANTINE_BLOCKS];
            let (class, size) = class_of(*word(oldest - 8));
            self.oldest += 1;
            self.quarantined_bytes = self.quarantined_bytes.saturating_sub(size);
            *word(oldest - HEADER) = self.reusable[class];
            self.reusable[class] = oldest;
        }
        set_freed(block, size, true);
        self.quarantine[self.newest % QUARANTINE_BLOCKS] = block;
        self.newest += 1;
        self.quarantined_bytes += size;
    }
}

#[unsafe(no_mangle)]
extern "C" fn weaver_memalign(align: u64, size: u64) -> u64 {
    let align = align.clamp(HEADER, 1 << 31).next_power_of_two();
    with_heap(|heap| heap.allocate(size, align)).map_or(0, |(block, _)| block)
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
    const ENOMEM: i32 = 12;
    const EINVAL: i32 = 22;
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
    let Some((block, used)) = with_heap(|heap| heap.allocate(size, HEADER)) else { return 0 };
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
