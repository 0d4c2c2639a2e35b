//! Runs the tests of some binaries, as `weaverd run` and `weaverd test` do.

use std::time::Duration;

use super::budget::{Allowance, Budget, deserves_more, merged};
use super::{
    Error, Exit, Invocation, Job, Result, Results, SearchFlags, TestOptions, cargo, interrupts,
    libtest, warn,
};
use crate::engine::interrupted;
use crate::replay::RegressionFile;
use crate::report::{Record, Status};

fn skipped(name: String, reason: &str) -> Record {
    Record { name, status: Status::Skipped(reason.into()), ..Record::default() }
}

pub(super) fn run(binaries: &[Invocation], mut options: TestOptions) -> Result<Exit> {
    options.search.lists_conflicts = options.files.shows_coverage();
    interrupts::watch();
    let mut results = Results::new(options.files.into()).quiet(options.explore);
    let (mut listed, mut runnable, mut planned) = (0, 0, Vec::new());
    for binary in binaries {
        if !libtest::is_test_binary(binary)? {
            let name = binary.program.display().to_string();
            planned.push(Err(skipped(name, "it has its own harness; use `weaverd explore`")));
        } else if libtest::runs_no_tests(binary) {
            let status = binary.command().status();
            status.map_err(|error| Error::Start(binary.program.clone(), error))?;
            runnable += 1;
        } else {
            stray_schedules(binary, &options.search).iter().for_each(|note| warn(note));
            for test in libtest::select(binary)? {
                listed += 1;
                runnable += usize::from(!test.ignored);
                planned.push(if test.ignored {
                    Err(skipped(test.name, "ignored"))
                } else {
                    Ok(Job::test(binary, test.name, options.explore, options.search.clone()))
                });
            }
        }
    }
    take_turns(planned, options.total, &mut results);
    results.summarise();
    let exit = results.finish();
    // As cargo's runner, this sees one binary of many, and another may hold the test.
    match (runnable, listed) {
        (0, 0) if !cargo::is_parent() => Err(Error::NoTests),
        (0, _) if !cargo::is_parent() => Err(Error::OnlyIgnored),
        _ => Ok(exit),
    }
}

/// Runs each job once, or under a `total` for as many turns as it deserves.
fn take_turns(
    planned: Vec<std::result::Result<Job, Record>>,
    total: Option<Duration>,
    results: &mut Results,
) {
    let budget = total.map(Budget::new);
    let (mut left, mut waiting) = (planned.iter().flatten().count(), Vec::new());
    for job in planned {
        match job {
            Err(record) => results.add(record),
            Ok(job) if interrupted() => results.add(skipped(job.name, "interrupted")),
            Ok(mut job) => {
                let record = turn(&mut job, budget.as_ref().map(|it| it.first_turn(left)));
                left -= 1;
                if deserves_more(&record) {
                    waiting.push((job, record))
                } else {
                    results.add(record)
                }
            }
        }
    }
    while let Some(budget) = budget.as_ref().filter(|_| !waiting.is_empty()) {
        let round = std::mem::take(&mut waiting);
        for (left, (mut job, so_far)) in (1..=round.len()).rev().zip(round) {
            let next = job.allowance.and_then(|last| budget.next_turn(last, so_far.searches, left));
            if next.is_none() || interrupted() {
                results.add(so_far);
                continue;
            }
            job.flags.seed = Some(job.launch().seed.wrapping_add(1));
            let latest = turn(&mut job, next);
            if interrupted() && latest.finding().is_none() {
                results.add(so_far);
            } else if deserves_more(&latest) {
                waiting.push((job, merged(so_far, latest)));
            } else {
                results.add(merged(so_far, latest));
            }
        }
    }
}

fn turn(job: &mut Job, allowance: Option<Allowance>) -> Record {
    job.allowance = allowance;
    let record = job.run();
    // The test may expect its search to find something, which a short turn can miss.
    if record.covered.has_failed_outside && record.covered.is_cut_short {
        job.allowance = None;
        return job.run();
    }
    record
}

/// Says which schedules are saved for tests that the binary does not have.
pub(super) fn stray_schedules(binary: &Invocation, flags: &SearchFlags) -> Vec<String> {
    let (path, prefix) = (flags.regression_file(binary), format!("{}::", binary.target()));
    let file = match RegressionFile::load(&path) {
        Ok(file) if file.strays(&prefix, &[]).is_empty() => return Vec::new(),
        Ok(file) => file,
        Err(error) => return vec![format!("No saved schedule can be run: {error}")],
    };
    let Ok(tests) = libtest::all(binary) else { return Vec::new() };
    let keys: Vec<String> = tests.iter().map(|test| format!("{prefix}{test}")).collect();
    let note = |key| {
        format!(
            "{} has a schedule for `{key}`, but this binary has no such test. If the test was \
             renamed, rename it there too.",
            path.display()
        )
    };
    file.strays(&prefix, &keys).into_iter().map(note).collect()
}
