//! After a data race, looks for an order in which it does visible harm, which says more.

use super::{Coverage, SearchOptions, Searched, workers};
use crate::engine::{Outcome, Result, Subject, interrupted};
use crate::schedule::Check;

/// A race is reversed within the first few executions. These allow for harm that needs more.
const MOST_EXECUTIONS: u64 = 300;
const MOST_SECONDS: f64 = 0.3;

/// Searches from where `subject` is paused. `progress` is called a few times a second.
pub fn search(
    subject: &mut Subject,
    options: &SearchOptions,
    progress: &mut dyn FnMut(&Coverage),
) -> Result<Searched> {
    // A file that cannot be used is an error now, not once there is a race.
    subject.suppressions()?;
    let mut searched = workers::search(subject, options, progress)?;
    let is_race = searched
        .failure
        .as_ref()
        .is_some_and(|failure| matches!(failure.outcome, Outcome::DataRace(_)));
    let Coverage { executions, seconds, .. } = searched.coverage;
    let left =
        options.executions.map_or(MOST_EXECUTIONS, |budget| budget.saturating_sub(executions));
    if !is_race || left == 0 || interrupted() {
        return Ok(searched);
    }
    let mut further = SearchOptions {
        executions: Some(left.min(MOST_EXECUTIONS)),
        seconds: Some(MOST_SECONDS),
        jobs: Some(1),
        ..options.clone()
    };
    further.rules.without.insert(Check::Races);
    // The race stands, whatever goes wrong here.
    if let Ok(Searched { failure: harm @ Some(_), coverage, .. }) =
        workers::search(subject, &further, progress)
    {
        searched.failure = harm;
        // Its first execution is one that was counted already.
        searched.coverage.executions = executions + coverage.executions - 1;
        searched.coverage.seconds = seconds + coverage.seconds;
    }
    Ok(searched)
}
