//! A selective random walk, after POS (Yuan and others, CAV
//! 2018). Each execution picks a few contended locations. After a run of steps on them a thread
//! draws a new priority, and one that draws low waits long.

use super::pct::random_stall;
use super::priorities::Priorities;
use super::{Profile, Strategy};
use crate::schedule::{Detail, Grant, Readiness, Scheduler, Until, View};

/// After this many switches an execution is left to finish by priority.
const MOST_SWITCHES: u32 = 200;

/// The strategy.
pub struct Walk {
    random: fastrand::Rng,
    priorities: Priorities,
    /// The classes of contended memory at which it switches.
    focus: u128,
    longest_run: u64,
    /// The steps in focus that are left until the next switch.
    run: u64,
    switches: u32,
    uses_time: bool,
}

impl Walk {
    /// A search that `seed` determines.
    pub fn new(seed: u64) -> Walk {
        let random = fastrand::Rng::with_seed(seed);
        Walk {
            random,
            priorities: Priorities::default(),
            focus: 0,
            longest_run: 1,
            run: 0,
            switches: 0,
            uses_time: false,
        }
    }
}

impl Scheduler for Walk {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.priorities.admit(view, |_| self.random.i64(1..));
        if self.switches == MOST_SWITCHES {
            return Some(Grant::new(self.priorities.pick(view)?, Until::Blocked));
        }
        self.switches += u32::from(view.is_due);
        if view.is_due && view.of(view.last) != Readiness::Yielding {
            self.priorities.set(view.last, self.random.i64(1..));
        }
        self.priorities.fires_early = self.uses_time && self.random.u8(..16) == 0;
        self.run = if view.is_due || self.run == 0 {
            self.random.u64(1..=self.longest_run)
        } else {
            self.run - view.taken.min(self.run)
        };
        let until = Until::Focused(self.run);
        let mut grant = Grant::new(self.priorities.pick(view)?, until);
        if self.uses_time {
            grant.stall = random_stall(&mut self.random, view, 64);
        }
        Some(grant)
    }

    fn detail(&self) -> Detail {
        if self.focus == 0 { Detail::Affordable } else { Detail::Contended(self.focus) }
    }
}

impl Strategy for Walk {
    fn plan(&mut self, profile: &Profile) -> bool {
        self.focus = profile.draw_focus(&mut self.random);
        let steps = profile.steps_in(self.focus).count();
        self.longest_run = 1 + (steps as u64 >> self.random.u32(1..6));
        self.run = 0;
        (self.priorities, self.switches, self.uses_time) =
            (Priorities::default(), 0, profile.uses_time);
        true
    }
}
