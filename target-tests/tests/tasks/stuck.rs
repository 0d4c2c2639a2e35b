//! Tasks that never finish, and what the report says of them.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, oneshot};
use tokio::task::yield_now;
use tokio::time::{interval, sleep};

use crate::{assert_report, budget, on_one_thread, on_workers, pause};

static A: Mutex<()> = Mutex::const_new(());
static B: Mutex<()> = Mutex::const_new(());

async fn both(first: &Mutex<()>, second: &Mutex<()>, delay: u32) {
    for _ in 0..delay {
        pause().await;
    }
    let _first = first.lock().await;
    pause().await;
    let _second = second.lock().await;
}

async fn tick(period: Duration) {
    let mut ticker = interval(period);
    loop {
        ticker.tick().await;
    }
}

const CYCLE: &[&str] = &["for `A`, held by task", "for `B`, held by task", "second.lock().await"];

#[test]
fn a_deadlock_beside_a_ticker_fails_and_names_the_holders() {
    let result = weaver::check(budget(300), || {
        on_one_thread(async {
            tokio::spawn(tick(Duration::from_secs(1)));
            for task in [tokio::spawn(both(&A, &B, 0)), tokio::spawn(both(&B, &A, 3))] {
                task.await.unwrap();
            }
        })
    });
    assert_report(&result, "livelock", &[CYCLE, &["waits for task 2 to end"]].concat());
}

#[test]
fn async_executors_tasks_are_read_too() {
    let result = weaver::check(budget(300), || {
        let executor = async_executor::LocalExecutor::new();
        let (one, two) = (executor.spawn(both(&A, &B, 0)), executor.spawn(both(&B, &A, 3)));
        futures_executor::block_on(executor.run(async { (one.await, two.await) }));
    });
    assert_report(&result, "deadlock", CYCLE);
}

#[test]
fn a_future_that_is_never_polled_again_is_named() {
    async fn lock() {
        drop(A.lock().await);
    }
    let result = weaver::check(budget(10), || {
        on_one_thread(async {
            let held = A.lock().await;
            let mut first = lock().boxed();
            tokio::select! {
                biased;
                () = &mut first => {}
                () = yield_now() => {}
            }
            drop(held);
            lock().await;
        })
    });
    assert_report(&result, "deadlock", &["never polls it again"]);
}

#[test]
fn a_long_wait_beside_a_ticker_is_not_stuck() {
    let result = weaver::check(budget(2), || {
        on_one_thread(async {
            tokio::spawn(tick(Duration::from_secs(1)));
            let (send, done) = oneshot::channel();
            tokio::spawn(sleep(Duration::from_secs(1500)).map(|()| send.send(())));
            done.await.unwrap();
        })
    });
    assert_report(&result, "pass", &[]);
}

#[test]
fn a_ticker_on_paused_time_hides_no_deadlock() {
    let result = weaver::check(budget(300), || {
        on_one_thread(async {
            tokio::time::pause();
            tokio::spawn(tick(Duration::from_millis(10)));
            let _ = tokio::join!(tokio::spawn(both(&A, &B, 0)), tokio::spawn(both(&B, &A, 3)));
        })
    });
    assert_report(&result, "livelock", CYCLE);
}

#[test]
fn a_long_count_on_paused_time_is_not_stuck() {
    let result = weaver::check(budget(2), || {
        on_one_thread(async {
            tokio::time::pause();
            let count = tokio::spawn(async {
                for _ in 0..1100 {
                    sleep(Duration::from_secs(1)).await;
                }
            });
            count.await.unwrap();
        })
    });
    assert_report(&result, "pass", &[]);
}

#[test]
fn a_ticker_that_ends_late_in_only_some_orders_is_not_stuck() {
    let result = weaver::check(budget(4), || {
        on_one_thread(async {
            let ready = tokio::spawn(async {});
            let (send, done) = oneshot::channel();
            tokio::spawn(async move {
                let retries = if ready.is_finished() { 0 } else { 1100 };
                for _ in 0..retries {
                    sleep(Duration::from_millis(10)).await;
                }
                send.send(retries).unwrap();
            });
            weaver::observe(done.await.unwrap());
        })
    });
    assert_report(&result, "pass", &[]);
    assert_eq!(result.outcomes(), ["0", "1100"].into());
}

#[test]
fn a_deadlock_that_takes_a_preemption_within_a_poll_is_found_beside_a_ticker() {
    async fn at_once(first: &Mutex<()>, second: &Mutex<()>) {
        let _first = first.lock().await;
        let _second = second.lock().await;
    }
    let result = weaver::check(budget(150), || {
        on_workers(2, async {
            tokio::spawn(tick(Duration::from_secs(1)));
            for task in [tokio::spawn(at_once(&A, &B)), tokio::spawn(at_once(&B, &A))] {
                task.await.unwrap();
            }
        })
    });
    assert_report(&result, "livelock", CYCLE);
}
