//! A flag is checked outside the lock that its condition variable uses.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Default)]
struct Latch {
    open: AtomicBool,
    lock: Mutex<()>,
    opened: Condvar,
}

impl Latch {
    fn wait(&self) {
        if !self.open.load(SeqCst) {
            let guard = self.lock.lock().unwrap();
            drop(self.opened.wait(guard));
        }
    }

    fn release(&self) {
        self.open.store(true, SeqCst);
        self.opened.notify_all();
    }
}

pub fn run() {
    let latch = Arc::new(Latch::default());
    let opener = Arc::clone(&latch);
    let opener = thread::spawn(move || opener.release());
    latch.wait();
    opener.join().unwrap();
}
