//! Finds the races of a trace: conflicting steps that could have come in the other order.

use std::ops::Range;

use super::footprint::{LONGEST_ACCESS, Touch, shared_touches};
use crate::schedule::{Step, StepKind, ThreadId, Trace};

/// Past this many clock entries, a trace is not worth analysing.
const MOST_CLOCK_ENTRIES: usize = 16 << 20;
/// How many kinds of earlier access to a line are paired with each later one.
const MOST_KINDS: usize = 24;
/// After this many identical looks at unchanged memory, a loop counts as a spin.
const LOOKS_BEFORE_SPIN: u32 = 3;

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

/// An earlier access to a line.
#[derive(Clone, Copy)]
struct Access {
    step: u32,
    thread: ThreadId,
    bytes: u64,
    writes: bool,
    /// Identifies its code.
    context: u64,
    /// The first of the run of identical accesses that this one ends, and how long the run is.
    first_look: u32,
    looks: u32,
    /// Whether its thread paused or yielded within that run.
    pauses: bool,
}

impl Access {
    fn is_spinning(&self) -> bool {
        self.pauses || self.looks > LOOKS_BEFORE_SPIN
    }

    fn repeats(&self, earlier: &Access) -> bool {
        (self.context, self.thread, self.bytes) == (earlier.context, earlier.thread, earlier.bytes)
    }
}

/// The first and latest accesses to some bytes of a line from one context.
struct Kind {
    first: Access,
    latest: Access,
}

#[derive(Default)]
struct Line {
    /// The accesses that no write has covered since.
    frontier: Vec<Access>,
    kinds: Vec<Kind>,
}

/// Vector clocks: for each thread, how far into the trace it knows each other thread's steps.
struct Clocks {
    threads: usize,
    current: Vec<u32>,
    /// Copies of clocks, and where each step's is.
    stamps: Vec<u32>,
    stamp_of: Vec<u32>,
    /// Where each thread's clock is in `stamps`, while it is unchanged.
    latest_stamp: Vec<Option<u32>>,
}

impl Clocks {
    /// Whether `thread`'s next step is known to come after `step`, which `other` took.
    fn knows(&self, thread: ThreadId, other: ThreadId, step: u32) -> bool {
        other == thread || self.current[thread.index() * self.threads + other.index()] > step
    }

    /// Makes that so, and says whether it is news.
    fn learn(&mut self, thread: ThreadId, other: ThreadId, step: u32) -> bool {
        if self.knows(thread, other, step) {
            return false;
        }
        let clock = &mut self.current[thread.index() * self.threads..][..self.threads];
        let stamp = &self.stamps[self.stamp_of[step as usize] as usize..][..self.threads];
        clock.iter_mut().zip(stamp).for_each(|(own, other)| *own = (*own).max(*other));
        clock[other.index()] = step + 1;
        self.latest_stamp[thread.index()] = None;
        true
    }

    /// Records the clock of the next step, which `thread` has taken.
    fn stamp(&mut self, thread: ThreadId) {
        self.stamp_of.push(*self.latest_stamp[thread.index()].get_or_insert_with(|| {
            self.stamps
                .extend_from_slice(&self.current[thread.index() * self.threads..][..self.threads]);
            (self.stamps.len() - self.threads) as u32
        }));
    }
}

struct Analyser<'a> {
    steps: &'a [Step],
    clocks: Clocks,
    last_yield: Vec<u32>,
    lines: Vec<Line>,
    analysis: Analysis,
}

impl Analysis {
    /// Analyses the steps that `trace` has.
    pub fn of(trace: &Trace) -> Analysis {
        let (steps, threads) = (&trace.steps[..], trace.threads);
        if threads * threads > MOST_CLOCK_ENTRIES {
            return Analysis::default();
        }
        let (touches, lines) = shared_touches(steps);
        let mut analyser = Analyser {
            steps,
            clocks: Clocks {
                threads,
                current: vec![0; threads * threads],
                stamps: Vec::new(),
                stamp_of: Vec::with_capacity(steps.len()),
                latest_stamp: vec![None; threads],
            },
            last_yield: vec![0; threads],
            lines: std::iter::repeat_with(Line::default).take(lines).collect(),
            analysis: Analysis {
                exact: trace.whole && !trace.open_ended,
                ordinals: Vec::with_capacity(steps.len()),
                ..Analysis::default()
            },
        };
        let mut edges = trace.edges.iter().peekable();
        let mut touches = touches.chunk_by(|a, b| a.step == b.step).peekable();
        let mut counts = vec![0; threads];
        for (index, step) in (0..).zip(steps) {
            if analyser.clocks.stamps.len() > MOST_CLOCK_ENTRIES {
                analyser.analysis.exact = false;
                break;
            }
            analyser.analysis.ordinals.push(counts[step.thread.index()]);
            counts[step.thread.index()] += 1;
            match step.kind {
                StepKind::Yield => analyser.last_yield[step.thread.index()] = index,
                StepKind::Clock | StepKind::Timeout => analyser.analysis.exact = false,
                _ => analyser.analysis.exact &= step.size <= LONGEST_ACCESS,
            }
            while let Some(edge) = edges.next_if(|edge| edge.to == index) {
                analyser.order(edge.from, index);
            }
            if let Some(touches) = touches.next_if(|touches| touches[0].step == index) {
                analyser.visit(index, step, touches);
            }
            analyser.clocks.stamp(step.thread);
        }
        analyser.analysis
    }
}

impl Analyser<'_> {
    /// Orders `later` after `earlier`, and says whether that is news.
    fn order(&mut self, earlier: u32, later: u32) -> bool {
        let [from, to] = [earlier, later].map(|index| self.steps[index as usize].thread);
        let is_news = self.clocks.learn(to, from, earlier);
        self.analysis.orders.extend(is_news.then_some((earlier, later)));
        is_news
    }

    fn visit(&mut self, index: u32, step: &Step, touches: &[Touch]) {
        let (mut earlier, mut distant, mut has_spun) = (Vec::new(), Vec::new(), false);
        for touch in touches {
            let line = &mut self.lines[touch.line as usize];
            let access = line.access(step, touch, self.last_yield[step.thread.index()]);
            let conflicts = |other: &Access| {
                other.bytes & touch.bytes != 0
                    && (other.writes || touch.writes)
                    && !self.clocks.knows(step.thread, other.thread, other.step)
            };
            let known = earlier.len();
            earlier.extend(line.frontier.iter().filter(|other| conflicts(other)).copied());
            if earlier.len() > known {
                for Kind { first, latest } in &line.kinds {
                    distant.extend(conflicts(latest).then_some((latest.first_look, false)));
                    distant.extend(conflicts(first).then_some((first.first_look, true)));
                    has_spun |= access.repeats(latest) && latest.is_spinning();
                }
            }
            line.add(access);
        }
        earlier.sort_unstable_by_key(|access| std::cmp::Reverse(access.step));
        let known = self.analysis.races.len();
        for access in earlier {
            if self.order(access.step, index) {
                let first = if access.is_spinning() { access.first_look } else { access.step };
                self.analysis.exact &= access.pauses || first == access.step;
                self.analysis.races.push(Race {
                    first,
                    second: index,
                    adjacent: true,
                    earliest: false,
                });
                self.note_contention(access.step, step);
            }
        }
        for (first, earliest) in distant {
            if !self.analysis.races[known..].iter().any(|race| race.first == first) {
                self.analysis.races.push(Race { first, second: index, adjacent: false, earliest });
            }
        }
        // One more look in vain, by a thread that was already spinning, is no new behaviour.
        if has_spun {
            self.analysis.races.truncate(known);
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
}

impl Line {
    /// Describes a touch, by a thread whose latest yield was the step `last_yield`.
    fn access(&self, step: &Step, touch: &Touch, last_yield: u32) -> Access {
        let Touch { step: index, bytes, writes, .. } = *touch;
        let (thread, context) = (step.thread, step.context());
        let fresh = Access {
            step: index,
            thread,
            bytes,
            writes,
            context,
            first_look: index,
            looks: 1,
            pauses: false,
        };
        let Some(earlier) = self.frontier.iter().find(|earlier| fresh.repeats(earlier)) else {
            return fresh;
        };
        let pauses = last_yield > earlier.step;
        // Repeated atomics that do not pause are work, such as counting.
        if step.kind == StepKind::Read || step.kind == StepKind::Atomic && pauses && !step.adds {
            return Access {
                first_look: earlier.first_look,
                looks: earlier.looks + 1,
                pauses,
                ..fresh
            };
        }
        fresh
    }

    fn add(&mut self, access: Access) {
        self.frontier.retain_mut(|earlier| {
            if access.writes || !earlier.writes && earlier.thread == access.thread {
                earlier.bytes &= !access.bytes;
            }
            earlier.bytes != 0
        });
        self.frontier.push(access);
        let is_alike = |kind: &&mut Kind| {
            (kind.first.context, kind.first.bytes) == (access.context, access.bytes)
        };
        if let Some(kind) = self.kinds.iter_mut().find(is_alike) {
            kind.latest = access;
            return;
        }
        if self.kinds.len() == MOST_KINDS {
            let stalest = (0..MOST_KINDS).min_by_key(|kind| self.kinds[*kind].latest.step);
            self.kinds.swap_remove(stalest.unwrap_or(0));
        }
        self.kinds.push(Kind { first: access, latest: access });
    }
}
