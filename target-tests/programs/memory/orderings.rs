//! Bugs of ordering, each beside its fix. Run with the name of one, and `buggy` or `fixed`.

use std::cell::UnsafeCell;
use std::io::{Read, Write};
use std::sync::atomic::Ordering::{self, *};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, compiler_fence, fence};
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;

struct Plain<T>(UnsafeCell<T>);

unsafe impl<T> Sync for Plain<T> {}

impl<T: Copy> Plain<T> {
    const fn new(value: T) -> Self {
        Plain(UnsafeCell::new(value))
    }

    fn pointer(&self) -> *mut T {
        self.0.get()
    }

    fn get(&self) -> T {
        unsafe { *self.0.get() }
    }

    fn set(&self, value: T) {
        unsafe { *self.0.get() = value }
    }
}

fn both(first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    thread::scope(|s| {
        s.spawn(first);
        s.spawn(second);
    });
}

fn unless(buggy: bool, ordering: Ordering) -> Ordering {
    if buggy { Relaxed } else { ordering }
}

static TOTAL: Plain<u64> = Plain::new(0);

fn spinlock(buggy: bool) {
    let locked = AtomicBool::new(false);
    let add = || {
        while locked.compare_exchange_weak(false, true, Acquire, Relaxed).is_err() {
            std::hint::spin_loop();
        }
        TOTAL.set(TOTAL.get() + 1);
        locked.store(false, unless(buggy, Release)); // unlock
    };
    both(add, add);
}

/// Reports show a type of this name as one operation, but its orderings are the program's own.
struct SpinLock(AtomicBool);

impl SpinLock {
    fn lock(&self) {
        while self.0.swap(true, Acquire) {
            std::hint::spin_loop();
        }
    }

    fn unlock(&self, buggy: bool) {
        self.0.store(false, unless(buggy, Release)); // inside the lock
    }
}

fn lock_type(buggy: bool) {
    let lock = SpinLock(AtomicBool::new(false));
    let set = || {
        lock.lock();
        TOTAL.set(1);
        lock.unlock(buggy);
    };
    both(set, set);
}

fn failure_ordering(buggy: bool) {
    let (state, payload) = (AtomicU8::new(0), Plain::new(0));
    let publish = || {
        payload.set(1);
        state.store(2, Release);
    };
    both(publish, || {
        if state.compare_exchange(4, 3, AcqRel, unless(buggy, Acquire)) == Err(2) {
            assert_eq!(payload.get(), 1);
        }
    });
}

fn reference_count(buggy: bool) {
    let (owners, block) = (AtomicUsize::new(2), Box::into_raw(Box::new(5u64)) as usize);
    let release = || unsafe {
        assert_eq!(*(block as *const u64), 5);
        if owners.fetch_sub(1, Release) == 1 {
            if !buggy {
                fence(Acquire);
            }
            drop(Box::from_raw(block as *mut u64));
        }
    };
    both(release, release);
}

/// An update carries a release sequence on. A store ends it, even from the same thread.
fn release_sequence(buggy: bool) {
    let (state, payload) = (AtomicU32::new(0), Plain::new(0));
    let publish = || {
        payload.set(1);
        state.store(1, Release);
        if buggy { state.store(3, Relaxed) } else { drop(state.fetch_or(2, Relaxed)) }
    };
    both(publish, || {
        drop((state.load(Relaxed) == 3 && state.load(Acquire) == 3).then(|| payload.get()))
    });
}

fn neighbours(buggy: bool) {
    let bytes = [Plain::new(0u8), Plain::new(0)];
    both(|| bytes[0].set(1), || bytes[usize::from(!buggy)].set(1));
}

fn large_copy(buggy: bool) {
    let (table, lock) = (Plain::new([0u8; 5000]), Mutex::new(()));
    let hold = || (!buggy).then(|| lock.lock());
    both(
        || drop((hold(), table.set([1; 5000]))),
        || drop((hold(), unsafe { (*table.pointer())[3000] })),
    );
}

fn late_race(buggy: bool) {
    let (mut work, cells) = (vec![0u64; 64], [Plain::new(0), Plain::new(0)]);
    both(|| (), || ());
    (0..100_000).for_each(|round| work[round % 64] += 1);
    both(|| cells[0].set(1), || cells[usize::from(!buggy)].set(1));
}

fn message(buggy: bool) {
    let (value, ready) = (AtomicU32::new(0), AtomicBool::new(false));
    let send = || {
        value.store(7, Relaxed); // missed
        ready.store(true, unless(buggy, Release));
    };
    both(send, || assert!(!ready.load(Acquire) || value.load(Relaxed) == 7));
}

fn store_buffering(barrier: impl Fn() + Sync) {
    let (flags, entered) = ([AtomicBool::new(false), AtomicBool::new(false)], Mutex::new(0));
    let enter = |own: usize| {
        flags[own].store(true, Release);
        barrier();
        if !flags[1 - own].load(Acquire) {
            *entered.lock().unwrap() += 1;
        }
    };
    both(|| enter(0), || enter(1));
    assert!(*entered.lock().unwrap() < 2);
}

/// The ways in which libraries write a SeqCst fence for x86.
fn x86_fences(buggy: bool) {
    store_buffering(|| unsafe { std::arch::asm!("lock not qword ptr [{}]", in(reg) &mut 0u64) });
    store_buffering(|| unsafe { std::arch::x86_64::_mm_mfence() });
    store_buffering(|| drop(AtomicUsize::new(0).compare_exchange(0, 1, SeqCst, SeqCst)));
    store_buffering(|| {
        Box::new(AtomicUsize::new(0)).fetch_add(1, unless(buggy, SeqCst));
        compiler_fence(SeqCst);
    });
}

fn weak_exchange(buggy: bool) {
    let owner = AtomicU32::new(0);
    let claim = || match buggy {
        true => owner.compare_exchange_weak(0, 1, SeqCst, SeqCst),
        false => owner.compare_exchange(0, 1, SeqCst, SeqCst),
    };
    both(|| assert!(claim().is_ok()), || ());
}

fn condition_variable(buggy: bool) {
    let (slot, filled) = (Mutex::new(false), Condvar::new());
    let take = || {
        let mut guard = slot.lock().unwrap();
        while !*guard {
            guard = filled.wait(guard).unwrap();
            assert!(*guard || !buggy);
        }
    };
    both(take, || {
        *slot.lock().unwrap() = true;
        filled.notify_one();
    });
}

fn park(buggy: bool) {
    let (done, waiter) = (Arc::new(AtomicBool::new(false)), thread::current());
    let flag = done.clone();
    thread::spawn(move || {
        flag.store(true, Release);
        waiter.unpark();
    });
    while !done.load(Acquire) {
        thread::park();
        assert!(done.load(Acquire) || !buggy);
    }
}

/// Plain memory changes hands through each of std's primitives, and a Relaxed spin ends.
fn hand_overs() {
    let (cells, table, once) =
        ([const { Plain::new(0) }; 3], RwLock::new(vec![0]), OnceLock::new());
    let (barrier, stop, (send, receive)) =
        (Barrier::new(2), AtomicBool::new(false), mpsc::channel());
    let (mut near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let share = |owned: Arc<Vec<u32>>| {
        table.write().unwrap().push(owned[0] + once.get_or_init(|| vec![4])[0])
    };
    let owned = Arc::new(vec![1]);
    let (copy, cells, barrier, stop) = (owned.clone(), &cells, &barrier, &stop);
    let give = || {
        share(copy);
        cells[0].set(1);
        send.send(()).unwrap();
        cells[1].set(1);
        far.write_all(b"!").unwrap();
        cells[2].set(1);
        barrier.wait();
        stop.store(true, Relaxed);
    };
    both(give, move || {
        share(owned);
        receive.recv().unwrap();
        assert_eq!(cells[0].get(), 1);
        near.read_exact(&mut [0]).unwrap();
        assert_eq!(cells[1].get(), 1);
        barrier.wait();
        assert_eq!(cells[2].get(), 1);
        while !stop.load(Relaxed) {}
    });
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let buggy = arguments[1] == "buggy";
    match arguments[2].as_str() {
        "spinlock" => spinlock(buggy),
        "lock-type" => lock_type(buggy),
        "failure-ordering" => failure_ordering(buggy),
        "reference-count" => reference_count(buggy),
        "release-sequence" => release_sequence(buggy),
        "neighbours" => neighbours(buggy),
        "large-copy" => large_copy(buggy),
        "late-race" => late_race(buggy),
        "message" => message(buggy),
        "store-buffering" => store_buffering(|| fence(if buggy { AcqRel } else { SeqCst })),
        "x86-fences" => x86_fences(buggy),
        "weak-exchange" => weak_exchange(buggy),
        "condition-variable" => condition_variable(buggy),
        "park" => park(buggy),
        "hand-overs" => hand_overs(),
        "visible-harm" => {
            both(|| TOTAL.set(TOTAL.get() + 1), || TOTAL.set(TOTAL.get() + 1));
            assert_eq!(TOTAL.get(), 2);
        }
        other => panic!("there is no case {other}"),
    }
}
