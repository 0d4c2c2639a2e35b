//! Running a thread until it finishes or blocks, with every kind of lock.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use weaver::{Status, TestThread, ThreadMonitor, direct};

use crate::support::panic_of;

/// Checks that `wait` blocks until `free` has run, and that the monitor names `culprit`.
#[track_caller]
fn assert_blocks(culprit: &str, wait: impl FnOnce() + Send, free: impl FnOnce()) {
    thread::scope(|scope| {
        let waiter = TestThread::scoped(scope, wait);
        assert_eq!(waiter.run_until_idle(), Status::Blocked, "{culprit}");
        assert_eq!(waiter.run_until_idle(), Status::Blocked, "{culprit}");
        let whereabouts = ThreadMonitor::new(&waiter).whereabouts();
        free();
        assert_eq!(waiter.run_until_idle(), Status::Finished, "{culprit}");
        assert!(whereabouts.contains(culprit), "expected {culprit:?} in: {whereabouts}");
        assert!(whereabouts.contains("monitors.rs:"), "{whereabouts}");
    });
}

#[test]
fn standard_locks_condvars_and_channels() {
    direct(|| {
        let (mutex, lock, signal) = (Mutex::new(false), RwLock::new(()), Condvar::new());
        let guard = mutex.lock();
        assert_blocks("Mutex::lock", || drop(mutex.lock()), || drop(guard));
        let guard = lock.read();
        assert_blocks("RwLock::write", || drop(lock.write()), || drop(guard));
        let wait = || drop(signal.wait_while(mutex.lock().unwrap(), |ready| !*ready));
        assert_blocks("Condvar::wait", wait, || {
            *mutex.lock().unwrap() = true;
            signal.notify_one();
        });
        let (sender, receiver) = mpsc::channel();
        assert_blocks(
            "Receiver::recv",
            move || receiver.recv().unwrap(),
            || sender.send(()).unwrap(),
        );
        let (sender, receiver) = mpsc::sync_channel(0);
        assert_blocks("SyncSender::send", || sender.send(()).unwrap(), || receiver.recv().unwrap());
        let barrier = Barrier::new(2);
        assert_blocks("Barrier::wait", || _ = barrier.wait(), || _ = barrier.wait());
    });
}

#[test]
fn parking_lot_locks_and_condvars() {
    direct(|| {
        let (mutex, lock) = (parking_lot::Mutex::new(false), parking_lot::RwLock::new(()));
        let guard = mutex.lock();
        assert_blocks("Mutex::lock", || drop(mutex.lock()), || drop(guard));
        let guard = lock.write();
        assert_blocks("RwLock::read", || drop(lock.read()), || drop(guard));
        let signal = parking_lot::Condvar::new();
        assert_blocks(
            "Condvar::wait",
            || signal.wait(&mut mutex.lock()),
            || _ = signal.notify_one(),
        );
    });
}

#[test]
fn pthread_locks_and_condvars() {
    struct Pthread(UnsafeCell<libc::pthread_mutex_t>, UnsafeCell<libc::pthread_cond_t>);
    // SAFETY: both are made to be shared between threads.
    unsafe impl Sync for Pthread {}
    static SHARED: Pthread = Pthread(
        UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
        UnsafeCell::new(libc::PTHREAD_COND_INITIALIZER),
    );
    fn locked(body: impl FnOnce()) {
        // SAFETY: the mutex is initialised and never moves.
        assert_eq!(unsafe { libc::pthread_mutex_lock(SHARED.0.get()) }, 0);
        body();
        // SAFETY: this thread holds it.
        assert_eq!(unsafe { libc::pthread_mutex_unlock(SHARED.0.get()) }, 0);
    }
    direct(|| {
        let waiter = TestThread::new(|| locked(|| ()));
        locked(|| assert_eq!(waiter.run_until_idle(), Status::Blocked));
        assert_eq!(waiter.run_until_idle(), Status::Finished);
        // SAFETY: both are initialised, and the caller holds the mutex.
        let wait = || _ = unsafe { libc::pthread_cond_wait(SHARED.1.get(), SHARED.0.get()) };
        // SAFETY: it is initialised.
        let signal = || _ = unsafe { libc::pthread_cond_signal(SHARED.1.get()) };
        assert_blocks("blocked", || locked(wait), signal);
    });
}

#[test]
fn a_thread_that_spins_or_polls_is_blocked() {
    direct(|| {
        for pause in
            [std::hint::spin_loop, thread::yield_now, || thread::sleep(Duration::from_millis(1))]
        {
            let flag = AtomicBool::new(false);
            let wait = || {
                while !flag.load(SeqCst) {
                    pause();
                }
            };
            assert_blocks("", wait, || flag.store(true, SeqCst));
        }
    });
}

#[test]
fn sleeps_timeouts_and_long_work_are_not_blocking() {
    direct(|| {
        let sleeper = TestThread::new(|| {
            thread::sleep(Duration::from_secs(3600));
            let (_sender, receiver) = mpsc::channel::<()>();
            receiver.recv_timeout(Duration::from_secs(60)).unwrap_err();
            (0..200_000u64).map(std::hint::black_box).sum::<u64>()
        });
        assert_eq!(sleeper.run_until_idle(), Status::Finished);
        assert_eq!(sleeper.join(), 19_999_900_000);
    });
}

#[test]
fn nor_is_waiting_for_a_thread_that_is_free_to_run() {
    direct(|| {
        let parent = TestThread::new(|| thread::spawn(|| 7).join().unwrap());
        assert_eq!(parent.run_until_idle(), Status::Finished);
        assert_eq!(parent.join(), 7);
    });
}

#[test]
fn a_monitor_watches_an_ordinary_thread() {
    direct(|| {
        let (sender, receiver) = mpsc::channel();
        let handle = thread::spawn(move || receiver.recv().unwrap());
        let monitor = ThreadMonitor::new(&handle);
        assert_eq!(monitor.run_until_idle(), Status::Blocked);
        sender.send(()).unwrap();
        assert_eq!(monitor.run_until_idle(), Status::Finished);
    });
}

#[test]
fn joining_a_thread_that_cannot_finish_fails_at_once() {
    direct(|| {
        let (_sender, receiver) = mpsc::channel::<()>();
        let refusal = panic_of(|| TestThread::new(move || receiver.recv()).join());
        assert!(refusal.contains("blocked in Receiver::recv"), "{refusal}");
    });
}

#[test]
fn a_test_thread_keeps_what_its_body_throws() {
    let payload = TestThread::new(|| std::panic::panic_any(7u8)).try_join().unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7u8));
    assert_eq!(panic_of(|| TestThread::new(|| panic!("joined")).join()), "joined");
    direct(|| {
        let unjoined = TestThread::new(|| panic!("dropped"));
        assert_eq!(unjoined.run_until_idle(), Status::Finished);
        assert_eq!(panic_of(|| drop(unjoined)), "dropped");
    });
}

#[test]
fn a_panic_after_the_test_thread_was_dropped_still_fails_the_test() {
    let result = weaver::try_direct(|| {
        thread::scope(|scope| TestThread::scoped(scope, || panic!("late")).start());
    });
    assert_eq!(result.verdict(), "panic", "{result}");
}
