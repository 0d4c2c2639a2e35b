//! Stops a thread from inside a mock or a fake, with no `weaverd`.

use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::{Stop, ThreadRef, link};
use crate::protocol::directed::{Command, Cue, Request};

/// How long a wait may last when nothing can tell a slow thread from a stuck one.
const PATIENCE: Duration = Duration::from_secs(30);

/// A breakpoint that the code itself calls. Clones are handles on the same one.
///
/// It stops the first thread to call [`pass`](Self::pass), other than the one that made it.
#[derive(Clone, Debug)]
pub struct Checkpoint(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    name: String,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug)]
struct State {
    creator: ThreadId,
    thread: Option<ThreadId>,
    enabled: bool,
    nth: u64,
    hits: u64,
    phase: Phase,
    /// How many threads it has let go, so that one cannot miss its turn when it is used again.
    resumed: u64,
    patience: Duration,
    /// The breakpoint by which a sweep or a script has taken it over.
    driven: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Armed,
    Holding,
    /// No thread will stop, for this reason.
    Over(&'static str),
}

impl Checkpoint {
    /// A checkpoint that messages call `name`.
    pub fn new(name: impl Into<String>) -> Checkpoint {
        let state = Mutex::new(State {
            creator: thread::current().id(),
            thread: None,
            enabled: true,
            nth: 1,
            hits: 0,
            phase: Phase::Armed,
            resumed: 0,
            patience: PATIENCE,
            driven: None,
        });
        Checkpoint(Arc::new(Shared { name: name.into(), state, changed: Condvar::new() }))
    }

    /// Stops the calling thread here, if it is due to.
    ///
    /// # Panics
    /// If it is not resumed in time.
    pub fn pass(&self) {
        let mut state = self.lock();
        if let Some(breakpoint) = state.driven.filter(|_| state.enabled) {
            drop(state);
            link::cue(Cue::Arrived(breakpoint));
            return;
        }
        let caller = thread::current().id();
        let applies = state.thread.map_or(caller != state.creator, |thread| thread == caller);
        if !(applies && state.enabled && state.phase == Phase::Armed) {
            return;
        }
        state.hits += 1;
        if state.hits < state.nth {
            return;
        }
        state.phase = Phase::Holding;
        self.0.changed.notify_all();
        let turn = state.resumed;
        if self.wait_while(state, |state| state.resumed == turn).resumed == turn {
            panic!(
                "a thread was stopped at {} and never resumed.\nIf the test is stuck calling the \
                 same mock, give the blocking expectation `.times(1)` and add another after it.",
                self.0.name
            );
        }
    }

    /// Makes it ready for use on `thread` alone: enabled, with no hits, due to stop at the first.
    ///
    /// # Panics
    /// If a thread is stopped here.
    #[track_caller]
    pub fn rebind(&self, thread: &impl ThreadRef) {
        let id = thread.handle().id();
        let mut state = self.lock();
        assert!(state.phase != Phase::Holding, "{} holds a thread; resume it first", self.0.name);
        *state = State {
            thread: Some(id),
            enabled: true,
            nth: 1,
            hits: 0,
            phase: Phase::Armed,
            driven: None,
            ..*state
        };
        drop(state);
        let checkpoint = self.clone();
        thread.when_ended(Box::new(move || {
            let mut state = checkpoint.lock();
            if state.thread == Some(id) && state.phase == Phase::Armed {
                state.phase = Phase::Over("its thread has ended");
                checkpoint.0.changed.notify_all();
            }
        }));
    }

    /// Stops at the `hit`th hit, counted from 1, and not at the first.
    ///
    /// # Panics
    /// If `hit` is 0.
    #[track_caller]
    pub fn set_nth(&self, hit: u64) {
        assert!(hit > 0, "hits are counted from 1");
        self.lock().nth = hit;
    }

    /// Sets how long [`wait`](Self::wait) and a stopped thread last before they panic. It is 30 s
    /// at first. Under [`direct`](crate::direct) a deadlock is known exactly, and there is no limit.
    pub fn set_patience(&self, patience: Duration) {
        self.lock().patience = patience;
    }

    /// Ignores hits, and does not count them, until [`enable`](Self::enable).
    pub fn disable(&self) {
        self.lock().enabled = false;
    }

    /// Undoes [`disable`](Self::disable).
    pub fn enable(&self) {
        self.lock().enabled = true;
    }

    /// How many hits it has counted.
    pub fn hits(&self) -> u64 {
        self.lock().hits
    }

    /// Whether it holds a thread now.
    pub fn is_holding(&self) -> bool {
        self.lock().phase == Phase::Holding
    }

    /// Waits until a thread is stopped here.
    ///
    /// # Panics
    /// If its thread ends first, or none comes in time.
    #[track_caller]
    pub fn wait(&self) {
        let phase = self.wait_while(self.lock(), |state| state.phase == Phase::Armed).phase;
        match phase {
            Phase::Holding => {}
            Phase::Armed => panic!("no thread came to {} in time", self.0.name),
            Phase::Over(reason) => panic!("no thread can stop at {}: {reason}", self.0.name),
        }
    }

    /// Lets the stopped thread go on.
    ///
    /// # Panics
    /// If no thread is stopped here.
    #[track_caller]
    pub fn resume(&self) {
        let mut state = self.lock();
        assert!(state.phase == Phase::Holding, "no thread is stopped at {}", self.0.name);
        state.phase = Phase::Over("it has been used; `rebind` makes it ready again");
        state.resumed += 1;
        self.0.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        waits: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        // A driver lets timeouts elapse whenever it asks whether a thread is blocked.
        if link::is_directed() {
            return self.0.changed.wait_while(state, waits).unwrap_or_else(PoisonError::into_inner);
        }
        let patience = state.patience;
        let waited = self.0.changed.wait_timeout_while(state, patience, waits);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Stop for Checkpoint {
    fn hand_over(&self) -> u32 {
        const WHAT: &str = "handing over a checkpoint";
        let id = link::number(WHAT, &Request::Checkpoint(self.0.name.clone())) as u32;
        let mut state = self.lock();
        state.driven = Some(id);
        if state.nth > 1 {
            link::demand(WHAT, &Request::Breakpoint(id, Command::Nth(state.nth)));
        }
        id
    }
}

/// A mock's answer that stops the calling thread before it returns a value.
///
/// It derefs to its [`Checkpoint`]. Clones are handles on the same one.
#[derive(Clone, Debug)]
pub struct BlockingAnswer<T> {
    checkpoint: Checkpoint,
    value: T,
}

impl<T: Clone> BlockingAnswer<T> {
    /// An answer of `value`.
    pub fn new(value: T) -> Self {
        BlockingAnswer { checkpoint: Checkpoint::new("the blocking answer"), value }
    }

    /// Stops only `thread`.
    pub fn thread(self, thread: &impl ThreadRef) -> Self {
        self.rebind(thread);
        self
    }

    /// Stops the calling thread if it is due to, and returns the value. Call it from the mock.
    pub fn answer(&self) -> T {
        self.pass();
        self.value.clone()
    }
}

impl<T> Deref for BlockingAnswer<T> {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.checkpoint
    }
}

impl<T> Stop for BlockingAnswer<T> {
    fn hand_over(&self) -> u32 {
        self.checkpoint.hand_over()
    }
}
