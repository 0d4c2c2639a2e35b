//! How far each kind of choice is searched, and which step a choice belongs to.

use std::collections::BTreeSet;

use crate::schedule::{Choice, ChoiceKind, ChoicePoint, Step};

/// A point with more alternatives than this has only its first ones tried.
pub(super) const MOST_ALTERNATIVES: u32 = 256;

/// Kinds of choice that could go on for ever, and how many of them together a proof covers.
struct Bound {
    kinds: &'static [(ChoiceKind, &'static str)],
    most: usize,
    in_words: &'static str,
}

const BOUNDS: [Bound; 2] = [
    Bound {
        kinds: &[
            (ChoiceKind::SpuriousWake, "spurious wake-up"),
            (ChoiceKind::FailedExchange, "spurious failure of compare_exchange_weak"),
            (ChoiceKind::AddressReuse, "reused address"),
        ],
        most: 1,
        in_words: "one",
    },
    Bound {
        kinds: &[
            (ChoiceKind::ShortIo, "faults"),
            (ChoiceKind::Interrupt, "faults"),
            (ChoiceKind::IoError, "faults"),
            (ChoiceKind::NoSpace, "faults"),
            (ChoiceKind::Kill, "faults"),
        ],
        most: 2,
        in_words: "two",
    },
];

impl Bound {
    fn covers(&self, kind: ChoiceKind) -> bool {
        self.kinds.iter().any(|(covered, _)| *covered == kind)
    }
}

/// Whether a proof covers only a few unusual choices of this kind.
pub(super) fn is_bounded(kind: ChoiceKind) -> bool {
    BOUNDS.iter().any(|bound| bound.covers(kind))
}

/// Whether a proof must cover an execution that makes these choices.
pub(super) fn within_bounds(choices: &[Choice]) -> bool {
    BOUNDS.iter().all(|bound| {
        let counts = |choice: &&Choice| choice.alternative != 0 && bound.covers(choice.kind);
        choices.iter().filter(counts).count() <= bound.most
    })
}

/// The bounds that apply to a program with these kinds of choice point, in words.
pub fn bounds_in_words(kinds: &BTreeSet<ChoiceKind>) -> Vec<String> {
    let describe = |bound: &Bound| {
        let seen = bound.kinds.iter().filter(|(kind, _)| kinds.contains(kind));
        let mut names: Vec<&str> = seen.map(|(_, name)| *name).collect();
        names.dedup();
        (!names.is_empty()).then(|| format!("at most {} {}", bound.in_words, names.join(" or ")))
    };
    BOUNDS.iter().filter_map(describe).collect()
}

/// The index of the step that a choice is part of: the access that it decides, or else the step
/// that its thread has just taken, such as a system call. `None` if that step was not logged.
pub(super) fn owner(point: &ChoicePoint, steps: &[Step]) -> Option<usize> {
    let (next, thread) = (point.step as usize, point.taken.thread);
    let (before, after) = steps.split_at_checked(next)?;
    let is_own = |step: &Step| step.thread == thread;
    if !point.taken.kind.is_at_atomic() && before.last().is_some_and(is_own) {
        return Some(next - 1);
    }
    let later = after.iter().position(is_own).map(|offset| next + offset);
    later.or_else(|| before.iter().rposition(is_own))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::ThreadId;

    #[test]
    fn spurious_events_share_one_bound_and_stale_loads_have_none() {
        use ChoiceKind::*;
        let of = |kind| Choice { thread: ThreadId(0), kind, ordinal: 0, alternative: 1 };
        assert!(within_bounds(&[WeakMemory, WeakMemory, SpuriousWake, Kill, IoError].map(of)));
        assert!(!within_bounds(&[SpuriousWake, AddressReuse].map(of)));
        assert_eq!(
            bounds_in_words(&[Poll, SpuriousWake, Kill, ShortIo].into()),
            ["at most one spurious wake-up", "at most two faults"]
        );
    }
}
