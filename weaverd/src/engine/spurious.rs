//! Spurious wake-ups, at the calls whose documentation allows them.
//!
//! The call returns at once. For a condition variable that is the same as unlocking, waking and
//! locking again with no other thread in between.

use super::Machine;
use crate::schedule::{Check, ChoiceKind, ThreadId};
use crate::translate::Site;

impl Machine {
    /// Decides whether the wait that a thread is about to start ends for nothing.
    pub(super) fn wait_begins(&mut self, id: ThreadId, site: &Site) {
        let mut position = self.translator.position(site);
        if self.rules.has(Check::Spurious) && self.context(id).pace.muted == 0 {
            let choice = self.choose(id, ChoiceKind::SpuriousWake, 2);
            if choice.alternative == 1 {
                position = self.translator.early_return(site);
                self.remark(
                    choice,
                    "returns from a wait that nothing ended",
                    "The documentation of condition variables and of `park` allows that, so a wait needs a loop.",
                );
            }
        }
        self.place(id, site.pc, position);
    }
}
