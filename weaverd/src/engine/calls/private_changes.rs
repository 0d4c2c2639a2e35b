//! What becomes of the changes that a subject's executions make to files.

use crate::engine::{Machine, Outcome, Result, Subject};
use crate::files::{Ending, Uncommitted};
use crate::schedule::{Choice, ChoiceKind, Schedule};

/// What the end of a search, or of a part of the program, means for the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// None: it was one of many that try a structure out.
    Discarded,
    /// The rest of the traced program sees its changes.
    SeenByProgram,
    /// The real files get its changes now.
    Real,
    /// The program pauses for its untraced copy, which must find all that it has done so far.
    SeenOutside,
}

impl Machine {
    pub(in crate::engine) fn end_execution_of_files(&mut self, outcome: &Outcome) -> Result<()> {
        let mut view = self.scratch.view.borrow_mut();
        let is_fault =
            |choice: &Choice| choice.kind >= ChoiceKind::ShortIo && choice.alternative != 0;
        let is_faulted = || self.recorder.trace.choices().iter().any(is_fault);
        let ending = match outcome {
            Outcome::Abandoned => Ending::Spoiled,
            Outcome::UseAfterFree { .. } => Ending::CutShort,
            _ if !self.rules.faults.is_empty() && is_faulted() => {
                if outcome.is_failure() {
                    Ending::CutShort
                } else {
                    Ending::Spoiled
                }
            }
            _ if outcome.is_failure() => Ending::Failed,
            _ => Ending::Passed,
        };
        view.end_execution(ending).map_err(crate::engine::Error::PrivateFiles)?;
        self.process.children.take_error()
    }
}

impl Subject {
    /// Ends a search's, or the program's, use of files. The changes that count are those of the
    /// `reported` schedule, or else of the first execution.
    pub fn settle_files(
        &mut self,
        reported: Option<&Schedule>,
        effect: Effect,
    ) -> Result<Option<Uncommitted>> {
        let view = self.machine.scratch.view.clone();
        // The explanation's last failing execution need not be the one that it reports.
        let reported = reported.filter(|schedule| !schedule.segments.is_empty());
        if let Some(schedule) = reported.filter(|_| effect != Effect::Discarded)
            && view.borrow().has_changes()
            && !crate::engine::interrupted()
        {
            view.borrow_mut().keep_next();
            self.replay(schedule)?;
        }
        let mut view = view.borrow_mut();
        Ok(match effect {
            Effect::Discarded => view.discard().err().map(Uncommitted::from),
            // Its set-up will run again, and must find the files that it found before.
            Effect::SeenByProgram if self.machine.scratch.set_up_repeats => {
                view.carry(self.results.len()).err().map(Uncommitted::from)
            }
            Effect::SeenOutside => {
                // Its descriptors lead to copies that are about to go, so it must start over.
                self.spent |= view.has_changes();
                view.end_execution(Ending::Passed)
                    .map_err(Uncommitted::from)
                    .and_then(|()| view.commit())
                    .err()
            }
            Effect::SeenByProgram | Effect::Real => view.commit().err(),
        })
    }
}
