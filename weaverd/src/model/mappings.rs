//! What is remembered of the subject's mappings.
//!
//! To the kernel, the reserve that they come from is mapped as a whole. Which of its addresses are
//! mapped in the subject's eyes is known only here.

use std::ops::Range;

use rangemap::RangeSet;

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
    /// Whether the program and its loader have been looked through.
    pub is_surveyed: bool,
    /// Pages of code that hold `rdrand`, which fault until the subject runs translated.
    pub random_pages: Vec<u64>,
    /// Addresses of the reserve that have been unmapped.
    unmapped: RangeSet<u64>,
    /// Those that the subject has mapped at a place of its own choosing.
    fixed: RangeSet<u64>,
}

impl Mappings {
    /// The parts of `range` that are in the reserve and not mapped.
    fn holes(&self, range: &Range<u64>, reserve: &Reserve) -> RangeSet<u64> {
        let free = self.unmapped.overlapping(range).cloned().chain(reserve.untouched());
        let clipped = free.map(|hole| hole.start.max(range.start)..hole.end.min(range.end));
        let mut holes: RangeSet<u64> = clipped.filter(|hole| !hole.is_empty()).collect();
        self.fixed.overlapping(range).for_each(|mapped| holes.remove(mapped.clone()));
        holes
    }

    /// The lowest address in `range` that is in the reserve and not mapped.
    pub fn first_hole(&self, range: &Range<u64>, reserve: &Reserve) -> Option<u64> {
        self.holes(range, reserve).first().map(|hole| hole.start)
    }

    /// Whether all of `range` is in the reserve and not mapped.
    pub fn is_free(&self, range: &Range<u64>, reserve: &Reserve) -> bool {
        self.holes(range, reserve).first() == Some(range)
    }

    /// Whether the subject has put something of its own in `range`, or taken it away again.
    pub fn was_chosen(&self, range: &Range<u64>) -> bool {
        self.fixed.overlaps(range) || self.unmapped.overlaps(range)
    }

    pub fn note_fixed(&mut self, range: Range<u64>) {
        self.forget_shared(&range);
        self.fixed.insert(range);
    }

    pub fn note_unmapped(&mut self, range: Range<u64>) {
        self.forget_shared(&range);
        self.fixed.remove(range.clone());
        self.unmapped.insert(range);
    }

    pub fn forget_shared(&mut self, gone: &Range<u64>) {
        let rest = |old: Range<u64>| {
            [old.start..old.end.min(gone.start), old.start.max(gone.end)..old.end]
        };
        let shared = std::mem::take(&mut self.shared);
        self.shared = shared.into_iter().flat_map(rest).filter(|part| !part.is_empty()).collect();
    }
}
