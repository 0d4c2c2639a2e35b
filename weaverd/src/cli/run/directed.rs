//! Runs a test that says itself where its threads stop, and says what that proves.

use super::super::Result;
use super::searches::Found;
use crate::directed::{self, FailedRun, FaultKind};
use crate::engine::Subject;
use crate::explain;
use crate::report::{Covered, Finding, Verdict};

pub(super) fn run(subject: &mut Subject, plan: &str) -> Result<Found> {
    let served = directed::serve(subject, plan)?;
    let (executions, gaps) = (served.runs, served.gaps);
    let mut covered = Covered { executions, distinct: executions, gaps, ..Covered::default() };
    if served.is_exhausted {
        covered.bounds.insert("one switch, at each of the sweep's stops".into());
    } else {
        covered.gaps.insert("only the order that the test asks for was run".into());
    }
    covered.complete = covered.gaps.is_empty();
    Ok(Found {
        covered,
        finding: served.failure.as_ref().map(finding),
        failure: served.failure.map(|failure| failure.execution),
        observations: served.observations.into_iter().collect(),
        output: served.output,
        directed: Some(served.reply),
        ..Found::default()
    })
}

fn finding(FailedRun { execution, fault, facts }: &FailedRun) -> Finding {
    let mut finding = explain::unsearched(execution);
    finding.verdict = match fault {
        Some(FaultKind::Blocking) => Verdict::Blocking,
        Some(FaultKind::Unreached) => Verdict::Unreached,
        Some(FaultKind::Timeout) => Verdict::Timeout,
        None => finding.verdict,
    };
    finding.facts.extend(facts.iter().cloned());
    Finding { preemptions: execution.preemptions, ..finding }
}
