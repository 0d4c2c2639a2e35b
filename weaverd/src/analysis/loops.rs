//! Finds the loops that look at shared memory again and again, and so may be spinning.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Knowledge, Role, Sharing};
use crate::schedule::{StepKind, ThreadId};

/// How many of a loop's rounds are described. A spin with back-off settles within these.
const MOST_ROUNDS: usize = 24;
/// A round of more steps is taken to be work.
const LONGEST_ROUND: usize = 600;

/// One thread's repeated looks at one address from one context.
pub struct Loop {
    /// The context of the looks.
    pub context: u64,
    /// The thread that takes them.
    pub thread: ThreadId,
    /// How many there are.
    pub looks: usize,
    first_looks: Vec<u32>,
}

/// The steps from one look up to the next. It is *idle* if it leaves its thread and all memory as
/// it found them: an execution with it then behaves like one without.
pub struct Round {
    /// The two looks.
    pub looks: [u32; 2],
    /// The last step that another thread could affect or notice.
    pub last_effect: u32,
    /// What it writes, each with a span of steps in which only its own thread touches that.
    pub writes: Vec<(Range<u64>, Range<u32>)>,
}

impl Sharing<'_> {
    /// The loops with at least two looks, apart from those inside locks and channels.
    pub fn loops(&self, knowledge: &Knowledge) -> Vec<Loop> {
        let (mut loops, mut open) = (Vec::new(), FxHashMap::default());
        for index in self.steps() {
            let step = &self.trace.steps[index as usize];
            if step.kind != StepKind::Read && (step.kind != StepKind::Atomic || step.adds) {
                continue;
            }
            let (thread, context) = (step.thread, step.context());
            let (first, known) =
                open.entry((thread, context, step.address)).or_insert((index, None));
            let role = || knowledge.role(step);
            if *first == index || known.is_none() && matches!(role(), Role::Operation(_)) {
                continue;
            }
            let known = *known.get_or_insert_with(|| {
                loops.push((role(), Loop { context, thread, looks: 1, first_looks: vec![*first] }));
                loops.len() - 1
            });
            let found = &mut loops[known].1;
            found.looks += 1;
            found.first_looks.extend((found.first_looks.len() <= MOST_ROUNDS).then_some(index));
        }
        loops.into_iter().filter(|(role, _)| !role.waits()).map(|(_, found)| found).collect()
    }

    /// Those of a loop's first rounds that could be idle.
    pub fn rounds(&self, of: &Loop) -> impl Iterator<Item = Round> {
        of.first_looks.windows(2).filter_map(|looks| self.round([looks[0], looks[1]]))
    }

    fn round(&self, looks: [u32; 2]) -> Option<Round> {
        use StepKind::*;
        let steps = &self.trace.steps;
        let thread = steps[looks[0] as usize].thread;
        let mut round = Round { looks, last_effect: looks[0], writes: Vec::new() };
        let mut shared_writes: Vec<(Range<u64>, Range<u32>)> = Vec::new();
        let own = (looks[0]..looks[1]).filter(|index| steps[*index as usize].thread == thread);
        for (count, index) in own.enumerate() {
            let (step, is_shared) = (&steps[index as usize], self.is_shared(index));
            if count == LONGEST_ROUND
                || !matches!(step.kind, Read | Write | Atomic | Yield | Resume | Tick)
            {
                return None;
            }
            if is_shared || step.writes() {
                round.last_effect = index;
            }
            let bytes = step.address..step.address.saturating_add(step.size.into());
            match shared_writes.iter_mut().find(|(known, _)| *known == bytes) {
                _ if !step.writes() => {}
                _ if !is_shared => round.writes.push((bytes, looks[0]..looks[1])),
                Some((_, span)) => span.end = index + 1,
                None => shared_writes.push((bytes, index..index + 1)),
            }
        }
        let is_undisturbed = |(_, span): &(_, Range<u32>)| {
            span.clone().all(|index| steps[index as usize].thread == thread)
        };
        shared_writes.iter().all(is_undisturbed).then(|| {
            round.writes.extend(shared_writes);
            round
        })
    }
}
