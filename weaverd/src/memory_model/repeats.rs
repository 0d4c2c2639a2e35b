//! Recognises an access that tells the model nothing new, which most accesses do not.
//!
//! A *span* is a run of one thread's loads and stores with nothing else between them. They share
//! one time, so the second of two equal accesses in a span races with whatever the first does.

use super::clock::Moment;

/// Small enough for the second-level cache. An access that is pushed out is only looked at again.
const SLOTS: usize = 1 << 13;

#[derive(Default)]
pub struct Repeats {
    /// Each access, and the number of its span.
    slots: Vec<(u64, u64)>,
    /// How many spans there have been, in all executions.
    spans: u64,
    /// The moment of the latest, while it lasts.
    pub span: Option<Moment>,
}

impl Repeats {
    pub fn start_span(&mut self, moment: Moment) {
        self.slots.resize(SLOTS, (0, 0));
        (self.span, self.spans) = (Some(moment), self.spans + 1);
    }

    /// Remembers an access of the current span, and says whether the span has had it before.
    /// `manner` tells apart the accesses to one address.
    #[inline]
    pub fn has_had(&mut self, address: u64, manner: u16) -> bool {
        let key = address ^ u64::from(manner) << 48;
        let slot = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2());
        std::mem::replace(&mut self.slots[slot as usize], (key, self.spans)) == (key, self.spans)
    }
}
