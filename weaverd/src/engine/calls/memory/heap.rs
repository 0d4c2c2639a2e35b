//! The choice of whether a thread's `malloc` hands out again the blocks that it has just freed.
//!
//! Quarantine finds use after free but hides ABA, so both are tried. The allocator runs without
//! stops, so each thread chooses once, as it enters the search. Afterwards the choice point is
//! withdrawn unless reuse could have fooled another thread, or it would double every search.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::Machine;
use crate::schedule::{ChoiceKind, Remark, Step, StepKind, ThreadId};

/// How many shared words are read, to see whether they hold only counts.
const MOST_WORDS: usize = 8;

impl Machine {
    pub(in crate::engine) fn choose_address_reuse(&mut self, thread: ThreadId) {
        let choice = self.choose(thread, ChoiceKind::AddressReuse, 2);
        self.context_mut(thread).attributes.reuses_blocks = choice.alternative != 0;
    }

    /// Ends an execution: explains reuse where it happened, and withdraws it where it cannot matter.
    pub(in crate::engine) fn review_address_reuse(&mut self) {
        let mut points = std::mem::take(&mut self.recorder.trace.choice_points);
        points.retain(|point| {
            let choice = point.taken;
            if choice.kind != ChoiceKind::AddressReuse {
                return true;
            }
            let could_reuse = self.context(choice.thread).attributes.could_reuse;
            if choice.alternative != 0 && could_reuse {
                let remarks = &mut self.recorder.trace.remarks;
                let remark = Remark {
                    choice,
                    step: point.step,
                    other_step: None,
                    event: "gets from malloc the addresses that it has just freed".into(),
                    reason: "An allocator may hand out a freed block again at once, and glibc's \
                             does. Two pointers can then be equal and yet name different objects."
                        .into(),
                };
                remarks.insert(remarks.partition_point(|other| other.step < point.step), remark);
            }
            choice.alternative != 0 || could_reuse && self.publishes_pointers(choice.thread)
        });
        self.recorder.trace.choice_points = points;
    }

    /// Whether a thread has stored what may be a pointer in a word that another looks at twice.
    fn publishes_pointers(&self, thread: ThreadId) -> bool {
        let words = || self.steps().iter().filter(|step| matches!(step.size, 8 | 16) && !step.adds);
        let stored = words().filter(|step| step.thread == thread && step.writes());
        let mut last_looker: FxHashMap<_, _> = stored.map(|step| (step.address, thread)).collect();
        let looks = |step: &&Step| {
            step.thread != thread && matches!(step.kind, StepKind::Read | StepKind::Atomic)
        };
        let mut looked_again = FxHashSet::default();
        words().filter(looks).any(|step| {
            let Some(looker) = last_looker.get_mut(&step.address) else { return false };
            // No block has an address that fits in 32 bits.
            let is_count = |[value]: [u64; 1]| value != 0 && i32::try_from(value as i64).is_ok();
            std::mem::replace(looker, step.thread) == step.thread
                && looked_again.insert(step.address)
                && (step.size == 16
                    || looked_again.len() > MOST_WORDS
                    || !self.process.read_words(step.address).is_ok_and(is_count))
        })
    }
}
