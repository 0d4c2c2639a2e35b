//! Runs stored schedules, from a token or the regression file, and saves new ones.

use std::time::{Duration, Instant};

use weaver::protocol::{SearchKind, Stage, Trial};

use super::super::{Error, Replay, Result};
use super::searches::Found;
use super::{Run, SearchIndex};
use crate::engine::{self, Execution, Launch, Outcome, Pause, Subject};
use crate::explain::{self, Replayed};
use crate::replay::{Landmark, RegressionFile, Saved, Scenario, Token};
use crate::report::{Covered, Finding, count};
use crate::runner::{self, SearchOptions};

/// How long a failure is looked for near a schedule that no longer fits.
const NEARBY_TIME: Duration = Duration::from_secs(3);
/// A saved schedule gets this long even where half of the search's budget is less.
const LEAST_NEARBY_TIME: Duration = Duration::from_millis(500);
/// The least budget of the search for a failure that is known to be there.
const SEARCH_SECONDS: f64 = 10.0;
const BRIEF_EXECUTIONS: u64 = 5000;

/// What came of looking for a stored failure that its own schedule no longer gives.
struct Recovery {
    failure: Option<Execution>,
    executions: u64,
    /// How it went, as a sentence.
    note: String,
}

/// Whether a replay that passed may have missed its failure because the step counts do not fit.
fn is_stale(token: &Token, replayed: &Replayed) -> bool {
    let may_differ = token.is_first_format || replayed.has_changed || replayed.divergence.is_some();
    may_differ && !replayed.execution.outcome.is_failure()
}

/// Looks near the token's schedule until the `deadline`, and then runs the `search`, if any.
fn recover(
    subject: &mut Subject,
    (token, landmarks): (&Token, &[Landmark]),
    deadline: Instant,
    search: Option<&SearchOptions>,
) -> Result<Recovery> {
    let explain::Refound { mut failure, mut executions } =
        explain::refind(subject, &token.schedule, landmarks, deadline);
    let search = search.filter(|_| failure.is_none());
    if let Some(given) = search {
        let options = SearchOptions { rules: token.schedule.rules.clone(), ..given.clone() };
        let searched = runner::search(subject, &options, &mut |_| {})?;
        failure = searched.failure;
        executions += searched.coverage.executions;
    }
    let outcome =
        if failure.is_some() { "A failure was found again" } else { "No failure was found" };
    let how = search.map_or("with the same threads in the same order", |_| "by an ordinary search");
    let note = format!("{outcome} {how}, in {}.", count(executions, "more execution"));
    Ok(Recovery { failure, executions, note })
}

/// A search for a failure that is known to be there, however small the user's budget.
fn thorough(given: &SearchOptions) -> SearchOptions {
    let seconds = Some(given.seconds.unwrap_or_default().max(SEARCH_SECONDS));
    SearchOptions { seconds, executions: None, ..given.clone() }
}

/// A search for a failure that may have been fixed.
fn brief(given: &SearchOptions, time: Duration) -> SearchOptions {
    let (seconds, executions) = (Some(time.as_secs_f64()), Some(BRIEF_EXECUTIONS));
    SearchOptions { seconds, executions, ..given.clone() }
}

/// Another copy of the subject, with other random bytes, paused at the same search.
fn reseeded(subject: &Subject, seed: u64) -> Result<Subject> {
    let mut copy = Subject::launch(&Launch { seed, ..subject.launch.clone() })?;
    copy.results.clone_from(&subject.results);
    loop {
        match copy.advance()? {
            Pause::Told(_) => {}
            Pause::Ended(_) => return Err(engine::Error::Unrestartable.into()),
            Pause::Search(_) | Pause::Spawn => return Ok(copy),
        }
    }
}

const FIRST_FORMAT: &str = "has format 1, whose steps were counted differently";

impl Run<'_> {
    /// Runs a token in place of a search.
    pub(super) fn replay(
        &mut self,
        Replay { token, gdb }: &Replay,
        kind: &SearchKind,
        options: &SearchOptions,
    ) -> Result<Found> {
        let replayed = explain::replay(&mut self.subject, token)?;
        if replayed.execution.outcome == Outcome::Abandoned {
            return Err(self.interrupted());
        }
        let mut found = Found { notes: replayed.notes(), ..Found::default() };
        found.covered = Covered { executions: 1, distinct: 1, ..Covered::default() };
        // Moving a suspension could keep its mark and lose the wait that it stands for.
        if is_stale(token, &replayed) && !kind.trial().is_some_and(|trial| trial.suspend) {
            let search = token.is_first_format.then(|| thorough(options));
            let deadline = Instant::now() + NEARBY_TIME;
            let recovery = recover(&mut self.subject, (token, &[]), deadline, search.as_ref())?;
            found.notes.extend(search.map(|_| format!("This token {FIRST_FORMAT}.")));
            found.notes.push(recovery.note);
            found.covered.executions += recovery.executions;
            found.failure = recovery.failure;
        }
        let execution = replayed.execution;
        (found.observations, found.output) =
            (execution.observations.clone(), execution.output.clone());
        found.is_exact = found.failure.is_none();
        if let Some(arguments) = gdb {
            let how = explain::Options { search: token.search, shrink: true };
            let refound =
                found.failure.as_ref().map(|it| explain::explain(&mut self.subject, it, &how));
            let refound = refound.transpose()?.map(|explained| explained.token);
            explain::debug(&mut self.subject, refound.as_ref().unwrap_or(token), arguments)?;
        }
        found.failure = found.failure.or(execution.outcome.is_failure().then_some(execution));
        Ok(found)
    }

    /// The entries of the regression file for this test.
    pub(super) fn saved(&self) -> Result<Vec<Saved>> {
        Ok(RegressionFile::load(&self.job.regression_file())?.saved(&self.job.key()))
    }

    /// The scenarios that are saved for the linearizability check that is starting.
    pub(super) fn recall(&mut self) -> Result<Vec<Scenario>> {
        let index = self.index.unwrap_or_default();
        self.reached.insert((index.call(), false));
        // The trials before a token's own must be those that came before it in the search.
        let replayed = self.job.replay.as_ref().map(|replay| SearchIndex::of(replay.token.search));
        let saved = self.saved()?.into_iter().filter(|saved| {
            SearchIndex::of(saved.token.search).call() == index.call()
                && replayed.is_none_or(|it| it.call() != index.call() || it.is_saved_trial())
        });
        Ok(saved.filter_map(|saved| saved.scenario).collect())
    }

    /// Runs the schedules that are saved for the search in hand, until one fails.
    pub(super) fn run_saved(
        &mut self,
        trial: Option<&Trial>,
        whole_program: bool,
        options: &SearchOptions,
    ) -> Result<Found> {
        let (call, seed) = (self.index.unwrap_or_default().call(), self.subject.launch.seed);
        self.reached.insert((call, whole_program));
        let mut entries = self.saved()?;
        entries.retain(|Saved { token, scenario, .. }| {
            let is_here = SearchIndex::of(token.search).call() == call;
            // Another seed would make up other scenarios.
            let fits = trial.is_none() || token.schedule.seed == seed;
            (is_here && fits && token.whole_program == whole_program)
                && scenario.as_ref() == trial.map(|trial| &trial.scenario)
        });
        let budget = options.seconds.and_then(|all| Duration::try_from_secs_f64(all / 2.0).ok());
        let time = budget.unwrap_or(NEARBY_TIME) / entries.len().max(1) as u32;
        let time = time.max(LEAST_NEARBY_TIME);

        let mut found = Found::default();
        found.covered.searched = true;
        for Saved { token, landmarks, .. } in &entries {
            let is_reseeded = token.schedule.seed != seed;
            let copy = is_reseeded.then(|| reseeded(&self.subject, token.schedule.seed));
            let mut copy = copy.transpose()?;
            let subject = copy.as_mut().unwrap_or(&mut self.subject);
            let (replayed, name) = (explain::replay(subject, token)?, brief_name(token));
            found.covered.executions += 1;
            if is_stale(token, &replayed) {
                // The failure must still be there if only the counting has changed.
                let search =
                    if replayed.has_changed { brief(options, time) } else { thorough(options) };
                let search = token.is_first_format.then_some(&search);
                let recovery = recover(subject, (token, landmarks), Instant::now() + time, search)?;
                let state = match &replayed.divergence {
                    _ if token.is_first_format => Some(FIRST_FORMAT.to_owned()),
                    Some(place) => Some(format!("no longer applies: it diverges {place}")),
                    None => recovery.failure.as_ref().map(|_| "passes as it stands".to_owned()),
                };
                let note =
                    state.map(|it| format!("The saved schedule {name} {it}. {}", recovery.note));
                found.notes.extend(note);
                found.covered.executions += recovery.executions;
                found.failure = recovery.failure;
            } else if replayed.execution.outcome.is_failure() {
                found.notes.push(format!("The saved schedule {name} fails again."));
                found.failure = Some(replayed.execution);
            }
            if found.failure.is_some() {
                return Ok(Found { subject: copy, ..found });
            }
        }
        Ok(found)
    }

    /// Adds a failure to the regression file, and says how that went.
    pub(super) fn save(
        &mut self,
        finding: &Finding,
        token: &Token,
        kind: &SearchKind,
        copy: Option<&mut Subject>,
    ) -> Option<String> {
        let trial = kind.trial();
        if matches!(kind, SearchKind::Directed(_)) {
            return Some(
                "The schedule is not saved: the test itself says where threads stop.".into(),
            );
        }
        if trial.is_some_and(|trial| trial.stage == Stage::Shrink) {
            // The scenario that was found first is saved already.
            return self.saving.clone();
        }
        let subject = copy.unwrap_or(&mut self.subject);
        let saved = Saved {
            token: token.clone(),
            landmarks: explain::landmarks(subject, &token.schedule).unwrap_or_default(),
            scenario: trial.map(|trial| trial.scenario.clone()),
        };
        let file = self.job.regression_file();
        let comment = finding.cause.as_deref().unwrap_or(finding.verdict.name());
        self.saving = Some(match RegressionFile::save(&file, &self.job.key(), &saved, comment) {
            Ok(()) => format!("The schedule is saved in {}; commit that file.", file.display()),
            Err(error) => format!("The schedule could not be saved: {error}"),
        });
        self.saving.clone()
    }

    /// Says which of the token and the saved schedules the test ended without having used.
    pub fn unused(&self) -> Vec<String> {
        if self.job.replay.is_some() {
            let is_unused = self.job.served && !self.has_replayed && !self.seeks_the_end();
            return Vec::from_iter(
                is_unused
                    .then(|| format!("WEAVER_REPLAY was not used: {}.", Error::SearchNotReached)),
            );
        }
        let mut notes = Vec::from_iter(self.job.missing_regression_file());
        let saved = self.saved().unwrap_or_default().into_iter().map(|saved| saved.token);
        for token in saved.filter(|_| self.found.is_none()) {
            let reason = match (SearchIndex::of(token.search).call(), token.whole_program) {
                search if self.reached.contains(&search) => continue,
                (_, true) if !self.job.whole_program => "it needs `weaverd test --explore`",
                _ => "the search that it was saved from no longer happens",
            };
            notes.push(format!("The saved schedule {} was not run: {reason}.", brief_name(&token)));
        }
        notes
    }
}

/// Enough of a token to find its line by.
fn brief_name(token: &Token) -> String {
    const LONGEST: usize = 80;
    let text = token.to_string();
    if text.len() > LONGEST { format!("{}…", &text[..LONGEST]) } else { text }
}
