//! Calls that wait on descriptors. Each is tried without blocking; if it would have blocked, the
//! thread waits in the model and makes the call again when a descriptor is ready.

use libc::*;

use super::time::{InvalidTime, MICROS, NANOS, split};
use super::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::model::Unfinished;
use crate::sys::abi::layout::SCRATCH;
use crate::sys::abi::quick_calls::SIGNAL_SET_BYTES;

const MOST_POLLED: u64 = 1 << 16;

impl Machine {
    /// Blocks a thread so that it makes its call again when woken, unless the deadline has passed.
    pub(super) fn block_and_retry(
        &mut self,
        call: Call,
        wait: Wait,
        state: Unfinished,
        on_timeout: i64,
    ) -> Done {
        if state.deadline.is_some_and(|deadline| deadline <= self.now()) {
            return Done::Returns(on_timeout);
        }
        if let Wait::Descriptors(awaited) = &wait {
            // One that the subject did not open came from whoever started it.
            let descriptors = &mut self.state.world.descriptors;
            descriptors.reach_outside |= awaited
                .iter()
                .any(|(number, _)| *number >= 0 && !descriptors.open.contains_key(number));
        }
        self.state.world.block(call.thread, wait, state.deadline);
        self.state.world.thread_mut(call.thread).unfinished = Some(state);
        self.rewind_call(call.thread);
        Done::Suspended
    }

    /// What earlier attempts at a call left, or a start with this timeout.
    pub(super) fn attempts(
        &self,
        call: Call,
        timeout: Option<u64>,
        restartable: bool,
    ) -> Unfinished {
        let deadline = timeout.and_then(|timeout| self.to_deadline(timeout, None));
        self.state.world.thread(call.thread).unfinished.unwrap_or(Unfinished {
            deadline,
            done: 0,
            restartable,
        })
    }

    /// `poll`, `select`, `epoll_wait` and their variants.
    pub(super) fn multiplex(&mut self, call: Call) -> Result<Done> {
        let [first, second, third, fourth, fifth, sixth] = call.arguments;
        let millis =
            |millis: u64| u64::try_from(millis as i32).ok().map(|millis| millis * 1_000_000);
        let (timeout, [mask, mask_bytes]) = match call.number {
            SYS_poll => (Ok(millis(third)), [0; 2]),
            SYS_ppoll => (self.read_timeout(third, NANOS)?, [fourth, fifth]),
            SYS_select => (self.read_select_timeout(fifth)?, [0; 2]),
            SYS_pselect6 => {
                let mask = if sixth == 0 { [0; 2] } else { self.process.read_words(sixth)? };
                (self.read_timeout(fifth, NANOS)?, mask)
            }
            SYS_epoll_wait => (Ok(millis(fourth)), [0; 2]),
            SYS_epoll_pwait => (Ok(millis(fourth)), [fifth, sixth]),
            _ => (self.read_timeout(fourth, NANOS)?, [fifth, sixth]),
        };
        let Ok(timeout) = timeout else { return fails(EINVAL) };
        if mask != 0 {
            if mask_bytes != SIGNAL_SET_BYTES {
                return fails(EINVAL);
            }
            self.process.read_words::<1>(mask)?;
        }
        let mut state = self.attempts(call, timeout, false);
        let (ready, descriptors) = match call.number {
            SYS_poll | SYS_ppoll => {
                let entries = self.process.read_bytes(first, 8 * second.min(MOST_POLLED))?;
                let entry = |e: &[u8; 8]| {
                    (i32::from_le_bytes([e[0], e[1], e[2], e[3]]), i16::from_le_bytes([e[4], e[5]]))
                };
                (
                    self.process.syscall(SYS_poll, &[first, second, 0])?,
                    entries.as_chunks().0.iter().map(entry).collect(),
                )
            }
            SYS_select | SYS_pselect6 => self.try_select(call, state)?,
            _ => (
                self.process.syscall(SYS_epoll_wait, &[first, second, third, 0])?,
                vec![(first as i32, POLLIN)],
            ),
        };
        self.restore_mask(call.thread);
        if ready != 0 {
            return Ok(Done::Returns(ready));
        }
        // Even with no time to wait, these two let in a signal that their mask does not block.
        if mask != 0 && matches!(call.number, SYS_ppoll | SYS_pselect6) {
            let [blocked] = self.process.read_words(mask)?;
            if self.state.world.signals.pending_set(call.thread) & !blocked != 0 {
                state.deadline = state.deadline.map(|deadline| deadline.max(self.now() + 1));
            }
        }
        let done = self.block_and_retry(call, Wait::Descriptors(descriptors.into()), state, 0);
        if mask != 0 && matches!(done, Done::Suspended) {
            self.replace_mask(call.thread, mask)?;
        }
        Ok(done)
    }

    /// Unlike other calls, `select` takes a million microseconds or more.
    fn read_select_timeout(&self, address: u64) -> Result<Result<Option<u64>, InvalidTime>> {
        if address != 0 && self.process.read_words::<2>(address)?.iter().any(|n| (*n as i64) < 0) {
            return Ok(Err(InvalidTime));
        }
        self.read_duration(address, MICROS).map(Ok)
    }

    /// Selects without waiting. The sets are left as they were if the call will be made again.
    fn try_select(&mut self, call: Call, state: Unfinished) -> Result<(i64, Vec<(i32, i16)>)> {
        let [count, read, write, except, timeout, _] = call.arguments;
        let Ok(count) = u64::try_from(count as i32) else {
            return Ok((-i64::from(EINVAL), vec![]));
        };
        let count = count.min(MOST_POLLED);
        let (mut sets, mut descriptors) = (Vec::new(), Vec::new());
        for (address, event) in [(read, POLLIN), (write, POLLOUT), (except, POLLPRI)]
            .into_iter()
            .filter(|set| set.0 != 0)
        {
            let set = self.process.read_bytes(address, count.div_ceil(8))?;
            descriptors.extend(
                (0..count as usize)
                    .filter(|n| set[n / 8] >> (n % 8) & 1 != 0)
                    .map(|n| (n as i32, event)),
            );
            sets.push((address, set));
        }
        self.process.shared.write(SCRATCH, &[0; 16]);
        let ready = self.process.syscall(SYS_select, &[count, read, write, except, SCRATCH])?;
        let left = state.deadline.map(|deadline| deadline.saturating_sub(self.now()));
        if ready == 0 && left != Some(0) {
            sets.iter().try_for_each(|(address, set)| self.process.write(*address, set))?;
        } else if let Some(left) = left {
            self.process.write_words(
                timeout,
                &split(left, if call.number == SYS_select { MICROS } else { NANOS }),
            )?;
        }
        Ok((ready, descriptors))
    }
}
