//! Plans, and ways to edit them. A plan is a schedule with counts only where a thread is preempted.

use std::time::Duration;

use crate::replay::BY_DEFAULT;
use crate::schedule::{Schedule, Segment, ThreadId};

/// In a plan, a segment this long runs until its thread blocks, spins or exits.
pub const UNTIL_BLOCKED: u64 = u64::MAX;

/// One way to edit a plan at a segment. `None` where it does not apply.
pub type Edit = fn(&[Segment], usize) -> Option<Vec<Segment>>;

/// A segment that runs `thread` for as long as it can.
pub fn until_blocked(thread: ThreadId) -> Segment {
    Segment { thread, steps: UNTIL_BLOCKED, stall: Duration::ZERO }
}

/// A schedule's threads in the same order, each running for as long as it can.
pub fn loosened(schedule: &Schedule) -> Schedule {
    let mut plan = schedule.clone();
    let named = plan.segments.iter_mut().filter(|segment| segment.thread != BY_DEFAULT);
    named.for_each(|segment| segment.steps = UNTIL_BLOCKED);
    plan
}

pub fn is_preempted(segment: &Segment) -> bool {
    segment.steps != UNTIL_BLOCKED
}

pub fn next_of_same_thread(plan: &[Segment], at: usize) -> Option<usize> {
    (at + 1..plan.len()).find(|later| plan[*later].thread == plan[at].thread)
}

/// Joins a segment to its thread's next one, at the earlier of the two places.
pub fn pull(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let next = next_of_same_thread(plan, at).filter(|_| is_preempted(&plan[at]))?;
    let mut plan = plan.to_vec();
    plan[at].steps = plan[at].steps.saturating_add(plan.remove(next).steps);
    Some(plan)
}

/// Joins a segment to its thread's next one, at the later of the two places.
pub fn push(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = plan.to_vec();
    if let Some(next) = next_of_same_thread(&plan, at).filter(|_| is_preempted(&plan[at])) {
        plan[next].steps = plan[next].steps.saturating_add(plan[at].steps);
    }
    plan.remove(at);
    Some(plan)
}

/// Lets a preempted thread go on.
pub fn run_on(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = is_preempted(&plan[at]).then(|| plan.to_vec())?;
    plan[at].steps = UNTIL_BLOCKED;
    Some(plan)
}

/// Runs a preempted thread, the next one and then the first again, straight after the start.
pub fn hoist(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let window = plan.get(at..at + 2).filter(|window| is_preempted(&window[0]))?;
    Some([&plan[..at.min(1)], window, &[until_blocked(window[0].thread)]].concat())
}

/// A plan whose one preemption is of this segment's thread, after `steps` of its steps.
pub fn alone(plan: &[Segment], at: usize, steps: u64) -> Vec<Segment> {
    let thread = plan[at].thread;
    let before = plan.iter().take_while(|segment| segment.thread != thread);
    let before = before.filter(|segment| !is_preempted(segment)).copied();
    before.chain([Segment { steps, ..plan[at] }, until_blocked(plan[at + 1].thread)]).collect()
}

/// Gives the parts to threads in the order of their numbers, which works where they are alike.
pub fn renumber(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut cast = Vec::new();
    for thread in plan.iter().filter(|_| at == 0).map(|segment| segment.thread) {
        cast.extend((!cast.contains(&thread)).then_some(thread));
    }
    let mut sorted = (!cast.is_sorted()).then(|| cast.clone())?;
    sorted.sort_unstable();
    let recast = |segment: &Segment| {
        let part = cast.iter().position(|thread| *thread == segment.thread)?;
        Some(Segment { thread: sorted[part], ..*segment })
    };
    plan.iter().map(recast).collect()
}

pub fn without_stall(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = (!plan[at].stall.is_zero()).then(|| plan.to_vec())?;
    plan[at].stall = Duration::ZERO;
    Some(plan)
}

/// Keeps one preemption, and runs every other thread only after it, each for as long as it can.
/// This escapes minima where two preemptions do together what one could.
pub fn keep_only(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    if !is_preempted(&plan[at]) || plan.iter().filter(|segment| is_preempted(segment)).count() < 2 {
        return None;
    }
    let mut before = push_span(&plan[..=at], 0, at)?;
    let others = plan[at + 1..].iter().chain(&plan[..at]).map(|segment| segment.thread);
    before.extend(others.filter(|thread| *thread != plan[at].thread).map(until_blocked));
    before.dedup();
    Some(before)
}

/// Removes every preemption in a span by running each thread's work at its first chance.
pub fn pull_span(plan: &[Segment], start: usize, end: usize) -> Option<Vec<Segment>> {
    edit_span(plan, start, end, |plan, at| pull(plan, at).or_else(|| run_on(plan, at)))
}

/// Removes every preemption in a span by putting each thread's work off until its next turn.
pub fn push_span(plan: &[Segment], start: usize, end: usize) -> Option<Vec<Segment>> {
    edit_span(plan, start, end, push)
}

fn edit_span(plan: &[Segment], start: usize, end: usize, edit: Edit) -> Option<Vec<Segment>> {
    let mut edited: Option<Vec<Segment>> = None;
    for at in (start..end).rev().filter(|at| is_preempted(&plan[*at])) {
        edited = edit(edited.as_deref().unwrap_or(plan), at);
    }
    edited
}
