//! Says where a sweep stops its main thread.

use std::time::Duration;

use crate::CodePosition;
use crate::protocol::directed::{NthHit, Scope, SweepPlan};

/// Where a [`sweep`](crate::sweep) stops its main thread, and what it demands of the secondary.
///
/// A type is named as [`std::any::type_name`] gives it, or by the end of that. `dyn Trait` stands
/// for every implementation, and a module for everything in it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SweepOptions(pub(super) SweepPlan);

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl SweepOptions {
    /// No stops yet, for a sweep that lists its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops at each line of one function, each time main comes to it.
    pub fn function(function: impl Into<String>) -> Self {
        Self::functions([function])
    }

    /// Stops at each line of each of these functions.
    pub fn functions(functions: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::of(Scope::Functions(strings(functions)))
    }

    /// Stops at each line of the first call that main makes into these types.
    pub fn first_call(types: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::of(Scope::FirstCall(strings(types)))
    }

    /// Stops at each line that main reaches in these types.
    pub fn types(types: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::of(Scope::Types(strings(types)))
    }

    /// Stops only at these positions, each in a run of its own.
    pub fn at(positions: impl IntoIterator<Item: Into<CodePosition>>) -> Self {
        let positions = positions.into_iter().map(Into::into).collect();
        Self(SweepPlan { positions, ..SweepPlan::default() })
    }

    fn of(scope: Scope) -> Self {
        Self(SweepPlan { scope: Some(scope), ..SweepPlan::default() })
    }

    /// Leaves some types, modules or functions out of the types under test.
    pub fn except(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.0.except.extend(strings(names));
        self
    }

    /// Makes the first stop the `hit`th hit of `position`, counted from 1. Lines follow from there.
    ///
    /// # Panics
    /// If `hit` is 0.
    #[track_caller]
    pub fn starting_at(mut self, position: impl Into<CodePosition>, hit: u64) -> Self {
        assert!(hit > 0, "hits are counted from 1");
        self.0.start = Some(NthHit { position: position.into(), hit });
        self
    }

    /// Stops after each call too, which finds races within one line.
    pub fn split_lines(mut self) -> Self {
        self.0.split_lines = true;
        self
    }

    /// Fails if the secondary blocks while main is stopped.
    pub fn must_not_block(mut self) -> Self {
        self.0.must_not_block = true;
        self
    }

    /// Fails if the threads of one run sleep or wait for longer than this, in virtual time.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.0.timeout = Some(limit.as_nanos().try_into().unwrap_or(u64::MAX));
        self
    }
}
