//! The earlier accesses to a line of memory that a later one can conflict with.

use super::footprint::{Mode, Touch};
use crate::schedule::{Step, StepKind, ThreadId};

/// How many kinds of earlier access to a line are paired with each later one.
const MOST_KINDS: usize = 24;
/// After this many identical looks at unchanged memory, a loop is probably waiting.
const LOOKS_BEFORE_WAITING: u32 = 8;

/// An earlier access to a line.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub step: u32,
    pub thread: ThreadId,
    bytes: u64,
    mode: Mode,
    /// Identifies its code.
    context: u64,
    /// The first of the run of identical accesses that this one ends, and how long the run is.
    pub first_look: u32,
    pub looks: u32,
}

impl Access {
    pub fn seems_to_wait(&self) -> bool {
        self.looks > LOOKS_BEFORE_WAITING
    }

    pub fn repeats(&self, earlier: &Access) -> bool {
        (self.context, self.thread, self.bytes) == (earlier.context, earlier.thread, earlier.bytes)
    }

    pub fn conflicts_with(&self, other: &Access) -> bool {
        let commutes = match self.mode {
            Mode::Write => false,
            Mode::Read => other.mode == Mode::Read,
            counting => (other.mode, other.bytes) == (counting, self.bytes),
        };
        self.bytes & other.bytes != 0 && !commutes
    }
}

/// The first and latest accesses to some bytes of a line from one context.
pub(super) struct Kind {
    pub first: Access,
    pub latest: Access,
}

#[derive(Default)]
pub(super) struct Line {
    /// The accesses that no write has covered since.
    pub frontier: Vec<Access>,
    pub kinds: Vec<Kind>,
}

impl Line {
    /// Describes a touch of this line by `step`.
    pub fn access(&self, step: &Step, touch: &Touch) -> Access {
        let Touch { step: index, bytes, mode, .. } = *touch;
        let (thread, context) = (step.thread, step.context());
        let fresh =
            Access { step: index, thread, bytes, mode, context, first_look: index, looks: 1 };
        // Repeated additions and stores are work.
        let is_look = step.kind == StepKind::Read || step.kind == StepKind::Atomic && !step.adds;
        match self.frontier.iter().find(|earlier| is_look && fresh.repeats(earlier)) {
            Some(earlier) => {
                Access { first_look: earlier.first_look, looks: earlier.looks + 1, ..fresh }
            }
            None => fresh,
        }
    }

    pub fn add(&mut self, access: Access) {
        self.frontier.retain_mut(|earlier| {
            let supersedes = (earlier.thread, earlier.mode) == (access.thread, access.mode)
                && (access.mode == Mode::Read || earlier.bytes == access.bytes);
            if access.mode == Mode::Write || supersedes {
                earlier.bytes &= !access.bytes;
            }
            earlier.bytes != 0
        });
        self.frontier.push(access);
        let is_alike = |kind: &&mut Kind| {
            (kind.first.context, kind.first.bytes) == (access.context, access.bytes)
        };
        if let Some(kind) = self.kinds.iter_mut().find(is_alike) {
            kind.latest = access;
            return;
        }
        if self.kinds.len() == MOST_KINDS {
            let stalest = (0..MOST_KINDS).min_by_key(|kind| self.kinds[*kind].latest.step);
            self.kinds.swap_remove(stalest.unwrap_or(0));
        }
        self.kinds.push(Kind { first: access, latest: access });
    }
}
