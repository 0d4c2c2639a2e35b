//! Stops one thread at each line in turn, and runs another while it is stopped.

use std::fmt::Debug;

use super::cast::{Cast, Part, Turn};
use super::{Stop, SweepOptions, link};
use crate::protocol::directed::{Plan, Request};
use crate::{CodePosition, RunResult};

type StopMaker<'a, T> = Box<dyn Fn(&T) -> Box<dyn Stop> + Sync + 'a>;
/// Main's part, given something to do at the end of its set-up.
type MainPart<'a, T> = Box<dyn Fn(&T, &mut Turn, &mut dyn FnMut()) + Sync + 'a>;

/// Starts a test that makes one run for each place where its main thread can be stopped.
///
/// In each run, main runs up to the stop, the secondary runs to its end, and main finishes. If the
/// secondary blocks, main runs on just until the secondary is free.
pub fn sweep<'a, T: Send + Sync>(before: impl Fn() -> T + 'a) -> Sweep<'a, T> {
    Sweep {
        cast: Cast::new(before),
        main: None,
        secondary: None,
        options: SweepOptions::new(),
        positions: Vec::new(),
        stops: Vec::new(),
    }
}

/// A test under construction; see [`sweep`].
#[must_use = "nothing runs until `run` or `try_run`"]
pub struct Sweep<'a, T> {
    cast: Cast<'a, T>,
    main: Option<MainPart<'a, T>>,
    secondary: Option<Part<'a, T>>,
    options: SweepOptions,
    positions: Vec<CodePosition>,
    stops: Vec<StopMaker<'a, T>>,
}

impl<'a, T: Send + Sync> Sweep<'a, T> {
    /// Gives the thread that is stopped. What it returns is dropped.
    #[track_caller]
    pub fn main<R>(self, run: impl Fn(&T) -> R + Sync + 'a) -> Self {
        self.main_with(|_| (), move |state, ()| run(state), |_, ()| ())
    }

    /// Gives the thread that runs while main is stopped. What it returns is dropped.
    #[track_caller]
    pub fn secondary<R>(self, run: impl Fn(&T) -> R + Sync + 'a) -> Self {
        self.secondary_with(|_| (), move |state, ()| run(state), |_, ()| ())
    }

    /// As [`main`](Self::main), with state of the thread's own. All three run on that thread:
    /// `set_up` before either thread runs, and `tear_down` after both have, even if one failed.
    #[track_caller]
    pub fn main_with<S, R>(
        mut self,
        set_up: impl Fn(&T) -> S + Sync + 'a,
        run: impl Fn(&T, &mut S) -> R + Sync + 'a,
        tear_down: impl Fn(&T, S) + Sync + 'a,
    ) -> Self {
        assert!(self.main.is_none(), "this sweep has a main thread already");
        self.main = Some(Box::new(move |state, turn, then| {
            let set_up = || (set_up(state), then()).0;
            turn.take(set_up, |own| drop(run(state, own)), |own| tear_down(state, own));
        }));
        self
    }

    /// As [`main_with`](Self::main_with), for the secondary. Main sets up and tears down first.
    #[track_caller]
    pub fn secondary_with<S, R>(
        mut self,
        set_up: impl Fn(&T) -> S + Sync + 'a,
        run: impl Fn(&T, &mut S) -> R + Sync + 'a,
        tear_down: impl Fn(&T, S) + Sync + 'a,
    ) -> Self {
        assert!(self.secondary.is_none(), "this sweep has a secondary thread already");
        self.secondary = Some(Box::new(move |state, turn| {
            turn.take(|| set_up(state), |own| drop(run(state, own)), |own| tear_down(state, own));
        }));
        self
    }

    /// Says where main is stopped.
    pub fn options(self, options: SweepOptions) -> Self {
        Self { options, ..self }
    }

    /// Lists a stop. A sweep with listed stops makes one run for each, and sweeps no lines.
    #[track_caller]
    pub fn stop_at(mut self, position: impl Into<CodePosition>) -> Self {
        self.positions.push(position.into());
        self
    }

    /// Lists a stop that is made anew for each run: a [`Breakpoint`](crate::Breakpoint), or a
    /// clone of a [`BlockingAnswer`](crate::BlockingAnswer) or
    /// [`BlockingProxy`](crate::BlockingProxy). These runs follow those of the positions.
    pub fn stop_on<S: Stop + 'static>(mut self, stop: impl Fn(&T) -> S + Sync + 'a) -> Self {
        self.stops.push(Box::new(move |state| Box::new(stop(state))));
        self
    }

    /// Adds a check, run when both threads have returned.
    pub fn after(mut self, check: impl Fn(&T) + 'a) -> Self {
        self.cast.checks.push(Box::new(check));
        self
    }

    /// Records an outcome of each run, for [`RunResult::outcomes`].
    pub fn observe<O: Debug>(self, outcome: impl Fn(&T) -> O + 'a) -> Self {
        self.after(move |state| crate::observe(outcome(state)))
    }

    /// Adds something to do at the end of each run, even one that failed.
    pub fn tear_down(mut self, tear_down: impl Fn(&T) + 'a) -> Self {
        self.cast.tear_downs.push(Box::new(tear_down));
        self
    }

    /// Makes the runs.
    ///
    /// # Panics
    /// With the report, if one fails.
    #[track_caller]
    pub fn run(self) {
        self.try_run().assert_passed();
    }

    /// Makes the runs, up to the first that fails, and says what they found.
    ///
    /// # Panics
    /// If a thread is missing, there is nowhere to stop, or Weaver itself cannot run.
    #[track_caller]
    pub fn try_run(self) -> RunResult {
        let (Some(main), Some(secondary)) = (self.main, self.secondary) else {
            panic!("a sweep needs both `.main(..)` and `.secondary(..)`");
        };
        let (mut plan, makers) = (self.options.0, self.stops);
        plan.positions.extend(self.positions);
        plan.supplied = makers.len();
        assert!(
            plan.scope.is_some() || plan.positions.len() + plan.supplied > 0,
            "this sweep has nowhere to stop: add `.options(SweepOptions::function(..))`, \
             `.stop_at(..)` or `.stop_on(..)`"
        );
        let main: Part<T> = Box::new(move |state, turn| {
            let mut stops = Vec::new();
            main(state, turn, &mut || {
                if !makers.is_empty() {
                    stops.extend(makers.iter().map(|make| make(state)));
                    let numbers = stops.iter().map(|stop| stop.hand_over()).collect();
                    link::demand("a sweep", &Request::Stops(numbers));
                }
            });
        });
        self.cast.perform(Plan::Sweep(plan), &[main, secondary])
    }
}
