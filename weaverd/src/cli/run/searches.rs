//! Answers a test's request for a search.

use std::time::Instant;

use weaver::Options;
use weaver::protocol::{Failure, SearchKind, SearchRequest, SearchResult, Stage, decode};

use super::super::progress::Progress;
use super::super::results::annotations;
use super::super::{Error, Replay, Result};
use super::{Run, trials};
use crate::engine::{self, Coverage, Execution, Outcome, SearchOptions};
use crate::explain;
use crate::replay::RegressionFile;
use crate::report::{self, Covered, Record, Status, Style};

/// What a search came to, before any explanation.
#[derive(Default)]
pub(super) struct Found {
    pub covered: Covered,
    pub failure: Option<Execution>,
    /// The report of a failure that is not to be replayed.
    pub finding: Option<report::Finding>,
    pub observations: Vec<Vec<u8>>,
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
        let options = self.options(&request.options)?;
        let trial = match &request.kind {
            SearchKind::Trial(trial) => Some(trial),
            _ => None,
        };
        let found = match (self.replayed(), &request.kind) {
            (_, SearchKind::Directed(plan)) => self.direct(plan)?,
            (Some(replay), _) => self.replay(replay)?,
            (None, SearchKind::Trial(trial)) => trials::run(&mut self.subject, trial, &options)?,
            (None, SearchKind::Explore) => self.explore(&options)?,
        };
        let (ended, stage) = (Instant::now(), trial.map(|trial| trial.stage));
        let seconds = (ended - self.resumed).as_secs_f64();

        let mut observations = found.observations;
        observations.extend(found.failure.iter().flat_map(|f| &f.observations).cloned());
        let mut result = SearchResult {
            executions: found.covered.executions,
            seconds,
            complete: found.covered.complete,
            observations: observations.iter().map(|o| String::from_utf8_lossy(o).into()).collect(),
            directed: found.directed,
            ..SearchResult::default()
        };
        // A replay must reach its search, however long the way there takes this time.
        if self.job.replay.as_ref().is_none_or(|replay| replay.token.search <= self.searches) {
            result.spent = trials::share(&options, seconds, result.executions);
        }
        if stage == Some(Stage::Reference) {
            result.failure = found.failure.map(|failure| trials::verdict(&failure.outcome).into());
            return Ok(result);
        }

        let name = self.job.name.clone();
        let mut record = Record {
            name,
            seconds,
            covered: found.covered,
            notes: found.notes,
            ..Record::default()
        };
        if stage != Some(Stage::Shrink) {
            self.cover(&record.covered);
            self.record.notes.extend(record.notes.iter().cloned());
        }
        if stage.is_some() && self.replayed().is_none() {
            // One scenario's coverage says nothing of the scenarios that were never tried.
            (self.record.covered.complete, self.record.covered.bound) = (false, None);
        }
        if let Some(failure) = found.failure {
            if let Outcome::Failed(payload) = &failure.outcome {
                result.panics = decode::<Failure>(payload)?.panics;
            }
            let shrink = self.replayed().is_none() && !trial.is_some_and(|trial| trial.suspend);
            let how = explain::Options { search: self.searches, shrink, ..Default::default() };
            let mut finding = match found.finding {
                Some(finding) => finding,
                None => explain::explain(&mut self.subject, failure, &how)?,
            };
            if let Some(token) = &mut finding.token {
                (token.libtest, token.whole_program) = (self.job.libtest, whole_program);
                finding.commands = self.job.commands(token);
                result.replay = Some(token.to_string());
            }
            if stage != Some(Stage::Shrink) {
                self.found = Some(ended);
            }
            if let Some(trial) = trial {
                trials::describe(
                    &mut finding,
                    trial,
                    &result.panics,
                    &self.job.invocation.package(),
                );
                record.covered = self.record.covered.clone();
                record.seconds = (self.found.unwrap_or(ended) - self.started).as_secs_f64();
            } else if self.job.flags.save && request.kind == SearchKind::Explore {
                let note = self.save(&finding);
                finding.notes.extend(note);
            }
            result.failure = Some(finding.verdict.name().into());
            result.preemptions = Some(finding.preemptions as u64);
            record.status = Status::Failed(Box::new(finding));
            self.record.status = record.status.clone();
        } else if trial.is_some() {
            return Ok(result);
        }

        let remarks = [record.warnings(), record.notes.clone()].concat();
        result.warning = (!remarks.is_empty()).then(|| remarks.join(" "));
        result.report = report::terminal(&record, Style::Plain);
        if self.job.served {
            result.report += &annotations(&[record]);
        }
        Ok(result)
    }

    /// The replay that is due in place of the next search.
    pub(super) fn replayed(&self) -> Option<&'j Replay> {
        self.job.replay.as_ref().filter(|replay| replay.token.search == self.searches)
    }

    /// The command line's options over the source's. The two budgets count as one option.
    fn options(&self, source: &Options) -> Result<SearchOptions> {
        let flags = &self.job.flags;
        let (seconds, executions) = match (flags.seconds, flags.executions) {
            (None, None) => (source.seconds, source.executions),
            given => given,
        };
        let strategy = match (&flags.strategy, &source.strategy) {
            (Some(given), _) => given.value,
            (None, Some(name)) => name.parse().map_err(|e| Error::Strategy(format!("{e}")))?,
            (None, None) => Default::default(),
        };
        Ok(SearchOptions {
            seconds,
            executions,
            seed: flags.seed.or(source.seed).unwrap_or(self.job.launch().seed),
            jobs: flags.jobs.or(source.jobs),
            strategy,
            shard: flags.shard.as_ref().map(|given| given.value).unwrap_or_default(),
            ..SearchOptions::default()
        })
    }

    /// Runs the saved schedules, and then searches.
    fn explore(&mut self, options: &SearchOptions) -> Result<Found> {
        let tokens = RegressionFile::load(&self.job.regression_file())?.tokens(&self.job.key());
        let how = explain::Options { search: self.searches, ..Default::default() };
        let saved = explain::run_saved(&mut self.subject, &tokens, &how)?;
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
        let mut found = Found::from(engine::search(&mut self.subject, options, &mut show)?);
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
            failure: (execution.outcome != Outcome::Pass).then_some(execution),
            notes: replayed.notes,
            ..Found::default()
        })
    }

    fn direct(&mut self, plan: &str) -> Result<Found> {
        let served = crate::direct::serve(&mut self.subject, plan)?;
        let (failure, finding) = served.failure.unzip();
        let (executions, complete) = (served.runs, failure.is_none());
        Ok(Found {
            covered: Covered { executions, distinct: executions, complete, ..Covered::default() },
            failure,
            finding,
            observations: served.observations.into_iter().collect(),
            directed: Some(served.reply),
            ..Found::default()
        })
    }

    /// Adds a failure to the regression file, and says how that went.
    fn save(&self, finding: &report::Finding) -> Option<String> {
        let (file, token) = (self.job.regression_file(), finding.token.as_ref()?);
        let comment = finding.cause.as_deref().unwrap_or(finding.verdict.name());
        Some(match RegressionFile::save(&file, &self.job.key(), token, comment) {
            Ok(()) => format!("The schedule is saved in {}; commit that file.", file.display()),
            Err(error) => format!("The schedule could not be saved: {error}"),
        })
    }
}

impl From<engine::Searched> for Found {
    fn from(searched: engine::Searched) -> Found {
        Found {
            covered: (&searched.coverage).into(),
            failure: searched.failure,
            observations: searched.observations.into_iter().collect(),
            ..Found::default()
        }
    }
}
