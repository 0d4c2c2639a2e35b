//! Follows one traced test or program to its end, and makes its record.

mod directed;
mod options;
mod paste;
mod search_index;
mod searches;
mod trials;

use std::time::{Duration, Instant};

use weaver::protocol::{SearchRequest, decode, encode};

pub(super) use self::search_index::SearchIndex;
use super::{Error, Job, Result, say};
use crate::engine::{Effect, Execution, Outcome, Pause, Subject, interrupted};
use crate::explain;
use crate::replay::Token;
use crate::report::{Covered, Finding, Record, Status, count};
use crate::schedule::Schedule;

/// How long a test may run between searches, unless `--seconds` is longer.
const UNSEARCHED_SECONDS: f64 = 60.0;

/// Why [`Run::advance`] returned.
pub(super) enum Next {
    /// The test has an answer for its untraced copy.
    Told(Vec<u8>),
    /// The record is ready.
    Ended,
}

pub(super) struct Run<'j> {
    job: &'j Job,
    subject: Subject,
    /// The sum of the searches so far. Its status is that of the latest to fail.
    record: Record,
    /// The search in hand, or else the latest.
    index: Option<SearchIndex>,
    /// How many scenarios linearizability checks have searched.
    scenarios: u64,
    started: Instant,
    /// When the latest search ended.
    resumed: Instant,
    /// When the failure on record was found.
    found: Option<Instant>,
}

impl<'j> Run<'j> {
    pub fn start(job: &'j Job) -> Result<Self> {
        let started = Instant::now();
        let mut subject = Subject::launch(&job.launch())?;
        let limit = job.flags.seconds.unwrap_or_default().max(UNSEARCHED_SECONDS);
        subject.set_time_limit(Duration::from_secs_f64(limit));
        let record = Record { name: job.name.clone(), ..Record::default() };
        Ok(Run {
            job,
            subject,
            record,
            index: None,
            scenarios: 0,
            started,
            resumed: started,
            found: None,
        })
    }

    /// Runs the subject, and any searches that it asks for.
    pub fn advance(&mut self) -> Result<Next> {
        loop {
            let (request, whole_program) = match self.subject.advance()? {
                Pause::Told(answer) => {
                    return self
                        .settle_files(false, Effect::SeenOutside)
                        .map(|()| Next::Told(answer));
                }
                Pause::Ended(execution) => {
                    let next = self.end(&execution)?;
                    // An untraced copy makes these changes for itself.
                    let effect = if self.job.served { Effect::Discarded } else { Effect::Real };
                    return self.settle_files(false, effect).map(|()| next);
                }
                Pause::Spawn => (SearchRequest::default(), true),
                Pause::Search(request) => (decode(&request)?, false),
            };
            let trial = request.kind.trial().map_or(0, |trial| trial.number);
            self.index = Some(SearchIndex::after(self.index, trial));
            let last = whole_program || (self.replayed().is_some() && !self.job.served);
            if last {
                // Whatever failed earlier, the test expected it to.
                (self.record.status, self.found) = (Status::Pass, None);
            }
            let result = self.search(&request, whole_program)?;
            let effect = match request.kind.trial() {
                Some(_) => Effect::Discarded,
                None if last || interrupted() => Effect::Real,
                None => Effect::SeenByProgram,
            };
            self.settle_files(result.failure.is_some(), effect)?;
            if interrupted() {
                return if self.found.is_some() {
                    Ok(Next::Ended)
                } else {
                    Err(self.interrupted())
                };
            }
            if last {
                return Ok(Next::Ended);
            }

            self.resumed = Instant::now();
            self.subject.conclude(encode(&result).as_bytes());
        }
    }

    /// Deals with the changes to files of the search, or of the program, that has just ended.
    fn settle_files(&mut self, failed: bool, effect: Effect) -> Result<()> {
        let token = self.record.finding().and_then(|finding| finding.token.as_ref());
        let reported = token.filter(|_| failed).map(|token| &token.schedule);
        match self.subject.settle_files(reported, effect)? {
            Some(trouble) if trouble.is_error() && self.found.is_none() => {
                return Err(trouble.into());
            }
            Some(trouble) => self.record.notes.push(format!("Note that {trouble}.")),
            None => {}
        }
        Ok(())
    }

    pub fn into_record(mut self) -> Record {
        if self.scenarios > 0 && self.found.is_none() {
            let scenarios = count(self.scenarios, "scenario");
            self.record.notes.push(format!("Linearizability was checked in {scenarios}."));
        }
        let end = self.found.unwrap_or_else(Instant::now);
        Record { seconds: (end - self.started).as_secs_f64(), ..self.record }
    }

    /// The harness decides whether a test passed, since a test may expect a search to fail.
    fn end(&mut self, execution: &Execution) -> Result<Next> {
        let sought = self.job.replay.as_ref().map(|replay| replay.token.search);
        if sought.is_some_and(|search| search != SearchIndex::END.number()) && !self.job.served {
            return Err(Error::SearchNotReached);
        }
        if interrupted() || execution.outcome == Outcome::Abandoned {
            return Err(self.interrupted());
        }
        let output = String::from_utf8_lossy(&execution.output);
        if let Some((_, reason)) = output.rsplit_once("error: Weaver could not run a test: ") {
            return Err(Error::Client(reason.trim_end().into()));
        }
        if self.index.is_none() {
            let searched = self.job.whole_program && sought.is_none();
            self.record.covered =
                Covered { executions: 1, distinct: 1, threads: 1, searched, ..Covered::default() };
        }

        let repeats_report = output.contains("FAIL ") && self.record.finding().is_some();
        if execution.outcome == Outcome::Pass {
            if self.found.take().is_some() {
                let verdict = self.record.verdict();
                self.record
                    .notes
                    .push(format!("A search ended in {verdict}, as the test expects."));
                self.record.covered.searched = false;
            }
            self.record.status = Status::Pass;
            if self.job.shows_output {
                say(&output);
            }
        } else if !repeats_report {
            let token = self.seed_token(SearchIndex::END.number());
            let mut finding = Finding { token: Some(token), ..explain::unsearched(execution) };
            self.add_commands(&mut finding, false);
            self.record.status = Status::Failed(Box::new(finding));
            self.found = Some(Instant::now());
        }
        Ok(Next::Ended)
    }

    /// The token of a failure that no choice of Weaver's led to. It holds only the seed.
    fn seed_token(&self, search: u32) -> Token {
        let schedule = Schedule { seed: self.job.launch().seed, ..Schedule::default() };
        Token { schedule, search, ..Token::default() }
    }

    /// Completes a finding's token with how to launch the subject, and says how to replay it.
    fn add_commands(&self, finding: &mut Finding, whole_program: bool) {
        if let Some(token) = &mut finding.token {
            (token.libtest, token.whole_program) = (self.job.libtest, whole_program);
            finding.commands = self.job.commands(token);
        }
    }

    /// The number that tokens give the search in hand.
    fn number(&self) -> u32 {
        self.index.unwrap_or_default().number()
    }

    /// Adds one search's coverage to the record's.
    fn cover(&mut self, search: &Covered) {
        let total = &mut self.record.covered;
        if total.executions == 0 {
            *total = search.clone();
            return;
        }
        total.executions += search.executions;
        total.distinct += search.distinct;
        total.gaps.extend(search.gaps.iter().cloned());
        total.bounds.extend(search.bounds.iter().cloned());
        total.abandoned += search.abandoned;
        total.threads = total.threads.max(search.threads);
        total.searched |= search.searched;
        // No bound is the best there is in a complete search, and the worst in any other.
        let reach = |c: &Covered| c.bound.or(c.complete.then_some(usize::MAX));
        total.bound = reach(total).min(reach(search)).filter(|bound| *bound < usize::MAX);
        total.complete &= search.complete;
    }

    fn interrupted(&self) -> Error {
        let Covered { executions, distinct, .. } = self.record.covered;
        let (distinct, executions) =
            (count(distinct, "interleaving"), count(executions, "execution"));
        let seconds = self.started.elapsed().as_secs_f64();
        Error::Interrupted(format!("{distinct}, over {executions} ({seconds:.2} s)"))
    }
}
