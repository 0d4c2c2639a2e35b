//! The memory that steps touch, and which of it threads share.

use std::hash::BuildHasher;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::schedule::{Step, StepKind, ThreadId, Trace};

const LINE_BYTES: u64 = 64;
/// How much of a bulk access is compared with others.
pub(super) const LONGEST_ACCESS: u32 = 1 << 20;

/// Locations that no address names.
const KERNEL: u64 = 1 << 62;
const THREAD_IDS: u64 = KERNEL + LINE_BYTES;
const KERNEL_OBJECTS: u64 = THREAD_IDS + LINE_BYTES;
const FUTEX_QUEUE: u64 = 1 << 63;

/// How a step touches memory. Two touches in one mode commute, unless that is `Write`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    Write,
    /// Changes a reference count, and does not bring it to zero.
    Reference,
    /// Adds to a word without looking at it.
    Addition,
}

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

    /// Calls `visit` with the start and size of each thing that it touches, and whether it writes.
    #[inline(always)]
    fn footprint(&self, mut visit: impl FnMut(u64, u32, bool)) {
        if self.touches_memory() {
            visit(self.address, self.size, self.writes());
        }
        match self.kind {
            StepKind::Wait | StepKind::Wake | StepKind::Timeout if self.address != 0 => {
                visit(FUTEX_QUEUE | self.address, 1, true)
            }
            StepKind::Syscall => {
                visit(KERNEL, 1, self.address == 0);
                for (object, writes) in self.kernel_objects() {
                    visit(KERNEL_OBJECTS + u64::from(object), 1, writes);
                }
            }
            StepKind::Spawn => visit(THREAD_IDS, 1, true),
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
    pub mode: Mode,
}

/// How a line's bytes are used. Each mask has a bit for each byte.
#[derive(Default)]
struct Usage {
    /// The thread that touched it last, and what it has touched since it took over.
    thread: ThreadId,
    lately: u64,
    /// What was touched before that, and what was touched on both sides of a change of thread.
    before: u64,
    shared: u64,
    written: u64,
}

/// A trace, with its accesses to bytes that threads may share and that are written.
pub struct Sharing<'a> {
    pub(super) trace: &'a Trace,
    /// Ordered by step.
    pub(super) touches: Vec<Touch>,
    pub(super) lines: usize,
}

impl Sharing<'_> {
    /// Sorts out the accesses of `trace`.
    pub fn of(trace: &Trace) -> Sharing<'_> {
        let steps = &trace.steps;
        let mut numbers = FxHashMap::with_capacity_and_hasher(steps.len() / 8, Default::default());
        let (mut usages, mut touches) = (Vec::<Usage>::new(), Vec::with_capacity(steps.len()));
        let (mut latest, mut buffers) = ((u64::MAX, 0), trace.buffers.iter().peekable());
        let (mut stacks, mut bases) = (trace.stacks.iter().peekable(), FxHashSet::default());
        for (index, step) in (0..).zip(steps) {
            // A stack that passes from an ended thread to a new one is other memory from then on.
            while let Some((_, stack)) = stacks.next_if(|(since, _)| *since <= u64::from(index)) {
                if !bases.insert(stack.start) {
                    numbers.retain(|line, _| !stack.contains(&(line * LINE_BYTES)));
                    latest.0 = u64::MAX;
                }
            }
            let mut touch = |mut at: u64, size: u32, writes: bool| {
                let end = at.saturating_add(size.min(LONGEST_ACCESS).into());
                while at < end {
                    let (address, offset) = (at / LINE_BYTES, at % LINE_BYTES);
                    let len = (end - at).min(LINE_BYTES - offset);
                    let bytes = u64::MAX >> (64 - len) << offset;
                    if latest.0 != address {
                        latest = (address, *numbers.entry(address).or_insert(usages.len() as u32));
                    }
                    let line = latest.1;
                    if line as usize == usages.len() {
                        usages.push(Usage { thread: step.thread, ..Usage::default() });
                    }
                    usages[line as usize].note(step.thread, bytes, writes);
                    let mode = if writes { Mode::Write } else { Mode::Read };
                    touches.push(Touch { step: index, line, bytes, mode });
                    at += len;
                }
            };
            step.footprint(&mut touch);
            while let Some(buffer) = buffers.next_if(|buffer| buffer.step <= index) {
                touch(buffer.address, buffer.size, buffer.writes);
            }
        }
        touches.retain(|touch| {
            let usage = &usages[touch.line as usize];
            touch.bytes & usage.shared & usage.written != 0
        });
        Sharing { trace, touches, lines: usages.len() }
    }

    /// The indices of the steps that make those accesses.
    pub(super) fn steps(&self) -> impl Iterator<Item = u32> {
        self.touches.chunk_by(|a, b| a.step == b.step).map(|touches| touches[0].step)
    }

    pub(super) fn is_shared(&self, step: u32) -> bool {
        self.touches.binary_search_by_key(&step, |touch| touch.step).is_ok()
    }
}

impl Usage {
    #[inline(always)]
    fn note(&mut self, thread: ThreadId, bytes: u64, writes: bool) {
        if std::mem::replace(&mut self.thread, thread) != thread {
            self.before |= std::mem::take(&mut self.lately);
        }
        self.lately |= bytes;
        self.shared |= self.before & bytes;
        self.written |= if writes { bytes } else { 0 };
    }
}
