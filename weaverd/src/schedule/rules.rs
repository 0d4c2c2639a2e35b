//! What an execution checks, and what may be varied in it.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::ValueEnum;

/// Long enough for a 10 ms timeout to race with its waker, and too short for a watchdog.
const DEFAULT_STALL: Duration = Duration::from_millis(50);

/// Something that is on unless `--without` names it. Tokens store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
pub enum Check {
    /// Data races
    Races = 0,
    /// Stale loads and reordered stores
    WeakMemory = 1,
    /// Spurious wake-ups and failures of compare_exchange_weak
    Spurious = 2,
    /// Other orders of async tasks and of select! branches
    TaskOrder = 3,
    /// Other random bytes
    RandomBytes = 4,
}

/// Something that is off unless `--faults` names it. Tokens store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
pub enum Fault {
    /// Short reads and writes on streams
    ShortIo = 0,
    /// EINTR, where a signal could cause it
    Interrupt = 1,
    /// EIO from files
    IoError = 2,
    /// ENOSPC from files
    NoSpace = 3,
    /// SIGKILL of a child process
    Kill = 4,
}

/// The options that change what a schedule means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rules {
    /// The checks that are left out.
    pub without: BTreeSet<Check>,
    /// The faults that may be injected.
    pub faults: BTreeSet<Fault>,
    /// How long runnable work may be held up in one execution.
    pub stall: Duration,
}

impl Default for Rules {
    fn default() -> Rules {
        Rules { without: BTreeSet::new(), faults: BTreeSet::new(), stall: DEFAULT_STALL }
    }
}

impl Rules {
    /// Nothing but thread switches, as breakpoints, sweeps and scripts need.
    pub fn sequential() -> Rules {
        Rules { without: Check::value_variants().iter().copied().collect(), ..Rules::default() }
    }

    /// Whether a check is on.
    pub fn has(&self, check: Check) -> bool {
        !self.without.contains(&check)
    }
}
