//! A ranking of threads, of which the highest that can run does.

use crate::schedule::{Readiness, ThreadId, View};

#[derive(Default)]
pub(super) struct Priorities {
    ranks: Vec<i64>,
    lowest: i64,
    /// Whether a timeout may fire while lower threads could run.
    pub fires_early: bool,
}

impl Priorities {
    /// Ranks the threads that are new since the last call. Ranks are positive.
    pub fn admit(&mut self, view: &View, mut rank: impl FnMut(ThreadId) -> i64) {
        let new = self.ranks.len() as u16..view.threads.len() as u16;
        self.ranks.extend(new.map(|thread| rank(ThreadId(thread))));
    }

    pub fn set(&mut self, thread: ThreadId, rank: i64) {
        self.ranks[thread.index()] = rank;
    }

    /// Puts a thread below every other.
    pub fn demote(&mut self, thread: ThreadId) {
        self.lowest -= 1;
        self.set(thread, self.lowest);
    }

    /// The thread to run. One that yields goes to the bottom, which keeps every ranking fair.
    pub fn pick(&mut self, view: &View) -> Option<ThreadId> {
        if view.of(view.last) == Readiness::Yielding {
            self.demote(view.last);
        }
        self.highest(view)
    }

    pub fn has_demoted(&self) -> bool {
        self.lowest < 0
    }

    /// The highest thread that can run.
    pub fn highest(&mut self, view: &View) -> Option<ThreadId> {
        let early = self.fires_early;
        let eligible =
            view.those(|readiness| readiness.is_ready() || early && readiness == Readiness::Early);
        let thread = eligible.max_by_key(|thread| self.ranks[thread.index()])?;
        // Or a thread that polls with short sleeps would use up the whole stall.
        self.fires_early &= view.of(thread) != Readiness::Early;
        Some(thread)
    }
}
