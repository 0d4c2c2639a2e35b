//! The subject's random bytes. Each thread has a stream of its own, so the schedule changes none.

use std::hash::BuildHasher;

use crate::schedule::ThreadId;

/// Fills `bytes` for a thread's `draw`th request.
pub fn fill(seed: u64, thread: ThreadId, draw: u64, bytes: &mut [u8]) {
    let key = rustc_hash::FxBuildHasher.hash_one((seed, thread, draw));
    fastrand::Rng::with_seed(key).fill(bytes);
}
