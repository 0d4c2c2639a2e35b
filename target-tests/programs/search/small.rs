//! Fifty small correct tests with locks, channels and atomics. The argument names one; with none,
//! it lists them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::mpsc::{channel, sync_channel};
use std::sync::{Arc, Barrier, Condvar, LazyLock, Mutex, Once, OnceLock, RwLock};
use std::thread::{self, scope, spawn};

/// Runs `body` on `count` scoped threads, each with its number.
fn each(count: u32, body: impl Fn(u32) + Sync) {
    scope(|s| {
        for number in 0..count {
            let body = &body;
            s.spawn(move || body(number));
        }
    });
}

/// The same on spawned threads that share `value` through an `Arc`.
fn shared<T: Send + Sync + 'static>(count: u32, value: T, body: fn(&T, u32)) -> Arc<T> {
    let value = Arc::new(value);
    let start = |number| {
        let value = value.clone();
        spawn(move || body(&value, number))
    };
    let threads: Vec<_> = (0..count).map(start).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    value
}

macro_rules! tests {
    ($($name:ident $body:block)*) => {
        $(fn $name() $body)*
        const TESTS: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

tests! {
    spawn_and_join { assert_eq!(spawn(|| 7).join().unwrap(), 7); }
    four_results {
        let threads: Vec<_> = (0..4).map(|n| spawn(move || n * n)).collect();
        assert_eq!(threads.into_iter().map(|t| t.join().unwrap()).sum::<i32>(), 14);
    }
    disjoint_chunks {
        let mut data = [1; 12];
        scope(|s| data.chunks_mut(4).for_each(|c| drop(s.spawn(|| c.iter_mut().for_each(|n| *n += 1)))));
        assert_eq!(data, [2; 12]);
    }
    nested_spawn { assert_eq!(spawn(|| spawn(|| 1).join().unwrap() + 1).join().unwrap(), 2); }

    mutex_two {
        let count = Mutex::new(0);
        each(2, |_| *count.lock().unwrap() += 1);
        assert_eq!(*count.lock().unwrap(), 2);
    }
    mutex_three {
        let count = Mutex::new(0);
        each(3, |_| *count.lock().unwrap() += 1);
        assert_eq!(*count.lock().unwrap(), 3);
    }
    arc_mutex_four {
        let count = shared(4, Mutex::new(0), |count, _| *count.lock().unwrap() += 1);
        assert_eq!(*count.lock().unwrap(), 4);
    }
    mutex_in_a_loop {
        let count = shared(2, Mutex::new(0), |count, _| (0..4).for_each(|_| *count.lock().unwrap() += 1));
        assert_eq!(*count.lock().unwrap(), 8);
    }
    mutex_vector {
        let items = shared(3, Mutex::new(Vec::new()), |items, n| items.lock().unwrap().push(n));
        assert_eq!(items.lock().unwrap().iter().sum::<u32>(), 3);
    }
    mutex_map {
        let map = Mutex::new(BTreeMap::new());
        each(3, |n| *map.lock().unwrap().entry(n % 2).or_insert(0) += 1);
        assert_eq!(map.lock().unwrap()[&0], 2);
    }
    ordered_transfer {
        let accounts = [Mutex::new(10), Mutex::new(10)];
        each(3, |n| {
            let (mut a, mut b) = (accounts[0].lock().unwrap(), accounts[1].lock().unwrap());
            (*a, *b) = (*a - n, *b + n);
        });
        assert_eq!(*accounts[0].lock().unwrap() + *accounts[1].lock().unwrap(), 20);
    }
    philosophers {
        let forks = [(); 3].map(Mutex::new);
        each(3, |n| {
            let (left, right) = (n as usize, (n as usize + 1) % 3);
            let _first = forks[left.min(right)].lock().unwrap();
            let _second = forks[left.max(right)].lock().unwrap();
        });
    }
    work_queue {
        let (queue, total) = (Mutex::new(VecDeque::from([1, 2, 3])), AtomicU32::new(0));
        each(2, |_| loop {
            let Some(job) = queue.lock().unwrap().pop_front() else { break };
            total.fetch_add(job, Relaxed);
        });
        assert_eq!(total.into_inner(), 6);
    }
    try_lock {
        let count = Mutex::new(0);
        each(2, |_| drop(count.try_lock().map(|mut count| *count += 1)));
        assert!(*count.lock().unwrap() >= 1);
    }
    try_lock_and_lock {
        let count = Mutex::new(0);
        each(3, |n| match n {
            0 => drop(count.try_lock().map(|mut count| *count += 1)),
            _ => *count.lock().unwrap() += 1,
        });
        assert!(*count.lock().unwrap() >= 2);
    }
    lock_held_over_spawn {
        let value = Arc::new(Mutex::new(0));
        let (mut guard, other) = (value.lock().unwrap(), value.clone());
        let reader = spawn(move || *other.lock().unwrap());
        *guard = 5;
        drop(guard);
        assert_eq!(reader.join().unwrap(), 5);
    }
    polled_mutex {
        let is_done = Mutex::new(false);
        each(2, |n| match n {
            0 => while !*is_done.lock().unwrap() { thread::yield_now() },
            _ => *is_done.lock().unwrap() = true,
        });
    }
    printing { each(3, |n| println!("thread {n}")); }

    readers_only {
        let value = RwLock::new(5);
        each(4, |_| assert_eq!(*value.read().unwrap(), 5));
    }
    readers_and_a_writer {
        let pair = RwLock::new((0, 0));
        each(3, |n| match n {
            0 => *pair.write().unwrap() = (1, 1),
            _ => {
                let pair = pair.read().unwrap();
                assert_eq!(pair.0, pair.1);
            }
        });
    }
    writers {
        let count = shared(3, RwLock::new(0), |count, _| *count.write().unwrap() += 1);
        assert_eq!(*count.read().unwrap(), 3);
    }
    read_then_fill {
        let cache = RwLock::new(None);
        each(2, |n| {
            if cache.read().unwrap().is_none() {
                cache.write().unwrap().get_or_insert(n);
            }
        });
        assert!(cache.read().unwrap().is_some());
    }

    condvar_flag {
        let (is_ready, changed) = (Mutex::new(false), Condvar::new());
        each(2, |n| match n {
            0 => drop(changed.wait_while(is_ready.lock().unwrap(), |is_ready| !*is_ready)),
            _ => {
                *is_ready.lock().unwrap() = true;
                changed.notify_one();
            }
        });
    }
    condvar_broadcast {
        let (is_open, changed) = (Mutex::new(false), Condvar::new());
        each(3, |n| match n {
            2 => {
                let mut is_open = is_open.lock().unwrap();
                *is_open = true;
                changed.notify_all();
            }
            _ => drop(changed.wait_while(is_open.lock().unwrap(), |is_open| !*is_open)),
        });
    }
    condvar_queue {
        let (queue, changed) = (Mutex::new(VecDeque::new()), Condvar::new());
        each(2, |n| for item in 0..2 {
            if n == 0 {
                let queue = changed.wait_while(queue.lock().unwrap(), |queue| queue.is_empty());
                assert_eq!(queue.unwrap().pop_front(), Some(item));
            } else {
                queue.lock().unwrap().push_back(item);
                changed.notify_one();
            }
        });
    }
    barrier_two {
        let (barrier, arrived) = (Barrier::new(2), AtomicU32::new(0));
        each(2, |_| {
            arrived.fetch_add(1, SeqCst);
            barrier.wait();
            assert_eq!(arrived.load(SeqCst), 2);
        });
    }
    barrier_leader {
        let (barrier, leaders) = (Barrier::new(3), AtomicU32::new(0));
        each(3, |_| drop(leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed)));
        assert_eq!(leaders.into_inner(), 1);
    }
    once {
        let (once, calls) = (Once::new(), AtomicU32::new(0));
        each(2, |_| once.call_once(|| drop(calls.fetch_add(1, SeqCst))));
        assert_eq!(calls.into_inner(), 1);
    }
    once_lock {
        let cell = OnceLock::new();
        each(3, |n| assert!(*cell.get_or_init(|| n) < 3));
    }
    lazy_lock {
        static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1, 2]);
        each(2, |_| assert_eq!(TABLE.len(), 2));
    }
    park {
        let is_set = Arc::new(AtomicBool::new(false));
        let flag = is_set.clone();
        let sleeper = spawn(move || while !flag.load(Acquire) { thread::park() });
        is_set.store(true, Release);
        sleeper.thread().unpark();
        sleeper.join().unwrap();
    }

    one_message {
        let (sender, receiver) = channel();
        let thread = spawn(move || sender.send(1).unwrap());
        assert_eq!(receiver.recv(), Ok(1));
        thread.join().unwrap();
    }
    messages_in_order {
        let (sender, receiver) = channel();
        let thread = spawn(move || (0..3).for_each(|n| sender.send(n).unwrap()));
        assert_eq!(receiver.iter().collect::<Vec<_>>(), [0, 1, 2]);
        thread.join().unwrap();
    }
    two_producers {
        let (sender, receiver) = channel();
        scope(|s| {
            for (n, sender) in [(1, sender.clone()), (2, sender)] {
                s.spawn(move || sender.send(n).unwrap());
            }
            assert_eq!(receiver.iter().sum::<i32>(), 3);
        });
    }
    collect_after_join {
        let (sender, receiver) = channel();
        each(3, |n| sender.send(n).unwrap());
        assert_eq!(receiver.try_iter().sum::<u32>(), 3);
    }
    bounded_channel {
        let (sender, receiver) = sync_channel(1);
        let thread = spawn(move || (0..3).for_each(|n| sender.send(n).unwrap()));
        assert_eq!(receiver.iter().sum::<i32>(), 3);
        thread.join().unwrap();
    }
    rendezvous {
        let (sender, receiver) = sync_channel(0);
        let thread = spawn(move || sender.send(String::from("hello")).unwrap());
        assert_eq!(receiver.recv().unwrap(), "hello");
        thread.join().unwrap();
    }
    request_and_reply {
        let ((ask, requests), (reply, replies)) = (channel::<u32>(), channel());
        let server = spawn(move || requests.iter().for_each(|n| reply.send(n + 1).unwrap()));
        ask.send(1).unwrap();
        assert_eq!(replies.recv(), Ok(2));
        drop(ask);
        server.join().unwrap();
    }
    disconnect {
        let (sender, receiver) = channel::<u8>();
        let thread = spawn(move || drop(sender));
        assert!(receiver.recv().is_err());
        thread.join().unwrap();
    }
    detached_sender {
        let (sender, receiver) = channel();
        spawn(move || drop(sender.send(1)));
        assert_eq!(receiver.recv(), Ok(1));
    }

    two_additions {
        let count = AtomicU32::new(0);
        each(2, |_| { count.fetch_add(1, SeqCst); });
        assert_eq!(count.load(SeqCst), 2);
    }
    many_additions {
        let count = shared(4, AtomicU32::new(0), |count, _| for _ in 0..25 { count.fetch_add(1, Relaxed); });
        assert_eq!(count.load(SeqCst), 100);
    }
    tickets {
        let (next, taken) = (AtomicUsize::new(0), [(); 3].map(|()| AtomicBool::new(false)));
        each(3, |_| assert!(!taken[next.fetch_add(1, Relaxed)].swap(true, Relaxed)));
    }
    one_winner {
        let (owner, winners) = (AtomicU32::new(0), Mutex::new(0));
        each(3, |n| if owner.compare_exchange(0, n + 1, AcqRel, Acquire).is_ok() {
            *winners.lock().unwrap() += 1;
        });
        assert_eq!(*winners.lock().unwrap(), 1);
    }
    exchange_loop {
        let value = AtomicU32::new(1);
        each(2, |_| drop(value.fetch_update(AcqRel, Acquire, |value| Some(2 * value))));
        assert_eq!(value.into_inner(), 4);
    }
    maximum {
        let most = AtomicU32::new(0);
        each(3, |n| { most.fetch_max(n, SeqCst); });
        assert_eq!(most.into_inner(), 2);
    }
    publication {
        let (data, is_ready) = (AtomicU32::new(0), AtomicBool::new(false));
        each(2, |n| if n == 0 {
            while !is_ready.load(Acquire) { std::hint::spin_loop() }
            assert_eq!(data.load(Relaxed), 7);
        } else {
            data.store(7, Relaxed);
            is_ready.store(true, Release);
        });
    }
    spin_lock {
        let (is_locked, count) = (AtomicBool::new(false), AtomicU32::new(0));
        each(2, |_| {
            while is_locked.swap(true, Acquire) { thread::yield_now() }
            count.store(count.load(Relaxed) + 1, Relaxed);
            is_locked.store(false, Release);
        });
        assert_eq!(count.into_inner(), 2);
    }
    last_reference {
        struct Counted(&'static AtomicU32);
        impl Drop for Counted {
            fn drop(&mut self) { self.0.fetch_add(1, SeqCst); }
        }
        static DROPS: AtomicU32 = AtomicU32::new(0);
        let value = Arc::new(Counted(&DROPS));
        let threads = [value.clone(), value.clone(), value].map(|value| spawn(move || drop(value.clone())));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(DROPS.load(SeqCst), 1);
    }
    weak_upgrade {
        let value = Arc::new(3);
        let weak = Arc::downgrade(&value);
        let thread = spawn(move || weak.upgrade().map(|value| *value));
        drop(value);
        assert!(matches!(thread.join().unwrap(), None | Some(3)));
    }
}

fn main() {
    match std::env::args().nth(1) {
        Some(wanted) => TESTS.iter().find(|(name, _)| *name == wanted).expect("no such test").1(),
        None => TESTS.iter().for_each(|(name, _)| println!("{name}")),
    }
}
