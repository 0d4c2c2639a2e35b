//! Atomic operations and fences whose orderings are known: what they order, and what they may see.

use super::clock::{Link, Stamp};
use super::consistency::{Event, has_sequential_order, is_total_store_order};
use super::shadow::Entry;
use super::stores::{History, Store};
use super::{Access, Classify, Half, MemoryModel, Nature, Ordering, Weakness};
use crate::schedule::ThreadId;

/// How many of the latest operations a weak choice can be checked against.
const KEPT_EVENTS: usize = 512;
/// A choice that passes over no more than this many is checked before it is offered.
const FEW_EVENTS: usize = 48;
const MOST_EARLY_CHECKS: u32 = 256;
const TOO_OLD: &str = "a load could have seen a store too far back to try";

/// What an atomic access did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A load, or an exchange that failed.
    Load,
    /// A store.
    Store,
    /// A read-modify-write that succeeded.
    Update,
}

/// An atomic access in the program's own unoptimised code.
#[derive(Clone, Copy)]
pub struct Operation {
    /// Its access.
    pub access: Access,
    /// What it did.
    pub effect: Effect,
    /// The ordering that applies to that.
    pub ordering: Ordering,
    /// Whether its instruction empties an x86 store buffer.
    pub is_locked: bool,
    /// What was in memory before it.
    pub newest: u64,
}

/// What a weak choice comes to.
pub struct Placement {
    /// The step of the oldest store that the operation passes over.
    pub missed: Option<u32>,
    pub shows_on_x86: bool,
}

impl MemoryModel {
    /// The history of an access's location, begun anew if something else has written there.
    fn history(&mut self, access: &Access) -> &mut History {
        let latest = self.shadow.latest_write(access);
        let time = latest.map_or(0, |entry| entry.time);
        let is_current = |history: &History| {
            (history.size, history.last_made.moment.time) == (access.size, time)
        };
        if !self.histories.get(&access.address).is_some_and(is_current) {
            let is_atomic = |entry: &&Entry| entry.access.nature == Some(Nature::Atomic);
            let first = Store {
                made: latest.map_or_else(Stamp::default, |entry| Stamp {
                    moment: entry.moment(),
                    ..entry.released.clone()
                }),
                released: latest.filter(is_atomic).map(|e| e.released.clone()).unwrap_or_default(),
                rank: History::rank_at(self.time),
                value: 0,
                step: None,
                is_update: false,
                readers: Vec::new(),
            };
            self.histories.insert(access.address, History::new(access.size, first));
        }
        self.histories.get_mut(&access.address).expect("it is current or new")
    }

    /// The value that a thread's next access would read from the store of this age, if coherence
    /// lets it go that far back.
    pub fn older_value(&mut self, access: &Access, age: usize) -> Option<u64> {
        let now = self.now(access.thread);
        let history = self.history(access);
        (1..=history.oldest_visible(&now).0).contains(&age).then(|| history.aged(age).value)
    }

    /// What follows if `operation` takes its place at the store of this age, unless the model
    /// forbids that. [`Self::older_value`] must have allowed the age.
    pub fn place(&mut self, operation: &Operation, age: usize) -> Option<Placement> {
        let missed = self.history(&operation.access).aged(age - 1).step;
        let event = self.event_at(operation, age)?;
        let Some(since) = self.events_since_missed(operation, age) else {
            self.gaps.insert(TOO_OLD);
            return None;
        };
        let events: Vec<&Event> = self.events.range(since..).chain([&event]).collect();
        has_sequential_order(&events)
            .then(|| Placement { missed, shows_on_x86: is_total_store_order(&events) })
    }

    /// The event that `operation` would be at this age, unless it would split an update from the
    /// store that it read.
    fn event_at(&mut self, operation: &Operation, age: usize) -> Option<Event> {
        let Operation { access, effect, ordering, is_locked, .. } = *operation;
        let mut after = self.now(access.thread);
        let (before, drains) = (after.clock.clone(), self.threads[access.thread.index()].drains);
        let history = &self.histories[&access.address];
        if effect != Effect::Load && age > 0 && history.aged(age - 1).is_update {
            return None;
        }
        if effect != Effect::Store && ordering.acquires() {
            after.clock.join(&history.aged(age).released, Link::HappensBefore);
        }
        let place = match effect {
            Effect::Load => 2 * history.aged(age).rank + 1,
            _ => 2 * history.rank_after(age, after.moment.time),
        };
        let (address, is_sequential) = (Some(access.address), ordering == Ordering::SeqCst);
        let drains = [drains, drains + u32::from(is_locked)];
        Some(Event { after, before, address, place, is_sequential, drains })
    }

    /// When the first of the stores that an operation of this age passes over was made.
    fn first_missed(&self, operation: &Operation, age: usize) -> u32 {
        let history = &self.histories[&operation.access.address];
        (0..age).map(|newer| history.aged(newer).made.moment.time).min().unwrap_or(self.time)
    }

    /// The index of the first event that could be on a cycle with this choice, if it is still kept.
    fn events_since_missed(&self, operation: &Operation, age: usize) -> Option<usize> {
        let mut start = self.first_missed(operation, age);
        for (missed, chosen) in self.weak_choices.iter().rev() {
            start = if *chosen >= start { start.min(*missed) } else { start };
        }
        let since = self.events.partition_point(|event| event.moment().time < start);
        (since > 0 || self.events.len() < KEPT_EVENTS).then_some(since)
    }

    /// How many places `operation` could take, counting from the newest, if any but the newest
    /// gives something that no other schedule would. `may_fail` says that it compares first.
    pub fn places(&mut self, operation: &Operation, may_fail: bool) -> u32 {
        let now = self.now(operation.access.thread);
        let history = self.history(&operation.access);
        let (oldest, is_cut) = history.oldest_visible(&now);
        // Otherwise another schedule simply runs this operation before that store.
        let is_bound = |store: &Stamp| now.follows(store.moment, Link::Causal);
        // No schedule makes a store both before and after another, as an earlier weak choice may have.
        let made_at = |age| history.aged(age).made.moment.time;
        let is_reordered = (0..oldest).any(|age| made_at(age) < made_at(age + 1));
        if oldest == 0 || !is_bound(&history.aged(0).made) && !is_reordered {
            return 1;
        }
        let as_load = Operation { effect: Effect::Load, ordering: Ordering::Relaxed, ..*operation };
        let operation =
            if may_fail && operation.ordering != Ordering::SeqCst { &as_load } else { operation };
        let is_possible = |age: &usize| {
            if operation.ordering == Ordering::SeqCst
                && self.last_weak < self.first_missed(operation, *age)
            {
                return false;
            }
            let since = self.events_since_missed(operation, *age);
            if since.is_none_or(|since| self.events.len() - since > FEW_EVENTS)
                || self.early_checks >= MOST_EARLY_CHECKS
            {
                return self.event_at(operation, *age).is_some();
            }
            self.early_checks += 1;
            self.place(operation, *age).is_some()
        };
        let age = (1..=oldest).rev().find(is_possible).unwrap_or(0);
        if is_cut && age == oldest {
            self.gaps.insert(TOO_OLD);
        }
        age as u32 + 1
    }

    /// Carries out `operation` at the store of this age. `written` is its value if that is not 0.
    pub fn atomic(&mut self, operation: &Operation, age: usize, written: u64, classify: Classify) {
        let Operation { access, effect, ordering, .. } = *operation;
        self.history(&access).aged_mut(0).value = operation.newest;
        let missed = self.first_missed(operation, age);
        let mut event = self.event_at(operation, age).expect("the place was checked");
        self.time += 1;
        let (moment, reads) = (event.moment(), effect != Effect::Store);
        self.weak_choices.extend((age > 0).then_some((missed, moment.time)));
        let [acquires, releases] =
            [(Half::Acquire, reads), (Half::Release, effect != Effect::Load)]
                .map(|(half, applies)| applies && self.has_half(&access, effect, ordering, half));
        let history = self.histories.get_mut(&access.address).expect("it was just looked up");
        let thread = &mut self.threads[access.thread.index()];
        if reads {
            let store = history.aged_mut(age);
            store.note_reader(moment);
            let learner = if acquires { &mut thread.clock } else { &mut thread.for_acquire_fence };
            learner.join(&store.released, Link::HappensBefore);
        }
        thread.clock.join(&history.last_made, Link::Causal);
        let mut released = Stamp::default();
        if effect == Effect::Load {
            history.reads.retain(|read| read.moment.thread != access.thread);
            history.reads.push(Stamp { clock: thread.clock.clone(), moment });
        } else {
            history.reads.iter().for_each(|read| thread.clock.join(read, Link::Causal));
            let made = Stamp { clock: thread.clock.clone(), moment };
            released = if releases { made.clone() } else { thread.release_fence.clone() };
            // An update carries on the release sequence that it reads from.
            if reads {
                released = released.joined(&history.aged(age).released);
            }
            let (rank, step) = (event.place / 2, Some(access.step));
            let readers = Vec::new();
            history.insert(
                age,
                Store { made, released, rank, value: written, step, is_update: reads, readers },
            );
            released = history.aged(0).released.clone();
        }
        thread.drains = event.drains[1];
        thread.after_sequential_update = operation.is_locked && ordering == Ordering::SeqCst;
        event.after.clock = thread.clock.clone();
        if ordering != Ordering::SeqCst {
            self.last_weak = moment.time;
        }
        self.keep(event);
        self.check(Entry::new(access, moment.time, released), reads, classify);
    }

    /// Whether an operation acquires or releases. If it does not, that may be why a race is one.
    fn has_half(
        &mut self,
        access: &Access,
        effect: Effect,
        ordering: Ordering,
        half: Half,
    ) -> bool {
        let has = if half == Half::Acquire { ordering.acquires() } else { ordering.releases() };
        if has || self.strengthened.contains(&(access.pc, access.callers, half)) {
            return true;
        }
        let is_alike = |other: &Weakness| {
            (other.access.pc, other.access.callers, other.half) == (access.pc, access.callers, half)
        };
        const MOST_KEPT: usize = 48;
        let stale = self.weaknesses.iter().rposition(is_alike);
        if let Some(stale) = stale.or((self.weaknesses.len() == MOST_KEPT).then_some(0)) {
            self.weaknesses.remove(stale);
        }
        self.weaknesses.push(Weakness { access: *access, effect, ordering, half });
        false
    }

    /// A fence with this ordering.
    pub fn fence(&mut self, id: ThreadId, ordering: Ordering) {
        let before = self.now(id);
        self.time += 1;
        let thread = &mut self.threads[id.index()];
        if ordering.acquires() {
            let clock = std::mem::take(&mut thread.for_acquire_fence);
            thread.clock.join(&Stamp { clock, ..Stamp::default() }, Link::HappensBefore);
        }
        let after = Stamp { clock: thread.clock.clone(), moment: before.moment };
        if ordering.releases() {
            thread.release_fence = after.clone();
        }
        if ordering == Ordering::SeqCst {
            thread.drains += 1;
            let drains = [thread.drains - 1, thread.drains];
            // A fence that comes before every store is on no cycle.
            if !self.histories.is_empty() {
                let (before, address) = (before.clock, None);
                self.keep(Event { after, before, address, place: 0, is_sequential: true, drains });
            }
        }
    }

    /// A SeqCst `compiler_fence`. Libraries put one after a SeqCst update to make a fence on x86.
    pub fn compiler_fence(&mut self, id: ThreadId) {
        if std::mem::take(&mut self.thread(id).after_sequential_update) {
            self.fence(id, Ordering::SeqCst);
        }
    }

    /// Whether no other thread has used the atomic of this access.
    pub fn is_private(&mut self, access: &Access) -> bool {
        let history = self.history(access);
        let is_own = |stamp: &Stamp| stamp.moment.time == 0 || stamp.moment.thread == access.thread;
        is_own(&history.last_made) && history.reads.iter().all(is_own)
    }

    fn keep(&mut self, event: Event) {
        if self.events.len() == KEPT_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }
}
