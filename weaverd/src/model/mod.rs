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
    /// Orders the waiters of a futex.
    arrivals: u64,
}

impl World {
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    pub fn thread_mut(&mut self, id: ThreadId) -> &mut Thread {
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
        self.live.push(ThreadId(self.threads.len() as u16));
        self.threads.push(Thread { process: self.processes.current, ..thread });
    }

    pub fn exit(&mut self, id: ThreadId) {
        self.thread_mut(id).state = State::Exited;
        self.signals.forget_thread(id);
        self.live.retain(|other| *other != id);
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
        self.arrivals += 1;
        let arrival = self.arrivals;
        let thread = self.thread_mut(id);
        (thread.state, thread.deadline, thread.arrival) = (State::Blocked(wait), deadline, arrival);
    }

    /// Makes a blocked thread runnable.
    pub fn wake(&mut self, id: ThreadId) {
        let thread = self.thread_mut(id);
        (thread.state, thread.deadline) = (State::Runnable, None);
        thread.progress.timeouts = 0;
    }

    /// Times out every wait whose deadline has come.
    pub fn expire(&mut self, now: u64) {
        let mut timeouts = 0;
        self.change_live(|thread| {
            if thread.deadline.take_if(|deadline| *deadline <= now).is_some()
                && let State::Blocked(wait) = std::mem::take(&mut thread.state)
            {
                thread.expired = Some(wait);
                thread.progress.timeouts += 1;
                timeouts += 1;
            }
        });
        self.waits += timeouts * fairness::TIMEOUT_WEIGHT;
        if timeouts > 0 {
            self.busy.restart();
        }
    }
}
