//! The traced test's end of its pipe to `weaverd`.

use std::sync::LazyLock;

use crate::protocol::{CHANNEL_FD, CHANNEL_VARIABLE, Call, Op};

/// Whether this process is traced by `weaverd`. Its children are not: they lack the pipe.
pub fn is_open() -> bool {
    static OPEN: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os(CHANNEL_VARIABLE).is_some() && system::is_open());
    *OPEN
}

/// Makes a request and returns the controller's reply.
pub fn call(op: Op, value: u64, payload: &[u8]) -> u64 {
    assert!(!matches!(op, Op::Fetch), "a fetch writes to its payload");
    send(op, value, payload.as_ptr(), payload.len())
}

/// Reads the payload of the calling thread's latest reply, which is `length` bytes long.
pub fn fetch(length: u64) -> Vec<u8> {
    let mut reply = vec![0; length as usize];
    send(Op::Fetch, 0, reply.as_mut_ptr(), reply.len());
    reply
}

#[inline(always)]
fn send(op: Op, value: u64, data: *const u8, len: usize) -> u64 {
    let reply = system::write(&Call { op: op as u64, value, data: data as u64, len: len as u64 });
    if reply < 0 {
        let cause = std::io::Error::from_raw_os_error(-reply as i32);
        super::cannot_run(&format!(
            "the pipe to weaverd failed: {cause}\nThe test must leave descriptor {CHANNEL_FD} open."
        ));
    }
    reply as u64
}

#[cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
mod system {
    use super::{CHANNEL_FD, Call};

    const WRITE: i64 = 1;
    const FCNTL: i64 = 72;
    const F_GETFD: usize = 1;

    pub(super) fn is_open() -> bool {
        // SAFETY: F_GETFD touches no memory.
        unsafe { on_channel(FCNTL, F_GETFD, 0) >= 0 }
    }

    #[inline(always)]
    pub(super) fn write(call: &Call) -> i64 {
        // SAFETY: `call` is readable, and the controller writes only to the payload of a fetch,
        // which the caller owns.
        unsafe { on_channel(WRITE, call as *const Call as usize, size_of::<Call>()) }
    }

    /// A bare system call. libc's wrappers touch memory, which would add steps to every execution.
    #[inline(always)]
    unsafe fn on_channel(number: i64, second: usize, third: usize) -> i64 {
        let result;
        // SAFETY: these are the kernel's argument and clobber registers, and the caller vouches
        // for the arguments.
        unsafe {
            std::arch::asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") CHANNEL_FD as i64,
                in("rsi") second,
                in("rdx") third,
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
        result
    }
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", not(miri))))]
mod system {
    pub(super) fn is_open() -> bool {
        false
    }

    pub(super) fn write(_: &super::Call) -> i64 {
        unreachable!("no test is traced on this platform")
    }
}
