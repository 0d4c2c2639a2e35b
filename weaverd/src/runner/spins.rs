//! Tells which rounds of an execution's loops are idle, by comparing whole states.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::inspection::inspect;
use crate::analysis::{Knowledge, Loop, Round, Sharing};
use crate::engine::{Execution, Machine, Result, Subject};
use crate::schedule::ThreadId;
use crate::sys::abi::layout::PAGE;

/// A loop that has never been idle is first looked at when it has this many looks, again each time
/// that it has twice as many, and no more past the last number.
const FIRST_CHECK: usize = 3;
const LAST_CHECK: usize = 48;
/// How much of a stack, and of the thread-local storage below its thread's base, is compared.
const STACK_BYTES: u64 = 1 << 20;
const LOCAL_BYTES: u64 = 2 * PAGE;
/// A round that writes more is taken to be work.
const MOST_WRITTEN: u64 = 4 * PAGE;

/// What is known of the loop at one context.
#[derive(Clone, Copy)]
enum Habit {
    /// It has been idle within this many rounds.
    Spins(usize),
    /// It was not, when it had this many looks.
    Works(usize),
}

/// Remembers which loops are worth comparing states in. Passing over one loses only reduction.
#[derive(Default)]
pub(super) struct Spins(FxHashMap<u64, Habit>);

/// What a stop is to look at.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Sight {
    Thread(ThreadId),
    Memory(Range<u64>),
}

/// The sights that an idle round leaves alike, each with the steps at which they are compared.
fn comparisons(round: &Round, thread: ThreadId) -> impl Iterator<Item = (Sight, [u32; 2])> {
    let writes = round.writes.iter();
    let writes = writes.map(|(bytes, span)| (Sight::Memory(bytes.clone()), [span.start, span.end]));
    writes.chain([(Sight::Thread(thread), round.looks)])
}

impl Spins {
    /// The last effect of the first idle round in each loop that has one.
    pub fn idle_rounds(
        &mut self,
        subject: &mut Subject,
        execution: &Execution,
        sharing: &Sharing,
        knowledge: &Knowledge,
    ) -> Result<Vec<u32>> {
        let mut loops: Vec<(Loop, Vec<Round>)> = Vec::new();
        for found in sharing.loops(knowledge) {
            let wanted = match self.0.get(&found.context) {
                Some(Habit::Spins(rounds)) => *rounds + 1,
                Some(Habit::Works(looks)) if found.looks < 2 * looks || *looks >= LAST_CHECK => 0,
                _ if found.looks < FIRST_CHECK => 0,
                _ => usize::MAX,
            };
            if wanted > 0 {
                let rounds = sharing.rounds(&found).take(wanted).collect();
                loops.push((found, rounds));
            }
        }
        let mut sights: FxHashMap<u32, FxHashMap<Sight, Option<u64>>> = FxHashMap::default();
        for (found, rounds) in &loops {
            for (sight, steps) in rounds.iter().flat_map(|round| comparisons(round, found.thread)) {
                for step in steps {
                    sights.entry(step).or_default().insert(sight.clone(), None);
                }
            }
        }
        let mut stops: Vec<u32> = sights.keys().copied().collect();
        stops.sort_unstable();
        if !stops.is_empty() {
            let mut stack_ends = FxHashMap::default();
            inspect(subject, execution, &stops, &mut |machine, step| {
                for (sight, seen) in sights.get_mut(&step).into_iter().flatten() {
                    *seen = look(machine, sight, &mut stack_ends);
                }
            })?;
        }
        let is_alike = |(sight, steps): (Sight, [u32; 2])| {
            let [before, after] = steps.map(|step| sights[&step][&sight]);
            before.is_some() && before == after
        };
        let mut idle = Vec::new();
        for (found, rounds) in &loops {
            let first =
                rounds.iter().position(|round| comparisons(round, found.thread).all(is_alike));
            idle.extend(first.map(|first| rounds[first].last_effect));
            let habit = self.0.entry(found.context).or_insert(Habit::Works(0));
            *habit = match (*habit, first) {
                (Habit::Spins(known), first) => {
                    Habit::Spins(known.max(first.unwrap_or(found.looks)))
                }
                (_, Some(first)) => Habit::Spins(first + 1),
                (_, None) => Habit::Works(found.looks),
            };
        }
        Ok(idle)
    }
}

/// A hash of what there is to see, if it can be read.
fn look(
    machine: &mut Machine,
    sight: &Sight,
    stack_ends: &mut FxHashMap<ThreadId, u64>,
) -> Option<u64> {
    let digest = |machine: &Machine, bytes: Range<u64>, most: u64| {
        let len = bytes.end.checked_sub(bytes.start).filter(|len| *len <= most)?;
        let mut buffer = vec![0; len as usize];
        machine.read(bytes.start, &mut buffer).ok().map(|()| FxBuildHasher.hash_one(buffer))
    };
    match sight {
        Sight::Memory(bytes) => digest(machine, bytes.clone(), MOST_WRITTEN),
        Sight::Thread(thread) => {
            // A thread's changes to its own frames and thread-locals are not steps.
            let registers = machine.registers(*thread);
            let end = *stack_ends.entry(*thread).or_insert_with(|| {
                let target = machine.target();
                target.unwind(&registers).filter_map(|frame| frame.cfa).max().unwrap_or(0)
            });
            let stack = digest(machine, registers.rsp..end, STACK_BYTES)?;
            let below = |pages: u64| (registers.fs_base & !(PAGE - 1)).saturating_sub(pages * PAGE);
            let mut starts = (0..=LOCAL_BYTES / PAGE).rev().map(|pages| {
                let is_above = |start| start <= registers.rsp && registers.rsp < registers.fs_base;
                if is_above(below(pages)) { end.min(registers.fs_base) } else { below(pages) }
            });
            let locals =
                starts.find_map(|start| digest(machine, start..registers.fs_base, u64::MAX));
            Some(FxBuildHasher.hash_one((machine.own_state(*thread), stack, locals)))
        }
    }
}
