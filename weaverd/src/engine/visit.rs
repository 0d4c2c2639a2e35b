//! Replays a schedule of any length, and looks at the subject just before some of its steps.

use std::collections::BTreeSet;

use super::{Answer, Driver, Machine, Result, Subject};
use crate::schedule::{Follow, Schedule, Scheduler, ThreadId, Until};

/// Is given the stopped subject, the thread that is about to take a step, and that step's number.
type Visitor<'a> = &'a mut dyn FnMut(&Machine, ThreadId, u64);

struct Visiting<'a> {
    follow: Follow,
    steps: &'a BTreeSet<u64>,
    visitor: Visitor<'a>,
}

impl Driver for Visiting<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let now = machine.view().steps;
        let Some(mut grant) = self.follow.choose(&machine.view()) else {
            return Ok(Answer::Default);
        };
        if self.steps.contains(&now) {
            (self.visitor)(machine, grant.thread, now);
        }
        if let (Until::Steps(steps), Some(next)) = (grant.until, self.steps.range(now + 1..).next())
        {
            grant.until = Until::Steps(steps.min(next - now));
        }
        Ok(Answer::Run(grant))
    }
}

impl Subject {
    /// Runs `schedule` to its end, and calls `visitor` before each of `steps`.
    pub fn visit(
        &mut self,
        schedule: &Schedule,
        steps: &BTreeSet<u64>,
        visitor: Visitor,
    ) -> Result<()> {
        self.adopt(schedule);
        let follow = Follow::new(schedule.segments.clone());
        self.execute_unjudged(&mut Visiting { follow, steps, visitor }).map(drop)
    }
}
