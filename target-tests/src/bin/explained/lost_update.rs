//! Two deposits read the same balance.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

struct Account {
    balance: AtomicI64,
}

impl Account {
    fn deposit(&self, amount: i64) {
        let before = self.balance.load(SeqCst);
        self.balance.store(before + amount, SeqCst);
    }
}

pub fn run() {
    let account = Account { balance: AtomicI64::new(-5) };
    thread::scope(|scope| {
        scope.spawn(|| account.deposit(10));
        scope.spawn(|| account.deposit(20));
    });
    let balance = account.balance.load(SeqCst);
    println!("balance: {balance}");
    assert_eq!(balance, 25, "a deposit was lost");
}
