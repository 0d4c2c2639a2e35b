//! Fails after more than 100,000 shared steps.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

static HITS: AtomicU32 = AtomicU32::new(0);

fn count() {
    for _ in 0..60_000 {
        HITS.fetch_add(1, SeqCst);
    }
}

pub fn run() {
    let worker = thread::spawn(count);
    count();
    let total = HITS.load(SeqCst);
    worker.join().unwrap();
    assert_eq!(total, 120_000);
}
