//! `futex`, emulated so that who is blocked is known exactly.

use libc::*;

use super::{Call, Done, fails};
use crate::engine::{Machine, Result};
use crate::schedule::ThreadId;

const FIRST_UNKNOWN: i32 = FUTEX_LOCK_PI2 + 1;

impl Machine {
    /// A wait or wake that fails never gets here: that is a quick call.
    pub(super) fn futex(&mut self, call: Call) -> Result<Done> {
        let [address, operation, value, fourth, other, last] = call.arguments;
        let command = operation as i32 & FUTEX_CMD_MASK;
        let bits = if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) {
            last as u32
        } else {
            u32::MAX
        };
        match command {
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE if operation as i32 & FUTEX_CLOCK_REALTIME != 0 => {
                fails(ENOSYS)
            }
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE
                if (value as i32) < 0 || (fourth as i32) < 0 || (address | other) % 4 != 0 =>
            {
                fails(EINVAL)
            }
            ..0 | FUTEX_FD | FIRST_UNKNOWN.. => fails(ENOSYS),
            FUTEX_WAIT | FUTEX_WAIT_BITSET => {
                let clock = if operation as i32 & FUTEX_CLOCK_REALTIME == 0 {
                    CLOCK_MONOTONIC
                } else {
                    CLOCK_REALTIME
                };
                let deadline =
                    self.read_deadline(fourth, (command == FUTEX_WAIT_BITSET).then_some(clock))?;
                let wait = self.state.world.futex_wait(address, bits);
                self.state.world.block(call.thread, wait, deadline);
                self.context_mut(call.thread).registers.rax = 0;
                Ok(Done::Suspended)
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                let mut woken =
                    self.wake_futex(call.thread, address, bits, (value as i32).max(1) as usize);
                if self.process.children.any() && operation as i32 & FUTEX_PRIVATE_FLAG == 0 {
                    woken += self.pass(call)?.max(0);
                }
                Ok(Done::Returns(woken))
            }
            FUTEX_CMP_REQUEUE if self.process.read_u32(address)? != last as u32 => fails(EAGAIN),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                self.recorder.trace.unseen.insert(crate::schedule::Unseen::Requeue);
                let woken = self.wake_futex(call.thread, address, bits, value as u32 as usize);
                Ok(Done::Returns(
                    woken + self.state.world.requeue(address, other, fourth as u32 as usize) as i64,
                ))
            }
            _ => Err(self.unsupported(
                call.thread,
                format!("the futex operation {}", operation_name(command)),
            )),
        }
    }

    pub(super) fn wake_futex(
        &mut self,
        waker: ThreadId,
        address: u64,
        bits: u32,
        limit: usize,
    ) -> i64 {
        let queue = self.state.world.futex_queue(address, bits, limit);
        queue.iter().for_each(|waiter| self.wake(*waiter, waker));
        queue.len() as i64
    }

    /// Hands on the robust mutexes that a thread dies holding.
    pub(super) fn abandon_robust_futexes(&mut self, thread: ThreadId) -> Result<()> {
        const LONGEST_LIST: usize = 2048;
        let (head, tid) = (self.context(thread).robust_list, self.tid(thread) as u32);
        if head == 0 {
            return Ok(());
        }
        // Like the kernel, stop at a bad pointer. The pending mutex is one being locked or unlocked.
        let Ok([mut entry, offset, pending]) = self.process.read_words(head) else { return Ok(()) };
        let mut held = Vec::new();
        while entry & !1 != head && held.len() < LONGEST_LIST {
            let Ok([next]) = self.process.read_words(entry & !1) else { break };
            held.push(std::mem::replace(&mut entry, next));
        }
        held.extend((pending != 0 && !held.contains(&pending)).then_some(pending));
        for entry in held {
            let address = (entry & !1).wrapping_add(offset);
            let Ok(word) = self.process.read_u32(address) else { break };
            let owns = word & FUTEX_TID_MASK == tid;
            if owns {
                self.process
                    .write(address, &(word & FUTEX_WAITERS | FUTEX_OWNER_DIED).to_le_bytes())?;
            }
            if owns || entry == pending && word == 0 {
                self.wake_futex(thread, address, u32::MAX, 1);
            }
        }
        Ok(())
    }
}

fn operation_name(command: i32) -> String {
    match command {
        FUTEX_WAKE_OP => "FUTEX_WAKE_OP".into(),
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => "FUTEX_LOCK_PI (a priority-inheritance mutex)".into(),
        FUTEX_UNLOCK_PI => "FUTEX_UNLOCK_PI (a priority-inheritance mutex)".into(),
        FUTEX_TRYLOCK_PI => "FUTEX_TRYLOCK_PI (a priority-inheritance mutex)".into(),
        FUTEX_WAIT_REQUEUE_PI => "FUTEX_WAIT_REQUEUE_PI".into(),
        FUTEX_CMP_REQUEUE_PI => "FUTEX_CMP_REQUEUE_PI".into(),
        _ => command.to_string(),
    }
}
