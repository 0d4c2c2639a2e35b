//! How the rest of the engine reaches a choice point, explains a choice, or admits a gap.

use std::hash::BuildHasher;

use super::Machine;
use super::machine::Phase;
use crate::schedule::{Choice, ChoiceKind, ChoicePoint, Gap, Remark, Rules, ThreadId};

impl Machine {
    /// What this execution checks, and what may be varied in it.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Chooses among `alternatives` for a stopped thread. Before the search starts it is always 0.
    pub(crate) fn choose(
        &mut self,
        thread: ThreadId,
        kind: ChoiceKind,
        alternatives: u32,
    ) -> Choice {
        if self.state.phase != Phase::Searching {
            return Choice { thread, kind, ordinal: 0, alternative: 0 };
        }
        let taken = self.recorder.chooser.next(thread, kind, alternatives);
        if alternatives > 1 {
            let stopped = self.context(thread);
            let context =
                rustc_hash::FxBuildHasher.hash_one((stopped.registers.rip, stopped.pace.callers));
            let step = self.recorder.steps as u32;
            self.recorder.trace.choice_points.push(ChoicePoint {
                taken,
                alternatives,
                step,
                context,
            });
        }
        taken
    }

    /// Says what an unusual choice did, and who allows it: see [`Remark`].
    pub(crate) fn remark(
        &mut self,
        choice: Choice,
        event: impl Into<String>,
        reason: impl Into<String>,
    ) {
        let (step, event, reason) = (self.recorder.steps as u32, event.into(), reason.into());
        self.recorder.trace.remarks.push(Remark { choice, step, event, reason, other_step: None });
    }

    /// Admits that something was not seen or not varied. One from set-up holds for every execution.
    pub(crate) fn note_gap(&mut self, gap: impl Into<Gap>) {
        self.state.gaps.insert(gap.into());
    }
}
