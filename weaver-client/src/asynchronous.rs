//! Runs a future on the calling thread, with no runtime.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use crate::session::unlogged;

/// Where a future is dropped, if it suspends that often.
#[derive(Clone, Copy)]
pub(crate) struct Cancellation {
    /// At which suspension, from 1.
    pub suspension: usize,
    /// Whether it is first woken.
    pub after_wake: bool,
}

struct Signal {
    thread: Thread,
    woken: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.thread.unpark();
    }
}

/// Polls `future` until it is ready, and sleeps in between.
pub fn block_on<F: Future>(future: F) -> F::Output {
    run(pin!(future), None).expect("only a cancelled future has no output")
}

/// The output of `future`, unless it comes to its cancellation.
pub(crate) fn run<F: Future>(
    mut future: Pin<&mut F>,
    cancellation: Option<Cancellation>,
) -> Option<F::Output> {
    let (signal, waker) = unlogged(|| {
        let signal = Arc::new(Signal { thread: thread::current(), woken: AtomicBool::new(false) });
        (signal.clone(), Waker::from(signal))
    });
    let mut suspensions = 0;
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        suspensions += 1;
        let due = cancellation.filter(|cancellation| cancellation.suspension == suspensions);
        while due.is_none_or(|due| due.after_wake) && !signal.woken.swap(false, SeqCst) {
            thread::park();
        }
        if due.is_some() {
            return None;
        }
    }
}
