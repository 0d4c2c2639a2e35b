//! Answers a test's request for a search.

use std::time::Instant;

use weaver::protocol::{Failure, SearchKind, SearchRequest, SearchResult, Stage, Trial, decode};

use super::super::progress::Progress;
use super::super::results::annotations;
use super::super::{Error, Replay, Result, say};
use super::{Run, directed, options, trials};
use crate::engine::{Execution, Outcome};
use crate::explain;
use crate::replay::RegressionFile;
use crate::report::{self, Covered, Record, Status, Style};
use crate::runner::{self, Coverage, SearchOptions};

/// What a search came to, before any explanation.
#[derive(Default)]
pub(super) struct Found {
    pub covered: Covered,
    pub failure: Option<Execution>,
    /// The report of a failure that is not to be replayed.
    pub finding: Option<report::Finding>,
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
        let options = options::search(self.job, &request.options)?;
        self.subject.launch.suppressions = options::suppressions(self.job, &request.options)?;
        let trial = request.kind.trial();
        let rehearsal = trial.is_some_and(|trial| trial.stage == Stage::Reference);
        let mut found = match (self.replayed(), &request.kind) {
            (_, SearchKind::Directed(plan)) => directed::run(&mut self.subject, plan)?,
            (Some(_), _) if rehearsal => return Err(Error::SearchNotReached),
            (Some(replay), _) => self.replay(replay)?,
            (None, SearchKind::Trial(trial)) => trials::run(&mut self.subject, trial, &options)?,
            (None, SearchKind::Explore) => self.explore(&options)?,
        };
        let mut result = self.result_of(&mut found, &options)?;
        if rehearsal {
            result.failure = found.failure.map(|failure| trials::verdict(&failure.outcome).into());
            return Ok(result);
        }

        let Found { covered, failure, finding, notes, output, .. } = found;
        let (name, seconds) = (self.job.name.clone(), result.seconds);
        let mut record = Record { name, seconds, covered, notes, ..Record::default() };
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
                let mut finding = match finding {
                    Some(finding) => {
                        report::Finding { token: Some(self.seed_token(self.number())), ..finding }
                    }
                    None => self.explain(failure, trial)?,
                };
                self.add_commands(&mut finding, whole_program);
                if let Some(trial) = trial {
                    let package = self.job.invocation.package();
                    trials::describe(&mut finding, trial, &result.panics, &package);
                }
                if self.job.flags.save {
                    finding.notes.extend(self.save(&finding, &request.kind));
                }
                result.failure = Some(finding.verdict.name().into());
                result.replay = finding.token.as_ref().map(ToString::to_string);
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

    fn explain(&mut self, failure: Execution, trial: Option<&Trial>) -> Result<report::Finding> {
        // Shrinking could keep a suspension's mark and lose the wait that it stands for.
        let shrink = self.replayed().is_none() && !trial.is_some_and(|trial| trial.suspend);
        let how = explain::Options { search: self.number(), shrink };
        Ok(explain::explain(&mut self.subject, failure, &how)?)
    }

    /// The replay that is due in place of the next search.
    pub(super) fn replayed(&self) -> Option<&'j Replay> {
        self.job.replay.as_ref().filter(|replay| replay.token.search == self.number())
    }

    /// Runs the saved schedules, and then searches.
    fn explore(&mut self, options: &SearchOptions) -> Result<Found> {
        let tokens = RegressionFile::load(&self.job.regression_file())?.tokens(&self.job.key());

        let number = self.number();
        let saved = explain::run_saved(&mut self.subject, &tokens, number)?;
        if saved.failure.is_some() {
            let covered =
                Covered { executions: saved.executions, searched: true, ..Covered::default() };
            return Ok(Found {
                covered,
                failure: saved.failure,
                notes: saved.notes,
                ..Found::default()
            });
        }

        let mut progress = Progress::new(!self.job.served);
        let mut show = |so_far: &Coverage| {
            progress.update(&so_far.into(), so_far.seconds, so_far.seconds_left)
        };
        let mut found = Found::from(runner::search(&mut self.subject, options, &mut show)?);
        found.covered.executions += saved.executions;
        Ok(Found { notes: saved.notes, ..found })
    }

    fn replay(&mut self, Replay { token, gdb }: &Replay) -> Result<Found> {
        let replayed = match gdb {
            Some(arguments) => explain::debug(&mut self.subject, token, arguments)?,
            None => explain::replay(&mut self.subject, token)?,
        };
        let execution = replayed.execution;
        if execution.outcome == Outcome::Abandoned {
            return Err(self.interrupted());
        }
        Ok(Found {
            covered: Covered { executions: 1, distinct: 1, ..Covered::default() },
            observations: execution.observations.clone(),
            output: execution.output.clone(),
            failure: (execution.outcome != Outcome::Pass).then_some(execution),
            notes: replayed.notes,
            ..Found::default()
        })
    }

    /// Adds a failure to the regression file, and says how that went.
    fn save(&self, finding: &report::Finding, kind: &SearchKind) -> Option<String> {
        let not_saved = |reason| Some(format!("The schedule is not saved: {reason}."));
        match kind {
            SearchKind::Explore => {}
            SearchKind::Directed(_) => return not_saved("the test itself says where threads stop"),
            SearchKind::Trial(_) => return not_saved("keep the test in this report instead"),
        }
        let (file, token) = (self.job.regression_file(), finding.token.as_ref()?);
        let comment = finding.cause.as_deref().unwrap_or(finding.verdict.name());
        Some(match RegressionFile::save(&file, &self.job.key(), token, comment) {
            Ok(()) => format!("The schedule is saved in {}; commit that file.", file.display()),
            Err(error) => format!("The schedule could not be saved: {error}"),
        })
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
