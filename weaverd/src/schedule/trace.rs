//! What an execution did, step by step.

use std::collections::BTreeSet;

use super::{Choice, ChoicePoint, Remark, Segment, ThreadId};

/// Something that Weaver did not see or did not vary, as a clause that a user can read:
/// `the program reads the clock`. A search with a gap is not complete.
pub type Gap = std::borrow::Cow<'static, str>;

/// What a step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StepKind {
    /// Reads memory. On x86 most atomic loads look like this.
    Read,
    /// Writes memory, perhaps having read it. So do most atomic stores.
    Write,
    /// A locked read-modify-write.
    Atomic,
    /// Frees the heap block at the address.
    Free,
    /// A futex wait at the address, which may or may not block.
    Wait,
    /// A futex wake at the address.
    Wake,
    /// A system call on state that threads share through the kernel.
    Syscall,
    /// A step that no other thread can tell from its order: output, a sleep, a request to weaverd.
    Local,
    /// Reads the clock.
    Clock,
    /// `sched_yield` or `pause`.
    Yield,
    /// Returns from a system call, or starts a thread.
    Resume,
    /// Returns from a wait that timed out. The address is that of its futex, if any.
    Timeout,
    /// Starts another thread.
    Spawn,
    /// Ends the thread, and clears the word at the address.
    Exit,
    /// A long loop was interrupted.
    Tick,
    /// Reaches a probe.
    Probe,
}

/// One step. A thread can be stopped before any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The memory that it touches or names.
    pub address: u64,
    /// Its instruction.
    pub pc: u64,
    /// How many bytes it touches.
    pub size: u32,
    /// A hash of the calls that led to it. With `pc`, this tells calling contexts apart.
    pub callers: u32,
    /// Whether it is an atomic addition, such as to a reference count.
    pub adds: bool,
    /// Whether it stands for many accesses, as in a copy, a string or a gather. Another thread could
    /// come between those, so a race on it is a gap.
    pub bulk: bool,
    /// Who takes it.
    pub thread: ThreadId,
    /// What it does.
    pub kind: StepKind,
    /// The class of its address, if threads are known to contend for it; otherwise 0.
    pub class: u8,
}

/// An order between two steps that no access to memory shows: spawn, join, wake-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The index of the earlier step.
    pub from: u32,
    /// The index of the later step.
    pub to: u32,
    /// Whether `to` ends a wait that could have timed out instead.
    pub timed: bool,
}

/// Memory that the kernel reads or writes during a step, beside what the step itself names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The index of the step.
    pub step: u32,
    /// The first byte.
    pub address: u64,
    /// How many bytes.
    pub size: u32,
    /// Whether they are written.
    pub writes: bool,
}

/// The steps of one execution, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The steps.
    pub steps: Vec<Step>,
    /// Ordered by `to`.
    pub edges: Vec<Edge>,
    /// Ordered by `step`.
    pub buffers: Vec<Buffer>,
    /// The stack of each new thread, with how many steps had been logged. One may be used again.
    pub stacks: Vec<(u64, std::ops::Range<u64>)>,
    /// Who ran, counted in logged steps.
    pub segments: Vec<Segment>,
    /// How many threads there were.
    pub threads: usize,
    /// Those that could still have run when the execution ended.
    pub unfinished: Vec<ThreadId>,
    /// Whether `steps` holds every step. A long execution keeps only its first ones, and a quick
    /// one logs only atomics, calls and contended memory.
    pub whole: bool,
    /// What had a part that the steps do not capture, such as time or signals.
    pub unseen: BTreeSet<super::Unseen>,
    /// The choice points that it passed, in order.
    pub choice_points: Vec<ChoicePoint>,
    /// The thread and the steps of each poll of an async task, if a runtime has worker threads.
    pub polls: Vec<(ThreadId, std::ops::Range<u64>)>,
    /// What to say of its unusual choices.
    pub remarks: Vec<Remark>,
    /// Why it cannot be part of a proof.
    pub gaps: BTreeSet<Gap>,
}

impl Trace {
    /// The choices that were not the usual ones.
    pub fn choices(&self) -> Vec<Choice> {
        let taken = self.choice_points.iter().map(|point| point.taken);
        taken.filter(|choice| choice.alternative != 0).collect()
    }
}
