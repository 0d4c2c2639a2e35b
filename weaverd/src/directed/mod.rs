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
use crate::schedule::Gap;

/// A kind of failure that only a directed test can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A script waited for one that was held.
    Blocking,
    /// A sweep or a script never came to a place where it was to stop.
    Unreached,
    /// A run of a sweep took more virtual time than it was given.
    Timeout,
}

impl FaultKind {
    /// The verdict that the client is told.
    fn name(self) -> &'static str {
        match self {
            FaultKind::Blocking => "blocking",
            FaultKind::Unreached => "unreached",
            FaultKind::Timeout => "timeout",
        }
    }
}

/// The run that failed. The same seed makes the test take the same course.
#[derive(Debug)]
pub struct FailedRun {
    /// Its execution.
    pub execution: Execution,
    /// The kind of failure, if the outcome does not say.
    pub fault: Option<FaultKind>,
    /// Where its threads were stopped, in sentences.
    pub facts: Vec<String>,
}

/// What a directed test came to.
#[derive(Debug, Default)]
pub struct Served {
    /// How many runs counted.
    pub runs: u64,
    /// The run that failed.
    pub failure: Option<FailedRun>,
    /// Whether it is a sweep that has passed at every one of its stops.
    pub is_exhausted: bool,
    /// What its runs did not see.
    pub gaps: BTreeSet<Gap>,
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
    let mut gaps = BTreeSet::new();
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
            gaps.extend(execution.trace.gaps.iter().cloned());
            output.get_or_insert_with(|| execution.output.clone());
            failure = has_failed.then_some((execution, whereabouts));
        }
    }
    subject.set_probes(&[]);
    let (fault, is_exhausted, summary) = (series.fault, series.is_exhausted(), series.summary());
    let failure = failure.map(|(execution, whereabouts)| {
        let facts = summary.notes.iter().cloned().chain(whereabouts).collect();
        FailedRun { execution, fault, facts }
    });
    let (runs, output, reply) = (summary.runs, output.unwrap_or_default(), encode(&summary));
    Ok(Served { runs, failure, is_exhausted, gaps, observations, output, reply })
}
