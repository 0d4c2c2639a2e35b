//! Code that records how far it has got. Tests find its lines by their comments.

use std::ops::{AddAssign, Deref};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::task::Poll;

/// A count of the steps taken.
#[derive(Debug, Default)]
pub struct Tally(AtomicUsize);

impl Tally {
    pub fn add(&self) {
        self.0.fetch_add(1, SeqCst); // tally
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn set(&self, count: usize) {
        self.0.store(count, SeqCst);
    }
}

#[derive(Default)]
pub struct Steps {
    pub tally: Tally,
    pub lock: Mutex<()>,
    pub shared: RwLock<()>,
    pub parking: parking_lot::ReentrantMutex<()>,
}

impl Steps {
    pub fn count(&self) -> usize {
        self.tally.get()
    }

    pub fn three(&self) {
        self.tally.add(); // three 1
        self.tally.add(); // three 2
        // a comment
        self.tally.add(); // three 3
    } // three end

    pub fn calling(&self) {
        self.tally.add(); // calling 1
        self.first_helper(); // calling 2
        self.tally.add(); // calling 3
        self.second_helper(); // calling 4
        self.tally.add(); // calling 5
    } // calling end

    pub fn calling_twice(&self) {
        self.tally.add();
        self.first_helper();
        self.tally.add();
        self.first_helper();
        self.tally.add();
    }

    pub fn first_helper(&self) {
        std::hint::black_box(1); // helper 1
    } // helper end

    pub fn second_helper(&self) {
        std::hint::black_box(2);
    }

    pub fn outer(&self) {
        self.tally.add();
        self.three(); // outer 2
        self.tally.add(); // outer 3
    }

    pub fn looping(&self, times: usize) {
        for _ in 0..times {
            self.tally.add(); // loop body
        }
    }

    pub fn branching(&self, kind: u8) {
        match kind {
            0 => self.tally.set(10),
            1 => self.tally.set(11),
            2 => self.tally.set(12), // third case
            3 => self.tally.set(13),
            4 => return,
            _ => self.tally.set(15),
        }
        self.first_helper();
    }

    pub fn recursing(&self, depth: usize) {
        let _guard = self.parking.lock();
        self.tally.add();
        if depth > 0 {
            self.recursing(depth - 1);
        }
        self.tally.add();
    }

    pub fn one_line_increment(&self) {
        self.tally.set(self.tally.get() + 1);
    }

    pub fn locked(&self) {
        self.tally.add();
        {
            let _guard = self.lock.lock().unwrap();
            self.tally.add(); // locked 2
            self.tally.add();
        }
        self.tally.add();
    }

    pub fn guard(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap()
    }

    pub fn locking_three_ways(&self) {
        drop(self.guard());
        self.tally.add();
        drop(self.shared.read());
        self.tally.add();
        drop(self.parking.lock());
    }

    pub fn throwing(&self) {
        self.tally.add();
        fail();
        self.tally.add();
    }

    pub fn throwing_with_clean_up(&self) {
        let _adds = AddsOnDrop(&self.tally);
        self.throwing();
    }

    #[inline(always)]
    pub fn always_inlined(&self) {
        self.tally.add();
        self.tally.add();
    }

    pub fn inlining(&self) {
        self.tally.add();
        self.always_inlined();
        self.tally.add();
    }

    pub fn dispatching(&self, shapes: &[&dyn Shape], pointer: fn(&Tally)) {
        for shape in shapes {
            shape.draw(&self.tally);
        }
        pointer(&self.tally);
    }

    pub fn with_closures(&self) {
        (0..2).for_each(|_| {
            self.tally.add(); // in closure
        });
        let later = || self.second_helper();
        later();
    }

    pub fn generic<T>(&self, _: T) {
        self.tally.add();
    }

    pub fn returning_much(&self) -> [usize; 8] {
        self.tally.add();
        [self.count(); 8]
    }

    pub fn by_arc(self: Arc<Self>) {
        self.tally.add();
    }

    pub async fn fetching(&self) {
        self.tally.add();
        pending_once().await;
        self.first_helper(); // after await
        self.tally.add();
    }

    pub fn fetching_boxed(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {
            self.tally.add();
            pending_once().await;
            self.tally.add();
        })
    }

    pub fn awaiting_a_step(&self) {
        while self.count() == 0 {
            drop(self.lock.lock());
        }
        self.looping(2);
    }

    pub fn lazily(&self) -> impl Iterator<Item = ()> {
        (0..2).map(|_| {
            self.tally.add();
        })
    }

    pub fn calling_back(&self, once: impl FnOnce(), shared: &dyn Fn(), boxed: Box<dyn FnOnce()>) {
        once();
        self.tally.add();
        shared();
        self.tally.add();
        boxed();
    }

    #[track_caller]
    pub fn tracking(&self) {
        self.tally.add();
    }

    #[allow(dead_code, reason = "a position in it has no code")]
    pub fn never_called(&self) {
        self.tally.add();
    }
}

impl AddAssign<usize> for &Steps {
    fn add_assign(&mut self, _: usize) {
        self.tally.add();
        self.tally.add();
    }
}

/// Leads to the steps without a call in the source.
pub struct Handle<'a, const N: usize>(pub &'a Steps);

impl<const N: usize> Deref for Handle<'_, N> {
    type Target = Steps;

    fn deref(&self) -> &Steps {
        self.0
    }
}

struct AddsOnDrop<'a>(&'a Tally);

impl Drop for AddsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.add();
    }
}

fn fail() {
    panic!("thrown on purpose");
}

/// The only instruction of the marked line is the jump that closes the loop.
#[rustfmt::skip]
pub fn going_round(mut rounds: u64) {
    loop { // jump back
        if rounds == 0 {
            return;
        }
        rounds -= 1;
    }
}

pub fn free_function(tally: &Tally) {
    tally.add();
}

fn pending_once() -> impl Future<Output = ()> {
    let mut polled = false;
    std::future::poll_fn(move |_| match std::mem::replace(&mut polled, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

pub trait Shape: Sync {
    fn draw(&self, tally: &Tally);

    fn draw_twice(&self, tally: &Tally) {
        self.draw(tally);
        self.draw(tally);
    }
}

pub struct Square;
pub struct Circle;

impl Shape for Square {
    fn draw(&self, tally: &Tally) {
        tally.add();
    }
}

impl Shape for Circle {
    fn draw(&self, tally: &Tally) {
        tally.set(tally.get() + 10);
    }
}

/// Has two methods of one name, which is as near as Rust comes to overloading.
pub trait Accept<T> {
    fn accept(&self, value: T);
}

impl Accept<u8> for Steps {
    fn accept(&self, _: u8) {
        self.tally.set(8);
    }
}

impl Accept<u16> for Steps {
    fn accept(&self, _: u16) {
        self.tally.set(16);
    }
}

/// Who did what, in order.
#[derive(Default)]
pub struct Journal {
    entries: Mutex<Vec<String>>,
    pub lock: Mutex<()>,
}

impl Journal {
    pub fn write(&self, who: char, what: u8) {
        self.entries.lock().unwrap().push(format!("{who}{what}"));
    }

    pub fn read(&self) -> String {
        self.entries.lock().unwrap().join(" ")
    }

    pub fn first(&self, who: char) {
        self.write(who, 1);
        self.inner();
        self.rest(who);
    }

    pub fn briefly_locked(&self, who: char) {
        let guard = self.lock.lock().unwrap();
        self.write(who, 1);
        self.inner();
        drop(guard);
        self.rest(who);
    }

    pub fn wholly_locked(&self, who: char) {
        let _guard = self.lock.lock().unwrap();
        self.first(who);
    }

    pub fn second(&self, who: char) {
        (5..=8).for_each(|what| self.write(who, what));
    }

    pub fn inner(&self) {}

    fn rest(&self, who: char) {
        (2..=4).for_each(|what| self.write(who, what));
    }
}
