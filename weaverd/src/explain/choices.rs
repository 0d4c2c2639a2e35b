//! The choices other than switches that a failure takes: sheds those that it can do without, and
//! puts the rest into words.

use super::inspect::{Examined, Inspector};
use super::planned::Run;
use super::trials::Trials;
use super::wording::at;
use crate::debuginfo::Frame;
use crate::report::{Need, count};
use crate::schedule::{Choice, ChoiceKind, Remark, ThreadId, Trace};

/// How many choices get a sentence of their own.
const MOST_FACTS: usize = 3;
/// How many are shown in the trace, counted from the last.
const MOST_SHOWN: usize = 16;

/// The run with as few choices as still give the same failure, each as near the usual as can be.
pub fn shed(trials: &mut Trials, mut run: Run) -> Run {
    let (plan, choices) = (run.shape.plan(), run.execution.schedule.choices.clone());
    minimise(choices, &mut |fewer| {
        trials.choose(fewer);
        trials.failing(&plan).map(|simpler| run = simpler).is_some()
    });
    trials.choose(&run.execution.schedule.choices);
    run
}

/// Removes ever shorter spans of `choices` while it still `fails`, and then lowers what is left.
fn minimise(mut choices: Vec<Choice>, fails: &mut dyn FnMut(&[Choice]) -> bool) -> Vec<Choice> {
    let mut span = choices.len();
    while span > 0 {
        // From the end, since a choice changes the points that come after it.
        let mut end = choices.len();
        while end > 0 {
            let start = end.saturating_sub(span);
            let fewer = [&choices[..start], &choices[end..]].concat();
            if fails(&fewer) {
                choices = fewer;
            }
            end = start;
        }
        span /= 2;
    }
    for at in 0..choices.len() {
        let mut lower = choices.clone();
        if std::mem::replace(&mut lower[at].alternative, 1) > 1 && fails(&lower) {
            choices = lower;
        }
    }
    choices
}

/// A choice as a report tells it.
pub struct Told {
    pub thread: ThreadId,
    /// The step that it comes before.
    pub step: usize,
    /// The thread's step whose stack says where it was.
    pub place: Option<usize>,
    /// What happened, as it follows the thread's name.
    pub event: String,
    reason: String,
    need: Need,
}

impl Told {
    /// Whether it says what the access at this step did.
    pub fn replaces(&self, step: usize) -> bool {
        self.place == Some(step) && matches!(self.need, Need::Choice(kind) if kind.is_at_atomic())
    }

    /// The program's own frames at the choice.
    pub fn frames<'a>(&self, examined: &'a Examined) -> &'a [Frame] {
        self.place.and_then(|at| examined.steps.get(&at)).map_or(&[], |seen| &seen.calls.own)
    }
}

/// What a failure takes if it takes this choice.
pub fn need_of(choice: Choice, trace: &Trace) -> Need {
    let stalls = trace.remarks.iter().any(|remark| remark.choice == choice && remark.is_stall());
    if stalls { Need::Stall } else { Need::Choice(choice.kind) }
}

/// The last unusual choices of a run, in order.
pub fn told(run: &Run) -> Vec<Told> {
    let trace = &run.execution.trace;
    let is_remarked = |choice| trace.remarks.iter().any(|remark| remark.choice == choice);
    let unusual = trace.choice_points.iter().rev().filter(|point| point.taken.alternative != 0);
    let unremarked = unusual.take(MOST_SHOWN).filter(|point| !is_remarked(point.taken));
    let mut remarks: Vec<Remark> = unremarked
        .map(|point| Remark {
            choice: point.taken,
            step: point.step,
            event: format!("meets {}", Need::Choice(point.taken.kind).phrase()),
            reason: String::new(),
            other_step: None,
        })
        .chain(trace.remarks.iter().rev().take(MOST_SHOWN).rev().cloned())
        .collect();
    remarks.sort_by_key(|remark| remark.step);
    let tell = |remark: Remark| {
        let need = need_of(remark.choice, trace);
        let Remark { choice, step, event, reason, .. } = remark;
        let (thread, step) = (choice.thread, run.index_of(step as usize));
        let is_own = |at: &usize| trace.steps[*at].thread == thread;
        let place = (step..trace.steps.len()).find(is_own).or_else(|| (0..step).rfind(is_own));
        Told { thread, step, place, event, reason, need }
    };
    remarks.into_iter().map(tell).collect()
}

/// Gives a stale value, with which such a choice's event ends, its type and the name of its place.
pub fn spell_values(choices: &mut [Told], examined: &Examined, inspector: &mut Inspector) {
    for choice in choices.iter_mut().filter(|it| it.need == Need::Choice(ChoiceKind::WeakMemory)) {
        let seen = choice.place.and_then(|at| examined.steps.get(&at));
        let parts = choice.event.rsplit_once(' ');
        let parts = parts.and_then(|(words, last)| Some((words, last.parse::<u64>().ok()?)));
        if let (Some(seen), Some((words, bits))) = (seen, parts) {
            let value = inspector.value(&seen.step, bits.into());
            choice.event = format!("{words} {value} of `{}`", inspector.object(seen));
        }
    }
}

/// Says what the failure takes besides switches, and who allows it.
pub fn facts(choices: &[Told], examined: &Examined, threads: &[String]) -> Vec<String> {
    let mut facts = Vec::new();
    for (index, choice) in choices.iter().enumerate().take(MOST_FACTS) {
        let Told { thread, event, reason, need, .. } = choice;
        let (thread, place) = (&threads[thread.index()], at(choice.frames(examined).first()));
        let is_repeated = choices[..index].iter().any(|earlier| earlier.reason == *reason);
        let reason = if is_repeated { "" } else { reason };
        let place = place.strip_prefix(' ').map(|place| format!("{place}, ")).unwrap_or_default();
        let fact = format!("It takes {}: {place}{thread} {event}. {reason}", need.phrase());
        facts.push(fact.trim_end().to_owned());
    }
    if let more @ 1.. = choices.len().saturating_sub(MOST_FACTS) {
        facts.push(format!("The trace marks {} with `?`.", count(more as u64, "more such choice")));
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_choices_that_matter_are_left() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..200 {
            let (thread, kind) = (ThreadId(1), ChoiceKind::WeakMemory);
            let choice = |ordinal| Choice { thread, kind, ordinal, alternative: 3 };
            let all: Vec<Choice> = (0..random.u32(1..40)).map(choice).collect();
            let needed: Vec<u32> = (0..all.len() as u32).filter(|_| random.u8(..8) == 0).collect();
            let mut fails = |choices: &[Choice]| {
                needed.iter().all(|ordinal| choices.iter().any(|it| it.ordinal == *ordinal))
            };
            let lowest = needed.iter().map(|ordinal| Choice { alternative: 1, ..choice(*ordinal) });
            assert_eq!(minimise(all, &mut fails), lowest.collect::<Vec<_>>());
        }
    }
}
