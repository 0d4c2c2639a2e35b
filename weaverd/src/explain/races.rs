//! Explains a data race: its two accesses, and the ordering that would have put one first.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::{Calls, Inspector};
use super::wording::{at, thread_names};
use crate::engine::{Execution, Outcome, Result, Subject};
use crate::memory_model::{Access, DataRace, Effect, Half, Ordering, Weakness};
use crate::report::{Finding, Stack, list};
use crate::schedule::{ChoiceKind, Remark, Schedule};

/// The calls at some accesses of an execution, by step.
fn calls_at(
    subject: &mut Subject,
    schedule: &Schedule,
    inspector: &mut Inspector,
    addresses: &BTreeMap<u64, u64>,
) -> Result<BTreeMap<u64, Calls>> {
    let (steps, mut calls) = (addresses.keys().copied().collect(), BTreeMap::new());
    subject.visit(schedule, &steps, &mut |machine, thread, step| {
        calls.insert(step, inspector.calls(machine, thread, addresses[&step]));
    })?;
    Ok(calls)
}

/// Says in each remark of a weak choice where the store is that it passed over.
pub fn place_missed_stores(subject: &mut Subject, execution: &mut Execution) -> Result<()> {
    let remarks = &mut execution.trace.remarks;
    let missed: BTreeMap<u64, u64> =
        remarks.iter().filter_map(|remark| Some((remark.other_step?.into(), 0))).collect();
    if !missed.is_empty() {
        let calls = calls_at(subject, &execution.schedule, &mut Inspector::default(), &missed)?;
        for remark in remarks {
            let frame =
                remark.other_step.and_then(|step| calls.get(&step.into())?.with_inside().next());
            remark.reason = remark.reason.replace(Remark::OTHER_PLACE, &at(frame));
        }
    }
    Ok(())
}

/// The fewest operations that, made stronger, order the two accesses. Each set is tried for real.
fn missing_edge(
    subject: &mut Subject,
    schedule: &Schedule,
    race: &DataRace,
) -> Result<Option<Vec<Weakness>>> {
    let mut is_enough = |stronger: &[Weakness]| {
        subject.strengthen(stronger.iter().map(|weakness| (weakness.access, weakness.half)));
        let replayed = subject.replay(schedule);
        subject.strengthen(std::iter::empty());
        let steps = |race: &DataRace| race.accesses.map(|access| access.step);
        replayed.map(|execution| !matches!(&execution.outcome, Outcome::DataRace(again) if steps(again) == steps(race)))
    };
    let mut needed = race.weaknesses.clone();
    if needed.is_empty() || !is_enough(&needed)? {
        return Ok(None);
    }
    let mut span = needed.len().div_ceil(2);
    loop {
        let mut start = 0;
        while start < needed.len() {
            let rest = [&needed[..start], &needed[needed.len().min(start + span)..]].concat();
            if !rest.is_empty() && is_enough(&rest)? {
                needed = rest;
            } else {
                start += span;
            }
        }
        if span == 1 {
            return Ok(Some(needed));
        }
        span = span.div_ceil(2);
    }
}

/// Such as `the store at ring.rs:31 is Relaxed`, and the ordering that it needs.
fn complaint(weakness: &Weakness, halves: &BTreeSet<Half>, place: &str) -> (String, String) {
    let noun = match weakness.effect {
        Effect::Load => "load",
        Effect::Store => "store",
        Effect::Update => "update",
    };
    let needed = match (weakness.ordering, weakness.half) {
        (Ordering::Relaxed, Half::Acquire) if halves.len() == 1 => Ordering::Acquire,
        (Ordering::Relaxed, Half::Release) if halves.len() == 1 => Ordering::Release,
        _ => Ordering::AcqRel,
    };
    (format!("the {noun}{place} is {:?}", weakness.ordering), format!("{needed:?}"))
}

/// Adds what is particular to a race to its finding.
pub fn describe(subject: &mut Subject, execution: &Execution, finding: &mut Finding) -> Result<()> {
    let Outcome::DataRace(race) = &execution.outcome else { return Ok(()) };
    let edge = missing_edge(subject, &execution.schedule, race)?.unwrap_or_default();
    let weak = edge.iter().map(|weakness| (weakness.access.step.into(), 0));
    let address = race.accesses[0].address.max(race.accesses[1].address);
    let wanted = weak.chain(race.accesses.map(|access| (access.step.into(), address))).collect();
    let mut inspector = Inspector::default();
    let calls = calls_at(subject, &execution.schedule, &mut inspector, &wanted)?;
    let stacks: BTreeMap<u64, Vec<_>> =
        calls.iter().map(|(step, calls)| (*step, calls.with_inside().cloned().collect())).collect();
    let frames = |access: &Access| stacks.get(&access.step.into()).map_or(&[][..], Vec::as_slice);
    let location =
        |access: &Access| frames(access).first().and_then(|frame| frame.location.clone());

    let (name, [first, second]) = (inspector.name(address), &race.accesses);
    finding.threads = thread_names(subject.machine());
    let verbs = [
        if first.writes { ("write", "wrote") } else { ("read", "read") },
        match () {
            () if race.frees => ("free", "freed"),
            () if second.writes => ("write", "wrote"),
            () => ("read", "read"),
        },
    ];
    let told = |access: &Access| {
        (finding.thread(access.thread.index()).to_owned(), at(frames(access).first()))
    };
    let [(earlier, there), (later, here)] = [first, second].map(told);
    finding.cause = Some(format!(
        "{later} {} `{name}`{here}, and nothing orders that after {earlier}'s {}{there}.",
        verbs[1].1, verbs[0].0
    ));
    (finding.location, finding.cause_location) = (location(second), location(second));
    for (access, (_, verb)) in [first, second].into_iter().zip(verbs).rev() {
        let (thread, caption) = (access.thread.index(), format!("{verb} `{name}`"));
        finding.stacks.push(Stack { thread, caption, frames: frames(access).to_vec() });
    }

    let mut halves: BTreeMap<u32, (&Weakness, BTreeSet<Half>)> = BTreeMap::new();
    for weakness in &edge {
        halves
            .entry(weakness.access.step)
            .or_insert((weakness, BTreeSet::new()))
            .1
            .insert(weakness.half);
    }
    let complain = |(weakness, halves): &(&Weakness, _)| {
        complaint(weakness, halves, &at(frames(&weakness.access).first()))
    };
    let (complaints, needs): (Vec<String>, Vec<String>) = halves.values().map(complain).unzip();
    let [complaints, needs] =
        [complaints, needs].map(|parts| list(&Vec::from_iter(parts.iter().map(String::as_str))));
    finding.facts.insert(0, match edge.first() {
        Some(weakness) => {
            finding.cause_location = location(&weakness.access);
            format!("The edge is missing because {complaints}; with {needs} this execution has no such race.")
        }
None if execution.schedule.choices.iter().any(|choice| choice.kind == ChoiceKind::WeakMemory) => {
                "Acquire and Release would not order them. It follows from a weak outcome, which SeqCst forbids.".into()
            }
            None => "No stronger ordering would help. Guard both with one lock, or make them atomic.".into(),
    });
    Ok(())
}
