//! Every outcome that RC11 (Lahav and others, PLDI 2017) allows a small program, by brute force.
//!
//! It enumerates execution graphs and checks the axioms as written, with C++20's release sequences.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{self, *};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Load,
    Store,
    Swap,
    Fence,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub kind: Kind,
    pub ordering: Ordering,
    pub thread: usize,
    pub place: usize,
    pub value: u32,
}

impl Op {
    pub fn reads(&self) -> bool {
        matches!(self.kind, Kind::Load | Kind::Swap)
    }

    fn writes(&self) -> bool {
        matches!(self.kind, Kind::Store | Kind::Swap)
    }
}

/// What each load and swap read, in order, and then what each of the two places holds.
pub type Outcome = Vec<u32>;

/// For each operation, a bit for each that it is related to.
#[derive(Clone, Copy, PartialEq)]
struct Relation([u16; 16]);

impl Relation {
    fn then(self, next: Relation) -> Relation {
        Relation(
            self.0.map(|row| {
                (0..16).filter(|at| row >> at & 1 != 0).fold(0, |all, at| all | next.0[at])
            }),
        )
    }

    fn or(self, other: Relation) -> Relation {
        Relation(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }

    fn closure(self) -> Relation {
        let wider = self.or(self.then(self));
        if wider == self { self } else { wider.closure() }
    }

    fn has(self, from: usize, to: usize) -> bool {
        self.0[from] >> to & 1 != 0
    }

    fn is_irreflexive(self) -> bool {
        (0..16).all(|at| !self.has(at, at))
    }
}

/// The outcomes of running one thread at a time, and all that are allowed.
pub fn outcomes(ops: &[Op]) -> [BTreeSet<Outcome>; 2] {
    let writes_to = |place| ops.iter().filter(|op| op.writes() && op.place == place).count();
    // A write's number is its rank among its place's writes, from 1. A load's is the rank it reads.
    let ranges: Vec<usize> = ops
        .iter()
        .map(|op| if op.kind == Kind::Fence { 1 } else { writes_to(op.place) + 1 })
        .collect();
    let mut found = [BTreeSet::new(), BTreeSet::new()];
    for mut number in 0..ranges.iter().product() {
        let digit = |range: &usize| {
            let digit = number % range;
            number /= range;
            digit
        };
        let ranks: Vec<usize> = ranges.iter().map(digit).collect();
        let writer = |place, rank| {
            (0..ops.len())
                .find(|at| ops[*at].writes() && (ops[*at].place, ranks[*at]) == (place, rank))
        };
        if !(0..2).all(|place| (1..=writes_to(place)).all(|rank| writer(place, rank).is_some())) {
            continue;
        }
        let value = |place, rank| writer(place, rank).map_or(0, |at| ops[at].value);
        let reads = (0..ops.len()).filter(|at| ops[*at].reads());
        let seen = reads.map(|at| value(ops[at].place, ranks[at] - usize::from(ops[at].writes())));
        let outcome: Outcome =
            seen.chain((0..2).map(|place| value(place, writes_to(place)))).collect();
        for (outcomes, is_allowed) in found.iter_mut().zip(judge(ops, &ranks)) {
            outcomes.extend(is_allowed.then(|| outcome.clone()));
        }
    }
    found
}

/// Whether a graph is sequentially consistent, and whether RC11 allows it.
fn judge(ops: &[Op], ranks: &[usize]) -> [bool; 2] {
    let pairs = |holds: &dyn Fn(usize, usize) -> bool| {
        let row =
            |a| (0..ops.len()).filter(|b| a < ops.len() && holds(a, *b)).map(|b| 1 << b).sum();
        Relation(std::array::from_fn(row))
    };
    let only = |holds: fn(&Op) -> bool| pairs(&|a, b| a == b && holds(&ops[a]));
    let local = |a: usize, b: usize| {
        ops[a].place == ops[b].place && ![a, b].iter().any(|at| ops[*at].kind == Kind::Fence)
    };
    let read = |at: usize| ranks[at] - usize::from(ops[at].writes());

    let sb = pairs(&|a, b| a < b && ops[a].thread == ops[b].thread);
    let rf = pairs(&|a, b| local(a, b) && ops[a].writes() && ops[b].reads() && ranks[a] == read(b));
    let mo =
        pairs(&|a, b| local(a, b) && ops[a].writes() && ops[b].writes() && ranks[a] < ranks[b]);
    let rb = pairs(&|a, b| {
        a != b && local(a, b) && ops[a].reads() && ops[b].writes() && read(a) < ranks[b]
    });
    let (same, fence) = (only(|_| true), only(|op| op.kind == Kind::Fence));
    let releases =
        only(|op| matches!(op.ordering, Release | AcqRel | SeqCst)).then(same.or(fence.then(sb)));
    let acquires =
        same.or(sb.then(fence)).then(only(|op| matches!(op.ordering, Acquire | AcqRel | SeqCst)));
    let sequence = same.or(rf.then(only(|op| op.kind == Kind::Swap)).closure());
    let hb = sb.or(releases.then(sequence).then(rf).then(acquires)).closure();
    let eco = rf.or(mo).or(rb).closure();

    let elsewhere = pairs(&|a, b| sb.has(a, b) && !local(a, b));
    let scb = sb
        .or(elsewhere.then(hb).then(elsewhere))
        .or(pairs(&|a, b| hb.has(a, b) && local(a, b)))
        .or(mo)
        .or(rb);
    let (sc, sc_fence) = (
        only(|op| op.ordering == SeqCst),
        only(|op| op.ordering == SeqCst && op.kind == Kind::Fence),
    );
    let base = sc.or(sc_fence.then(hb)).then(scb).then(sc.or(hb.then(sc_fence)));
    let psc = base.or(sc_fence.then(hb.or(hb.then(eco).then(hb))).then(sc_fence));
    let is_allowed = [sb.or(rf).closure(), hb.then(same.or(eco)), psc.closure()]
        .into_iter()
        .all(Relation::is_irreflexive);
    [sb.or(eco).closure().is_irreflexive(), is_allowed]
}
