//! For executions too long to analyse: holds a thread at a step of a rare path, as a survey found
//! it, while the others run on.

use super::priorities::Priorities;
use super::{Profile, Strategy};
use crate::schedule::{Follow, Grant, Readiness, Scheduler, Segment, ThreadId, Until, View};

/// How many holds of one survey are tried.
const MOST_HOLDS: usize = 256;
/// How often the other threads may yield before the held one is let go, in case they wait for it.
const MOST_YIELDS: u32 = 256;

/// The strategy.
pub struct Holds {
    surveyed: Vec<Segment>,
    /// The steps to hold and their threads, the next last.
    steps: Vec<(u64, ThreadId)>,
    prefix: Follow,
    held: ThreadId,
    yields: u32,
    priorities: Priorities,
}

impl Holds {
    /// Holds each of `steps` in turn, in the execution that `surveyed` describes.
    pub fn new(surveyed: Vec<Segment>, mut steps: Vec<(u64, ThreadId)>) -> Holds {
        steps.truncate(MOST_HOLDS);
        steps.reverse();
        let (prefix, held, priorities) = Default::default();
        Holds { surveyed, steps, prefix, held, yields: 0, priorities }
    }
}

impl Scheduler for Holds {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        let grant = self.prefix.choose(view);
        if !self.prefix.is_done() {
            return grant;
        }
        self.priorities.admit(view, |thread| i64::MAX - i64::from(thread.0));
        self.yields += u32::from(view.of(view.last) == Readiness::Yielding);
        if self.yields > MOST_YIELDS || view.last == self.held && self.priorities.has_demoted() {
            self.yields = MOST_YIELDS + 1;
            return None;
        }
        if view.of(view.last) == Readiness::Yielding {
            self.priorities.demote(view.last);
        }
        self.priorities.demote(self.held);
        Some(Grant::new(self.priorities.highest(view)?, Until::Blocked))
    }
}

impl Strategy for Holds {
    fn plan(&mut self, _: &Profile) -> bool {
        let Some((steps, held)) = self.steps.pop() else { return false };
        self.prefix = Follow::first(&self.surveyed, steps);
        (self.held, self.yields, self.priorities) = (held, 0, Priorities::default());
        true
    }
}
