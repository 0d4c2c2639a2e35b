//! Each scenario takes `fixed`; a violated invariant panics with "BUG".
use crate::sync::*;
use std::collections::HashMap;
use std::sync::OnceLock;

pub type Case = fn(bool);

pub const CASES: &[(&str, Case)] = &[
    ("put_if_absent", put_if_absent),
    ("lost_update", lost_update),
    ("abba", abba),
    ("lost_wakeup", lost_wakeup),
    ("bounded_buffer", bounded_buffer),
    ("reorder_10", reorder::<10>),
    ("reorder_100", reorder::<100>),
    ("twostage_20", twostage::<20>),
    ("twostage_100", twostage::<100>),
    ("many_atomics", many_atomics),
    ("aba_stack", aba_stack),
    ("heavy_setup", heavy_setup),
    ("heavy_hoisted", heavy_hoisted),
    ("in_dependency", in_dependency),
    ("in_std", in_std),
    ("in_c", in_c),
    ("std_lock_held", std_lock_held),
    ("data_race", data_race),
];

pub fn insert(list: &Mutex<Vec<u64>>, x: u64, fixed: bool) {
    if fixed {
        let mut list = list.lock().unwrap();
        if !list.contains(&x) {
            list.push(x);
        }
    } else if !list.lock().unwrap().contains(&x) {
        list.lock().unwrap().push(x);
    }
}

pub fn put_if_absent(fixed: bool) {
    let list = race(2, Mutex::new(Vec::new()), move |list, _| insert(list, 7, fixed));
    assert!(list.lock().unwrap().len() == 1, "BUG: duplicate");
}

fn lost_update(fixed: bool) {
    let n = race(2, AtomicI32::new(0), move |n, _| {
        if fixed {
            n.fetch_add(1, SeqCst);
        } else {
            n.store(n.load(SeqCst) + 1, SeqCst);
        }
    });
    assert!(n.load(SeqCst) == 2, "BUG: lost update");
}

fn abba(fixed: bool) {
    race(2, [Mutex::new(()), Mutex::new(())], move |locks, i| {
        let first = if fixed { 0 } else { i };
        let _a = locks[first].lock().unwrap();
        let _b = locks[1 - first].lock().unwrap();
    });
}

fn lost_wakeup(fixed: bool) {
    let state = (AtomicBool::new(false), Mutex::new(()), Condvar::new());
    race(2, state, move |(ready, lock, cv), i| {
        if i == 1 {
            let _guard = lock.lock().unwrap();
            ready.store(true, SeqCst);
            cv.notify_one();
        } else if fixed {
            let mut guard = lock.lock().unwrap();
            while !ready.load(SeqCst) {
                guard = cv.wait(guard).unwrap();
            }
        } else {
            while !ready.load(SeqCst) {
                drop(cv.wait(lock.lock().unwrap()).unwrap());
            }
        }
    });
}

/// Threads 0 and 1 each produce one item; 2 and 3 each consume one.
fn bounded_buffer(fixed: bool) {
    race(4, (Mutex::new(false), Condvar::new()), move |(slot, cv), i| {
        let producer = i < 2;
        let mut full = slot.lock().unwrap();
        while *full == producer {
            full = cv.wait(full).unwrap();
        }
        *full = producer;
        if fixed {
            cv.notify_all();
        } else {
            cv.notify_one();
        }
    });
}

/// The checker is spawned last.
fn reorder<const THREADS: usize>(fixed: bool) {
    let state = (AtomicI32::new(0), AtomicI32::new(0), Mutex::new(()));
    race(THREADS, state, move |(a, b, lock), i| {
        let _guard = fixed.then(|| lock.lock().unwrap());
        if i < THREADS - 1 {
            a.store(1, SeqCst);
            b.store(-1, SeqCst);
        } else {
            let ok = (a.load(SeqCst) == 0 && b.load(SeqCst) == 0)
                || (a.load(SeqCst) == 1 && b.load(SeqCst) == -1);
            assert!(ok, "BUG: torn pair");
        }
    });
}

/// The reader is spawned last.
fn twostage<const THREADS: usize>(fixed: bool) {
    race(THREADS, (Mutex::new(0), Mutex::new(0)), move |(a, b), i| {
        if i < THREADS - 1 {
            let mut first = a.lock().unwrap();
            *first = 1;
            let _held = fixed.then_some(first); // buggy: unlocks here
            *b.lock().unwrap() = 2;
        } else {
            let first = *a.lock().unwrap();
            if first != 0 {
                let second = *b.lock().unwrap();
                assert!(second == first + 1, "BUG: half an update");
            }
        }
    });
}

/// Two Treiber lists (live and free) over one pool. A head is `tag << 8 | index`;
/// the buggy variant never advances the tag.
struct Stack {
    live: AtomicU64,
    free: AtomicU64,
    next: [AtomicU64; 3],
    value: [AtomicU64; 3],
    tag_step: u64,
}

const NIL: u64 = 0xff;

impl Stack {
    fn swing(&self, head: &AtomicU64, old: u64, to: u64) -> bool {
        let new = ((old & !NIL) + self.tag_step) | to;
        head.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn unlink(&self, head: &AtomicU64) -> usize {
        loop {
            let old = head.load(SeqCst);
            assert!(old & NIL != NIL, "BUG: node lost");
            let node = (old & NIL) as usize;
            if self.swing(head, old, self.next[node].load(SeqCst)) {
                return node;
            }
        }
    }

    fn link(&self, head: &AtomicU64, node: usize) {
        loop {
            let old = head.load(SeqCst);
            self.next[node].store(old & NIL, SeqCst);
            if self.swing(head, old, node as u64) {
                return;
            }
        }
    }

    fn pop(&self) -> u64 {
        let node = self.unlink(&self.live);
        let value = self.value[node].load(SeqCst);
        self.link(&self.free, node);
        value
    }

    fn push(&self, value: u64) {
        let node = self.unlink(&self.free);
        self.value[node].store(value, SeqCst);
        self.link(&self.live, node);
    }
}

/// Three threads pop; thread 1 then pushes. The free list is LIFO, so one
/// preemption leaves the nodes in order. ABA needs one thread stopped before its
/// CAS and another stopped between unlinking a node and freeing it.
fn aba_stack(fixed: bool) {
    let stack = Stack {
        live: AtomicU64::new(0),
        free: AtomicU64::new(NIL),
        next: [1, 2, NIL].map(AtomicU64::new),
        value: [1, 10, 100].map(AtomicU64::new),
        tag_step: if fixed { 0x100 } else { 0 },
    };
    // The tally is bookkeeping, so it is kept out of the model.
    let tally = std::sync::atomic::AtomicU64::new(0);
    let state = race(3, (stack, tally), |(stack, tally), i| {
        tally.fetch_add(stack.pop(), SeqCst);
        if i == 1 {
            stack.push(1000);
        }
    });
    let (stack, tally) = &*state;
    assert!(tally.load(SeqCst) + stack.pop() == 1111, "BUG: ABA");
}

/// Correct in both variants: two million atomic operations.
fn many_atomics(_fixed: bool) {
    let n = race(2, AtomicI32::new(0), |n, _| {
        for _ in 0..1_000_000 {
            n.fetch_add(1, SeqCst);
        }
    });
    assert!(n.load(SeqCst) == 2_000_000, "BUG: lost update");
}

type Table = Arc<HashMap<u64, u64>>;

pub fn build_table() -> Table {
    Arc::new((0..200_000).map(|k| (k, k * 3)).collect())
}

fn insert_from(table: Table, fixed: bool) {
    let state = race(2, (table, Mutex::new(Vec::new())), move |(table, list), _| {
        insert(list, table[&7], fixed)
    });
    assert!(state.1.lock().unwrap().len() == 1, "BUG: duplicate");
}

fn heavy_setup(fixed: bool) {
    insert_from(build_table(), fixed)
}

/// What a user can do about `heavy_setup`, since the table is read-only.
fn heavy_hoisted(fixed: bool) {
    static TABLE: OnceLock<Table> = OnceLock::new();
    insert_from(TABLE.get_or_init(build_table).clone(), fixed)
}

// The race of `put_if_absent`, in places the shim does not reach.

fn in_dependency(fixed: bool) {
    let list = race(2, opaque::UniqueList::default(), move |list, _| list.put_if_absent(7, fixed));
    assert!(list.count() == 1, "BUG: duplicate");
}

fn in_std(fixed: bool) {
    let list = race(2, std::sync::Mutex::new(Vec::new()), move |list, _| {
        let mut guard = list.lock().unwrap();
        if guard.is_empty() {
            if !fixed {
                drop(guard);
                guard = list.lock().unwrap();
            }
            guard.push(7);
        }
    });
    assert!(list.lock().unwrap().len() == 1, "BUG: duplicate");
}

fn in_c(fixed: bool) {
    race(2, (), move |_, _| opaque::add_once(fixed));
    assert!(opaque::take_count() == 1, "BUG: duplicate");
}

/// Correct in both variants: a real std lock is held across shim operations.
fn std_lock_held(_fixed: bool) {
    race(2, (std::sync::Mutex::new(()), AtomicI32::new(0)), |(lock, n), _| {
        let _guard = lock.lock().unwrap();
        n.store(n.load(SeqCst) + 1, SeqCst);
    });
}

/// Positive control for race detectors. The buggy variant is undefined behaviour.
fn data_race(fixed: bool) {
    race(2, std::sync::atomic::AtomicI32::new(0), move |n, _| {
        if fixed {
            n.fetch_add(1, SeqCst);
        } else {
            unsafe { n.as_ptr().write_volatile(1) }
        }
    });
}
