//! Checks non-blocking progress: suspends each racing thread after each of its writes, and sees
//! whether the others can finish without it.

use weaver::protocol::SUSPENSION;

use crate::engine::{
    self, Answer, Driver, Execution, Grant, Machine, Result, Status, Subject, Until, Wait,
};
use crate::schedule::{StepKind, ThreadId};

/// How many turns the other threads may spend spinning or sleeping before they count as waiting.
const PATIENCE: u32 = 100;

/// What came of the suspensions.
pub(crate) struct Tried {
    pub executions: u64,
    /// Whether every step of every thread was tried.
    pub complete: bool,
    pub failure: Option<Execution>,
}

/// Tries the suspensions, in at most `budget` executions of the subject's current search.
pub(crate) fn try_each(subject: &mut Subject, budget: u64) -> Result<Tried> {
    let mut tried = Tried { executions: 0, complete: false, failure: None };
    let (mut victim, mut after) = (0, 1);
    while tried.executions < budget && !engine::interrupted() {
        let mut driver = Suspender { victim, after, ..Suspender::default() };
        let execution = subject.execute(&mut driver)?;
        tried.executions += 1;
        if execution.outcome.is_failure() {
            tried.failure = Some(execution);
            break;
        }
        (victim, after) = if driver.suspended { (victim, after + 1) } else { (victim + 1, 1) };
        if victim >= driver.racers.len() {
            tried.complete = true;
            break;
        }
    }
    Ok(tried)
}

#[derive(Default)]
struct Suspender {
    /// Which of the racers to suspend.
    victim: usize,
    /// After how many of its writes.
    after: u64,
    racers: Vec<ThreadId>,
    suspended: bool,
    released: bool,
    idle_turns: u32,
}

impl Driver for Suspender {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        if self.racers.is_empty() {
            let racing = |t| matches!(machine.status(t), Status::Blocked(Wait::Race(_)));
            if machine.threads().any(racing) {
                let is_racer =
                    |t: &ThreadId| machine.name(*t).is_some_and(|n| n.starts_with("thread "));
                self.racers = machine.threads().filter(is_racer).collect();
            }
        }
        let Some(&victim) = self.racers.get(self.victim).filter(|_| !self.released) else {
            return Ok(Answer::Default);
        };
        if !self.suspended {
            if matches!(machine.status(victim), Status::Blocked(_) | Status::Exited) {
                self.released = true;
                return Ok(Answer::Default);
            }
            // Only a write can give another thread something to wait for.
            let own = machine.steps().iter().filter(|step| step.thread == victim);
            let writes = own.filter(|step| matches!(step.kind, StepKind::Write | StepKind::Atomic));
            if (writes.count() as u64) < self.after {
                return Ok(Answer::Run(Grant::new(victim, Until::Steps(1))));
            }
            self.suspended = true;
        }
        Ok(self.without(victim, machine))
    }
}

impl Suspender {
    /// Runs the other threads in turn, until they have finished or plainly cannot.
    fn without(&mut self, victim: ThreadId, machine: &Machine) -> Answer {
        let done = |t: &ThreadId| {
            *t == victim || matches!(machine.status(*t), Status::Blocked(Wait::Done))
        };
        if self.racers.iter().all(done) {
            self.released = true;
            return Answer::Default;
        }
        let others = || machine.threads().filter(|t| *t != victim && !machine.is_harness(*t));
        if let Some(thread) = others().find(|t| matches!(machine.status(*t), Status::Runnable)) {
            return Answer::Run(Grant::new(thread, Until::Blocked));
        }
        let idle: Vec<_> = others()
            .filter(|t| {
                matches!(machine.status(*t), Status::Spinning) || machine.deadline(*t).is_some()
            })
            .collect();
        self.idle_turns += 1;
        if !idle.is_empty() && self.idle_turns <= PATIENCE {
            let thread = idle[self.idle_turns as usize % idle.len()];
            return Answer::Run(Grant::new(thread, Until::Blocked));
        }
        self.released = true;
        Answer::Run(Grant { thread: victim, until: Until::Blocked, stall: SUSPENSION })
    }
}
