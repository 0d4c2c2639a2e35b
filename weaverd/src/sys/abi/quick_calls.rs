//! System calls that need no decision, so that the agent can answer them without a stop.

use super::layout::PAGE;
use super::{CHANNEL, Context, Control};

/// The CPUs that every subject sees: steady, so that schedules replay on any machine, and above
/// one, so that pools start several threads.
pub const CPUS: u32 = 2;
pub const ALL_CPUS: u8 = (1 << CPUS) - 1;
/// The monotonic clock when the subject starts.
pub const MONOTONIC_START: u64 = 1_000_000 * SECOND;
/// The wall clock when the subject starts: the first moment of 2030.
pub const REALTIME_START: u64 = 1_893_456_000 * SECOND;
pub const SECOND: u64 = 1_000_000_000;
/// What a clock read or a yield takes, so that waiting by either gets somewhere.
const CALL_NANOS: u64 = 1_000;

const SS_ONSTACK: u64 = 1;
pub const SS_DISABLE: u64 = 2;
pub const SS_AUTODISARM: u64 = 1 << 31;
/// The most that std maps for a thread's signal stack, with its guard.
pub const LARGEST_SIGNAL_STACK: u64 = 16 * PAGE;
const MINSIGSTKSZ: u64 = 2048;
const EPERM: i64 = -1;
const EAGAIN: i64 = -11;
const ENOMEM: i64 = -12;
const EFAULT: i64 = -14;
const EINVAL: i64 = -22;
const ENOSYS: i64 = -38;
/// SIGKILL and SIGSTOP.
pub const UNBLOCKABLE: u64 = 1 << 8 | 1 << 18;
pub const SIGNAL_SET_BYTES: u64 = 8;

/// What the kernel and the allocator keep for one thread, and the agent needs to see.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub gs_base: u64,
    /// The base of the signal stack that it has just disabled.
    pub retired_stack: u64,
    /// The start and end of the stack that it has just mapped, until it gives that a guard.
    pub new_stack: [u64; 2],
    /// The virtual time in which no thread ran, which CPU-time clocks leave out.
    pub idle: u64,
    /// The CPUs that its affinity leaves out.
    pub barred_cpus: u8,
    /// Whether it runs in a search, where the allocator watches what it frees.
    pub searched: bool,
    /// Whether its `malloc` hands out a block that it has just freed, and whether it had the chance.
    pub reuses_blocks: bool,
    pub could_reuse: bool,
    /// Whether it has been handed a block that another thread had just freed.
    pub took_others_block: bool,
    pub allocations: Allocations,
}

/// What a thread has allocated in code that is searched. Sizes may share a bit of the masks.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Allocations {
    /// The first block that it was given from its own part of the heap.
    pub first_own: u64,
    sizes: u64,
    repeated_sizes: u64,
}

impl Allocations {
    fn bit(size: u64) -> u64 {
        1 << (size / 16 % 61)
    }

    pub fn note(&mut self, size: u64) {
        self.repeated_sizes |= self.sizes & Self::bit(size);
        self.sizes |= Self::bit(size);
    }

    /// Whether it may have asked for a block of this size.
    pub fn has(&self, size: u64) -> bool {
        self.sizes & Self::bit(size) != 0
    }

    /// Whether it may have asked for several.
    pub fn has_several(&self, size: u64) -> bool {
        self.repeated_sizes & Self::bit(size) != 0
    }
}

impl Attributes {
    /// The CPU that it runs on: the first that its affinity allows.
    pub fn cpu(&self) -> u32 {
        self.barred_cpus.trailing_ones()
    }

    /// Notes an `mmap` of fresh memory with these flags.
    pub fn note_mapping(&mut self, start: u64, len: u64, flags: u64) {
        const MAP_STACK: u64 = 0x2_0000;
        self.new_stack = if flags & MAP_STACK == 0 { [0; 2] } else { [start, start + len] };
    }

    /// Whether an `mprotect` at `address` is the one that sets up a stack which nobody uses yet.
    pub fn sets_up_stack(&self, address: u64) -> bool {
        (self.new_stack[0]..self.new_stack[1]).contains(&address)
    }
}

/// The subject's memory.
pub trait Words {
    fn get(&mut self, address: u64) -> u64;
    fn get_half(&mut self, address: u64) -> u32;
    fn set(&mut self, address: u64, value: u64);
}

/// What the clock `id` reads when the subject starts.
pub fn clock_start(id: i32) -> u64 {
    match id {
        0 | 5 | 8 | 11 => REALTIME_START,
        // CPU time.
        ..0 | 2 | 3 => 0,
        _ => MONOTONIC_START,
    }
}

/// Whether the kernel has a clock of this id. Negative ones are of a process's or thread's CPU time.
pub fn is_clock(id: i32) -> bool {
    id <= 9 || id == 11
}

/// Whether seconds and nanoseconds make a `timespec` that the kernel accepts.
pub fn is_valid_time([seconds, nanos]: [u64; 2]) -> bool {
    seconds as i64 >= 0 && nanos < SECOND
}

/// Whether other threads could tell when `thread` makes the quick call in its registers, so that
/// weaverd must record it. A program that reads the clock has no proof anyway.
pub fn is_observable(thread: &Context) -> bool {
    // rt_sigprocmask, sigaltstack, sched_getaffinity, clock_getres, get_robust_list
    let has_buffer = matches!(thread.registers.rax, 14 | 131 | 204 | 229 | 274);
    has_buffer && thread.attributes.searched && thread.pace.muted == 0
}

/// Answers the system call in `thread`'s registers, if it is one of the quick ones.
pub fn answer(control: &mut Control, thread: &mut Context, memory: &mut impl Words) -> Option<i64> {
    let registers = thread.registers;
    let (first, second, third, fourth) =
        (registers.rdi, registers.rsi, registers.rdx, registers.r10);
    let idle = thread.attributes.idle;
    let mut now = |id: u64| {
        control.clock += CALL_NANOS;
        control.clock_reads += 1;
        match clock_start(id as i32) {
            0 => control.clock.saturating_sub(idle),
            start => start + control.clock,
        }
    };
    let mut store = |address: u64, words: &[u64]| {
        if address != 0 {
            (0..).zip(words).for_each(|(at, word)| memory.set(address.wrapping_add(8 * at), *word));
        }
        0
    };
    Some(match registers.rax {
        // clock_gettime
        228 if !is_clock(first as i32) => EINVAL,
        228 if second == 0 => EFAULT,
        228 => {
            let now = now(first);
            store(second, &[now / SECOND, now % SECOND])
        }
        // clock_getres, of CPU time. The kernel would not know the thread.
        229 if (first as i32) < 0 => store(second, &[0, 1]),
        // gettimeofday
        96 => {
            let now = now(0);
            store(first, &[now / SECOND, now % SECOND / 1_000]);
            store(second, &[0])
        }
        // time
        201 => {
            let seconds = now(0) / SECOND;
            store(first, &[seconds]);
            seconds as i64
        }
        // sched_yield
        24 => {
            control.clock += CALL_NANOS;
            0
        }
        // getpid, gettid
        39 => control.pid as i64,
        186 => thread.tid as i64,
        // sched_getaffinity
        204 if second as u32 == 0 || !second.is_multiple_of(8) => EINVAL,
        204 if third != 0 && (first as u32 == 0 || first as u32 == thread.tid as u32) => {
            store(third, &[(ALL_CPUS & !thread.attributes.barred_cpus).into()]);
            8
        }
        // set_robust_list
        273 if second != 24 => EINVAL,
        273 => {
            thread.robust_list = first;
            0
        }
        // get_robust_list
        274 if (first as u32 == 0 || first as u32 == thread.tid as u32)
            && second.min(third) != 0 =>
        {
            store(third, &[24]);
            store(second, &[thread.robust_list])
        }
        // rseq
        334 => ENOSYS,
        // madvise, as glibc drops the unused part of an exiting thread's stack
        28 if third == 4 && registers.rsp.wrapping_sub(first.wrapping_add(second)) < 0x1_0000 => 0,
        // mmap
        9 => {
            let mut reserve = control.reserve;
            let start = reserve.place(second.checked_next_multiple_of(PAGE)?, false)?;
            let request = [9, start, second, third | fourth << 32];
            if first != 0 || registers.r9 != 0 || !control.settled.contains(&request) {
                return None;
            }
            control.reserve = reserve;
            thread.attributes.note_mapping(start, second, fourth);
            start as i64
        }
        // mprotect
        10 if thread.attributes.sets_up_stack(first)
            && control.settled.contains(&[10, first, second, third]) =>
        {
            thread.attributes.new_stack = [0; 2];
            0
        }
        // munmap, as a Rust thread ends, of its signal stack and the guard below. The thread has
        // told the kernel that it is done with them, so leaving them mapped hides nothing.
        11 if second <= LARGEST_SIGNAL_STACK
            && first != 0
            && core::mem::take(&mut thread.attributes.retired_stack)
                == first.wrapping_add(PAGE) =>
        {
            0
        }
        // write
        1 if first == CHANNEL && third == size_of_val(&control.request) as u64 => {
            control.request = [0, 8, 16, 24].map(|offset| memory.get(second + offset));
            return None;
        }
        // rt_sigprocmask
        14 if fourth != SIGNAL_SET_BYTES => EINVAL,
        14 => mask_signals(thread, memory, [first, second, third]),
        // sigaltstack
        131 => swap_signal_stack(thread, memory, first, second),
        // futex
        202 => return futex(control, thread, memory),
        _ => return None,
    })
}

/// Answers the waits and wakes that block and wake nobody.
fn futex(control: &Control, thread: &Context, memory: &mut impl Words) -> Option<i64> {
    const WAIT: u32 = 0;
    const WAKE: u32 = 1;
    const WAIT_BITSET: u32 = 9;
    const WAKE_BITSET: u32 = 10;
    const PRIVATE: u32 = 128;
    const REALTIME: u32 = 256;
    let super::Registers { rdi: word, rsi, rdx: value, r10: timeout, r9: bits, .. } =
        thread.registers;
    let command = rsi as u32 & !(PRIVATE | REALTIME);
    let waits = matches!(command, WAIT | WAIT_BITSET);
    Some(match command {
        _ if !waits && !matches!(command, WAKE | WAKE_BITSET) => return None,
        _ if waits
            && timeout != 0
            && !is_valid_time([memory.get(timeout), memory.get(timeout.wrapping_add(8))]) =>
        {
            EINVAL
        }
        WAIT | WAKE | WAKE_BITSET if rsi as u32 & REALTIME != 0 => ENOSYS,
        WAIT_BITSET | WAKE_BITSET if bits as u32 == 0 => EINVAL,
        _ if !word.is_multiple_of(4) => EINVAL,
        _ if waits && memory.get_half(word) != value as u32 => EAGAIN,
        _ if !waits && control.futex_waiters == 0 => 0,
        _ => return None,
    })
}

fn mask_signals(thread: &mut Context, memory: &mut impl Words, [how, new, old]: [u64; 3]) -> i64 {
    let before = thread.signal_mask;
    if new != 0 {
        let signals = memory.get(new) & !UNBLOCKABLE;
        thread.signal_mask = match how as u32 {
            0 => before | signals,
            1 => before & !signals,
            2 => signals,
            _ => return EINVAL,
        };
    }
    if old != 0 {
        memory.set(old, before);
    }
    0
}

/// Whether the thread runs on its signal stack.
pub fn is_on_signal_stack(thread: &Context) -> bool {
    let [base, flags, size] = thread.signal_stack;
    flags & SS_AUTODISARM == 0 && thread.registers.rsp.wrapping_sub(base) < size
}

fn swap_signal_stack(thread: &mut Context, memory: &mut impl Words, new: u64, old: u64) -> i64 {
    let ([base, flags, size], is_on_it) = (thread.signal_stack, is_on_signal_stack(thread));
    if new != 0 {
        let new_flags = u64::from(memory.get_half(new.wrapping_add(8)));
        let (new_base, new_size) = (memory.get(new), memory.get(new.wrapping_add(16)));
        let disarms = new_flags & SS_AUTODISARM;
        thread.signal_stack = match new_flags & !SS_AUTODISARM {
            _ if is_on_it => return EPERM,
            SS_DISABLE => {
                thread.attributes.retired_stack = base;
                [0, new_flags, 0]
            }
            0 | SS_ONSTACK if new_size < MINSIGSTKSZ => return ENOMEM,
            0 | SS_ONSTACK => [new_base, disarms, new_size],
            _ => return EINVAL,
        };
    }
    if old != 0 {
        memory.set(old, base);
        memory.set(old.wrapping_add(8), if is_on_it { SS_ONSTACK } else { flags });
        memory.set(old.wrapping_add(16), size);
    }
    0
}
