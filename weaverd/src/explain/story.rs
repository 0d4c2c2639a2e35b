//! Gathers everything that a report says about one failing run.

use std::collections::{BTreeMap, BTreeSet};

use super::cause::{Cause, Reason, Window};
use super::choices;
use super::events::Narrator;
use super::inspect::{Examined, Inspector, Seen};
use super::operations::Operation;
use super::panics::{Handled, panic_counters};
use super::planned::{Delay, Run};
use super::select::select;
use super::verdict::{message, panics, signal_name};
use super::waits::{Explanation, Stuck, evidence};
use super::wording::{Sentence, at, duration, thread_names};
use crate::debuginfo::Location;
use crate::engine::{Machine, Outcome, Result, Subject};
use crate::report::{Event, EventKind, Finding, Sources, Stack, Verdict};
use crate::schedule::{Step, StepKind};

/// How many of the last preemptions and of the delays are examined.
const MOST: usize = 16;
/// A panic that is passed on, or poisons a lock, may be followed by many.
const MOST_PANIC_STEPS: usize = 128;

/// Fills in a finding. Returns the step at which the fatal panic began, if there was one.
pub fn tell(
    subject: &mut Subject,
    run: &Run,
    cause: Option<&Cause>,
    handled: &Handled,
    finding: &mut Finding,
) -> Result<Option<usize>> {
    let (trace, mut inspector) = (&run.execution.trace, Inspector::default());
    let (mut wanted, in_passing) = cause.map(cause_steps).unwrap_or_default();
    wanted.extend(run.delays.iter().take(MOST).map(|delay| delay.step));
    let racing: Vec<usize> = match &run.execution.outcome {
        Outcome::DataRace(race) => {
            race.accesses.map(|access| run.index_of(access.step as usize)).into()
        }
        _ => Vec::new(),
    };
    wanted.extend(&racing);
    let mut choices = choices::told(run);
    wanted.extend(choices.iter().filter_map(|choice| choice.place));
    let anchors: Vec<usize> = (wanted.iter().copied())
        .chain(run.preemptions.iter().rev().take(MOST).map(|(step, _)| *step))
        .collect();
    let selection = select(trace, &anchors);
    let free = freeing_step(&trace.steps, &run.execution.outcome);
    wanted.extend(selection.shown.iter().chain(&selection.turn_ends).chain(&free));
    wanted.extend(run.delays.iter().take(MOST).map(|delay| delay.step.saturating_sub(1)));
    match finding.verdict {
        Verdict::Deadlock | Verdict::Livelock => wanted.extend(evidence(&trace.steps)),
        Verdict::Panic => {
            wanted.extend(panic_steps(&panic_counters(subject.machine()), &trace.steps))
        }
        _ => {}
    }

    let polls = super::tasks::Polls::of(subject, &run.execution, |count| run.index_of(count))?;
    let reversed =
        cause.map(|cause| inspector.examine(subject, &cause.passing, &in_passing, false));
    let mut reversed = reversed.transpose()?.unwrap_or_default();
    // The passing run may have had more threads.
    let mut threads = if cause.is_some() { thread_names(subject.machine()) } else { Vec::new() };
    let mut examined = inspector.examine(subject, run, &wanted, true)?;
    let unopened = examined.steps.clone();
    if cause.is_some_and(|cause| is_inside_a_lock(cause, &examined, &reversed)) {
        examined.open_locks();
        reversed.open_locks();
    }
    polls.fold([&mut examined, &mut reversed], cause.map(cause_steps).unwrap_or_default().into());
    let machine = subject.machine();
    let names = thread_names(machine);
    threads.splice(..names.len().min(threads.len()), names);

    let mut sentence = Sentence { inspector: &mut inspector, threads: &threads, named: Vec::new() };
    let mut decisive = racing;
    if let Some((text, location)) =
        cause.and_then(|c| word(&mut sentence, c, &examined, &reversed, &mut decisive))
    {
        (finding.cause, finding.cause_location) = (Some(text), location);
    }
    let named = sentence.named;
    choices::spell_values(&mut choices, &examined, &mut inspector);
    let panic = fatal_panic_step(&examined, finding);
    let (selection, pending) = (&selection, cause.and_then(|cause| pending(cause, &reversed)));
    let (inspector, examined) = (&mut inspector, &examined);
    let events = Narrator {
        inspector,
        run,
        examined,
        threads: &threads,
        decisive: &decisive,
        named: &named,
        panic,
        selection,
        pending,
        choices: &choices,
    }
    .events();
    finding.facts.extend(choices::facts(&choices, examined, &threads));
    if finding.cause_location.is_none() {
        let frame = choices.first().and_then(|choice| choice.frames(examined).first());
        finding.cause_location = frame.and_then(|frame| frame.location.clone());
    }
    finding
        .facts
        .extend(run.delays.iter().take(3).map(|delay| delay_fact(delay, examined, &threads)));
    if let Some(seen) = panic.and_then(|at| examined.steps.get(&at)) {
        let mut panics = panics(&run.execution, handled);
        if let Some(first) = panics.first_mut().filter(|first| !first.is_role) {
            first.thread.clone_from(&threads[seen.step.thread.index()]);
            finding.message = Some(message(&panics));
        }
    }
    finding.events = polls.weave(events, &mut threads);
    finding.threads = threads;
    ending(machine, &run.execution.outcome, inspector, &unopened, free, finding);
    super::tasks::tell(machine, finding);
    Ok(panic)
}

/// The steps that a cause is about, in the failing run and in the passing one.
fn cause_steps(cause: &Cause) -> (BTreeSet<usize>, BTreeSet<usize>) {
    match cause.reason {
        Reason::Window(window, guarded) => {
            let windows = [Some(window), guarded].into_iter().flatten();
            (windows.clone().flat_map(failing_steps).collect(), windows.map(|w| w.closes).collect())
        }
        Reason::Order { early, late, late_in_failure } => {
            ([early].into_iter().chain(late_in_failure).collect(), [late].into())
        }
    }
}

fn failing_steps(window: Window) -> impl Iterator<Item = usize> {
    [window.opens, Some(window.intrudes), window.closed].into_iter().flatten()
}

/// Whether the window lies within one call of a lock, which is then itself the suspect.
fn is_inside_a_lock(cause: &Cause, failing: &Examined, passing: &Examined) -> bool {
    let Reason::Window(Window { opens: Some(opens), closes, .. }, _) = cause.reason else {
        return false;
    };
    failing.steps.get(&opens).zip(passing.steps.get(&closes)).is_some_and(|(opens, closes)| {
        let (opens, closes) = (&opens.calls, &closes.calls);
        !closes.inside.is_empty()
            && (opens.operation, &opens.own) == (closes.operation, &closes.own)
    })
}

/// The sentence for a cause. Adds the steps that it names to `decisive`.
fn word(
    sentence: &mut Sentence,
    cause: &Cause,
    failing: &Examined,
    passing: &Examined,
    decisive: &mut Vec<usize>,
) -> Option<(String, Option<Location>)> {
    let (failing, passing) = (&failing.steps, &passing.steps);
    match cause.reason {
        Reason::Window(window, guarded) => {
            let is_lock = passing.get(&window.closes)?.calls.is_acquiring();
            let window = guarded.filter(|_| is_lock).unwrap_or(window);
            let is_told = |seen: &Seen| {
                seen.calls.operation != Some(Operation::Plumbing) && !seen.calls.own.is_empty()
            };
            let opens = window.opens.filter(|at| failing.get(at).is_some_and(is_told));
            decisive.extend(failing_steps(Window { opens, ..window }));
            let opens = opens.and_then(|at| failing.get(&at));
            Some(sentence.window(
                opens,
                failing.get(&window.intrudes)?,
                passing.get(&window.closes)?,
            ))
        }
        Reason::Order { early, late, late_in_failure } => {
            decisive.extend([early].into_iter().chain(late_in_failure));
            Some(sentence.order(failing.get(&early)?, passing.get(&late)?))
        }
    }
}

/// The half of the pair that the failing run never got to, and the step that it was too late for.
fn pending<'a>(cause: &Cause, passing: &'a Examined) -> Option<(usize, &'a Seen)> {
    match cause.reason {
        Reason::Window(Window { closed: None, intrudes, closes, .. }, _) => {
            Some((intrudes, passing.steps.get(&closes)?))
        }
        Reason::Order { late_in_failure: None, early, late } => {
            Some((early, passing.steps.get(&late)?))
        }
        _ => None,
    }
}

fn delay_fact(delay: &Delay, examined: &Examined, threads: &[String]) -> String {
    let (thread, length) = (&threads[delay.thread.index()], duration(delay.length));
    let place = at(examined.steps.get(&delay.step).and_then(|seen| seen.calls.own.first()));
    if delay.timeout {
        format!(
            "It takes a stall of {length}: {thread}'s timeout{place} fires while another thread could still run."
        )
    } else if place.is_empty() {
        format!("It takes a stall of {length} while {thread} runs.")
    } else {
        format!("It takes a stall of {length} while {thread} is{place}.")
    }
}

/// The last steps on std's count of panics, one of which raises each panic.
fn panic_steps(counters: &[u64], steps: &[Step]) -> Vec<usize> {
    let is_change =
        |at: &usize| steps[*at].kind == StepKind::Atomic && counters.contains(&steps[*at].address);
    (0..steps.len()).rev().filter(is_change).take(MOST_PANIC_STEPS).collect()
}

/// The panic at the line that the message gives, whose full path the finding then takes.
fn fatal_panic_step(examined: &Examined, finding: &mut Finding) -> Option<usize> {
    let printed = finding.location.clone()?;
    let raises = |seen: &Seen| {
        seen.calls.operation == Some(Operation::Panic) && seen.step.kind == StepKind::Atomic
    };
    let found = examined.steps.iter().filter(|(_, seen)| raises(seen)).filter_map(|(at, seen)| {
        let frames = seen.calls.own.iter().chain(&seen.calls.all);
        let mut locations = frames.filter_map(|frame| frame.location.as_ref()).enumerate();
        let (depth, location) = locations
            .find(|(_, at)| at.line == printed.line && at.file.ends_with(&printed.file))?;
        Some((depth, *at, location))
    });
    // The line may also be far out on the stack of a later panic.
    let (_, at, location) = found.min_by_key(|(depth, ..)| *depth)?;
    finding.location = Some(location.clone());
    Some(at)
}

/// The step that freed the block of a use after free or a double free.
pub fn freeing_step(steps: &[Step], outcome: &Outcome) -> Option<usize> {
    let (Outcome::UseAfterFree { address, .. } | Outcome::DoubleFree { address, .. }) = outcome
    else {
        return None;
    };
    // Freed blocks are not reused, so it is the first free of the nearest block below.
    let frees = (0..steps.len()).filter(|at| steps[*at].kind == StepKind::Free);
    frees.filter(|at| steps[*at].address <= *address).min_by_key(|at| address - steps[*at].address)
}

/// Adds what only the stopped subject shows: who is stuck, or who crashed.
fn ending(
    machine: &Machine,
    outcome: &Outcome,
    inspector: &mut Inspector,
    seen: &BTreeMap<usize, Seen>,
    free: Option<usize>,
    finding: &mut Finding,
) {
    let (thread, address) = match *outcome {
        Outcome::Deadlock | Outcome::Livelock => {
            let Explanation { stacks, cycle, is_deadlock } =
                Stuck::new(machine, inspector, seen, &finding.threads).explain();
            if is_deadlock {
                finding.verdict = Verdict::Deadlock;
            }
            finding.location =
                stacks.iter().rev().find_map(|stack| stack.frames.first()?.location.clone());
            finding.stacks = stacks;
            return finding.facts.extend(cycle);
        }
        Outcome::Signal { thread, .. } if finding.verdict == Verdict::Signal => (thread, 0),
        Outcome::UseAfterFree { thread, address } | Outcome::DoubleFree { thread, address } => {
            (thread, address)
        }
        _ => return,
    };
    let frames = inspector.calls(machine, thread, address).own;
    let freed = free.and_then(|at| seen.get(&at));
    let caption = match outcome {
        Outcome::Signal { signal, .. } => format!("gets {}", signal_name(*signal)),
        Outcome::DoubleFree { .. } => {
            let block = freed.map_or("memory".to_owned(), |seen| inspector.object(seen));
            format!("frees `{block}` again")
        }
        _ => format!("uses `{}` after it was freed", inspector.name(address)),
    };
    let (thread, text) = (thread.index(), caption.replace('`', ""));
    finding.location = frames.first().and_then(|frame| frame.location.clone());
    // The bad access is the last step, so it may have been told as an ordinary one.
    let told = finding
        .events
        .pop_if(|last| address != 0 && (last.thread, &last.frames) == (thread, &frames));
    let kind = told.map_or(EventKind::Failure, |told| told.kind.min(EventKind::Failure));
    finding.events.push(Event { thread, kind, text, frames: frames.clone(), focus: 0 });
    finding.stacks.push(Stack { thread, caption, frames });
    finding.stacks.extend(freed.map(|seen| Stack {
        thread: seen.step.thread.index(),
        caption: "freed it".into(),
        frames: seen.calls.own.clone(),
    }));
}

/// Reads the source that a finding points into, and notes what is missing.
pub fn add_sources(machine: &Machine, finding: &mut Finding) {
    let Some(program) = machine.modules().first() else { return };
    let stacks = finding.stacks.iter().map(|stack| &stack.frames);
    let frames = finding.events.iter().map(|event| &event.frames).chain(stacks).flatten();
    let files = frames.filter_map(|frame| Some(frame.location.as_ref()?.file.as_path()));
    let programs = machine.executed_programs().chain([&*program.path]);
    let built = programs.filter_map(|path| path.metadata().ok()?.modified().ok()).max();
    finding.sources = Sources::read(files, built);
    finding.notes.extend(finding.sources.notes());
    // A script's shell has no debug info, and needs none.
    let has_lines =
        finding.events.iter().flat_map(|event| &event.frames).any(|it| it.location.is_some());
    let is_wrapper = has_lines && machine.executed_programs().next().is_some();
    let file = machine.target().locate(program.range.start).filter(|_| !is_wrapper);
    finding.notes.extend(file.and_then(|(file, _)| file.detail().remedy()));
}
