//! Turns a failing execution into a finding, by running it again in many ways.
//!
//! It shrinks the schedule, finds the pair of steps that decides it, and replays once more to
//! read stacks and values. The subject must be paused at the search that found the failure.

mod cause;
mod choices;
mod conflicts;
mod events;
mod gdb;
mod inspect;
mod operations;
mod panics;
mod planned;
mod plans;
mod races;
mod refind;
mod replays;
mod select;
mod shrink;
mod story;
mod tasks;
mod thinning;
mod trials;
mod values;
mod verdict;
mod waits;
mod wording;

use std::time::Duration;

pub use conflicts::conflicts;
pub use gdb::{DebugError, debug, is_debugging};
use planned::Run;
pub use refind::{Refound, landmarks, refind};
pub use replays::{Replayed, replay};
use trials::Trials;
pub use verdict::unsearched;

use crate::engine::{Execution, Outcome, Result, Subject};
use crate::replay::Token;
use crate::report::{Finding, Need, count};
use crate::schedule::Schedule;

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

/// A failure, explained.
pub struct Explained {
    /// What to report.
    pub finding: Finding,
    /// How to run it again.
    pub token: Token,
    /// The same schedule, with every segment spelled out.
    pub schedule: Schedule,
    /// After how many steps a debugger should stop: at the decisive switch, and at the panic.
    switch: Option<usize>,
    panic: Option<usize>,
}

/// Explains a failure.
pub fn explain(subject: &mut Subject, failure: &Execution, options: &Options) -> Result<Explained> {
    let mut trials = Trials::new(subject, failure);
    let Some(mut run) = trials.failing(&failure.schedule.segments) else {
        let mut explained = bare(subject, failure, options);
        races::describe(subject, failure, &mut explained.finding)?;
        return Ok(explained);
    };
    if options.shrink {
        run = simplify(&mut trials, run);
    }
    trials.allow(Some(CAUSE_TIME));
    // A race is its own cause, in either order.
    let is_race = matches!(failure.outcome, Outcome::DataRace(_));
    // So is a choice that fails with no help from the schedule.
    let is_chosen = !run.execution.schedule.choices.is_empty() && run.preemptions.is_empty();
    let cause = if is_race || is_chosen {
        None
    } else {
        cause::find(&mut trials, &mut run, options.shrink)
    };
    let handled = trials.handled;
    let token = replays::shortest_token(subject, &run, options.search)?;
    races::place_missed_stores(subject, &mut run.execution)?;

    let mut finding = verdict::outline(&run.execution, &handled);
    finding.preemptions = run.preemptions.len();
    finding.needs.extend(run.delays.first().map(|_| Need::Stall));
    if !run.execution.trace.whole {
        finding.notes.push(format!(
            "The execution takes {}, so only its end is traced, and no decisive pair is sought.",
            count(run.length() as u64, "step")
        ));
        run = thinning::thin(subject, run)?;
    }
    let panic = story::tell(subject, &run, cause.as_ref(), &handled, &mut finding)?;
    races::describe(subject, &run.execution, &mut finding)?;
    if run.shape.needed == 0 && finding.needs.is_empty() && !is_race {
        finding.facts.push("It fails even when each thread just runs until it blocks.".into());
    }
    story::add_sources(subject.machine(), &mut finding);
    let switch = cause.map(|cause| cause.switch).or(run.preemptions.last().map(|(step, _)| *step));
    let [switch, panic] = [switch, panic].map(|index| Some(run.position_of(index?)));
    Ok(Explained { finding, token, schedule: run.execution.schedule, switch, panic })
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
    if shrunk != run.shape {
        run = trials.failing(&shrunk.plan()).unwrap_or(run);
    }
    // A simpler schedule may need fewer still.
    trials.allow(Some(SHEDDING_TIME));
    choices::shed(trials, run)
}

/// The finding for a failure that could not be traced again.
fn bare(subject: &Subject, failure: &Execution, options: &Options) -> Explained {
    let mut finding = Finding { preemptions: failure.preemptions, ..unsearched(failure) };
    let reason = if crate::engine::interrupted() {
        "Weaver was interrupted"
    } else {
        "the program did something else when it was run again under the same schedule"
    };
    finding.notes.push(format!("There is no trace, because {reason}."));
    let (schedule, steps) = (failure.schedule.clone(), &failure.trace.steps);
    let token = replays::token(subject.machine(), schedule.clone(), steps, options.search);
    Explained { finding, token, schedule, switch: None, panic: None }
}
