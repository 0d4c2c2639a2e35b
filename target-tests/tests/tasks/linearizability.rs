//! Async operations in linearizability checks.

use tokio::sync::Mutex;

use crate::{assert_report, budget, pause};

async fn add(count: &Mutex<u32>, changes_before_waiting: bool) {
    let mut count = count.lock().await;
    *count += u32::from(changes_before_waiting);
    pause().await;
    *count += u32::from(!changes_before_waiting);
}

fn check(changes_before_waiting: bool, cancels: bool) -> weaver::RunResult {
    let check = weaver::linearizable(|| Mutex::new(0))
        .async_operation("get", (), async |count, ()| *count.lock().await)
        .async_operation("add", (), async |count, ()| add(count, changes_before_waiting).await);
    if cancels { check.cancel_safe() } else { check }.options(budget(400)).try_run()
}

#[test]
fn a_change_before_a_wait_is_not_cancel_safe() {
    assert_report(&check(true, true), "not-linearizable", &["add() cancelled"]);
}

#[test]
fn it_is_linearizable_if_never_cancelled() {
    check(true, false).assert_passed();
}

#[test]
fn a_change_after_the_last_wait_is_cancel_safe() {
    weaver::linearizable_against(|| Mutex::new(0), || 0)
        .async_operation("add", (), async |count, ()| add(count, false).await, |n, ()| *n += 1)
        .cancel_safe()
        .async_operation("get", (), async |count, ()| *count.lock().await, |n, ()| *n)
        .options(budget(400))
        .run();
}
