//! Reads a trace's shared steps as operations on locks, counts and channels, whose inner workings
//! need no search.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::{Mode, Touch};
use super::{Knowledge, Role, Sharing};
use crate::schedule::{Step, StepKind};

/// A shared step, and how it is to be treated.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub step: u32,
    pub role: Role,
    /// The step that it counts as part of: itself, or the first of an indivisible operation.
    pub start: u32,
    /// How it touches its address, if not as its kind says.
    pub mode: Option<Mode>,
}

/// The operations of one trace.
#[derive(Default)]
pub(super) struct Operations {
    /// In the order of their steps.
    pub events: Vec<Event>,
    /// The steps that successfully start to take a lock.
    pub acquisitions: FxHashSet<u32>,
    /// For each release of a lock, the acquisition that it ends.
    pub sections: FxHashMap<u32, u32>,
    /// The attempts on locks that failed.
    pub failed_attempts: Vec<u32>,
    /// The spans over which an `RwLock` is read, from its thread's acquisition to its release.
    pub readings: Vec<Range<u32>>,
    /// Steps that use an `RwLock` in some other way, such as `try_read`.
    pub other_rwlock_uses: Vec<u32>,
    /// The spans of steps that nothing comes between, in order.
    pub indivisible: Vec<Range<u32>>,
    /// The words that threads wait on or wake.
    pub futexes: FxHashSet<u64>,
    /// Whether several threads make additions to one word.
    pub shares_a_sum: bool,
}

impl Operations {
    /// Finds the operations, and rewrites `sharing`'s touches to match.
    pub fn of(sharing: &mut Sharing, knowledge: &Knowledge) -> Operations {
        let steps = &sharing.trace.steps[..];
        let event = |step: u32| Event {
            step,
            role: knowledge.role(&steps[step as usize]),
            start: step,
            mode: None,
        };
        let events = sharing.steps().map(event).collect();
        let mut operations = Operations { events, ..Operations::default() };
        operations.find_idle_wakes(sharing);
        if operations.events.iter().any(|event| event.role != Role::Plain) {
            operations.find_counts(steps);
            operations.find_sections(steps, knowledge);
            operations.find_indivisible_operations(steps);
            operations.indivisible.sort_unstable_by_key(|span| span.start);
        }
        let touches = sharing.touches.chunk_by_mut(|a, b| a.step == b.step);
        for (touches, event) in touches.zip(&operations.events) {
            for touch in touches {
                *touch =
                    Touch { step: event.start, mode: event.mode.unwrap_or(touch.mode), ..*touch };
            }
        }
        operations
    }

    /// The role of a shared step.
    pub fn role(&self, step: u32) -> Role {
        let found = self.events.binary_search_by_key(&step, |event| event.step);
        found.map_or(Role::Plain, |index| self.events[index].role)
    }

    /// Wakes commute while nobody has waited.
    fn find_idle_wakes(&mut self, sharing: &Sharing) {
        let steps = &sharing.trace.steps;
        // A thread may have been waiting since before the trace began.
        let sources = sharing.trace.edges.iter().filter_map(|edge| steps.get(edge.from as usize));
        let wakes = sources.filter(|step| step.kind == StepKind::Wake);
        let mut awaited: FxHashSet<u64> = wakes.map(|step| step.address).collect();
        for event in &mut self.events {
            let step = &steps[event.step as usize];
            match step.kind {
                StepKind::Wait => awaited.extend([step.address]),
                StepKind::Wake if !awaited.contains(&step.address) => event.mode = Some(Mode::Read),
                StepKind::Wake => {}
                _ => continue,
            }
            self.futexes.insert(step.address);
        }
    }

    /// Changes to a count commute, except for the one that drops the last reference.
    fn find_counts(&mut self, steps: &[Step]) {
        let (mut counted_later, mut adders) = (FxHashSet::default(), FxHashMap::default());
        for event in self.events.iter_mut().rev() {
            let step = &steps[event.step as usize];
            match event.role {
                Role::Addition => {
                    event.mode = Some(Mode::Addition);
                    self.shares_a_sum |=
                        *adders.entry(step.address).or_insert(step.thread) != step.thread;
                }
                Role::AddReference | Role::DropReference => {
                    let is_last = counted_later.insert(step.address);
                    if !is_last || event.role == Role::AddReference {
                        event.mode = Some(Mode::Reference);
                    }
                }
                // The address may have held another count before.
                _ if matches!(step.kind, StepKind::Write | StepKind::Free) => {
                    if step.size <= 8 {
                        counted_later.remove(&step.address);
                    } else {
                        let bytes = step.address..step.address.saturating_add(step.size.into());
                        counted_later.retain(|address| !bytes.contains(address));
                    }
                }
                _ => {}
            }
        }
    }
}
