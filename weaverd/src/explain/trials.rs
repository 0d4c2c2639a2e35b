//! Runs edited schedules within a time limit, and says whether each is the same failure.

use std::time::{Duration, Instant};

use super::plans::UNTIL_BLOCKED;
use super::shrink::{Failing, SWEEP, Trial};
use super::verdict::Signature;
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject, interrupted};
use crate::runner::{self, SearchOptions};
use crate::schedule::{
    Check, Choice, Grant, Readiness, Rules, Schedule, Segment, StepKind, ThreadId, Trace, Until,
};

/// The budget of the search for a failure that takes no unusual choice.
const PLAIN_SECONDS: f64 = 1.0;
const PLAIN_EXECUTIONS: u64 = 1000;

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
}

impl Run {
    /// The index in the trace of the first step that was taken once `count` had been.
    pub fn index_of(&self, count: usize) -> usize {
        count.min(self.execution.trace.steps.len())
    }
}

/// Follows a plan, skipping what does not apply, and notes what it did.
#[derive(Default)]
struct Planned<'a> {
    plan: &'a [Segment],
    /// The step count at which the first segment of `plan` began, once it has.
    began: Option<usize>,
    /// The segments so far, each with the step count at its start in place of its length.
    starts: Vec<Segment>,
    preempted: Vec<bool>,
    preemptions: Vec<(usize, ThreadId)>,
    delays: Vec<Delay>,
    needed: usize,
    deadline: Option<Instant>,
}

impl Planned<'_> {
    fn next_grant(&mut self, machine: &Machine) -> Option<Grant> {
        let (view, now) = (machine.view(), machine.steps().len());
        loop {
            let Segment { thread, steps, stall } = *self.plan.first()?;
            let left = steps.saturating_sub(self.began.map_or(0, |began| now - began) as u64);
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
            (self.plan, self.began) = (&self.plan[1..], None);
        }
    }

    fn note(&mut self, machine: &Machine, thread: ThreadId, stall: Duration) {
        let (view, step) = (machine.view(), machine.steps().len());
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
        }
        if thread != view.last || !is_default || self.starts.is_empty() {
            self.preempted.resize(self.starts.len(), view.default_thread() == Some(view.last));
            self.starts.push(Segment { thread, steps: step as u64, stall });
        }
        if !is_default {
            self.needed = self.starts.len();
        }
    }

    fn finish(mut self, execution: Execution) -> Run {
        let mut end = execution.trace.steps.len() as u64;
        for segment in self.starts.iter_mut().rev() {
            (segment.steps, end) = (end.saturating_sub(segment.steps), segment.steps);
        }
        self.preempted.resize(self.starts.len(), false);
        let Planned { starts: segments, preempted, preemptions, delays, needed, .. } = self;
        let shape = Failing {
            segments,
            preempted,
            delays: delays.len(),
            needed,
            atomics: first_atomics(&execution.trace),
        };
        Run { execution, shape, preemptions, delays }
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

/// Tries variations of one failure.
pub struct Trials<'a> {
    pub subject: &'a mut Subject,
    signature: Signature,
    /// All of the failure's schedule but its segments.
    settings: Schedule,
    deadline: Option<Instant>,
}

impl<'a> Trials<'a> {
    pub fn new(subject: &'a mut Subject, failure: &Execution) -> Self {
        let settings = Schedule { segments: Vec::new(), ..failure.schedule.clone() };
        Trials { subject, signature: Signature::of(failure), settings, deadline: None }
    }

    /// Limits the trials from now on.
    pub fn allow(&mut self, time: Option<Duration>) {
        self.deadline = time.map(|time| Instant::now() + time);
    }

    /// Sets the choices of the trials from now on.
    pub fn choose(&mut self, choices: &[Choice]) {
        self.settings.choices = choices.to_vec();
    }

    /// Whether an execution is the failure in hand.
    pub fn is_same(&self, execution: &Execution) -> bool {
        execution.outcome.is_failure() && Signature::of(execution) == self.signature
    }

    pub fn is_spent(&self) -> bool {
        interrupted() || self.deadline.is_some_and(|deadline| deadline < Instant::now())
    }

    /// The failure's schedule with other segments.
    pub fn schedule(&self, segments: &[Segment]) -> Schedule {
        Schedule { segments: segments.to_vec(), ..self.settings.clone() }
    }

    /// Runs a plan. One that strays into what Weaver cannot do is just of no use.
    fn run(&mut self, plan: &[Segment]) -> Option<Run> {
        if self.is_spent() {
            return None;
        }
        self.subject.adopt(&self.settings);
        let mut planned = Planned { plan, deadline: self.deadline, ..Planned::default() };
        let execution = self.subject.execute(&mut planned).ok()?;
        let is_usable = execution.outcome != Outcome::Abandoned && execution.trace.whole;
        is_usable.then(|| planned.finish(execution))
    }

    /// The run of a plan, if it is the same failure.
    pub fn failing(&mut self, plan: &[Segment]) -> Option<Run> {
        self.run(plan).filter(|run| self.is_same(&run.execution))
    }

    /// The run of a plan, if it passes.
    pub fn passing(&mut self, plan: &[Segment]) -> Option<Run> {
        // Visible harm is what is being explained, and the race behind it is in both orders.
        let passes =
            |run: &Run| matches!(run.execution.outcome, Outcome::Pass | Outcome::DataRace(_));
        self.run(plan).filter(passes)
    }

    /// The same failure with no choice but of threads, if a short search finds it.
    pub fn without_choices(&mut self) -> Option<Run> {
        let Schedule { rules, seed, .. } = &self.settings;
        let mut plain = Rules { stall: rules.stall, ..Rules::sequential() };
        plain.without.retain(|check| *check != Check::Races || !rules.has(Check::Races));
        let options = SearchOptions {
            seconds: Some(PLAIN_SECONDS),
            executions: Some(PLAIN_EXECUTIONS),
            seed: *seed,
            jobs: Some(1),
            rules: plain,
            ..SearchOptions::default()
        };
        let found = runner::search(self.subject, &options, &mut |_| {}).ok()?.failure?;
        let (settings, is_plain) = (self.settings.clone(), found.schedule.choices.is_empty());
        // Under the user's own rules if it can be, so that the token checks all that they asked.
        for rules in [&settings.rules, &options.rules].into_iter().filter(|_| is_plain) {
            let rules = rules.clone();
            self.settings = Schedule { segments: Vec::new(), rules, ..found.schedule.clone() };
            if let Some(run) = self.failing(&found.schedule.segments) {
                return Some(run);
            }
        }
        self.settings = settings;
        None
    }

    /// [`Self::failing`], as the shrinker asks it.
    pub fn attempt(&mut self, plan: &[Segment]) -> Trial {
        match self.failing(plan) {
            Some(run) => Trial::Fails(run.shape),
            None if self.is_spent() => Trial::Stop,
            None => Trial::Differs,
        }
    }
}
