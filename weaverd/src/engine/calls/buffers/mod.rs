//! The memory that steps touch without naming it: the buffers of system calls, and the
//! mappings of the files that they read and write.

mod table;

use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use libc::*;
use table::{Length, Pointer};

use super::{Call, name};
use crate::engine::{Machine, Result};
use crate::schedule::{Buffer, StepKind, ThreadId};
use crate::sys::abi::flag;
use crate::sys::abi::layout::{FREED_BITS, HEAP, HEAP_END};

/// Each shared mapping of a file, with the file's inode.
pub type MappedFiles = Vec<(Range<u64>, u64)>;

/// What a step of a call names if only calls that could touch anything conflict with it, such as
/// `kill`, `close` and `sched_setaffinity`: a kernel object that nothing writes.
const SETTINGS: u64 = 3 << 1;

fn pointers_of(call: Call) -> Option<&'static [Pointer]> {
    match call.number {
        SYS_fcntl | SYS_ioctl => table::command_pointers(call.number, call.arguments[1]),
        SYS_prctl | SYS_arch_prctl => table::option_pointers(call.number, call.arguments[0]),
        number => table::pointers(number),
    }
}

impl Machine {
    /// Makes a step of a call that is a thread's private business when libc or std starts the thread,
    /// but not when the program makes it. If this says true, the call is made again after that step.
    pub(super) fn steps_before(&mut self, call: Call) -> bool {
        let [first, _, _, flags, ..] = call.arguments;
        let (kind, objects) = match call.number {
            SYS_getrandom | SYS_sigaltstack | SYS_arch_prctl => (StepKind::Local, 0),
            // A signal that is sent just before it is unblocked arrives as one sent just after does.
            SYS_rt_sigprocmask if !self.blocks_more_signals(call) => (StepKind::Local, 0),
            SYS_rt_sigprocmask | SYS_sched_getaffinity | SYS_getcpu => {
                (StepKind::Syscall, SETTINGS)
            }
            SYS_prctl if matches!(first as i32, PR_SET_NAME | PR_GET_NAME) => {
                (StepKind::Syscall, SETTINGS)
            }
            SYS_prctl => (StepKind::Syscall, 0),
            // It needs its descriptor. One that replaces a mapping takes a step for that.
            SYS_mmap if flags as i32 & (MAP_ANONYMOUS | MAP_FIXED) == 0 => {
                (StepKind::Syscall, SETTINGS)
            }
            _ => return false,
        };
        let takes_step = self.take_step_first(call, None);
        if takes_step {
            self.recorder.returns_as(call.thread, kind, objects);
        }
        takes_step
    }

    fn blocks_more_signals(&self, call: Call) -> bool {
        let ([how, new, ..], blocked) = (call.arguments, self.context(call.thread).signal_mask);
        how as i32 != SIG_UNBLOCK
            && new != 0
            && self.process.read_words(new).is_ok_and(|[signals]| signals & !blocked != 0)
    }

    /// The start of a buffer that a call has used although it had been freed.
    pub(super) fn freed_buffer(&self, call: Call, result: i64) -> Option<u64> {
        if result < 0 || !self.is_searched() || self.is_muted(call.thread) {
            return None;
        }
        let may_be_freed = |address: u64| {
            (HEAP..HEAP_END).contains(&address)
                && self.process.shared.shadow(address) & flag::FREED != 0
        };
        let is_freed = |address: u64| {
            let granule = (address - HEAP) / 16;
            let bits = self.process.read_words(FREED_BITS + granule / 64 * 8);
            bits.is_ok_and(|[bits]| bits >> (granule % 64) & 1 != 0)
        };
        let is_suspect = |pointer: &&Pointer| {
            matches!(pointer.length, Length::Vectors | Length::Message)
                || may_be_freed(call.arguments[pointer.argument])
        };
        let suspects = pointers_of(call)?.iter().filter(is_suspect);
        let mut spans = suspects.flat_map(|pointer| self.spans(call, pointer, result as u64));
        let freed =
            spans.find(|&(start, size, _)| size > 0 && may_be_freed(start) && is_freed(start));
        freed.map(|(start, ..)| start)
    }

    /// Adds what a call has read and written to its thread's latest step. No other thread has run
    /// since that step.
    pub(super) fn note_buffers(&mut self, call: Call, result: i64) -> Result<()> {
        self.note_mapping(call, result)?;
        let steps = &self.recorder.trace.steps;
        let is_own = steps.last().is_some_and(|step| step.thread == call.thread);
        if !is_own || !self.recorder.trace.whole || self.context(call.thread).pace.muted != 0 {
            return Ok(());
        }
        let step = steps.len() as u32 - 1;
        let pointers = pointers_of(call);
        if pointers.is_none() && result >= 0 {
            let gap = format!("the memory that {} reads and writes is not seen", name(call.number));
            self.recorder.trace.gaps.insert(gap.into());
        }
        // A call that fails may have read its arguments, but has written nothing.
        let is_used =
            |it: &&Pointer| call.arguments[it.argument] != 0 && (result >= 0 || !it.writes);
        let mut spans = self.mapped_spans(call);
        for pointer in pointers.unwrap_or_default().iter().filter(is_used) {
            let touched = self.spans(call, pointer, result.max(0) as u64);
            // Of the other kinds of buffer, the kernel may use only a part.
            if matches!(pointer.length, Length::Returned { .. } | Length::Vectors) {
                self.check_buffers(step, &touched);
            }
            spans.extend(touched);
        }
        for (address, size, writes) in spans.into_iter().filter(|(_, size, _)| *size > 0) {
            let address = self.state.world.global_address(address);
            let size = size.try_into().unwrap_or(u32::MAX);
            self.recorder.trace.buffers.push(Buffer { step, address, size, writes });
        }
        Ok(())
    }

    /// The address and size of all that `pointer` leads to, and whether it is written.
    fn spans(&self, call: Call, pointer: &Pointer, result: u64) -> Vec<(u64, u64, bool)> {
        let (address, writes) = (call.arguments[pointer.argument], pointer.writes);
        let next = call.arguments.get(pointer.argument + 1).copied().unwrap_or(0);
        let size = match pointer.length {
            Length::Bytes(size) => size as u64,
            Length::Counted { argument, each } => {
                u64::from(call.arguments[argument] as u32) * each as u64
            }
            Length::Returned { each } => result * each as u64,
            Length::String => self.read_string(address).len() as u64 + 1,
            Length::Name => (self.read_string(address).len() as u64 + 1).min(15),
            Length::Descriptors => u64::from(call.arguments[0] as u32).div_ceil(64) * 8,
            Length::Address => {
                let size = self.process.read_u32(next).unwrap_or(0);
                return vec![(address, size.into(), true), (next, 4, true)];
            }
            Length::Vectors => return self.vector_spans([address, next], result, writes),
            Length::Message => {
                let [name, name_size, list, count, control, control_size] =
                    self.process.read_words(address).unwrap_or_default();
                let mut spans = self.vector_spans([list, count], result, writes);
                spans.push((address, size_of::<msghdr>() as u64, writes));
                let others = [(name, u64::from(name_size as u32)), (control, control_size)];
                let others = others.into_iter().filter(|(address, _)| *address != 0);
                spans.extend(others.map(|(address, size)| (address, size, writes)));
                return spans;
            }
        };
        vec![(address, size, writes)]
    }

    fn vector_spans(
        &self,
        [list, count]: [u64; 2],
        mut left: u64,
        writes: bool,
    ) -> Vec<(u64, u64, bool)> {
        let (count, each) = (count.min(UIO_MAXIOV as u64), size_of::<iovec>() as u64);
        let mut spans = vec![(list, count * each, false)];
        for index in 0..count {
            let Ok([address, size]) = self.process.read_words(list.wrapping_add(index * each))
            else {
                break;
            };
            spans.push((address, size.min(left), writes));
            left -= size.min(left);
        }
        spans
    }

    /// The mappings of the file that a call reads or writes.
    fn mapped_spans(&self, call: Call) -> Vec<(u64, u64, bool)> {
        let writes = match call.number {
            _ if self.state.mapped_files.is_empty() => return Vec::new(),
            SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 => false,
            SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 => true,
            SYS_ftruncate | SYS_fallocate => true,
            _ => return Vec::new(),
        };
        let file = self.inode(call.arguments[0]);
        let mappings = self.state.mapped_files.iter().filter(|(_, inode)| Some(*inode) == file);
        mappings.map(|(range, _)| (range.start, range.end - range.start, writes)).collect()
    }

    fn inode(&self, descriptor: u64) -> Option<u64> {
        Some(std::fs::metadata(self.process.tracee().descriptor_path(descriptor)).ok()?.ino())
    }

    fn note_mapping(&mut self, call: Call, result: i64) -> Result<()> {
        let [_, len, _, flags, descriptor, _] = call.arguments;
        let is_second = match call.number {
            _ if result < 0 => false,
            SYS_mmap if flags as i32 & (MAP_SHARED | MAP_ANONYMOUS) == MAP_SHARED => {
                let Some(inode) = self.inode(descriptor) else { return Ok(()) };
                let files = &mut self.state.mapped_files;
                let is_second = files.iter().any(|(_, other)| *other == inode);
                files.push((result as u64..result as u64 + len, inode));
                is_second
            }
            // With an old size of zero, it maps the same pages again.
            SYS_mremap => len == 0,
            _ => false,
        };
        // The model of processes gives each shared byte one address, however often it is mapped.
        if is_second { self.found_tree() } else { Ok(()) }
    }

    /// [`Pace::muted`](crate::sys::abi::Pace::muted) for a thread that `parent` is starting. glibc
    /// runs a new thread muted until it calls the program.
    pub(super) fn first_muting(&self, parent: ThreadId) -> u64 {
        let context = self.context(parent);
        let mut libc = self.state.loaded.iter().filter(|module| module.image.is_libc());
        let is_glibcs = libc.any(|module| module.has_code_at(context.registers.rip));
        if is_glibcs && self.state.translated { u64::MAX } else { 0 }
    }
}
