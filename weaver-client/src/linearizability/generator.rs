//! Makes scenarios, smallest first.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::scenario::{Call, Scenario, Signature};

/// New scenarios of one size before moving to the next size.
const BATCH: usize = 24;
/// Fruitless draws after which a size counts as used up.
const MISSES: usize = 100;
/// The reference runs every order of a scenario, so scenarios with more are passed over.
const MAX_ORDERS: usize = 250;

/// How large scenarios may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub threads: usize,
    pub calls: usize,
}

/// Goes through the sizes in rounds, from two calls up to the limit, and never repeats itself.
/// It ends when a whole round brings nothing new.
pub(super) struct Generator<'a> {
    signatures: &'a [Signature],
    limits: Limits,
    rng: Rng,
    seen: BTreeSet<Scenario>,
    size: usize,
    left_in_batch: usize,
}

impl<'a> Generator<'a> {
    pub fn new(signatures: &'a [Signature], limits: Limits, seed: u64) -> Self {
        let (rng, seen) = (Rng::with_seed(seed), BTreeSet::new());
        Generator { signatures, limits, rng, seen, size: 2, left_in_batch: BATCH }
    }

    fn draw_new(&mut self) -> Option<Scenario> {
        (0..MISSES).find_map(|_| {
            let scenario = self.draw();
            let fit = scenario.orders() <= MAX_ORDERS && scenario.respects_owners(self.signatures);
            (fit && self.seen.insert(scenario.clone())).then_some(scenario)
        })
    }

    fn draw(&mut self) -> Scenario {
        // Most bugs need only two threads, and calls that share their arguments.
        let most = self.limits.threads.min(self.size);
        let threads = if self.rng.u8(..3) == 0 { self.rng.usize(2..=most) } else { 2 };
        let breadth = [2, 2, 4, 4, 9, usize::MAX][self.rng.usize(..6)];

        let threads = (0..threads).map(|_| vec![self.call(breadth)]).collect();
        let mut scenario = Scenario { threads, ..Scenario::default() };
        for _ in scenario.threads.len()..self.size {
            let call = self.call(breadth);
            let thread = self.rng.usize(..scenario.threads.len());
            match self.rng.u8(..10) {
                0..3 => scenario.before.push(call),
                3..5 => scenario.after.push(call),
                _ => scenario.threads[thread].push(call),
            }
        }
        scenario.normalized()
    }

    fn call(&mut self, breadth: usize) -> Call {
        let operation = self.rng.usize(..self.signatures.len());
        let values = self.signatures[operation].calls.len();
        Call { operation, argument: self.rng.usize(..values.min(breadth)) }
    }
}

impl Iterator for Generator<'_> {
    type Item = Scenario;

    fn next(&mut self) -> Option<Scenario> {
        for _ in 0..self.limits.calls {
            if self.left_in_batch > 0
                && let Some(scenario) = self.draw_new()
            {
                self.left_in_batch -= 1;
                return Some(scenario);
            }
            self.size = if self.size < self.limits.calls { self.size + 1 } else { 2 };
            self.left_in_batch = BATCH;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(values: usize, owner: Option<&str>) -> Signature {
        Signature { calls: vec![String::new(); values], owner: owner.map(String::from) }
    }

    #[test]
    fn small_scenarios_come_first_and_none_comes_twice() {
        let signatures = [signature(1, None), signature(1, None)];
        let all: Vec<_> = Generator::new(&signatures, Limits { threads: 2, calls: 3 }, 1).collect();
        let sizes: Vec<_> = all.iter().map(|scenario| scenario.calls().count()).collect();
        // Three pairs; then each with one of two calls before or after, or 2 x 4 uneven threads.
        assert_eq!(sizes, [vec![2; 3], vec![3; 20]].concat());
    }

    #[test]
    fn an_owned_operation_stays_on_one_thread() {
        let signatures = [signature(3, Some("producer")), signature(1, None)];
        let producers = Generator::new(&signatures, Limits { threads: 3, calls: 8 }, 2)
            .take(500)
            .map(|s| s.threads.iter().filter(|t| t.iter().any(|c| c.operation == 0)).count());
        assert_eq!(producers.max(), Some(1));
    }

    #[test]
    fn operations_with_a_single_owner_give_no_scenario() {
        let signatures = [signature(3, Some("owner"))];
        assert_eq!(Generator::new(&signatures, Limits { threads: 3, calls: 8 }, 3).next(), None);
    }
}
