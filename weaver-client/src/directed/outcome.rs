//! What a directed test adds to a [`RunResult`]: where threads stopped, and what they threw.

use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use nanoserde::{DeJson, SerJson};

use crate::protocol::directed::Summary;
use crate::protocol::{Message, decode};
use crate::{Role, RunResult, session};

/// Where a thread is stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, SerJson, DeJson)]
#[non_exhaustive]
pub struct Place {
    /// The thread's name.
    pub thread: String,
    /// The function's path, without generic arguments. A closure has that of its function.
    pub function: String,
    /// The source file. It is empty at a checkpoint.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
    /// What the thread is at, unless it is the beginning of the line: `at its start`,
    /// `after Vec::push` and so on.
    pub detail: Option<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "{}:{} in ", self.file, self.line)?;
        }
        f.write_str(&self.function)?;
        self.detail.iter().try_for_each(|detail| write!(f, ", {detail}"))
    }
}

type Payload = Box<dyn Any + Send>;

/// The payloads of the panics that happened in this process and were not rewound.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payloads(Arc<Mutex<Vec<(Role, Payload)>>>);

impl Payloads {
    /// Runs `body` as [`session::catch`] does, and keeps what it throws.
    pub(super) fn catch<R>(&self, role: Role, body: impl FnOnce() -> R) -> Result<R, crate::Panic> {
        panic::catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
            let panic = session::describe(role, payload.as_ref());
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push((role, payload));
            panic
        })
    }

    pub(super) fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl Role {
    /// The thread that a sweep stops.
    pub const MAIN: Role = Role::Thread(0);
    /// The thread that a sweep runs while the main one is stopped.
    pub const SECONDARY: Role = Role::Thread(1);
}

impl RunResult {
    /// Where main was stopped in each run of a sweep, or where each script gave way at a position.
    pub fn stops(&self) -> Vec<Place> {
        self.directed::<Summary>().unwrap_or_default().stops
    }

    /// Where main was stopped in the run of a sweep that failed, if it got that far.
    pub fn stopped_at(&self) -> Option<Place> {
        let Summary { mut stops, runs, .. } = self.directed()?;
        stops.pop_if(|_| !self.passed()).filter(|_| stops.len() as u64 + 1 == runs)
    }

    /// Takes what one role of a sweep or of scripts threw.
    ///
    /// Inside [`direct`](crate::direct) this is the very value. Elsewhere the panic happened in
    /// another process, and this is its message as a `String`.
    pub fn take_payload(&mut self, role: Role) -> Option<Box<dyn Any + Send>> {
        let message = self.panic_of(role)?.message.clone();
        let mut kept = self.1.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = kept.iter().position(|(thrower, _)| *thrower == role);
        Some(index.map_or_else(|| Box::new(message) as Payload, |index| kept.remove(index).1))
    }

    pub(super) fn directed<T: Message>(&self) -> Option<T> {
        decode(self.0.directed.as_ref()?.as_bytes()).ok()
    }
}
