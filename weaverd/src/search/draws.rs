//! Adds random choices, other than of threads, to a strategy that draws schedules.

use super::alternatives::is_bounded;
use super::{Profile, Strategy};
use crate::schedule::{
    Choice, ChoiceKind, ChoicePlan, ChoicePoint, Detail, Grant, Scheduler, View,
};

/// A random strategy, half of whose executions also make unusual choices.
pub struct WithChoices<S> {
    threads: S,
    random: fastrand::Rng,
    plan: ChoicePlan,
}

impl<S> WithChoices<S> {
    /// Leaves the threads to `threads`, and draws all else from `seed`.
    pub fn new(threads: S, seed: u64) -> WithChoices<S> {
        let random = fastrand::Rng::with_seed(seed.rotate_left(17));
        WithChoices { threads, random, plan: ChoicePlan::default() }
    }

    /// Plans the points of one kind, given those that a recent execution passed.
    fn draw(&mut self, kind: ChoiceKind, points: &[ChoicePoint]) {
        let random = &mut self.random;
        let Some(sample) = random.choice(points) else { return };
        let alternative = random.u32(1..sample.alternatives);
        match random.u8(..8) {
            0 => {
                let alike = points.iter().filter(|point| point.context == sample.context);
                self.plan.fixed.extend(alike.map(|point| Choice { alternative, ..point.taken }));
            }
            // The memory model has to know its choices before the execution starts.
            _ if kind.is_at_atomic() => {
                for _ in 0..1 << random.u32(..3) {
                    let point = &points[random.usize(..points.len())];
                    let alternative = random.u32(1..point.alternatives);
                    self.plan.fixed.push(Choice { alternative, ..point.taken });
                }
            }
            // An event that happened at every point would keep a retry loop from ever ending.
            1 | 2 => self.plan.chances.push((kind, if is_bounded(kind) { 0.5 } else { 1.0 })),
            _ => {
                let expected = (1 << random.u32(..3)) as f32;
                self.plan.chances.push((kind, (expected / points.len() as f32).min(0.75)));
            }
        }
    }
}

impl<S: Strategy> Scheduler for WithChoices<S> {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.threads.choose(view)
    }

    fn detail(&self) -> Detail {
        self.threads.detail()
    }
}

impl<S: Strategy> Strategy for WithChoices<S> {
    fn plan(&mut self, profile: &Profile) -> bool {
        self.plan = ChoicePlan { seed: self.random.u64(..), ..ChoicePlan::default() };
        for (kind, points) in &profile.choice_points {
            // Where threads contend for nothing, an execution with no unusual choice is wasted.
            let odds =
                if profile.classes.is_empty() { 1 } else { 2 } << u8::from(is_bounded(*kind));
            if self.random.u8(..odds) == 0 {
                self.draw(*kind, points);
            }
        }
        self.threads.plan(profile)
    }

    fn choices(&self) -> ChoicePlan {
        self.plan.clone()
    }
}
