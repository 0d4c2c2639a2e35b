//! Runs a plan, and notes where the execution parted from the default policy.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::plans::UNTIL_BLOCKED;
use super::shrink::{Failing, SWEEP};
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::replay::BY_DEFAULT;
use crate::schedule::{Grant, Readiness, Schedule, Segment, StepKind, ThreadId, Trace, Until};

/// A token spells out this many of its last segments, whatever chose them.
const SPELLED_OUT: usize = 16;

/// A time for which threads that could have run were held up.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    /// The step that followed it.
    pub step: usize,
    /// The thread that took that step.
    pub thread: ThreadId,
    pub length: Duration,
    /// Whether it ended in that thread's timeout.
    pub timeout: bool,
}

/// One execution of a plan, with the choices that set it apart from the default policy.
#[derive(Clone)]
pub struct Run {
    pub execution: Execution,
    pub shape: Failing,
    /// Each preempted thread, and how many steps all threads had taken by then.
    pub preemptions: Vec<(usize, ThreadId)>,
    pub delays: Vec<Delay>,
    /// For each segment of the shape, whether the default policy would have started another.
    pub chosen: Vec<bool>,
    /// The steps that each segment of the plan took.
    pub spans: Vec<Range<usize>>,
    /// If the trace holds only some of the steps: how many were taken before each of those.
    pub positions: Option<Vec<usize>>,
}

impl Run {
    /// Follows `plan`, with all of `settings` but its segments.
    pub fn of(
        subject: &mut Subject,
        settings: &Schedule,
        plan: &[Segment],
        deadline: Option<Instant>,
    ) -> Result<Run> {
        subject.adopt(settings);
        let mut planned = Planned::new(plan, deadline);
        let execution = subject.execute(&mut planned)?;
        Ok(planned.finish(execution))
    }

    /// The index in the trace of the first step that was taken once `count` had been.
    pub fn index_of(&self, count: usize) -> usize {
        match &self.positions {
            Some(positions) => positions.partition_point(|position| *position < count),
            None => count.min(self.execution.trace.steps.len()),
        }
    }

    /// How many steps were taken before the one at this index of the trace.
    pub fn position_of(&self, index: usize) -> usize {
        match &self.positions {
            Some(positions) => positions.get(index).copied().unwrap_or_else(|| self.length()),
            None => index,
        }
    }

    /// How many steps it took.
    pub fn length(&self) -> usize {
        self.shape.segments.iter().map(|segment| segment.steps as usize).sum()
    }

    /// The fewest segments that repeat it, leaving the rest to the default policy.
    pub fn brief(&self) -> Vec<Segment> {
        let Failing { segments, preempted, needed, .. } = &self.shape;
        let mut brief: Vec<Segment> = Vec::new();
        for (at, segment) in segments[..*needed].iter().enumerate() {
            let is_implied = !self.chosen[at] && !preempted[at] && at + SPELLED_OUT < *needed;
            match brief.last_mut() {
                Some(last) if is_implied && last.thread == BY_DEFAULT => {
                    last.steps += segment.steps
                }
                _ if is_implied => brief.push(Segment { thread: BY_DEFAULT, ..*segment }),
                _ => brief.push(*segment),
            }
        }
        brief
    }
}

/// Follows a plan, skipping what does not apply.
#[derive(Default)]
pub struct Planned<'a> {
    plan: &'a [Segment],
    /// The spans of the segments of `plan` that are over.
    spans: Vec<Range<usize>>,
    /// The step count at which the current segment of `plan` began, once it has.
    began: Option<usize>,
    /// The segments so far, each with the step count at its start in place of its length.
    starts: Vec<Segment>,
    preempted: Vec<bool>,
    chosen: Vec<bool>,
    preemptions: Vec<(usize, ThreadId)>,
    delays: Vec<Delay>,
    needed: usize,
    deadline: Option<Instant>,
}

impl<'a> Planned<'a> {
    /// The execution is abandoned at the `deadline`.
    pub fn new(plan: &'a [Segment], deadline: Option<Instant>) -> Self {
        Planned { plan, deadline, ..Planned::default() }
    }

    /// The index of the segment of the plan that is being run.
    pub fn current(&self) -> usize {
        self.spans.len()
    }

    fn next_grant(&mut self, machine: &Machine) -> Option<Grant> {
        let view = machine.view();
        let now = view.steps as usize;
        loop {
            let Segment { thread, steps, stall } = *self.plan.get(self.current())?;
            let left = steps.saturating_sub(self.began.map_or(0, |began| now - began) as u64);
            if thread == BY_DEFAULT && left > 0 {
                self.began.get_or_insert(now);
                return None;
            }
            let possible = view.of(thread).is_possible();
            let goes_on = match self.began {
                Some(_) if steps == UNTIL_BLOCKED => view.default_thread() == Some(thread),
                Some(_) => possible && left > 0,
                None => possible,
            };
            if goes_on {
                let until =
                    if steps == UNTIL_BLOCKED { Until::Blocked } else { Until::Steps(left) };
                let stall =
                    if self.began.is_none() { view.allowed_stall(stall) } else { Duration::ZERO };
                self.began.get_or_insert(now);
                return Some(Grant { thread, until, stall });
            }
            // With nobody ready, time passes and the same segment is tried again.
            view.default_thread()?;
            self.spans.push(self.began.take().unwrap_or(now)..now);
        }
    }

    fn note(&mut self, machine: &Machine, thread: ThreadId, stall: Duration) {
        let view = machine.view();
        let step = view.steps as usize;
        let is_default = view.default_thread() == Some(thread) && stall.is_zero();
        let timeout = view.of(thread) == Readiness::Early;
        if timeout || !stall.is_zero() {
            let wait = machine.deadline(thread).unwrap_or_default().saturating_sub(machine.clock());
            self.delays.push(Delay { step, thread, length: wait.max(stall), timeout });
        }
        if thread != view.last && view.of(view.last) == Readiness::Runnable {
            self.preemptions.push((step, view.last));
        }
        // To start with another thread is to preempt the one that was running.
        if self.starts.is_empty() && view.default_thread() == Some(view.last) {
            self.starts.push(Segment { thread: view.last, steps: 0, stall: Duration::ZERO });
            self.chosen.push(false);
        }
        if thread != view.last || !is_default || self.starts.is_empty() {
            self.preempted.resize(self.starts.len(), view.default_thread() == Some(view.last));
            self.starts.push(Segment { thread, steps: step as u64, stall });
            self.chosen.push(!is_default);
        }
        if !is_default {
            self.needed = self.starts.len();
        }
    }

    pub fn finish(mut self, execution: Execution) -> Run {
        let mut end: u64 = execution.schedule.segments.iter().map(|segment| segment.steps).sum();
        self.spans.extend(self.began.map(|began| began..end as usize));
        for segment in self.starts.iter_mut().rev() {
            (segment.steps, end) = (end.saturating_sub(segment.steps), segment.steps);
        }
        self.preempted.resize(self.starts.len(), false);
        let Planned {
            starts: segments, preempted, chosen, spans, preemptions, delays, needed, ..
        } = self;
        let shape = Failing {
            segments,
            preempted,
            delays: delays.len(),
            needed,
            atomics: first_atomics(&execution.trace),
        };
        Run { execution, shape, preemptions, delays, chosen, spans, positions: None }
    }
}

fn first_atomics(trace: &Trace) -> Vec<(ThreadId, u64)> {
    let (mut counts, mut atomics) = (vec![(0, 0); trace.threads], Vec::new());
    for step in &trace.steps {
        let (steps, found) = &mut counts[step.thread.index()];
        if step.kind == StepKind::Atomic && *found < SWEEP {
            atomics.push((step.thread, *steps));
            *found += 1;
        }
        *steps += 1;
    }
    atomics
}

impl Driver for Planned<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return Ok(Answer::End(Outcome::Abandoned));
        }
        let grant = self.next_grant(machine);
        if let Some(thread) = grant.map(|grant| grant.thread).or(machine.view().default_thread()) {
            self.note(machine, thread, grant.map_or(Duration::ZERO, |grant| grant.stall));
        }
        Ok(grant.map_or(Answer::Default, Answer::Run))
    }
}
