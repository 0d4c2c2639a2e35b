//! Iterative preemption bounding (Musuvathi and Qadeer, PLDI 2007): every schedule with no
//! preemption, then every one with one, and so on. It reduces nothing, so it is also the reference
//! that reduction is tested against. An unusual choice of any other kind counts as a preemption.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::alternatives::{MOST_ALTERNATIVES, owner, within_bounds};
use super::strategy::gap;
use super::{Claim, Profile, Shard, Strategy};
use crate::analysis::Analysis;
use crate::schedule::{
    Choice, ChoicePlan, Detail, Follow, Grant, Readiness, Scheduler, Segment, Step, StepKind,
    ThreadId, Trace, Until, View,
};

const MOST_QUEUED: usize = 1 << 20;

/// The first `steps` steps of an execution, and then another thread.
struct Branch {
    segments: Rc<[Segment]>,
    steps: u64,
    thread: ThreadId,
    /// The execution's choices, how many of them are kept, and what is chosen next.
    choices: Rc<[Choice]>,
    kept: usize,
    next: Option<Choice>,
}

/// A stop after the prefix: how many steps had been taken, and who else could have run.
struct Stop {
    steps: u64,
    possible: Vec<ThreadId>,
    /// Whether choosing another thread would have been a preemption.
    costly: bool,
}

/// The strategy.
#[derive(Default)]
pub struct Bounded {
    /// The branches within the current bound, and those that need one more preemption.
    now: Vec<Branch>,
    later: VecDeque<Branch>,
    shard: Shard,
    bound: usize,
    started: bool,
    /// Why some branch was dropped or did not run as planned.
    gap: Option<&'static str>,
    /// Whether some execution was not logged to its end.
    is_cut_short: bool,
    /// Whether `later` has been cut short, so that this bound is the last to be exhausted.
    last_bound: Option<usize>,
    /// Memory that was not known to be contended when some branches were made.
    is_stale: bool,
    prefix: Follow,
    choices: Vec<Choice>,
    stops: Vec<Stop>,
    is_pending: bool,
}

/// Whether a switch just before `step` can differ from one just after it. At a `free`
/// it cannot, unless the later switch fails.
fn is_visible(step: &Step) -> bool {
    step.class != 0
        || matches!(
            step.kind,
            StepKind::Wait | StepKind::Wake | StepKind::Syscall | StepKind::Clock
        )
}

impl Branch {
    fn schedule(&self) -> Follow {
        let turn = Segment { thread: self.thread, steps: 1, stall: Duration::ZERO };
        Follow::first(&self.segments, self.steps).then(turn)
    }
}

impl Bounded {
    /// The part of the search that is `shard`'s: its share of the first preemptions.
    pub fn new(shard: Shard) -> Bounded {
        Bounded { shard, ..Bounded::default() }
    }
}

impl Scheduler for Bounded {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        let grant = self.prefix.choose(view);
        if !self.prefix.is_done() {
            return grant;
        }
        let chosen = view.default_thread()?;
        let possible = view
            .those(Readiness::is_possible)
            .filter(|thread| *thread != chosen && view.of(*thread) != Readiness::Yielding);
        self.stops.push(Stop {
            steps: view.steps,
            possible: possible.collect(),
            costly: view.of(view.last) == Readiness::Runnable,
        });
        Some(Grant::new(chosen, Until::Blocked))
    }

    fn detail(&self) -> Detail {
        Detail::Affordable
    }
}

impl Strategy for Bounded {
    fn plan(&mut self, _: &Profile) -> bool {
        self.stops.clear();
        if std::mem::take(&mut self.is_stale) || !self.started {
            *self = Bounded { started: true, is_pending: true, ..Bounded::new(self.shard) };
            return true;
        }
        if self.now.is_empty() && !self.later.is_empty() {
            let is_own =
                |(index, _): &(usize, Branch)| self.bound > 0 || self.shard.owns(*index as u64);
            self.now.extend(
                self.later.drain(..).enumerate().filter(is_own).map(|(_, branch)| branch).rev(),
            );
            self.bound += 1;
        }
        let Some(branch) = self.now.pop() else { return false };
        (self.prefix, self.is_pending) = (branch.schedule(), true);
        self.choices = branch.choices[..branch.kept].iter().copied().chain(branch.next).collect();
        true
    }

    fn choices(&self) -> ChoicePlan {
        ChoicePlan { fixed: self.choices.clone(), ..ChoicePlan::default() }
    }

    fn learn(&mut self, trace: &Trace, analysis: Option<&Analysis>) {
        self.is_pending = false;
        self.is_cut_short |= !trace.whole;
        self.gap = self.gap.or(self.prefix.divergence.map(|_| gap::DIVERGED));
        self.is_stale = !self.is_cut_short
            && self.gap.is_none()
            && analysis.is_some_and(|analysis| !analysis.contended.is_empty());
        let segments: Rc<[Segment]> = trace.segments.as_slice().into();
        let total = trace.steps.len() as u64;
        let points = &trace.choice_points;
        let owners: Vec<_> =
            points.iter().map(|point| owner(point, &trace.steps).unwrap_or(0) as u64).collect();
        let choices: Rc<[Choice]> = points.iter().map(|point| point.taken).collect();
        for (index, point) in points.iter().enumerate().skip(self.choices.len()) {
            self.gap =
                self.gap.or((point.alternatives > MOST_ALTERNATIVES).then_some(gap::WIDE_CHOICE));
            if self.later.len() >= MOST_QUEUED {
                self.last_bound.get_or_insert(self.bound);
                break;
            }
            for alternative in 1..point.alternatives.min(MOST_ALTERNATIVES) {
                let next = Choice { alternative, ..point.taken };
                // Past the planned choices all are usual.
                if within_bounds(&[&self.choices[..], &[next]].concat()) {
                    self.later.push_back(Branch {
                        segments: segments.clone(),
                        steps: owners[index],
                        thread: next.thread,
                        choices: choices.clone(),
                        kept: index,
                        next: Some(next),
                    });
                }
            }
        }
        let ends = self.stops.iter().skip(1).map(|stop| stop.steps).chain([total]);
        for (stop, end) in self.stops.iter().zip(ends) {
            let visible =
                |step: &u64| *step + 1 == total || is_visible(&trace.steps[*step as usize]);
            let preemptions =
                (stop.steps + u64::from(!stop.costly)..end.min(total)).filter(visible);
            let branch = |steps, thread: &ThreadId| Branch {
                segments: segments.clone(),
                steps,
                thread: *thread,
                choices: choices.clone(),
                kept: owners.partition_point(|owner| *owner < steps),
                next: None,
            };
            if !stop.costly {
                self.gap = self.gap.or((self.now.len() >= MOST_QUEUED).then_some(gap::TOO_MANY));
                let room = MOST_QUEUED.saturating_sub(self.now.len());
                self.now.extend(
                    stop.possible.iter().take(room).map(|thread| branch(stop.steps, thread)),
                );
            }
            for steps in preemptions {
                if self.later.len() >= MOST_QUEUED {
                    self.last_bound.get_or_insert(self.bound);
                    break;
                }
                self.later.extend(stop.possible.iter().map(|thread| branch(steps, thread)));
            }
        }
    }

    fn gap(&self) -> Option<&'static str> {
        self.gap.or((self.shard.count > 1).then_some(gap::SHARDED))
    }

    fn claim(&self) -> Claim {
        let is_between_bounds = self.now.is_empty() && !self.is_pending;
        let finished = if is_between_bounds { Some(self.bound) } else { self.bound.checked_sub(1) };
        match finished {
            _ if self.gap().is_some() || self.is_cut_short || self.is_stale || !self.started => {
                Claim::Nothing
            }
            Some(_) if is_between_bounds && self.later.is_empty() && self.last_bound.is_none() => {
                Claim::Everything
            }
            Some(bound) => Claim::Preemptions(bound.min(self.last_bound.unwrap_or(bound))),
            None => Claim::Nothing,
        }
    }
}
