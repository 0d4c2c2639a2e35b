//! A reply is assumed to come within 10 ms.

use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

static REPLY: Mutex<Option<u32>> = Mutex::new(None);
static REPLIED: Condvar = Condvar::new();

fn answer() {
    *REPLY.lock().unwrap() = Some(42);
    REPLIED.notify_one();
}

pub fn run() {
    let reply = REPLY.lock().unwrap();
    let server = thread::spawn(answer);
    let (reply, _) = REPLIED.wait_timeout(reply, Duration::from_millis(10)).unwrap();
    assert!(reply.is_some(), "no reply");
    drop(reply);
    server.join().unwrap();
}
