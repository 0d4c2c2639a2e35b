//! A failure, explained: plain data that every form of report is made from.

use super::Sources;
use crate::debuginfo::{Frame, Location};
use crate::replay::Token;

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
            Verdict::NotLinearizable => "not-linearizable",
            Verdict::Blocking => "blocking",
            Verdict::Unreached => "unreached",
            Verdict::Timeout => "timeout",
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
    /// How to run it again.
    pub token: Option<Token>,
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
