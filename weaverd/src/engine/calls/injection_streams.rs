//! Short reads and writes. The rest is taken to arrive, or to find room, a moment later.

use libc::*;

use super::{Call, Done};
use crate::address::word_bytes;
use crate::engine::run::Halt;
use crate::engine::{Machine, Result};
use crate::process::OWN_SCRATCH;
use crate::schedule::{ChoiceKind, Fault};

/// A write to a pipe is never split more finely than this.
const ATOMIC_WRITE: u64 = PIPE_BUF as u64;
/// Where a rewritten `msghdr` and its buffers go.
const MESSAGE: u64 = OWN_SCRATCH + 64;
const BUFFERS: u64 = MESSAGE + size_of::<msghdr>() as u64;

/// The counts to try in place of `whole`: the least, about half, and the most.
fn cuts(whole: u64, unit: u64) -> Vec<u64> {
    let most = whole.saturating_sub(1) / unit;
    let mut cuts = [1, most.div_ceil(2), most].map(|units| units * unit).to_vec();
    cuts.dedup();
    cuts.retain(|cut| (1..whole).contains(cut));
    cuts
}

impl Machine {
    /// Carries out a call on a stream with a lower count, if that is what is chosen.
    pub(super) fn transfer_in_part(&mut self, call: Call) -> Result<Option<Done>> {
        let [descriptor, second, third, fourth, ..] = call.arguments;
        let (reads, flags) = match call.number {
            _ if !self.allows(Fault::ShortIo) => return Ok(None),
            SYS_read | SYS_readv => (true, 0),
            SYS_write | SYS_writev => (false, 0),
            SYS_recvfrom | SYS_sendto => (call.number == SYS_recvfrom, fourth as i32),
            SYS_recvmsg | SYS_sendmsg => (call.number == SYS_recvmsg, third as i32),
            SYS_ioctl if second == FIONREAD => (true, MSG_PEEK),
            _ => return Ok(None),
        };
        let Some(is_pipe) = self.stream_is_pipe(descriptor)? else { return Ok(None) };
        let inode =
            self.file_behind(descriptor).map(|file| std::os::unix::fs::MetadataExt::ino(&file));
        let counted = &mut self.state.world.processes.counted_streams;
        // A program that has asked how much is there may rely on getting it.
        counted.extend(inode.filter(|inode| flags & MSG_PEEK != 0 && !counted.contains(inode)));
        let is_counted = inode.is_some_and(|inode| counted.contains(&inode));
        let so_far = self.state.world.thread(call.thread).unfinished.map_or(0, |call| call.done);
        if so_far > 0 || reads && (is_pipe || is_counted || flags & (MSG_WAITALL | MSG_OOB) != 0) {
            return Ok(None);
        }
        let asked: u64 = self.buffers(call)?.iter().map(|[_, len]| len).sum();
        let is_tcp = !is_pipe && self.socket_option(descriptor, SO_DOMAIN)? != AF_UNIX;
        let status = self.process.syscall(SYS_fcntl, &[descriptor, F_GETFL as u64])? as i32;
        let blocks = status & O_NONBLOCK == 0 && flags & MSG_DONTWAIT == 0;
        let (whole, unit) = match () {
            () if reads => (asked.min(self.readable_in_part(descriptor, blocks)?), 1),
            // The reader's side covers a socket, and a call that will fail is left to fail.
            () if blocks && !is_pipe || !self.takes_more(descriptor)? => return Ok(None),
            () if is_pipe && status & O_DIRECT != 0 => return Ok(None),
            () => (asked, if is_tcp { 1 } else { ATOMIC_WRITE }),
        };
        let cuts = cuts(whole, unit);
        if cuts.is_empty() {
            return Ok(None);
        }
        let choice = self.choose(call.thread, ChoiceKind::ShortIo, 1 + cuts.len() as u32);
        let Some(&count) = cuts.get((choice.alternative as usize).wrapping_sub(1)) else {
            return Ok(None);
        };
        let (verb, reason) = match (reads, blocks) {
            (true, _) => (
                "gets",
                "A stream keeps no boundaries between writes, so a read may return any part that has arrived.",
            ),
            (false, true) => (
                "has written",
                "A write of more than 4,096 bytes to a pipe is not atomic, so a reader can see a part of it: see pipe(7).",
            ),
            (false, false) => (
                "writes",
                "A write that may not block takes only what fits in the buffer, whose size the program cannot rely on.",
            ),
        };
        let words = self.call_in_words(call.thread);
        self.remark(choice, format!("{verb} only {count} of {whole} bytes in {words}"), reason);
        self.transfer_only(call, count, blocks && !reads).map(Some)
    }

    /// Moves `count` bytes. A call that `goes_on` moves the rest when its thread next runs.
    fn transfer_only(&mut self, call: Call, count: u64, goes_on: bool) -> Result<Done> {
        let (mut buffers, mut left, mut short) = (self.buffers(call)?, count, call);
        for [_, len] in &mut buffers {
            *len = left.min(*len);
            left -= *len;
        }
        self.process.shared.write(BUFFERS, &word_bytes(buffers.as_flattened()));
        let has_header = matches!(call.number, SYS_recvmsg | SYS_sendmsg);
        match call.number {
            _ if has_header => {
                let mut header: [u64; 7] = self.process.read_words(call.arguments[1])?;
                header[2] = BUFFERS;
                self.process.shared.write(MESSAGE, &word_bytes(&header));
                short.arguments[1] = MESSAGE;
            }
            SYS_readv | SYS_writev => short.arguments[1] = BUFFERS,
            _ => short.arguments[2] = count,
        }
        let done = self.dispatch(short)?;
        if call.number == SYS_recvmsg {
            let mut header: [u64; 7] = self.process.read_words(MESSAGE)?;
            header[2] = self.process.read_words::<3>(call.arguments[1])?[2];
            self.process.write_words(call.arguments[1], &header)?;
        }
        match done {
            Done::Returns(moved @ 1..) if goes_on => {
                let mut state = self.attempts(call, None, true);
                state.done = moved as u64;
                self.state.world.thread_mut(call.thread).unfinished = Some(state);
                self.state.world.thread_mut(call.thread).progress.yielding = true;
                Ok(Done::Deferred(Halt::Paused))
            }
            done => self.raise_edges(call.arguments[0]).map(|()| done),
        }
    }

    /// How many bytes a socket holds, or 0 if the program may know that all of them have come.
    fn readable_in_part(&mut self, descriptor: u64, blocks: bool) -> Result<u64> {
        // A program that polls may have been told of the hang-up, which comes after all data.
        let has_ended = !blocks && self.poll(&[(descriptor as i32, POLLRDHUP)], 0)?[0];
        if has_ended || self.socket_option(descriptor, SO_RCVLOWAT)? > 1 {
            return Ok(0);
        }
        self.process.shared.write(OWN_SCRATCH, &[0; 4]);
        self.process.syscall(SYS_ioctl, &[descriptor, FIONREAD, OWN_SCRATCH])?;
        Ok(self.process.read_u32(OWN_SCRATCH)?.into())
    }

    fn takes_more(&mut self, descriptor: u64) -> Result<bool> {
        let ready = self.poll(&[(descriptor as i32, POLLOUT), (descriptor as i32, 0)], 0)?;
        Ok(ready == [true, false])
    }

    pub(super) fn socket_option(&mut self, descriptor: u64, option: i32) -> Result<i32> {
        self.process.shared.write(OWN_SCRATCH, &word_bytes(&[0, 4]));
        let arguments =
            [descriptor, SOL_SOCKET as u64, option as u64, OWN_SCRATCH, OWN_SCRATCH + 8];
        self.process.syscall(SYS_getsockopt, &arguments)?;
        Ok(self.process.read_u32(OWN_SCRATCH)? as i32)
    }

    /// Has every epoll instance that watches a descriptor report it again. A program that takes a
    /// short count to mean "drained" or "full" waits for exactly that.
    fn raise_edges(&mut self, descriptor: u64) -> Result<()> {
        let Some(file) = self.file_behind(descriptor) else { return Ok(()) };
        let inode = format!("ino:{:x}", std::os::unix::fs::MetadataExt::ino(&file));
        let numbers: Vec<i32> = self.state.world.descriptors.open.keys().copied().collect();
        for epoll in numbers {
            let path = self.process.tracee().proc_path(format_args!("fdinfo/{epoll}"));
            for line in std::fs::read_to_string(path).unwrap_or_default().lines() {
                let fields: Vec<&str> = line.split_whitespace().collect();
                let ["tfd:", watched, "events:", events, "data:", data, _, found, ..] = fields[..]
                else {
                    continue;
                };
                let numbers = (
                    watched.parse(),
                    u32::from_str_radix(events, 16),
                    u64::from_str_radix(data, 16),
                );
                if let (Ok(watched), Ok(events), Ok(data)) = numbers
                    && found == inode
                {
                    let event = [&events.to_le_bytes()[..], &data.to_le_bytes()].concat();
                    self.process.shared.write(OWN_SCRATCH, &event);
                    let arguments = [epoll as u64, EPOLL_CTL_MOD as u64, watched, OWN_SCRATCH];
                    self.process.syscall(SYS_epoll_ctl, &arguments)?;
                }
            }
        }
        self.after_kernel_change()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_a_proper_part_in_whole_units() {
        assert!(cuts(1, 1).is_empty());
        assert_eq!(cuts(2, 1), [1]);
        assert_eq!(cuts(2000, 1), [1, 1000, 1999]);
        assert!(cuts(4096, ATOMIC_WRITE).is_empty());
        assert_eq!(cuts(10_000, ATOMIC_WRITE), [4096, 8192]);
    }
}
