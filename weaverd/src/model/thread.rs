//! One thread of the subject.

use std::rc::Rc;

use super::fairness::Progress;
use crate::schedule::ThreadId;

/// What a blocked thread waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A wake-up on a futex.
    Futex {
        /// The futex word.
        address: u64,
        /// The bits that a wake must share.
        bits: u32,
        /// The thread whose exit wakes it, if it is joining one.
        joining: Option<ThreadId>,
    },
    /// Its deadline.
    Sleep,
    /// One of these descriptors to have one of these `poll` events.
    Descriptors(Rc<[(i32, i16)]>),
    /// A child process to end, or a file lock to be free.
    Kernel,
    /// A child process to end, stop or continue.
    Child,
    /// The child that it made with `vfork` to execute a program or end.
    Vfork,
    /// Its process to be continued.
    Stopped,
    /// A signal: one in this set, or any that has a handler.
    Signal(u64),
    /// The start of a race.
    Gate,
    /// This many threads to reach the gate.
    Gathering(u64),
    /// This many racing threads to finish.
    Race(u64),
    /// Nothing: it has played its part in the race.
    Done,
    /// A reply from the execution's driver.
    Driver,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Runnable,
    Blocked(Wait),
    Exited,
}

#[derive(Clone, Default)]
pub struct Thread {
    pub process: super::processes::ProcessId,
    pub state: State,
    /// When its wait times out.
    pub deadline: Option<u64>,
    /// The wait that timed out, until the thread next runs.
    pub expired: Option<Wait>,
    pub name: Option<Rc<str>>,
    /// The name that it has from the thread that started it, until it gives itself one.
    pub inherited_name: Option<Rc<str>>,
    /// The thread that started it.
    pub parent: Option<ThreadId>,
    pub priority: Priority,
    /// The word to clear and wake when it exits.
    pub exit_word: u64,
    pub random_draws: u64,
    pub progress: Progress,
    /// The system call that it is blocked in and will make again.
    pub unfinished: Option<Unfinished>,
    /// The signal mask to go back to after a call that replaced it.
    pub saved_mask: Option<u64>,
    /// The signals that its unfinished `sigtimedwait` is for.
    pub awaited_signals: u64,
    /// Where an interrupted sleep says how long was left.
    pub remaining_at: u64,
    /// How long its latest sleep was meant to be.
    pub sleep_length: u64,
    /// Whether it has taken the step of the system call that it is about to make again.
    pub has_taken_step: bool,
    /// The payload of the latest reply to its client.
    pub reply: Rc<[u8]>,
}

/// What a thread has asked of the kernel's scheduler.
#[derive(Clone, Copy, Default)]
pub struct Priority {
    pub nice: i32,
    pub policy: i32,
    /// Its rank among real-time threads.
    pub level: u32,
}

/// What a system call remembers between attempts.
#[derive(Clone, Copy, Default)]
pub struct Unfinished {
    pub deadline: Option<u64>,
    /// Bytes transferred so far.
    pub done: u64,
    /// Whether a signal handler with `SA_RESTART` lets it go on.
    pub restartable: bool,
}

impl Thread {
    pub fn wait(&self) -> Option<&Wait> {
        match &self.state {
            State::Blocked(wait) => Some(wait),
            _ => None,
        }
    }
}
