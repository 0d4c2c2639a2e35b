//! Finds critical sections, and the attempts on locks that failed.

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::Mode;
use super::operations::Operations;
use super::{Knowledge, Reduction, Role};
use crate::schedule::{Step, StepKind, ThreadId};

/// How far from its word a reentrant lock keeps its owner.
const OWNER_DISTANCE: u64 = 16;

/// What one thread last did with one word, as indices of events.
#[derive(Clone, Copy, Default)]
struct Latest {
    /// A load that nothing has followed.
    load: Option<usize>,
    /// An attempt that is not known to have failed: where it starts, and its atomic step.
    attempt: Option<(usize, usize)>,
    is_waiting: bool,
}

impl Operations {
    /// An attempt has failed if its thread's next act on the word is to wait. Otherwise that act
    /// is the release.
    pub(super) fn find_sections(&mut self, steps: &[Step], knowledge: &Knowledge) {
        let words = |test: fn(Role) -> bool| -> FxHashSet<u64> {
            let events = self.events.iter().filter(|event| test(event.role));
            events.map(|event| steps[event.step as usize].address).collect()
        };
        let locks = words(|role| role.acquires() || role.waits());
        let rwlocks = words(|role| matches!(role, Role::ReadLock | Role::WriteLock));
        let mut latest: FxHashMap<(ThreadId, u64), Latest> = FxHashMap::default();
        for index in 0..self.events.len() {
            let event = self.events[index];
            let step = &steps[event.step as usize];
            let is_trusted_wait =
                event.role == Role::RwLockWait && !knowledge.allows(Reduction::RwLocks);
            if !locks.contains(&step.address) || is_trusted_wait {
                continue;
            }
            let own = latest.entry((step.thread, step.address)).or_default();
            let is_rwlock = rwlocks.contains(&step.address);
            if event.role.waits() || step.kind == StepKind::Wait {
                let load = own.load.filter(|_| event.role == Role::RwLockWait);
                let failed = own.attempt.map(|(start, atomic)| {
                    // A reader's exchange may have failed after a load that was no mistake.
                    if self.events[atomic].role == Role::ReadLock { atomic } else { start }
                });
                let failed = failed.or(load);
                let failed = failed.filter(|_| !own.is_waiting);
                self.failed_attempts.extend(failed.map(|failed| self.events[failed].step));
                *own = Latest { is_waiting: true, ..Latest::default() };
            } else if step.kind == StepKind::Read {
                (own.load, own.is_waiting) = (Some(index), false);
            } else if step.kind == StepKind::Atomic {
                let Latest { load, attempt, .. } = std::mem::take(own);
                let is_release = attempt.is_some() && !event.role.acquires();
                let is_usual = if is_release { step.adds } else { event.role.acquires() };
                if is_rwlock && (!is_usual || attempt.is_some() && !is_release) {
                    self.other_rwlock_uses.push(event.step);
                }
                if event.role.acquires() {
                    let start = match event.role {
                        Role::ReadLock => load,
                        Role::ReentrantLock => index.checked_sub(1).filter(|before| {
                            let look = &steps[self.events[*before].step as usize];
                            (look.thread, look.kind) == (step.thread, StepKind::Read)
                                && look.address.abs_diff(step.address) <= OWNER_DISTANCE
                        }),
                        _ => None,
                    };
                    own.attempt = Some((start.unwrap_or(index), index));
                }
                if let Some(attempt) = attempt {
                    self.add_section(steps, attempt, is_release.then_some(index));
                }
            }
        }
        for attempt in latest.into_values().filter_map(|own| own.attempt) {
            self.add_section(steps, attempt, None);
        }
    }

    fn add_section(&mut self, steps: &[Step], (start, atomic): (usize, usize), end: Option<usize>) {
        let (first, acquisition) = (self.events[start].step, self.events[atomic]);
        self.acquisitions.insert(first);
        let release = end.map(|end| self.events[end].step);
        self.sections.extend(release.map(|release| (release, first)));
        if acquisition.role == Role::ReadLock {
            self.readings.push(acquisition.step..release.unwrap_or(steps.len() as u32));
            for index in [atomic].into_iter().chain(end) {
                self.events[index].mode = Some(Mode::Read);
            }
        }
        let (thread, span) =
            (steps[first as usize].thread, first as usize..acquisition.step as usize);
        if start != atomic && steps[span].iter().all(|step| step.thread == thread) {
            self.events[start..=atomic].iter_mut().for_each(|event| event.start = first);
            self.indivisible.push(first..acquisition.step + 1);
        }
    }
}
