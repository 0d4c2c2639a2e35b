//! Async tasks: which there are, which are held back, and whether they get anywhere. Pure.

mod branches;
mod holds;
mod stuck;
mod timers;

use std::fmt;
use std::ops::Range;

pub(crate) use branches::Branches;
pub(crate) use holds::{HOLDS, Holds, Turn};
use rustc_hash::FxHashMap;
pub(crate) use stuck::Watch;
pub use stuck::{Endings, Stuck};
pub(crate) use timers::Timers;

use crate::schedule::ThreadId;

/// The most polls of one execution that are kept for a report.
const MOST_POLLS: usize = 1 << 16;

/// A task. They are numbered from 1, in the order in which their executors first come to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u32);

impl fmt::Display for TaskId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "task {}", self.0)
    }
}

/// An executor whose tasks Weaver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// Any of tokio's runtimes, or a `LocalSet`.
    Tokio,
    /// async-task, which smol and async-std are built on.
    AsyncTask,
    /// futures' `LocalPool`.
    LocalPool,
}

/// What is known of a task.
#[derive(Clone, Debug)]
pub struct Task {
    /// Who runs it.
    pub executor: Executor,
    /// Its header, or in a `LocalPool` its future.
    pub address: u64,
    /// The function that polls it, which is generic over its future.
    pub function: u64,
    /// How often it has been polled.
    pub polls: u64,
    /// Whether it has returned, panicked or been cancelled.
    pub finished: bool,
}

/// One poll of a task.
#[derive(Clone, Debug)]
pub struct Poll {
    /// The task.
    pub task: TaskId,
    /// The thread that polls it.
    pub thread: ThreadId,
    /// The steps of the execution, other threads' included, from its start to its end.
    pub steps: Range<u64>,
}

/// The tasks of one execution.
#[derive(Clone, Default)]
pub struct Tasks {
    all: Vec<Task>,
    by_address: FxHashMap<(u64, u64), TaskId>,
    polls: Vec<Poll>,
    /// Each task that was chosen to be held back, and after how many steps.
    pub(crate) held: Vec<(u64, TaskId)>,
    pub(crate) holds: Holds,
    pub(crate) branches: Branches,
    pub(crate) timers: Timers,
    pub(crate) watch: Watch,
}

impl Tasks {
    /// Every task that an executor has come to.
    pub fn all(&self) -> impl Iterator<Item = (TaskId, &Task)> {
        (1..).map(TaskId).zip(&self.all)
    }

    /// One of them.
    pub fn get(&self, task: TaskId) -> &Task {
        &self.all[task.0 as usize - 1]
    }

    /// The polls, in the order of their starts. A long execution keeps only its first ones.
    pub fn polls(&self) -> &[Poll] {
        &self.polls
    }

    /// The task that `thread` was polling when it took the step with this index.
    pub fn at_step(&self, thread: ThreadId, step: usize) -> Option<TaskId> {
        let started = self.polls.partition_point(|poll| poll.steps.start <= step as u64);
        let covers = |poll: &&Poll| poll.thread == thread && poll.steps.contains(&(step as u64));
        self.polls[..started].iter().rfind(covers).map(|poll| poll.task)
    }

    /// Whether `thread` is in a poll: of `task`, or with `None` of any.
    pub fn is_polling(&self, thread: ThreadId, task: Option<TaskId>) -> bool {
        let is_it = |poll: &&Poll| poll.thread == thread && task.is_none_or(|it| it == poll.task);
        self.polls.iter().rfind(is_it).is_some_and(|poll| poll.steps.end == u64::MAX)
    }

    /// Why the execution was ended as one that would never finish, if it was.
    pub fn stuck(&self) -> Option<&Stuck> {
        self.watch.verdict.as_ref()
    }

    /// Changes the numbers of the steps, for a trace that keeps only some.
    pub(crate) fn renumber_steps(&mut self, number: impl Fn(u64) -> u64) {
        let ends =
            self.polls.iter_mut().flat_map(|poll| [&mut poll.steps.start, &mut poll.steps.end]);
        let steps = ends.chain(self.held.iter_mut().map(|(step, _)| step));
        steps.filter(|step| **step != u64::MAX).for_each(|step| *step = number(*step));
    }

    /// The unfinished task at `address` that `function` polls, which may be a new one.
    pub(crate) fn identify(&mut self, executor: Executor, address: u64, function: u64) -> TaskId {
        *self.by_address.entry((address, function)).or_insert_with(|| {
            self.all.push(Task { executor, address, function, polls: 0, finished: false });
            TaskId(self.all.len() as u32)
        })
    }

    /// Notes that a poll starts after `step` steps, and returns its index.
    pub(crate) fn start_poll(&mut self, task: TaskId, thread: ThreadId, step: u64) -> usize {
        self.all[task.0 as usize - 1].polls += 1;
        self.holds.note_poll(task);
        let index = self.polls.len();
        if index < MOST_POLLS {
            self.polls.push(Poll { task, thread, steps: step..u64::MAX });
        }
        index
    }

    pub(crate) fn end_poll(&mut self, task: TaskId, index: usize, step: u64, finished: bool) {
        if let Some(poll) = self.polls.get_mut(index) {
            poll.steps.end = step;
        }
        if finished {
            let task = &mut self.all[task.0 as usize - 1];
            task.finished = true;
            self.by_address.remove(&(task.address, task.function));
        }
    }
}
