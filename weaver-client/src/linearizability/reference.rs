//! Gets a scenario's sequential results from the model, or from the structure itself.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::operations::{Operations, Value};
use super::orders::{Orders, Reference};
use super::scenario::{Call, Scenario};
use crate::protocol::{Failure, SearchResult};
use crate::{Role, session};

/// Says, in a model's operation, that the real one blocks in this state.
pub fn would_block() -> ! {
    panic::resume_unwind(Box::new(WouldBlock))
}

struct WouldBlock;

/// What a scenario should do.
#[derive(PartialEq)]
pub(super) enum Expected {
    /// Give the results of one of these orders.
    Orders(Orders<Value>),
    /// It panics or crashes even on one thread, which a search will show.
    Crash,
    /// It may block for good without being wrong.
    Stuck,
}

/// Runs one execution of a body in which nothing that goes wrong matters.
pub(super) type Sandbox<'s> = dyn Fn(&dyn Fn() -> Result<(), Failure>) -> SearchResult + 's;

/// Whether a verdict means that some call never returned.
pub(super) fn is_hang(verdict: &str) -> bool {
    matches!(verdict, "deadlock" | "livelock")
}

impl Expected {
    pub fn of<T>(operations: &Operations<T>, scenario: &Scenario, sandbox: &Sandbox) -> Expected {
        if operations.new_model.is_some() {
            return Orders::of(scenario, &Model(operations)).map_or(Self::Stuck, Self::Orders);
        }
        // A call may block or crash, so the orders are rehearsed until it is known which do.
        let mut itself = Itself { operations, blocking: Vec::new(), marks: Cell::new(None) };
        loop {
            let rehearsal = sandbox(&|| {
                itself.marks.set((!itself.blocking.is_empty()).then_some(0));
                Ok(session::catch(Role::Body, || drop(Orders::of(scenario, &itself)))?)
            });
            itself.marks.set(None);
            match rehearsal.failure.as_deref() {
                None => return Orders::of(scenario, &itself).map_or(Self::Stuck, Self::Orders),
                Some(verdict) if !is_hang(verdict) => return Self::Crash,
                // Marks are costly, so they are made only once a call is known to block.
                Some(_) if itself.blocking.is_empty() => itself.blocking.push(String::new()),
                Some(_) => match last_mark(&rehearsal) {
                    Some(last) if !itself.blocking.contains(&last) => itself.blocking.push(last),
                    _ => return Self::Stuck,
                },
            }
        }
    }
}

struct Model<'o, 'a, T>(&'o Operations<'a, T>);

impl<T> Reference for Model<'_, '_, T> {
    type State = Box<dyn Any>;
    type Value = Value;

    fn start(&self) -> Self::State {
        self.0.new_model.as_ref().expect("there is a model")()
    }

    fn apply(&self, state: &mut Self::State, sequence: &[Call]) -> Option<Value> {
        let call = sequence.last()?;
        let apply = || self.0.modelled[call.operation](&mut **state, call.argument);
        match panic::catch_unwind(AssertUnwindSafe(apply)) {
            Ok(value) => Some(value),
            Err(payload) if payload.is::<WouldBlock>() => None,
            Err(payload) => panic::resume_unwind(payload),
        }
    }
}

struct Itself<'o, 'a, T> {
    operations: &'o Operations<'a, T>,
    /// The keys of the sequences whose last call blocks.
    blocking: Vec<String>,
    /// How many calls have been announced to the controller, if they are being.
    marks: Cell<Option<usize>>,
}

impl<T> Reference for Itself<'_, '_, T> {
    type State = T;
    type Value = Value;

    fn start(&self) -> T {
        (self.operations.new)()
    }

    fn apply(&self, state: &mut T, sequence: &[Call]) -> Option<Value> {
        if !self.blocking.is_empty() {
            let key: String = sequence
                .iter()
                .map(|call| format!("{}.{} ", call.operation, call.argument))
                .collect();
            if self.blocking.contains(&key) {
                return None;
            }
            if let Some(count) = self.marks.get() {
                self.marks.set(Some(count + 1));
                crate::observe(format_args!("{MARK}{count:09}:{key}"));
            }
        }
        let call = *sequence.last()?;
        let operation = self.operations.originals[call.operation];
        Some(self.operations.call(state, Call { operation, ..call }))
    }
}

const MARK: &str = "weaver-call-";

/// The key of the last sequence that a rehearsal announced.
fn last_mark(rehearsal: &SearchResult) -> Option<String> {
    let last = rehearsal.observations.iter().filter(|seen| seen.starts_with(MARK)).max()?;
    Some(last.split_once(':')?.1.to_owned())
}
