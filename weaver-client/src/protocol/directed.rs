//! What a directed test and its driver say to each other.

use nanoserde::{DeJson, SerJson};

use crate::{CodePosition, Place, Status};

/// The payload of [`SearchKind::Directed`](super::SearchKind::Directed).
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Plan {
    /// One execution, which the test steers with requests.
    Free,
    /// One execution of scripts with these names.
    Scripts(Vec<String>),
    /// One execution for each stop.
    Sweep(SweepPlan),
    /// No execution, but an answer.
    Ask(Question),
}

/// Where a sweep stops its main thread.
#[derive(Clone, Debug, Default, SerJson, DeJson)]
pub struct SweepPlan {
    /// The code whose lines are stops, unless some are listed.
    pub scope: Option<Scope>,
    /// Types, modules and functions to leave out of the scope.
    pub except: Vec<String>,
    /// The listed positions.
    pub positions: Vec<CodePosition>,
    /// How many more stops each run supplies through [`Request::Stops`].
    pub supplied: usize,
    /// The first stop.
    pub start: Option<NthHit>,
    /// Whether each call's return is a stop too.
    pub split_lines: bool,
    /// Whether it is a failure for the secondary to block.
    pub must_not_block: bool,
    /// The virtual nanoseconds that a run may take.
    pub timeout: Option<u64>,
}

/// One of the times that a thread comes to a position.
#[derive(Clone, Debug, SerJson, DeJson)]
pub struct NthHit {
    /// Where.
    pub position: CodePosition,
    /// Counted from 1.
    pub hit: u64,
}

/// The code that a sweep covers.
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Scope {
    /// Every call of these functions.
    Functions(Vec<String>),
    /// The first call into these types.
    FirstCall(Vec<String>),
    /// Every call into these types.
    Types(Vec<String>),
}

/// Something that the debug info can answer.
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Question {
    /// Does this position resolve? Answered by an empty list.
    Check(CodePosition),
    /// The lines of a function, each as `file:line`.
    Lines(String),
    /// The functions of a type.
    Functions(String),
}

/// The `value` of an [`Op::Direct`](super::Op::Direct). All but the first are made in every run of
/// a sweep, so they are plain numbers that cost nothing to encode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// The payload is a [`Request`]. Returns the length of a [`Response`].
    Message,
    /// This role is set up. Returns [`Cue::PLAY`] or [`Cue::SKIP`] when it is its turn.
    Ready(u32),
    /// This role's set-up failed. Returns [`Cue::SKIP`], as it does for every other role.
    Unready(u32),
    /// The caller's role has ended. Returns when all have: [`Cue::PLAY`] if the run counts,
    /// [`Cue::SKIP`] if not, or the length of a text that says how this role failed.
    Ended,
    /// As [`Cue::Ended`], after a panic.
    Failed,
    /// The caller has come to the checkpoint that this breakpoint stands for.
    Arrived(u32),
}

impl Cue {
    /// Leave this part out.
    pub const SKIP: u64 = 0;
    /// Go on.
    pub const PLAY: u64 = 1;

    /// The number that stands for it.
    #[inline(always)]
    pub fn number(self) -> u64 {
        match self {
            Cue::Message => 0,
            Cue::Ready(role) => 1 | (role as u64) << 8,
            Cue::Unready(role) => 2 | (role as u64) << 8,
            Cue::Ended => 3,
            Cue::Failed => 5,
            Cue::Arrived(breakpoint) => 4 | (breakpoint as u64) << 8,
        }
    }

    /// The cue with this number.
    pub fn from_number(number: u64) -> Option<Cue> {
        let detail = (number >> 8) as u32;
        [
            Cue::Message,
            Cue::Ready(detail),
            Cue::Unready(detail),
            Cue::Ended,
            Cue::Failed,
            Cue::Arrived(detail),
        ]
        .into_iter()
        .find(|cue| cue.number() == number)
    }
}

/// A request from a thread of a directed execution.
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Request {
    /// Answered by [`Response::List`].
    Ask(Question),
    /// Makes a breakpoint at any of these positions.
    Create(Vec<CodePosition>),
    /// Makes a breakpoint with this name, whose hits come by [`Cue::Arrived`].
    Checkpoint(String),
    /// Acts on a breakpoint.
    Breakpoint(u32, Command),
    /// The number of the thread that was spawned last, which is to have this name.
    NewestThread(String),
    /// The number of the live thread with this `pthread_t`.
    FindThread(u64),
    /// Runs a thread until it finishes, blocks or is stopped.
    RunUntilIdle(u32),
    /// The same, but waits for other threads' sleeps however long they are.
    RunToEnd(u32),
    /// Describes where each thread is.
    Whereabouts,
    /// The breakpoints that complete a sweep's list of stops.
    Stops(Vec<u32>),
    /// Hands control to the script with this index.
    Release(usize),
    /// Starts a sweep or scripts inside this execution.
    Nest(Plan),
    /// Starts the next run of what was nested, unless the last one failed or was the last.
    NextRun {
        /// Whether the last run failed.
        failed: bool,
    },
}

/// What can be done with a breakpoint.
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Command {
    /// Counts only the hits whose `self` is this object.
    Object {
        /// Where the object is.
        address: u64,
        /// Its alignment, which says where it lies in an `Arc`.
        alignment: u64,
        /// Its type.
        type_name: String,
    },
    /// Counts only this thread's hits.
    Thread(u32),
    /// Counts only the hits of threads with this name.
    ThreadNamed(String),
    /// Stops at this hit.
    Nth(u64),
    /// Turns it on or off.
    Enable(bool),
    /// Makes it as new, for this thread.
    Rebind(u32),
    /// Has a thread that is due to stop call a handler first.
    Handler {
        /// The address of an `extern "C" fn(u64)`.
        function: u64,
        /// What to pass to it.
        argument: u64,
    },
    /// From a handler: answered by the [`Response::Place`] of the hit.
    Hit,
    /// From a handler: the thread is to stop when it returns.
    Confirm,
    /// Makes a hit hand control to the script with this index.
    ReleaseTo(usize),
    /// Waits until a thread is stopped there.
    Wait,
    /// Lets the stopped thread go on.
    Resume,
    /// Runs the stopped thread to its next line.
    Step {
        /// Whether the lines of callees count.
        into_calls: bool,
    },
    /// Answered by [`Response::Number`].
    Hits,
    /// Answered by [`Response::Place`] if a thread is stopped there.
    Place,
    /// Lets its thread go and removes it.
    Remove,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, SerJson, DeJson)]
pub enum Response {
    /// It is done, or there is nothing to give.
    Done,
    /// It cannot be done, for this reason.
    Refused(String),
    /// A count, or the number of a thread or breakpoint.
    Number(u64),
    /// Some names or lines of text.
    List(Vec<String>),
    /// Where a thread is stopped.
    Place(Place),
    /// How a thread came to rest.
    Status(Status),
    /// What was nested is over.
    Summary(Summary),
}

/// What the runs of a sweep or of scripts came to.
#[derive(Clone, Debug, Default, SerJson, DeJson)]
pub struct Summary {
    /// Where main was stopped in each run, or where each script was when it released another.
    pub stops: Vec<Place>,
    /// How many runs counted.
    pub runs: u64,
    /// The kind of failure, if the driver found one: `unreached`, `blocking` or `timeout`.
    pub fault: Option<String>,
    /// What a report should say of the runs.
    pub notes: Vec<String>,
}
