//! A result is read without waiting for it, which fails with no preemption at all.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

static READY: AtomicBool = AtomicBool::new(false);

pub fn run() {
    let worker = thread::spawn(|| READY.store(true, SeqCst));
    let ready = READY.load(SeqCst);
    worker.join().unwrap();
    assert!(ready);
}
