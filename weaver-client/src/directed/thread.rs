//! Threads that a test starts when it chooses, and runs until they can go no further.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Scope, Thread};

use nanoserde::{DeJson, SerJson};

use super::link;
use crate::protocol::directed::{Request, Response};

/// How a thread came to rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerJson, DeJson)]
pub enum Status {
    /// It has ended.
    Finished,
    /// It waits, or spins, for something that only the caller or a stopped thread could do.
    Blocked,
    /// A breakpoint holds it.
    Stopped,
}

/// A way to name a thread: a [`TestThread`], a [`ThreadMonitor`] or a [`JoinHandle`].
pub trait ThreadRef {
    /// The number by which the driver knows it.
    #[doc(hidden)]
    fn number(&self) -> u32;

    /// The standard handle.
    #[doc(hidden)]
    fn handle(&self) -> &Thread;

    /// Arranges for `notify` to run when the thread has ended, if that can be known.
    #[doc(hidden)]
    fn when_ended(&self, _notify: Box<dyn FnOnce() + Send>) {}
}

impl<T> ThreadRef for JoinHandle<T> {
    #[track_caller]
    fn number(&self) -> u32 {
        #[cfg(unix)]
        let pthread = std::os::unix::thread::JoinHandleExt::as_pthread_t(self) as usize;
        #[cfg(not(unix))]
        let pthread = 0;
        link::number("a thread's handle", &Request::FindThread(pthread as u64)) as u32
    }

    fn handle(&self) -> &Thread {
        self.thread()
    }
}

/// Watches a thread that has been started, by the test or by the code under test.
#[derive(Clone, Debug)]
pub struct ThreadMonitor {
    number: u32,
    thread: Thread,
}

impl ThreadMonitor {
    /// A monitor of `thread`. It needs [`direct`](crate::direct).
    #[track_caller]
    pub fn new(thread: &impl ThreadRef) -> ThreadMonitor {
        ThreadMonitor { number: thread.number(), thread: thread.handle().clone() }
    }

    /// Runs the thread until it finishes, blocks or is stopped, and says which.
    ///
    /// If it waits for another thread that is free to run, that one runs. Sleeps and timeouts
    /// elapse, in virtual time.
    #[track_caller]
    pub fn run_until_idle(&self) -> Status {
        match link::demand("a thread monitor", &Request::RunUntilIdle(self.number)) {
            Response::Status(status) => status,
            other => unreachable!("running a thread was answered by {other:?}"),
        }
    }

    /// What the thread is doing and where, such as `blocked in Mutex::lock at src/list.rs:12`.
    pub fn whereabouts(&self) -> String {
        whereabouts().swap_remove(self.number as usize)
    }
}

impl ThreadRef for ThreadMonitor {
    fn number(&self) -> u32 {
        self.number
    }

    fn handle(&self) -> &Thread {
        &self.thread
    }
}

fn whereabouts() -> Vec<String> {
    match link::demand("a thread monitor", &Request::Whereabouts) {
        Response::List(threads) => threads,
        other => unreachable!("whereabouts were answered by {other:?}"),
    }
}

/// A thread that waits for [`start`](Self::start), and keeps its result or its panic.
///
/// Starting and joining need no `weaverd`. Dropping one that has panicked repeats the panic.
pub struct TestThread<T> {
    shared: Arc<Shared<T>>,
    thread: Thread,
    /// Known under a driver.
    number: Option<u32>,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// Whether the body is to run, once that has been decided.
    started: Option<bool>,
    result: Option<thread::Result<T>>,
    /// Whether the handle is gone, so that nobody can take the result.
    is_dropped: bool,
    when_ended: Vec<Box<dyn FnOnce() + Send>>,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, is_ready: fn(&State<T>) -> bool) -> MutexGuard<'_, State<T>> {
        let state = self.changed.wait_while(self.lock(), |state| !is_ready(state));
        state.unwrap_or_else(PoisonError::into_inner)
    }

    fn decide(&self, started: bool) {
        self.lock().started.get_or_insert(started);
        self.changed.notify_all();
    }

    fn play(&self, body: impl FnOnce() -> T) {
        if self.wait_until(|state| state.started.is_some()).started == Some(false) {
            return;
        }
        let result = panic::catch_unwind(AssertUnwindSafe(body));
        let mut state = self.lock();
        if state.is_dropped
            && let Err(payload) = result
        {
            // A scope repeats the panic of a thread that nobody joined.
            drop(state);
            panic::resume_unwind(payload);
        }
        state.result = Some(result);
        let listeners = std::mem::take(&mut state.when_ended);
        drop(state);
        self.changed.notify_all();
        listeners.into_iter().for_each(|notify| notify());
    }
}

impl<T: Send> TestThread<T> {
    /// A thread that will run `body`.
    pub fn new(body: impl FnOnce() -> T + Send + 'static) -> Self
    where
        T: 'static,
    {
        Self::spawn(|builder, shared| {
            Ok(builder.spawn(move || shared.play(body))?.thread().clone())
        })
    }

    /// A thread that will run `body`, which may borrow from outside `scope`.
    pub fn scoped<'scope>(
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> Self
    where
        T: 'scope,
    {
        Self::spawn(|builder, shared| {
            Ok(builder.spawn_scoped(scope, move || shared.play(body))?.thread().clone())
        })
    }

    fn spawn(
        spawn: impl FnOnce(thread::Builder, Arc<Shared<T>>) -> std::io::Result<Thread>,
    ) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test thread {}", COUNT.fetch_add(1, Relaxed) + 1);
        let state = Mutex::new(State {
            started: None,
            result: None,
            is_dropped: false,
            when_ended: Vec::new(),
        });
        let shared = Arc::new(Shared { state, changed: Condvar::new() });
        let builder = thread::Builder::new().name(name.clone());
        let thread = spawn(builder, shared.clone()).expect("a test thread can be spawned");
        let number = || link::number("a test thread", &Request::NewestThread(name)) as u32;
        TestThread { shared, thread, number: link::is_directed().then(number) }
    }
}

impl<T> TestThread<T> {
    /// Lets it run. Under [`direct`](crate::direct) it does so when the caller next waits.
    pub fn start(&self) {
        self.shared.decide(true);
    }

    /// Starts it if need be, and then acts as [`ThreadMonitor::run_until_idle`].
    #[track_caller]
    pub fn run_until_idle(&self) -> Status {
        let monitor = ThreadMonitor::new(self);
        self.start();
        monitor.run_until_idle()
    }

    /// Starts it if need be, waits for it to end, and returns its value or repeats its panic.
    ///
    /// # Panics
    /// Under [`direct`](crate::direct), also if it cannot end, saying where each thread is.
    #[track_caller]
    pub fn join(self) -> T {
        self.try_join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// As [`join`](Self::join), but returns the payload of its panic.
    #[track_caller]
    pub fn try_join(self) -> thread::Result<T> {
        self.start();
        let rest = self.number.map(|it| link::demand("a test thread", &Request::RunToEnd(it)));
        if let Some(Response::Status(Status::Blocked | Status::Stopped)) = rest {
            let threads: Vec<String> =
                whereabouts().into_iter().filter(|it| !it.is_empty()).collect();
            let name = self.thread.name().unwrap_or_default();
            panic!(
                "{name} cannot be joined, because it cannot finish:\n  {}",
                threads.join("\n  ")
            );
        }
        let mut state = self.shared.wait_until(|state| state.result.is_some());
        state.result.take().expect("the wait was for a result")
    }
}

impl<T> ThreadRef for TestThread<T> {
    #[track_caller]
    fn number(&self) -> u32 {
        self.number.unwrap_or_else(|| {
            crate::session::cannot_run(
                "this test thread was made outside Weaver's control.\n\
                 Wrap the body of the test in `weaver::direct(|| { .. })`.",
            )
        })
    }

    fn handle(&self) -> &Thread {
        &self.thread
    }

    fn when_ended(&self, notify: Box<dyn FnOnce() + Send>) {
        let mut state = self.shared.lock();
        if state.result.is_none() {
            state.when_ended.push(notify);
        } else {
            drop(state);
            notify();
        }
    }
}

impl<T> Drop for TestThread<T> {
    fn drop(&mut self) {
        self.shared.decide(false);
        let mut state = self.shared.lock();
        state.is_dropped = true;
        let result = state.result.take();
        drop(state);
        if let Some(Err(payload)) = result
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}
