//! Checks a concurrent structure against its sequential behaviour, in generated scenarios.

mod arguments;
mod asynchronous;
mod execution;
mod generator;
mod hunt;
mod operations;
mod orders;
mod reference;
mod scenario;

use std::fmt::Debug;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;

pub use arguments::{Arguments, generate};
pub use reference::would_block;

use self::generator::Limits;
use self::operations::{Operations, Value};
use self::scenario::{Scenario, Signature};
use crate::{Options, RunResult, session};

/// Starts a check of the structure that `new` makes. The reference is the same structure, called
/// from one thread.
pub fn linearizable<'a, T: Send + Sync>(new: impl Fn() -> T + 'a) -> Linearizable<'a, T, Itself> {
    Linearizable::new(Operations::new(Box::new(new), None))
}

/// Starts a check of the structure that `new` makes against a simple model, such as a `BTreeMap`.
pub fn linearizable_against<'a, T: Send + Sync, M: 'static>(
    new: impl Fn() -> T + 'a,
    model: impl Fn() -> M + 'a,
) -> Linearizable<'a, T, Against<M>> {
    Linearizable::new(Operations::new(Box::new(new), Some(Box::new(move || Box::new(model())))))
}

/// Marks a check whose reference is the structure itself.
pub struct Itself;

/// Marks a check whose reference is a model of type `M`.
pub struct Against<M>(PhantomData<M>);

/// A check under construction; see [`linearizable`] and [`linearizable_against`].
#[must_use = "nothing runs until `run` or `try_run`"]
pub struct Linearizable<'a, T, Reference> {
    operations: Operations<'a, T>,
    settings: Settings,
    reference: PhantomData<Reference>,
}

struct Settings {
    options: Options,
    limits: Limits,
    non_blocking: bool,
    /// The scenarios to check in place of generated ones.
    given: Vec<Scenario>,
}

impl<'a, T: Send + Sync> Linearizable<'a, T, Itself> {
    /// Adds an operation. Its result must depend on nothing but the calls so far.
    #[track_caller]
    pub fn operation<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        mut self,
        name: &str,
        arguments: A,
        call: impl Fn(&T, A::Item) -> R + Sync + 'a,
    ) -> Self {
        self.add(name, arguments, call);
        self
    }
}

impl<'a, T: Send + Sync, M: 'static> Linearizable<'a, T, Against<M>> {
    /// Adds an operation, and what it does to the model. See also [`would_block`].
    #[track_caller]
    pub fn operation<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        mut self,
        name: &str,
        arguments: A,
        call: impl Fn(&T, A::Item) -> R + Sync + 'a,
        model: impl Fn(&mut M, A::Item) -> R + 'a,
    ) -> Self {
        let values = self.add(name, arguments, call);
        self.add_model(values, model);
        self
    }

    fn add_model<I: Clone + 'a, R: PartialEq + Debug + Send + 'static>(
        &mut self,
        values: Vec<I>,
        model: impl Fn(&mut M, I) -> R + 'a,
    ) {
        self.operations.modelled.push(Rc::new(move |state, index| {
            let state = state.downcast_mut().expect("the model has the type that made it");
            Value::new(model(state, values[index].clone()))
        }));
    }
}

impl<'a, T: Send + Sync, Reference> Linearizable<'a, T, Reference> {
    fn new(operations: Operations<'a, T>) -> Self {
        let limits = Limits { threads: 3, calls: 8 };
        let settings =
            Settings { options: Options::new(), limits, non_blocking: false, given: Vec::new() };
        Linearizable { operations, settings, reference: PhantomData }
    }

    #[track_caller]
    fn add<A: Arguments<Item: 'a>, R: PartialEq + Debug + Send + 'static>(
        &mut self,
        name: &str,
        arguments: A,
        call: impl Fn(&T, A::Item) -> R + Sync + 'a,
    ) -> Vec<A::Item> {
        let values = arguments.values();
        assert!(!values.is_empty(), "`{name}` has no argument values; give `()` if it takes none");
        let calls: Vec<_> = values.iter().map(|v| format!("{name}{}", A::show(v))).collect();
        let taken = self.operations.find(&calls[0]).is_some();
        assert!(!taken, "there are two operations named `{name}`; rename one");
        self.operations.signatures.push(Signature { calls, owner: None });
        let own = values.clone();
        let real = move |state: &T, index: usize| {
            Value::new(call(state, session::unlogged(|| &own[index]).clone()))
        };
        self.operations.originals.push(self.operations.real.len());
        self.operations.real.push(Box::new(real));
        self.operations.cancelled.clear();
        values
    }

    /// Ties the operation just added to one thread, such as `"producer"`. Operations tied to the
    /// same name never run at once.
    #[track_caller]
    pub fn on_thread(mut self, name: &str) -> Self {
        let last = self.operations.originals.last();
        let last = *last.expect("`on_thread` goes after the operation that it ties");
        let forms = &mut self.operations.signatures[last..];
        forms.iter_mut().for_each(|form| form.owner = Some(name.into()));
        self
    }

    /// Also checks that no call waits for a suspended thread, as one that takes a lock would.
    pub fn non_blocking(mut self) -> Self {
        self.settings.non_blocking = true;
        self
    }

    /// Limits scenarios to this many threads and calls. The defaults are 3 and 8.
    #[track_caller]
    pub fn at_most(mut self, threads: usize, calls: usize) -> Self {
        assert!(threads >= 2 && calls >= 2, "a scenario needs at least 2 threads and 2 calls");
        self.settings.limits = Limits { threads, calls };
        self
    }

    /// Sets the seed, the strategy or the budget of the whole check, which is 5 s by default.
    pub fn options(mut self, options: Options) -> Self {
        self.settings.options = options;
        self
    }

    /// Checks this scenario in place of generated ones. Calls are written as reports show them.
    #[track_caller]
    pub fn scenario(mut self, before: &[&str], threads: &[&[&str]], after: &[&str]) -> Self {
        let mut parts = Vec::new();
        for texts in [&[before, after], threads].concat() {
            let mut calls = Vec::new();
            for text in texts {
                let Some(call) = self.operations.find(text) else {
                    let known = self.operations.signatures.iter().map(|s| s.calls[0].as_str());
                    let known = known.collect::<Vec<_>>().join(", ");
                    panic!("`{text}` is no listed operation and argument; calls look like {known}");
                };
                calls.push(call);
            }
            parts.push(calls);
        }
        let (before, after) = (parts.remove(0), parts.remove(0));
        let scenario = Scenario { before, threads: parts, after }.normalized();
        let respected = scenario.respects_owners(&self.operations.signatures);
        assert!(respected, "this scenario races operations that are tied to one thread");
        self.settings.given.push(scenario);
        self
    }

    /// Searches scenarios until one fails or the budget ends.
    ///
    /// # Panics
    /// With the report of the smallest failing scenario.
    #[track_caller]
    pub fn run(self) {
        self.try_run().assert_passed();
    }

    /// As [`run`](Self::run), but says what it found.
    ///
    /// # Panics
    /// If no scenario could be checked, or Weaver itself cannot run.
    #[track_caller]
    pub fn try_run(self) -> RunResult {
        assert!(!self.operations.real.is_empty(), "nothing to check: add `.operation(..)`s");
        let caller = Location::caller();
        let check = || hunt::hunt(&self.operations, &self.settings, caller);
        session::delegate(check).unwrap_or_else(session::skipped).into()
    }
}
