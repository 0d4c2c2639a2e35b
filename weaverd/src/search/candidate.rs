//! The executions that one execution suggests.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::alternatives::{MOST_ALTERNATIVES, is_bounded, owner};
use super::history::{History, Place, hash};
use crate::analysis::Analysis;
use crate::schedule::{Choice, ChoiceKind, ChoicePoint, Step, StepKind, ThreadId, Trace};

const STALLS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(20)];
/// How soon a thread that finds a lock taken starts to spin or sleep.
const STEPS_TO_WAIT: usize = 64;
/// Puts a new kind of unusual choice behind each new kind of thread switch.
const CHOICE_HANDICAP: u32 = 5;
/// Puts one more round of a long wait behind all that.
const WAIT_HANDICAP: u32 = 16;
/// How many points past the last one seen a repeated choice goes on, since it may lead to more.
const REPEATS_AHEAD: u32 = 64;
const MOST_PATH_SLOTS: usize = 1 << 15;

/// An execution to try: that of `history` without `held` and what follows from it, then `target`.
pub(super) struct Candidate {
    pub history: Rc<History>,
    pub held: Place,
    /// The address of the held step.
    pub address: u64,
    pub target: ThreadId,
    pub stall: Duration,
    /// What is chosen from the held step on, where `target` is that step's own thread.
    pub choices: Vec<Choice>,
    /// Its kind: the contexts of the two steps, and those with the paths that led to them.
    pub kind: [u64; 2],
    /// How unlikely its kind is to matter.
    pub handicap: u32,
    /// How many reversals led to it.
    pub generation: u32,
    /// Whether exhausting the space needs it.
    pub required: bool,
    /// Whether it keeps a futile step, which no execution of a proof need have.
    pub is_futile: bool,
}

/// How unlikely a race is to matter. `alike` says that the second thread takes the first step too.
fn handicap(first: &Step, second: &Step, alike: bool) -> u32 {
    let of_steps = match (first.kind, second.kind) {
        _ if first.adds && second.adds => 3,
        (StepKind::Write, StepKind::Write) | (StepKind::Wait | StepKind::Wake, _) => 1,
        _ => 0,
    };
    of_steps + u32::from(alike)
}

/// For each step, a hash of the set of contexts that its thread has been through. It stands for
/// the thread's state, and ignores how often loops went round.
fn paths(steps: &[Step], threads: usize) -> Vec<u64> {
    let slots = (2 * steps.len()).next_power_of_two().min(MOST_PATH_SLOTS);
    let (mut visited, mut sums) = (vec![0u64; slots], vec![0u64; threads]);
    let path = |step: &Step| {
        let (context, bit) = (step.context(), 1 << (step.thread.0 % 64));
        let (slot, sum) =
            (&mut visited[context as usize & (slots - 1)], &mut sums[step.thread.index()]);
        if *slot & bit == 0 {
            *slot |= bit;
            *sum = sum.wrapping_add(context);
        }
        *sum
    };
    steps.iter().map(path).collect()
}

/// Whether the first thing that `steps` do at `address` makes them wait, as at a lock.
pub(super) fn waits_at(steps: &[Step], address: u64) -> bool {
    let Some(start) = steps.iter().position(|step| step.address == address) else { return false };
    let own = steps[start..]
        .iter()
        .take(STEPS_TO_WAIT)
        .take_while(|step| step.thread == steps[start].thread);
    let mut elsewhere =
        own.take_while(|step| step.kind != StepKind::Atomic || step.address == address);
    elsewhere.any(|step| matches!(step.kind, StepKind::Yield | StepKind::Wait))
}

pub(super) fn candidates(
    trace: &Trace,
    analysis: &Analysis,
    history: &Rc<History>,
    generation: u32,
) -> Vec<Candidate> {
    let steps = &trace.steps[..analysis.ordinals.len()];
    let paths = paths(steps, trace.threads);
    // Holds the step `first` for the thread of `second`. `variant` tells apart reasons to.
    let candidate = |first: usize, second: usize, variant: u64| {
        let (held, other) = (&steps[first], &steps[second]);
        let pair = hash((held.context(), other.context(), variant));
        Candidate {
            history: history.clone(),
            held: Place { thread: held.thread, ordinal: analysis.ordinals[first] },
            address: held.address,
            target: other.thread,
            stall: Duration::ZERO,
            choices: Vec::new(),
            kind: [pair, hash((pair, paths[first], paths[second]))],
            handicap: 0,
            generation,
            required: false,
            is_futile: false,
        }
    };
    let racers = analysis
        .races
        .iter()
        .flat_map(|race| [race.first, race.second])
        .map(|index| &steps[index as usize]);
    let taken: FxHashSet<_> = racers.map(|step| (step.thread, step.context())).collect();
    let (mut found, mut known) = (Vec::<Candidate>::new(), FxHashMap::default());
    for race in &analysis.races {
        let (first, second) = (race.first as usize, race.second as usize);
        let alike = taken.contains(&(steps[second].thread, steps[first].context()));
        let handicap = handicap(&steps[first], &steps[second], alike)
            + u32::from(race.round)
            + if race.shifts_a_wait { WAIT_HANDICAP } else { 0 };
        // Races that hold the same step for the same thread lead to the same execution.
        match known.entry((first, steps[second].thread)) {
            Entry::Occupied(twin) => {
                let twin: &mut Candidate = &mut found[*twin.get()];
                twin.is_futile &= race.is_futile;
                (twin.required, twin.handicap) =
                    (twin.required || race.required, twin.handicap.min(handicap));
            }
            Entry::Vacant(slot) => {
                slot.insert(found.len());
                found.push(Candidate {
                    handicap,
                    required: race.required,
                    is_futile: race.is_futile,
                    ..candidate(
                        first,
                        second,
                        u64::from(race.earliest) | u64::from(race.round) << 2,
                    )
                });
            }
        }
    }
    // A wait that was woken could have timed out.
    let woken = trace.edges.iter().filter(|edge| edge.timed && (edge.to as usize) < steps.len());
    found.extend(woken.map(|edge| candidate(edge.from as usize, edge.to as usize, 2)));
    // The end of the process races with whatever the other threads would have done.
    if let Some(last) = steps.len().checked_sub(1).filter(|_| trace.whole) {
        for thread in &trace.unfinished {
            let latest = steps.iter().rposition(|step| step.thread == *thread).unwrap_or(last);
            found.push(Candidate { target: *thread, required: true, ..candidate(last, latest, 0) });
        }
    }
    // Any time may pass before a thread looks at the clock.
    // The delays of tasks come first, since they include those that pass each timer.
    let has_tasks = trace.choice_points.iter().any(|point| point.taken.kind == ChoiceKind::Poll);
    let handicap = if has_tasks { WAIT_HANDICAP } else { 0 };
    for index in (0..steps.len()).filter(|index| steps[*index].kind == StepKind::Clock) {
        found.extend(STALLS.map(|stall| Candidate {
            stall,
            handicap,
            ..candidate(index, index, hash(stall))
        }));
    }
    let points = &trace.choice_points;
    let owners: Vec<_> = points.iter().map(|point| owner(point, steps)).collect();
    let mut repeated = FxHashSet::default();
    for (index, point) in points.iter().enumerate() {
        let Some(step) = owners[index].filter(|step| !analysis.is_internal(*step as u32)) else {
            continue;
        };
        let is_useful = analysis.ordinals[step] <= analysis.useful[point.taken.thread.index()];
        let kind = point.taken.kind;
        let same_step = (0..index).rev().take_while(|earlier| owners[*earlier] == Some(step));
        let settled: Vec<Choice> = same_step.map(|earlier| points[earlier].taken).collect();
        for alternative in 0..point.alternatives.min(MOST_ALTERNATIVES) {
            let mut add = |variant: u8, choices: &[Choice]| {
                found.push(Candidate {
                    address: 0,
                    is_futile: !is_useful,
                    choices: [&settled, choices].concat(),
                    handicap: CHOICE_HANDICAP
                        + u32::from(variant)
                        + u32::from(
                            is_bounded(kind) || kind == ChoiceKind::Poll && alternative > 1,
                        ),
                    // Past the bound a repeat is no part of a proof, but is tried once all the same.
                    required: (variant == 0 || is_bounded(kind)) && is_useful,
                    ..candidate(
                        step,
                        step,
                        hash((kind, point.context, alternative, variant, choices.len().min(4))),
                    )
                })
            };
            if alternative != point.taken.alternative {
                add(0, &[Choice { alternative, ..point.taken }]);
            }
            // The same again at each later point of this context, and then of this kind.
            for (variant, context) in [(1, Some(point.context)), (2, None)] {
                if alternative != 0 && repeated.insert((kind, context, alternative)) {
                    let choices = repeat(&points[index..], context, alternative);
                    if choices.len() > 1 {
                        add(variant, &choices);
                    }
                }
            }
        }
    }
    found
}

/// Takes `alternative` at each of `points` that is of the first one's kind, and of `context`.
fn repeat(points: &[ChoicePoint], context: Option<u64>, alternative: u32) -> Vec<Choice> {
    let is_alike = |point: &&ChoicePoint| {
        point.taken.kind == points[0].taken.kind
            && context.is_none_or(|context| point.context == context)
    };
    let leads_to_more = |choice: &Choice| !is_bounded(choice.kind) && !choice.kind.is_at_atomic();
    let alike = points.iter().filter(is_alike);
    let mut choices: Vec<_> = alike.map(|point| Choice { alternative, ..point.taken }).collect();
    if let Some(&last) = choices.last().filter(|last| context.is_none() && leads_to_more(last)) {
        let ahead = (1..=REPEATS_AHEAD).map(|more| Choice { ordinal: last.ordinal + more, ..last });
        choices.extend(ahead);
    }
    choices
}
