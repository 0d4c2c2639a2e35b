//! Failures whose consequences are louder than their causes.

use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{panic, thread};

/// The panic poisons the lock, and then fails the other thread and the scope.
pub fn empty_pool() {
    let pool = Mutex::new(vec![1]);
    let borrow = || {
        let item = pool.lock().unwrap().pop().expect("the pool is empty");
        pool.lock().unwrap().push(item);
    };
    thread::scope(|scope| {
        scope.spawn(borrow);
        scope.spawn(borrow);
    });
}

/// One panic is expected, the next is the failure, and the last follows from it.
pub fn no_answer() {
    thread::spawn(|| panic::catch_unwind(|| panic!("this one is caught")).is_err()).join().unwrap();
    static SETTING: Mutex<Option<u8>> = Mutex::new(None);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let setting = *SETTING.lock().unwrap();
        sender.send(setting.expect("not yet configured"))
    });
    *SETTING.lock().unwrap() = Some(1);
    receiver.recv().expect("no answer came");
}

/// Two locks on one line, while another thread goes on for ever.
pub fn cycle_beside_a_heartbeat() {
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_secs(1));
        }
    });
    let (a, b) = (Mutex::new(()), Mutex::new(()));
    thread::scope(|scope| {
        scope.spawn(|| drop((a.lock().unwrap(), b.lock().unwrap())));
        scope.spawn(|| drop((b.lock().unwrap(), a.lock().unwrap())));
    });
}
