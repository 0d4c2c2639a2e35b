//! The messages.

use std::time::Duration;

use nanoserde::{DeJson, SerJson};

use crate::{Options, Panic};

/// Set in a traced test that `weaverd serve` launched, whose answers an untraced copy awaits.
pub const SERVING_VARIABLE: &str = "WEAVER_SERVING";

/// The payload of [`Op::Search`](super::Op::Search).
#[derive(Clone, Debug, Default, PartialEq, SerJson, DeJson)]
pub struct SearchRequest {
    /// The options in the test's source.
    pub options: Options,
    /// Who decides which thread runs.
    pub kind: SearchKind,
}

/// Who decides which thread runs.
#[derive(Clone, Debug, Default, PartialEq, SerJson, DeJson)]
pub enum SearchKind {
    /// The search strategies.
    #[default]
    Explore,
    /// The same, in one of the many short searches of a linearizability check.
    Trial(Trial),
    /// The test, by the plan in this encoded message.
    Directed(String),
    /// Nobody: a linearizability check begins, and asks for its saved scenarios.
    Recall,
}

/// The trials of saved scenarios are numbered from here, so that saving one moves no other trial.
pub const FIRST_SAVED_TRIAL: u32 = 1 << 19;

impl SearchKind {
    /// The trial, if it is one.
    pub fn trial(&self) -> Option<&Trial> {
        if let SearchKind::Trial(trial) = self { Some(trial) } else { None }
    }
}

/// One search of a linearizability check. The request's options are those of the whole check.
#[derive(Clone, Debug, PartialEq, SerJson, DeJson)]
pub struct Trial {
    /// Which of the check's searches it is, from 0.
    pub number: u32,
    /// What it is for.
    pub stage: Stage,
    /// Its own budget.
    pub executions: u64,
    /// Whether to suspend each thread at each of its steps, instead of searching.
    pub suspend: bool,
    /// The scenario's calls, for the report.
    pub calls: String,
    /// The same calls as data: those before, those after, and then each thread's.
    pub scenario: Vec<Vec<String>>,
    /// The method call that asks for this scenario.
    pub source: String,
    /// Where the test calls `run`, as `file:line:column`.
    pub caller: String,
}

/// What a [`Trial`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerJson, DeJson)]
pub enum Stage {
    /// To see whether the sequential reference blocks. A failure is no finding.
    Reference,
    /// To find a failing scenario.
    Hunt,
    /// To see whether a simpler scenario fails too.
    Shrink,
}

/// How long the clock jumps when a thread is found waiting for a suspended one. An execution
/// fails if it sees the jump, so that its schedule alone replays the failure.
pub const SUSPENSION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What [`Op::Search`](super::Op::Search) ends with.
#[derive(Clone, Debug, Default, PartialEq, SerJson, DeJson)]
pub struct SearchResult {
    /// The kind of failure, as in the JSON record, if there was one.
    pub failure: Option<String>,
    /// The report of the failure, or what the pass covered.
    pub report: String,
    /// What the first execution of a pass printed, if the test is to show it.
    pub output: Option<String>,
    /// What a user must be told even of a pass, such as that no second thread ran.
    pub warning: Option<String>,
    /// Executions up to and including the first failure.
    pub executions: u64,
    /// Wall time up to the same moment.
    pub seconds: f64,
    /// Whether a stated, bounded space was exhausted.
    pub complete: bool,
    /// The token that replays the failure.
    pub replay: Option<String>,
    /// Preemptions in the reported schedule.
    pub preemptions: Option<u64>,
    /// The panics of the failing execution.
    pub panics: Vec<Panic>,
    /// Each distinct payload of [`Op::Observe`](super::Op::Observe).
    pub observations: Vec<String>,
    /// An encoded message from whatever drove a directed search.
    pub directed: Option<String>,
    /// For [`SearchKind::Recall`], the saved scenarios, each as [`Trial::scenario`] has it.
    pub saved: Vec<Vec<Vec<String>>>,
    /// For a [`Trial`], the share of the check's budget that was used since the previous one.
    pub spent: f64,
}

/// The payload of [`Op::Finish`](super::Op::Finish) when an execution failed.
#[derive(Clone, Debug, Default, PartialEq, SerJson, DeJson)]
pub struct Failure {
    /// Each role that panicked, in the order of the roles.
    pub panics: Vec<Panic>,
}

impl From<Panic> for Failure {
    fn from(panic: Panic) -> Self {
        Failure { panics: vec![panic] }
    }
}

/// The payload of [`Op::Tell`](super::Op::Tell): how delegated work ended.
#[derive(Clone, Debug, PartialEq, SerJson, DeJson)]
pub enum Answer {
    /// It returned this encoded message.
    Returned(String),
    /// It panicked with this text.
    Panicked(String),
}

/// What `weaverd serve` writes for each line that it reads.
#[derive(Clone, Debug, PartialEq, SerJson, DeJson)]
pub enum Reply {
    /// The traced copy's next answer.
    Answer(Answer),
    /// Weaver could not do its job, for this reason.
    Error(String),
}
