//! Which branch each `select!` tries first.
//!
//! A `select!` goes on starting where it last did, so that one choice can decide a whole loop.
//! After a long streak it draws at random, as programs may expect that it sooner or later will.

use rustc_hash::FxHashMap;

const LONGEST_STREAK: u32 = 32;

#[derive(Clone, Default)]
struct Streak {
    first: u32,
    len: u32,
}

/// The streak of each `select!`, by its code and its number of branches.
#[derive(Clone, Default)]
pub struct Branches(FxHashMap<(u64, u32), Streak>);

impl Branches {
    /// The branch that is `shift` after the usual one.
    pub fn first(&mut self, code: u64, branches: u32, shift: u32) -> u32 {
        let streak = self.0.entry((code, branches)).or_default();
        streak.len = streak.len.saturating_add(1);
        if streak.len > LONGEST_STREAK {
            streak.first = fastrand::Rng::with_seed(streak.len.into()).u32(..branches);
        }
        streak.first = (streak.first + shift) % branches;
        streak.first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_lasts_but_starves_no_branch() {
        let mut branches = Branches::default();
        assert_eq!(branches.first(1, 3, 2), 2);
        assert!((1..LONGEST_STREAK).all(|_| branches.first(1, 3, 0) == 2));
        let later: Vec<u32> = (0..30).map(|_| branches.first(1, 3, 0)).collect();
        assert!((0..3).all(|branch| later.contains(&branch)));
    }
}
