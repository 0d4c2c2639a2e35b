//! The causal skeleton of an execution: enough to rerun any part of it, and to tell whether
//! another execution contains that part.

use std::hash::BuildHasher;

use super::alternatives::owner;
use crate::analysis::Analysis;
use crate::schedule::{Choice, Segment, ThreadId, Trace};

/// A step, as its thread and how many steps that thread took before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub thread: ThreadId,
    pub ordinal: u32,
}

/// From `start` on, until its next epoch, a thread's past hashes to `past`.
#[derive(Clone, Copy)]
struct Epoch {
    start: u32,
    past: u64,
}

pub(super) struct History {
    segments: Vec<Segment>,
    /// The direct orders between threads, in the order of their later steps.
    orders: Vec<(Place, Place)>,
    epochs: Vec<Vec<Epoch>>,
    /// The unusual choices, each with the ordinal of the step that it is part of.
    choices: Vec<(u32, Choice)>,
    /// How many steps each thread took.
    pub lengths: Vec<u32>,
    /// How many of those a proof needs: see [`Analysis`].
    useful: Vec<u32>,
}

pub(super) fn hash(value: impl std::hash::Hash) -> u64 {
    // One round of this hash mixes too little for values that are summed.
    let once = rustc_hash::FxBuildHasher.hash_one(value);
    fastrand::Rng::with_seed(once).u64(..)
}

impl History {
    pub fn new(trace: &Trace, analysis: &Analysis) -> History {
        let place = |index: u32| Place {
            thread: trace.steps[index as usize].thread,
            ordinal: analysis.ordinals[index as usize],
        };
        let mut history = History {
            segments: trace.segments.clone(),
            orders: analysis.orders.iter().map(|(from, to)| (place(*from), place(*to))).collect(),
            epochs: (0..trace.threads)
                .map(|thread| vec![Epoch { start: 0, past: hash(thread) }])
                .collect(),
            choices: Vec::new(),
            useful: analysis.useful.clone(),
            lengths: vec![0; trace.threads],
        };
        for segment in &trace.segments {
            let length = &mut history.lengths[segment.thread.index()];
            *length = length.saturating_add(segment.steps.min(u32::MAX.into()) as u32);
        }
        let steps = &trace.steps[..analysis.ordinals.len()];
        let unusual = trace.choice_points.iter().filter(|point| point.taken.alternative != 0);
        let mut choices: Vec<_> =
            unusual.filter_map(|point| Some((owner(point, steps)? as u32, point.taken))).collect();
        choices.sort_by_key(|(step, _)| *step);
        let mut choices = choices.into_iter().peekable();
        for (index, (_, later)) in analysis.orders.iter().enumerate() {
            while let Some((step, choice)) = choices.next_if(|(step, _)| step < later) {
                history.add_choice(place(step), choice);
            }
            let (from, to) = history.orders[index];
            history.add_to_past(to, hash((history.past(from), from, to)));
        }
        choices.for_each(|(step, choice)| history.add_choice(place(step), choice));
        history
    }

    fn add_choice(&mut self, place: Place, choice: Choice) {
        self.choices.push((place.ordinal, choice));
        self.add_to_past(place, hash(choice));
    }

    fn add_to_past(&mut self, place: Place, cause: u64) {
        let past = self.past(place).wrapping_add(cause);
        self.epochs[place.thread.index()].push(Epoch { start: place.ordinal, past });
    }

    /// The unusual choices that the steps of `cut` make.
    pub fn choices_in(&self, cut: &[u32]) -> impl Iterator<Item = Choice> {
        let made = self.choices.iter().filter(|(step, choice)| *step < cut[choice.thread.index()]);
        made.map(|(_, choice)| *choice)
    }

    /// Whether it makes this choice, given that it reaches the point.
    pub fn makes(&self, choice: &Choice) -> bool {
        let point = |choice: &Choice| (choice.thread, choice.kind, choice.ordinal);
        let made = self.choices.iter().find(|(_, made)| point(made) == point(choice));
        made.map_or(0, |(_, made)| made.alternative) == choice.alternative
    }

    /// A hash of all that comes before a step in other threads, and of the choices up to it.
    fn past(&self, place: Place) -> u64 {
        let epochs = &self.epochs[place.thread.index()];
        epochs[epochs.partition_point(|epoch| epoch.start <= place.ordinal) - 1].past
    }

    /// Every past that some step has.
    pub fn pasts(&self) -> impl Iterator<Item = u64> {
        self.epochs.iter().flatten().map(|epoch| epoch.past)
    }

    /// The past of the last step of each thread in a cut.
    pub fn frontier(&self, cut: &[u32]) -> Vec<(Place, u64)> {
        let last = (0..)
            .map(ThreadId)
            .zip(cut)
            .filter_map(|(thread, steps)| Some(Place { thread, ordinal: steps.checked_sub(1)? }));
        last.map(|place| (place, self.past(place))).collect()
    }

    /// The same for executions that differ only in the order of independent steps.
    pub fn identity(&self) -> u64 {
        hash(self.frontier(&self.lengths))
    }

    /// How many steps of each thread are left without `held` and all that depends on it, and
    /// perhaps without the futile steps and all that depends on those.
    pub fn cut_before(&self, held: Place, only_useful: bool) -> Vec<u32> {
        let mut cut = self.lengths.clone();
        if only_useful {
            cut.iter_mut()
                .zip(&self.useful)
                .for_each(|(steps, useful)| *steps = *useful.min(steps));
        }
        cut[held.thread.index()] = cut[held.thread.index()].min(held.ordinal);
        for (from, to) in &self.orders {
            if from.ordinal >= cut[from.thread.index()] {
                cut[to.thread.index()] = cut[to.thread.index()].min(to.ordinal);
            }
        }
        cut
    }

    /// Whether this execution has the steps of `cut`, with the pasts in `frontier`, and has
    /// `next` take its next step after nothing else.
    pub fn continues(&self, cut: &[u32], frontier: &[(Place, u64)], next: ThreadId) -> bool {
        let has = |place: Place| {
            self.lengths.get(place.thread.index()).is_some_and(|length| place.ordinal < *length)
        };
        let step = Place { thread: next, ordinal: cut[next.index()] };
        let in_cut = |place: &Place| {
            cut.get(place.thread.index()).is_some_and(|steps| place.ordinal < *steps)
        };
        has(step)
            && frontier.iter().all(|(place, past)| has(*place) && self.past(*place) == *past)
            && self.orders.iter().all(|(from, to)| *to != step || in_cut(from))
    }

    /// The schedule that takes just the steps of `cut`, in their original order.
    pub fn prefix(&self, cut: &[u32]) -> Vec<Segment> {
        let mut left: Vec<u64> = cut.iter().map(|steps| u64::from(*steps)).collect();
        let mut prefix: Vec<Segment> = Vec::new();
        for segment in &self.segments {
            let left = &mut left[segment.thread.index()];
            let steps = segment.steps.min(*left);
            *left -= steps;
            match prefix.last_mut() {
                _ if steps == 0 => {}
                Some(last) if last.thread == segment.thread && segment.stall.is_zero() => {
                    last.steps += steps
                }
                _ => prefix.push(Segment { steps, ..*segment }),
            }
        }
        prefix
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.segments[..])
            + 48 * (self.orders.len() + self.choices.len())
            + 96 * self.lengths.len()
    }
}
