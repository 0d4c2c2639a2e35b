//! SURW (Zhao and others, ASPLOS 2025). Each execution picks some contended locations, and gives
//! the next step on them to a thread in proportion to how many such steps it has left, counting
//! those of the threads that it has yet to spawn. Every order of those steps is then equally likely.

use super::{Profile, Strategy};
use crate::schedule::{Detail, Grant, Readiness, Scheduler, ThreadId, Until, View};

/// After this many switches an execution is left to the default policy.
const MOST_SWITCHES: u32 = 400;
/// The weight of one step. A thread that the profile gives none has a weight of 1.
const STEP_WEIGHT: u64 = 4;

/// The strategy.
pub struct Uniform {
    random: fastrand::Rng,
    focus: u128,
    /// How many steps in focus each thread is expected to have left.
    left: Vec<u64>,
    parents: Vec<Option<ThreadId>>,
    weights: Vec<u64>,
    /// The thread that the last draw picked to end a run.
    next: Option<ThreadId>,
    /// Whether a run ends at some other contended step, rather than before the next in focus.
    stops_between: bool,
    /// Whether the running thread has that last stretch to go.
    is_finishing: bool,
    switches: u32,
}

impl Uniform {
    /// A search that `seed` determines.
    pub fn new(seed: u64) -> Uniform {
        Uniform {
            random: fastrand::Rng::with_seed(seed),
            focus: 0,
            left: Vec::new(),
            parents: Vec::new(),
            weights: Vec::new(),
            next: None,
            stops_between: false,
            is_finishing: false,
            switches: 0,
        }
    }

    fn weigh(&mut self, view: &View) {
        let born = view.threads.len();
        self.left.resize(self.left.len().max(born), 0);
        self.weights.clear();
        self.weights.extend(self.left.iter().map(|steps| STEP_WEIGHT * steps));
        for unborn in (born..self.weights.len()).rev() {
            if let Some(parent) = self.parents.get(unborn).copied().flatten() {
                self.weights[parent.index().min(unborn)] += self.weights[unborn];
            }
        }
        self.weights.truncate(born);
        // One that has just yielded runs only if no other can.
        let has_choice = view.those(|readiness| readiness == Readiness::Runnable).next().is_some();
        for (weight, readiness) in self.weights.iter_mut().zip(view.threads) {
            let is_eligible =
                if has_choice { *readiness == Readiness::Runnable } else { readiness.is_ready() };
            *weight = if is_eligible { (*weight).max(1) } else { 0 };
        }
    }

    fn draw(&mut self) -> Option<ThreadId> {
        let total: u64 = self.weights.iter().sum();
        let mut lot = self.random.u64(..total.max(1));
        let holds_lot = |weight: &u64| lot.checked_sub(*weight).map(|rest| lot = rest).is_none();
        self.weights.iter().position(holds_lot).map(|index| ThreadId(index as u16))
    }
}

impl Scheduler for Uniform {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        if std::mem::take(&mut self.is_finishing) && view.is_due {
            return Some(Grant::new(view.last, Until::Contended(self.random.u64(1..4))));
        }
        self.switches += 1;
        if self.switches > MOST_SWITCHES {
            return None;
        }
        self.weigh(view);
        let drawn = self.next.take().filter(|thread| self.weights[thread.index()] > 0);
        let thread = drawn.or_else(|| self.draw())?;
        // Drawing ahead makes one grant of all the steps that the thread takes in a row.
        let mut run = 0;
        while self.next.is_none_or(|next| next == thread) {
            run += 1;
            let left = &mut self.left[thread.index()];
            if *left == 0 {
                self.next = None;
                break;
            }
            *left -= 1;
            let weight = &mut self.weights[thread.index()];
            *weight = weight.saturating_sub(STEP_WEIGHT).max(1);
            self.next = self.draw();
        }
        self.is_finishing = self.stops_between && self.random.bool();
        Some(Grant::new(thread, Until::Focused(run - u64::from(self.is_finishing))))
    }

    fn detail(&self) -> Detail {
        if self.focus == 0 { Detail::Affordable } else { Detail::Contended(self.focus) }
    }
}

impl Strategy for Uniform {
    fn plan(&mut self, profile: &Profile) -> bool {
        self.focus = profile.draw_focus(&mut self.random);
        self.parents.clone_from(&profile.parents);
        self.left = vec![0; self.parents.len()];
        for thread in profile.steps_in(self.focus) {
            self.left[thread.index()] += 1;
        }
        (self.next, self.switches, self.is_finishing) = (None, 0, false);
        self.stops_between = self.random.bool();
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    /// The order in which two threads take two and three steps on one location.
    fn order(uniform: &mut Uniform) -> Vec<u16> {
        let classes = [0, 0, 1, 1, 1].map(|thread| (1, ThreadId(thread))).to_vec();
        uniform.plan(&Profile { classes, parents: vec![None; 2], ..Profile::default() });
        uniform.stops_between = false;
        let (mut left, mut order) = ([2, 3], Vec::new());
        while left != [0, 0] {
            let threads = left.map(|n| if n > 0 { Readiness::Runnable } else { Readiness::Exited });
            let view = View {
                threads: &threads,
                live: &[ThreadId(0), ThreadId(1)],
                last: ThreadId(0),
                taken: 0,
                is_due: true,
                steps: 0,
                stall_left: Duration::ZERO,
            };
            let Grant { thread, until: Until::Focused(run), .. } = uniform.choose(&view).unwrap()
            else {
                panic!("a run is counted in focused steps")
            };
            let run = run.min(left[thread.index()]);
            left[thread.index()] -= run;
            order.extend((0..run).map(|_| thread.0));
        }
        order
    }

    #[test]
    fn every_order_is_about_equally_likely() {
        let (mut uniform, mut counts) = (Uniform::new(1), BTreeMap::<_, u32>::new());
        (0..10_000).for_each(|_| *counts.entry(order(&mut uniform)).or_default() += 1);
        assert_eq!(counts.len(), 10);
        assert!(counts.values().all(|count| (800..1200).contains(count)), "{counts:?}");
    }
}
