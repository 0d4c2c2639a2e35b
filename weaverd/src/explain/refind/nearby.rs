//! Searches the schedules that have an old one's threads in the same order, nearest first.
//!
//! A schedule does not say which of its segments ended in a preemption. So each may run until it
//! blocks, or be preempted before a shared step, and the steps nearest to its old count come first.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Attempts;
use crate::explain::planned::Run;
use crate::explain::plans::loosened;
use crate::schedule::{Schedule, Step, StepKind, ThreadId};

/// How many of the last segments may be preempted, and at how many places each.
const SEGMENTS: usize = 16;
const PLACES: usize = 400;
/// How much a preemption counts against a schedule.
const PREEMPTION_COST: u64 = 2;
/// The most that it counts against one to run a segment to an end far from its old count.
const UNBROKEN_COST: u64 = 4;

/// The preemptions of one segment that have yet to be tried, after a plan's earlier ones.
struct Branch {
    plan: Rc<Schedule>,
    segment: usize,
    /// Step counts, nearest first.
    places: Vec<u64>,
    next: usize,
    /// The cost of the first of them. That of the nth is n times as much.
    cost: u64,
}

#[derive(Default)]
struct Frontier {
    /// By cost, and then by age.
    branches: BTreeMap<(u64, usize), Branch>,
    added: usize,
    /// For each address the one thread that has touched it, or `None` if several have.
    users: FxHashMap<u64, Option<ThreadId>>,
}

impl Frontier {
    fn add(&mut self, branch: Branch) {
        if branch.next < branch.places.len() {
            let cost = branch.cost.saturating_mul(branch.next as u64 + 1);
            self.added += 1;
            self.branches.insert((cost, self.added), branch);
        }
    }

    fn is_shared(&self, step: &Step) -> bool {
        match step.kind {
            StepKind::Read | StepKind::Write => self.users[&step.address].is_none(),
            kind => !matches!(kind, StepKind::Local | StepKind::Resume),
        }
    }

    /// Adds the ways to preempt `run`, of `plan`, once more in a segment from `first` on.
    fn extend(&mut self, old: &Schedule, plan: Schedule, run: &Run, first: usize, mut cost: u64) {
        let (steps, plan) = (&run.execution.trace.steps, Rc::new(plan));
        for step in steps {
            let user = self.users.entry(step.address).or_insert(Some(step.thread));
            user.take_if(|user| *user != step.thread);
        }
        // Nothing that was recorded follows the last segment, so it was not preempted.
        let preemptible = run.spans.iter().enumerate().take(old.segments.len().saturating_sub(1));
        for (segment, span) in preemptible.skip(first) {
            let (count, taken) = (old.segments[segment].steps, steps.get(span.clone()));
            let offsets = (0..).zip(taken.unwrap_or_default());
            let shared = offsets.filter(|(at, step)| *at == count || self.is_shared(step));
            let mut places: Vec<u64> = shared.map(|(offset, _)| offset).collect();
            places.sort_by_key(|place| place.abs_diff(count));
            places.truncate(PLACES);
            let end = (span.len() as u64).abs_diff(count);
            let nearer = places.partition_point(|place| place.abs_diff(count) < end) as u64;
            let (plan, first_cost) = (plan.clone(), cost.saturating_mul(PREEMPTION_COST));
            self.add(Branch { plan, segment, places, next: 0, cost: first_cost });
            cost = cost.saturating_mul(UNBROKEN_COST.min(nearer + 1));
        }
    }
}

/// Runs until an attempt fails, the budget is spent or nothing is left.
pub(super) fn search(attempts: &mut Attempts, old: &Schedule) -> Option<()> {
    let (mut frontier, unbroken) = (Frontier::default(), loosened(old));
    let run = attempts.run(&unbroken)?;
    frontier.extend(old, unbroken, &run, old.segments.len().saturating_sub(SEGMENTS), 1);
    loop {
        let ((cost, _), branch) = frontier.branches.pop_first()?;
        let mut plan = Schedule::clone(&branch.plan);
        plan.segments[branch.segment].steps = branch.places[branch.next];
        let run = attempts.run(&plan)?;
        frontier.extend(old, plan, &run, branch.segment + 1, cost);
        frontier.add(Branch { next: branch.next + 1, ..branch });
    }
}
