//! Reads an execution's outcome: the kind of failure, and the words for it.

use nix::sys::signal::Signal;
use weaver::protocol::{Failure, decode};

use super::panics::{Printed, fatal_panic};
use crate::engine::{Execution, Outcome};
use crate::report::{Finding, Need, Verdict};

/// The status with which a Rust program or libtest exits after a panic.
const PANIC_STATUS: i32 = 101;

/// What has to match for two executions to be the same failure.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature(Verdict, i32, Option<String>);

impl Signature {
    pub fn of(execution: &Execution) -> Signature {
        let panics = panics(execution);
        let number = match execution.outcome {
            Outcome::Exit(number) | Outcome::Signal { signal: number, .. } => number,
            _ => 0,
        };
        let place = panics.first().and_then(|panic| panic.place.clone());
        Signature(verdict(&execution.outcome, !panics.is_empty()), number, place)
    }
}

/// The panics that an execution died of.
pub fn panics(execution: &Execution) -> Vec<Printed> {
    let output = || String::from_utf8_lossy(&execution.output);
    match &execution.outcome {
        Outcome::Failed(payload) => {
            decode::<Failure>(payload).unwrap_or_default().panics.iter().map(Into::into).collect()
        }
        Outcome::Exit(PANIC_STATUS) | Outcome::Signal { signal: libc::SIGABRT, .. } => {
            fatal_panic(&output()).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn verdict(outcome: &Outcome, panicked: bool) -> Verdict {
    match outcome {
        _ if panicked => Verdict::Panic,
        Outcome::Failed(_) => Verdict::Panic,
        Outcome::Pass | Outcome::Abandoned | Outcome::Exit(_) => Verdict::Exit,
        Outcome::Signal { .. } => Verdict::Signal,
        Outcome::DataRace(_) => Verdict::DataRace,
        Outcome::Deadlock => Verdict::Deadlock,
        Outcome::Livelock => Verdict::Livelock,
        Outcome::UseAfterFree { .. } => Verdict::UseAfterFree,
        Outcome::DoubleFree { .. } => Verdict::DoubleFree,
    }
}

/// A signal's name.
pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |known| known.to_string())
}

/// The report of these panics.
pub fn message(panics: &[Printed]) -> String {
    panics.iter().map(Printed::text).collect::<Vec<_>>().join("\n")
}

/// Output without the lines that libtest prints around its one test.
fn without_harness(output: &str) -> &str {
    let after_header = output.trim_start().strip_prefix("running 1 test\n");
    let Some(rest) = after_header else { return output };
    let named = rest.strip_prefix("test ").and_then(|rest| rest.split_once(" ... "));
    let rest = named.map_or(rest, |(_, rest)| rest);
    // Unless libtest captured the output, in which case it follows the verdict.
    rest.split_once("FAILED\n\nfailures:\n\nfailures:\n").map_or(rest, |(own, _)| own)
}

/// What can be said of a failure without running it again: its kind, message and output.
pub fn unsearched(execution: &Execution) -> Finding {
    let panics = panics(execution);
    let message = match execution.outcome {
        _ if !panics.is_empty() => Some(message(&panics)),
        Outcome::Pass => Some("The program exited with status 0.".into()),
        Outcome::Exit(status) => Some(format!("The program exited with status {status}.")),
        Outcome::Signal { signal, .. } => {
            Some(format!("The program was killed by {}.", signal_name(signal)))
        }
        _ => None,
    };
    let output = String::from_utf8_lossy(&execution.output);
    let is_stuck = matches!(execution.outcome, Outcome::Deadlock | Outcome::Livelock);
    let earlier = is_stuck.then(|| fatal_panic(&output)).flatten().map(|panic| {
        let text = panic.text().lines().take(2).collect::<Vec<_>>().join(" ");
        format!("The wait may follow from a panic: {text}")
    });
    Finding {
        message,
        facts: Vec::from_iter(earlier),
        location: panics.first().and_then(Printed::location),
        needs: execution.schedule.choices.iter().map(|choice| Need::Choice(choice.kind)).collect(),
        output: without_harness(&output).to_owned(),
        ..Finding::new(verdict(&execution.outcome, !panics.is_empty()))
    }
}
