//! Subjects that are inlined, merged and tail-called, as in a release build with debug info.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Numbers its own steps, so that a test can see how far a thread has got.
#[derive(Debug, Default)]
pub struct Machine {
    /// The last step taken.
    pub step: AtomicU32,
    /// Held during step 2 of [`Self::locked`].
    pub lock: Mutex<()>,
}

impl Machine {
    /// Takes steps 1 to 4, of which 2 and 3 are inlined.
    #[inline(never)]
    pub fn inlining(&self) {
        self.step.store(1, SeqCst);
        self.inlined();
        self.step.store(4, SeqCst); // step 4
    }

    #[inline(always)]
    fn inlined(&self) {
        self.step.store(2, SeqCst);
        self.step.store(3, SeqCst);
    }

    /// Takes step 1, and jumps to a function that takes step 2.
    #[inline(never)]
    pub fn tail_calling(&self) {
        self.step.store(1, SeqCst);
        self.called_last();
    }

    #[inline(never)]
    fn called_last(&self) {
        self.step.store(2, SeqCst);
    }

    /// Takes steps 1 to 3, of which 2 is under the lock.
    #[inline(never)]
    pub fn locked(&self) {
        self.step.store(1, SeqCst);
        let guard = self.lock.lock();
        self.step.store(2, SeqCst);
        drop(guard);
        self.step.store(3, SeqCst);
    }

    /// Takes `count` steps, in a loop that is unrolled.
    #[inline(never)]
    pub fn looping(&self, count: u32) {
        for _ in 0..count {
            self.step.fetch_add(1, SeqCst); // loop body
        }
    }

    /// Has the same code as [`Self::twin_b`].
    #[inline(never)]
    pub fn twin_a(&self) {
        self.step.store(77, SeqCst);
    }

    /// Has the same code as [`Self::twin_a`].
    #[inline(never)]
    pub fn twin_b(&self) {
        self.step.store(77, SeqCst);
    }

    /// Takes step 5, after a line that leaves no code.
    #[inline(never)]
    pub fn folding(&self) {
        let step = 2 + 3; // folded away
        self.step.store(step, SeqCst);
    }
}
