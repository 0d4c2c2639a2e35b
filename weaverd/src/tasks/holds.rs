//! Which tasks are held back, and for how long.
//!
//! A held task is put back in its executor's queue each time that its turn comes. The executor
//! thus never seems idle, so it does not park and paused time does not jump.

use rustc_hash::FxHashMap;

use super::{Executor, TaskId};

/// The most polls that may overtake a task between its wake-up and its own poll. Executors promise
/// that there is such a bound.
const LONGEST_HOLD: u32 = 40;
/// For how many polls of other tasks a task can be held, the likeliest to matter first. Any hold
/// ends sooner if nothing else can run.
pub const HOLDS: [u32; 4] = [LONGEST_HOLD, 1, 2, 4];
/// After this many, an execution takes its executors' own order.
const MOST_REQUEUES: u32 = 4000;
/// A tokio worker counts a poll and up to three more from its LIFO slot as one turn of its batch.
const POLLS_IN_A_WORKERS_TURN: u32 = 4;

impl Executor {
    /// How many turns of its tasks pass, at most, before it looks at its timers, its deferred
    /// tasks and the future that it blocks on.
    fn batch(self) -> u32 {
        match self {
            Executor::Tokio => 61,
            Executor::AsyncTask => 200,
            Executor::LocalPool => 2,
        }
    }
}

#[derive(Clone, Copy)]
struct Hold {
    /// The count of turns at which it was first held, and at which it is let go.
    since: u64,
    until: u64,
    /// Higher in a later hold.
    rank: u32,
}

#[derive(Clone, Default)]
pub struct Holds {
    held: FxHashMap<TaskId, Hold>,
    /// How often anything has run: a task, or a future outside tasks that is seen to yield.
    turns: u64,
    /// Requeues since the last turn, and in all.
    fruitless: u32,
    requeues: u32,
    /// Whether a stall has made timers due that a worker must get round to.
    pub awaits_workers_timers: bool,
}

/// What becomes of a task whose turn has come.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// It may be polled or held.
    Open,
    /// It goes back in the queue.
    Held,
    /// It must be polled.
    Due,
}

impl Holds {
    pub fn turn_of(&mut self, task: TaskId, executor: Executor) -> Turn {
        if self.requeues >= MOST_REQUEUES {
            return Turn::Due;
        }
        let turns = self.turns;
        let polls = if self.awaits_workers_timers { POLLS_IN_A_WORKERS_TURN } else { 1 };
        let quiet = polls * executor.batch() + self.held.len() as u32;
        if self.fruitless > quiet {
            // The task that was held last goes first, so that holding them all reverses them.
            let latest = self.held.iter().max_by_key(|(_, hold)| hold.rank).map(|(task, _)| *task);
            let is_overtaken = self.held.contains_key(&task) && latest != Some(task);
            if is_overtaken && self.fruitless <= quiet + self.held.len() as u32 {
                return Turn::Held;
            }
            // Nothing else can run. A task whose hold is over has not come, so it is elsewhere.
            let was_held = self.held.contains_key(&task);
            self.held.retain(|_, hold| turns < hold.until);
            return if was_held { Turn::Due } else { Turn::Open };
        }
        match self.held.get(&task) {
            Some(hold) if turns - hold.since >= u64::from(LONGEST_HOLD) => Turn::Due,
            Some(hold) if turns < hold.until => Turn::Held,
            // A task whose hold is over goes first, so that the rest keep their order.
            None if self.held.values().any(|hold| turns >= hold.until) => Turn::Held,
            _ => Turn::Open,
        }
    }

    pub fn hold(&mut self, task: TaskId, polls: u32) {
        let until = self.turns + u64::from(polls);
        let since = self.held.get(&task).map_or(self.turns, |hold| hold.since);
        self.held.insert(task, Hold { since, until, rank: self.requeues });
    }

    /// Whether some task waits for others to run.
    pub fn any(&self) -> bool {
        self.held.values().any(|hold| self.turns < hold.until)
    }

    pub fn note_requeue(&mut self) {
        self.fruitless += 1;
        self.requeues += 1;
    }

    pub fn note_turn(&mut self) {
        self.turns += 1;
        self.fruitless = 0;
    }

    pub(super) fn note_poll(&mut self, task: TaskId) {
        self.held.remove(&task);
        self.note_turn();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: TaskId = TaskId(1);

    #[test]
    fn a_hold_ends_after_its_polls_or_when_nothing_else_runs() {
        let mut holds = Holds::default();
        holds.hold(SLOW, 2);
        holds.note_poll(TaskId(2));
        assert_eq!(holds.turn_of(SLOW, Executor::Tokio), Turn::Held);
        holds.note_poll(TaskId(2));
        assert_eq!(holds.turn_of(TaskId(2), Executor::Tokio), Turn::Held);
        assert_eq!(holds.turn_of(SLOW, Executor::Tokio), Turn::Open);
        holds.hold(SLOW, 2);
        let mut requeues = 0;
        while holds.turn_of(SLOW, Executor::Tokio) == Turn::Held {
            holds.note_requeue();
            requeues += 1;
        }
        assert_eq!((requeues, holds.turn_of(SLOW, Executor::Tokio)), (63, Turn::Due));
    }

    #[test]
    fn holding_again_does_not_lift_the_bound() {
        let mut holds = Holds::default();
        for _ in 0..LONGEST_HOLD {
            assert_eq!(holds.turn_of(SLOW, Executor::Tokio), Turn::Open);
            holds.hold(SLOW, 1);
            holds.note_poll(TaskId(2));
        }
        assert_eq!(holds.turn_of(SLOW, Executor::Tokio), Turn::Due);
    }
}
