//! The memory that steps touch, and which of it threads share.

use std::hash::BuildHasher;

use rustc_hash::FxHashMap;

use crate::schedule::{Step, StepKind, ThreadId};

const LINE_BYTES: u64 = 64;
/// How much of a bulk access is compared with others.
pub(super) const LONGEST_ACCESS: u32 = 64 << 10;

/// Locations that no address names.
const KERNEL: u64 = 1 << 62;
const THREAD_IDS: u64 = KERNEL + LINE_BYTES;
const KERNEL_OBJECTS: u64 = THREAD_IDS + LINE_BYTES;
const FUTEX_QUEUE: u64 = 1 << 63;

impl Step {
    /// Identifies the code that takes it, alike in threads that run the same code.
    pub fn context(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one((self.pc, self.callers, self.kind))
    }

    /// Whether it may change the memory at its address.
    pub fn writes(&self) -> bool {
        matches!(self.kind, StepKind::Write | StepKind::Atomic | StepKind::Free | StepKind::Exit)
    }

    /// Whether it reads or changes the memory at its address.
    pub fn touches_memory(&self) -> bool {
        self.writes() || matches!(self.kind, StepKind::Read | StepKind::Wait)
    }

    /// The objects that a system call touches, and whether it changes each. Its address packs up
    /// to four. One that names none may touch any.
    pub fn kernel_objects(&self) -> impl Iterator<Item = (u16, bool)> {
        let halves = [0, 16, 32, 48].map(|shift| (self.address >> shift) as u16);
        halves.into_iter().filter(|half| *half != 0).map(|half| (half >> 1, half & 1 != 0))
    }

    /// Calls `visit` with each line that it touches, the bytes there, and whether it writes.
    #[inline(always)]
    fn footprint(&self, mut visit: impl FnMut(u64, u64, bool)) {
        let mut span = |start: u64, size: u32, writes| {
            let end = start.saturating_add(size.min(LONGEST_ACCESS).into());
            let mut at = start;
            while at < end {
                let len = (end - at).min(LINE_BYTES - at % LINE_BYTES);
                visit(at / LINE_BYTES, u64::MAX >> (64 - len) << (at % LINE_BYTES), writes);
                at += len;
            }
        };
        if self.touches_memory() {
            span(self.address, self.size, self.writes());
        }
        match self.kind {
            StepKind::Wait | StepKind::Wake | StepKind::Timeout if self.address != 0 => {
                span(FUTEX_QUEUE | self.address, 1, true)
            }
            StepKind::Syscall => {
                span(KERNEL, 1, self.address == 0);
                for (object, writes) in self.kernel_objects() {
                    span(KERNEL_OBJECTS + u64::from(object), 1, writes);
                }
            }
            StepKind::Spawn => span(THREAD_IDS, 1, true),
            _ => {}
        }
    }
}

/// A step's access to some bytes of one line.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub step: u32,
    /// Lines are numbered from 0 as they are first touched.
    pub line: u32,
    pub bytes: u64,
    pub writes: bool,
}

/// How a line's bytes are used. Each mask has a bit for each byte.
struct Usage {
    /// The thread that touched it last, and what it has touched since it took over.
    thread: ThreadId,
    lately: u64,
    /// What was touched before that, and what was touched on both sides of a change of thread.
    before: u64,
    shared: u64,
    written: u64,
}

/// The accesses to bytes that threads may share and that are written, and the number of lines.
pub(super) fn shared_touches(steps: &[Step]) -> (Vec<Touch>, usize) {
    let mut numbers = FxHashMap::with_capacity_and_hasher(steps.len() / 8, Default::default());
    let (mut usages, mut touches) = (Vec::<Usage>::new(), Vec::with_capacity(steps.len()));
    let mut latest = (u64::MAX, 0);
    for (index, step) in (0..).zip(steps) {
        step.footprint(|address, bytes, writes| {
            if latest.0 != address {
                latest = (address, *numbers.entry(address).or_insert(usages.len() as u32));
            }
            let line = latest.1;
            if line as usize == usages.len() {
                usages.push(Usage {
                    thread: step.thread,
                    lately: 0,
                    before: 0,
                    shared: 0,
                    written: 0,
                });
            }
            let usage = &mut usages[line as usize];
            if std::mem::replace(&mut usage.thread, step.thread) != step.thread {
                usage.before |= std::mem::take(&mut usage.lately);
            }
            usage.lately |= bytes;
            usage.shared |= usage.before & bytes;
            usage.written |= if writes { bytes } else { 0 };
            touches.push(Touch { step: index, line, bytes, writes });
        });
    }
    touches.retain(|touch| {
        let usage = &usages[touch.line as usize];
        touch.bytes & usage.shared & usage.written != 0
    });
    (touches, usages.len())
}
