//! Timeouts fire early within `--stall`, and only within it.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use weaver::RunResult;

use crate::{assert_report, budget, on_one_thread, on_workers};

fn awaits_reached(stall: &str) -> RunResult {
    weaver::check(budget(100).stall(stall), || {
        let reached = Cell::new(0);
        on_one_thread(async {
            let work = async {
                for _ in 0..3 {
                    sleep(Duration::from_millis(2)).await;
                    reached.set(reached.get() + 1);
                }
            };
            let _ = timeout(Duration::from_secs(5), work).await;
        });
        weaver::observe(reached.get());
    })
}

#[test]
fn a_long_stall_lands_a_timeout_at_each_await() {
    let result = awaits_reached("10s");
    assert!(result.outcomes().is_superset(&["0", "1", "2", "3"].into()), "{:?}", result.outcomes());
}

#[test]
fn a_pass_names_the_timeout_that_never_fired() {
    let result = awaits_reached("50ms");
    assert_eq!(result.outcomes(), ["3"].into());
    assert_report(&result, "pass", &["the timeout of 5s at", "timeouts.rs:"]);
}

#[test]
fn a_timeout_that_fires_early_is_told_as_a_stall() {
    let result = weaver::check(budget(100), || {
        on_one_thread(async {
            let work = async {
                sleep(Duration::from_millis(1)).await;
                sleep(Duration::from_millis(1)).await
            };
            timeout(Duration::from_millis(20), work).await.unwrap();
        })
    });
    assert_report(&result, "panic", &["It takes a stall"]);
    assert!(!result.to_string().contains("order of tasks"), "{result}");
}

#[test]
fn a_sleeping_task_overtakes_a_held_one_on_a_worker() {
    let result = weaver::check(budget(600), || {
        on_workers(1, async {
            let early = tokio::spawn(async {});
            let late = tokio::spawn(async move {
                sleep(Duration::from_millis(10)).await;
                early.is_finished()
            });
            assert!(late.await.unwrap(), "overtaken");
        })
    });
    assert_report(&result, "panic", &["overtaken"]);
}
