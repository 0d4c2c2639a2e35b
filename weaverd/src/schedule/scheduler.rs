//! The one question that every strategy answers: which thread runs, and until what?

use std::time::Duration;

use super::ThreadId;

/// Whether a thread can be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It can run.
    Runnable,
    /// It can run, but has just spun or worked for so long that the others should get a turn.
    Yielding,
    /// Its timeout is the next thing to happen, since no thread has anything to do.
    Due,
    /// Its timeout could fire, if the other threads were slow.
    Early,
    /// It cannot run.
    Blocked,
    /// It is gone.
    Exited,
}

impl Readiness {
    /// Whether it can run with no thread being stalled.
    pub fn is_ready(self) -> bool {
        matches!(self, Readiness::Runnable | Readiness::Yielding | Readiness::Due)
    }

    /// Whether it can be chosen at all.
    pub fn is_possible(self) -> bool {
        self.is_ready() || self == Readiness::Early
    }
}

/// What ends a grant. So do blocking, a tick and any system call that weaverd emulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// Nothing else.
    Blocked,
    /// It has taken this many steps, and is about to take another.
    Steps(u64),
    /// The same, counting only steps on contended memory.
    Contended(u64),
    /// The same, counting only steps on the class of contended memory that is in focus.
    Focused(u64),
    /// It is about to reach a probe, other than one that it is stopped at.
    Probe,
}

/// Leave for one thread to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// Who runs. If it is in a timed wait, the clock first jumps to its deadline.
    pub thread: ThreadId,
    /// Until what.
    pub until: Until,
    /// Virtual time that passes first.
    pub stall: Duration,
}

impl Grant {
    /// A grant with no stall.
    pub fn new(thread: ThreadId, until: Until) -> Grant {
        Grant { thread, until, stall: Duration::ZERO }
    }
}

/// What a strategy sees at a stop.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// Each thread's readiness.
    pub threads: &'a [Readiness],
    /// The threads that have not exited, in order.
    pub live: &'a [ThreadId],
    /// The thread that ran last.
    pub last: ThreadId,
    /// How many of the steps that its grant counted it took.
    pub taken: u64,
    /// Whether the grant ended because it was about to take one more.
    pub is_due: bool,
    /// How many steps have been logged in this execution.
    pub steps: u64,
    /// How much longer threads may be stalled.
    pub stall_left: Duration,
}

impl View<'_> {
    /// A thread's readiness. One that does not exist yet is blocked.
    pub fn of(&self, thread: ThreadId) -> Readiness {
        self.threads.get(thread.index()).copied().unwrap_or(Readiness::Blocked)
    }

    /// As much of a recorded stall as is allowed. A suspension is a mark, not a delay, and is kept.
    pub fn allowed_stall(&self, stall: Duration) -> Duration {
        if stall == weaver::protocol::SUSPENSION { stall } else { stall.min(self.stall_left) }
    }

    /// The live threads whose readiness passes `test`.
    pub fn those(&self, test: impl Fn(Readiness) -> bool) -> impl Iterator<Item = ThreadId> {
        self.live.iter().copied().filter(move |thread| test(self.of(*thread)))
    }

    /// The default policy: the last thread goes on if it can, and otherwise the next in turn.
    pub fn default_thread(&self) -> Option<ThreadId> {
        if self.of(self.last) == Readiness::Runnable {
            return Some(self.last);
        }
        let (earlier, later) = self.live.split_at(self.live.partition_point(|id| *id <= self.last));
        later.iter().chain(earlier).copied().find(|thread| self.of(*thread).is_ready())
    }
}

/// Which steps an execution logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All of them.
    Everything,
    /// All of them, unless the execution turns out to be long.
    Affordable,
    /// Atomics, calls, and accesses to contended memory, with a bit for each class in focus.
    Contended(u128),
}

/// Steers one execution.
pub trait Scheduler {
    /// The next grant, or `None` for whatever the default policy does.
    fn choose(&mut self, view: &View) -> Option<Grant>;

    /// Which steps it needs logged.
    fn detail(&self) -> Detail {
        Detail::Affordable
    }
}
