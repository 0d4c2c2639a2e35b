//! A check and an insert, each under the lock but not together.

use std::sync::Mutex;
use std::thread;

#[derive(Default)]
struct List {
    items: Mutex<Vec<&'static str>>,
}

impl List {
    fn put_if_absent(&self, item: &'static str) {
        let absent = !self.items.lock().unwrap().contains(&item);
        if absent {
            self.items.lock().unwrap().push(item);
        }
    }
}

pub fn run() {
    let list = List::default();
    thread::scope(|scope| {
        scope.spawn(|| list.put_if_absent("A"));
        scope.spawn(|| list.put_if_absent("A"));
    });
    assert_eq!(list.items.into_inner().unwrap(), ["A"]);
}
