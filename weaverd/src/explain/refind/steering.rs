//! Records a schedule's decisive events as landmarks, and steers an edited program back to them.

use std::time::{Duration, Instant};

use super::Attempts;
use super::survey::{FUNCTIONS, Sighting, Sought, survey};
use crate::engine::{Result, Subject};
use crate::explain::planned::Run;
use crate::explain::plans::{UNTIL_BLOCKED, loosened, until_blocked};
use crate::replay::Landmark;
use crate::schedule::{Choice, ChoicePoint, Schedule, Segment};

/// A schedule with more events than this is saved with no landmarks.
const MOST_LANDMARKS: usize = 8;
const RECORDING_TIME: Duration = Duration::from_secs(10);
/// How many steps are tried for one landmark.
const CANDIDATES: usize = 4;
/// How many functions an edit may put between those of a landmark.
const SPARE_FUNCTIONS: usize = 3;

/// The landmarks of a schedule, in order. It has none if any of its events cannot be described.
pub fn landmarks(subject: &mut Subject, schedule: &Schedule) -> Result<Vec<Landmark>> {
    let deadline = Instant::now() + RECORDING_TIME;
    let run = Run::of(subject, schedule, &schedule.segments, Some(deadline))?;
    let plan = to_the_end(schedule, &run);
    let run = Run::of(subject, &plan, &plan.segments, Some(deadline))?;

    // Each event is a segment, an offset in it, and the index of a choice unless it is a switch.
    let mut events = Vec::new();
    for (segment, span) in run.spans.iter().enumerate() {
        let is_preemption = run.preemptions.contains(&(span.end, plan.segments[segment].thread));
        events.extend(is_preemption.then_some((segment, span.len() as u64, None)));
    }
    for (index, choice) in schedule.choices.iter().enumerate() {
        let point = run.execution.trace.choice_points.iter().find(|it| it.taken == *choice);
        let Some((segment, offset)) = point.and_then(|point| place_of(point, &plan, &run)) else {
            return Ok(Vec::new());
        };
        events.push((segment, offset, Some(index)));
    }
    if events.len() > MOST_LANDMARKS {
        return Ok(Vec::new());
    }
    events.sort_unstable();

    let mut landmarks = Vec::new();
    for (segment, offset, choice) in events {
        let mut unbroken = plan.clone();
        unbroken.segments[segment].steps = UNTIL_BLOCKED;
        let mut sighted = |sought: Sought| {
            let mut sightings = Vec::new();
            survey(subject, &unbroken, (segment, sought), deadline, &mut sightings)?;
            Result::<_>::Ok(sightings)
        };
        let Some(Sighting { kind: step, functions, .. }) = sighted(Sought::At(offset))?.pop()
        else {
            return Ok(Vec::new());
        };
        let functions = functions.iter().take(FUNCTIONS - SPARE_FUNCTIONS).map(|it| it.to_string());
        let functions = functions.collect();
        let mut landmark =
            Landmark { segment, choice, step, functions, object: None, occurrence: 0 };
        let mut sightings = sighted(Sought::Like(&landmark))?;
        sightings.retain(|sighting| sighting.offset <= offset);
        let Some(own) = sightings.pop().filter(|own| own.offset == offset) else {
            return Ok(Vec::new());
        };
        landmark.object = own.object;
        landmark.occurrence =
            sightings.iter().filter(|it| likeness(it, &landmark) == (true, true)).count();
        landmarks.push(landmark);
    }
    Ok(landmarks)
}

/// A schedule with the segments that the default policy adds, as far as its last unusual choice.
fn to_the_end(schedule: &Schedule, run: &Run) -> Schedule {
    let mut points = run.execution.trace.choice_points.iter();
    let last = points.rfind(|point| point.taken.alternative != 0).map(|point| point.step as usize);
    let added = by_default(run).take_while(|(start, _)| last.is_some_and(|last| *start <= last));
    let segments = schedule.segments.iter().copied().chain(added.map(|(_, segment)| segment));
    Schedule { segments: segments.collect(), ..schedule.clone() }
}

/// The segments of a run that follow those of its plan, each with the step count at its start.
fn by_default(run: &Run) -> impl Iterator<Item = (usize, Segment)> {
    let planned = run.spans.last().map_or(0, |span| span.end);
    let started = run.shape.segments.iter().scan(0, |next, segment| {
        Some((std::mem::replace(next, *next + segment.steps as usize), *segment))
    });
    started.filter(move |(start, segment)| *start >= planned && segment.steps > 0)
}

/// The segment and offset of the first step that a choice can change.
fn place_of(point: &ChoicePoint, plan: &Schedule, run: &Run) -> Option<(usize, u64)> {
    let step = point.step as usize;
    let mut spans = run.spans.iter().zip(&plan.segments).enumerate();
    let (segment, (span, _)) =
        spans.find(|(_, (span, it))| it.thread == point.taken.thread && span.end > step)?;
    Some((segment, step.saturating_sub(span.start) as u64))
}

/// Whether a step is in a landmark's functions, perhaps with more between, and on its object.
fn likeness(sighting: &Sighting, landmark: &Landmark) -> (bool, bool) {
    let mut seen = sighting.functions.iter();
    let is_within = landmark.functions.iter().all(|name| seen.any(|it| **it == **name));
    (is_within, sighting.object == landmark.object)
}

/// The offsets of the steps that are most like a landmark, best first.
fn candidates(sightings: &[Sighting], landmark: &Landmark) -> Vec<u64> {
    let mut counts = std::collections::BTreeMap::new();
    let ranked = sightings.iter().map(|sighting| {
        let (is_within, is_on) = likeness(sighting, landmark);
        let count: &mut usize = counts.entry((is_within, is_on)).or_default();
        let distance = std::mem::replace(count, *count + 1).abs_diff(landmark.occurrence);
        // A renamed function or object is about as likely as an access more or fewer.
        let doubt = distance + 2 * usize::from(!is_within) + 2 * usize::from(!is_on);
        (doubt, sighting.offset)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    ranked.into_iter().take(CANDIDATES).map(|(_, offset)| offset).collect()
}

/// Tries the schedules that have `old`'s events at its landmarks.
pub(super) fn steer(attempts: &mut Attempts, old: &Schedule, landmarks: &[Landmark]) -> Option<()> {
    let plan = Schedule { choices: Vec::new(), ..loosened(old) };
    reach(attempts, plan, &old.choices, landmarks)
}

/// Places the first of `landmarks` in `plan`, at each likely step, and goes on to the rest.
fn reach(
    attempts: &mut Attempts,
    mut plan: Schedule,
    choices: &[Choice],
    landmarks: &[Landmark],
) -> Option<()> {
    let Some((landmark, later)) = landmarks.split_first() else {
        return attempts.run(&plan).map(drop);
    };
    let (segment, mut sightings) = (landmark.segment, Vec::new());
    if segment >= plan.segments.len() {
        // The default policy chose this segment, so the token leaves it out.
        let (run, known) = (attempts.run(&plan)?, plan.segments.len());
        let added = by_default(&run).take(segment + 1 - known);
        plan.segments.extend(added.map(|(_, added)| until_blocked(added.thread)));
    }
    let sought = (segment, Sought::Like(landmark));
    let run = attempts.make(|subject, end| survey(subject, &plan, sought, end, &mut sightings))?;
    for offset in candidates(&sightings, landmark) {
        let mut placed = plan.clone();
        match landmark.choice {
            None => placed.segments[segment].steps = offset,
            Some(index) => {
                let old = *choices.get(index)?;
                let is_there = |point: &&ChoicePoint| {
                    (point.taken.thread, point.taken.kind) == (old.thread, old.kind)
                        && place_of(point, &plan, &run) == Some((segment, offset))
                };
                let Some(point) = run.execution.trace.choice_points.iter().find(is_there) else {
                    continue;
                };
                placed.choices.push(Choice { ordinal: point.taken.ordinal, ..old });
            }
        }
        reach(attempts, placed, choices, later)?;
    }
    Some(())
}
