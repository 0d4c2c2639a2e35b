//! The result of one test or program.

use std::collections::BTreeSet;

use super::{Finding, Need, count};
use crate::debuginfo::Location;
use crate::runner::Coverage;
use crate::schedule::Gap;

/// How many gaps the line of a pass spells out.
const SHOWN_GAPS: usize = 4;

/// What Weaver did with one test or program.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The test or program.
    pub name: String,
    /// What sort of thing that is.
    pub kind: Kind,
    /// How many searches it had.
    pub searches: u32,
    /// Wall time up to the first failure, or to the end.
    pub seconds: f64,
    /// How much was explored.
    pub covered: Covered,
    /// How it ended.
    pub status: Status,
    /// Things that the user should know, such as a saved schedule that no longer applies.
    pub notes: Vec<String>,
}

/// A sort of subject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A test that asks for a search, and so expects threads.
    #[default]
    WeaverTest,
    /// Any other test.
    OrdinaryTest,
    /// A whole program.
    Program,
}

/// How far a pass went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Its search was exhaustive.
    Exhausted,
    /// Its search ended with its budget, or had gaps.
    Searched,
    /// It had nothing to interleave.
    OneThread,
    /// No traced execution ended in time, so it was run once untraced.
    TooLong,
    /// It was run with no search.
    Unsearched,
}

/// How much a search explored.
#[derive(Clone, Debug, Default)]
pub struct Covered {
    /// Executions up to and including the first failure.
    pub executions: u64,
    /// How many of them were different interleavings.
    pub distinct: u64,
    /// Whether there may have been more than `distinct`.
    pub is_capped: bool,
    /// Whether the second half of the search saw no new interleaving.
    pub is_saturated: bool,
    /// Whether a suite's budget ended it sooner than its own would have.
    pub is_cut_short: bool,
    /// Whether it was run once, untraced, because no traced execution ended in time.
    pub is_too_long: bool,
    /// Whether the test failed by itself, and not in any search.
    pub has_failed_outside: bool,
    /// The most threads in one execution.
    pub threads: usize,
    /// Whether every order of conflicting steps was run.
    pub complete: bool,
    /// The number of preemptions up to which the search was exhaustive.
    pub bound: Option<usize>,
    /// Executions that were given up before their end.
    pub abandoned: u64,
    /// The reasons why it is not complete.
    pub gaps: BTreeSet<Gap>,
    /// The bounds within which it is complete, each as it follows `with`.
    pub bounds: BTreeSet<String>,
    /// The source lines that conflicted in a sample of its executions, if a report file is wanted.
    pub conflicts: Vec<Conflict>,
    /// False for a plain test, a script or a replay, where one interleaving is expected.
    pub searched: bool,
}

/// Two source lines at which different threads touched the same memory, at least one writing.
#[derive(Clone, Debug)]
pub struct Conflict {
    /// The lines, which may be the same one.
    pub lines: [Location; 2],
    /// Whether the same two threads were seen to run them in each order.
    pub both_orders: bool,
}

impl Conflict {
    /// Adds more conflicts to a list, keeping one entry for each pair of lines.
    pub fn merge(list: &mut Vec<Conflict>, more: &[Conflict]) {
        for conflict in more {
            match list.iter_mut().find(|known| known.lines == conflict.lines) {
                Some(known) => known.both_orders |= conflict.both_orders,
                None => list.push(conflict.clone()),
            }
        }
    }
}

impl From<&Coverage> for Covered {
    fn from(coverage: &Coverage) -> Covered {
        let Coverage { executions, distinct, threads, complete, bound, abandoned, .. } = *coverage;
        Covered {
            executions,
            distinct,
            threads,
            complete,
            bound,
            abandoned,
            gaps: coverage.gaps.clone(),
            bounds: coverage.bounds.iter().cloned().collect(),
            searched: true,
            is_capped: coverage.distinct_capped,
            ..Covered::default()
        }
    }
}

impl Covered {
    /// What a pass proves, with the bounds of the proof or the reasons why there is none.
    fn extent(&self) -> String {
        let bounds: Vec<&str> = self.bounds.iter().map(String::as_str).collect();
        let bounds = match &bounds[..] {
            [] => String::new(),
            all => format!(" with {}", all.join(" and ")),
        };
        let gaps: Vec<&str> = self.gaps.iter().map(AsRef::as_ref).collect();
        match self.bound {
            _ if self.complete => format!("exhaustive{bounds}"),
            _ if !gaps.is_empty() => {
                let more = gaps.len().saturating_sub(SHOWN_GAPS);
                let more = (more > 0).then(|| format!("; and {}", count(more as u64, "more gap")));
                let shown = gaps[..gaps.len().min(SHOWN_GAPS)].join("; ");
                format!("not exhaustive, because {shown}{}", more.unwrap_or_default())
            }
            Some(bound) => {
                format!("exhaustive up to {}{bounds}", count(bound as u64, "preemption"))
            }
            None => "not exhaustive".to_owned(),
        }
    }
}

/// How a test ended.
#[derive(Clone, Debug, Default)]
pub enum Status {
    /// Nothing was found.
    #[default]
    Pass,
    /// A bug was found.
    Failed(Box<Finding>),
    /// It was not run, for this reason.
    Skipped(String),
    /// Weaver could not do its job, for this reason.
    Error(String),
}

impl Record {
    /// The failure, if there was one.
    pub fn finding(&self) -> Option<&Finding> {
        match &self.status {
            Status::Failed(finding) => Some(finding),
            _ => None,
        }
    }

    /// `pass`, `skipped`, `error`, or the kind of failure.
    pub fn verdict(&self) -> &'static str {
        match &self.status {
            Status::Pass => "pass",
            Status::Failed(finding) => finding.verdict.name(),
            Status::Skipped(_) => "skipped",
            Status::Error(_) => "error",
        }
    }

    /// How far it went, if it passed.
    pub fn reach(&self) -> Option<Reach> {
        let covered = &self.covered;
        matches!(self.status, Status::Pass).then_some(match () {
            () if covered.is_too_long => Reach::TooLong,
            () if covered.searched && covered.threads < 2 && covered.distinct < 2 => {
                Reach::OneThread
            }
            () if covered.complete => Reach::Exhausted,
            () if covered.searched => Reach::Searched,
            () => Reach::Unsearched,
        })
    }

    /// Whether it is an ordinary test that passed on one thread, with nothing more to say.
    pub fn is_unremarkable(&self) -> bool {
        (self.kind, self.reach()) == (Kind::OrdinaryTest, Some(Reach::OneThread))
            && self.notes.is_empty()
    }

    /// Reasons to trust a pass less than it seems to deserve.
    pub fn warnings(&self) -> Vec<String> {
        let covered = &self.covered;
        let mut warnings = Vec::new();
        if !matches!(self.status, Status::Pass) || !covered.searched {
            return warnings;
        }
        let emptiness = if self.kind == Kind::OrdinaryTest {
            None
        } else if covered.threads < 2 && covered.distinct < 2 {
            Some(
                "No second thread ran, so there was nothing to interleave. Start the threads \
                 inside the code under test.",
            )
        } else if covered.distinct < 2 && (self.kind == Kind::WeaverTest || !covered.complete) {
            Some(
                "Only one interleaving was seen, so this pass says no more than a plain run. Check \
                 that the threads overlap and share data, and that the budget allows a search.",
            )
        } else {
            None
        };
        warnings.extend(emptiness.map(str::to_owned));
        if covered.abandoned > 0 {
            let abandoned = count(covered.abandoned, "execution");
            warnings.push(format!(
                "Gave up on {abandoned} that ran too long, or failed but did not fail again."
            ));
        }
        warnings
    }

    /// The record's notes and its finding's.
    pub(super) fn all_notes(&self) -> impl Iterator<Item = &String> {
        self.notes.iter().chain(self.finding().into_iter().flat_map(|finding| &finding.notes))
    }

    /// What was covered, or how soon the failure came.
    pub(super) fn summary(&self) -> String {
        let Covered { executions, distinct, threads, searched, .. } = self.covered;
        let (run, time) = (count(executions, "execution"), format!("{:.2} s", self.seconds));
        match &self.status {
            Status::Skipped(reason) | Status::Error(reason) => reason.clone(),
            Status::Failed(finding) => {
                let mut summary = finding.verdict.name().to_owned();
                if searched || !finding.events.is_empty() {
                    summary +=
                        &format!(" with {}", count(finding.preemptions as u64, "preemption"));
                }
                let choices = finding.needs.iter().filter(|need| **need != Need::Stall);
                summary.extend(choices.map(|need| format!(" and {}", need.phrase())));
                summary.extend(searched.then(|| format!(", found in {run} ({time})")));
                summary
            }
            Status::Pass if self.covered.is_too_long => {
                format!("too long to search, so it was run once ({time})")
            }
            Status::Pass if !searched && self.covered.complete => {
                format!("{run} in {time}; {}", self.covered.extent())
            }
            Status::Pass if !searched && executions > 1 => format!("{run} in {time}"),
            Status::Pass if !searched => time,
            Status::Pass => {
                let extent = self.covered.extent();
                let (distinct, threads) =
                    (count(distinct, "interleaving"), count(threads as u64, "thread"));
                let cap = if self.covered.is_capped { "at least " } else { "" };
                format!("{cap}{distinct} of {threads} in {run} ({time}); {extent}")
            }
        }
    }
}
