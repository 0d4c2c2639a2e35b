//! A test given by its roles: set-up, threads and a final check.

use std::any::{Any, type_name};
use std::fmt::Debug;

use crate::protocol::{Failure, SearchKind, SearchRequest};
use crate::session::{self, Mode};
use crate::{Options, Role, RunResult};

type Value = Box<dyn Any + Send>;
type ThreadBody<'a, T> = Box<dyn Fn(&T) -> Value + Sync + 'a>;
type FinalCheck<'a, T> = Box<dyn Fn(&T, &Returned) + 'a>;

/// Starts a test whose threads share the state that `before` makes.
///
/// Executions restart from the end of `before` where they can, so costly set-up belongs there.
pub fn interleave<'a, T: Send + Sync>(before: impl Fn() -> T + 'a) -> Interleave<'a, T> {
    Interleave {
        before: Box::new(before),
        threads: Vec::new(),
        checks: Vec::new(),
        options: Options::new(),
    }
}

/// A test under construction; see [`interleave`].
#[must_use = "nothing runs until `run` or `try_run`"]
pub struct Interleave<'a, T> {
    before: Box<dyn Fn() -> T + 'a>,
    threads: Vec<ThreadBody<'a, T>>,
    checks: Vec<FinalCheck<'a, T>>,
    options: Options,
}

impl<'a, T: Send + Sync> Interleave<'a, T> {
    /// Adds a thread. What it returns goes to [`after_with`](Self::after_with).
    pub fn thread<R: Send + 'static>(mut self, body: impl Fn(&T) -> R + Sync + 'a) -> Self {
        self.threads.push(Box::new(move |state| Box::new(body(state))));
        self
    }

    /// Adds a check, run when every thread has returned.
    pub fn after(self, check: impl Fn(&T) + 'a) -> Self {
        self.after_with(move |state, _| check(state))
    }

    /// Adds a check that also sees what the threads returned.
    pub fn after_with(mut self, check: impl Fn(&T, &Returned) + 'a) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Records an outcome of each execution, for [`RunResult::outcomes`].
    pub fn observe<O: Debug>(self, outcome: impl Fn(&T) -> O + 'a) -> Self {
        self.after(move |state| crate::observe(outcome(state)))
    }

    /// Sets the budget, seed or strategy.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Searches the interleavings.
    ///
    /// # Panics
    /// With the report, if one fails.
    #[track_caller]
    pub fn run(self) {
        self.try_run().assert_passed();
    }

    /// Searches the interleavings and says what it found.
    ///
    /// # Panics
    /// If there is no thread, or Weaver itself cannot run.
    #[track_caller]
    pub fn try_run(self) -> RunResult {
        assert!(!self.threads.is_empty(), "nothing to interleave: add threads with `.thread(..)`");
        let request = SearchRequest { options: self.options.clone(), kind: SearchKind::Explore };
        let search = || session::search_race(&request, |mode| self.execute(mode));
        session::delegate(search).unwrap_or_else(session::skipped).into()
    }

    fn execute(&self, mode: Mode) -> Result<(), Failure> {
        let state = session::catch(Role::Before, &self.before)?;
        let threads = &self.threads;
        let returned = Returned(session::race(mode, threads.len(), &|i| threads[i](&state))?);
        session::catch(Role::After, move || {
            for check in &self.checks {
                check(&state, &returned);
            }
            drop((returned, state));
        })?;
        Ok(())
    }
}

/// What the threads of an [`interleave`] returned.
pub struct Returned(Vec<Value>);

impl Returned {
    /// The value of one thread, counted from 0 in the order given.
    ///
    /// # Panics
    /// If there is no such thread, or it returned another type.
    #[track_caller]
    pub fn get<R: 'static>(&self, thread: usize) -> &R {
        let Some(value) = self.0.get(thread) else {
            panic!("there is no thread at index {thread}: the test has {}", self.0.len());
        };
        let Some(value) = value.downcast_ref() else {
            panic!("the thread at index {thread} did not return a `{}`", type_name::<R>());
        };
        value
    }

    /// The value of each thread that returned an `R`, in the order of the threads.
    pub fn all<R: 'static>(&self) -> impl Iterator<Item = &R> {
        self.0.iter().filter_map(|value| value.downcast_ref())
    }
}
