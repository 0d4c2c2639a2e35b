//! Explains a deadlock or a livelock: who waits for what, who holds it, and the cycle.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::cause::changes;
use super::inspect::{Calls, Inspector, Seen};
use super::operations::Operation;
use super::wording::{at, callee};
use crate::engine::{Machine, Status, Wait};
use crate::report::{Stack, count, list};
use crate::schedule::{Step, StepKind, ThreadId};

/// A waiter's lock is among the last few addresses that it changed atomically.
const CANDIDATES: usize = 8;
/// How many of each thread's last changes to such an address are examined.
const HISTORY: usize = 4;
const NAMED_IN_CYCLE: usize = 8;

/// The steps that show which lock each thread last tried, and who took and released those locks.
pub fn evidence(steps: &[Step]) -> BTreeSet<usize> {
    let mut candidates: FxHashMap<ThreadId, Vec<u64>> = FxHashMap::default();
    for step in steps.iter().rev().filter(|step| step.kind == StepKind::Atomic) {
        let addresses = candidates.entry(step.thread).or_default();
        if addresses.len() < CANDIDATES && !addresses.contains(&step.address) {
            addresses.push(step.address);
        }
    }
    let addresses: FxHashSet<u64> = candidates.into_values().flatten().collect();
    let mut seen: FxHashMap<(ThreadId, u64), usize> = FxHashMap::default();
    let is_wanted = |at: &usize| {
        let step = &steps[*at];
        changes(step) && addresses.contains(&step.address) && {
            let count = seen.entry((step.thread, step.address)).or_default();
            *count += 1;
            *count <= HISTORY
        }
    };
    (0..steps.len()).rev().filter(is_wanted).collect()
}

/// The threads of a stuck subject.
pub struct Stuck<'a> {
    machine: &'a Machine,
    inspector: &'a mut Inspector,
    threads: &'a [String],
    /// Each thread's examined steps, with their indices.
    seen: Vec<Vec<(usize, &'a Seen)>>,
    /// The calls of each thread that has not exited.
    pending: FxHashMap<ThreadId, Calls>,
    /// The threads that have been seen to change each address.
    changers: FxHashMap<u64, BTreeSet<ThreadId>>,
    holders: FxHashMap<u64, Vec<&'a Seen>>,
}

/// One stuck thread.
struct Waiter {
    thread: ThreadId,
    calls: Calls,
    caption: String,
    /// The threads that it is known to need.
    needs: Vec<ThreadId>,
    /// Whether it sleeps with no timeout.
    is_asleep: bool,
}

/// Why a subject is stuck.
pub struct Explanation {
    /// Every stuck thread's stack.
    pub stacks: Vec<Stack>,
    /// The sentence about the cycle among them, if there is one.
    pub cycle: Option<String>,
    /// Whether some of them sleep for good, each needing another, whatever the rest may do.
    pub is_deadlock: bool,
}

impl<'a> Stuck<'a> {
    pub fn new(
        machine: &'a Machine,
        inspector: &'a mut Inspector,
        examined: &'a BTreeMap<usize, Seen>,
        threads: &'a [String],
    ) -> Self {
        let mut seen = vec![Vec::new(); machine.threads().count()];
        let mut changers: FxHashMap<u64, BTreeSet<ThreadId>> = FxHashMap::default();
        for (at, examined @ Seen { step, .. }) in examined {
            seen[step.thread.index()].push((*at, examined));
            changers.entry(step.address).or_default().extend(changes(step).then_some(step.thread));
        }
        let calls = |thread| {
            let futex = match machine.status(thread) {
                Status::Exited => return None,
                Status::Blocked(Wait::Futex { address, .. }) => address,
                _ => 0,
            };
            Some((thread, inspector.calls(machine, thread, futex)))
        };
        let pending = machine.threads().filter_map(calls).collect();
        Stuck {
            machine,
            inspector,
            threads,
            seen,
            pending,
            changers,
            holders: FxHashMap::default(),
        }
    }

    pub fn explain(mut self) -> Explanation {
        let waiters: Vec<Waiter> =
            self.machine.threads().filter_map(|id| self.waiter(id)).collect();
        let asleep = || waiters.iter().filter(|waiter| waiter.is_asleep);
        let is_lost = |waiter: &Waiter, holder: &ThreadId| {
            *holder == waiter.thread || self.machine.status(*holder) == Status::Exited
        };
        let is_deadlock = cycle(asleep()).is_some()
            || asleep().any(|waiter| waiter.needs.iter().any(|holder| is_lost(waiter, holder)));
        let cycle = cycle(waiters.iter());
        let cycle = cycle.map(|cycle| {
            let mut names: Vec<_> =
                cycle.iter().map(|id| self.threads[id.index()].clone()).collect();
            if names.len() > NAMED_IN_CYCLE + 1 {
                let others = names.drain(NAMED_IN_CYCLE..).count();
                names.push(count(others as u64, "more thread"));
            }
            format!("The cycle of waits: {} → {}.", names.join(" → "), names[0])
        });
        let stack = |waiter: Waiter| Stack {
            thread: waiter.thread.index(),
            caption: waiter.caption,
            frames: waiter.calls.own,
        };
        Explanation { stacks: waiters.into_iter().map(stack).collect(), cycle, is_deadlock }
    }

    fn waiter(&mut self, thread: ThreadId) -> Option<Waiter> {
        let wait = match self.machine.status(thread) {
            _ if self.machine.is_harness(thread) => return None,
            Status::Exited => return None,
            Status::Blocked(wait) => Some(wait),
            Status::Runnable | Status::Spinning => None,
        };
        let futex = if let Some(Wait::Futex { address, .. }) = wait { address } else { 0 };
        let calls = self.pending[&thread].clone();
        let inside = callee(&calls).map(|callee| format!(" in `{callee}`")).unwrap_or_default();
        let lock = self.lock_tried(thread, &calls).or((futex != 0).then_some(futex));
        let is_asleep = futex != 0 && self.machine.deadline(thread).is_none();
        let (futex, mut needs) = (calls.condition.unwrap_or(futex), Vec::new());
        let caption = match (wait, lock) {
            (Some(Wait::Gate | Wait::Gathering(_) | Wait::Race(_) | Wait::Done), _) => return None,
            (Some(Wait::Futex { joining: Some(other), .. }), _) => {
                needs.push(other);
                format!("waits for {} to end", self.threads[other.index()])
            }
            (wait, Some(lock)) if calls.is_acquiring() => {
                if !self.holders.contains_key(&lock) {
                    self.holders.insert(lock, self.holders_of(lock));
                }
                let holders = &self.holders[&lock];
                needs.extend(holders.iter().map(|seen| seen.step.thread));
                let holder = |seen: &Seen| {
                    let (id, since) = (seen.step.thread, at(seen.calls.own.first()));
                    let name = if id == thread { "itself" } else { &self.threads[id.index()] };
                    let gone =
                        if self.machine.status(id) == Status::Exited { "exited; " } else { "" };
                    format!("{name} ({gone}locked{since})")
                };
                let holders: Vec<String> = holders.iter().copied().map(holder).collect();
                let holders = list(&holders.iter().map(String::as_str).collect::<Vec<_>>());
                let held = if holders.is_empty() { "" } else { ", held by " };
                let verb = if wait.is_some() { "waits for" } else { "spins on" };
                format!("{verb} the lock `{}`{held}{holders}", self.inspector.name(lock))
            }
            (Some(Wait::Futex { .. }), _) if calls.operation == Some(Operation::Plumbing) => {
                "waits for its threads to end".to_owned()
            }
            (Some(Wait::Futex { .. }), _) => match self.inspector.named(futex) {
                Some(named) if named.is_own && calls.operation == Some(Operation::Wait) => {
                    format!(
                        "waits on `{}`, which no thread is left to notify",
                        self.inspector.name(futex)
                    )
                }
                _ => format!("waits{inside}, and no thread is left to wake it"),
            },
            (Some(Wait::Descriptors(descriptors)), _) => {
                let numbers: Vec<String> =
                    descriptors.iter().map(|(fd, _)| fd.to_string()).collect();
                format!("waits{inside} for descriptor {}", numbers.join(" or "))
            }
            (Some(Wait::Sleep), _) => format!("sleeps{inside}"),
            (Some(Wait::Kernel), _) => format!("waits{inside} for a child process or a file lock"),
            (Some(Wait::Child | Wait::Vfork), _) => format!("waits{inside} for a child process"),
            (Some(Wait::Stopped), _) => "is stopped, and nothing continues it".to_owned(),
            (Some(Wait::Signal(_)), _) => format!("waits{inside} for a signal"),
            (Some(Wait::Driver), _) => "waits for a script or a breakpoint".to_owned(),
            (None, _) => "spins, and no thread will change what it waits for".to_owned(),
        };
        Some(Waiter { thread, calls, caption, needs, is_asleep })
    }

    /// The lock word: of all that the pending call touched, what its outermost code touched first.
    fn lock_tried(&self, thread: ThreadId, calls: &Calls) -> Option<u64> {
        let own = self.seen[thread.index()].iter().rev().map(|(_, seen)| seen);
        let in_call = own.take_while(|seen| seen.calls.own == calls.own);
        let entry = |calls: &Calls| calls.all[..calls.depth].last()?.function.clone();
        let tries = in_call.filter(|seen| {
            let is_same_kind = calls.inside.is_empty() && seen.calls.all[0].system
                || entry(&seen.calls) == entry(calls);
            seen.step.kind == StepKind::Atomic && seen.calls.is_acquiring() && is_same_kind
        });
        let first = tries.clone().max_by_key(|seen| std::cmp::Reverse(seen.calls.depth))?;
        // One line may take several locks by the same code. The last of them is the pending one.
        let has_lines = first.calls.all[0].location.is_some();
        let is_same_code = |seen: &&&Seen| {
            seen.calls.all == first.calls.all && (has_lines || seen.step.pc == first.step.pc)
        };
        tries.clone().find(is_same_code).map(|seen| seen.step.address)
    }

    /// The step at which each holder of a lock took it.
    fn holders_of(&self, lock: u64) -> Vec<&'a Seen> {
        let mut holders = Vec::new();
        for thread in self.changers.get(&lock).into_iter().flatten() {
            let pending = self.pending.get(thread).filter(|calls| calls.is_acquiring());
            let pending =
                pending.filter(|calls| self.lock_tried(*thread, calls).is_none_or(|it| it == lock));
            let is_pending = |seen: &Seen| pending.is_some_and(|calls| calls.own == seen.calls.own);
            let mut history = self.seen[thread.index()].iter().rev().filter(|(_, seen)| {
                let Seen { step, values: [before, after], calls, .. } = seen;
                let took_effect = before != after || !calls.is_acquiring();
                step.address == lock && changes(step) && took_effect
            });
            let last = history.find(|(_, seen)| {
                !(is_pending(seen) && seen.calls.is_acquiring() && !from_free(seen))
            });
            holders.extend(last.filter(|(_, seen)| seen.calls.is_acquiring()));
        }
        // Only readers share. A writer that seems to hold it earlier gave up.
        holders.sort_by_key(|(at, _)| *at);
        let latest = holders.last().map(|(at, _)| *at);
        holders.retain(|(at, seen)| {
            Some(*at) == latest || seen.calls.operation == Some(Operation::ReadLock)
        });
        holders.into_iter().map(|(_, seen)| seen).collect()
    }
}

/// Whether a step found a lock free, and so took it whatever line it was on.
fn from_free(seen: &Seen) -> bool {
    seen.values[0].is_some_and(|value| value.bits == 0)
}

/// The first cycle of two or more threads, each of which needs the next.
fn cycle<'a>(waiters: impl Iterator<Item = &'a Waiter>) -> Option<Vec<ThreadId>> {
    let mut unvisited: BTreeMap<_, _> = waiters.map(|it| (it.thread, it.needs.iter())).collect();
    while let Some(first) = unvisited.pop_first() {
        let (mut depths, mut path) = (FxHashMap::from_iter([(first.0, 0)]), vec![first]);
        while let Some((thread, needs)) = path.last_mut() {
            let Some(next) = needs.find(|next| *next != thread) else {
                depths.remove(thread);
                path.pop();
                continue;
            };
            if let Some(&depth) = depths.get(next) {
                return Some(path[depth..].iter().map(|(thread, _)| *thread).collect());
            }
            if let Some(step) = unvisited.remove_entry(next) {
                depths.insert(*next, path.len());
                path.push(step);
            }
        }
    }
    None
}
