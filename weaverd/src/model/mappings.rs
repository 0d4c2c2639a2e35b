//! Chooses the addresses of the subject's mappings. None is used twice, so each starts zeroed.

use crate::sys::abi::layout::{
    AGENT, BREAK, LARGE_MAPPINGS, LIBRARIES, MAPPINGS_END, SMALL_MAPPINGS,
};

const LARGE_BYTES: u64 = 256 << 10;
/// Room for the dynamic loader.
const LOADER_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub struct Mappings {
    /// The next free address for libraries, small mappings and large ones. Keeping sizes apart
    /// puts stacks and their guard pages in the same places whatever the schedule.
    next: [u64; 3],
    /// The same, when the last snapshot was taken.
    in_snapshot: [u64; 3],
    pub program_break: u64,
    /// Bytes unmapped in the model that the kernel still holds.
    pub unreleased: u64,
    /// The first pages of stacks, which are about to be made guards and were left as they were.
    pub undecided: Vec<u64>,
    /// What other processes can write too.
    pub shared: Vec<std::ops::Range<u64>>,
}

const STARTS: [u64; 3] = [LIBRARIES + LOADER_BYTES, SMALL_MAPPINGS, LARGE_MAPPINGS];
const ENDS: [u64; 3] = [AGENT, LARGE_MAPPINGS, MAPPINGS_END];

impl Default for Mappings {
    fn default() -> Mappings {
        Mappings {
            next: STARTS,
            in_snapshot: STARTS,
            program_break: BREAK,
            unreleased: 0,
            undecided: Vec::new(),
            shared: Vec::new(),
        }
    }
}

impl Mappings {
    /// An address for `len` bytes.
    pub fn place(&mut self, len: u64, library: bool) -> Option<u64> {
        let first = if library { 0 } else { 1 + usize::from(len >= LARGE_BYTES) };
        let zone = (first..3).find(|zone| len <= ENDS[*zone] - self.next[*zone])?;
        self.next[zone] += len;
        Some(self.next[zone] - len)
    }

    pub fn note_snapshot(&mut self) {
        self.in_snapshot = self.next;
    }

    /// Whether `address` was handed out since the last snapshot, so a rewind leaves it unused.
    pub fn is_recent(&self, address: u64) -> bool {
        (1..3).any(|zone| (self.in_snapshot[zone]..self.next[zone]).contains(&address))
    }
}
