//! Asks the debug info about positions, without running anything.

use std::fmt;

use super::link;
use crate::CodePosition;
use crate::protocol::directed::{Plan, Question, Request, Response};

/// Why a name or a position has no place in the program. It displays with suggestions.
#[derive(Clone, PartialEq, Eq)]
pub struct Unresolved(String);

impl fmt::Display for Unresolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// As `Display`, so that `unwrap` shows the suggestions on their own lines.
impl fmt::Debug for Unresolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unresolved {}

impl CodePosition {
    /// Says whether this position has code in this program.
    ///
    /// Using one that has none fails the test with the same message.
    pub fn check(&self) -> Result<(), Unresolved> {
        ask(Question::Check(self.clone())).map(drop)
    }
}

/// The lines of a function that have code, in order, with those of the closures written in it.
pub fn lines_of(function: impl Into<String>) -> Result<Vec<CodePosition>, Unresolved> {
    let lines = ask(Question::Lines(function.into()))?;
    Ok(lines.iter().map(|line| CodePosition::from(line.as_str())).collect())
}

/// The paths of the functions of a type or module that have code, in alphabetical order.
pub fn functions_of(owner: impl Into<String>) -> Result<Vec<String>, Unresolved> {
    ask(Question::Functions(owner.into()))
}

fn ask(question: Question) -> Result<Vec<String>, Unresolved> {
    let response = match link::is_directed() {
        true => Some(link::request("a question", &Request::Ask(question))),
        false => link::run(Plan::Ask(question), |_| Ok(())).directed(),
    };
    match response {
        Some(Response::List(items)) => Ok(items),
        Some(Response::Refused(reason)) => Err(Unresolved(reason)),
        _ => Ok(Vec::new()),
    }
}
