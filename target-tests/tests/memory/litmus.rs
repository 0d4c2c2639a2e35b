//! On small random programs of atomics, a search sees exactly the outcomes that the model allows.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU32, fence};

use weaver::Options;

use crate::rc11::{Kind, Op, Outcome, outcomes};

/// Threads that touch both places, which is where orderings matter.
fn random_program(random: &mut fastrand::Rng) -> Vec<Op> {
    let mut ops = Vec::new();
    for thread in 0..random.usize(2..4) {
        let first = random.usize(..2);
        for place in [first, 1 - first] {
            let fences = (place != first && random.u8(..3) == 0).then_some(Kind::Fence);
            let access =
                random.choice([Kind::Load, Kind::Load, Kind::Store, Kind::Store, Kind::Swap]);
            for kind in fences.into_iter().chain(access) {
                let orderings: &[_] = match kind {
                    Kind::Load => &[Relaxed, Acquire, SeqCst],
                    Kind::Store => &[Relaxed, Release, SeqCst],
                    Kind::Swap => &[Relaxed, Acquire, Release, AcqRel, SeqCst],
                    Kind::Fence => &[Acquire, Release, AcqRel, SeqCst],
                };
                let (ordering, value) = (*random.choice(orderings).unwrap(), ops.len() as u32 + 1);
                ops.push(Op { kind, ordering, thread, place, value });
            }
        }
    }
    ops
}

fn apply(op: &Op, places: &[AtomicU32; 2]) -> Option<u32> {
    match op.kind {
        Kind::Load => return Some(places[op.place].load(op.ordering)),
        Kind::Swap => return Some(places[op.place].swap(op.value, op.ordering)),
        Kind::Store => places[op.place].store(op.value, op.ordering),
        Kind::Fence => fence(op.ordering),
    }
    None
}

fn observed(ops: &[Op], options: Options) -> BTreeSet<String> {
    let result = weaver::check(options.executions(5000).jobs(1), || {
        let places = [AtomicU32::new(0), AtomicU32::new(0)];
        let run = |ops: &[Op]| ops.iter().filter_map(|op| apply(op, &places)).collect::<Outcome>();
        let mut outcome: Outcome = std::thread::scope(|scope| {
            let parts = ops.chunk_by(|a, b| a.thread == b.thread);
            let threads: Vec<_> = parts.map(|ops| scope.spawn(move || run(ops))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        outcome.extend(places.iter().map(|place| place.load(Relaxed)));
        weaver::observe(outcome);
    });
    assert!(result.is_complete(), "{ops:?}: {result}");
    result.outcomes().iter().map(ToString::to_string).collect()
}

fn as_text(outcomes: &BTreeSet<Outcome>) -> BTreeSet<String> {
    outcomes.iter().map(|outcome| format!("{outcome:?}")).collect()
}

#[test]
fn a_search_sees_every_allowed_outcome_and_no_other() {
    let (mut random, mut weak_programs) = (fastrand::Rng::with_seed(16), 0);
    for number in 0.. {
        let ops = random_program(&mut random);
        let [sequential, allowed] = outcomes(&ops);
        // Most programs have no weak outcome, and a few of those are enough.
        if sequential != allowed || number % 8 == 0 {
            assert_eq!(observed(&ops, Options::new()), as_text(&allowed), "{ops:?}");
            weak_programs += usize::from(sequential != allowed);
        }
        if weak_programs == 30 {
            let options = Options::new().without("weak-memory");
            return assert_eq!(observed(&ops, options), as_text(&sequential), "{ops:?}");
        }
    }
}
