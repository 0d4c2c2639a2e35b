//! What is remembered of the subject's mappings.

use std::ops::Range;

use crate::sys::abi::reserve::Reserve;

#[derive(Clone, Default)]
pub struct Mappings {
    /// The addresses that had been handed out when the last snapshot was taken.
    pub in_snapshot: Reserve,
    /// How far the program break has been moved.
    pub break_bytes: u64,
    /// Bytes unmapped in the model that the kernel still holds.
    pub unreleased: u64,
    /// What other processes can write too.
    pub shared: Vec<Range<u64>>,
}
