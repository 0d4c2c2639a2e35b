//! Scenarios whose only fault is one ordering that is too weak. shuttle has no model of those.
use crate::cases::Case;
use crate::sync::imp::sync::atomic::{fence, AtomicUsize};
use crate::sync::*;
use std::sync::atomic::Ordering::{self, *};

pub const CASES: &[(&str, Case)] = &[
    ("message", message),
    ("dekker", dekker),
    ("seqlock", seqlock),
    ("ticket_lock", ticket_lock),
    ("ring", ring),
    ("slot_queue", slot_queue),
    ("work_stealing", work_stealing),
    ("hazard_pointer", hazard_pointer),
    ("long_histogram", long_histogram),
];

/// Plain memory, which loom sees only in a cell of its own.
#[derive(Default)]
struct Plain(
    #[cfg(feature = "loom")] loom::cell::Cell<usize>,
    #[cfg(not(feature = "loom"))] std::cell::Cell<usize>,
);

// SAFETY: the scenarios order their accesses, except where that is their bug.
unsafe impl Sync for Plain {}

type Atomics<const N: usize> = [AtomicUsize; N];

fn or_relaxed(fixed: bool, ordering: Ordering) -> Ordering {
    if fixed {
        ordering
    } else {
        Relaxed
    }
}

fn full_fence(fixed: bool) {
    fence(if fixed { SeqCst } else { AcqRel });
}

fn message(fixed: bool) {
    race(2, Atomics::<2>::default(), move |[value, ready], i| {
        if i == 0 {
            value.store(7, Relaxed);
            ready.store(1, or_relaxed(fixed, Release));
        } else if ready.load(Acquire) == 1 {
            assert!(value.load(Relaxed) == 7, "BUG: stale value");
        }
    });
}

fn dekker(fixed: bool) {
    let state = race(2, Atomics::<3>::default(), move |state, i| {
        state[i].store(1, Release);
        full_fence(fixed);
        if state[1 - i].load(Acquire) == 0 {
            state[2].fetch_add(1, Relaxed);
        }
    });
    assert!(state[2].load(Relaxed) < 2, "BUG: both entered");
}

fn seqlock(fixed: bool) {
    race(3, Atomics::<3>::default(), move |[version, low, high], i| {
        for round in 1..=2 {
            if i == 0 {
                version.store(2 * round - 1, Relaxed);
                fence(Release);
                low.store(round, Relaxed);
                high.store(round, Relaxed);
                version.store(2 * round, Release);
                continue;
            }
            let (before, halves) = (version.load(Acquire), [low.load(Relaxed), high.load(Relaxed)]);
            if fixed {
                fence(Acquire);
            }
            let is_whole = before % 2 == 0 && version.load(Relaxed) == before;
            assert!(!is_whole || halves[0] == halves[1], "BUG: torn read");
        }
    });
}

fn ticket_lock(fixed: bool) {
    race(3, <(Atomics<2>, Plain)>::default(), move |([next, serving], total), _| {
        let ticket = next.fetch_add(1, Relaxed);
        while serving.load(Acquire) != ticket {
            thread::yield_now();
        }
        total.0.set(total.0.get() + 1);
        serving.store(ticket + 1, or_relaxed(fixed, Release));
    });
}

/// The consumer frees a slot without releasing it, which matters once the ring has gone round.
fn ring(fixed: bool) {
    race(2, <(Atomics<2>, [Plain; 2])>::default(), move |([head, tail], slots), i| {
        for _ in 0..4 {
            let (own, other) = if i == 0 { (tail, head) } else { (head, tail) };
            let (at, limit) = (own.load(Relaxed), other.load(Acquire));
            if i == 0 && at - limit < slots.len() {
                slots[at % 2].0.set(at);
                tail.store(at + 1, Release);
            } else if i == 1 && at < limit {
                assert!(slots[at % 2].0.get() == at, "BUG: wrong item");
                head.store(at + 1, or_relaxed(fixed, Release));
            }
        }
    });
}

/// A bounded queue with a stamp on each slot, for two producers and two consumers.
fn slot_queue(fixed: bool) {
    let stamps = [AtomicUsize::new(0), AtomicUsize::new(1)];
    race(
        4,
        (Atomics::<2>::default(), stamps, <[Plain; 2]>::default()),
        move |(ends, stamps, slots), i| {
            let (takes, end) = (i % 2, &ends[i % 2]);
            for _ in 0..2 {
                let at = end.load(Relaxed);
                let is_turn = stamps[at % 2].load(Acquire) == at + takes;
                if is_turn && end.compare_exchange(at, at + 1, Relaxed, Relaxed).is_ok() {
                    slots[at % 2].0.set(slots[at % 2].0.get() + 1);
                    stamps[at % 2].store(at + 1 + takes, or_relaxed(fixed || takes == 0, Release));
                }
            }
        },
    );
}

/// The owner of a Chase-Lev deque and two thieves must not take the same one of its three items.
fn work_stealing(fixed: bool) {
    let ends = [AtomicUsize::new(1), AtomicUsize::new(4)];
    race(3, (ends, Atomics::<4>::default()), move |([top, bottom], taken), i| {
        let claim = |first| top.compare_exchange(first, first + 1, SeqCst, Relaxed).is_ok();
        for _ in 0..2 {
            let item = if i == 0 {
                let last = bottom.load(Relaxed) - 1;
                bottom.store(last, Relaxed);
                full_fence(fixed);
                let first = top.load(Relaxed);
                let has_it = first < last || first == last && claim(first);
                if first >= last {
                    bottom.store(last + 1, Relaxed);
                }
                has_it.then_some(last)
            } else {
                let first = top.load(Acquire);
                fence(SeqCst);
                (first < bottom.load(Acquire) && claim(first)).then_some(first)
            };
            assert!(
                item.is_none_or(|item| taken[item].fetch_add(1, Relaxed) == 0),
                "BUG: taken twice"
            );
        }
    });
}

fn hazard_pointer(fixed: bool) {
    race(
        3,
        <(AtomicUsize, Atomics<3>, [Plain; 3])>::default(),
        move |(current, hazards, nodes), i| {
            if i == 0 {
                for old in 0..2 {
                    current.store(old + 1, Release);
                    fence(SeqCst);
                    if hazards[1..].iter().all(|hazard| hazard.load(Acquire) != old + 1) {
                        nodes[old].0.set(1);
                    }
                }
                return;
            }
            let node = current.load(Acquire);
            hazards[i].store(node + 1, Release);
            full_fence(fixed);
            assert!(current.load(Acquire) != node || nodes[node].0.get() == 0, "BUG: retired");
            hazards[i].store(0, Release);
        },
    );
}

/// Ordinary work with no bug: two threads count words in tables of their own, and merge under a lock.
fn long_histogram(_: bool) {
    race(2, Mutex::new(std::collections::BTreeMap::new()), |totals, i| {
        for batch in 0..20 {
            let mut counts = std::collections::BTreeMap::new();
            (0..5000usize)
                .for_each(|n| *counts.entry((n * 7919 + batch + i) % 1000).or_insert(0u64) += 1);
            let mut totals = totals.lock().unwrap();
            counts.into_iter().for_each(|(word, count)| *totals.entry(word).or_insert(0) += count);
        }
    });
}
