//! Calls that move bytes through one descriptor. A write that would block ends only when all of it
//! has gone, as it does in the kernel.

use libc::*;

use super::{Call, Done, table};
use crate::address::word_bytes;
use crate::engine::{Machine, Result, Wait};
use crate::model::descriptors::Kind;
use crate::sys::abi::layout::SCRATCH;

/// How much output is kept from its start, and from its end.
const KEPT_OUTPUT: usize = 256 << 10;

/// Adds to captured output, and drops the middle of a flood.
pub fn append_output(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend_from_slice(bytes);
    if output.len() > 4 * KEPT_OUTPUT {
        output.splice(KEPT_OUTPUT..output.len() - KEPT_OUTPUT, *b"\n[output left out]\n");
    }
}

impl Machine {
    pub(super) fn transfer(&mut self, call: Call) -> Result<Done> {
        let [number, buffer, len, flags, ..] = call.arguments;
        let descriptor = self.state.world.descriptors.open.get(&(number as i32)).copied();
        let event = table::direction(call.number).unwrap_or(POLLIN);
        match (call.number, descriptor.map(|descriptor| descriptor.kind)) {
            (SYS_write | SYS_writev, Some(Kind::Output)) => return self.capture(call),
            (SYS_write, Some(Kind::Name(thread))) => {
                self.set_name(thread, &self.process.read_bytes(buffer, len)?);
                return Ok(Done::Returns(len as i64));
            }
            (SYS_read, Some(Kind::Random)) => {
                return self.give_random(call.thread, buffer, len).map(Done::Returns);
            }
            (SYS_connect, _) => self.note_connection(buffer, len)?,
            (SYS_sendto, _) if call.arguments[4] != 0 => {
                self.note_connection(call.arguments[4], call.arguments[5])?
            }
            // It may bring descriptors.
            (SYS_recvmsg, _) => {
                self.process.tainted |= self.process.read_words::<6>(buffer)?[5] != 0
            }
            _ => {}
        }
        let timeout =
            descriptor.and_then(|descriptor| descriptor.timeouts[usize::from(event == POLLOUT)]);
        let is_retry = self.state.world.thread(call.thread).unfinished.is_some();
        let mut state = self.attempts(call, timeout, timeout.is_none());
        let flags = match call.number {
            SYS_recvmsg | SYS_sendmsg => len as i32,
            SYS_recvfrom | SYS_sendto | SYS_recvmmsg | SYS_sendmmsg => flags as i32,
            _ => 0,
        };
        let wants_all = matches!(call.number, SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg)
            || matches!(call.number, SYS_recvfrom | SYS_recvmsg) && flags & MSG_WAITALL != 0;
        let arguments = self.remainder(call, state.done)?;
        let (mut result, blocking) = self.process.attempt(call.number, &arguments)?;
        if call.number == SYS_connect && is_retry && result == -i64::from(EISCONN) {
            result = 0;
        }
        let would_block = matches!(-result as i32, EAGAIN | EINPROGRESS | EALREADY) && result < 0;
        if !would_block || call.number == SYS_connect {
            self.state.world.inputs += u64::from(result > 0);
            if event == POLLOUT && result > 0 {
                self.note_written(number);
            }
            if table::opens_descriptor(call) {
                self.note_opened(result, Kind::Other);
            }
            self.after_kernel_change()?;
        }
        let is_partial = wants_all
            && result > 0
            && state.done + (result as u64) < self.buffers(call)?.iter().map(|[_, len]| len).sum();
        state.done += if wants_all { result.max(0) as u64 } else { 0 };
        let so_far = if state.done > 0 { state.done as i64 } else { result };
        if !blocking || flags & MSG_DONTWAIT != 0 || !(would_block || is_partial) {
            return Ok(Done::Returns(so_far));
        }
        let done = self.block_and_retry(
            call,
            Wait::Descriptors([(number as i32, event)].into()),
            state,
            so_far,
        );
        self.poll_waiters(0).map(|()| done)
    }

    fn capture(&mut self, call: Call) -> Result<Done> {
        let mut total = 0;
        for [part, len] in self.buffers(call)? {
            let bytes = self.process.read_bytes(part, len.min(1 << 30))?;
            append_output(&mut self.state.output, &bytes);
            total += bytes.len() as i64;
        }
        Ok(Done::Returns(total))
    }

    /// The address and length of each buffer of a call.
    pub(super) fn buffers(&self, call: Call) -> Result<Vec<[u64; 2]>> {
        let [_, mut address, mut count, ..] = call.arguments;
        match call.number {
            SYS_sendmsg | SYS_recvmsg => {
                [_, _, address, count] = self.process.read_words(address)?
            }
            SYS_writev => {}
            _ => return Ok(vec![[address, count]]),
        }
        let read = |index: u64| self.process.read_words(address.wrapping_add(16 * index));
        (0..count.min(UIO_MAXIOV as u64)).map(read).collect()
    }

    /// The arguments with which a call goes on after `done` bytes.
    fn remainder(&mut self, call: Call, mut done: u64) -> Result<[u64; 6]> {
        let mut arguments = call.arguments;
        if done == 0 {
            return Ok(arguments);
        }
        let mut buffers = self.buffers(call)?;
        for [address, len] in &mut buffers {
            let skipped = done.min(*len);
            (*address, *len, done) = (*address + skipped, *len - skipped, done - skipped);
        }
        // A message's address and control data went with its first bytes.
        let (list, count) = (SCRATCH + size_of::<msghdr>() as u64, buffers.len() as u64);
        self.process.shared.write(SCRATCH, &word_bytes(&[0, 0, list, count, 0, 0, 0]));
        self.process.shared.write(list, &word_bytes(buffers.as_flattened()));
        match call.number {
            SYS_sendmsg | SYS_recvmsg => arguments[1] = SCRATCH,
            SYS_writev => arguments[1] = list,
            _ => [arguments[1], arguments[2]] = buffers[0],
        }
        Ok(arguments)
    }
}
