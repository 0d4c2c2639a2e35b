//! A shared box that is freed while another thread still has its address.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

struct Config {
    retries: u32,
}

static CURRENT: AtomicPtr<Config> = AtomicPtr::new(null_mut());

fn retries() -> u32 {
    let config = CURRENT.load(SeqCst);
    // SAFETY: none. This is the bug: `clear` may free it first.
    if config.is_null() { 0 } else { unsafe { (*config).retries } }
}

fn clear() {
    let config = CURRENT.load(SeqCst);
    CURRENT.store(null_mut(), SeqCst);
    if !config.is_null() {
        // SAFETY: none. This is the bug: two callers may both get here.
        drop(unsafe { Box::from_raw(config) });
    }
}

fn beside_clear(action: fn()) {
    CURRENT.store(Box::into_raw(Box::new(Config { retries: 3 })), SeqCst);
    let other = thread::spawn(clear);
    action();
    other.join().unwrap();
}

pub fn then_used() {
    beside_clear(|| println!("{}", retries()));
}

pub fn twice() {
    beside_clear(clear);
}
