//! Where things are in every traced process.
//!
//! The layout is fixed, so addresses repeat from run to run whether or not ASLR is on. Code and
//! everything that translated code refers to lie below 2 GiB, within reach of 32-bit operands.

pub const PAGE: u64 = 4096;

/// A position-independent program is moved here.
pub const PROGRAM: u64 = 0x40_0000;
/// The dynamic loader and shared libraries.
pub const LIBRARIES: u64 = 0x4000_0000;
/// The agent's image. It is private memory, so snapshots cover the allocator's state.
pub const AGENT: u64 = 0x6000_0000;
pub const AGENT_END: u64 = 0x6010_0000;

/// The start of the memory that weaverd maps as well.
pub const SHARED: u64 = 0x6100_0000;
pub const CONTROL: u64 = SHARED;
/// The top of the stack that the agent and the stubs use.
pub const STACK: u64 = SHARED + 0x4_0000;
/// Room for the arguments of system calls that weaverd makes in the subject.
pub const SCRATCH: u64 = STACK;
/// The addresses of the pages that a rewind restores.
pub const DIRTY_LIST: u64 = SHARED + 0x20_0000;
/// A word that stays zero: an empty signal set.
pub const NO_SIGNALS: u64 = DIRTY_LIST - 8;
/// Two words: the start and end of the heap range in which freed blocks were made inaccessible.
pub const SEALED_HEAP: u64 = NO_SIGNALS - 16;
/// Stands for the allocator's lists of freed blocks, in the steps that depend on them.
pub const FREE_LISTS: u64 = SEALED_HEAP - 8;
/// Offsets into the code cache, by the low 16 bits of an indirect branch's target.
pub const JUMPS: u64 = SHARED + 0x30_0000;
pub const LOG: u64 = SHARED + 0x40_0000;
/// Small enough to stay in the second-level cache.
pub const LOG_END: u64 = LOG + 24 * 0x4000;
pub const CONTEXTS: u64 = 0x6180_0000;
pub const MAX_THREADS: usize = 32_768;
pub const CODE: u64 = 0x6800_0000;
/// The snapshot's copy of each dirty page.
pub const PRISTINE: u64 = 0x7800_0000;
/// One byte for each address, modulo 4 GiB: its class, and whether it may have been freed.
pub const SHADOW: u64 = 0x7f00_0000;
pub const SHARED_END: u64 = SHADOW + (1 << 32) + (1 << 20);

/// One bit for each 16 bytes of heap, set while they are freed.
pub const FREED_BITS: u64 = 0x8_0000_0000;
/// The heap's first page holds the size of its common part. Low halves of addresses are spread so
/// that code, heap and stacks seldom share shadow bytes.
pub const HEAP: u64 = 0x10_8000_0000;
/// Each thread allocates from a slot of its own first, so its addresses ignore the schedule.
pub const THREAD_HEAP_BYTES: u64 = 0x1_0000;
pub const COMMON_HEAP: u64 = HEAP + PAGE + THREAD_HEAP_BYTES * MAX_THREADS as u64;
pub const HEAP_END: u64 = HEAP + (1 << 37);

/// Where the slot of a thread starts.
pub const fn thread_heap(thread: usize) -> u64 {
    HEAP + PAGE + thread as u64 * THREAD_HEAP_BYTES
}

/// The subject's own mappings: the main stack, the break, and then what `mmap` hands out.
pub const MAPPINGS: u64 = 0x100_0000_0000;
pub const MAIN_STACK_TOP: u64 = MAPPINGS + 0xc800_0000;
/// How far the main stack can grow.
pub const MAIN_STACK_FLOOR: u64 = MAIN_STACK_TOP - (1 << 30);
pub const BREAK: u64 = MAPPINGS + 0x1_3000_0000;
pub const SMALL_MAPPINGS: u64 = MAPPINGS + 0x10_c900_0000;
pub const LARGE_MAPPINGS: u64 = MAPPINGS + 0x100_d000_0000;
pub const MAPPINGS_END: u64 = 0x2000_0000_0000;
