//! Finds the races of a trace: conflicting steps that could have come in the other order.

use super::{Step, StepKind, ThreadId, Trace};
use rustc_hash::FxHashMap;
use std::hash::BuildHasher;
use std::ops::Range;

const LINE_BYTES: u64 = 64;
/// How much of a bulk access is compared with others.
const LONGEST_ACCESS: u32 = 64 << 10;
/// Past this many clock entries, a trace is not worth analysing.
const MOST_CLOCK_ENTRIES: usize = 16 << 20;
/// How many kinds of earlier access to a line are paired with each later one.
const MOST_KINDS: usize = 24;
/// After this many identical looks at unchanged memory, a loop counts as a spin.
const LOOKS_BEFORE_SPIN: u32 = 3;

/// Locations that no address names.
const KERNEL: u64 = 1 << 62;
const THREAD_IDS: u64 = KERNEL + LINE_BYTES;
const FUTEX_QUEUE: u64 = 1 << 63;

/// Two conflicting steps, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Race {
    /// The earlier.
    pub first: u32,
    /// The later, by another thread.
    pub second: u32,
    /// Whether nothing else orders them. Reversing all such races reaches every behaviour; the
    /// others are short cuts.
    pub adjacent: bool,
    /// Whether `first` is the earliest of several such steps, so that reversing the race puts
    /// `second` before them all.
    pub earliest: bool,
}

/// The order that a trace's conflicts and edges impose.
#[derive(Debug, Default)]
pub struct Analysis {
    /// The races, ordered by their second step.
    pub races: Vec<Race>,
    /// Each direct order between steps of different threads, ordered by the later step.
    pub orders: Vec<(u32, u32)>,
    /// How many steps each step's thread took before it.
    pub ordinals: Vec<u32>,
    /// The memory that the races are on.
    pub contended: Vec<Range<u64>>,
    /// Whether every conflict was seen and none was set aside on a guess.
    pub exact: bool,
}

impl Step {
    /// Identifies the code that takes it, alike in threads that run the same code.
    pub fn context(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one((self.pc, self.callers, self.kind))
    }

    /// Whether it may change the memory at its address.
    pub fn writes(&self) -> bool {
        matches!(self.kind, StepKind::Write | StepKind::Atomic | StepKind::Free | StepKind::Exit)
    }

    /// Whether it reads or changes the memory at its address.
    pub fn touches_memory(&self) -> bool {
        self.writes() || matches!(self.kind, StepKind::Read | StepKind::Wait)
    }

    /// Calls `visit` with each line that it touches, the bytes there, and whether it writes.
    fn footprint(&self, mut visit: impl FnMut(u64, u64, bool)) {
        let mut span = |start: u64, size: u32, writes| {
            let end = start.saturating_add(size.min(LONGEST_ACCESS).into());
            let mut at = start;
            while at < end {
                let len = (end - at).min(LINE_BYTES - at % LINE_BYTES);
                visit(at / LINE_BYTES, u64::MAX >> (64 - len) << (at % LINE_BYTES), writes);
                at += len;
            }
        };
        if self.touches_memory() {
            span(self.address, self.size, self.writes());
        }
        match self.kind {
            StepKind::Wait | StepKind::Wake | StepKind::Timeout if self.address != 0 => {
                span(FUTEX_QUEUE | self.address, 1, true)
            }
            StepKind::Syscall => span(KERNEL, 1, true),
            StepKind::Spawn => span(THREAD_IDS, 1, true),
            _ => {}
        }
    }
}

/// An earlier access to a line.
#[derive(Clone, Copy)]
struct Access {
    step: u32,
    bytes: u64,
    writes: bool,
    /// The first of the run of identical accesses that this one ends, and how long the run is.
    first_look: u32,
    looks: u32,
    /// Whether its thread paused or yielded within that run.
    spins: bool,
}

/// The first and latest accesses to some bytes of a line from one context.
struct Kind {
    context: u64,
    first: Access,
    latest: Access,
}

#[derive(Default)]
struct Line {
    /// The accesses that no write has covered since.
    frontier: Vec<Access>,
    kinds: Vec<Kind>,
}

/// Which bytes of a line were touched how, as far as it matters for being shared.
struct Usage {
    thread: ThreadId,
    by_first: u64,
    by_others: u64,
    written: u64,
    /// Whether threads other than the first came in more than one guise.
    other: Option<ThreadId>,
    crowded: bool,
}

struct Analyser<'a> {
    steps: &'a [Step],
    threads: usize,
    /// Each thread's vector clock, and a copy of it as of each step that others may follow.
    clocks: Vec<u32>,
    stamps: Vec<u32>,
    stamp_of: FxHashMap<u32, usize>,
    /// Where each thread's current clock is in `stamps`, while it is unchanged.
    current_stamp: Vec<Option<usize>>,
    last_yield: Vec<u32>,
    lines: FxHashMap<u64, Line>,
    analysis: Analysis,
}

/// The lines in which threads share bytes that are written.
fn shared_lines(steps: &[Step]) -> FxHashMap<u64, Line> {
    let mut usages = FxHashMap::with_capacity_and_hasher(steps.len() / 4, Default::default());
    for step in steps {
        step.footprint(|line, bytes, writes| {
            let fresh = Usage {
                thread: step.thread,
                by_first: 0,
                by_others: 0,
                written: 0,
                other: None,
                crowded: false,
            };
            let usage: &mut Usage = usages.entry(line).or_insert(fresh);
            usage.written |= if writes { bytes } else { 0 };
            if step.thread == usage.thread {
                usage.by_first |= bytes;
            } else {
                usage.by_others |= bytes;
                usage.crowded |= *usage.other.get_or_insert(step.thread) != step.thread;
            }
        });
    }
    let is_shared = |usage: &Usage| {
        usage.written & usage.by_others & if usage.crowded { u64::MAX } else { usage.by_first } != 0
    };
    usages
        .into_iter()
        .filter(|(_, usage)| is_shared(usage))
        .map(|(line, _)| (line, Line::default()))
        .collect()
}

impl Analysis {
    /// Analyses the steps that `trace` has.
    pub fn of(trace: &Trace) -> Analysis {
        let (steps, threads) = (&trace.steps[..], trace.threads);
        if threads * threads > MOST_CLOCK_ENTRIES {
            return Analysis::default();
        }
        let mut analyser = Analyser {
            steps,
            threads,
            clocks: vec![0; threads * threads],
            stamps: Vec::new(),
            stamp_of: trace.edges.iter().map(|edge| (edge.from, usize::MAX)).collect(),
            current_stamp: vec![None; threads],
            last_yield: vec![0; threads],
            lines: shared_lines(steps),
            analysis: Analysis { exact: trace.whole && !trace.open_ended, ..Analysis::default() },
        };
        let mut edges = trace.edges.iter().peekable();
        let mut counts = vec![0; threads];
        for (index, step) in (0..).zip(steps) {
            if analyser.stamps.len() > MOST_CLOCK_ENTRIES {
                analyser.analysis.exact = false;
                break;
            }
            analyser.analysis.ordinals.push(counts[step.thread.index()]);
            counts[step.thread.index()] += 1;
            while let Some(edge) = edges.next_if(|edge| edge.to == index) {
                analyser.follow(edge.from, index);
            }
            analyser.visit(index, step);
        }
        analyser.analysis
    }
}

impl Analyser<'_> {
    /// Whether `thread`'s next step is known to come after `step`.
    fn knows(&self, thread: ThreadId, step: u32) -> bool {
        let other = self.steps[step as usize].thread;
        other == thread || self.clocks[thread.index() * self.threads + other.index()] > step
    }

    /// Orders `later` after `earlier`, and says whether that is news.
    fn follow(&mut self, earlier: u32, later: u32) -> bool {
        let thread = self.steps[later as usize].thread;
        if self.knows(thread, earlier) {
            return false;
        }
        let clock = &mut self.clocks[thread.index() * self.threads..][..self.threads];
        let stamp = &self.stamps[self.stamp_of[&earlier]..][..self.threads];
        clock.iter_mut().zip(stamp).for_each(|(own, other)| *own = (*own).max(*other));
        clock[self.steps[earlier as usize].thread.index()] = earlier + 1;
        self.current_stamp[thread.index()] = None;
        self.analysis.orders.push((earlier, later));
        true
    }

    fn stamp(&mut self, index: u32, thread: ThreadId) {
        let at = *self.current_stamp[thread.index()].get_or_insert_with(|| {
            self.stamps
                .extend_from_slice(&self.clocks[thread.index() * self.threads..][..self.threads]);
            self.stamps.len() - self.threads
        });
        self.stamp_of.insert(index, at);
    }

    fn visit(&mut self, index: u32, step: &Step) {
        match step.kind {
            StepKind::Yield => self.last_yield[step.thread.index()] = index,
            StepKind::Clock | StepKind::Timeout => self.analysis.exact = false,
            _ => self.analysis.exact &= step.size <= LONGEST_ACCESS,
        }
        let (mut earlier, mut distant, mut is_shared, mut spins) =
            (Vec::new(), Vec::new(), false, false);
        step.footprint(|line, bytes, writes| {
            let Some(mut history) = self.lines.get_mut(&line).map(std::mem::take) else { return };
            let access = self.access(&history, index, bytes, writes);
            let conflicts = |other: &Access| {
                other.bytes & bytes != 0
                    && (other.writes || writes)
                    && !self.knows(step.thread, other.step)
            };
            earlier.extend(history.frontier.iter().copied().filter(conflicts));
            let instances =
                history.kinds.iter().flat_map(|kind| [(kind.latest, false), (kind.first, true)]);
            distant.extend(instances.filter(|(other, _)| conflicts(other)));
            spins |= self.ends_spin(&history, &access);
            history.add(access, self.steps);
            self.lines.insert(line, history);
            is_shared = true;
        });
        earlier.sort_unstable_by_key(|access| std::cmp::Reverse(access.step));
        let races = self.analysis.races.len();
        for access in earlier {
            // One more look, by a thread that was already spinning, is no new behaviour.
            if self.follow(access.step, index) {
                let first = if access.spins || access.looks > LOOKS_BEFORE_SPIN {
                    access.first_look
                } else {
                    access.step
                };
                self.analysis.exact &= access.spins || first == access.step;
                self.note_contention(access.step, step);
                if !spins {
                    self.analysis.races.push(Race {
                        first,
                        second: index,
                        adjacent: true,
                        earliest: false,
                    });
                }
            }
        }
        for (Access { first_look: first, .. }, earliest) in distant {
            if !spins && !self.analysis.races[races..].iter().any(|race| race.first == first) {
                self.analysis.races.push(Race { first, second: index, adjacent: false, earliest });
            }
        }
        if is_shared || self.stamp_of.contains_key(&index) {
            self.stamp(index, step.thread);
        }
    }

    fn note_contention(&mut self, earlier: u32, step: &Step) {
        for step in [&self.steps[earlier as usize], step].into_iter().filter(|step| step.class == 0)
        {
            if step.kind != StepKind::Free && (1..=16).contains(&step.size) {
                self.analysis.contended.push(step.address..step.address + u64::from(step.size));
            }
        }
    }

    fn is_same_look(&self, earlier: &Access, index: u32, bytes: u64) -> bool {
        let (old, new) = (&self.steps[earlier.step as usize], &self.steps[index as usize]);
        let looks = matches!(new.kind, StepKind::Read | StepKind::Atomic);
        looks
            && earlier.bytes == bytes
            && (old.thread, old.pc, old.callers) == (new.thread, new.pc, new.callers)
    }

    fn has_yielded_since(&self, earlier: &Access) -> bool {
        self.last_yield[self.steps[earlier.step as usize].thread.index()] > earlier.step
    }

    fn access(&self, line: &Line, step: u32, bytes: u64, writes: bool) -> Access {
        let fresh = Access { step, bytes, writes, first_look: step, looks: 1, spins: false };
        match line.frontier.iter().find(|earlier| self.is_same_look(earlier, step, bytes)) {
            // Repeated atomics that do not pause are work, such as counting.
            Some(earlier) if writes && !self.has_yielded_since(earlier) => fresh,
            Some(earlier) => Access {
                first_look: earlier.first_look,
                looks: earlier.looks + 1,
                spins: self.has_yielded_since(earlier),
                ..fresh
            },
            None => fresh,
        }
    }

    /// Whether `access` is a look by a thread that had been looking in vain.
    fn ends_spin(&self, line: &Line, access: &Access) -> bool {
        let spun = |earlier: &Access| {
            earlier.looks > LOOKS_BEFORE_SPIN || earlier.looks > 1 && earlier.spins
        };
        line.kinds.iter().any(|kind| {
            self.is_same_look(&kind.latest, access.step, access.bytes) && spun(&kind.latest)
        })
    }
}

impl Line {
    fn add(&mut self, access: Access, steps: &[Step]) {
        let step = &steps[access.step as usize];
        self.frontier.retain_mut(|earlier| {
            if access.writes
                || !earlier.writes && steps[earlier.step as usize].thread == step.thread
            {
                earlier.bytes &= !access.bytes;
            }
            earlier.bytes != 0
        });
        self.frontier.push(access);
        let context = step.context();
        match self
            .kinds
            .iter()
            .position(|kind| kind.context == context && kind.first.bytes == access.bytes)
        {
            Some(known) => self.kinds[known].latest = access,
            None => {
                if self.kinds.len() == MOST_KINDS {
                    let stalest = (0..MOST_KINDS).min_by_key(|kind| self.kinds[*kind].latest.step);
                    self.kinds.swap_remove(stalest.unwrap_or(0));
                }
                self.kinds.push(Kind { context, first: access, latest: access });
            }
        }
    }
}
