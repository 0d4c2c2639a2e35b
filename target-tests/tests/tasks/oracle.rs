//! A search of a random task program finds just the outcomes that brute force does.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use futures_executor::LocalPool;
use futures_util::task::LocalSpawnExt;
use tokio::task::{LocalSet, yield_now};

use crate::{budget, on_one_thread, pause};

type Cells = [u32; 2];
/// Each task's polls. A poll is `cells[to] = 3 * cells[from] + amount`.
type Program = Vec<Vec<(usize, usize, u32)>>;

fn program(seed: u64) -> Program {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tasks = vec![Vec::new(); random.usize(2..=3)];
    for poll in 0..4 {
        let task = if poll < tasks.len() { poll } else { random.usize(..tasks.len()) };
        tasks[task].push((random.usize(..2), random.usize(..2), random.u32(1..100)));
    }
    tasks
}

fn apply(cells: &mut Cells, (to, from, amount): (usize, usize, u32)) {
    cells[to] = 3 * cells[from] + amount;
}

fn brute_force(program: &Program, cells: Cells) -> BTreeSet<String> {
    let mut outcomes = BTreeSet::new();
    for task in (0..program.len()).filter(|task| !program[*task].is_empty()) {
        let (mut rest, mut cells) = (program.clone(), cells);
        apply(&mut cells, rest[task].remove(0));
        outcomes.extend(brute_force(&rest, cells));
    }
    if outcomes.is_empty() { [format!("{cells:?}")].into() } else { outcomes }
}

type Task = std::pin::Pin<Box<dyn Future<Output = ()>>>;

fn compare(seeds: std::ops::Range<u64>, wait: impl AsyncFn() + Copy + 'static, run: fn(Vec<Task>)) {
    for program in seeds.map(program) {
        let result = weaver::check(budget(500), || {
            let cells = Rc::new(RefCell::new([0; 2]));
            let task = |polls: Vec<_>| -> Task {
                let cells = cells.clone();
                Box::pin(async move {
                    for (index, poll) in polls.into_iter().enumerate() {
                        if index > 0 {
                            wait().await;
                        }
                        apply(&mut cells.borrow_mut(), poll);
                    }
                })
            };
            run(program.iter().cloned().map(task).collect());
            weaver::observe(cells.take());
        });
        let found: BTreeSet<String> = result.outcomes().into_iter().map(String::from).collect();
        assert_eq!(found, brute_force(&program, [0; 2]), "{program:?}\n{result}");
    }
}

#[test]
fn on_a_local_set() {
    compare(0..2, yield_now, |tasks| {
        let set = LocalSet::new();
        tasks.into_iter().for_each(|task| drop(set.spawn_local(task)));
        on_one_thread(set);
    });
}

#[test]
fn on_async_executor() {
    compare(3..4, pause, |tasks| {
        let executor = async_executor::LocalExecutor::new();
        let tasks: Vec<_> = tasks.into_iter().map(|task| executor.spawn(task)).collect();
        futures_executor::block_on(executor.run(futures_util::future::join_all(tasks)));
    });
}

#[test]
fn on_a_local_pool() {
    compare(5..8, pause, |tasks| {
        let mut pool = LocalPool::new();
        tasks.into_iter().for_each(|task| pool.spawner().spawn_local(task).unwrap());
        pool.run();
    });
}
