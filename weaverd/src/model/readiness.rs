//! Which threads could run next, now or by letting virtual time pass.
//!
//! This is asked at every stop. With a crowd of threads, only those are looked at again whose answer
//! may have changed, so that a stop costs no more for them.

use super::{State, Thread, World};
use crate::schedule::{Readiness, ThreadId};

/// Up to this many threads, looking at all is quicker than keeping track.
pub(super) const CROWD: usize = 32;

/// What every thread's readiness depends on, apart from the thread itself.
#[derive(Clone, Copy)]
struct Outlook {
    /// Whether no thread has anything to do.
    idle: bool,
    /// The deadline that is the next thing to happen.
    due: Option<u64>,
    /// The latest deadline that a stall could reach.
    horizon: Option<u64>,
}

impl Outlook {
    fn of(self, thread: &Thread) -> Readiness {
        match (&thread.state, thread.deadline) {
            (State::Exited, _) => Readiness::Exited,
            (State::Runnable, _) if self.idle => Readiness::Blocked,
            (State::Runnable, _) if thread.progress.yielding => Readiness::Yielding,
            (State::Runnable, _) => Readiness::Runnable,
            (_, None) => Readiness::Blocked,
            (_, deadline) if deadline == self.due => Readiness::Due,
            (_, deadline) if deadline <= self.horizon => Readiness::Early,
            _ => Readiness::Blocked,
        }
    }
}

/// The last answer for a crowd, and the threads that have been changed since.
#[derive(Clone, Default)]
pub(super) struct Changes {
    outlook: Option<Outlook>,
    threads: Vec<ThreadId>,
}

impl Changes {
    #[inline]
    pub(super) fn note(&mut self, id: ThreadId) {
        if self.outlook.is_some() && self.threads.last() != Some(&id) {
            self.threads.push(id);
        }
    }
}

impl World {
    /// When the next wait times out or timer fires.
    pub fn next_deadline(&self) -> Option<u64> {
        let first = self.deadlines.first().map(|(deadline, _)| *deadline);
        first.into_iter().chain(self.timers.next()).min()
    }

    /// The threads whose deadlines are from `first` to `last`.
    pub(super) fn due_within(&self, first: u64, last: u64) -> impl Iterator<Item = ThreadId> {
        self.deadlines.range((first, ThreadId(0))..=(last, ThreadId(u16::MAX))).map(|(_, id)| *id)
    }

    /// Updates each live thread's readiness in `all`, which holds the last answer or is empty. Only
    /// the `allowed` threads count, if that is given. Time cannot be skipped while `outside` things
    /// may happen.
    pub fn readiness(
        &mut self,
        now: u64,
        most_stall: u64,
        outside: bool,
        allowed: Option<&dyn Fn(ThreadId) -> bool>,
        all: &mut Vec<Readiness>,
    ) {
        let is_allowed = |id| allowed.is_none_or(|allowed| allowed(id));
        let is_plain = allowed.is_none() && !self.has_compared_memory;
        let rests = |(id, thread): (ThreadId, &Thread)| {
            !is_allowed(id) || thread.state != State::Runnable || thread.progress.is_stuck()
        };
        let idle = if is_plain { self.runnable == 0 } else { self.live().all(rests) };
        let is_due = |next: &u64| idle && !outside && self.timers.next() != Some(*next);
        let horizon = now.saturating_add(most_stall.saturating_sub(self.stalled));
        let due = self.next_deadline().filter(is_due);
        let outlook = Outlook { idle, due, horizon: (!outside).then_some(horizon) };

        let is_tracked = is_plain && self.live.len() > CROWD;
        let before = std::mem::replace(&mut self.changes.outlook, is_tracked.then_some(outlook));
        let before = before.filter(|_| is_tracked && !all.is_empty());
        all.resize(self.threads.len(), Readiness::Exited);
        let update = |id: ThreadId| {
            let readiness = outlook.of(self.thread(id));
            all[id.index()] = if is_allowed(id) { readiness } else { Readiness::Blocked };
        };
        if let Some(before) = before {
            let [old, new] = [before.horizon, outlook.horizon].map(Option::unwrap_or_default);
            let crossed = self.due_within(old.min(new), old.max(new));
            let dues = [before.due, due].into_iter().flatten().filter(|_| before.due != due);
            let due = dues.flat_map(|due| self.due_within(due, due));
            self.changes.threads.iter().copied().chain(crossed).chain(due).for_each(update);
        } else {
            self.live.iter().copied().for_each(update);
        }
        self.changes.threads.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Wait;

    #[test]
    fn keeping_track_of_a_crowd_gives_what_looking_at_all_does() {
        let (mut world, mut random) = (World::with_threads(2 * CROWD), fastrand::Rng::with_seed(1));
        let (mut tracked, mut now) = (Vec::new(), 0);
        for round in 0..5000 {
            let id = random.choice(world.live_ids()).copied().unwrap();
            // In every other stretch the threads only block, so that they come to be idle.
            match random.u8(..if round / 500 % 2 == 0 { 4 } else { 9 }) {
                0 => world.block(id, Wait::Gate, None),
                1..=3 => world.block(id, Wait::Sleep, Some(now + random.u64(..200))),
                4 => world.wake(id),
                5 => world.thread_mut(id).progress.yielding ^= true,
                6 => now += random.u64(..20),
                7 => world.stalled = random.u64(..60),
                _ if random.bool() => world.exit(id),
                _ => world.spawn(Thread::default()),
            }
            world.expire(now);
            let (outside, mut whole) = (random.u8(..20) == 0, Vec::new());
            world.clone().readiness(now, 50, outside, Some(&|_| true), &mut whole);
            world.readiness(now, 50, outside, None, &mut tracked);
            let is_same = |id: &ThreadId| tracked[id.index()] == whole[id.index()];
            assert!(world.live_ids().iter().all(is_same), "round {round}");
        }
    }
}
