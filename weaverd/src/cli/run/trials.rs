//! The many short searches that make up a linearizability check.

use std::path::Path;

use weaver::protocol::{Stage, Trial};
use weaver::{Panic, Role};

use super::super::Result;
use super::searches::Found;
use crate::engine::{Outcome, Subject};
use crate::report::{Covered, EventKind, Finding, Verdict};
use crate::runner::{self, SearchOptions};
use crate::suspension;

/// A trial's budget is in executions, so that a replay repeats it. This only ends a runaway.
const SECONDS: f64 = 20.0;

pub(super) fn run(subject: &mut Subject, trial: &Trial, check: &SearchOptions) -> Result<Found> {
    let executions = trial.executions.min(check.executions.unwrap_or(u64::MAX));
    if trial.suspend {
        let tried = suspension::try_each(subject, executions)?;
        let (executions, complete) = (tried.executions, tried.complete);
        let covered = Covered { executions, complete, searched: true, ..Covered::default() };
        return Ok(Found { covered, failure: tried.failure, ..Found::default() });
    }
    let options = SearchOptions {
        keeps_sample: false,
        seconds: Some(SECONDS),
        executions: Some(executions),
        seed: check.seed,
        // Starting a worker takes longer than a trial.
        jobs: Some(1),
        strategy: check.strategy,
        rules: check.rules.clone(),
        shard: if trial.stage == Stage::Hunt { check.shard } else { Default::default() },
    };
    Ok(runner::search(subject, &options, &mut |_| {})?.into())
}

/// How much of a check's budget this much work is.
pub(super) fn share(check: &SearchOptions, seconds: f64, executions: u64) -> f64 {
    let of_time = check.seconds.map_or(0.0, |budget| seconds / budget);
    of_time.max(check.executions.map_or(0.0, |budget| executions as f64 / budget as f64)).min(1.0)
}

/// As much of a verdict as a rehearsal needs: whether a call hung or crashed.
pub(super) fn verdict(outcome: &Outcome) -> &'static str {
    let hung = matches!(outcome, Outcome::Deadlock | Outcome::Livelock);
    if hung { Verdict::Deadlock } else { Verdict::Panic }.name()
}

/// Adds the scenario to a finding.
pub(super) fn describe(finding: &mut Finding, trial: &Trial, panics: &[Panic], package: &Path) {
    if trial.suspend {
        // The jump of the clock only marks the wait.
        finding.facts.clear();
        for event in finding.events.iter_mut().filter(|event| event.kind == EventKind::Time) {
            event.text = "resumes, since no other thread can finish without it".into();
        }
    }
    finding.test = Some(super::paste::test(&trial.caller, &trial.source, package));
    finding.message = Some(match panics {
        // The check's own complaint has the calls, with their results.
        [Panic { role: Role::Body, message, .. }] => {
            finding.verdict =
                if trial.suspend { Verdict::Blocking } else { Verdict::NotLinearizable };
            message.clone()
        }
        _ => format!("{}{}", trial.calls, finding.message.as_deref().unwrap_or_default()),
    });
}
