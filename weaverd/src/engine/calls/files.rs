//! Calls that the kernel carries out, and what the model must note of them.

use std::ops::RangeInclusive;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use libc::*;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::table::{self, Footprint};
use super::time::MICROS;
use super::{Call, Done};
use crate::engine::{Machine, Result, Wait};
use crate::model::descriptors::{Descriptor, Kind};
use crate::sys::abi::layout::SCRATCH;
use crate::sys::abi::quick_calls::REALTIME_START;

impl Machine {
    pub(super) fn file_call(&mut self, mut call: Call, footprint: Footprint) -> Result<Done> {
        let [first, second, third, fourth, ..] = call.arguments;
        let waits = ask_without_waiting(&mut call);
        let result = self.pass(call)?;
        if waits && matches!(-result as i32, EAGAIN | EACCES) {
            self.state.world.descriptors.reach_outside |= !self.is_temporary(first);
            return Ok(self.block_and_retry(
                call,
                Wait::Kernel,
                self.attempts(call, None, true),
                0,
            ));
        }
        let duplicates =
            call.number == SYS_fcntl && matches!(second as i32, F_DUPFD | F_DUPFD_CLOEXEC);
        match call.number {
            _ if result < 0 => return Ok(Done::Returns(result)),
            SYS_close => self.note_closed(first as i32..=first as i32),
            SYS_close_range => {
                self.note_closed(first as i32..=(second as u32).min(i32::MAX as u32) as i32)
            }
            SYS_dup2 | SYS_dup3 if first == second => {}
            number if duplicates || matches!(number, SYS_dup | SYS_dup2 | SYS_dup3) => {
                self.note_closed(result as i32..=result as i32);
                let open = &mut self.state.world.descriptors.open;
                let original =
                    open.get(&(first as i32)).copied().unwrap_or(Descriptor::new(Kind::Other));
                open.insert(result as i32, Descriptor { in_snapshot: false, ..original });
            }
            SYS_pipe | SYS_pipe2 | SYS_socketpair => {
                let [pair] = self.process.read_words(if call.number == SYS_socketpair {
                    fourth
                } else {
                    first
                })?;
                [pair as u32, (pair >> 32) as u32]
                    .into_iter()
                    .for_each(|end| self.note_opened(end.into(), Kind::Other));
            }
            SYS_socket => self.note_socket(result, first as i32)?,
            SYS_bind => self.note_binding(call)?,
            SYS_setsockopt
                if second as i32 == SOL_SOCKET
                    && matches!(third as i32, SO_RCVTIMEO | SO_SNDTIMEO) =>
            {
                let timeout = self.read_duration(fourth, MICROS)?.filter(|timeout| *timeout > 0);
                if let Some(descriptor) = self.state.world.descriptors.open.get_mut(&(first as i32))
                {
                    descriptor.timeouts[usize::from(third as i32 == SO_SNDTIMEO)] = timeout;
                }
            }
            _ if table::opens_descriptor(call) => {
                let kind = self.kind_of_opened(call, result);
                self.note_opened(result, kind);
            }
            SYS_pread64 | SYS_preadv | SYS_getdents64 => self.state.world.inputs += 1,
            SYS_pwrite64 | SYS_pwritev => {
                self.state.world.inputs += 1;
                self.note_written(first);
            }
            SYS_ftruncate | SYS_fallocate => self.note_written(first),
            SYS_copy_file_range => self.note_written(third),
            _ => {}
        }
        // Closing any descriptor may release a lock.
        if footprint >= Footprint::Shared || call.number == SYS_close && self.state.entangled {
            self.after_kernel_change()?;
        }
        Ok(Done::Returns(result))
    }

    fn kind_of_opened(&mut self, call: Call, descriptor: i64) -> Kind {
        let Some((path, flags)) = table::opened_path(call) else { return Kind::Other };
        let path = self.read_string(path);
        if matches!(&path[..], b"/dev/urandom" | b"/dev/random") {
            return Kind::Random;
        } else if self.scratch.view.borrow().stores(&path) {
            return Kind::Other;
        }
        let link = self.process.tracee().descriptor_path(descriptor as u64);
        let Ok(metadata) = std::fs::metadata(&link) else { return Kind::Other };
        if metadata.file_type().is_fifo() {
            self.state.entangled = true;
            self.state.world.descriptors.reach_outside |= !self.is_temporary(descriptor as u64);
            return Kind::Other;
        }
        if table::is_read_only(flags) {
            return Kind::ReadOnly;
        }
        if !self.is_temporary(descriptor as u64) {
            return Kind::Other;
        }
        if metadata.len() == 0 {
            self.touch(descriptor as u64);
        }
        Kind::Temporary
    }

    /// Whether a descriptor's file is in the temporary folder, or is a private copy.
    fn is_temporary(&self, descriptor: u64) -> bool {
        let file = std::fs::read_link(self.process.tracee().descriptor_path(descriptor));
        file.is_ok_and(|file| self.scratch.holds(file.as_os_str().as_encoded_bytes()))
    }

    /// Notes that a descriptor has been written through.
    pub(super) fn note_written(&mut self, descriptor: u64) {
        if self.state.world.descriptors.kind(descriptor) == Some(Kind::Temporary) {
            self.touch(descriptor);
        }
    }

    /// Dates a file by the virtual clock, or a program would take what it just wrote for years old.
    fn touch(&mut self, descriptor: u64) {
        let now = TimeSpec::from(Duration::from_nanos(REALTIME_START + self.now()));
        let link = self.process.tracee().descriptor_path(descriptor);
        // A file system that refuses keeps the real time.
        let _ = utimensat(nix::fcntl::AT_FDCWD, &*link, &now, &now, UtimensatFlags::FollowSymlink);
    }

    pub(super) fn note_opened(&mut self, descriptor: i64, kind: Kind) {
        if descriptor >= 0 {
            self.state.world.descriptors.open.insert(descriptor as i32, Descriptor::new(kind));
        }
    }

    fn note_closed(&mut self, numbers: RangeInclusive<i32>) {
        let world = &mut self.state.world;
        world.descriptors.open.retain(|number, descriptor| {
            let closed = numbers.contains(number);
            if closed {
                self.process.tainted |= descriptor.in_snapshot;
            }
            !closed
        });
    }

    fn note_socket(&mut self, descriptor: i64, family: i32) -> Result<()> {
        self.note_opened(descriptor, Kind::Other);
        let descriptors = &mut self.state.world.descriptors;
        descriptors.reach_outside |= !matches!(family, AF_UNIX | AF_INET | AF_INET6);
        if matches!(family, AF_INET | AF_INET6) {
            descriptors.use_network = true;
            // Nagle's algorithm would hold data back on the real clock. Only TCP has the option.
            self.process.shared.write(SCRATCH, &1_i32.to_le_bytes());
            self.process.syscall(
                SYS_setsockopt,
                &[descriptor as u64, IPPROTO_TCP as u64, TCP_NODELAY as u64, SCRATCH, 4],
            )?;
        }
        Ok(())
    }

    fn note_binding(&mut self, call: Call) -> Result<()> {
        let asked = self.read_endpoint(call.arguments[1], call.arguments[2])?;
        // Anyone can connect to an endpoint that is known in advance.
        let is_public = asked.iter().any(|byte| *byte != 0) && !self.scratch.holds(&asked);
        self.shares_machine |= is_public;
        self.state.world.descriptors.reach_outside |= is_public;
        self.note_bound(call.arguments[0])
    }

    /// Records the address that a socket has been bound to.
    pub(super) fn note_bound(&mut self, socket: u64) -> Result<()> {
        const LONGEST_ADDRESS: u32 = 128;
        let (len_at, address_at) = (SCRATCH, SCRATCH + 8);
        self.process.shared.bytes(address_at, LONGEST_ADDRESS as usize).fill(0);
        self.process.shared.write(len_at, &LONGEST_ADDRESS.to_le_bytes());
        self.process.syscall(SYS_getsockname, &[socket, address_at, len_at])?;
        let endpoint = endpoint(self.process.shared.bytes(address_at, LONGEST_ADDRESS as usize));
        self.state.world.descriptors.bound.push(endpoint);
        Ok(())
    }

    fn read_endpoint(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        Ok(endpoint(&self.process.read_bytes(address, u64::from(len as u32).min(128))?))
    }

    /// A connection to anything that the subject has not bound leads outside.
    pub(super) fn note_connection(&mut self, address: u64, len: u64) -> Result<()> {
        let endpoint = self.read_endpoint(address, len)?;
        let descriptors = &mut self.state.world.descriptors;
        descriptors.reach_outside |= !descriptors.bound.contains(&endpoint);
        Ok(())
    }
}

/// The port or path in a socket address.
fn endpoint(address: &[u8]) -> Vec<u8> {
    match address {
        [family, _, path @ ..] if i32::from(*family) == AF_UNIX => {
            path.iter().copied().filter(|byte| *byte != 0).collect()
        }
        _ => address.get(2..4).unwrap_or_default().to_vec(),
    }
}

/// Turns a call that waits for a file lock into one that does not, and says whether it was one.
fn ask_without_waiting(call: &mut Call) -> bool {
    let operation = call.arguments[1] as i32;
    call.arguments[1] = match (call.number, operation) {
        (SYS_flock, LOCK_SH | LOCK_EX) => operation | LOCK_NB,
        (SYS_fcntl, F_SETLKW) => F_SETLK,
        (SYS_fcntl, F_OFD_SETLKW) => F_OFD_SETLK,
        _ => return false,
    } as u64;
    true
}
