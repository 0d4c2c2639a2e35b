//! Runs edited schedules within a time limit, and says whether each is the same failure.

use std::time::{Duration, Instant};

use super::panics::Handled;
use super::planned::Run;
use super::shrink::Trial;
use super::verdict::Signature;
use crate::engine::{Execution, Outcome, Subject, interrupted};
use crate::runner::{self, SearchOptions};
use crate::schedule::{Check, Choice, Rules, Schedule, Segment};

/// The budget of the search for a failure that takes no unusual choice.
const PLAIN_SECONDS: f64 = 1.0;
const PLAIN_EXECUTIONS: u64 = 1000;
/// How long the default schedule is given to show which panics are harmless.
const USUAL_RUN_TIME: Duration = Duration::from_secs(3);

/// Tries variations of one failure.
pub struct Trials<'a> {
    pub subject: &'a mut Subject,
    signature: Signature,
    /// The panics that the program is known to survive.
    pub handled: Handled,
    /// All of the failure's schedule but its segments.
    settings: Schedule,
    deadline: Option<Instant>,
}

impl<'a> Trials<'a> {
    pub fn new(subject: &'a mut Subject, failure: &Execution) -> Self {
        let settings = Schedule { segments: Vec::new(), ..failure.schedule.clone() };
        let mut handled = Handled::default();
        if Handled::matters_in(&failure.output) {
            let usual = Schedule { choices: Vec::new(), ..settings.clone() };
            let deadline = Some(Instant::now() + USUAL_RUN_TIME);
            let run = Run::of(subject, &usual, &[], deadline).ok();
            let pass = run.filter(|run| run.execution.outcome == Outcome::Pass);
            handled = pass.map(|pass| Handled::in_pass(&pass.execution.output)).unwrap_or_default();
        }
        let signature = Signature::of(failure, &handled);
        Trials { subject, signature, handled, settings, deadline: None }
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
        execution.outcome.is_failure() && Signature::of(execution, &self.handled) == self.signature
    }

    pub fn is_spent(&self) -> bool {
        interrupted() || self.deadline.is_some_and(|deadline| deadline < Instant::now())
    }

    /// Runs a plan. One that strays into what Weaver cannot do is just of no use.
    fn run(&mut self, plan: &[Segment]) -> Option<Run> {
        if self.is_spent() {
            return None;
        }
        let run = Run::of(self.subject, &self.settings, plan, self.deadline).ok()?;
        (run.execution.outcome != Outcome::Abandoned).then_some(run)
    }

    /// The run of a plan, if it is the same failure.
    pub fn failing(&mut self, plan: &[Segment]) -> Option<Run> {
        self.run(plan).filter(|run| self.is_same(&run.execution))
    }

    /// The run of a plan, if it passes.
    pub fn passing(&mut self, plan: &[Segment]) -> Option<Run> {
        let run = self.run(plan).filter(|run| run.execution.trace.whole);
        // Visible harm is what is being explained, and the race behind it is in both orders.
        run.filter(|run| matches!(run.execution.outcome, Outcome::Pass | Outcome::DataRace(_)))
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
