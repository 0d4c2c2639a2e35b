//! Measures what one interleaving of a sweep costs, and prints a JSON line for each case.
//!
//! Each figure is the whole time of a sweep over its runs. The case `first` is a sweep of one call
//! that also starts `weaverd` and reads the debug info, and `short` is the same sweep again.

use std::time::Instant;

use target_tests::guide::{LockedList, MyList};
use weaver::{CodePosition, Sweep, SweepOptions};

const RUNS: usize = 2_000;
/// How many calls main makes in the long sweep of lines. Each has five stops.
const CALLS: usize = 20;

fn main() {
    let lines = || SweepOptions::function("MyList::put_if_absent");
    let in_the_gap = |list: &str| {
        let gap = CodePosition::after(format!("{list}::put_if_absent"), "contains");
        SweepOptions::at(vec![gap; RUNS])
    };
    measure("first", unlocked(1).options(lines()));
    measure("short", unlocked(1).options(lines()));
    measure("lines", unlocked(CALLS).options(lines()));
    measure("unblocked", unlocked(1).options(in_the_gap("MyList")));
    measure("blocked", locked().options(in_the_gap("LockedList")));
}

fn unlocked<'a>(calls: usize) -> Sweep<'a, MyList> {
    weaver::sweep(MyList::default)
        .main(move |list| (0..calls).filter(|_| list.put_if_absent("A")).count())
        .secondary(|list| list.put_if_absent("B"))
        .after(|list| assert_eq!(list.items().len(), 2))
}

fn locked<'a>() -> Sweep<'a, LockedList> {
    weaver::sweep(LockedList::default)
        .main(|list| list.put_if_absent("A"))
        .secondary(|list| list.put_if_absent("A"))
        .after(|list| assert_eq!(list.items().len(), 1))
}

fn measure<T: Send + Sync>(case: &str, sweep: Sweep<T>) {
    let start = Instant::now();
    let result = sweep.try_run();
    let seconds = start.elapsed().as_secs_f64();
    assert!(result.passed(), "{result}");
    let interleavings = result.executions();
    let figures = serde_json::json!({
        "case": case,
        "interleavings": interleavings,
        "seconds": seconds,
        "milliseconds_each": 1e3 * seconds / interleavings as f64,
    });
    println!("{figures}");
}
