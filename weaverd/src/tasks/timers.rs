//! The timers that futures have set, and the stalls that would make them fire early.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

const MILLISECOND: u64 = 1_000_000;
/// Timer wheels round a deadline up to their next millisecond, and the clock down.
const ROUNDING: u64 = 2 * MILLISECOND;
/// A timer longer than a year stands for one that never fires.
const NEVER: u64 = 365 * 24 * 3600 * 1000 * MILLISECOND;
/// Code that has set more timers than this, and none longer, is ticking.
const ONE_OFF_USES: u32 = 4;
const MOST_STALLS: usize = 3;

/// The timers that one place in the source has set.
#[derive(Clone, Default)]
struct Site {
    uses: u32,
    longest: u64,
    first_deadline: u64,
}

/// Times are virtual nanoseconds.
#[derive(Clone, Default)]
pub struct Timers {
    /// By the address of the `Location` that set them.
    sites: FxHashMap<u64, Site>,
    /// Deadlines that had not passed when the last timer was set. Some may have been cancelled.
    deadlines: BTreeSet<u64>,
    /// Whether some timer was due at once, as an interval's is. Its later deadlines are not seen.
    pub repeats: bool,
    /// Whether they follow a paused clock, on which no stall has any effect.
    pub paused: bool,
    /// How far that clock has jumped.
    pub skipped: u64,
    /// When every timer that is not a ticker's will have fired.
    pub horizon: u64,
}

impl Timers {
    pub fn set(&mut self, location: u64, now: u64, deadline: u64) {
        let duration = (deadline.saturating_sub(now) + MILLISECOND / 2) / MILLISECOND * MILLISECOND;
        if duration > NEVER {
            return;
        }
        self.repeats |= duration == 0;
        let first = Site { first_deadline: deadline, ..Site::default() };
        let site = self.sites.entry(location).or_insert(first);
        site.uses = site.uses.saturating_add(1);
        if site.uses <= ONE_OFF_USES || duration > site.longest {
            self.horizon = self.horizon.max(deadline);
        }
        site.longest = site.longest.max(duration);
        site.first_deadline = site.first_deadline.min(deadline);
        while self.deadlines.first().is_some_and(|first| first + ROUNDING <= now) {
            self.deadlines.pop_first();
        }
        self.deadlines.insert(deadline);
    }

    pub fn any(&self) -> bool {
        !self.sites.is_empty()
    }

    /// The stalls of at most `budget` that pass a deadline: the last within reach, then the first.
    pub fn stalls(&self, now: u64, budget: u64) -> Vec<u64> {
        if self.paused || budget == 0 {
            return Vec::new();
        }
        let within = self.deadlines.range(now + 1..=now.saturating_add(budget));
        let mut stalls = within.map(|deadline| (deadline + ROUNDING - now).min(budget));
        let longest = if self.repeats { Some(budget) } else { stalls.next_back() };
        longest.into_iter().chain(stalls).take(MOST_STALLS).collect()
    }

    /// The places whose timers have never been due and outlast any stall, each with its duration.
    pub fn out_of_reach(&self, now: u64, budget: u64) -> impl Iterator<Item = (u64, u64)> {
        let is_beyond = move |site: &Site| site.first_deadline > now && site.longest > budget;
        let sites = self.sites.iter().filter(move |(_, site)| !self.paused && is_beyond(site));
        sites.map(|(location, site)| (*location, site.longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_reach_only_the_deadlines_within_the_budget() {
        let mut timers = Timers::default();
        for (location, millis) in [(1, 5), (2, 20), (3, 5000)] {
            timers.set(location, 0, millis * MILLISECOND);
        }
        assert_eq!(timers.stalls(0, 50 * MILLISECOND), [22 * MILLISECOND, 7 * MILLISECOND]);
        assert!(timers.stalls(0, 0).is_empty());
        let beyond: Vec<_> = timers.out_of_reach(0, 50 * MILLISECOND).collect();
        assert_eq!(beyond, [(3, 5000 * MILLISECOND)]);
    }
}
