//! Follows one traced test or program to its end, and makes its record.

mod directed;
mod options;
mod paste;
mod search_index;
mod searches;
mod stored;
mod trials;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use weaver::protocol::{SearchKind, SearchRequest, decode, encode};

pub(super) use self::search_index::SearchIndex;
use super::{Error, Job, Result, say};
use crate::engine::{Effect, Execution, Outcome, Pause, Subject, interrupted};
use crate::explain;
use crate::replay::{Token, pasteable};
use crate::report::{Conflict, Covered, Finding, Kind, Record, Status, count};
use crate::schedule::Schedule;

/// How long a test may run before its first search and between searches.
const UNSEARCHED_SECONDS: f64 = 60.0;
/// With `--seconds` it has that long, but as for a first execution at least this.
const LEAST_SECONDS: f64 = 15.0;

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
    /// The schedule of the latest search's report, until its files are settled.
    reported: Option<Schedule>,
    /// Whether the job's token has been run.
    has_replayed: bool,
    /// The searches whose saved schedules have been run: the call, and whether it was of the whole
    /// program.
    reached: BTreeSet<(u32, bool)>,
    /// What came of saving the latest failure.
    saving: Option<String>,
}

impl<'j> Run<'j> {
    pub fn start(job: &'j Job) -> Result<Self> {
        let started = Instant::now();
        let mut subject = Subject::launch(&job.launch())?;
        let limit = job.flags.seconds.map_or(UNSEARCHED_SECONDS, |it| it.max(LEAST_SECONDS));
        subject.set_time_limit(Duration::from_secs_f64(limit));
        let kind = if job.libtest { Kind::OrdinaryTest } else { Kind::Program };
        let record = Record { name: job.name.clone(), kind, ..Record::default() };
        Ok(Run {
            job,
            subject,
            record,
            index: None,
            scenarios: 0,
            started,
            resumed: started,
            found: None,
            reported: None,
            has_replayed: false,
            reached: BTreeSet::new(),
            saving: None,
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
            if !whole_program {
                self.record.kind = Kind::WeaverTest;
            }
            let trial = request.kind.trial().map(|trial| trial.number);
            self.index = Some(SearchIndex::after(self.index, trial));
            let last = whole_program
                || (self.replayed().is_some()
                    && !self.job.served
                    && request.kind != SearchKind::Recall);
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
        let reported = self.reported.take().filter(|_| failed);
        match self.subject.settle_files(reported.as_ref(), effect)? {
            Some(trouble) if trouble.is_error() && self.found.is_none() => {
                return Err(trouble.into());
            }
            Some(trouble) => self.record.notes.push(format!("Note that {trouble}.")),
            None => {}
        }
        Ok(())
    }

    /// What the subject has shown itself to be so far.
    pub fn kind(&self) -> Kind {
        self.record.kind
    }

    pub fn into_record(mut self) -> Record {
        self.record.notes.extend(self.unused());
        self.record.searches = self.index.map_or(0, |index| index.call() + 1);
        if self.scenarios > 0 && self.found.is_none() {
            let scenarios = count(self.scenarios, "scenario");
            self.record.notes.push(format!("Linearizability was checked in {scenarios}."));
        }
        let end = self.found.unwrap_or_else(Instant::now);
        Record { seconds: (end - self.started).as_secs_f64(), ..self.record }
    }

    /// The harness decides whether a test passed, since a test may expect a search to fail.
    fn end(&mut self, execution: &Execution) -> Result<Next> {
        if self.checks_afresh() {
            let note = "This token has format 1, so the whole check was made again.";
            self.record.notes.push(note.into());
            return Ok(Next::Ended);
        }
        if self.job.replay.is_some() && !self.seeks_the_end() && !self.job.served {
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
            let searched = self.job.whole_program && self.job.replay.is_none();
            self.record.covered =
                Covered { executions: 1, distinct: 1, threads: 1, searched, ..Covered::default() };
        }

        // A test that fails because its search did quotes the report, with that finding's token.
        let token = self.record.finding().and_then(|finding| finding.replay.as_deref());
        let repeats_report = token.is_some_and(|token| output.contains(token));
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
            let mut finding = explain::unsearched(execution);
            self.add_replay(&mut finding, &mut self.seed_token(SearchIndex::END.number()), false);
            self.record.covered.has_failed_outside = true;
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

    /// Completes a token with how to launch the subject, and has the finding say how to replay it.
    fn add_replay(&self, finding: &mut Finding, token: &mut Token, whole_program: bool) {
        (token.libtest, token.whole_program) = (self.job.libtest, whole_program);
        let word = pasteable(token).unwrap_or_else(|error| {
            finding.notes.push(format!(
                "The token is too long to paste, and could not be kept in a file ({error}). Put it \
                 in one, and give `@FILE` in its place."
            ));
            token.to_string()
        });
        finding.commands = self.job.commands(token, &word);
        finding.replay = Some(word);
    }

    /// Whether the token that is being replayed is of a failure outside any search.
    fn seeks_the_end(&self) -> bool {
        self.job.replay.as_ref().is_some_and(|it| it.token.search == SearchIndex::END.number())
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
        Conflict::merge(&mut total.conflicts, &search.conflicts);
        total.complete &= search.complete;
        total.is_capped |= search.is_capped;
        total.is_cut_short |= search.is_cut_short;
        total.is_saturated &= search.is_saturated || search.complete;
    }

    fn interrupted(&self) -> Error {
        let Covered { executions, distinct, .. } = self.record.covered;
        let (distinct, executions) =
            (count(distinct, "interleaving"), count(executions, "execution"));
        let seconds = self.started.elapsed().as_secs_f64();
        Error::Interrupted(format!("{distinct}, over {executions} ({seconds:.2} s)"))
    }
}
