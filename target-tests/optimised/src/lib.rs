//! Subjects that are inlined, merged and tail-called, as in a release build with debug info.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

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

    /// Takes six steps, two in each round of a loop that is wholly unrolled.
    #[inline(never)]
    pub fn pairs(&self) {
        for _ in 0..3 {
            self.advance(); // first of a pair
            self.advance_by_call(); // second of a pair
        }
    }

    /// Takes four steps, in an inlined function's own unrolled loop and then in a closure's calls.
    #[inline(never)]
    pub fn nesting(&self) {
        self.advance_twice(); // two in one
        (0..2).for_each(|_| self.advance());
    }

    /// Takes two steps in a loop that leaves no mark in the debug info.
    #[inline(never)]
    pub fn counting_down(&self) {
        let mut left = 2;
        while left > 0 {
            self.advance();
            left -= 1;
        }
    }

    /// Takes a step, and then one more if `wanted`.
    #[inline(never)]
    pub fn sometimes(&self, wanted: bool) {
        self.advance();
        match wanted {
            true => self.advance_if(true),
            false => self.advance_if(false),
        }
    }

    #[inline(always)]
    fn advance(&self) {
        self.step.fetch_add(1, SeqCst);
    }

    #[inline(never)]
    fn advance_by_call(&self) {
        self.advance();
    }

    #[inline(always)]
    fn advance_twice(&self) {
        for _ in 0..2 {
            self.advance();
        }
    }

    #[inline(always)]
    fn advance_if(&self, wanted: bool) {
        if wanted {
            self.advance();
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

    /// Spins until [`Self::locked`] has taken a step, and goes round while it holds the lock.
    #[inline(never)]
    pub fn awaiting(&self) {
        let mut guard = self.lock.lock();
        while self.step.load(SeqCst) < 2 {
            drop(guard);
            guard = self.lock.lock();
        }
    }

    /// Takes step 5, after a line that leaves no code.
    #[inline(never)]
    pub fn folding(&self) {
        let step = 2 + 3; // folded away
        self.step.store(step, SeqCst);
    }
}
