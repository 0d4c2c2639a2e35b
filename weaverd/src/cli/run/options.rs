//! Settles a search's options: the command line's and the variables' win over the source's.

use std::fmt::Display;
use std::fs::File;
use std::path::PathBuf;
use std::str::FromStr;

use weaver::Options;

use super::super::values::{List, Time, union};
use super::super::{Error, Job, Result};
use crate::runner::SearchOptions;
use crate::schedule::Rules;

fn parsed<T: FromStr<Err: Display>>(
    name: &'static str,
    text: &Option<String>,
) -> Result<Option<T>> {
    let value = text.as_deref().map(str::parse).transpose();
    value.map_err(|error: T::Err| Error::SourceOption(name, error.to_string()))
}

/// How to search. The two budgets count as one option.
pub(super) fn search(job: &Job, source: &Options) -> Result<SearchOptions> {
    let flags = &job.flags;
    let (seconds, executions) = match (flags.seconds, flags.executions) {
        (None, None) => (source.seconds, source.executions),
        given => given,
    };
    let strategy = match &flags.strategy {
        Some(given) => given.value,
        None => parsed("strategy", &source.strategy)?.unwrap_or_default(),
    };
    let without = parsed("without", &source.without)?.map(|List(checks)| checks);
    let faults = parsed("faults", &source.faults)?.map(|List(faults)| faults);
    let stall = flags.stall.as_ref().map(|given| given.value).or(parsed("stall", &source.stall)?);
    let mut rules = Rules {
        without: union(&flags.without).or(without).unwrap_or_default(),
        faults: union(&flags.faults).or(faults).unwrap_or_default(),
        stall: stall.map_or(Rules::default().stall, |Time(stall)| stall),
    };
    if let Some(replay) = job.replay.as_ref().filter(|replay| replay.token.is_first_format) {
        // The searches that lead to the token's own must end as they did then.
        rules.clone_from(&replay.token.schedule.rules);
    }
    Ok(SearchOptions {
        keeps_sample: false,
        seconds,
        executions,
        seed: flags.seed.or(source.seed).unwrap_or(job.launch().seed),
        jobs: flags.jobs.or(source.jobs),
        strategy,
        rules,
        shard: flags.shard.as_ref().map(|given| given.value).unwrap_or_default(),
    })
}

/// The file of races to excuse, as an absolute path that can be read.
pub(super) fn suppressions(job: &Job, source: &Options) -> Result<Option<PathBuf>> {
    let in_package = || Some(job.invocation.package().join(source.suppressions.as_ref()?));
    let Some(file) = job.flags.suppressions.clone().or_else(in_package) else { return Ok(None) };
    let readable = File::open(&file).and_then(|_| std::path::absolute(&file));
    readable.map(Some).map_err(|error| Error::Suppressions(file, error))
}
