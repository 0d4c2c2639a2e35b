//! Runs an execution with every step logged, however long it is, and keeps only a survey of it.

use std::time::{Duration, Instant};

use crate::analysis::{Findings, Survey};
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::schedule::{Check, ChoicePlan, Trace};

/// The share of the remaining budget that a survey may take.
const SHARE: f64 = 0.5;
/// Where the budget is not one of time, it ends after this many steps.
const MOST_STEPS: u64 = 20_000_000;

struct Surveyor {
    survey: Option<Survey>,
    deadline: Option<Instant>,
}

/// Moves the steps that `trace` has, which end at `steps`, into the survey.
fn feed(survey: &mut Survey, trace: &mut Trace, steps: u64) {
    survey.feed(steps.saturating_sub(trace.steps.len() as u64), &trace.steps);
    trace.steps.clear();
    trace.edges.clear();
    trace.buffers.clear();
}

impl Driver for Surveyor {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let survey = self.survey.get_or_insert_with(|| Survey::new(machine.threads().count()));
        feed(survey, &mut machine.recorder.trace, machine.recorder.steps);
        let is_late =
            self.deadline.map_or(machine.recorder.steps > MOST_STEPS, |end| Instant::now() > end);
        Ok(if is_late { Answer::End(Outcome::Abandoned) } else { Answer::Default })
    }
}

/// Surveys the default schedule, or as much of it as a share of `time_left` allows.
pub(super) fn survey(
    subject: &mut Subject,
    time_left: Option<Duration>,
) -> Result<(Execution, Findings)> {
    let deadline = time_left.and_then(|left| Instant::now().checked_add(left.mul_f64(SHARE)));
    let mut surveyor = Surveyor { survey: None, deadline };
    let usual = subject.time_limit;
    subject.set_time_limit(time_left.unwrap_or(usual.saturating_mul(10)));
    subject.set_choices(ChoicePlan::default());
    // The first execution took this schedule, and was checked for races to its end.
    let rules = subject.machine().rules().clone();
    let mut unchecked = rules.clone();
    unchecked.without.extend([Check::Races, Check::WeakMemory, Check::Spurious]);
    subject.set_rules(&unchecked);
    let execution = subject.execute(&mut surveyor);
    subject.set_rules(&rules);
    subject.set_time_limit(usual);
    let (mut execution, mut survey) = (execution?, surveyor.survey.unwrap_or_default());
    feed(&mut survey, &mut execution.trace, subject.machine.recorder.steps);
    Ok((execution, survey.finish()))
}
