//! Findings with a verdict and a token, but no trace.

use std::ffi::OsString;

use crate::engine::{Coverage, Execution, Outcome, Result, Subject};
use crate::replay::Token;
use crate::report::{Covered, Finding, Verdict};

#[derive(Default)]
#[allow(dead_code)]
pub struct Options {
    pub search: u32,
    pub shrink: bool,
    pub spare: (),
}
pub struct Replayed {
    pub execution: Execution,
    pub notes: Vec<String>,
}
#[derive(Default)]
pub struct Saved {
    pub failure: Option<Execution>,
    pub executions: u64,
    pub notes: Vec<String>,
}
#[derive(Debug, thiserror::Error)]
#[error("this build cannot start gdb")]
pub struct DebugError;

pub fn explain(_: &mut Subject, failure: Execution, options: &Options) -> Result<Finding> {
    let token =
        Token { schedule: failure.schedule.clone(), search: options.search, ..Token::default() };
    Ok(Finding { token: Some(token), preemptions: failure.preemptions, ..unsearched(&failure) })
}
pub fn unsearched(execution: &Execution) -> Finding {
    let verdict = match execution.outcome {
        Outcome::Failed(_) | Outcome::Exit(101) => Verdict::Panic,
        Outcome::Signal { .. } => Verdict::Signal,
        Outcome::Deadlock => Verdict::Deadlock,
        Outcome::Livelock => Verdict::Livelock,
        Outcome::UseAfterFree { .. } => Verdict::UseAfterFree,
        Outcome::DoubleFree { .. } => Verdict::DoubleFree,
        _ => Verdict::Exit,
    };
    Finding { output: String::from_utf8_lossy(&execution.output).into(), ..Finding::new(verdict) }
}
pub fn replay(subject: &mut Subject, token: &Token) -> Result<Replayed> {
    Ok(Replayed { execution: subject.replay(&token.schedule)?, notes: Vec::new() })
}
pub fn run_saved(_: &mut Subject, _: &[Token], _: &Options) -> Result<Saved> {
    Ok(Saved::default())
}
pub fn debug(_: &mut Subject, _: &Token, _: &[OsString]) -> Result<Replayed, DebugError> {
    Err(DebugError)
}
impl From<&Coverage> for Covered {
    fn from(coverage: &Coverage) -> Covered {
        let Coverage { executions, distinct, threads, complete, bound, abandoned, .. } = *coverage;
        Covered { executions, distinct, threads, complete, bound, abandoned, searched: true }
    }
}
