//! Brings back the failure of a schedule whose step counts no longer fit, because the program has
//! been edited or Weaver counts steps differently.
//!
//! It keeps the schedule's threads and their order, and moves only its preemptions: to the
//! landmarks that were saved with it, and failing that to the shared steps near the old counts.

mod nearby;
mod steering;
mod survey;

use std::time::Instant;

pub use steering::landmarks;

use super::planned::Run;
use crate::engine::{Execution, Outcome, Subject, interrupted};
use crate::replay::Landmark;
use crate::schedule::Schedule;

/// How many executions follow the landmarks.
const STEERED: u64 = 20;
/// How many look near the old counts, with landmarks that led nowhere and without any.
const NEAR_AFTER_STEERING: u64 = 100;
const NEAR: u64 = 2000;

/// What came of looking for a failure again.
pub struct Refound {
    /// The failure.
    pub failure: Option<Execution>,
    /// How many executions were run.
    pub executions: u64,
}

/// Looks for a failure near `old`, until the `deadline`.
pub fn refind(
    subject: &mut Subject,
    old: &Schedule,
    landmarks: &[Landmark],
    deadline: Instant,
) -> Refound {
    let found = Refound { failure: None, executions: 0 };
    let mut attempts = Attempts { subject, deadline, most: STEERED, found };
    if landmarks.is_empty() {
        attempts.most = NEAR;
    } else {
        steering::steer(&mut attempts, old, landmarks);
        attempts.most = attempts.found.executions + NEAR_AFTER_STEERING;
    }
    nearby::search(&mut attempts, old);
    attempts.found
}

/// Executions within a budget, up to the first that fails.
struct Attempts<'a> {
    subject: &'a mut Subject,
    deadline: Instant,
    most: u64,
    found: Refound,
}

impl Attempts<'_> {
    /// Makes one execution. `None` means that there are to be no more.
    fn make(
        &mut self,
        execute: impl FnOnce(&mut Subject, Instant) -> crate::engine::Result<Run>,
    ) -> Option<Run> {
        let Refound { failure, executions } = &mut self.found;
        let is_spent = *executions >= self.most || self.deadline < Instant::now();
        if failure.is_some() || is_spent || interrupted() {
            return None;
        }
        let run = execute(self.subject, self.deadline).ok()?;
        *executions += u64::from(run.execution.outcome != Outcome::Abandoned);
        if run.execution.outcome.is_failure() {
            *failure = Some(run.execution);
            return None;
        }
        Some(run)
    }

    fn run(&mut self, plan: &Schedule) -> Option<Run> {
        self.make(|subject, deadline| Run::of(subject, plan, &plan.segments, Some(deadline)))
    }
}
