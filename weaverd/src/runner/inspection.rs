//! Runs an execution again, to look at the subject just before some of its steps.

use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::schedule::{ChoicePlan, Follow, Scheduler, Until};

struct Inspector<'a> {
    follow: Follow,
    stops: &'a [u32],
    visit: &'a mut dyn FnMut(&mut Machine, u32),
}

impl Driver for Inspector<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let (grant, steps) = (self.follow.choose(&machine.view()), machine.view().steps);
        let reached = self.stops.partition_point(|stop| u64::from(*stop) <= steps);
        let (passed, rest) = self.stops.split_at(reached);
        self.stops = rest;
        let has_diverged = self.follow.divergence.is_some();
        if let Some(stop) = passed.last().filter(|stop| u64::from(**stop) == steps && !has_diverged)
        {
            (self.visit)(machine, *stop);
        }
        let Some(next) = rest.first().filter(|_| !has_diverged && !self.follow.is_done()) else {
            return Ok(Answer::End(Outcome::Pass));
        };
        Ok(grant.map_or(Answer::Default, |mut grant| {
            if let Until::Steps(granted) = &mut grant.until {
                *granted = (*granted).min(u64::from(*next) - steps);
            }
            Answer::Run(grant)
        }))
    }
}

/// Calls `visit` before each of `stops`, which are ascending indices of `execution`'s steps. A stop
/// that is not reached as it was the first time is left out.
pub(super) fn inspect(
    subject: &mut Subject,
    execution: &Execution,
    stops: &[u32],
    visit: &mut dyn FnMut(&mut Machine, u32),
) -> Result<()> {
    let fixed = execution.schedule.choices.clone();
    subject.set_choices(ChoicePlan { fixed, ..ChoicePlan::default() });
    let follow = Follow::new(execution.schedule.segments.clone());
    subject.execute(&mut Inspector { follow, stops, visit }).map(drop)
}
