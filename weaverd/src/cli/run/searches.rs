//! Answers a test's request for a search.

use std::time::Instant;

use weaver::protocol::{Failure, SearchKind, SearchRequest, SearchResult, Stage, Trial, decode};

use super::super::progress::Progress;
use super::super::results::annotations;
use super::super::{Error, Replay, Result, say};
use super::{Run, SearchIndex, directed, options, trials};
use crate::engine::{Execution, Outcome, Subject};
use crate::explain;
use crate::report::{self, Covered, Finding, Record, Status, Style};
use crate::runner::{self, Coverage, SearchOptions};

/// What a search came to, before any explanation.
#[derive(Default)]
pub(super) struct Found {
    pub covered: Covered,
    pub failure: Option<Execution>,
    /// Whether the failure is that of a token, to be reported as it is.
    pub is_exact: bool,
    /// The copy of the subject that failed, if that is not the run's own.
    pub subject: Option<Subject>,
    /// The report of a failure that is not to be replayed.
    pub finding: Option<Finding>,
    pub observations: Vec<Vec<u8>>,
    /// What the first execution printed.
    pub output: Vec<u8>,
    pub notes: Vec<String>,
    /// What the driver of a directed search has to tell the test.
    pub directed: Option<String>,
}

impl<'j> Run<'j> {
    pub(super) fn search(
        &mut self,
        request: &SearchRequest,
        whole_program: bool,
    ) -> Result<SearchResult> {
        if request.kind == SearchKind::Recall {
            return Ok(SearchResult { saved: self.recall()?, ..SearchResult::default() });
        }
        let mut options = options::search(self.job, &request.options)?;
        let is_cut = self.job.allowance.is_some_and(|it| it.cut(&mut options, &request.kind));
        self.subject.launch.suppressions = options::suppressions(self.job, &request.options)?;
        let trial = request.kind.trial();
        let rehearsal = trial.is_some_and(|trial| trial.stage == Stage::Reference);
        self.has_replayed |= self.replayed().is_some();
        let mut found = match (self.replayed(), &request.kind) {
            (replay, SearchKind::Directed(plan)) => {
                let is_unused = replay.is_some_and(|it| !it.token.schedule.segments.is_empty());
                let note = "The token's schedule was not used: this test says itself where its \
                            threads stop, so the token is another test's.";
                let notes = Vec::from_iter(is_unused.then(|| note.into()));
                Found { notes, ..directed::run(&mut self.subject, plan)? }
            }
            (Some(_), _) if rehearsal => return Err(Error::SearchNotReached),
            (Some(replay), kind) => self.replay(replay, kind, &options)?,
            (None, _) => self.explore(trial, whole_program, &options)?,
        };
        let took = self.resumed.elapsed().as_secs_f64();
        let is_spent =
            trial.is_some() || options.seconds.is_some_and(|seconds| took >= 0.9 * seconds);
        found.covered.is_cut_short = is_cut && is_spent && !found.covered.complete;
        let mut result = self.result_of(&mut found, &options)?;
        if rehearsal {
            result.failure = found.failure.map(|failure| trials::verdict(&failure.outcome).into());
            return Ok(result);
        }

        let Found { covered, failure, is_exact, mut subject, finding, notes, output, .. } = found;
        let (name, seconds) = (self.job.name.clone(), result.seconds);
        let mut record =
            Record { name, seconds, covered, notes, kind: self.record.kind, ..Record::default() };
        if trial.is_none_or(|trial| trial.stage != Stage::Shrink) {
            self.cover(&record.covered);
            self.record.notes.extend(record.notes.iter().cloned());
            self.found = failure.is_some().then(Instant::now).or(self.found);
        }
        if let Some(trial) = trial.filter(|_| self.replayed().is_none()) {
            self.count_trial(trial, &mut record);
        }
        match failure {
            Some(failure) => {
                let (mut finding, mut token) = match finding {
                    Some(finding) => (finding, self.seed_token(self.number())),
                    None => {
                        // Shrinking could keep a suspension's mark and lose the wait behind it.
                        let shrink = !is_exact && !trial.is_some_and(|trial| trial.suspend);
                        let how = explain::Options { search: self.number(), shrink };
                        let failed = subject.as_mut().unwrap_or(&mut self.subject);
                        let explained = explain::explain(failed, &failure, &how)?;
                        self.reported = subject.is_none().then_some(explained.schedule);
                        (explained.finding, explained.token)
                    }
                };
                self.add_replay(&mut finding, &mut token, whole_program);
                if let Some(trial) = trial {
                    let package = self.job.invocation.package();
                    trials::describe(&mut finding, trial, &result.panics, &package);
                }
                if self.job.flags.save {
                    let note = self.save(&finding, &token, &request.kind, subject.as_mut());
                    finding.notes.extend(note);
                }
                result.failure = Some(finding.verdict.name().into());
                result.replay = finding.replay.clone();
                result.preemptions = Some(finding.preemptions as u64);
                record.status = Status::Failed(Box::new(finding));
                self.record.status = record.status.clone();
            }
            // The check writes its own summary.
            None if trial.is_some() => return Ok(result),
            None if self.job.shows_output => say(&String::from_utf8_lossy(&output)),
            None => {
                result.output = self.job.served.then(|| String::from_utf8_lossy(&output).into())
            }
        }

        let remarks = [record.warnings(), record.notes.clone()].concat();
        result.warning = (!remarks.is_empty()).then(|| remarks.join(" "));
        result.report = report::terminal(&record, Style::Plain);
        if self.job.served {
            result.report += &annotations(&[record]);
        }
        Ok(result)
    }

    /// What the test is told of a search, short of the verdict and the report.
    fn result_of(&self, found: &mut Found, options: &SearchOptions) -> Result<SearchResult> {
        let (executions, seconds) =
            (found.covered.executions, self.resumed.elapsed().as_secs_f64());
        let failed = found.failure.iter().flat_map(|failure| &failure.observations);
        let observations = found.observations.iter().chain(failed);
        let panics = match found.failure.as_ref().map(|failure| &failure.outcome) {
            Some(Outcome::Failed(payload)) => decode::<Failure>(payload)?.panics,
            _ => Vec::new(),
        };
        // A replay must reach its trial, however long the way there takes this time.
        let index = self.index.unwrap_or_default();
        let free = self.job.replay.as_ref().is_some_and(|r| index.leads_to(r.token.search));
        Ok(SearchResult {
            executions,
            seconds,
            complete: found.covered.complete,
            panics,
            observations: observations.map(|seen| String::from_utf8_lossy(seen).into()).collect(),
            directed: found.directed.take(),
            spent: if free { 0.0 } else { trials::share(options, seconds, executions) },
            ..SearchResult::default()
        })
    }

    /// Makes a trial's record speak for the whole check so far.
    fn count_trial(&mut self, trial: &Trial, record: &mut Record) {
        self.scenarios += u64::from(trial.stage == Stage::Hunt && !trial.suspend);
        // One scenario's coverage says nothing of the scenarios that were never tried.
        (self.record.covered.complete, self.record.covered.bound) = (false, None);
        record.covered = self.record.covered.clone();
        record.seconds = (self.found.unwrap_or_else(Instant::now) - self.started).as_secs_f64();
    }

    /// The replay that is due in place of the next search.
    pub(super) fn replayed(&self) -> Option<&'j Replay> {
        let replay = self.job.replay.as_ref().filter(|_| !self.checks_afresh());
        replay.filter(|replay| replay.token.search == self.number())
    }

    /// Whether the token is of a trial in format 1. Such trials no longer have the same numbers, so
    /// the whole check is made again.
    pub(super) fn checks_afresh(&self) -> bool {
        let token = self.job.replay.as_ref().map(|replay| &replay.token);
        token.is_some_and(|token| token.is_first_format && SearchIndex::of(token.search).is_trial())
    }

    /// Runs the saved schedules, and then searches.
    fn explore(
        &mut self,
        trial: Option<&Trial>,
        whole_program: bool,
        options: &SearchOptions,
    ) -> Result<Found> {
        let may_be_saved = self.index.is_some_and(SearchIndex::is_saved_trial);
        if let Some(trial) =
            trial.filter(|it| !may_be_saved || it.suspend || it.stage != Stage::Hunt)
        {
            return trials::run(&mut self.subject, trial, options);
        }
        let started = Instant::now();
        let saved = self.run_saved(trial, whole_program, options)?;
        if saved.failure.is_some() {
            return Ok(saved);
        }
        let spent = started.elapsed().as_secs_f64();
        let seconds = options.seconds.map(|all| (all - spent).max(all / 2.0));
        let options = &SearchOptions { seconds, ..options.clone() };
        let mut found = match trial {
            Some(trial) => trials::run(&mut self.subject, trial, options)?,
            None => self.search_with_progress(options)?,
        };
        found.covered.executions += saved.covered.executions;
        Ok(Found { notes: saved.notes, ..found })
    }

    fn search_with_progress(&mut self, options: &SearchOptions) -> Result<Found> {
        let (mut progress, mut halfway) = (Progress::new(!self.job.served), 0);
        let mut show = |so_far: &Coverage| {
            if so_far.seconds_left.is_some_and(|left| left > so_far.seconds) {
                halfway = so_far.distinct;
            }
            progress.update(&so_far.into(), so_far.seconds, so_far.seconds_left)
        };
        let options =
            SearchOptions { keeps_sample: self.job.flags.lists_conflicts, ..options.clone() };
        let mut searched = runner::search(&mut self.subject, &options, &mut show)?;
        let sample = std::mem::take(&mut searched.sample);
        let mut found = Found::from(searched);
        if found.failure.is_none() {
            // The pass stands without its list, and making that is no part of the search's time.
            let listing = Instant::now();
            found.covered.conflicts =
                explain::conflicts(&mut self.subject, &sample).unwrap_or_default();
            self.started += listing.elapsed();
            self.resumed += listing.elapsed();
        }
        found.covered.is_saturated = found.covered.distinct <= halfway && !found.covered.is_capped;
        Ok(found)
    }
}

impl From<runner::Searched> for Found {
    fn from(searched: runner::Searched) -> Found {
        Found {
            covered: (&searched.coverage).into(),
            failure: searched.failure,
            observations: searched.observations.into_iter().collect(),
            output: searched.output,
            ..Found::default()
        }
    }
}
