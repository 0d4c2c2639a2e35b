//! Six async bugs, written once for tokio and for shuttle's stand-in.
//!
//! `tasks BUG` runs one on tokio. With the `shuttle` feature, `tasks BUG SEED SECONDS` searches it
//! at random and prints one JSON line.

use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, Mutex, Notify};
use tokio::task::yield_now;

async fn wait(turns: u32) {
    for _ in 0..turns {
        yield_now().await;
    }
}

/// A cache checks, awaits and then inserts.
async fn load_once() {
    let shared = Arc::new((Mutex::new(false), AtomicU32::new(0)));
    let request = |delay| {
        let shared = shared.clone();
        tokio::spawn(async move {
            wait(delay).await;
            if !*shared.0.lock().await {
                wait(1).await;
                shared.1.fetch_add(1, SeqCst);
                *shared.0.lock().await = true;
            }
        })
    };
    for task in [request(0), request(4)] {
        task.await.unwrap();
    }
    assert_eq!(shared.1.load(SeqCst), 1);
}

/// A task checks a flag, and only later asks to be notified.
async fn late_waiter() {
    let shared = Arc::new((AtomicBool::new(false), Notify::new()));
    let other = shared.clone();
    let worker = tokio::spawn(async move {
        if !other.0.load(SeqCst) {
            wait(1).await;
            other.1.notified().await;
        }
    });
    tokio::spawn(async move {
        wait(3).await;
        shared.0.store(true, SeqCst);
        shared.1.notify_waiters();
    });
    worker.await.unwrap();
}

/// Two tasks take two locks in opposite orders.
async fn lock_order() {
    let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
    let both = |first: usize, delay| {
        let locks = locks.clone();
        tokio::spawn(async move {
            wait(delay).await;
            let _first = locks[first].lock().await;
            wait(1).await;
            let _second = locks[1 - first].lock().await;
        })
    };
    for task in [both(0, 0), both(1, 4)] {
        task.await.unwrap();
    }
}

/// A `select!` takes the stop signal before the last message, ten times running.
async fn select_drain() {
    let mut handled = 0;
    for _ in 0..10 {
        let ((send, mut inbox), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
        send.send(()).unwrap();
        stop.send(()).unwrap();
        handled += tokio::select! { _ = inbox.recv() => 1, _ = stopped => 0 };
    }
    assert!(handled > 0);
}

/// An abort lands between a debit and its credit.
async fn aborted_transfer() {
    let total = Arc::new(AtomicU32::new(1));
    let books = total.clone();
    let transfer = tokio::spawn(async move {
        books.fetch_sub(1, SeqCst);
        wait(1).await;
        books.fetch_add(1, SeqCst);
    });
    wait(4).await;
    transfer.abort();
    let _ = transfer.await;
    assert_eq!(total.load(SeqCst), 1);
}

/// Four writes are each spawned as a task, and land in reverse.
async fn reversed_writes() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let write = |number| {
        let log = log.clone();
        tokio::spawn(async move { log.lock().await.push(number) })
    };
    for task in [0, 1, 2, 3].map(write) {
        task.await.unwrap();
    }
    assert_ne!(*log.lock().await, [3, 2, 1, 0]);
}

fn bug(name: &str) -> Pin<Box<dyn Future<Output = ()>>> {
    match name {
        "load_once" => Box::pin(load_once()),
        "late_waiter" => Box::pin(late_waiter()),
        "lock_order" => Box::pin(lock_order()),
        "select_drain" => Box::pin(select_drain()),
        "aborted_transfer" => Box::pin(aborted_transfer()),
        "reversed_writes" => Box::pin(reversed_writes()),
        _ => {
            eprintln!("there is no bug {name:?}");
            std::process::exit(2)
        }
    }
}

#[cfg(not(feature = "shuttle"))]
fn main() {
    let name = std::env::args().nth(1).expect("usage: tasks BUG");
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(bug(&name));
}

#[cfg(feature = "shuttle")]
fn main() {
    use std::time::{Duration, Instant};

    static EXECUTIONS: AtomicU32 = AtomicU32::new(0);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, seed, seconds] = arguments.try_into().expect("usage: tasks BUG SEED SECONDS");
    let mut config = shuttle::Config::new();
    config.max_time = Some(Duration::from_secs_f64(seconds.parse().unwrap()));
    config.failure_persistence = shuttle::FailurePersistence::None;
    let seed = seed.parse().unwrap();
    let start = Instant::now();
    let found = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(seed, usize::MAX);
        shuttle::Runner::new(scheduler, config).run(move || {
            EXECUTIONS.fetch_add(1, SeqCst);
            shuttle::future::block_on(bug(&name))
        })
    }));
    let (found, seconds) = (found.is_err(), start.elapsed().as_secs_f64());
    let executions = EXECUTIONS.load(SeqCst);
    println!(r#"{{"found": {found}, "executions": {executions}, "seconds": {seconds}}}"#);
}
