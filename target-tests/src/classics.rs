//! Four classic concurrency bugs, each with a fixed twin.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex};
use std::thread;

/// Which twin to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twin {
    /// It fails in some interleavings.
    Buggy,
    /// It passes in all.
    Fixed,
}

/// A list that is meant to hold each item once.
#[derive(Default)]
pub struct UniqueList(Mutex<Vec<&'static str>>);

impl UniqueList {
    /// Adds an item unless it is there, and says whether it did. The buggy twin lets go of the
    /// lock between looking and adding.
    pub fn put_if_absent(&self, item: &'static str, twin: Twin) -> bool {
        let mut items = self.0.lock().unwrap();
        let absent = !items.contains(&item);
        if twin == Twin::Buggy {
            drop(items);
            items = self.0.lock().unwrap();
        }
        if absent {
            items.push(item);
        }
        absent
    }

    /// How many items it holds.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

fn together(first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(first);
        scope.spawn(second);
    });
}

/// Two threads add the same item.
pub fn put_if_absent(twin: Twin) {
    let list = UniqueList::default();
    let put = || _ = list.put_if_absent("A", twin);
    together(put, put);
    assert_eq!(list.count(), 1, "the item is there twice");
}

/// Two threads increment a counter, the buggy twin with a load and a store on one line.
pub fn lost_update(twin: Twin) {
    let counter = AtomicU32::new(0);
    let increment = || match twin {
        Twin::Buggy => counter.store(counter.load(SeqCst) + 1, SeqCst),
        Twin::Fixed => _ = counter.fetch_add(1, SeqCst),
    };
    together(increment, increment);
    assert_eq!(counter.into_inner(), 2, "an update was lost");
}

/// Two threads take two locks, the buggy twin in opposite orders.
pub fn lock_order(twin: Twin) {
    fn hold_both(outer: &Mutex<()>, inner: &Mutex<()>) {
        let _outer = outer.lock().unwrap();
        let _inner = inner.lock().unwrap();
    }
    let (left, right) = (Mutex::new(()), Mutex::new(()));
    let (outer, inner) = if twin == Twin::Buggy { (&right, &left) } else { (&left, &right) };
    together(|| hold_both(&left, &right), || hold_both(outer, inner));
}

/// One thread waits for another, the buggy twin letting go of the lock between looking and waiting.
pub fn lost_wakeup(twin: Twin) {
    let (ready, changed) = (Mutex::new(false), Condvar::new());
    let wait = || {
        let mut guard = ready.lock().unwrap();
        while !*guard {
            if twin == Twin::Buggy {
                drop(guard);
                guard = ready.lock().unwrap();
            }
            guard = changed.wait(guard).unwrap();
        }
    };
    together(wait, || {
        *ready.lock().unwrap() = true;
        changed.notify_one();
    });
}
