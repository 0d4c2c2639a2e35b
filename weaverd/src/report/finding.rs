//! A failure, explained: plain data that every form of report is made from.

use std::collections::BTreeSet;

use super::Sources;
use crate::debuginfo::{Frame, Location};
use crate::schedule::ChoiceKind;

/// A kind of failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// A Rust program or test died of a panic.
    #[default]
    Panic,
    /// The program exited with a failing status.
    Exit,
    /// A signal killed it.
    Signal,
    /// Every thread was blocked.
    Deadlock,
    /// Threads spun for ever under a fair schedule.
    Livelock,
    /// It touched freed memory.
    UseAfterFree,
    /// It freed a block twice.
    DoubleFree,
    /// Two threads touched the same memory, one of them writing, with nothing to order them.
    DataRace,
    /// No sequential order of a structure's calls explains their results.
    NotLinearizable,
    /// A call that must not block waited for a suspended thread.
    Blocking,
    /// A sweep or a script never came to a place where it was to stop.
    Unreached,
    /// A run of a sweep took more virtual time than it was given.
    Timeout,
}

impl Verdict {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Panic => "panic",
            Verdict::Exit => "exit",
            Verdict::Signal => "signal",
            Verdict::Deadlock => "deadlock",
            Verdict::Livelock => "livelock",
            Verdict::UseAfterFree => "use-after-free",
            Verdict::DoubleFree => "double-free",
            Verdict::DataRace => "data-race",
            Verdict::NotLinearizable => "not-linearizable",
            Verdict::Blocking => "blocking",
            Verdict::Unreached => "unreached",
            Verdict::Timeout => "timeout",
        }
    }
}

/// Something besides thread switches that a failure takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Runnable threads are held up while time passes.
    Stall,
    /// An unusual choice of this kind.
    Choice(ChoiceKind),
}

impl Need {
    /// Its name in the JSON record, which is that of the option that governs it.
    pub fn name(self) -> &'static str {
        use ChoiceKind::*;
        match self {
            Need::Stall => "stall",
            Need::Choice(WeakMemory) => "weak-memory",
            Need::Choice(FailedExchange | SpuriousWake) => "spurious",
            Need::Choice(Poll | Branch) => "task-order",
            Need::Choice(RandomBytes) => "random-bytes",
            Need::Choice(AddressReuse) => "address-reuse",
            Need::Choice(ShortIo) => "short-io",
            Need::Choice(Interrupt) => "interrupt",
            Need::Choice(IoError) => "io-error",
            Need::Choice(NoSpace) => "no-space",
            Need::Choice(Kill) => "kill",
        }
    }

    /// What it is, as it follows `it takes`.
    pub fn phrase(self) -> &'static str {
        use ChoiceKind::*;
        match self {
            Need::Stall => "a stall",
            Need::Choice(WeakMemory) => "a weak memory ordering",
            Need::Choice(FailedExchange) => "a spurious failure of a weak exchange",
            Need::Choice(SpuriousWake) => "a spurious wake-up",
            Need::Choice(Poll) => "another order of tasks",
            Need::Choice(Branch) => "another branch of a select",
            Need::Choice(RandomBytes) => "other random bytes",
            Need::Choice(AddressReuse) => "the reuse of a freed address",
            Need::Choice(ShortIo) => "a short read or write",
            Need::Choice(Interrupt) => "an interrupted call",
            Need::Choice(IoError) => "an I/O error",
            Need::Choice(NoSpace) => "a full disk",
            Need::Choice(Kill) => "a killed process",
        }
    }
}

/// One failure.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    /// Its kind.
    pub verdict: Verdict,
    /// What went wrong: the panic message, the signal, the exit status.
    pub message: Option<String>,
    /// Where it went wrong.
    pub location: Option<Location>,
    /// The sentence that names the decisive pair.
    pub cause: Option<String>,
    /// The line that the cause is about.
    pub cause_location: Option<Location>,
    /// More of the explanation: a cycle of waits, a stall, an early timeout.
    pub facts: Vec<String>,
    /// What it takes besides thread switches.
    pub needs: BTreeSet<Need>,
    /// The token that runs it again.
    pub replay: Option<String>,
    /// Preemptions in the reported schedule.
    pub preemptions: usize,
    /// Shell commands that replay it.
    pub commands: Vec<String>,
    /// The source of a test that repeats it, if Weaver made up the scenario.
    pub test: Option<String>,
    /// What each thread is called, by its number.
    pub threads: Vec<String>,
    /// What happened, in order.
    pub events: Vec<Event>,
    /// Blocked threads, the two ends of a use after free, or a crash.
    pub stacks: Vec<Stack>,
    /// The text of the files that the frames point into.
    pub sources: Sources,
    /// What the failing execution printed.
    pub output: String,
    /// What the report lacks, and why.
    pub notes: Vec<String>,
}

impl Finding {
    /// A finding that says nothing but its kind.
    pub fn new(verdict: Verdict) -> Finding {
        Finding { verdict, ..Finding::default() }
    }

    /// Whether it takes only a stall, or an order of tasks or of hashes that nobody promised. Such
    /// a failure is more often a test's assumption than a bug in the code under test.
    pub fn needs_only_timing_or_order(&self) -> bool {
        use ChoiceKind::{Branch, Poll, RandomBytes};
        let is_mild =
            |need: &Need| matches!(need, Need::Stall | Need::Choice(Poll | Branch | RandomBytes));
        // A thread has to be switched out for a stall to hold it up.
        let switches = usize::from(self.needs.contains(&Need::Stall));
        matches!(self.verdict, Verdict::Panic | Verdict::Exit)
            && !self.needs.is_empty()
            && self.needs.iter().all(is_mild)
            && self.preemptions <= switches
    }

    /// What a thread is called.
    pub fn thread(&self, number: usize) -> &str {
        self.threads.get(number).map_or("?", String::as_str)
    }
}

/// One thing that a thread did.
#[derive(Clone, Debug)]
pub struct Event {
    /// Who did it.
    pub thread: usize,
    /// What sort of thing.
    pub kind: EventKind,
    /// Such as `write COUNTER 0 → 1`.
    pub text: String,
    /// The program's own frames, innermost first.
    pub frames: Vec<Frame>,
    /// Which of them to show: for a decisive step, the one that the cause names.
    pub focus: usize,
}

impl Event {
    /// The frame to show, and its callers.
    pub fn shown(&self) -> &[Frame] {
        &self.frames[self.focus..]
    }
}

/// A sort of event, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKind {
    /// A step that the cause names.
    Decisive,
    /// The panic, crash or bad access.
    Failure,
    /// The thread was stopped though it could have run.
    Preemption,
    /// Something other than a switch that is allowed but unusual, such as a spurious wake-up.
    Choice,
    /// A stall or a timeout.
    Time,
    /// Another step on the memory that the cause names.
    Related,
    /// The thread began to wait.
    Block,
    /// Any other shared step.
    Step,
    /// A stretch of steps that were not examined.
    Gap,
}

/// A stack with a caption.
#[derive(Clone, Debug)]
pub struct Stack {
    /// Whose it is.
    pub thread: usize,
    /// What the thread was doing, such as ``waits for lock `a`, held by main``.
    pub caption: String,
    /// The program's own frames, innermost first.
    pub frames: Vec<Frame>,
}
