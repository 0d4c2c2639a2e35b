//! What can order an execution's steps in ways that its races do not show.

use std::collections::BTreeSet;

use super::footprint::LONGEST_ACCESS;
use crate::schedule::{StepKind, Trace};

/// A reason why reversing a trace's races may not reach every behaviour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Unseen {
    Clock,
    Timeouts,
    Outside,
    Length,
    Threads,
    LongAccess,
    Tearing,
}

impl Unseen {
    /// Those that a trace shows by itself.
    pub(super) fn in_trace(trace: &Trace) -> BTreeSet<Unseen> {
        let mut gaps = BTreeSet::new();
        for step in &trace.steps {
            match step.kind {
                StepKind::Clock => gaps.insert(Unseen::Clock),
                StepKind::Timeout => gaps.insert(Unseen::Timeouts),
                _ => step.size > LONGEST_ACCESS && gaps.insert(Unseen::LongAccess),
            };
        }
        let has_long_buffer = trace.buffers.iter().any(|buffer| buffer.size > LONGEST_ACCESS);
        gaps.extend(has_long_buffer.then_some(Unseen::LongAccess));
        gaps.extend(trace.edges.iter().any(|edge| edge.timed).then_some(Unseen::Timeouts));
        gaps.extend((!trace.whole).then_some(Unseen::Length));
        let uses_time = gaps.contains(&Unseen::Clock) || gaps.contains(&Unseen::Timeouts);
        gaps.extend((trace.open_ended && !uses_time).then_some(Unseen::Outside));
        gaps
    }

    /// Whether random schedules could find what it hides, so that a search should go on.
    pub fn hides_schedules(self) -> bool {
        self != Unseen::Tearing
    }

    /// As a clause that a user can read.
    pub fn in_words(self) -> &'static str {
        match self {
            Unseen::Clock => "the program reads the clock",
            Unseen::Timeouts => "the program sleeps or waits with a timeout",
            Unseen::Outside => "signals, timers or other processes take part",
            Unseen::Length => "an execution is too long to analyse to its end",
            Unseen::Threads => "an execution has too many threads to analyse",
            Unseen::LongAccess => "only the first megabyte of a larger copy is checked for races",
            Unseen::Tearing => {
                "threads race on memory that is copied or scanned in bulk, which can tear in more \
                 places than were tried"
            }
        }
    }
}
