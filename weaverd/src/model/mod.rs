//! What the kernel would know of the subject: its threads and what they wait for, its signals,
//! timers, descriptors and mappings. Pure, and cheap to clone for a snapshot.

pub mod descriptors;
pub mod fairness;
mod futex;
pub mod mappings;
pub mod random;
mod readiness;
pub mod signals;
mod thread;
pub mod timers;

pub use readiness::MOST_STALL;
pub use thread::{State, Thread, Unfinished, Wait};

use crate::search::ThreadId;

/// The model of one process.
#[derive(Clone, Default)]
pub struct World {
    pub threads: Vec<Thread>,
    /// The thread that ran last.
    pub running: ThreadId,
    /// Virtual nanoseconds for which runnable threads have been held up.
    pub stalled: u64,
    /// Ticks and timeouts, weighted by how many yields they stand for.
    pub waits: u64,
    /// How many times the subject has got something from the kernel that it did not have before.
    pub inputs: u64,
    pub signals: signals::Signals,
    pub timers: timers::Timers,
    pub descriptors: descriptors::Descriptors,
    pub mappings: mappings::Mappings,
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

    pub fn ids(&self) -> impl Iterator<Item = ThreadId> + Clone + use<> {
        (0..self.threads.len() as u16).map(ThreadId)
    }

    /// The threads that have not exited.
    pub fn live(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        self.ids().zip(&self.threads).filter(|(_, thread)| thread.state != State::Exited)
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
        for thread in &mut self.threads {
            if thread.deadline.take_if(|deadline| *deadline <= now).is_some()
                && let State::Blocked(wait) = std::mem::take(&mut thread.state)
            {
                thread.expired = Some(wait);
                thread.progress.timeouts += 1;
                self.waits += fairness::TIMEOUT_WEIGHT;
            }
        }
    }
}
