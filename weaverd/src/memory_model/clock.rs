//! Vector clocks, which say how much of each thread's work a thread has seen.

use std::rc::Rc;

use crate::schedule::ThreadId;

/// When something happened. All threads share one count, which starts at 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub thread: ThreadId,
    pub time: u32,
}

/// The latest times of one thread that are known.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Known {
    /// By happens-before.
    ordered: u32,
    /// By any communication, a Relaxed one included. No other schedule undoes that order alone.
    causal: u32,
}

/// Which order a join passes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    HappensBefore,
    Causal,
}

/// Copies share their entries until one changes.
#[derive(Clone, Default)]
pub struct Clock(Option<Rc<[Known]>>);

/// A moment with all that its thread knew then. A time of 0 leaves the clock alone.
#[derive(Clone, Default)]
pub struct Stamp {
    pub clock: Clock,
    pub moment: Moment,
}

impl Clock {
    fn entries(&self) -> &[Known] {
        self.0.as_deref().unwrap_or_default()
    }

    fn of(&self, thread: ThreadId) -> Known {
        self.entries().get(thread.index()).copied().unwrap_or_default()
    }

    /// Whether `moment` is known by that link. A thread's clock leaves out the thread itself.
    #[inline]
    pub fn knows(&self, moment: Moment, link: Link) -> bool {
        let known = self.of(moment.thread);
        moment.time <= if link == Link::Causal { known.causal } else { known.ordered }
    }

    pub fn join(&mut self, stamp: &Stamp, link: Link) {
        let (Moment { thread, time }, theirs) = (stamp.moment, stamp.clock.entries());
        if if time == 0 { theirs.is_empty() } else { self.knows(stamp.moment, link) } {
            return;
        }
        let len = self.entries().len().max(theirs.len()).max(thread.index() + 1);
        if self.0.as_mut().and_then(Rc::get_mut).is_none_or(|own| own.len() < len) {
            let own = self.entries();
            self.0 = Some((0..len).map(|at| own.get(at).copied().unwrap_or_default()).collect());
        }
        let own = self.0.as_mut().and_then(Rc::get_mut).expect("it was just made unique");
        let learn = |own: &mut Known, other: Known| {
            own.causal = own.causal.max(other.causal);
            if link == Link::HappensBefore {
                own.ordered = own.ordered.max(other.ordered);
            }
        };
        own.iter_mut().zip(theirs).for_each(|(own, other)| learn(own, *other));
        learn(&mut own[thread.index()], Known { ordered: time, causal: time });
    }
}

impl Stamp {
    /// Whether `earlier` comes before this moment by that link.
    #[inline]
    pub fn follows(&self, earlier: Moment, link: Link) -> bool {
        if earlier.thread == self.moment.thread {
            return earlier.time <= self.moment.time;
        }
        self.clock.knows(earlier, link)
    }

    /// All that this and `other` know.
    pub fn joined(&self, other: &Stamp) -> Stamp {
        if other.moment.time > 0 && self.follows(other.moment, Link::HappensBefore) {
            return self.clone();
        }
        let mut clock = Clock::default();
        clock.join(self, Link::HappensBefore);
        clock.join(other, Link::HappensBefore);
        Stamp { clock, moment: Moment::default() }
    }
}
