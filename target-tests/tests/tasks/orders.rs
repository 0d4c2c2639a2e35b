//! Bugs that need another order of tasks or another branch, each beside its fixed twin.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::ready;
use target_tests::support::{run_test, test_binary, weaverd};
use tokio::sync::Mutex;
use tokio::task::yield_now;

use crate::{assert_report, budget, on_one_thread, on_workers};

async fn get(value: Arc<Mutex<Option<u32>>>, loads: Arc<AtomicU32>, delay: u32, buggy: bool) {
    for _ in 0..delay {
        yield_now().await;
    }
    let mut slot = value.lock().await;
    if slot.is_none() {
        if buggy {
            drop(slot);
            yield_now().await;
            slot = value.lock().await;
        }
        *slot = Some(loads.fetch_add(1, SeqCst));
    }
}

async fn load_once(buggy: bool) {
    let (value, loads) = (Arc::default(), Arc::<AtomicU32>::default());
    let request = |delay| tokio::spawn(get(Arc::clone(&value), loads.clone(), delay, buggy));
    for task in [request(0), request(4)] {
        task.await.unwrap();
    }
    assert_eq!(loads.load(SeqCst), 1);
}

#[test]
#[ignore = "a subject"]
fn unmodified() {
    on_one_thread(load_once(true));
}

#[test]
fn an_unmodified_test_on_one_thread_is_searched_and_replays() {
    let name = "orders::unmodified";
    let ran = run_test(&["--explore", "--executions", "1000", "--jobs", "1"], name);
    ran.assert_verdict("panic").assert_says("task-order").assert_says("is `get`");
    let program = [ran.token(), "--", &test_binary(), "--exact", name, "--include-ignored"];
    weaverd("replay", &program).assert_verdict("panic");
    run_test(&["--explore", "--without", "task-order", "--executions", "20"], name)
        .assert_verdict("pass");
}

#[test]
fn its_twin_passes_but_is_not_called_exhaustive() {
    let result = weaver::check(budget(150), || on_one_thread(load_once(false)));
    assert!(result.passed() && !result.is_complete(), "{result}");
}

#[test]
fn the_tasks_of_one_worker_are_reordered() {
    let parent = async || {
        let (first, second) = (tokio::spawn(async {}), tokio::spawn(async {}));
        second.await.unwrap();
        // A worker runs the task that it woke last before those in its queue.
        assert!(!first.is_finished());
    };
    let search = |options: weaver::Options| {
        let body = || on_workers(1, async { tokio::spawn(parent()).await.unwrap() });
        weaver::check(options.strategy("pct"), body)
    };
    search(budget(10).without("task-order")).assert_passed();
    let result = search(budget(200));
    assert_report(&result, "panic", &["--without task-order"]);
}

#[test]
fn five_tasks_run_in_reverse() {
    let result = weaver::check(budget(300), || {
        let log = Arc::new(Mutex::new(Vec::new()));
        let write = |number| {
            let log = log.clone();
            tokio::spawn(async move { log.lock().await.push(number) })
        };
        on_one_thread(async {
            for task in [0, 1, 2, 3, 4].map(write) {
                task.await.unwrap();
            }
            assert_ne!(*log.lock().await, [4, 3, 2, 1, 0]);
        })
    });
    assert_report(&result, "panic", &["holds task"]);
}

#[test]
fn an_abort_lands_at_each_await() {
    let result = weaver::check(budget(150), || {
        let reached = Arc::new(AtomicU32::new(0));
        let counter = reached.clone();
        on_one_thread(async {
            let task = tokio::spawn(async move {
                for _ in 0..3 {
                    counter.fetch_add(1, SeqCst);
                    yield_now().await;
                }
            });
            tokio::spawn(async move { task.abort() }).await.unwrap();
        });
        weaver::observe(reached.load(SeqCst));
    });
    assert_eq!(result.outcomes(), ["0", "1", "2", "3"].into(), "{result}");
}

#[test]
fn both_selects_take_each_ready_branch() {
    let result = weaver::check(budget(200), || {
        futures_executor::block_on(async {
            let first = tokio::select! { n = ready(0) => n, n = ready(1) => n, n = ready(2) => n };
            let second = futures_util::select! { n = ready(0) => n, n = ready(1) => n };
            weaver::observe((first, second));
        })
    });
    assert_eq!(result.outcomes().len(), 6, "{result}");
}

#[test]
fn one_choice_decides_a_loop_of_selects() {
    let result = weaver::check(budget(10), || {
        on_one_thread(async {
            let mut sum = 0;
            for _ in 0..20 {
                sum += tokio::select! { n = ready(1) => n, n = ready(0) => n };
            }
            assert!(sum > 0);
        })
    });
    assert_report(&result, "panic", &["select!"]);
}

#[test]
fn a_runtimes_own_races_do_not_crowd_out_task_orders() {
    for workers in [1, 2] {
        let result = weaver::check(budget(24), || on_workers(workers, load_once(true)));
        assert_report(&result, "panic", &[]);
    }
}
