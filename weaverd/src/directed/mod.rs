//! Serves tests that say themselves where threads stop: breakpoints, sweeps and scripts.
//!
//! The [`Director`] is one more driver of the engine. Every position is a set of probes; at each
//! it decides whether the thread is held or runs on.

mod breakpoint;
mod cast;
mod code;
mod commands;
mod director;
mod first_call;
mod hunt;
mod patience;
mod receiver;
mod repeats;
mod requests;
mod series;
mod sites;
mod stepper;
mod watch;
mod whereabouts;

use std::collections::BTreeSet;

use weaver::protocol::directed::Plan;
use weaver::protocol::{decode, encode};

use self::code::Code;
use self::director::Director;
use self::series::Series;
use crate::engine::{Error, Execution, Outcome, Result, Subject};
use crate::explain;
use crate::report::Finding;

/// What a directed test came to.
#[derive(Debug, Default)]
pub struct Served {
    /// How many runs counted.
    pub runs: u64,
    /// The run that failed, and its report. The same seed makes the test take the same course.
    pub failure: Option<(Execution, Finding)>,
    /// What those runs recorded with `Op::Observe`.
    pub observations: BTreeSet<Vec<u8>>,
    /// What the first run printed.
    pub output: Vec<u8>,
    /// The encoded message for the client.
    pub reply: String,
}

/// Carries out an encoded [`Plan`] on a subject that is paused at its search.
pub fn serve(subject: &mut Subject, plan: &str) -> Result<Served> {
    let plan = decode(plan.as_bytes()).map_err(|error| Error::Protocol(error.to_string()))?;
    let mut code = Code::new(subject.machine())?;
    if let Plan::Ask(question) = plan {
        return Ok(Served { reply: encode(&code.answer(&question)), ..Served::default() });
    }
    let mut series = Series::new(plan, &mut code, true)?;
    let (mut observations, mut failure, mut output) = (BTreeSet::new(), None, None);
    while series.has_next() {
        subject.set_probes(code.probes());
        let cast = series.next_cast(&code);
        let mut director = Director::new(&mut code, cast);
        let execution = subject.execute(&mut director)?;
        if execution.outcome == Outcome::Abandoned {
            return Err(subject.too_long());
        }
        let (cast, whereabouts) = director.finish(subject.machine(), &execution.outcome);
        let has_failed = execution.outcome != Outcome::Pass;
        if series.record(cast, has_failed)? {
            observations.extend(execution.observations.iter().cloned());
            output.get_or_insert_with(|| execution.output.clone());
            failure = has_failed.then_some((execution, whereabouts));
        }
    }
    subject.set_probes(&[]);
    let (fault, summary) = (series.fault, series.summary());
    let failure = failure.map(|(execution, whereabouts)| {
        let mut finding = explain::unsearched(&execution);
        finding.verdict = fault.unwrap_or(finding.verdict);
        finding.facts.extend(summary.notes.iter().cloned().chain(whereabouts));
        finding.preemptions = execution.preemptions;
        (execution, finding)
    });
    let output = output.unwrap_or_default();
    Ok(Served { runs: summary.runs, failure, observations, output, reply: encode(&summary) })
}
