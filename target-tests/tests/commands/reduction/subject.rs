//! Runs a program on real threads, with the real primitives of std and libc.
#![allow(unsafe_code, reason = "it calls libc")]

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, RwLock};
use std::thread::{self, Thread};

use super::programs::{Access, Op, Program};

static SIGNALS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static ROUNDS: Cell<u32> = const { Cell::new(0) };
    static WAS_LAST: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn count_signal(_: i32) {
    SIGNALS.fetch_add(1, SeqCst);
}

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        WAS_LAST.set(true);
    }
}

struct Memory {
    cells: [AtomicU32; 2],
    mutex: Mutex<u32>,
    rwlock: RwLock<u32>,
    notice: (Mutex<bool>, Condvar),
    parked: Mutex<Vec<Thread>>,
    is_unparked: AtomicBool,
    channel: (Sender<u32>, Mutex<Receiver<u32>>),
    /// What `rand` is going to return.
    random: [i32; 8],
    bytes: [AtomicU8; 64],
}

fn update(guarded: &mut u32, value: u32) -> u32 {
    *guarded = *guarded * 4 + value;
    *guarded
}

impl Memory {
    fn access(&self, access: Access, digest: u32) -> u32 {
        match access {
            Access::Load(cell) => return self.cells[cell].load(SeqCst),
            Access::Add(cell) => return self.cells[cell].fetch_add(1, SeqCst),
            Access::Swing(cell, old, new) => {
                return self.cells[cell].compare_exchange(old, new, SeqCst, SeqCst).is_ok().into();
            }
            Access::Bump(cell) => {
                self.cells[cell].fetch_add(1, SeqCst);
            }
            Access::StoreIfOdd(..) if digest.is_multiple_of(2) => {}
            Access::Store(cell, value) | Access::StoreIfOdd(cell, value) => {
                self.cells[cell].store(value, SeqCst)
            }
        }
        0
    }

    fn apply(&self, op: Op, digest: u32, reference: &mut Option<Arc<Counted>>) -> u32 {
        let then = |result: u32, inner: Option<Access>| {
            inner.map_or(result, |access| result * 8 + self.access(access, digest))
        };
        let is_set = |cell: usize| self.cells[cell].load(SeqCst) != 0;
        match op {
            Op::Plain(access) => return self.access(access, digest),
            Op::Locked(value, inner) => {
                return then(update(&mut self.mutex.lock().unwrap(), value), inner);
            }
            Op::TryLocked(value) => {
                return self.mutex.try_lock().map_or(0, |mut guarded| update(&mut guarded, value));
            }
            Op::Write(value) => return update(&mut self.rwlock.write().unwrap(), value),
            Op::Read(inner) => return then(*self.rwlock.read().unwrap(), inner),
            Op::Poll(cell) => {
                let rounds = (0..2).take_while(|_| !is_set(cell));
                return rounds.map(|_| thread::yield_now()).fold(0, |count, ()| count + 1);
            }
            Op::Spin(cell) => {
                while !is_set(cell) {
                    std::hint::spin_loop();
                }
            }
            Op::CountedSpin(cell) => {
                while !is_set(cell) {
                    ROUNDS.set((ROUNDS.get() + 1).min(2));
                    thread::yield_now();
                }
                return ROUNDS.take();
            }
            Op::Wait => drop(self.notice.1.wait_while(self.notice.0.lock().unwrap(), |is| !*is)),
            Op::Notify => {
                *self.notice.0.lock().unwrap() = true;
                self.notice.1.notify_all();
            }
            Op::Park => {
                self.parked.lock().unwrap().push(thread::current());
                while !self.is_unparked.load(SeqCst) {
                    thread::park();
                }
            }
            Op::Unpark => {
                self.is_unparked.store(true, SeqCst);
                self.parked.lock().unwrap().iter().for_each(Thread::unpark);
            }
            Op::Send(value) => self.channel.0.send(value).unwrap(),
            Op::Receive => return self.channel.1.lock().unwrap().recv().unwrap(),
            Op::TryReceive => return self.channel.1.lock().unwrap().try_recv().unwrap_or(0),
            Op::Release => {
                drop(reference.take().clone());
                return WAS_LAST.take().into();
            }
            Op::Rand => {
                // SAFETY: glibc locks the generator's state.
                let drawn = unsafe { libc::rand() };
                return self.random.iter().position(|value| *value == drawn).unwrap() as u32;
            }
            Op::Raise => {
                // SAFETY: the signal has a handler.
                unsafe { libc::raise(libc::SIGUSR1) };
                return SIGNALS.load(SeqCst);
            }
            Op::Fill => {
                // SAFETY: the bytes are in bounds, and may change behind a shared reference.
                unsafe { libc::memset(self.bytes.as_ptr().cast_mut().cast(), 1, 64) };
            }
            Op::Peek => {
                return (2 * self.bytes[0].load(SeqCst) + self.bytes[63].load(SeqCst)).into();
            }
        }
        0
    }
}

/// Runs a program once, and observes its outcome.
pub fn run(program: &Program) {
    // SAFETY: the handler only touches an atomic, and no other thread uses the generator yet.
    let random = unsafe {
        libc::signal(libc::SIGUSR1, count_signal as extern "C" fn(i32) as libc::sighandler_t);
        libc::srand(1);
        let random = [(); 8].map(|()| libc::rand());
        libc::srand(1);
        random
    };
    let (sender, receiver) = channel();
    let memory = &Memory {
        cells: Default::default(),
        mutex: Mutex::default(),
        rwlock: RwLock::default(),
        notice: Default::default(),
        parked: Mutex::default(),
        is_unparked: AtomicBool::default(),
        channel: (sender, Mutex::new(receiver)),
        random,
        bytes: [0; 64].map(AtomicU8::new),
    };
    let counted = Arc::new(Counted);
    let reference = |ops: &Vec<Op>| ops.contains(&Op::Release).then(|| counted.clone());
    let references: Vec<_> = program.iter().map(reference).collect();
    drop(counted);
    let digests: Vec<u32> = thread::scope(|scope| {
        let threads = program.iter().zip(references).map(|(ops, mut reference)| {
            let apply = move |digest: u32, op: &Op| {
                digest.wrapping_mul(1024).wrapping_add(memory.apply(*op, digest, &mut reference))
            };
            scope.spawn(move || ops.iter().fold(0, apply))
        });
        threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let cells = [0, 1].map(|cell| memory.cells[cell].load(SeqCst));
    weaver::observe((
        cells,
        *memory.mutex.lock().unwrap() + *memory.rwlock.read().unwrap(),
        digests,
    ));
}
