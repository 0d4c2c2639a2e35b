//! On small random programs, a search sees exactly the outcomes that brute force does.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use weaver::{Options, RunResult};

#[derive(Clone, Copy, Debug)]
enum Op {
    Load(usize),
    Store(usize, u32),
    Add(usize),
    Swing(usize, u32, u32),
    /// Stores only if the thread's last result was odd, so that paths depend on the schedule.
    StoreIfOdd(usize, u32),
    /// Updates a value of its own under a mutex.
    Locked(u32),
}

type Program = Vec<Vec<Op>>;
/// The two cells and the locked value, and then a digest of each thread's results.
type Outcome = ([u32; 3], Vec<u32>);

fn random_program(seed: u64) -> Program {
    let mut random = fastrand::Rng::with_seed(seed);
    let shape: &[usize] = random.choice([&[3, 3][..], &[2, 2, 1], &[4, 2], &[1, 1, 1, 1]]).unwrap();
    let mut locks = 0;
    let mut op = || {
        let (cell, value) = (random.usize(..2), random.u32(1..4));
        match random.u8(..6) {
            0 => Op::Store(cell, value),
            1 => Op::Add(cell),
            2 => Op::Swing(cell, value - 1, value + 1),
            3 => Op::StoreIfOdd(cell, value),
            4 if locks < 2 => {
                locks += 1;
                Op::Locked(value)
            }
            _ => Op::Load(cell),
        }
    };
    shape.iter().map(|length| (0..*length).map(|_| op()).collect()).collect()
}

#[derive(Default)]
struct Memory([AtomicU32; 2], Mutex<u32>);

impl Memory {
    fn of([a, b, locked]: [u32; 3]) -> Memory {
        Memory([a.into(), b.into()], locked.into())
    }

    fn values(&self) -> [u32; 3] {
        [self.0[0].load(SeqCst), self.0[1].load(SeqCst), *self.1.lock().unwrap()]
    }

    /// Applies one operation, and adds its result to the thread's digest.
    fn apply(&self, op: Op, digest: u32) -> u32 {
        let result = match op {
            Op::Load(cell) => self.0[cell].load(SeqCst),
            Op::Add(cell) => self.0[cell].fetch_add(1, SeqCst),
            Op::Swing(cell, old, new) => {
                self.0[cell].compare_exchange(old, new, SeqCst, SeqCst).is_ok().into()
            }
            Op::StoreIfOdd(..) if digest.is_multiple_of(2) => 0,
            Op::Store(cell, value) | Op::StoreIfOdd(cell, value) => {
                self.0[cell].store(value, std::sync::atomic::Ordering::Release);
                0
            }
            Op::Locked(value) => {
                let mut locked = self.1.lock().unwrap();
                *locked = *locked * 4 + value;
                *locked
            }
        };
        digest * 16 + result
    }
}

fn brute_force(rest: &[&[Op]], state: &Outcome, outcomes: &mut BTreeSet<String>) {
    if rest.iter().all(|ops| ops.is_empty()) {
        outcomes.insert(format!("{state:?}"));
    }
    for thread in (0..rest.len()).filter(|thread| !rest[*thread].is_empty()) {
        let (memory, mut digests, mut rest) = (Memory::of(state.0), state.1.clone(), rest.to_vec());
        digests[thread] = memory.apply(rest[thread][0], digests[thread]);
        rest[thread] = &rest[thread][1..];
        brute_force(&rest, &(memory.values(), digests), outcomes);
    }
}

fn all_outcomes(program: &Program) -> BTreeSet<String> {
    let (mut outcomes, threads) =
        (BTreeSet::new(), program.iter().map(Vec::as_slice).collect::<Vec<_>>());
    brute_force(&threads, &([0; 3], vec![0; program.len()]), &mut outcomes);
    outcomes
}

fn search(program: &Program, options: Options) -> RunResult {
    weaver::check(options, || {
        let memory = Memory::default();
        let digests = std::thread::scope(|scope| {
            let run = |ops: &Vec<Op>| ops.iter().fold(0, |digest, op| memory.apply(*op, digest));
            let threads: Vec<_> = program.iter().map(|ops| scope.spawn(move || run(ops))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        weaver::observe((memory.values(), digests));
    })
}

fn seen(result: &RunResult) -> BTreeSet<String> {
    result.outcomes().iter().map(|outcome| outcome.to_string()).collect()
}

#[test]
fn reduction_loses_no_outcome() {
    for seed in 0..60 {
        let program = random_program(seed);
        let result =
            search(&program, Options::default().executions(50_000).jobs(1).strategy("reversal"));
        assert!(result.is_complete(), "{program:?}: {result}");
        assert_eq!(seen(&result), all_outcomes(&program), "{program:?}");
    }
}

#[test]
fn a_search_that_is_cut_short_is_complete_only_if_it_saw_everything() {
    let mut cut_short = 0;
    for (seed, strategy) in
        (100..124).zip(["auto", "reversal", "systematic", "pct"].into_iter().cycle())
    {
        let program = random_program(seed);
        let result = search(
            &program,
            Options::default().executions(1 + seed % 7).jobs(1).strategy(strategy),
        );
        let (seen, all) = (seen(&result), all_outcomes(&program));
        assert!(seen.is_subset(&all), "{program:?}");
        assert!(!result.is_complete() || seen == all, "{strategy} on {program:?}");
        cut_short += usize::from(seen != all);
    }
    assert!(cut_short >= 8, "the budgets are too generous to test anything");
}

#[test]
fn rising_bounds_lose_no_outcome() {
    for seed in 200..206 {
        let program: Program = random_program(seed)
            .into_iter()
            .take(2)
            .map(|ops| ops.into_iter().filter(|op| !matches!(op, Op::Locked(_))).take(2).collect())
            .collect();
        let result = search(&program, Options::default().executions(50_000).strategy("systematic"));
        assert!(result.is_complete(), "{program:?}: {result}");
        assert_eq!(seen(&result), all_outcomes(&program), "{program:?}");
    }
}
