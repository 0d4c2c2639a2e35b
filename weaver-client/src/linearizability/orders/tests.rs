//! Compares the checker with brute force over every permutation of the calls.

use std::collections::VecDeque;

use fastrand::Rng;

use super::super::generator::{Generator, Limits};
use super::super::scenario::Signature;
use super::*;

const PUSH: Call = Call { operation: 0, argument: 0 };
const POP: Call = Call { operation: 1, argument: 0 };

/// A queue whose results are small numbers: 0 for a push or an empty pop.
struct Queue {
    blocking: bool,
}

impl Reference for Queue {
    type State = VecDeque<usize>;
    type Value = usize;

    fn start(&self) -> VecDeque<usize> {
        VecDeque::new()
    }

    fn apply(&self, queue: &mut VecDeque<usize>, sequence: &[Call]) -> Option<usize> {
        let call = sequence.last().unwrap();
        if call.operation == PUSH.operation {
            queue.push_back(call.argument + 1);
            return Some(0);
        }
        queue.pop_front().or((!self.blocking).then_some(0))
    }
}

/// A call with the times at which it began and returned.
#[derive(Clone, Copy, Debug)]
struct Timed {
    call: Call,
    began: usize,
    returned: usize,
    result: usize,
}

fn brute_force(calls: &mut [Timed], fixed: usize) -> bool {
    if fixed < calls.len() {
        return (fixed..calls.len()).any(|next| {
            calls.swap(fixed, next);
            let found = brute_force(calls, fixed + 1);
            calls.swap(fixed, next);
            found
        });
    }
    let mut queue = VecDeque::new();
    calls.iter().enumerate().all(|(index, timed)| {
        calls[index..].iter().all(|later| later.returned > timed.began)
            && Queue { blocking: false }.apply(&mut queue, &[timed.call]) == Some(timed.result)
    })
}

/// Overlaps the racing calls at random. Results are those of a real queue, now and then garbled.
fn random_history(scenario: &Scenario, rng: &mut Rng) -> (History<usize>, Vec<Timed>) {
    let mut queue = VecDeque::new();
    let mut timed = Vec::new();
    let mut finish = |call, began, returned, rng: &mut Rng| {
        let right = Queue { blocking: false }.apply(&mut queue, &[call]).unwrap();
        let result = if call == POP && rng.u8(..3) == 0 { rng.usize(..3) } else { right };
        timed.push(Timed { call, began, returned, result });
        result
    };
    let mut clock = 0..;
    let mut now = || clock.next().unwrap();

    let before = scenario.before.iter().map(|&call| finish(call, now(), now(), rng)).collect();
    let mut threads: Vec<Vec<Event<usize>>> = scenario.threads.iter().map(|_| Vec::new()).collect();
    let mut pending = vec![None; threads.len()];
    while threads.iter().map(Vec::len).sum::<usize>() < scenario.racing_calls() {
        let thread = rng.usize(..threads.len());
        let Some(&call) = scenario.threads[thread].get(threads[thread].len()) else { continue };
        match pending[thread].take() {
            None => pending[thread] = Some((now(), threads.iter().map(Vec::len).collect())),
            Some((began, follows)) => {
                threads[thread].push(Event { follows, result: finish(call, began, now(), rng) });
            }
        }
    }
    let after = scenario.after.iter().map(|&call| finish(call, now(), now(), rng)).collect();
    (History { before, threads, after }, timed)
}

#[test]
fn the_checker_agrees_with_brute_force() {
    let signatures = [2, 1].map(|n| Signature { calls: vec![String::new(); n], owner: None });
    let mut rng = Rng::with_seed(8);
    let mut verdicts = [0, 0];
    for scenario in Generator::new(&signatures, Limits { threads: 3, calls: 6 }, 8).take(400) {
        let orders = Orders::of(&scenario, &Queue { blocking: false }).unwrap();
        for _ in 0..10 {
            let (history, mut timed) = random_history(&scenario, &mut rng);
            let linearizable = brute_force(&mut timed, 0);
            assert_eq!(orders.explain(&history), linearizable, "{scenario:?} {timed:?}");
            verdicts[usize::from(linearizable)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 500), "one-sided sample: {verdicts:?}");
}

#[test]
fn real_time_rules_out_an_order() {
    let scenario = Scenario { threads: vec![vec![PUSH], vec![POP]], ..Scenario::default() };
    let orders = Orders::of(&scenario, &Queue { blocking: false }).unwrap();
    let empty_pop_after = |pushes| {
        let event = |follows| vec![Event { follows, result: 0 }];
        let threads = vec![event(vec![0, 0]), event(vec![pushes, 0])];
        History { before: Vec::new(), threads, after: Vec::new() }
    };
    assert!(orders.explain(&empty_pop_after(0)));
    assert!(!orders.explain(&empty_pop_after(1)));
}

#[test]
fn a_scenario_may_wait_but_not_for_ever() {
    let orders = |threads| {
        Orders::of(&Scenario { threads, ..Scenario::default() }, &Queue { blocking: true })
    };
    assert!(orders(vec![vec![POP], vec![PUSH]]).unwrap().waits);
    assert!(!orders(vec![vec![PUSH, POP], vec![PUSH, POP]]).unwrap().waits);
    assert_eq!(orders(vec![vec![POP], vec![PUSH, POP]]), None);
}
