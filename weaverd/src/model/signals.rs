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
        if self.effect(number) == Effect::Nothing {
            self.pending.retain(|signal| signal.number != number);
        }
    }

    /// Whether there is a handler for some signal that another process might send.
    pub fn has_handlers(&self) -> bool {
        let mut handled = self.actions.keys().filter(|number| !is_fault(**number));
        handled.any(|number| matches!(self.effect(*number), Effect::Handler(_)))
    }

    /// Drops what was pending for a thread that has ended.
    pub fn forget_thread(&mut self, thread: ThreadId) {
        self.pending.retain(|signal| signal.thread != Some(thread));
    }

    /// Each pending signal, and the thread that it was sent to, if any.
    pub fn pending(&self) -> impl Iterator<Item = (i32, Option<ThreadId>)> {
        self.pending.iter().map(|signal| (signal.number, signal.thread))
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

    /// Takes the first signal in `set` that is pending for `thread`.
    pub fn take(&mut self, thread: ThreadId, set: u64) -> Option<Pending> {
        self.take_where(|signal| {
            signal.thread.is_none_or(|only| only == thread) && bit(signal.number) & set != 0
        })
    }

    /// The signal passing `test` that the kernel would dequeue first: a thread's own before the
    /// process's, then those that faults raise, then the lowest.
    pub fn first_where(&self, test: impl Fn(&Pending) -> bool) -> Option<usize> {
        let wanted = self.pending.iter().enumerate().filter(|(_, signal)| test(signal));
        let rank = |it: &Pending| (it.thread.is_none(), !is_fault(it.number), it.number);
        wanted.min_by_key(|(_, signal)| rank(signal)).map(|(index, _)| index)
    }

    pub fn take_at(&mut self, index: usize) -> Pending {
        self.pending.remove(index)
    }

    fn take_where(&mut self, test: impl Fn(&Pending) -> bool) -> Option<Pending> {
        self.first_where(test).map(|index| self.take_at(index))
    }
}

/// Whether a signal is one that an instruction raises.
fn is_fault(number: i32) -> bool {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(number, SIGSEGV | SIGBUS | SIGILL | SIGTRAP | SIGFPE | SIGSYS)
}
