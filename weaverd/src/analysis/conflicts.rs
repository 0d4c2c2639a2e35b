//! Finds the races of a trace: conflicting steps that could have come in the other order.

use std::collections::BTreeSet;
use std::ops::Range;

use super::accesses::{Access, Kind, Line};
use super::clocks::{Clocks, MOST_CLOCK_ENTRIES};
use super::footprint::Touch;
use super::gaps::unseen_in;
use super::operations::Operations;
use super::{Knowledge, Reduction, Role, Sharing};
use crate::schedule::{Edge, Step, StepKind, Unseen};

/// How many steps a thread may take between waking and learning whom it waited for.
const LONGEST_WAKE_UP: usize = 16;
const EARLY_ROUNDS: u8 = 6;

/// Two conflicting steps, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Race {
    /// The earlier. For two critical sections it is the start of the earlier one.
    pub first: u32,
    /// The later, by another thread.
    pub second: u32,
    /// Whether a proof needs it reversed. Reversing all such races reaches every behaviour; the
    /// others are short cuts.
    pub required: bool,
    /// Whether `first` is the earliest of several such steps, so that reversing the race puts
    /// `second` before them all.
    pub earliest: bool,
    /// How many rounds of a long wait come before `first`, if it is one of the first few.
    pub round: u8,
    /// Whether `second` follows from a futile step.
    pub is_futile: bool,
    /// Whether reversing it only makes a long wait one round longer or shorter.
    pub shifts_a_wait: bool,
}

/// The order that a trace's conflicts and edges impose.
///
/// A step is *futile* if it is a failed attempt on a lock or ends an idle round of a spin. Whatever
/// an execution can do after one, some execution does without, so a proof needs only what comes
/// before: the *useful* steps.
#[derive(Debug, Default)]
pub struct Analysis {
    /// The races, ordered by their second step.
    pub races: Vec<Race>,
    /// Each direct order between steps of different threads, ordered by the later step.
    pub orders: Vec<(u32, u32)>,
    /// How many steps each step's thread took before it.
    pub ordinals: Vec<u32>,
    /// How many of each thread's steps neither are nor follow from a futile one, if not all.
    pub useful: Vec<u32>,
    /// The spans of steps inside locks and channels, whose choices change nothing. In order.
    internal: Vec<Range<u32>>,
    /// The memory that the races are on.
    pub contended: Vec<Range<u64>>,
    /// What could order its steps in ways that the races do not show.
    pub gaps: BTreeSet<Unseen>,
    /// A reduction that was applied, and that this trace shows to be wrong.
    pub refutes: Option<Reduction>,
}

struct Analyser<'a> {
    steps: &'a [Step],
    knowledge: &'a Knowledge,
    operations: &'a Operations,
    clocks: Clocks,
    lines: Vec<Line>,
    analysis: Analysis,
    /// The conflicts of the step in hand: the latest ones, and `(step, earliest)` of older ones.
    earlier: Vec<Access>,
    distant: Vec<(u32, bool)>,
}

impl Analysis {
    /// Analyses a trace. `idle` has the last effects of the rounds that are known to be idle.
    pub fn of(mut sharing: Sharing, knowledge: &Knowledge, idle: &[u32]) -> Analysis {
        let trace = sharing.trace;
        let (steps, threads) = (&trace.steps[..], trace.threads);
        let mut analysis = Analysis { useful: vec![u32::MAX; threads], ..Analysis::default() };
        if threads * threads > MOST_CLOCK_ENTRIES {
            return Analysis { gaps: [Unseen::Threads].into(), ..analysis };
        }
        analysis.gaps = unseen_in(trace);
        analysis.ordinals.reserve(steps.len());
        let operations = Operations::of(&mut sharing, knowledge);
        let mut futile = [idle, &operations.failed_attempts].concat();
        futile.sort_unstable();
        futile.dedup();
        let mut analyser = Analyser {
            steps,
            knowledge,
            operations: &operations,
            clocks: Clocks::new(threads, steps.len()),
            lines: std::iter::repeat_with(Line::default).take(sharing.lines).collect(),
            analysis,
            earlier: Vec::new(),
            distant: Vec::new(),
        };
        let edges = early_edges(&sharing);
        let (mut edges, mut futile) = (edges.iter().peekable(), futile.iter().peekable());
        let mut touches = sharing.touches.chunk_by(|a, b| a.step == b.step).peekable();
        let mut counts = vec![0; threads];
        for (index, step) in (0..).zip(steps) {
            if analyser.clocks.is_full() {
                analyser.analysis.gaps.insert(Unseen::Threads);
                break;
            }
            analyser.analysis.ordinals.push(counts[step.thread.index()]);
            counts[step.thread.index()] += 1;
            while let Some(edge) = edges.next_if(|edge| edge.to == index) {
                analyser.order(edge.from, index);
            }
            if let Some(touches) = touches.next_if(|touches| touches[0].step == index) {
                analyser.visit(index, step, touches);
            }
            if futile.next_if_eq(&&index).is_some() {
                analyser.end_useful_steps(index);
            }
            analyser.clocks.stamp(step.thread);
        }
        analyser.finish()
    }

    /// Whether a step is inside a lock or a channel.
    pub fn is_internal(&self, step: u32) -> bool {
        let after = self.internal.partition_point(|span| span.start <= step);
        self.internal[..after].last().is_some_and(|span| span.contains(&step))
    }
}

/// The edges, each moved back to its thread's latest wake-up if only private steps lie between.
/// A thread that waits for several others learns of most of them only after the last has woken it,
/// but could not have woken without them all.
fn early_edges(sharing: &Sharing) -> Vec<Edge> {
    let (steps, mut edges) = (&sharing.trace.steps, sharing.trace.edges.clone());
    for edge in &mut edges {
        let thread = steps[edge.to as usize].thread;
        let own =
            (edge.from + 1..edge.to).rev().filter(|index| steps[*index as usize].thread == thread);
        let is_private = |index: &u32| {
            matches!(steps[*index as usize].kind, StepKind::Read | StepKind::Write)
                && !sharing.is_shared(*index)
        };
        let wake_up = own.take(LONGEST_WAKE_UP).find(|index| !is_private(index));
        let wake_up = wake_up.filter(|index| steps[*index as usize].kind == StepKind::Resume);
        edge.to = wake_up.unwrap_or(edge.to);
    }
    edges.sort_by_key(|edge| edge.to);
    edges
}

impl Analyser<'_> {
    fn is_useful(&self, index: u32) -> bool {
        let useful = self.analysis.useful[self.steps[index as usize].thread.index()];
        self.analysis.ordinals.get(index as usize).is_some_and(|ordinal| *ordinal < useful)
    }

    fn end_useful_steps(&mut self, index: u32) {
        let useful = &mut self.analysis.useful[self.steps[index as usize].thread.index()];
        *useful = (*useful).min(self.analysis.ordinals[index as usize]);
    }

    /// Orders `later` after `earlier`, and says whether that is news.
    fn order(&mut self, earlier: u32, later: u32) -> bool {
        let [from, to] = [earlier, later].map(|index| self.steps[index as usize].thread);
        let is_news = self.clocks.learn(to, from, earlier);
        if is_news {
            self.analysis.orders.push((earlier, later));
            if !self.is_useful(earlier) {
                self.end_useful_steps(later);
            }
        }
        is_news
    }

    /// Collects the conflicts of a step. Says whether it is one more look of a long wait.
    fn collect(&mut self, step: &Step, touches: &[Touch]) -> bool {
        let mut has_waited = false;
        self.earlier.clear();
        self.distant.clear();
        for touch in touches {
            let line = &mut self.lines[touch.line as usize];
            let access = line.access(step, touch);
            let conflicts = |other: &Access| {
                access.conflicts_with(other)
                    && !self.clocks.knows(step.thread, other.thread, other.step)
            };
            let known = self.earlier.len();
            self.earlier.extend(line.frontier.iter().filter(|other| conflicts(other)).copied());
            if self.earlier.len() > known {
                for Kind { first, latest } in &line.kinds {
                    self.distant.extend(conflicts(latest).then_some((latest.first_look, false)));
                    self.distant.extend(conflicts(first).then_some((first.first_look, true)));
                    has_waited |= access.repeats(latest) && latest.seems_to_wait();
                }
            }
            line.add(access);
        }
        self.earlier.sort_unstable_by_key(|access| std::cmp::Reverse(access.step));
        has_waited
    }

    fn visit(&mut self, index: u32, step: &Step, touches: &[Touch]) {
        let has_waited = self.collect(step, touches);
        if self.earlier.is_empty() {
            return;
        }
        let (operations, known) = (self.operations, self.analysis.races.len());
        let (required, acquires) =
            (self.is_useful(index), operations.acquisitions.contains(&index));
        let race = Race {
            first: 0,
            second: index,
            required,
            is_futile: !required,
            earliest: false,
            round: 0,
            shifts_a_wait: false,
        };
        // How long a thread spins inside a lock before it sleeps makes no difference.
        let is_in_lock = |step: u32| operations.role(step).waits();
        for position in 0..self.earlier.len() {
            let access = self.earlier[position];
            let section = operations.sections.get(&access.step).filter(|_| acquires);
            let first = match section {
                Some(start) => *start,
                None if access.looks > 1 && is_in_lock(access.step) => access.first_look,
                None => access.step,
            };
            let is_open =
                section.is_none() || !self.clocks.knows(step.thread, access.thread, first);
            let is_race = self.order(access.step, index)
                && is_open
                && !self.knowledge.is_harness_pair(access.thread, step.thread);
            let is_waiting = is_in_lock(index) || is_in_lock(access.step);
            if is_race && (required || !is_waiting) && !(has_waited && is_in_lock(index)) {
                let shifts_a_wait = has_waited || access.seems_to_wait() && first == access.step;
                self.analysis.races.push(Race { first, shifts_a_wait, ..race });
                self.note_contention(access.step, step);
                if access.seems_to_wait() && first == access.step && self.is_useful(first) {
                    self.end_wait_early(access.first_look, race);
                }
            }
        }
        for position in 0..if has_waited { 0 } else { self.distant.len() } {
            let (first, earliest) = self.distant[position];
            let first =
                operations.sections.get(&first).filter(|_| acquires).map_or(first, |at| *at);
            let found = &self.analysis.races[known..];
            // Where nothing races directly, whatever came before is ordered too.
            if !found.is_empty() && !found.iter().any(|race| race.first == first) {
                self.analysis.races.push(Race { first, required: false, earliest, ..race });
            }
        }
    }

    /// Adds the short cuts that end a long wait, which may count its rounds, after just a few.
    fn end_wait_early(&mut self, first_look: u32, race: Race) {
        let kind = |step: &Step| (step.thread, step.address, step.pc, step.callers);
        let look = kind(&self.steps[first_look as usize]);
        let looks =
            (first_look + 1..race.second).filter(|at| kind(&self.steps[*at as usize]) == look);
        let early = (1..=EARLY_ROUNDS).zip(looks);
        self.analysis.races.extend(early.map(|(round, first)| Race {
            first,
            round,
            required: false,
            ..race
        }));
    }

    fn note_contention(&mut self, earlier: u32, step: &Step) {
        for step in [&self.steps[earlier as usize], step].into_iter().filter(|step| step.class == 0)
        {
            if step.kind != StepKind::Free && (1..=16).contains(&step.size) {
                self.analysis.contended.push(step.address..step.address + u64::from(step.size));
            }
        }
    }

    fn finish(mut self) -> Analysis {
        let operations = self.operations;
        let locking = operations.events.iter().filter(|e| e.role.acquires() || e.role.waits());
        let locking = locking.filter(|event| event.start == event.step);
        let mut internal: Vec<_> = locking.map(|event| event.step..event.step + 1).collect();
        internal.extend(operations.indivisible.iter().cloned());
        internal.sort_unstable_by_key(|span| (span.start, span.end));
        self.analysis.internal = internal;

        let (mut is_torn, mut has_bare_race) = (false, false);
        for race in self.analysis.races.iter().filter(|race| race.required) {
            let ends = [race.first, race.second];
            if !ends.iter().all(|end| self.analysis.is_internal(*end)) {
                let [first, second] = ends.map(|end| &self.steps[end as usize]);
                is_torn |= first.bulk || second.bulk;
                has_bare_race |= !operations.futexes.contains(&second.address)
                    && operations.role(race.second) != Role::DropReference;
            }
        }
        self.analysis.gaps.extend(is_torn.then_some(Unseen::Tearing));
        if self.rwlocks_are_observable() {
            self.analysis.refutes = Some(Reduction::RwLocks);
        } else if operations.shares_a_sum && has_bare_race && self.knowledge.has_weak_memory {
            self.analysis.refutes = Some(Reduction::Additions);
        }
        self.analysis
    }

    /// Whether a reader deals with another thread while it holds its lock, or a thread only tries
    /// the lock. Either could tell how readers overlap, and whether a writer is waiting.
    fn rwlocks_are_observable(&self) -> bool {
        let Operations { readings, other_rwlock_uses, .. } = self.operations;
        if other_rwlock_uses.iter().any(|step| self.is_useful(*step)) {
            return true;
        }
        if readings.is_empty() {
            return false;
        }
        let races = self.analysis.races.iter().filter(|race| race.required);
        let mut dealings: Vec<u32> = races.flat_map(|race| [race.first, race.second]).collect();
        let waits = (0..).zip(self.steps).filter(|(_, step)| {
            matches!(step.kind, StepKind::Wait | StepKind::Yield | StepKind::Spawn)
        });
        dealings.extend(waits.map(|(index, _)| index));
        dealings.extend(self.analysis.orders.iter().map(|(_, later)| *later));
        dealings.sort_unstable();
        readings.iter().filter(|reading| self.is_useful(reading.start)).any(|reading| {
            let thread = self.steps[reading.start as usize].thread;
            let later = &dealings[dealings.partition_point(|step| *step <= reading.start)..];
            let mut inside = later.iter().take_while(|step| **step < reading.end);
            inside.any(|step| self.steps[*step as usize].thread == thread)
        })
    }
}
