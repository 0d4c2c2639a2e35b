//! Two threads take two locks in opposite orders.

use std::sync::Mutex;
use std::thread;

struct Bank {
    checking: Mutex<i64>,
    savings: Mutex<i64>,
}

fn transfer(from: &Mutex<i64>, to: &Mutex<i64>) {
    let mut from = from.lock().unwrap();
    let mut to = to.lock().unwrap();
    *from -= 1;
    *to += 1;
}

pub fn run() {
    let bank = Bank { checking: Mutex::new(5), savings: Mutex::new(5) };
    thread::scope(|scope| {
        scope.spawn(|| transfer(&bank.checking, &bank.savings));
        transfer(&bank.savings, &bank.checking);
    });
}
