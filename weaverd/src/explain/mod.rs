//! Turns a failing execution into a finding, by running it again in many ways.
//!
//! It shrinks the schedule, finds the pair of steps that decides it, and replays once more to
//! read stacks and values. The subject must be paused at the search that found the failure.

mod cause;
mod choices;
mod events;
mod gdb;
mod inspect;
mod operations;
mod panics;
mod plans;
mod races;
mod replays;
mod select;
mod shrink;
mod story;
mod trials;
mod verdict;
mod waits;
mod wording;

use std::time::Duration;

pub use gdb::{DebugError, debug, is_debugging};
pub use replays::{Replayed, Saved, replay, run_saved};
use trials::{Run, Trials};
pub use verdict::unsearched;

use crate::engine::{Execution, Outcome, Result, Subject};
use crate::report::{Finding, Need};

const SHRINKING_TIME: Duration = Duration::from_secs(3);
const SHEDDING_TIME: Duration = Duration::from_secs(2);
const CAUSE_TIME: Duration = Duration::from_secs(3);

/// How to explain a failure.
#[derive(Clone, Copy)]
pub struct Options {
    /// Which of the test's searches this is, from 0.
    pub search: u32,

    /// Whether a simpler schedule may be reported in place of this one.
    pub shrink: bool,
}

/// A finding, and the steps of it at which a debugger should stop.
struct Explained {
    finding: Finding,
    switch: Option<usize>,
    panic: Option<usize>,
}

/// Explains a failure.
pub fn explain(subject: &mut Subject, failure: Execution, options: &Options) -> Result<Finding> {
    Ok(analyse(subject, &failure, options)?.finding)
}

fn analyse(subject: &mut Subject, failure: &Execution, options: &Options) -> Result<Explained> {
    let mut trials = Trials::new(subject, failure);
    let Some(mut run) = trials.failing(&failure.schedule.segments) else {
        let mut finding = bare(subject, failure, options);
        races::describe(subject, failure, &mut finding)?;
        return Ok(Explained { finding, switch: None, panic: None });
    };
    if options.shrink {
        run = simplify(&mut trials, run);
    }
    trials.allow(Some(CAUSE_TIME));
    // A race is its own cause, in either order.
    let is_race = matches!(failure.outcome, Outcome::DataRace(_));
    let cause = if is_race { None } else { cause::find(&mut trials, &mut run, options.shrink) };

    // The token leaves out the segments that the default policy chooses anyway.
    trials.choose(&run.execution.schedule.choices);
    let brief = trials.schedule(&run.shape.segments[..run.shape.needed]);
    races::place_missed_stores(subject, &mut run.execution)?;
    let steps = &run.execution.trace.steps;
    let is_enough = subject.replay(&brief)?.trace.steps == *steps;
    let schedule = if is_enough { brief } else { run.execution.schedule.clone() };

    let mut finding = unsearched(&run.execution);
    finding.preemptions = run.preemptions.len();
    let panic = story::tell(subject, &run, cause.as_ref(), &mut finding)?;
    finding.token = Some(replays::token(subject.machine(), schedule, steps, options.search));
    races::describe(subject, &run.execution, &mut finding)?;
    finding.needs.extend(run.delays.first().map(|_| Need::Stall));
    if run.shape.needed == 0 && finding.needs.is_empty() && !is_race {
        finding.facts.push("It fails even when each thread just runs until it blocks.".into());
    }
    story::add_sources(subject.machine(), &mut finding);
    let switch = cause.map(|cause| cause.switch).or(run.preemptions.last().map(|(step, _)| *step));
    Ok(Explained { finding, switch, panic })
}

/// The simplest run of the same failure: fewest unusual choices first, then fewest preemptions.
fn simplify(trials: &mut Trials, mut run: Run) -> Run {
    let has_choices = |run: &Run| !run.execution.schedule.choices.is_empty();
    trials.allow(Some(SHEDDING_TIME));
    run = choices::shed(trials, run);
    trials.allow(None);
    if has_choices(&run) {
        run = trials.without_choices().unwrap_or(run);
    }
    trials.allow(Some(SHRINKING_TIME));
    let shrunk = shrink::shrink(run.shape.clone(), &mut |plan| trials.attempt(plan));
    trials.allow(None);
    run = trials.failing(&shrunk.plan()).unwrap_or(run);
    // A simpler schedule may need fewer still.
    trials.allow(Some(SHEDDING_TIME));
    choices::shed(trials, run)
}

/// The finding for a failure that could not be traced again.
fn bare(subject: &Subject, failure: &Execution, options: &Options) -> Finding {
    let mut finding = unsearched(failure);
    let (schedule, steps) = (failure.schedule.clone(), &failure.trace.steps);
    finding.token = Some(replays::token(subject.machine(), schedule, steps, options.search));
    finding.preemptions = failure.preemptions;
    let reason = match () {
        () if crate::engine::interrupted() => "Weaver was interrupted",
        () if !failure.trace.whole => "the execution is too long to keep",
        () => "the program did something else when it was run again under the same schedule",
    };
    finding.notes.push(format!("There is no trace, because {reason}."));
    finding
}
