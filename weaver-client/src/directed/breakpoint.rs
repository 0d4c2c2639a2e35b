//! Stops one thread at a position until the test lets it go.

use std::any::{Any, type_name};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, PoisonError};
use std::{fmt, thread};

use super::{Place, Status, ThreadRef, link};
use crate::CodePosition;
use crate::protocol::directed::{Command, Request, Response};

const WHAT: &str = "a breakpoint";

/// Stops a thread at a position, once. It needs [`direct`](crate::direct), a sweep or a script.
///
/// Until it is given a thread, it applies to every thread but the one that made it. Dropping it
/// lets a stopped thread go on.
#[must_use = "a breakpoint is removed when it is dropped"]
pub struct Breakpoint {
    id: u32,
    handler: Option<&'static Handler>,
}

/// It is leaked, since a thread may be on its way into it when the breakpoint is dropped.
struct Handler {
    breakpoint: u32,
    state: Mutex<Handling>,
}

enum Handling {
    Ready(Box<dyn FnMut(&Place) -> Hit + Send>),
    Panicked(Box<dyn Any + Send>),
    Removed,
}

impl Handler {
    /// The driver makes a thread call this from the instruction that it is stopped at.
    extern "C" fn call(&self) {
        let send = |command| link::request(WHAT, &Request::Breakpoint(self.breakpoint, command));
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let (Handling::Ready(decide), Response::Place(place)) = (&mut *state, send(Command::Hit))
        {
            match panic::catch_unwind(AssertUnwindSafe(|| decide(&place))) {
                Ok(Hit::Stop) => drop(send(Command::Confirm)),
                Ok(Hit::Continue) => {}
                Err(payload) => *state = Handling::Panicked(payload),
            }
        }
    }
}

/// What a breakpoint's handler decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hit {
    /// The thread stops, as it would with no handler.
    Stop,
    /// The thread goes on, and the handler is asked again at the next hit.
    Continue,
}

/// Why no thread can come to a breakpoint any more. It displays with where each thread is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreachable(String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreachable {}

/// Something at which a sweep or a script can stop a thread: a [`Breakpoint`], a
/// [`Checkpoint`](super::Checkpoint), or one of the kinds built on that.
pub trait Stop {
    /// The number by which the driver knows it.
    #[doc(hidden)]
    fn hand_over(&self) -> u32;
}

impl Stop for Breakpoint {
    fn hand_over(&self) -> u32 {
        self.id
    }
}

impl Breakpoint {
    /// A breakpoint at one position. The test fails at once if that has no code.
    #[track_caller]
    pub fn at(position: impl Into<CodePosition>) -> Breakpoint {
        Breakpoint::at_any([position.into()])
    }

    /// A breakpoint at whichever of several positions a thread comes to first.
    #[track_caller]
    pub fn at_any(positions: impl IntoIterator<Item: Into<CodePosition>>) -> Breakpoint {
        let positions: Vec<_> = positions.into_iter().map(Into::into).collect();
        assert!(!positions.is_empty(), "a breakpoint needs at least one position");
        Breakpoint { id: link::number(WHAT, &Request::Create(positions)) as u32, handler: None }
    }

    /// Counts only the calls whose `self` is `object`, which must not move afterwards.
    #[track_caller]
    pub fn on<T: ?Sized>(self, object: &T) -> Self {
        self.with(Command::Object {
            address: std::ptr::from_ref(object).addr() as u64,
            alignment: align_of_val(object) as u64,
            type_name: type_name::<T>().into(),
        })
    }

    /// Counts only one thread's hits.
    #[track_caller]
    pub fn thread(self, thread: &impl ThreadRef) -> Self {
        self.with(Command::Thread(thread.number()))
    }

    /// Counts only the hits of threads with this name, which need not have been spawned yet.
    #[track_caller]
    pub fn thread_named(self, name: &str) -> Self {
        self.with(Command::ThreadNamed(name.into()))
    }

    /// Stops at the `hit`th hit, counted from 1, and not at the first.
    ///
    /// # Panics
    /// If `hit` is 0, or the breakpoint has already stopped a thread.
    #[track_caller]
    pub fn nth(self, hit: u64) -> Self {
        self.with(Command::Nth(hit))
    }

    /// Has `handler` decide whether each hit stops the thread.
    ///
    /// It runs on the thread that hit. If it panics, that thread goes on, and the panic is repeated
    /// when the breakpoint is dropped.
    #[track_caller]
    pub fn handler(mut self, handler: impl FnMut(&Place) -> Hit + Send + 'static) -> Self {
        assert!(self.handler.is_none(), "this breakpoint has a handler already");
        let state = Mutex::new(Handling::Ready(Box::new(handler)));
        let handler: &Handler = Box::leak(Box::new(Handler { breakpoint: self.id, state }));
        self.handler = Some(handler);
        self.with(Command::Handler {
            function: (Handler::call as *const ()).expose_provenance() as u64,
            argument: std::ptr::from_ref(handler).expose_provenance() as u64,
        })
    }

    /// Ignores hits, and does not count them, until [`enable`](Self::enable).
    pub fn disable(&self) {
        self.command(Command::Enable(false));
    }

    /// Undoes [`disable`](Self::disable).
    pub fn enable(&self) {
        self.command(Command::Enable(true));
    }

    /// Makes it ready for use on `thread`: enabled, with no hits, and due to stop at the first.
    ///
    /// # Panics
    /// If a thread is stopped there.
    #[track_caller]
    pub fn rebind(&self, thread: &impl ThreadRef) {
        self.command(Command::Rebind(thread.number()));
    }

    /// How many hits it has counted.
    pub fn hits(&self) -> u64 {
        link::number(WHAT, &Request::Breakpoint(self.id, Command::Hits))
    }

    /// Where its thread is stopped, if one is.
    pub fn place(&self) -> Option<Place> {
        match self.command(Command::Place) {
            Response::Place(place) => Some(place),
            _ => None,
        }
    }

    /// Whether it holds a thread now.
    pub fn is_holding(&self) -> bool {
        self.place().is_some()
    }

    /// Lets the other threads run until one is stopped here.
    ///
    /// # Panics
    /// As soon as that can no longer happen, saying where each thread is.
    #[track_caller]
    pub fn wait(&self) -> Place {
        match self.try_wait() {
            Ok(place) => place,
            Err(reason) => panic!("{reason}"),
        }
    }

    /// As [`wait`](Self::wait), but returns the failure.
    pub fn try_wait(&self) -> Result<Place, Unreachable> {
        match link::request(WHAT, &Request::Breakpoint(self.id, Command::Wait)) {
            Response::Place(place) => Ok(place),
            Response::Refused(reason) => Err(Unreachable(reason)),
            other => unreachable!("a wait was answered by {other:?}"),
        }
    }

    /// Lets the stopped thread go on when the caller next waits.
    ///
    /// # Panics
    /// If no thread is stopped here.
    #[track_caller]
    pub fn resume(&self) {
        self.command(Command::Resume);
    }

    /// Resumes, and waits for `next`.
    #[track_caller]
    pub fn resume_until(&self, next: &Breakpoint) -> Place {
        self.resume();
        next.wait()
    }

    /// Runs the stopped thread to the next line of its function, or of a caller.
    ///
    /// On [`Status::Stopped`], [`place`](Self::place) says where it is, unless another breakpoint
    /// stopped it first. On [`Status::Blocked`] it will stop at that line once it is free, and
    /// another `step` waits for that.
    #[track_caller]
    pub fn step(&self) -> Status {
        self.step_with(false)
    }

    /// As [`step`](Self::step), but stops in callees too, if they are the project's own code.
    #[track_caller]
    pub fn step_into(&self) -> Status {
        self.step_with(true)
    }

    #[track_caller]
    fn step_with(&self, into_calls: bool) -> Status {
        match self.command(Command::Step { into_calls }) {
            Response::Status(status) => status,
            other => unreachable!("a step was answered by {other:?}"),
        }
    }

    #[track_caller]
    fn with(self, command: Command) -> Self {
        self.command(command);
        self
    }

    #[track_caller]
    fn command(&self, command: Command) -> Response {
        link::demand(WHAT, &Request::Breakpoint(self.id, command))
    }
}

impl fmt::Debug for Breakpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Breakpoint").field(&self.id).finish()
    }
}

impl Drop for Breakpoint {
    fn drop(&mut self) {
        link::request(WHAT, &Request::Breakpoint(self.id, Command::Remove));
        let Some(handler) = self.handler else { return };
        let mut state = handler.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Handling::Panicked(payload) = std::mem::replace(&mut *state, Handling::Removed)
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}
