//! Reads an execution's outcome: the kind of failure, and the words for it.

use nix::sys::signal::Signal;
use weaver::protocol::{Failure, decode};

use super::choices::need_of;
use super::panics::{Handled, Printed, fatal_panics, first_panic, last_words};
use crate::engine::{Execution, Outcome};
use crate::report::{Finding, Verdict};

/// The status with which a Rust program or libtest exits after a panic.
const PANIC_STATUS: i32 = 101;

/// What has to match for two executions to be the same failure.
#[derive(Debug, PartialEq, Eq)]
pub struct Signature(Verdict, i32, Option<String>);

impl Signature {
    pub fn of(execution: &Execution, handled: &Handled) -> Signature {
        let panics = panics(execution, handled);
        let (number, place) = (signal_or_status(execution), panics.first().map(|it| &it.place));
        let place = place.cloned().unwrap_or_else(|| abort_message(execution));
        Signature(verdict(&execution.outcome, !panics.is_empty()), number, place)
    }
}

fn signal_or_status(execution: &Execution) -> i32 {
    match execution.outcome {
        Outcome::Exit(number) | Outcome::Signal { signal: number, .. } => number,
        _ => 0,
    }
}

fn abort_message(execution: &Execution) -> Option<String> {
    let has_aborted = matches!(execution.outcome, Outcome::Signal { signal: libc::SIGABRT, .. });
    has_aborted.then(|| last_words(&String::from_utf8_lossy(&execution.output)))?
}

/// The panics that an execution died of, the first failure first.
pub fn panics(execution: &Execution, handled: &Handled) -> Vec<Printed> {
    let ending = match &execution.outcome {
        Outcome::Failed(payload) => {
            decode::<Failure>(payload).unwrap_or_default().panics.iter().map(Into::into).collect()
        }
        Outcome::Exit(PANIC_STATUS) | Outcome::Signal { signal: libc::SIGABRT, .. } => Vec::new(),
        _ => return Vec::new(),
    };
    fatal_panics(&String::from_utf8_lossy(&execution.output), ending, handled)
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
    outline(execution, &Handled::default())
}

/// The same, given the panics that are known to be harmless.
pub(super) fn outline(execution: &Execution, handled: &Handled) -> Finding {
    let panics = panics(execution, handled);
    let output = String::from_utf8_lossy(&execution.output);
    let is_stuck = matches!(execution.outcome, Outcome::Deadlock | Outcome::Livelock);
    let earlier = is_stuck.then(|| first_panic(&output, handled)).flatten();
    let message = match execution.outcome {
        _ if !panics.is_empty() => Some(message(&panics)),
        Outcome::Pass => Some("The program exited with status 0.".into()),
        Outcome::Exit(status) => Some(format!("The program exited with status {status}.")),
        Outcome::Signal { signal, .. } => {
            let said = abort_message(execution).map(|said| said + "\n").unwrap_or_default();
            Some(format!("{said}The program was killed by {}.", signal_name(signal)))
        }
        _ => earlier.as_ref().map(Printed::text),
    };
    let earlier = earlier.map(|_| "The wait may follow from that panic.".to_owned());
    Finding {
        message,
        facts: Vec::from_iter(earlier),
        location: panics.first().and_then(Printed::location),
        needs: execution
            .schedule
            .choices
            .iter()
            .map(|choice| need_of(*choice, &execution.trace))
            .collect(),
        output: without_harness(&output).to_owned(),
        ..Finding::new(verdict(&execution.outcome, !panics.is_empty()))
    }
}
