//! Discovers a test's object graph from its types, and builds it afresh for each execution.
//!
//! [`discover`] gives a set-up for [`interleave`](crate::interleave) and
//! [`scripts`](crate::scripts). [`sweep`] and `#[weaver::threaded(fixture)]` also take their types
//! under test from it.

pub use weaver_fixture::*;

use crate::{Sweep, SweepOptions};

/// Starts a [`sweep`](crate::sweep) of the fixture `T` that stops at each line of its real types.
///
/// # Panics
/// If a dependency is missing, ambiguous or circular.
#[track_caller]
pub fn sweep<'a, T: Inject>() -> Sweep<'a, Fixture<T>> {
    let deployment = Discovery::<T>::new().deploy();
    let options = SweepOptions::types(deployment.types_under_test());
    crate::sweep(deployment.set_up()).options(options)
}
