//! Groups the steps of each operation on one of std's channels, barriers and `Once`s.
//!
//! These are trusted to take effect all at once, so no thread need be stopped inside one. An
//! operation that sleeps, or that an execution did interrupt, counts as several.

use rustc_hash::FxHashSet;

use super::Role;
use super::operations::Operations;
use crate::schedule::{Step, StepKind};

impl Operations {
    pub(super) fn find_indivisible_operations(&mut self, steps: &[Step]) {
        // Two operations can come from one call in a loop. The second then repeats some step that
        // led up to the first shared step of that call's first operation.
        let (mut calls, mut entries) = (FxHashSet::default(), FxHashSet::default());
        let mut after_shared =
            vec![0; steps.iter().map(|s| s.thread.index() + 1).max().unwrap_or(0)];
        for index in 0..self.events.len() {
            let event = self.events[index];
            let (at, thread) = (event.step as usize, steps[event.step as usize].thread);
            let lead = &steps[std::mem::replace(&mut after_shared[thread.index()], at + 1)..=at];
            let Role::Operation(call) = event.role else { continue };
            let own = || lead.iter().filter(|step| step.thread == thread);
            let is_new_call = calls.insert((thread, call));
            if is_new_call {
                entries.extend(own().map(|step| (thread, call, step.context())));
            }
            let previous = index.checked_sub(1).map(|previous| self.events[previous]);
            let continued = previous.filter(|previous| {
                let goes_on = |step: &Step| {
                    step.thread == thread && !entries.contains(&(thread, call, step.context()))
                };
                let before = &steps[previous.step as usize];
                (previous.role, before.thread) == (event.role, thread)
                    && before.kind != StepKind::Wait
                    && !is_new_call
                    && lead.iter().all(goes_on)
            });
            match (continued, self.indivisible.last_mut()) {
                (Some(previous), Some(span)) => {
                    self.events[index].start = previous.start;
                    span.end = event.step + 1;
                }
                _ => self.indivisible.push(event.step..event.step + 1),
            }
        }
    }
}
