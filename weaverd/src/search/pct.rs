//! PCT (Burckhardt and others, ASPLOS 2010): random priorities, and a few random steps at which
//! the running thread drops to the bottom. Only steps on contended memory are counted.

use std::time::Duration;

use super::priorities::Priorities;
use super::{Profile, Strategy};
use crate::schedule::{Detail, Grant, Scheduler, Until, View};

/// How many change points an execution has. Most bugs need one or two.
const CHANGE_POINTS: [usize; 8] = [1, 2, 2, 2, 3, 3, 4, 6];
/// One execution in this many logs everything, to find more contended memory.
const SAMPLING: u64 = 32;

/// The strategy.
pub struct Pct {
    random: fastrand::Rng,
    executions: u64,
    priorities: Priorities,
    /// The steps from each change point to the next, the last first.
    gaps: Vec<u64>,
    /// Whether the last grant counted towards a change point.
    counting: bool,
    uses_time: bool,
}

impl Pct {
    /// A search that `seed` determines.
    pub fn new(seed: u64) -> Pct {
        let random = fastrand::Rng::with_seed(seed);
        Pct {
            random,
            executions: 0,
            priorities: Priorities::default(),
            gaps: Vec::new(),
            counting: false,
            uses_time: false,
        }
    }
}

/// A stall of between a few microseconds and most of what is left, one time in `odds`.
pub(super) fn random_stall(random: &mut fastrand::Rng, view: &View, odds: u32) -> Duration {
    if random.u32(..odds) == 0 { view.stall_left / (1 << random.u32(1..8)) } else { Duration::ZERO }
}

impl Scheduler for Pct {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.priorities.admit(view, |_| self.random.i64(1..));
        let mut stall = Duration::ZERO;
        if let Some(gap) = self.gaps.last_mut().filter(|_| std::mem::take(&mut self.counting)) {
            *gap -= view.taken;
            if view.is_due {
                self.gaps.pop();
                self.priorities.demote(view.last);
                self.priorities.fires_early = self.uses_time && self.random.bool();
                stall =
                    if self.uses_time { random_stall(&mut self.random, view, 4) } else { stall };
            }
        }
        let thread = self.priorities.pick(view)?;
        self.counting = true;
        Some(Grant {
            thread,
            until: self.gaps.last().map_or(Until::Blocked, |gap| Until::Contended(*gap)),
            stall,
        })
    }

    fn detail(&self) -> Detail {
        if self.executions <= 2 || self.executions.is_multiple_of(SAMPLING) {
            Detail::Affordable
        } else {
            Detail::Contended(0)
        }
    }
}

impl Strategy for Pct {
    fn plan(&mut self, profile: &Profile) -> bool {
        let count = CHANGE_POINTS[self.random.usize(..CHANGE_POINTS.len())];
        let whole = profile.surveyed_steps.filter(|_| self.random.bool());
        let steps = whole.unwrap_or(profile.contended_steps).max(1);
        let mut points: Vec<u64> = (0..count).map(|_| self.random.u64(..steps)).collect();
        points.sort_unstable();
        self.gaps = (0..count)
            .rev()
            .map(|index| points[index] - index.checked_sub(1).map_or(0, |before| points[before]))
            .collect();
        (self.priorities, self.counting, self.uses_time) =
            (Priorities::default(), false, profile.uses_time);
        self.priorities.fires_early = self.uses_time && self.random.bool();
        self.executions += 1;
        true
    }
}
