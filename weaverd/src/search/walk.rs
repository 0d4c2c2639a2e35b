//! A random walk in the manner of POS (Yuan and others, CAV 2018): after a run of steps on
//! contended memory, a thread draws a new priority. One that draws low waits long.

use super::pct::random_stall;
use super::priorities::Priorities;
use super::{Detail, Grant, Profile, Readiness, Scheduler, Strategy, Until, View};

/// After this many switches an execution is left to finish by priority.
const MOST_SWITCHES: u32 = 200;

/// The strategy.
pub struct Walk {
    random: fastrand::Rng,
    priorities: Priorities,
    longest_run: u64,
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
            longest_run: 1,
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
        self.switches += 1;
        if view.of(view.last) != Readiness::Yielding {
            self.priorities.set(view.last, self.random.i64(1..));
        }
        self.priorities.fires_early = self.uses_time && self.random.u8(..16) == 0;
        let until = Until::Contended(self.random.u64(1..=self.longest_run));
        let mut grant = Grant::new(self.priorities.pick(view)?, until);
        if self.uses_time {
            grant.stall = random_stall(&mut self.random, view, 64);
        }
        Some(grant)
    }

    fn detail(&self) -> Detail {
        Detail::Affordable
    }
}

impl Strategy for Walk {
    fn plan(&mut self, profile: &Profile) -> bool {
        self.longest_run = 1 + (profile.contended_steps >> self.random.u32(2..6));
        (self.priorities, self.switches, self.uses_time) =
            (Priorities::default(), 0, profile.uses_time);
        true
    }
}
