//! Makes a failing schedule simple: fewest preemptions, then fewest stalls, then fewest switches.
//!
//! Pure: all it knows of the program is a function that tries a plan.

use std::time::Duration;

use crate::search::{Segment, ThreadId};

/// In a plan, a segment this long runs until its thread blocks, spins or exits.
pub const UNTIL_BLOCKED: u64 = u64::MAX;

/// At how many other places a preemption is tried.
const SLIDES: u64 = 24;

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

/// A segment that runs `thread` for as long as it can.
pub fn until_blocked(thread: ThreadId) -> Segment {
    Segment { thread, steps: UNTIL_BLOCKED, stall: Duration::ZERO }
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

/// One way to edit a plan at a segment. `None` where it does not apply.
type Edit = fn(&[Segment], usize) -> Option<Vec<Segment>>;

/// The simplest schedule found before `attempt` says to stop or no edit helps.
pub fn shrink(mut best: Failing, attempt: &mut dyn FnMut(&[Segment]) -> Trial) -> Failing {
    let mut improve =
        |best: &mut Failing, plan: Option<Vec<Segment>>| match plan.map(|p| attempt(&p)) {
            Some(Trial::Stop) => None,
            Some(Trial::Fails(found)) if found.cost() < best.cost() => {
                *best = found;
                Some(true)
            }
            _ => Some(false),
        };
    // Returns `None` as soon as the budget is spent.
    let mut rounds = || loop {
        let before = best.cost();
        // Halving spans clears a random schedule's many needless preemptions in few trials.
        let mut span = best.segments.len();
        while span > 1 && best.preemptions() > 0 {
            let mut end = best.segments.len();
            while end > 0 {
                let start = end.saturating_sub(span);
                for edit in [pull_span, push_span] {
                    let plan = edit(&best.plan(), start, end);
                    if improve(&mut best, plan)? {
                        break;
                    }
                }
                end = start.min(best.segments.len());
            }
            span /= 2;
        }
        for edit in [keep_only as Edit, run_on, pull, push, without_stall, hoist, renumber] {
            for at in (0..best.segments.len()).rev() {
                let plan = (at < best.segments.len()).then(|| edit(&best.plan(), at)).flatten();
                improve(&mut best, plan)?;
            }
        }
        // A preemption inside a critical section makes the others wait, which costs switches.
        let is_tangled = |best: &Failing, at: usize| {
            best.preempted.get(at) == Some(&true)
                && next_of_same_thread(&best.segments, at + 1).is_some()
        };
        for at in (0..best.segments.len()).rev() {
            for part in 1..SLIDES {
                let plan = is_tangled(&best, at).then(|| slide(&best, at, part));
                improve(&mut best, plan)?;
            }
        }
        if best.cost() == before {
            return Some(());
        }
    };
    rounds();
    best
}

fn is_preempted(segment: &Segment) -> bool {
    segment.steps != UNTIL_BLOCKED
}

fn next_of_same_thread(plan: &[Segment], at: usize) -> Option<usize> {
    (at + 1..plan.len()).find(|later| plan[*later].thread == plan[at].thread)
}

/// Joins a segment to its thread's next one, at the earlier of the two places.
fn pull(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let next = next_of_same_thread(plan, at).filter(|_| is_preempted(&plan[at]))?;
    let mut plan = plan.to_vec();
    plan[at].steps = plan[at].steps.saturating_add(plan.remove(next).steps);
    Some(plan)
}

/// Joins a segment to its thread's next one, at the later of the two places.
fn push(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = plan.to_vec();
    if let Some(next) = next_of_same_thread(&plan, at).filter(|_| is_preempted(&plan[at])) {
        plan[next].steps = plan[next].steps.saturating_add(plan[at].steps);
    }
    plan.remove(at);
    Some(plan)
}

/// Lets a preempted thread go on.
fn run_on(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = is_preempted(&plan[at]).then(|| plan.to_vec())?;
    plan[at].steps = UNTIL_BLOCKED;
    Some(plan)
}

/// Runs a preempted thread, the next one and then the first again, straight after the start.
fn hoist(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let window = plan.get(at..at + 2).filter(|window| is_preempted(&window[0]))?;
    Some([&plan[..at.min(1)], window, &[until_blocked(window[0].thread)]].concat())
}

/// Moves a preemption to a fraction of all that its thread has left to do.
fn slide(failing: &Failing, at: usize, part: u64) -> Vec<Segment> {
    let (mut plan, thread) = (failing.plan(), failing.segments[at].thread);
    let own = failing.segments[at..].iter().filter(|segment| segment.thread == thread);
    plan[at].steps = own.map(|segment| segment.steps).sum::<u64>() * part / SLIDES;
    plan.truncate(at + 2);
    plan
}

/// Gives the parts to threads in the order of their numbers, which works where they are alike.
fn renumber(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut cast = Vec::new();
    for thread in plan.iter().filter(|_| at == 0).map(|segment| segment.thread) {
        cast.extend((!cast.contains(&thread)).then_some(thread));
    }
    let mut sorted = (!cast.is_sorted()).then(|| cast.clone())?;
    sorted.sort_unstable();
    let recast = |segment: &Segment| {
        let part = cast.iter().position(|thread| *thread == segment.thread)?;
        Some(Segment { thread: sorted[part], ..*segment })
    };
    plan.iter().map(recast).collect()
}

fn without_stall(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    let mut plan = (!plan[at].stall.is_zero()).then(|| plan.to_vec())?;
    plan[at].stall = Duration::ZERO;
    Some(plan)
}

/// Keeps one preemption, and runs every other thread only after it, each for as long as it can.
/// This escapes minima where two preemptions do together what one could.
fn keep_only(plan: &[Segment], at: usize) -> Option<Vec<Segment>> {
    if !is_preempted(&plan[at]) || plan.iter().filter(|segment| is_preempted(segment)).count() < 2 {
        return None;
    }
    let mut before = push_span(&plan[..=at], 0, at)?;
    let others = plan[at + 1..].iter().chain(&plan[..at]).map(|segment| segment.thread);
    before.extend(others.filter(|thread| *thread != plan[at].thread).map(until_blocked));
    before.dedup();
    Some(before)
}

/// Removes every preemption in a span by running each thread's work at its first chance.
fn pull_span(plan: &[Segment], start: usize, end: usize) -> Option<Vec<Segment>> {
    edit_span(plan, start, end, |plan, at| pull(plan, at).or_else(|| run_on(plan, at)))
}

/// Removes every preemption in a span by putting each thread's work off until its next turn.
fn push_span(plan: &[Segment], start: usize, end: usize) -> Option<Vec<Segment>> {
    edit_span(plan, start, end, push)
}

fn edit_span(plan: &[Segment], start: usize, end: usize, edit: Edit) -> Option<Vec<Segment>> {
    let mut edited: Option<Vec<Segment>> = None;
    for at in (start..end).rev().filter(|at| is_preempted(&plan[*at])) {
        edited = edit(edited.as_deref().unwrap_or(plan), at);
    }
    edited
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
    use super::*;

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
