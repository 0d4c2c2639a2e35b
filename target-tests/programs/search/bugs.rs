//! Bugs that a search misses if it reduces too much, looks at too few steps or keeps one seed. The
//! argument names one.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Acquire, AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::thread::{scope, spawn, yield_now};

fn both(first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    scope(|s| {
        s.spawn(first);
        s.spawn(second);
    });
}

fn hash_order() -> Vec<u32> {
    (0..4).collect::<HashSet<u32>>().into_iter().collect()
}

fn main() {
    let (flag, count) = (AtomicBool::new(false), AtomicU32::new(0));
    match std::env::args().nth(1).unwrap().as_str() {
        "hash-order-in-a-thread" => assert_ne!(spawn(hash_order).join().unwrap(), [3, 2, 1, 0]),
        "hash-order-before-the-spawn" => {
            let order = hash_order();
            spawn(move || assert_ne!(order, [3, 2, 1, 0])).join().unwrap();
        }
        "hash-order-ends-the-set-up" => {
            assert_ne!(hash_order(), [3, 2, 1, 0]);
            spawn(|| ()).join().unwrap();
        }
        "counted-wait" => both(
            || {
                let mut rounds = 0;
                while !flag.load(SeqCst) {
                    rounds += 1;
                    yield_now();
                }
                assert_ne!(rounds, 3);
            },
            || flag.store(true, SeqCst),
        ),
        "reader-behind-a-waiting-writer" => {
            let lock = RwLock::new(());
            both(|| drop((lock.read(), lock.read())), || drop(lock.write()));
        }
        "failed-try-lock" => {
            let lock = Mutex::new(());
            both(|| drop(lock.lock()), || drop(lock.try_lock().unwrap()));
        }
        "last-reference" => {
            struct OnThisThread(std::thread::ThreadId);
            impl Drop for OnThisThread {
                fn drop(&mut self) {
                    assert_eq!(self.0, std::thread::current().id());
                }
            }
            let value = Arc::new(OnThisThread(std::thread::current().id()));
            let ((sender, receiver), other) = (mpsc::channel(), value.clone());
            let thread = spawn(move || drop((sender.send(()), other)));
            receiver.recv().unwrap();
            drop(value);
            thread.join().unwrap();
        }
        "between-two-sends" => {
            let (sender, receiver) = mpsc::channel();
            both(|| (0..2).for_each(|n| sender.send(n).unwrap()), || sender.send(9).unwrap());
            assert_ne!(receiver.try_iter().collect::<Vec<_>>(), [0, 9, 1]);
        }
        "order-of-additions" => {
            let data = AtomicU32::new(0);
            both(
                || {
                    data.store(1, Relaxed);
                    flag.store(true, Relaxed);
                    count.fetch_add(1, AcqRel);
                },
                || {
                    count.fetch_add(1, AcqRel);
                    assert!(!flag.load(Acquire) || data.load(Relaxed) == 1);
                },
            );
        }
        "late-race" | "rare-path" => {
            let rounds = if std::env::args().any(|it| it == "late-race") { 5_000 } else { 60_000 };
            let work = || {
                for round in 1..=rounds {
                    if std::hint::black_box(&flag).load(SeqCst) || round == rounds - 7 {
                        count.store(count.load(SeqCst) + 1, SeqCst);
                    }
                }
            };
            both(work, work);
            assert_eq!(count.load(SeqCst), 2);
        }
        other => panic!("there is no bug {other}"),
    }
}
