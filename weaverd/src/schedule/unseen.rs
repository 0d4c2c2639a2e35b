//! What can order an execution's steps in ways that its races do not show.

/// A reason why reversing a trace's races may not reach every behaviour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Unseen {
    Clock,
    Timeouts,
    Signals,
    Requeue,
    SharedMemory,
    Length,
    Threads,
    LongAccess,
    Tearing,
}

impl Unseen {
    /// Whether random schedules could find what it hides, so that a search should go on.
    pub fn hides_schedules(self) -> bool {
        self != Unseen::Tearing
    }

    /// As a clause that a user can read.
    pub fn in_words(self) -> &'static str {
        match self {
            Unseen::Clock => "the program reads the clock",
            Unseen::Timeouts => "the program sleeps, or waits with a timeout or a timer",
            Unseen::Signals => "the program takes a signal",
            Unseen::Requeue => "the program moves waiters from one futex to another",
            Unseen::SharedMemory => "processes share memory, in which a lock may not work for both",
            Unseen::Length => "an execution is too long to analyse to its end",
            Unseen::Threads => "an execution has too many threads to analyse",
            Unseen::LongAccess => "only the first megabyte of a larger copy is checked for races",
            Unseen::Tearing => {
                "threads race on memory that is copied or scanned in bulk, which can tear in more \
                 places than were tried"
            }
        }
    }
}
