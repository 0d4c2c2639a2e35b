//! Correct programs that rest on what executors promise.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::{assert_report, budget};

#[weaver::test(executions = 100)]
#[tokio::test(start_paused = true)]
async fn paused_time_waits_for_held_tasks_and_biased_keeps_its_order() {
    let (send, mut inbox) = mpsc::channel(4);
    for seconds in [30, 10, 20] {
        let send = send.clone();
        tokio::spawn(async move {
            sleep(Duration::from_secs(seconds)).await;
            send.send(seconds).await.unwrap();
        });
    }
    assert!(timeout(Duration::from_secs(1), inbox.recv()).await.is_err());
    sleep(Duration::from_secs(30)).await;
    assert_eq!(inbox.recv().now_or_never(), Some(Some(10)));
    tokio::select! {
        biased;
        next = inbox.recv() => assert_eq!(next, Some(20)),
        () = async {} => panic!("the first ready branch wins"),
    }
}

#[weaver::test(executions = 40)]
#[tokio::test]
async fn no_task_and_no_branch_is_starved() {
    let done = Arc::new(AtomicBool::new(false));
    let flag = done.clone();
    let waiter = tokio::spawn(async move {
        while !flag.load(SeqCst) {
            yield_now().await;
        }
    });
    tokio::spawn(async move { done.store(true, SeqCst) });
    waiter.await.unwrap();
    while tokio::select! { () = async {} => true, () = async {} => false } {}
}

#[weaver::test(executions = 40)]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn blocking_tasks_and_workers_are_never_requeued() {
    let task = tokio::spawn(async { tokio::task::block_in_place(|| 1) });
    assert_eq!(tokio::task::spawn_blocking(|| 1).await.unwrap(), task.await.unwrap());
}

#[test]
fn try_tick_polls_the_ready_task_and_the_pass_admits_it() {
    let result = weaver::check(budget(20), || {
        let executor = async_executor::LocalExecutor::new();
        let task = executor.spawn(async {});
        assert!(executor.try_tick() && task.is_finished());
    });
    assert_report(&result, "pass", &["one at a time"]);
    assert!(!result.is_complete());
}
