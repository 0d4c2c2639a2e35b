//! Finds what a trace's races leave out.

use std::collections::BTreeSet;

use super::footprint::LONGEST_ACCESS;
use crate::schedule::{StepKind, Trace, Unseen};

/// What the engine noted, and what the steps show by themselves.
pub(super) fn unseen_in(trace: &Trace) -> BTreeSet<Unseen> {
    let mut gaps = trace.unseen.clone();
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
    gaps
}
