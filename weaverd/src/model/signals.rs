//! Signal dispositions and pending signals. The kernel never delivers a signal to the subject.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::schedule::ThreadId;

/// A kernel `sigaction`: handler, flags, restorer and mask.
pub type Action = [u64; 4];

const FIRST_REAL_TIME: i32 = 32;

/// What delivering a signal does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Death,
    Handler(Action),
}

#[derive(Clone)]
pub struct Pending {
    pub number: i32,
    /// `None` if any thread may take it.
    pub thread: Option<ThreadId>,
    pub info: [u8; 128],
}

#[derive(Clone, Default)]
pub struct Signals {
    pub actions: Rc<BTreeMap<i32, Action>>,
    pending: Vec<Pending>,
}

/// A signal's bit in a mask.
pub fn bit(number: i32) -> u64 {
    1 << ((number - 1) & 63)
}

impl Signals {
    pub fn action(&self, number: i32) -> Action {
        self.actions.get(&number).copied().unwrap_or_default()
    }

    pub fn set_action(&mut self, number: i32, action: Action) {
        Rc::make_mut(&mut self.actions).insert(number, action);
    }

    pub fn effect(&self, number: i32) -> Effect {
        use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        let harmless = [SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];
        match self.action(number) {
            [0, ..] if !harmless.contains(&number) => Effect::Death,
            [0 | 1, ..] => Effect::Nothing,
            action => Effect::Handler(action),
        }
    }

    /// Queues a signal. Only real-time ones queue twice.
    pub fn raise(&mut self, signal: Pending) {
        let same = |other: &Pending| (other.number, other.thread) == (signal.number, signal.thread);
        if signal.number >= FIRST_REAL_TIME || !self.pending.iter().any(same) {
            self.pending.push(signal);
        }
    }

    pub fn any_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    fn meant_for(&self, thread: ThreadId) -> impl Iterator<Item = (usize, &Pending)> {
        self.pending
            .iter()
            .enumerate()
            .filter(move |(_, signal)| signal.thread.is_none_or(|only| only == thread))
    }

    /// The set that is pending for `thread`.
    pub fn pending_set(&self, thread: ThreadId) -> u64 {
        self.meant_for(thread).fold(0, |set, (_, signal)| set | bit(signal.number))
    }

    /// The part of that set which no other thread may take.
    pub fn directed_set(&self, thread: ThreadId) -> u64 {
        let directed = self.pending.iter().filter(|signal| signal.thread == Some(thread));
        directed.fold(0, |set, signal| set | bit(signal.number))
    }

    /// Takes the lowest signal in `set` that is pending for `thread`.
    pub fn take(&mut self, thread: ThreadId, set: u64) -> Option<Pending> {
        let wanted = self.meant_for(thread).filter(|(_, signal)| bit(signal.number) & set != 0);
        let (index, _) = wanted.min_by_key(|(_, signal)| signal.number)?;
        Some(self.pending.remove(index))
    }
}
