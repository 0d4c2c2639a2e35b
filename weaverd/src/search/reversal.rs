//! Reverses the races of the executions seen so far, the least tried kinds first.
//!
//! This is partial-order reduction without a depth-first order. From any execution, reversing
//! adjacent races one at a time leads to any other, so when none is left every order of conflicting
//! steps has been run. A reversal that some execution already contains is skipped. Because the
//! order of work is free, it can be the order most likely to find a bug.

use super::history::{History, Place};
use super::priorities::Priorities;
use super::{
    Analysis, Claim, Follow, Grant, Profile, Scheduler, Step, StepKind, Strategy, ThreadId, Trace,
    Until, View,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

/// Past these the space is taken to be inexhaustible, and only the most promising work is kept.
const MOST_HISTORY_BYTES: usize = 24 << 20;
const MOST_CANDIDATES: usize = 100_000;
/// In an inexhaustible space: how many candidates are kept in all, and taken from one execution.
const KEPT_CANDIDATES: usize = 4_000;
const NEW_CANDIDATES: usize = 24;
const MOST_COUNTED_KINDS: usize = 1 << 19;
const STALLS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(20)];

/// An execution to try: that of `history` without `held` and what follows from it, and then `target`.
struct Candidate {
    history: Rc<History>,
    held: Place,
    target: ThreadId,
    stall: Duration,
    /// The contexts of the two steps, without and with their address.
    kind: (u64, u64),
    /// How unlikely its kind is to matter.
    handicap: u32,
    /// How many reversals led to it.
    generation: u32,
    /// Whether exhausting the space needs it.
    required: bool,
}

/// Lower is sooner.
type Score = (u32, u32, u32);

struct Queued(Reverse<Score>, Candidate);

impl Ord for Queued {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Queued {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Queued {}

/// What is needed to tell that a space has been exhausted.
#[derive(Default)]
struct Ledger {
    histories: Vec<Rc<History>>,
    /// The histories that have each past.
    with_past: FxHashMap<u64, Vec<u32>>,
    bytes: usize,
    required: usize,
}

/// The strategy.
pub struct Reversal {
    queue: BinaryHeap<Queued>,
    tries: FxHashMap<u64, u32>,
    seen: FxHashSet<u64>,
    /// `None` once the space is known to be too large, or not to be captured by its traces.
    ledger: Option<Ledger>,
    started: bool,
    random: fastrand::Rng,
    // The current execution.
    prefix: Follow,
    roles: Option<(ThreadId, ThreadId)>,
    stall: Duration,
    generation: u32,
    priorities: Priorities,
    is_pending: bool,
}

fn hash(value: impl std::hash::Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

/// How unlikely a race is to matter. `alike` says that the second thread takes the first step too.
fn handicap(first: &Step, second: &Step, alike: bool) -> u32 {
    let of_steps = match (first.kind, second.kind) {
        _ if first.adds && second.adds => 3,
        (StepKind::Write, StepKind::Write) | (StepKind::Wait | StepKind::Wake, _) => 1,
        _ => 0,
    };
    of_steps + u32::from(alike)
}

impl Reversal {
    /// A search whose ties are broken by `seed`.
    pub fn new(seed: u64) -> Reversal {
        Reversal {
            queue: BinaryHeap::new(),
            tries: FxHashMap::default(),
            seen: FxHashSet::default(),
            ledger: Some(Ledger::default()),
            started: false,
            random: fastrand::Rng::with_seed(seed),
            prefix: Follow::default(),
            roles: None,
            stall: Duration::ZERO,
            generation: 0,
            priorities: Priorities::default(),
            is_pending: false,
        }
    }

    /// Whether it may yet exhaust the space.
    pub fn may_exhaust(&self) -> bool {
        self.ledger.is_some()
    }

    fn cost(&self, candidate: &Candidate) -> u32 {
        let tries = |kind| self.tries.get(&kind).copied().unwrap_or(0);
        let (general, particular) = (tries(candidate.kind.0), tries(candidate.kind.1));
        (general + 3 * particular) * (4 + 2 * candidate.handicap)
            + candidate.handicap
            + 2 * candidate.generation.min(4)
    }

    fn enqueue(&mut self, candidate: Candidate) {
        let score = (self.cost(&candidate), candidate.generation, self.random.u32(..));
        self.queue.push(Queued(Reverse(score), candidate));
    }

    fn is_covered(&self, candidate: &Candidate, cut: &[u32]) -> bool {
        let Some(ledger) = self.ledger.as_ref().filter(|_| candidate.stall.is_zero()) else {
            return false;
        };
        let frontier = candidate.history.frontier(cut);
        let lists = frontier.iter().filter_map(|(_, past)| ledger.with_past.get(past));
        let mut suspects = lists.min_by_key(|list| list.len()).into_iter().flatten().rev();
        suspects.any(|index| {
            ledger.histories[*index as usize].continues(cut, &frontier, candidate.target)
        })
    }

    fn candidates(
        &self,
        trace: &Trace,
        analysis: &Analysis,
        history: &Rc<History>,
    ) -> Vec<Candidate> {
        let steps = &trace.steps[..analysis.ordinals.len()];
        let candidate = |first: usize, target: ThreadId, other: u64| {
            let step = &steps[first];
            let general = hash((step.context(), other));
            Candidate {
                history: history.clone(),
                held: Place { thread: step.thread, ordinal: analysis.ordinals[first] },
                target,
                stall: Duration::ZERO,
                kind: (general, hash((general, step.address))),
                handicap: 0,
                generation: self.generation + 1,
                required: false,
            }
        };
        let mut found = Vec::new();
        let racers = analysis
            .races
            .iter()
            .flat_map(|race| [race.first, race.second])
            .map(|index| &steps[index as usize]);
        let taken: FxHashSet<_> = racers.map(|step| (step.thread, step.context())).collect();
        for race in &analysis.races {
            let (first, second) = (&steps[race.first as usize], &steps[race.second as usize]);
            let plain = candidate(
                race.first as usize,
                second.thread,
                second.context() ^ u64::from(race.earliest),
            );
            let alike = taken.contains(&(second.thread, first.context()));
            found.push(Candidate {
                handicap: handicap(first, second, alike),
                required: race.adjacent,
                ..plain
            });
        }
        // A wait that was woken could have timed out.
        for edge in trace.edges.iter().filter(|edge| edge.timed && (edge.to as usize) < steps.len())
        {
            let woken = &steps[edge.to as usize];
            found.push(candidate(edge.from as usize, woken.thread, woken.context()));
        }
        // The end of the process races with whatever the other threads would have done.
        if let Some(last) = steps.len().checked_sub(1).filter(|_| trace.whole) {
            for thread in &trace.unfinished {
                let at = steps.iter().rfind(|step| step.thread == *thread).map_or(0, Step::context);
                found.push(Candidate { required: true, ..candidate(last, *thread, at) });
            }
        }
        // Any time may pass before a thread looks at the clock.
        for (index, step) in
            steps.iter().enumerate().filter(|(_, step)| step.kind == StepKind::Clock)
        {
            found.extend(
                STALLS
                    .map(|stall| Candidate { stall, ..candidate(index, step.thread, hash(stall)) }),
            );
        }
        found
    }

    fn record(&mut self, history: &Rc<History>, exact: bool) {
        self.ledger.take_if(|ledger| {
            !exact || ledger.bytes > MOST_HISTORY_BYTES || self.queue.len() > MOST_CANDIDATES
        });
        if let Some(ledger) = &mut self.ledger {
            for past in history.pasts() {
                ledger.with_past.entry(past).or_default().push(ledger.histories.len() as u32);
            }
            ledger.bytes += history.bytes();
            ledger.histories.push(history.clone());
        }
    }

    /// Keeps memory flat in a space that has no end.
    fn forget(&mut self) {
        if self.queue.len() > 2 * KEPT_CANDIDATES {
            let mut all = std::mem::take(&mut self.queue).into_vec();
            all.iter_mut()
                .for_each(|Queued(Reverse(score), candidate)| score.0 = self.cost(candidate));
            all.sort_unstable_by(|a, b| b.cmp(a));
            let mut bytes = 0;
            let affordable = |queued: &Queued| {
                bytes += queued.1.history.bytes() / Rc::strong_count(&queued.1.history);
                bytes < MOST_HISTORY_BYTES
            };
            self.queue = all.into_iter().take(KEPT_CANDIDATES).take_while(affordable).collect();
        }
        if self.seen.len().max(self.tries.len()) > MOST_COUNTED_KINDS {
            self.seen.clear();
            self.tries.retain(|_, tries| std::mem::replace(tries, *tries / 2) > 1);
        }
    }
}

impl Scheduler for Reversal {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        let (held, target) = self.roles?;
        let grant = self.prefix.choose(view);
        if !self.prefix.is_done() {
            return grant;
        }
        let count = view.threads.len() as i64;
        let mut is_first = false;
        self.priorities.admit(view, |thread| {
            is_first |= thread == ThreadId(0);
            match thread {
                _ if thread == target => i64::MAX,
                _ if thread == held => 0,
                _ => (1 << 32) - count - i64::from(thread.0),
            }
        });
        let stall = std::mem::take(&mut self.stall).min(view.stall_left);
        // The target goes first, even if it has to time out or has just yielded.
        let thread = if is_first && view.of(target).is_possible() {
            target
        } else {
            self.priorities.pick(view)?
        };
        Some(Grant { thread, until: Until::Blocked, stall })
    }
}

impl Strategy for Reversal {
    fn plan(&mut self, _: &Profile) -> bool {
        self.is_pending = true;
        if !std::mem::replace(&mut self.started, true) {
            return true;
        }
        while self.ledger.as_ref().is_none_or(|ledger| ledger.required > 0) {
            let Some(Queued(Reverse(score), candidate)) = self.queue.pop() else { break };
            // Its kind may have been tried since it was queued.
            if self.cost(&candidate) > score.0 + score.0 / 4 {
                self.enqueue(candidate);
                continue;
            }
            if let Some(ledger) = &mut self.ledger {
                ledger.required -= usize::from(candidate.required);
            }
            let cut = candidate.history.cut_before(candidate.held);
            if self.is_covered(&candidate, &cut) {
                continue;
            }
            for kind in [candidate.kind.0, candidate.kind.1] {
                *self.tries.entry(kind).or_default() += 1;
            }
            self.prefix = Follow::new(candidate.history.prefix(&cut));
            (self.roles, self.stall) =
                (Some((candidate.held.thread, candidate.target)), candidate.stall);
            (self.generation, self.priorities) = (candidate.generation, Priorities::default());
            return true;
        }
        self.is_pending = false;
        false
    }

    fn learn(&mut self, trace: &Trace, analysis: Option<&Analysis>) {
        let was_planned = std::mem::take(&mut self.is_pending);
        if was_planned && (self.prefix.divergence.is_some() || analysis.is_none()) {
            self.ledger = None;
        }
        let Some(analysis) = analysis else { return };
        let history = Rc::new(History::new(trace, analysis));
        let stalls: Vec<_> = trace
            .segments
            .iter()
            .map(|segment| segment.stall)
            .filter(|stall| !stall.is_zero())
            .collect();
        if !self.seen.insert(hash((history.identity(), stalls))) {
            return;
        }
        self.record(&history, analysis.exact && !trace.edges.iter().any(|edge| edge.timed));
        let mut found = self.candidates(trace, analysis, &history);
        if let Some(ledger) = &mut self.ledger {
            ledger.required += found.iter().filter(|candidate| candidate.required).count();
        }
        // Of those that are optional, one of each kind is enough, and the first is the simplest.
        let (exhaustive, mut kinds) = (self.ledger.is_some(), FxHashSet::default());
        found.retain(|candidate| {
            let is_first = kinds.insert(candidate.kind.1);
            if exhaustive && candidate.required {
                true
            } else {
                is_first || self.random.u8(..) < 16
            }
        });
        self.random.shuffle(&mut found);
        found.sort_by_cached_key(|candidate| self.cost(candidate));
        for (rank, candidate) in found.into_iter().enumerate() {
            if exhaustive && candidate.required
                || rank < NEW_CANDIDATES
                || !self.tries.contains_key(&candidate.kind.0)
            {
                self.enqueue(candidate);
            }
        }
        if !exhaustive {
            self.forget();
        }
    }

    fn claim(&self) -> Claim {
        let exhausted = self.started
            && !self.is_pending
            && self.ledger.as_ref().is_some_and(|ledger| ledger.required == 0);
        if exhausted { Claim::Everything } else { Claim::Nothing }
    }
}
