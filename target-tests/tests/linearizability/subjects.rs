//! Concurrent structures, each with a buggy and a fixed twin.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Condvar, Mutex};

use target_tests::classics::Twin;

/// The buggy twin increments with a load and a store.
pub struct Counter(pub Twin, pub AtomicU32);

impl Counter {
    pub fn increment(&self) {
        match self.0 {
            Twin::Buggy => self.1.store(self.get() + 1, SeqCst),
            Twin::Fixed => _ = self.1.fetch_add(1, SeqCst),
        }
    }

    pub fn get(&self) -> u32 {
        self.1.load(SeqCst)
    }
}

#[derive(Default)]
struct Node {
    taken: AtomicBool,
    value: AtomicU32,
    next: AtomicUsize,
}

/// A Treiber stack that reuses its nodes. Only the fixed twin tags its head against ABA.
pub struct Stack {
    tag_step: usize,
    /// The tag, and in the low byte the top node's index. Node 0 stands for none.
    head: AtomicUsize,
    nodes: [Node; 10],
}

impl Stack {
    pub fn new(twin: Twin) -> Stack {
        let tag_step = if twin == Twin::Fixed { 0x100 } else { 0 };
        Stack { tag_step, head: AtomicUsize::new(0), nodes: Default::default() }
    }

    pub fn push(&self, value: u32) {
        let index =
            (1..self.nodes.len()).find(|&i| !self.nodes[i].taken.swap(true, SeqCst)).unwrap();
        self.nodes[index].value.store(value, SeqCst);
        loop {
            let head = self.head.load(SeqCst);
            self.nodes[index].next.store(head & 0xff, SeqCst);
            if self.swing(head, index) {
                return;
            }
        }
    }

    pub fn pop(&self) -> Option<u32> {
        loop {
            let head = self.head.load(SeqCst);
            if head & 0xff == 0 {
                return None;
            }
            let node = &self.nodes[head & 0xff];
            let (value, next) = (node.value.load(SeqCst), node.next.load(SeqCst));
            if self.swing(head, next) {
                node.taken.store(false, SeqCst);
                return Some(value);
            }
        }
    }

    fn swing(&self, head: usize, index: usize) -> bool {
        let new = (head & !0xff) + self.tag_step + index;
        self.head.compare_exchange(head, new, SeqCst, SeqCst).is_ok()
    }
}

/// A queue for one producer and one consumer. The buggy twin publishes a slot before filling it.
pub struct Ring {
    twin: Twin,
    slots: [AtomicU32; 8],
    read: AtomicUsize,
    written: AtomicUsize,
}

impl Ring {
    pub fn new(twin: Twin) -> Ring {
        let (slots, read, written) = Default::default();
        Ring { twin, slots, read, written }
    }

    pub fn push(&self, value: u32) {
        let index = self.written.load(SeqCst);
        if self.twin == Twin::Buggy {
            self.written.store(index + 1, SeqCst);
        }
        self.slots[index].store(value, SeqCst);
        self.written.store(index + 1, SeqCst);
    }

    pub fn pop(&self) -> Option<u32> {
        let index = self.read.load(SeqCst);
        (index < self.written.load(SeqCst)).then(|| {
            self.read.store(index + 1, SeqCst);
            self.slots[index].load(SeqCst)
        })
    }
}

/// A queue whose `take` waits. The buggy twin wakes a taker only when the queue was empty.
pub struct BlockingQueue {
    twin: Twin,
    items: Mutex<VecDeque<u32>>,
    filled: Condvar,
}

impl BlockingQueue {
    pub fn new(twin: Twin) -> BlockingQueue {
        BlockingQueue { twin, items: Mutex::default(), filled: Condvar::new() }
    }

    pub fn put(&self, value: u32) {
        let mut items = self.items.lock().unwrap();
        items.push_back(value);
        if self.twin == Twin::Fixed || items.len() == 1 {
            self.filled.notify_one();
        }
    }

    pub fn take(&self) -> u32 {
        let items = self.filled.wait_while(self.items.lock().unwrap(), |items| items.is_empty());
        items.unwrap().pop_front().unwrap()
    }
}

/// A map with a lock for each stripe. The buggy twin counts one stripe at a time.
pub struct StripedMap {
    twin: Twin,
    stripes: [Mutex<BTreeMap<usize, char>>; 2],
}

impl StripedMap {
    pub fn new(twin: Twin) -> StripedMap {
        StripedMap { twin, stripes: Default::default() }
    }

    pub fn insert(&self, key: usize, value: char) -> Option<char> {
        self.stripes[key % 2].lock().unwrap().insert(key, value)
    }

    pub fn remove(&self, key: usize) -> Option<char> {
        self.stripes[key % 2].lock().unwrap().remove(&key)
    }

    pub fn count(&self) -> usize {
        let even = self.stripes[0].lock().unwrap();
        let count = even.len();
        let _held = (self.twin == Twin::Fixed).then_some(even);
        count + self.stripes[1].lock().unwrap().len()
    }
}
