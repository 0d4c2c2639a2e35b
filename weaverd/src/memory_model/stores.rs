//! The recent stores to one atomic location, in modification order.

use super::clock::{Link, Moment, Stamp};

/// How many stores back an operation can take its place.
const KEPT_STORES: usize = 16;
/// Ranks leave room for stores that take their place between two others.
const RANK_BITS: u32 = 24;

#[derive(Clone)]
pub struct Store {
    /// Its moment, with all that its thread knew.
    pub made: Stamp,
    /// What a load that acquires it learns.
    pub released: Stamp,
    /// Orders it among the location's stores.
    pub rank: u64,
    /// Its value. The newest store's is in memory, and is filled in when another follows it.
    pub value: u64,
    /// Its step, unless it was made before the history began.
    pub step: Option<u32>,
    /// Whether it read the store before it, so that none can come between them.
    pub is_update: bool,
    /// When each other thread first read it.
    pub readers: Vec<Moment>,
}

impl Store {
    /// Whether a thread at `now` knows of it, and so cannot go back past it.
    fn is_known(&self, now: &Stamp) -> bool {
        let mut witnesses = std::iter::once(&self.made.moment).chain(&self.readers);
        witnesses.any(|moment| now.follows(*moment, Link::HappensBefore))
    }

    pub fn note_reader(&mut self, moment: Moment) {
        if !self.readers.iter().any(|reader| reader.thread == moment.thread) {
            self.readers.push(moment);
        }
    }
}

pub struct History {
    pub size: u32,
    /// The oldest first.
    stores: Vec<Store>,
    /// The store that was made last, which need not be the newest in order.
    pub last_made: Stamp,
    /// Each thread's latest read since then.
    pub reads: Vec<Stamp>,
    has_forgotten: bool,
}

impl History {
    /// Starts from the write that is in memory.
    pub fn new(size: u32, first: Store) -> History {
        let last_made = first.made.clone();
        History { size, stores: vec![first], last_made, reads: Vec::new(), has_forgotten: false }
    }

    /// The rank of a store that is the newest at `time`.
    pub fn rank_at(time: u32) -> u64 {
        u64::from(time) << RANK_BITS
    }

    /// The store that has `age` newer ones.
    pub fn aged(&self, age: usize) -> &Store {
        &self.stores[self.stores.len() - 1 - age]
    }

    pub fn aged_mut(&mut self, age: usize) -> &mut Store {
        let index = self.stores.len() - 1 - age;
        &mut self.stores[index]
    }

    /// The age of the oldest store that coherence lets a thread at `now` read or follow, and
    /// whether there may have been older ones.
    pub fn oldest_visible(&self, now: &Stamp) -> (usize, bool) {
        match self.stores.iter().rev().position(|store| store.is_known(now)) {
            Some(age) => (age, false),
            None => (self.stores.len() - 1, self.has_forgotten),
        }
    }

    /// The rank of a store made at `time` that directly follows the one of this age.
    pub fn rank_after(&self, age: usize, time: u32) -> u64 {
        match age {
            0 => History::rank_at(time),
            _ => self.aged(age).rank.midpoint(self.aged(age - 1).rank),
        }
    }

    /// Puts `store` directly after the one of this age.
    pub fn insert(&mut self, age: usize, store: Store) {
        self.last_made = store.made.clone();
        self.reads.clear();
        self.stores.insert(self.stores.len() - age, store);
        if self.stores.len() > KEPT_STORES {
            self.stores.remove(0);
            self.has_forgotten = true;
        }
    }
}
