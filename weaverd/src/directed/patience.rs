//! Decides when the threads that may run have got as far as they can.
//!
//! That is exact when they all block. One that spins or polls never does, so its fruitless rounds
//! are counted.

use std::time::Duration;

use crate::engine::{Machine, Status};
use crate::schedule::{StepKind, ThreadId};

/// The sleeps or yields after which a thread that is run until it is idle counts as blocked.
const IDLE_ROUNDS: u32 = 2_000;
/// The same, for a wait that fails the test if it gives up.
const WAIT_ROUNDS: u32 = 50_000;
/// How many sleeps a round counts as if it left the thread's state just as it was.
const SPIN_WEIGHT: u32 = 100;
/// How far time may move for other threads' sake, to see if they free a blocked one. A helper's
/// short sleep elapses, and a watchdog does not fire.
const HORIZON: Duration = Duration::from_secs(1);

/// What is left of one wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    rounds: u32,
    /// The thread that is run until idle, and when it last ran.
    watched: Option<(ThreadId, Duration)>,
}

impl Patience {
    /// For asking whether `thread` is blocked.
    pub fn until_idle(machine: &Machine, thread: ThreadId) -> Patience {
        Patience { rounds: IDLE_ROUNDS, watched: Some((thread, machine.clock())) }
    }

    /// For a wait that is expected to end.
    pub fn lasting() -> Patience {
        Patience { rounds: WAIT_ROUNDS, watched: None }
    }

    /// For when no thread is held, and the engine's own limits are the only ones.
    pub fn endless() -> Patience {
        Patience { rounds: u32::MAX, watched: None }
    }

    /// Notes how a thread's run ended.
    pub fn spend(&mut self, machine: &Machine, run: Run) {
        let cost = match run.kind {
            RunKind::Spun => SPIN_WEIGHT,
            RunKind::Polled => 1,
            RunKind::Worked => 0,
        };
        self.rounds = self.rounds.saturating_sub(cost);
        if let Some((thread, since)) = &mut self.watched
            && *thread == run.thread
        {
            *since = machine.clock();
        }
    }

    /// Whether it is no longer worth running the `allowed` threads.
    pub fn is_exhausted(&self, machine: &Machine, allowed: &dyn Fn(ThreadId) -> bool) -> bool {
        let is_working = |thread| allowed(thread) && machine.status(thread) == Status::Runnable;
        let is_past_horizon = self.watched.is_some_and(|(thread, since)| {
            let deadlines = machine.threads().filter_map(|other| machine.deadline(other));
            machine.deadline(thread).is_none()
                && deadlines.min().is_some_and(|deadline| deadline > since + HORIZON)
                && !machine.threads().any(is_working)
        });
        self.rounds == 0 || is_past_horizon
    }
}

/// One thread's run, from a grant to the next stop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub thread: ThreadId,
    pub kind: RunKind,
    /// Whether it may have changed memory. The log of a long execution is cut short.
    pub wrote: bool,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunKind {
    /// In a state that it has been in before.
    Spun,
    /// In a timed wait, or having yielded.
    Polled,
    /// In any other way.
    Worked,
}

impl Run {
    /// The run that took the steps from `first_step` on.
    pub fn of(machine: &Machine, thread: ThreadId, first_step: usize) -> Run {
        let steps = machine.steps().get(first_step..).unwrap_or_default();
        let has = |kinds: &[StepKind]| steps.iter().any(|step| kinds.contains(&step.kind));
        let kind = match machine.status(thread) {
            Status::Spinning => RunKind::Spun,
            Status::Blocked(_) if machine.deadline(thread).is_some() => RunKind::Polled,
            Status::Runnable if has(&[StepKind::Yield]) => RunKind::Polled,
            _ => RunKind::Worked,
        };
        Run { thread, kind, wrote: steps.is_empty() || has(&[StepKind::Write, StepKind::Atomic]) }
    }
}
