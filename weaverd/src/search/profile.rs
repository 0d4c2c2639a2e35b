//! What executions have shown of a program, for the strategies that choose at random.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use crate::schedule::{ChoiceKind, ChoicePoint, StepKind, Trace};

/// How many classes contended addresses are spread over. Class 0 is for all others.
const CLASSES: u64 = 127;

/// The class of a contended address.
pub fn class_of(address: u64) -> u8 {
    1 + (rustc_hash::FxBuildHasher.hash_one(address) % CLASSES) as u8
}

/// Counts from the latest executions.
#[derive(Default)]
pub struct Profile {
    /// About how many steps on contended memory an execution takes.
    pub contended_steps: u64,
    /// A class for each step on contended memory in a recent execution.
    pub classes: Vec<u8>,
    /// Whether the program has been seen to use the clock or timeouts.
    pub uses_time: bool,
    /// For each kind of choice, the points of the latest execution that had any.
    pub choice_points: BTreeMap<ChoiceKind, Vec<ChoicePoint>>,
}

impl Profile {
    /// Takes in one more execution.
    pub fn learn(&mut self, trace: &Trace) {
        self.classes.clear();
        self.classes.extend(trace.steps.iter().map(|step| step.class).filter(|class| *class != 0));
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
        self.uses_time |= trace.open_ended
            || trace.edges.iter().any(|edge| edge.timed)
            || trace.steps.iter().any(|step| step.kind == StepKind::Clock);
    }
}
