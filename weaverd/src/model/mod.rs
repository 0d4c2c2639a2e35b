//! What the kernel would know of the subject: its threads and what they wait for, its signals,
//! timers, descriptors and mappings. Pure, and cheap to clone for a snapshot.

pub mod descriptors;
pub mod fairness;
mod futex;
pub mod mappings;
pub mod processes;
pub mod random;
mod readiness;
pub mod signals;
mod thread;
pub mod timers;

use std::collections::{BTreeMap, BTreeSet};

pub use thread::{State, Thread, Unfinished, Wait};

use crate::schedule::ThreadId;

/// The model of a process tree. Its signals, timers, descriptors and mappings are those of the
/// current process.
#[derive(Clone, Default)]
pub struct World {
    pub threads: Vec<Thread>,
    /// The thread that ran last.
    pub running: ThreadId,
    /// Virtual nanoseconds for which runnable threads have been held up.
    pub stalled: u64,
    /// Virtual nanoseconds in which no thread ran.
    pub idle: u64,
    busy: fairness::Busy,
    /// How often set-up has stopped in untranslated code.
    pub native_stops: u32,
    /// Ticks and timeouts, weighted by how many yields they stand for.
    pub waits: u64,
    /// How many times the subject has got something from the kernel that it did not have before.
    pub inputs: u64,
    pub processes: processes::Processes,
    pub signals: signals::Signals,
    pub timers: timers::Timers,
    pub descriptors: descriptors::Descriptors,
    pub mappings: mappings::Mappings,
    /// The threads that have not exited, in order. Work at each stop must not grow with the rest.
    live: Vec<ThreadId>,
    /// In a crowd, the thread that was last started with each thread pointer.
    by_thread_pointer: BTreeMap<u64, ThreadId>,
    /// How many of the live threads are runnable.
    runnable: usize,
    /// The threads that wait on futexes, in the order in which they came.
    futex_waiters: Vec<ThreadId>,
    /// The threads whose waits time out, by when.
    deadlines: BTreeSet<(u64, ThreadId)>,
    /// Whether memory has been compared for any thread since the last progress.
    has_compared_memory: bool,
    changes: readiness::Changes,
}

impl World {
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    /// Its state and deadline change only through the methods below, which keep the indices.
    pub fn thread_mut(&mut self, id: ThreadId) -> &mut Thread {
        self.changes.note(id);
        &mut self.threads[id.index()]
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ThreadId> + use<> {
        (0..self.threads.len() as u16).map(ThreadId)
    }

    /// The threads that have not exited.
    pub fn live(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        self.live.iter().map(|id| (*id, self.thread(*id)))
    }

    pub fn live_ids(&self) -> &[ThreadId] {
        &self.live
    }

    fn change_live(&mut self, mut change: impl FnMut(&mut Thread)) {
        self.live.iter().for_each(|id| change(&mut self.threads[id.index()]));
    }

    pub fn spawn(&mut self, thread: Thread) {
        let id = ThreadId(self.threads.len() as u16);
        self.live.push(id);
        self.changes.note(id);
        self.runnable += 1;
        self.threads.push(Thread { process: self.processes.current, ..thread });
    }

    /// Notes the thread pointer of a new thread, so that a join need not look through a crowd.
    pub fn note_thread_pointer(&mut self, id: ThreadId, pointer: u64) {
        if id.index() > readiness::CROWD {
            self.by_thread_pointer.insert(pointer, id);
        }
    }

    /// Every thread, latest first, after the one that is likeliest to have this thread pointer.
    pub fn ids_by_pointer(&self, pointer: u64) -> impl Iterator<Item = ThreadId> + use<> {
        self.by_thread_pointer.get(&pointer).copied().into_iter().chain(self.ids().rev())
    }

    pub fn exit(&mut self, id: ThreadId) {
        self.set_state(id, State::Exited, None);
        self.signals.forget_thread(id);
        if let Ok(index) = self.live.binary_search(&id) {
            self.live.remove(index);
        }
    }

    /// Changes what a thread is doing, and returns what it was.
    fn set_state(&mut self, id: ThreadId, state: State, deadline: Option<u64>) -> State {
        let is_futex = |state: &State| matches!(state, State::Blocked(Wait::Futex { .. }));
        let (runs, joins_queue) = (state == State::Runnable, is_futex(&state));
        let thread = self.thread_mut(id);
        let before = std::mem::replace(&mut thread.state, state);
        if let Some(old) = std::mem::replace(&mut thread.deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        self.runnable = self.runnable + usize::from(runs) - usize::from(before == State::Runnable);
        if is_futex(&before)
            && let Some(index) = self.futex_waiters.iter().position(|other| *other == id)
        {
            self.futex_waiters.remove(index);
        }
        self.futex_waiters.extend(joins_queue.then_some(id));
        before
    }

    #[cfg(test)]
    fn with_threads(count: usize) -> World {
        let mut world = World::default();
        (0..count).for_each(|_| world.spawn(Thread::default()));
        world
    }

    /// The threads that are blocked, and on what.
    pub fn waiting(&self) -> impl Iterator<Item = (ThreadId, &Wait)> {
        self.live().filter_map(|(id, thread)| Some((id, thread.wait()?)))
    }

    /// The threads whose wait passes `test`.
    pub fn those_waiting(&self, test: impl Fn(&Wait) -> bool) -> Vec<ThreadId> {
        self.waiting().filter(|(_, wait)| test(wait)).map(|(id, _)| id).collect()
    }

    /// Blocks a thread until it is woken or the clock reaches `deadline`.
    pub fn block(&mut self, id: ThreadId, wait: Wait, deadline: Option<u64>) {
        self.set_state(id, State::Blocked(wait), deadline);
    }

    /// Makes a blocked thread runnable.
    pub fn wake(&mut self, id: ThreadId) {
        self.set_state(id, State::Runnable, None);
        self.thread_mut(id).progress.timeouts = 0;
    }

    /// Times out every wait whose deadline has come.
    pub fn expire(&mut self, now: u64) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            if let State::Blocked(wait) = self.set_state(id, State::Runnable, None) {
                let thread = self.thread_mut(id);
                thread.expired = Some(wait);
                thread.progress.timeouts += 1;
            }
            self.waits += fairness::TIMEOUT_WEIGHT;
            self.busy.restart();
        }
    }
}
