//! Whether the order of SeqCst operations allows a weak choice, and whether x86 could show it.
//!
//! An operation that takes the newest place in its location's order has no edge out of it, so it
//! closes no cycle. Only a weak choice needs checking, and only against the operations since the
//! store that it passes over. The axioms are RC11's (Lahav and others, PLDI 2017).

use fixedbitset::FixedBitSet;

use super::clock::{Clock, Link, Moment, Stamp};

/// An atomic access or a SeqCst fence.
#[derive(Clone)]
pub struct Event {
    /// Its moment, and what its thread knew once it was done.
    pub after: Stamp,
    /// What its thread knew before it.
    pub before: Clock,
    /// `None` for a fence.
    pub address: Option<u64>,
    /// Twice the rank of the store that it made, or one more than that of the store that it read.
    pub place: u64,
    pub is_sequential: bool,
    /// How many times its thread had emptied an x86 store buffer, before it and after it.
    pub drains: [u32; 2],
}

impl Event {
    pub fn moment(&self) -> Moment {
        self.after.moment
    }

    fn writes(&self) -> bool {
        self.address.is_some() && self.place.is_multiple_of(2)
    }

    fn shares_location(&self, other: &Event) -> bool {
        self.address.is_some() && self.address == other.address
    }

    fn precedes_in_thread(&self, other: &Event) -> bool {
        self.moment().thread == other.moment().thread && self.moment().time < other.moment().time
    }

    fn happens_before(&self, other: &Event) -> bool {
        self.moment() != other.moment() && other.after.follows(self.moment(), Link::HappensBefore)
    }

    /// Reads-from, modification order and from-read, closed under composition.
    fn precedes_in_location(&self, other: &Event) -> bool {
        self.shares_location(other) && self.place < other.place
    }
}

/// For each event, those that it is related to.
struct Relation(Vec<FixedBitSet>);

impl Relation {
    fn of(events: &[&Event], holds: impl Fn(&Event, &Event) -> bool) -> Relation {
        let row = |from: &&Event| {
            let mut row = FixedBitSet::with_capacity(events.len());
            row.extend((0..events.len()).filter(|to| holds(from, events[*to])));
            row
        };
        Relation(events.iter().map(row).collect())
    }

    fn then(&self, next: &Relation) -> Relation {
        let row = |middles: &FixedBitSet| {
            let mut row = FixedBitSet::with_capacity(self.0.len());
            middles.ones().for_each(|middle| row.union_with(&next.0[middle]));
            row
        };
        Relation(self.0.iter().map(row).collect())
    }

    fn or(mut self, other: &Relation) -> Relation {
        self.0.iter_mut().zip(&other.0).for_each(|(row, more)| row.union_with(more));
        self
    }

    fn is_acyclic(&self) -> bool {
        let mut left = FixedBitSet::with_capacity(self.0.len());
        left.insert_range(..);
        // Most edges lead forward, so one pass from the back removes nearly everything.
        loop {
            let before = left.count_ones(..);
            for event in (0..self.0.len()).rev() {
                if self.0[event].is_disjoint(&left) {
                    left.remove(event);
                }
            }
            if left.is_clear() || left.count_ones(..) == before {
                return left.is_clear();
            }
        }
    }
}

/// Whether one order of all the SeqCst operations among `events` exists.
pub fn has_sequential_order(events: &[&Event]) -> bool {
    if events.iter().filter(|event| event.is_sequential).count() < 2 {
        return true;
    }
    let is_fence = |event: &Event| event.address.is_none();
    let is_itself = |a: &Event, b: &Event| a.is_sequential && a.moment() == b.moment();
    let from_fence = Relation::of(events, |a, b| is_fence(a) && a.happens_before(b));
    let to_fence = Relation::of(events, |a, b| is_fence(b) && a.happens_before(b));
    let ordered = Relation::of(events, |a, b| {
        // Something after `a` in its thread happens before something before `b` in its own.
        let later = Moment { time: a.moment().time + 1, ..a.moment() };
        a.precedes_in_thread(b)
            || a.moment().thread != b.moment().thread && b.before.knows(later, Link::HappensBefore)
            || (a.shares_location(b) || is_fence(a) && is_fence(b)) && a.happens_before(b)
            || a.precedes_in_location(b) && b.writes()
    });
    let between_fences =
        from_fence.then(&Relation::of(events, Event::precedes_in_location)).then(&to_fence);
    let itself = Relation::of(events, is_itself);
    let (starts, ends) = (from_fence.or(&itself), to_fence.or(&itself));
    starts.then(&ordered).then(&ends).or(&between_fences).is_acyclic()
}

/// Whether store buffers alone, as x86 has them, explain `events`.
pub fn is_total_store_order(events: &[&Event]) -> bool {
    let order = |a: &Event, b: &Event| {
        if a.moment().thread != b.moment().thread {
            return a.precedes_in_location(b) || a.happens_before(b);
        }
        let may_be_buffered = a.writes() && !b.writes() && a.drains[0] == b.drains[1];
        a.precedes_in_thread(b) && !may_be_buffered
    };
    Relation::of(events, order).is_acyclic()
}
