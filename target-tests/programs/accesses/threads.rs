//! What std does as threads start and end. `NAME fixed` runs the correct form of a case.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

static FIXED: AtomicBool = AtomicBool::new(false);
static DROPS: AtomicU32 = AtomicU32::new(0);

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        if FIXED.load(SeqCst) {
            DROPS.fetch_add(1, SeqCst);
        } else {
            DROPS.store(DROPS.load(SeqCst) + 1, SeqCst);
        }
    }
}

fn scoped_results() {
    thread::scope(|scope| {
        scope.spawn(|| Counted);
        scope.spawn(|| Some((1, Counted)));
    });
    assert_eq!(DROPS.load(SeqCst), 2);
}

/// Whichever of the handle and the thread goes last drops the result.
fn who_drops(fixed: bool) {
    struct Homesick(thread::ThreadId);
    impl Drop for Homesick {
        fn drop(&mut self) {
            if thread::current().id() != self.0 {
                std::process::exit(1);
            }
        }
    }
    thread::scope(|scope| {
        scope.spawn(move || (!fixed).then(|| Homesick(thread::current().id())));
    });
}

fn thread_locals() {
    thread_local!(static OWN: RefCell<Option<Counted>> = const { RefCell::new(None) });
    let threads = [(); 2].map(|()| thread::spawn(|| OWN.set(Some(Counted))));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(DROPS.load(SeqCst), 2);
}

fn is_finished(fixed: bool) {
    static DONE: AtomicBool = AtomicBool::new(false);
    let worker = thread::spawn(|| DONE.store(true, SeqCst));
    let crashed = if fixed {
        worker.is_finished() && !DONE.load(SeqCst)
    } else {
        !DONE.load(SeqCst) && worker.is_finished()
    };
    assert!(!crashed);
    worker.join().unwrap();
}

#[inline(never)]
fn add_elsewhere(address: usize) -> thread::JoinHandle<()> {
    // SAFETY: in the fixed form, the owner waits for this thread.
    thread::spawn(move || unsafe { *(address as *mut u32) += 1 })
}

fn lent_local(fixed: bool) {
    let mut counts = [0u32; 3];
    let mut worker = Some(add_elsewhere(counts.as_mut_ptr() as usize + 8));
    worker.take_if(|_| fixed).map(thread::JoinHandle::join);
    counts[2] = black_box(counts[2]) + 1;
    worker.map(thread::JoinHandle::join);
    assert_eq!(black_box(&counts)[2], 2);
}

fn joins() {
    let threads = [1, 2, 3].map(|number| thread::spawn(move || vec![number]));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

fn scope() {
    let mut cells = [0; 3];
    thread::scope(|scope| {
        for cell in &mut cells {
            scope.spawn(|| *cell = 1);
        }
    });
    assert_eq!(cells, [1; 3]);
}

fn park_after_scope() {
    scope();
    thread::current().unpark();
    thread::park();
}

#[cfg(own_allocator)]
mod allocator {
    use std::alloc::{GlobalAlloc, Layout, System};

    struct Own;

    #[global_allocator]
    static OWN: Own = Own;

    // SAFETY: it passes every call on.
    unsafe impl GlobalAlloc for Own {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            unsafe { System.dealloc(block, layout) }
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let fixed = arguments.last().is_some_and(|last| last == "fixed");
    FIXED.store(fixed, SeqCst);
    match arguments[1].as_str() {
        "scoped_results" => scoped_results(),
        "who_drops" => who_drops(fixed),
        "thread_locals" => thread_locals(),
        "is_finished" => is_finished(fixed),
        "lent_local" => lent_local(fixed),
        "joins" => joins(),
        "scope" => scope(),
        "park_after_scope" => park_after_scope(),
        "park_timeout" => thread::park_timeout(std::time::Duration::ZERO),
        other => panic!("no case {other}"),
    }
}
