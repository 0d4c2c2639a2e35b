//! Which threads could run next, now or by letting virtual time pass.

use super::{State, World};
use crate::schedule::{Readiness, ThreadId};

impl World {
    /// When the next wait times out or timer fires.
    pub fn next_deadline(&self) -> Option<u64> {
        self.live().filter_map(|(_, thread)| thread.deadline).chain(self.timers.next()).min()
    }

    /// Fills in each live thread's readiness. Time cannot be skipped while `outside` things may happen.
    pub fn readiness(
        &self,
        now: u64,
        most_stall: u64,
        outside: bool,
        allowed: &dyn Fn(ThreadId) -> bool,
        all: &mut Vec<Readiness>,
    ) {
        let idle = self
            .live()
            .all(|(id, t)| !allowed(id) || t.state != State::Runnable || t.progress.is_stuck());
        let next = self.next_deadline().filter(|next| idle && self.timers.next() != Some(*next));
        all.resize(self.threads.len(), Readiness::Exited);
        for (id, thread) in self.live() {
            all[id.index()] = match (&thread.state, thread.deadline) {
                _ if !allowed(id) => Readiness::Blocked,
                (State::Runnable, _) if idle => Readiness::Blocked,
                (State::Runnable, _) if thread.progress.yielding => Readiness::Yielding,
                (State::Runnable, _) => Readiness::Runnable,
                (_, deadline @ Some(_)) if !outside && deadline == next => Readiness::Due,
                (_, Some(deadline))
                    if !outside
                        && deadline.saturating_sub(now)
                            <= most_stall.saturating_sub(self.stalled) =>
                {
                    Readiness::Early
                }
                _ => Readiness::Blocked,
            };
        }
    }
}
