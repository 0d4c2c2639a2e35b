//! What is known of a program's code beyond what its steps show.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sharing;
use crate::schedule::{Step, StepKind, ThreadId};

/// What a step is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Nothing that is known.
    #[default]
    Plain,
    /// The first attempt on a mutex, whose failure only leads to waiting.
    Lock,
    /// The same for a mutex that its owner may take again, just after a load of that owner.
    ReentrantLock,
    /// The same for the write side of std's `RwLock`.
    WriteLock,
    /// The same for its read side, just after a load of the lock's word.
    ReadLock,
    /// The waiting that follows a failed attempt on a mutex.
    LockWait,
    /// The same for an `RwLock`.
    RwLockWait,
    /// Adds a reference to a count.
    AddReference,
    /// Takes one away, and only asks whether it was the last.
    DropReference,
    /// An atomic addition whose result nothing looks at.
    Addition,
    /// An operation that std makes indivisible, such as a send, with a hash of the calls to it.
    Operation(u64),
}

impl Role {
    pub(super) fn acquires(self) -> bool {
        matches!(self, Role::Lock | Role::ReentrantLock | Role::WriteLock | Role::ReadLock)
    }

    pub(super) fn waits(self) -> bool {
        matches!(self, Role::LockWait | Role::RwLockWait)
    }
}

/// A reduction that holds only until some execution shows that the program can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The order of an `RwLock`'s readers, and whether a writer waits for them, does not matter.
    RwLocks,
    /// The order of additions does not matter. With weak memory it can decide what a load may see.
    Additions,
}

/// What executions have taught of a program's code.
#[derive(Default)]
pub struct Knowledge {
    /// The role of each context that has been looked at.
    pub roles: FxHashMap<u64, Role>,
    /// The reductions that the program has been seen to defeat.
    pub refuted: FxHashSet<Reduction>,
    /// Whether thread 0 is a test harness, which only takes the result from thread 1.
    pub has_harness: bool,
    /// Whether loads may be stale.
    pub has_weak_memory: bool,
}

impl Knowledge {
    pub(super) fn role(&self, step: &Step) -> Role {
        match self.roles.get(&step.context()).copied().unwrap_or_default() {
            Role::ReadLock | Role::WriteLock if !self.allows(Reduction::RwLocks) => Role::Plain,
            Role::Addition if !self.allows(Reduction::Additions) => Role::Plain,
            role => role,
        }
    }

    pub(super) fn allows(&self, reduction: Reduction) -> bool {
        !self.refuted.contains(&reduction)
    }

    /// Whether only the test harness's own business passes between these threads.
    pub(super) fn is_harness_pair(&self, a: ThreadId, b: ThreadId) -> bool {
        self.has_harness && a.0.max(b.0) <= 1
    }

    /// One step of each context whose role could matter and is not known, in order.
    pub fn unrecognised(&self, sharing: &Sharing) -> Vec<u32> {
        let steps = &sharing.trace.steps;
        let shared = || sharing.steps().map(|index| (index, &steps[index as usize]));
        let (mut first_users, mut words) = (FxHashMap::default(), FxHashSet::default());
        for (_, step) in shared().filter(|(_, step)| step.kind == StepKind::Atomic) {
            let first = *first_users.entry(step.address).or_insert(step.thread);
            if first != step.thread && !self.is_harness_pair(first, step.thread) {
                words.insert(step.address);
            }
        }
        let has_operations = shared().any(|(_, step)| {
            words.contains(&step.address) && matches!(self.role(step), Role::Operation(_))
        });
        let mut asked = FxHashSet::default();
        let matters = |(_, step): &(u32, &Step)| {
            (has_operations || words.contains(&step.address))
                && !self.roles.contains_key(&step.context())
                && asked.insert(step.context())
        };
        shared().filter(matters).map(|(index, _)| index).collect()
    }
}
