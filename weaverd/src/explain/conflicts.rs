//! Lists the source lines whose steps conflicted in a search that passed, and in which orders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::cause::changes;
use super::inspect::Inspector;
use super::operations::Operation;
use crate::debuginfo::Location;
use crate::engine::{Execution, Result, Subject, interrupted};
use crate::report::Conflict;
use crate::schedule::{StepKind, ThreadId, Trace};

/// How long is spent on finding the lines. It takes a replay for each execution with a new site.
const TIME: Duration = Duration::from_millis(300);
/// An execution with more threads is not compared.
const MOST_THREADS: usize = 64;

/// An instruction and the calls that led to it.
type Site = (u64, u32);
/// Two steps that conflict, the earlier first.
type Order = [(ThreadId, Site); 2];

/// The pairs of steps that conflict with no other between, and that no spawn, join or wake orders.
fn conflicting_steps(trace: &Trace) -> Vec<[usize; 2]> {
    // For each thread, how many of the trace's steps of each other thread are known to be over.
    let mut clocks = vec![vec![0; trace.threads]; trace.threads];
    let sources: BTreeSet<usize> = trace.edges.iter().map(|edge| edge.from as usize).collect();
    let mut released: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    // For each address its last write, and each thread's last read since.
    let mut latest: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
    let (mut edges, mut pairs) = (trace.edges.iter().peekable(), Vec::new());
    for (at, step) in trace.steps.iter().enumerate() {
        let clock = &mut clocks[step.thread.index()];
        while let Some(edge) = edges.next_if(|edge| edge.to as usize <= at) {
            let earlier = released.get(&(edge.from as usize)).into_iter().flatten();
            clock.iter_mut().zip(earlier).for_each(|(own, other)| *own = (*own).max(*other));
        }
        clock[step.thread.index()] = at + 1;
        if sources.contains(&at) {
            released.insert(at, clock.clone());
        }
        if !matches!(step.kind, StepKind::Read | StepKind::Write | StepKind::Atomic) {
            continue;
        }
        let earlier = latest.entry(step.address).or_default();
        let races = earlier.iter().filter(|before| {
            let other = &trace.steps[**before];
            clock[other.thread.index()] <= **before && (changes(other) || changes(step))
        });
        pairs.extend(races.map(|before| [*before, at]));
        earlier.retain(|before| {
            let other = &trace.steps[*before];
            !changes(step) && (changes(other) || other.thread != step.thread)
        });
        earlier.push(at);
    }
    pairs
}

/// The conflicts in `sample`, which holds executions of the search that `subject` is paused at.
pub fn conflicts(subject: &mut Subject, sample: &[Execution]) -> Result<Vec<Conflict>> {
    let (deadline, mut inspector) = (Instant::now() + TIME, Inspector::default());
    let mut orders: BTreeSet<Order> = BTreeSet::new();
    let mut lines: FxHashMap<Site, Option<Location>> = FxHashMap::default();
    for Execution { trace, schedule, .. } in sample {
        let site = |at: usize| (trace.steps[at].pc, trace.steps[at].callers);
        let pairs =
            if trace.threads <= MOST_THREADS { conflicting_steps(trace) } else { Vec::new() };
        orders.extend(pairs.iter().map(|pair| pair.map(|at| (trace.steps[at].thread, site(at)))));
        // Only a whole trace counts its steps as a replay does.
        if !trace.whole || deadline < Instant::now() || interrupted() {
            continue;
        }
        let unknown = pairs.into_iter().flatten().filter(|at| !lines.contains_key(&site(*at)));
        let unknown: FxHashMap<Site, u64> = unknown.map(|at| (site(at), at as u64)).collect();
        if !unknown.is_empty() {
            subject.visit(
                schedule,
                &unknown.into_values().collect(),
                &mut |machine, thread, at| {
                    let calls = inspector.calls(machine, thread, 0);
                    let frame =
                        calls.own.first().filter(|_| calls.operation != Some(Operation::Plumbing));
                    lines.insert(site(at as usize), frame.and_then(|frame| frame.location.clone()));
                },
            )?;
        }
    }

    let line = |(thread, site): (ThreadId, Site)| {
        let Location { file, line } = lines.get(&site)?.as_ref()?;
        Some((file, *line, thread))
    };
    let seen: BTreeSet<_> =
        orders.iter().filter_map(|[a, b]| Some((line(*a)?, line(*b)?))).collect();
    let mut both = BTreeMap::new();
    for (first, second) in &seen {
        let mut pair = [first, second].map(|(file, line, _)| (*file, *line));
        pair.sort();
        *both.entry(pair).or_default() |= seen.contains(&(*second, *first));
    }
    let conflict = |(pair, both_orders): ([(&std::path::PathBuf, u32); 2], bool)| Conflict {
        lines: pair.map(|(file, line)| Location { file: file.clone(), line }),
        both_orders,
    };
    Ok(both.into_iter().map(conflict).collect())
}
