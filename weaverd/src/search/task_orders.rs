//! Varies the tasks of a runtime with worker threads, and leaves the threads in their usual order.
//!
//! Such a runtime's queues and parking have far more races than the program's tasks do, so the other
//! strategies seldom come to a task's choices, or to a preemption in the middle of its poll.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::priorities::Priorities;
use super::{Profile, Strategy};
use crate::analysis::Analysis;
use crate::schedule::{
    Choice, ChoiceKind, ChoicePlan, Detail, Grant, Scheduler, StepKind, ThreadId, Trace, Until,
    View,
};

/// Only the cheapest plans are kept.
const MOST_PLANS: usize = 2000;
/// What a plan costs more than the one that it builds on, at least.
const DEPTH_COST: usize = 6;
/// A task's first alternative is the longest hold. The rest mostly do the same, or nothing.
const LATER_ALTERNATIVE_COST: usize = 4;

/// The usual execution, but for some choices or one preemption.
#[derive(Clone, Default)]
struct Plan {
    choices: Vec<Choice>,
    /// The step before which the running thread drops below all others.
    preemption: Option<u64>,
    cost: usize,
}

/// The strategy.
pub(super) struct TaskOrders {
    /// By cost, and then at random.
    plans: BTreeMap<(usize, u64), Plan>,
    current: Plan,
    /// How threads are ranked once the preemption has happened.
    priorities: Option<Priorities>,
    random: fastrand::Rng,
}

impl TaskOrders {
    /// It has no plans until it has learnt from the usual execution.
    pub fn new(seed: u64) -> TaskOrders {
        let random = fastrand::Rng::with_seed(seed);
        TaskOrders { plans: BTreeMap::new(), current: Plan::default(), priorities: None, random }
    }

    fn add(&mut self, plan: Plan) {
        self.plans.insert((plan.cost, self.random.u64(..)), plan);
        if self.plans.len() > MOST_PLANS {
            self.plans.pop_last();
        }
    }

    /// Plans each alternative of each point past the current plan's last choice.
    fn add_choices(&mut self, trace: &Trace, base: &Plan) {
        let points = &trace.choice_points;
        let start = points.iter().rposition(|it| it.taken.alternative != 0).map_or(0, |at| at + 1);
        let mut visits = FxHashMap::<u64, usize>::default();
        for point in &points[start..] {
            let kind = point.taken.kind;
            if !matches!(kind, ChoiceKind::Poll | ChoiceKind::Branch) {
                continue;
            }
            let visits = visits.entry(point.context).or_default();
            *visits += 1;
            for alternative in 1..point.alternatives {
                let is_later = kind == ChoiceKind::Poll && alternative > 1;
                self.add(Plan {
                    choices: [&base.choices[..], &[Choice { alternative, ..point.taken }]].concat(),
                    preemption: None,
                    cost: base.cost + *visits + usize::from(is_later) * LATER_ALTERNATIVE_COST,
                });
            }
        }
    }

    /// Plans a preemption before each atomic operation of a poll on memory that another poll uses.
    /// The polls take turns, so that a long one does not crowd out the rest.
    fn add_preemptions(&mut self, trace: &Trace, base: &Plan) {
        let mut polls = atomics_of_polls(trace);
        let address = |step: &u64| trace.steps[*step as usize].address;
        let mut users = FxHashMap::<u64, FxHashSet<usize>>::default();
        for (position, atomics) in polls.iter().enumerate() {
            for step in atomics {
                users.entry(address(step)).or_default().insert(position);
            }
        }
        for (position, atomics) in polls.iter_mut().enumerate() {
            atomics.retain(|step| users[&address(step)].len() > 1);
            self.random.shuffle(atomics);
            for (turn, step) in atomics.iter().enumerate() {
                let cost = base.cost + turn / 2 + position;
                self.add(Plan { preemption: Some(*step), cost, ..base.clone() });
            }
        }
    }
}

/// The logged steps of each poll that are atomic operations.
fn atomics_of_polls(trace: &Trace) -> Vec<Vec<u64>> {
    let of_poll = |(thread, steps): &(ThreadId, Range<u64>)| {
        let is_atomic = |at: &u64| {
            let step = &trace.steps[*at as usize];
            step.thread == *thread && step.kind == StepKind::Atomic
        };
        (steps.start..steps.end.min(trace.steps.len() as u64)).filter(is_atomic).collect()
    };
    trace.polls.iter().map(of_poll).collect()
}

impl Scheduler for TaskOrders {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        let preemption = self.current.preemption?;
        if view.steps < preemption {
            return Some(Grant::new(view.default_thread()?, Until::Steps(preemption - view.steps)));
        }
        let is_first = self.priorities.is_none();
        let priorities = self.priorities.get_or_insert_default();
        priorities.admit(view, |_| self.random.i64(1..));
        if is_first {
            priorities.demote(view.last);
        }
        Some(Grant::new(priorities.pick(view)?, Until::Blocked))
    }

    /// A preemption's step is counted as in the usual execution. Choices need no such count.
    fn detail(&self) -> Detail {
        if self.current.preemption.is_some() { Detail::Affordable } else { Detail::Contended(0) }
    }
}

impl Strategy for TaskOrders {
    fn plan(&mut self, _: &Profile) -> bool {
        let Some((_, plan)) = self.plans.pop_first() else { return false };
        (self.current, self.priorities) = (plan, None);
        true
    }

    fn choices(&self) -> ChoicePlan {
        ChoicePlan { fixed: self.current.choices.clone(), ..ChoicePlan::default() }
    }

    fn learn(&mut self, trace: &Trace, _: Option<&Analysis>) {
        if self.current.preemption.is_none() && !trace.polls.is_empty() {
            let base = Plan { cost: self.current.cost + DEPTH_COST, ..self.current.clone() };
            self.add_choices(trace, &base);
            if base.choices.is_empty() {
                self.add_preemptions(trace, &base);
            }
        }
    }
}
