//! Async code on real executors: task order, `select!`, timeouts and stuck tasks.

mod attributes;
mod linearizability;
mod oracle;
mod orders;
mod promises;
mod stuck;
mod timeouts;

use tokio::runtime::Builder;
use weaver::{Options, RunResult};

/// Enough executions to find each bug here, and to fail each wrong twin.
fn budget(executions: u64) -> Options {
    Options::new().executions(executions).jobs(1)
}

fn on_one_thread<F: Future>(future: F) -> F::Output {
    Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

fn on_workers<F: Future>(workers: usize, future: F) -> F::Output {
    let runtime = Builder::new_multi_thread().worker_threads(workers).enable_time().build();
    runtime.unwrap().block_on(future)
}

/// Yields in the way that every executor understands.
async fn pause() {
    let mut paused = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut paused, true) {
            return std::task::Poll::Ready(());
        }
        context.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await
}

/// Asserts a verdict, and phrases of the report wherever its lines break.
#[track_caller]
fn assert_report(result: &RunResult, verdict: &str, phrases: &[&str]) {
    assert_eq!(result.verdict(), verdict, "{result}");
    let report = result.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(report.contains(phrase), "expected {phrase:?} in:\n{result}");
    }
}
