//! System calls that need no decision, so that the agent can answer them without a stop.

use super::layout::{LARGE_MAPPINGS, PAGE, SMALL_MAPPINGS};
use super::{CHANNEL, Context, Control};

/// The CPUs that every subject sees: steady, so that schedules replay on any machine, and above
/// one, so that pools start several threads.
const CPUS: u64 = 2;
/// The monotonic clock when the subject starts.
pub const MONOTONIC_START: u64 = 1_000_000 * SECOND;
/// The wall clock when the subject starts: the first moment of 2030.
pub const REALTIME_START: u64 = 1_893_456_000 * SECOND;
pub const SECOND: u64 = 1_000_000_000;
/// What a clock read or a yield takes, so that waiting by either gets somewhere.
const CALL_NANOS: u64 = 1_000;

const SS_ONSTACK: u64 = 1;
pub const SS_DISABLE: u64 = 2;
const EINVAL: i64 = -22;
const ENOSYS: i64 = -38;
const EAGAIN: i64 = -11;
/// SIGKILL and SIGSTOP.
const UNBLOCKABLE: u64 = 1 << 8 | 1 << 18;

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

/// Answers the system call in `thread`'s registers, if it is one of the quick ones.
pub fn answer(control: &mut Control, thread: &mut Context, memory: &mut impl Words) -> Option<i64> {
    let registers = thread.registers;
    let (first, second, third) = (registers.rdi, registers.rsi, registers.rdx);
    let mut now = |id: u64| {
        control.clock += CALL_NANOS;
        control.clock_reads += 1;
        clock_start(id as i32) + control.clock
    };
    let mut store = |address: u64, words: &[u64]| {
        if address != 0 {
            (address..).step_by(8).zip(words).for_each(|(at, word)| memory.set(at, *word));
        }
        0
    };
    Some(match registers.rax {
        // clock_gettime
        228 => {
            let now = now(first);
            store(second, &[now / SECOND, now % SECOND])
        }
        // gettimeofday
        96 => {
            let now = now(0);
            store(first, &[now / SECOND, now % SECOND / 1_000])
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
        204 if second >= 8 => {
            store(third, &[(1 << CPUS) - 1]);
            8
        }
        // sched_setaffinity
        203 => 0,
        // set_robust_list
        273 => {
            thread.robust_list = first;
            0
        }
        // rseq
        334 => ENOSYS,
        // madvise, as glibc drops the unused part of an exiting thread's stack
        28 if registers.rsp.wrapping_sub(first.wrapping_add(second)) < 0x1_0000 => 0,
        // mmap
        9 => {
            let mut reserve = control.reserve;
            let start = reserve.place(second.checked_next_multiple_of(PAGE)?, false)?;
            if first != 0
                || !control.settled.contains(&[9, start, second, third | registers.r10 << 32])
            {
                return None;
            }
            control.reserve = reserve;
            start as i64
        }
        // mprotect
        10 if control.settled.contains(&[10, first, second, third]) => 0,
        // munmap, of so little that it is not worth giving back
        11 if (SMALL_MAPPINGS..LARGE_MAPPINGS).contains(&first)
            && (1..=16 * PAGE).contains(&second) =>
        {
            0
        }
        // write
        1 if first == CHANNEL && third == size_of_val(&control.request) as u64 => {
            control.request = [0, 8, 16, 24].map(|offset| memory.get(second + offset));
            return None;
        }
        // rt_sigprocmask
        14 => mask_signals(thread, memory, [first, second, third]),
        // sigaltstack
        131 => swap_signal_stack(thread, memory, first, second),
        // futex
        202 => match second & 0x7f {
            0 | 9 if memory.get_half(first) != third as u32 => EAGAIN,
            1 | 10 if control.futex_waiters == 0 => 0,
            _ => return None,
        },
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

fn swap_signal_stack(thread: &mut Context, memory: &mut impl Words, new: u64, old: u64) -> i64 {
    let [base, mut flags, size] = thread.signal_stack;
    if new != 0 {
        let disable = u64::from(memory.get_half(new + 8)) & SS_DISABLE != 0;
        thread.signal_stack =
            if disable { [0, SS_DISABLE, 0] } else { [memory.get(new), 0, memory.get(new + 16)] };
    }
    if old != 0 {
        if thread.registers.rsp.wrapping_sub(base) < size {
            flags = SS_ONSTACK;
        }
        memory.set(old, base);
        memory.set(old + 8, flags);
        memory.set(old + 16, size);
    }
    0
}
