//! What executions have shown of a program, for the strategies that choose at random.

use std::collections::BTreeMap;

use crate::schedule::{ChoiceKind, ChoicePoint, StepKind, ThreadId, Trace};

/// Counts from the latest executions.
#[derive(Default)]
pub struct Profile {
    /// About how many steps on contended memory an execution takes.
    pub contended_steps: u64,
    /// How many there are in all, if executions are too long to log to their ends.
    pub surveyed_steps: Option<u64>,
    /// The class and the thread of each step on contended memory in a recent execution.
    pub classes: Vec<(u8, ThreadId)>,
    /// The thread that spawned each thread, of those that were spawned in it.
    pub parents: Vec<Option<ThreadId>>,
    /// Whether the program has been seen to use the clock or timeouts.
    pub uses_time: bool,
    /// For each kind of choice, the points of the latest execution that had any.
    pub choice_points: BTreeMap<ChoiceKind, Vec<ChoicePoint>>,
}

impl Profile {
    /// Takes in one more execution.
    pub fn learn(&mut self, trace: &Trace) {
        self.classes.clear();
        let (mut spawners, mut reads_clock) = (Vec::new(), false);
        for step in &trace.steps {
            self.classes.extend((step.class != 0).then_some((step.class, step.thread)));
            spawners.extend((step.kind == StepKind::Spawn).then_some(Some(step.thread)));
            reads_clock |= step.kind == StepKind::Clock;
        }
        self.parents = vec![None; trace.threads.saturating_sub(spawners.len())];
        self.parents.extend(spawners);
        let contended = self.classes.len() as u64;
        // Spinning inflates some executions, so the estimate rises more slowly than it falls.
        self.contended_steps = match self.contended_steps {
            0 => contended,
            old if contended > old => old + (contended - old).div_ceil(8).min(old),
            old => old - (old - contended) / 4,
        };
        let mut renewed = 0u32;
        for point in &trace.choice_points {
            let points = self.choice_points.entry(point.taken.kind).or_default();
            let bit = 1 << point.taken.kind as u32;
            if renewed & bit == 0 {
                renewed |= bit;
                points.clear();
            }
            points.push(*point);
        }
        self.uses_time |=
            !trace.unseen.is_empty() || trace.edges.iter().any(|edge| edge.timed) || reads_clock;
    }

    /// Draws a few classes of contended memory, as a bit for each.
    pub(super) fn draw_focus(&self, random: &mut fastrand::Rng) -> u128 {
        let all = self.classes.iter().fold(0u128, |all, (class, _)| all | 1 << class);
        let mut draw = || {
            // Half the time a quiet location is as likely as a busy one.
            let class = if random.bool() {
                let mut each = (0..128).filter(|class| all >> class & 1 != 0);
                each.nth(random.usize(..all.count_ones().max(1) as usize))
            } else {
                random.choice(&self.classes).map(|(class, _)| *class)
            };
            (class.map_or(0, |class| 1u128 << class), random.u32(..4))
        };
        let (first, more) = draw();
        (1..1 << more).fold(first, |focus, _| focus | draw().0)
    }

    /// The thread of each recent step on the classes in `focus`.
    pub(super) fn steps_in(&self, focus: u128) -> impl Iterator<Item = ThreadId> {
        let steps = self.classes.iter().filter(move |(class, _)| focus >> class & 1 != 0);
        steps.map(|(_, thread)| *thread)
    }
}
