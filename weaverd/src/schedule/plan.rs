//! A schedule: who runs, for how many steps.

use std::time::Duration;

use super::{Choice, Rules};

/// A logical thread. The first is 0 and the rest are numbered as they are spawned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u16);

impl ThreadId {
    /// This thread's place in a table of threads.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One thread's uninterrupted run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// Who runs. Naming a thread in a timed wait makes its timeout fire.
    pub thread: ThreadId,
    /// How many steps it takes. It stops before the next one.
    pub steps: u64,
    /// Virtual time that passes first, while every thread is stalled.
    pub stall: Duration,
}

/// Everything that decides an execution. It holds no addresses.
///
/// After the last segment the default policy takes over: the running thread goes on until it
/// blocks, spins or exits, and then the next runnable thread in order runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// The seed of the subject's random bytes.
    pub seed: u64,
    /// How many fruitless waits make a livelock, if the search had to set a limit.
    pub patience: Option<u64>,
    /// The runs, in order.
    pub segments: Vec<Segment>,
    /// The choices of other kinds that are not the usual ones.
    pub choices: Vec<Choice>,
    /// What is checked, and what may be varied.
    pub rules: Rules,
}
