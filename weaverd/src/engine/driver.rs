//! What steers an execution, and what comes of one.

use super::{Error, Machine, Result};
use crate::schedule::{Detail, Grant, Schedule, Scheduler, ThreadId, Trace};

/// A driver's answer at a stop.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Run this thread.
    Run(Grant),
    /// Do as the default policy does. With no thread ready that is to let time pass, wait for the
    /// outside, or find a deadlock.
    Default,
    /// End the execution.
    End(Outcome),
}

/// Decides who runs.
pub trait Driver {
    /// Asked at every stop.
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer>;

    /// Takes a client's `Op::Direct`. The thread stays blocked until [`Machine::reply`].
    fn request(
        &mut self,
        _machine: &mut Machine,
        _thread: ThreadId,
        _value: u64,
        _payload: &[u8],
    ) -> Result<()> {
        Err(Error::Protocol("breakpoints and scripts cannot be used inside a search".into()))
    }

    /// Which steps to log. Only with all of them is [`Execution::schedule`] one to replay.
    fn detail(&self) -> Detail {
        Detail::Everything
    }
}

/// Drives an execution by a pure scheduler.
pub(crate) struct Scheduled<'a>(pub &'a mut dyn Scheduler);

impl Driver for Scheduled<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        Ok(self.0.choose(&machine.view()).map_or(Answer::Default, Answer::Run))
    }

    fn detail(&self) -> Detail {
        self.0.detail()
    }
}

/// How an execution ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The program exited with status 0, or the test's body finished.
    Pass,
    /// The test's body failed, as the client describes here.
    Failed(Vec<u8>),
    /// The program exited with this status.
    Exit(i32),
    /// A signal killed the program.
    Signal {
        /// Its number.
        signal: i32,
        /// The thread that took it.
        thread: ThreadId,
    },
    /// Every thread waits for another.
    Deadlock,
    /// Threads keep running under a fair schedule and get nowhere.
    Livelock,
    /// A thread touched a freed heap block.
    UseAfterFree {
        /// That thread.
        thread: ThreadId,
        /// What it touched.
        address: u64,
    },
    /// A thread freed a freed heap block.
    DoubleFree {
        /// That thread.
        thread: ThreadId,
        /// The block.
        address: u64,
    },
    /// It passed, but two of its accesses raced.
    DataRace(Box<crate::memory_model::DataRace>),
    /// Time ran out first. It neither passed nor failed.
    Abandoned,
}

impl Outcome {
    /// Whether it shows a bug.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Outcome::Pass | Outcome::Abandoned)
    }

    pub(super) fn of_exit(status: i32) -> Outcome {
        if status & 0xff == 0 { Outcome::Pass } else { Outcome::Exit(status & 0xff) }
    }
}

/// One execution.
#[derive(Clone, Debug)]
pub struct Execution {
    /// How it ended.
    pub outcome: Outcome,
    /// The schedule as it was run.
    pub schedule: Schedule,
    /// How often a thread that could have gone on was switched out.
    pub preemptions: usize,
    /// Its steps.
    pub trace: Trace,
    /// What it wrote to standard output and error. The middle of a flood is left out.
    pub output: Vec<u8>,
    /// What the client recorded with `Op::Observe`.
    pub observations: Vec<Vec<u8>>,
    /// The first step at which a replayed schedule did not apply.
    pub divergence: Option<usize>,
}
