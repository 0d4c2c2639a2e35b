//! Picks, from a trace of any length, the few hundred steps that are worth a stack.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::cause::changes;
use crate::schedule::{Step, StepKind, ThreadId, Trace};

/// The most shared steps that are examined.
const MOST_STEPS: usize = 400;
/// Of a longer run of one instruction on one address, only the first and last few are examined.
const REPEATS_KEPT: usize = 3;

/// What a trace's reader should see.
pub struct Selection {
    /// The shared steps to examine.
    pub shown: BTreeSet<usize>,
    /// The last steps of the turns among them, which say why a thread stopped.
    pub turn_ends: Vec<usize>,
    /// The shared steps that there was no room for, in order.
    pub skipped: Vec<usize>,
}

/// How one thread used one address.
struct Use {
    thread: ThreadId,
    last_change: Option<usize>,
}

/// Selects the shared steps nearest to the `anchors`, and every switch among them.
pub fn select(trace: &Trace, anchors: &[usize]) -> Selection {
    let steps = &trace.steps;
    let mut uses: FxHashMap<u64, Vec<Use>> = FxHashMap::default();
    for (at, step) in steps.iter().enumerate().filter(|(_, step)| step.address != 0) {
        let uses = uses.entry(step.address).or_default();
        let own = uses.iter().position(|used| used.thread == step.thread).unwrap_or_else(|| {
            uses.push(Use { thread: step.thread, last_change: None });
            uses.len() - 1
        });
        if changes(step) {
            uses[own].last_change = Some(at);
        }
    }
    // What was written before a thread began is its input, and no part of a race.
    let births = births(trace);
    uses.retain(|_, uses| {
        let races = |writer: &Use, other: &Use| {
            writer.thread != other.thread
                && writer.last_change >= Some(births[other.thread.index()])
        };
        uses.iter().any(|writer| uses.iter().any(|other| races(writer, other)))
    });
    let anchored: Vec<u64> = anchors
        .iter()
        .filter_map(|at| steps.get(*at))
        .filter(|step| step.address != 0 && step.kind != StepKind::Read)
        .map(|step| step.address)
        .collect();
    let calls = steps.iter().filter(|step| step.kind == StepKind::Syscall);
    let changed: BTreeSet<u16> = calls
        .flat_map(Step::kernel_objects)
        .filter(|(_, writes)| *writes)
        .map(|(it, _)| it)
        .collect();
    let is_shared = |step: &Step| {
        if step.kind == StepKind::Syscall {
            return step.address == 0 || step.kernel_objects().any(|(it, _)| changed.contains(&it));
        }
        use StepKind::{Exit, Spawn, Timeout};
        matches!(step.kind, Spawn | Exit | Timeout)
            || uses.contains_key(&step.address)
            || anchored.contains(&step.address)
    };

    let (mut shown, mut skipped, mut turn_ends) = (Vec::new(), Vec::new(), Vec::new());
    let mut start = 0;
    for turn in steps.chunk_by(|a, b| a.thread == b.thread) {
        let shared = || (start..).zip(turn).filter(|(_, step)| is_shared(step));
        let mut counts: FxHashMap<_, (usize, usize)> = FxHashMap::default();
        shared().for_each(|(_, step)| counts.entry((step.pc, step.address)).or_default().1 += 1);
        for (at, step) in shared() {
            let (seen, all) = counts.entry((step.pc, step.address)).or_default();
            let is_middle = *all > 4 * REPEATS_KEPT && (REPEATS_KEPT..*all - 1).contains(seen);
            *seen += 1;
            if is_middle { skipped.push(at) } else { shown.push(at) }
        }
        start += turn.len();
        turn_ends.push(start - 1);
    }
    let distance = |at: &usize| anchors.iter().chain([&steps.len()]).map(|a| a.abs_diff(*at)).min();
    shown.sort_by_cached_key(distance);
    skipped.extend(shown.drain(MOST_STEPS.min(shown.len())..));
    skipped.sort_unstable();
    turn_ends.sort_by_cached_key(distance);
    turn_ends.truncate(MOST_STEPS / 4);
    Selection { shown: shown.into_iter().collect(), turn_ends, skipped }
}

/// For each thread, the step that spawned it; 0 if that was before the trace.
pub fn births(trace: &Trace) -> Vec<usize> {
    let spawns: Vec<usize> =
        (0..trace.steps.len()).filter(|at| trace.steps[*at].kind == StepKind::Spawn).collect();
    // Threads are numbered as they are spawned.
    let mut births = vec![0; trace.threads.saturating_sub(spawns.len())];
    births.extend(spawns);
    births
}
