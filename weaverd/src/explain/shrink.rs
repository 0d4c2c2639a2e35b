//! Makes a failing schedule simple: fewest preemptions, then fewest stalls, then fewest switches.
//!
//! Pure: all it knows of the program is a function that tries a plan.

use rustc_hash::FxHashSet;

use super::plans::{
    Edit, UNTIL_BLOCKED, alone, hoist, is_preempted, keep_only, next_of_same_thread, pull,
    pull_span, push, push_span, renumber, run_on, without_stall,
};
use crate::schedule::{Segment, ThreadId};

/// At how many atomics, and how many evenly spaced steps, a lone preemption is tried.
pub const SWEEP: u64 = 64;
/// By how many steps a preemption is moved.
const NUDGES: [i64; 16] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 100, 200];

/// How many segments are edited one by one, at each end of the part that was chosen.
const EDITED: usize = 256;
/// How many segments one edit of a span may copy.
const MOST_COPIED: usize = 1 << 24;

/// A failing schedule as it ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failing {
    /// Every segment, to the end.
    pub segments: Vec<Segment>,
    /// For each segment, whether its thread could have gone on.
    pub preempted: Vec<bool>,
    /// How many stalls and early timeouts it had.
    pub delays: usize,
    /// How many segments it takes before the default policy does the rest alike.
    pub needed: usize,
    /// The first atomic steps of each thread, counted in its own steps: likely places to preempt.
    pub atomics: Vec<(ThreadId, u64)>,
}

/// What came of trying a plan.
pub enum Trial {
    /// The same failure, reached like this.
    Fails(Failing),
    /// Anything else.
    Differs,
    /// The budget is spent.
    Stop,
}

impl Failing {
    /// How many segments end in a preemption.
    pub fn preemptions(&self) -> usize {
        self.preempted.iter().filter(|preempted| **preempted).count()
    }

    /// The same schedule with counts only where a thread is preempted, so that it survives edits.
    pub fn plan(&self) -> Vec<Segment> {
        let loosen = |(segment, preempted): (&Segment, &bool)| Segment {
            steps: if *preempted { segment.steps } else { UNTIL_BLOCKED },
            ..*segment
        };
        self.segments.iter().zip(&self.preempted).map(loosen).collect()
    }

    /// Among equals, a story reads best if its windows are short, come early, and are
    /// between the first threads.
    fn cost(&self) -> [usize; 6] {
        let segments = &self.segments;
        let window = |at| next_of_same_thread(segments, at).unwrap_or(segments.len()) - at;
        let windows =
            (0..segments.len()).filter(|at| self.preempted[*at]).take(8).map(window).sum();
        let numbers = segments.iter().take(self.needed).map(|segment| segment.thread.index()).sum();
        [self.preemptions(), self.delays, segments.len(), windows, self.needed, numbers]
    }
}

/// The simplest schedule found before `attempt` says to stop or no edit helps.
pub fn shrink(best: Failing, attempt: &mut dyn FnMut(&[Segment]) -> Trial) -> Failing {
    let mut shrinker = Shrinker { best, attempt, tried: FxHashSet::default() };
    shrinker.run();
    shrinker.best
}

/// Its methods return `None` as soon as the budget is spent.
struct Shrinker<'a> {
    best: Failing,
    attempt: &'a mut dyn FnMut(&[Segment]) -> Trial,
    tried: FxHashSet<Vec<Segment>>,
}

impl Shrinker<'_> {
    fn run(&mut self) -> Option<()> {
        while self.best.needed > 0 {
            let before = self.best.cost();
            self.clear_spans()?;
            self.edit_each()?;
            // The rest takes many trials, so it waits until the cheap edits are stuck.
            if self.best.cost() == before && !self.reposition()? && !self.sweep()? {
                break;
            }
        }
        Some(())
    }

    /// Tries a plan, and says whether it is the best so far.
    fn improves(&mut self, plan: Option<Vec<Segment>>) -> Option<bool> {
        let Some(plan) = plan.filter(|plan| self.tried.insert(plan.clone())) else {
            return Some(false);
        };
        match (self.attempt)(&plan) {
            Trial::Stop => None,
            Trial::Fails(found) if found.cost() < self.best.cost() => {
                self.best = found;
                Some(true)
            }
            _ => Some(false),
        }
    }

    /// Halving spans clears a random schedule's many needless preemptions in few trials.
    fn clear_spans(&mut self) -> Option<()> {
        let length = self.best.segments.len();
        let mut span = length.min(MOST_COPIED / length.max(1));
        while span > 1 && self.best.preemptions() > 0 {
            let mut end = self.best.segments.len();
            while end > 0 {
                let start = end.saturating_sub(span);
                if self.best.preempted[start..end].contains(&true) {
                    let plan = self.best.plan();
                    if !self.improves(pull_span(&plan, start, end))? {
                        self.improves(push_span(&plan, start, end))?;
                    }
                }
                end = start.min(self.best.segments.len());
            }
            span /= 2;
        }
        Some(())
    }

    fn edit_each(&mut self) -> Option<()> {
        for edit in [keep_only as Edit, run_on, pull, push, without_stall, hoist, renumber] {
            let needed = self.best.needed;
            let is_edited = |at: &usize| *at < EDITED || at.abs_diff(needed) < EDITED;
            for at in (0..self.best.segments.len()).rev().filter(is_edited) {
                let plan = self.best.plan();
                self.improves((at < plan.len()).then(|| edit(&plan, at)).flatten())?;
            }
        }
        Some(())
    }

    /// Removes one preemption and nudges another, since without the first a thread may take a
    /// shorter or longer way to the place of the second.
    fn reposition(&mut self) -> Option<bool> {
        let plan = self.best.plan();
        let removals = preemptions_of(&plan).flat_map(|at| [pull(&plan, at), push(&plan, at)]);
        for simpler in removals.flatten() {
            for at in preemptions_of(&simpler) {
                for nudge in NUDGES.into_iter().flat_map(|nudge| [-nudge, nudge]) {
                    let mut nudged = simpler.clone();
                    nudged[at].steps = nudged[at].steps.saturating_add_signed(nudge);
                    if self.improves(Some(nudged))? {
                        return Some(true);
                    }
                }
            }
        }
        Some(false)
    }

    /// Tries a lone preemption all along each preempted thread. Even where there is only one, it
    /// may be inside a critical section, which makes the others wait and so costs switches.
    fn sweep(&mut self) -> Option<bool> {
        let (plan, segments) = (self.best.plan(), self.best.segments.clone());
        let places = if self.best.preemptions() > 1 { SWEEP } else { SWEEP / 3 };
        for at in preemptions_of(&plan).filter(|at| at + 1 < plan.len()) {
            if self.best.preemptions() == 1 && next_of_same_thread(&plan, at + 1).is_none() {
                break;
            }
            let own = segments.iter().filter(|segment| segment.thread == plan[at].thread);
            let length: u64 = own.map(|segment| segment.steps).sum();
            let atomics = self.best.atomics.iter().filter(|(thread, _)| *thread == plan[at].thread);
            let atomics: Vec<u64> =
                atomics.map(|(_, steps)| *steps).take(places as usize).collect();
            for steps in atomics.into_iter().chain((1..places).map(|place| length * place / places))
            {
                if self.improves(Some(alone(&plan, at, steps)))? {
                    return Some(true);
                }
            }
        }
        Some(false)
    }
}

/// The first few segments of a plan that end in a preemption.
fn preemptions_of(plan: &[Segment]) -> impl Iterator<Item = usize> {
    (0..plan.len()).filter(|at| is_preempted(&plan[*at])).take(4)
}

/// The least `n` in `low + 1..=high` found for which `flips(n)` holds while `flips(n - 1)` does
/// not, given that it holds at `high` and not at `low`. It looks near `low` first.
pub fn boundary(mut low: u64, mut high: u64, mut flips: impl FnMut(u64) -> bool) -> u64 {
    let mut stride = 1;
    while low + 1 < high {
        let probe = low + stride.min((high - low) / 2);
        if flips(probe) {
            high = probe;
        } else {
            (low, stride) = (probe, stride * 2);
        }
    }
    high
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::explain::plans::until_blocked;

    const THREADS: u16 = 4;
    const LENGTH: u64 = 40;

    /// Each thread reads a counter at step 10 and writes it at step 25. Fails on a lost update.
    fn run(plan: &[Segment]) -> Trial {
        let (mut done, mut seen) = ([0; THREADS as usize], [0; THREADS as usize]);
        let (mut counter, mut ran) = (0, Failing::default());
        let rest = (0..THREADS).map(|thread| until_blocked(ThreadId(thread)));
        for segment in plan.iter().copied().chain(rest) {
            let thread = segment.thread.index();
            let steps = segment.steps.min(LENGTH - done[thread]);
            let taken = done[thread]..done[thread] + steps;
            if taken.contains(&10) {
                seen[thread] = counter;
            }
            if taken.contains(&25) {
                counter = seen[thread] + 1;
            }
            done[thread] += steps;
            if steps == 0 {
                continue;
            }
            ran.delays += usize::from(!segment.stall.is_zero());
            let earlier = ran.segments.pop_if(|last| last.thread == segment.thread);
            ran.preempted.truncate(ran.segments.len());
            ran.segments.push(Segment { steps: steps + earlier.map_or(0, |e| e.steps), ..segment });
            ran.preempted.push(done[thread] < LENGTH);
        }
        ran.needed = ran.segments.len();
        if counter == THREADS { Trial::Differs } else { Trial::Fails(ran) }
    }

    fn random_failure(random: &mut fastrand::Rng) -> Failing {
        loop {
            let segment = |_| Segment {
                thread: ThreadId(random.u16(..THREADS)),
                steps: random.u64(1..6),
                stall: Duration::from_millis(u64::from(random.u8(..20) == 0)),
            };
            if let Trial::Fails(failing) = run(&(0..80).map(segment).collect::<Vec<_>>()) {
                return failing;
            }
        }
    }

    #[test]
    fn random_schedules_shrink_to_the_one_preemption_that_matters() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let shrunk = shrink(random_failure(&mut random), &mut run);
            assert_eq!(shrunk.cost()[..3], [1, 0, usize::from(THREADS) + 1], "{shrunk:?}");
            assert!(matches!(run(&shrunk.segments), Trial::Fails(again) if again == shrunk));
        }
    }

    #[test]
    fn a_spent_budget_ends_it_at_once() {
        let failing = random_failure(&mut fastrand::Rng::with_seed(7));
        let mut trials = 0;
        let shrunk = shrink(failing.clone(), &mut |_| {
            trials += 1;
            Trial::Stop
        });
        assert_eq!((shrunk, trials), (failing, 1));
    }

    #[test]
    fn a_boundary_is_found_wherever_it_is() {
        for edge in 1..=300 {
            assert_eq!(boundary(0, 300, |n| n >= edge), edge);
        }
    }
}
