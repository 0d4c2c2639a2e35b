//! Reverses the races of the executions seen so far, the least tried kinds first.
//!
//! This is partial-order reduction without a depth-first order. From any execution, reversing
//! adjacent races one at a time leads to any other, so when none is left every order of conflicting
//! steps has been run. A reversal that some execution already contains is skipped. Because the
//! order of work is free, it can be the order most likely to find a bug. Any other choice is
//! treated alike: the step that made it is held, and taken again with another alternative.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::alternatives::{MOST_ALTERNATIVES, within_bounds};
use super::candidate::{Candidate, candidates, waits_at};
use super::history::{History, hash};
use super::priorities::Priorities;
use super::strategy::gap;
use super::{Claim, Profile, Shard, Strategy};
use crate::analysis::Analysis;
use crate::schedule::{
    Choice, ChoicePlan, Follow, Grant, Readiness, Scheduler, ThreadId, Trace, Until, View,
};

/// Past these the space is taken to be inexhaustible, and only the most promising work is kept.
const MOST_HISTORY_BYTES: usize = 24 << 20;
const MOST_CANDIDATES: usize = 100_000;
/// In an inexhaustible space: how many candidates are kept in all, and taken from one execution.
const KEPT_CANDIDATES: usize = 4_000;
const NEW_CANDIDATES: usize = 24;
/// How many reversals it counts as to make a thread wait for a lock.
const LOCK_GENERATIONS: u32 = 8;
/// Puts the races of the first execution that other shards start from behind all other work.
const FOREIGN_COST: u32 = 1 << 24;
/// For this many executions, a proof that may yet end takes only the short cuts of new kinds.
const SMALL_PROOF: u64 = 300;
const MOST_COUNTED_KINDS: usize = 1 << 19;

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
    /// The contexts that have raced, in order, unless new pairs get no preference.
    pairs: Option<FxHashSet<(u64, u64)>>,
    /// `None` once the space is known to be too large, or not to be captured by its traces.
    ledger: Option<Ledger>,
    started: bool,
    shard: Shard,
    random: fastrand::Rng,
    // The current execution.
    prefix: Follow,
    roles: Option<(ThreadId, ThreadId)>,
    stall: Duration,
    choices: Vec<Choice>,
    generation: u32,
    /// How many steps the prefix has, and the address of the step that is held after it.
    held: (usize, u64),
    priorities: Priorities,
    is_pending: bool,
    is_required: bool,
    runs: u64,
    is_beyond_proof: bool,
    /// Why the ledger was given up, if no trace says.
    gap: Option<&'static str>,
}

impl Reversal {
    /// A search whose ties are broken by `seed`.
    pub fn new(seed: u64, shard: Shard) -> Reversal {
        Reversal {
            queue: BinaryHeap::new(),
            tries: FxHashMap::default(),
            seen: FxHashSet::default(),
            pairs: Some(FxHashSet::default()),
            ledger: Some(Ledger::default()),
            started: false,
            shard,
            random: fastrand::Rng::with_seed(seed),
            prefix: Follow::default(),
            roles: None,
            stall: Duration::ZERO,
            choices: Vec::new(),
            generation: 0,
            held: Default::default(),
            priorities: Priorities::default(),
            is_pending: false,
            is_required: true,
            runs: 0,
            is_beyond_proof: false,
            gap: None,
        }
    }

    /// The same search, but with no preference for executions in which new code races.
    pub fn ignoring_new_pairs(self) -> Reversal {
        Reversal { pairs: None, ..self }
    }

    fn cost(&self, candidate: &Candidate) -> u32 {
        let tries = |kind| self.tries.get(&kind).copied().unwrap_or(0);
        let [pair, path] = candidate.kind.map(tries);
        let is_foreign = candidate.generation == 1 && !self.shard.owns(candidate.kind[0]);
        let tried = (2 * pair).saturating_add(16 * path).min(1 << 20) * (2 + candidate.handicap);
        tried
            + candidate.handicap
            + candidate.generation
            + if is_foreign { FOREIGN_COST } else { 0 }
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
        // Every history has the empty past of the first thread.
        let all = || ledger.with_past.get(&hash(0usize));
        let shortest = lists.min_by_key(|list| list.len()).or_else(all);
        let mut suspects = shortest.into_iter().flatten().rev();
        suspects.any(|index| {
            let history = &ledger.histories[*index as usize];
            history.continues(cut, &frontier, candidate.target)
                && candidate.choices.iter().all(|choice| history.makes(choice))
        })
    }

    fn give_up_proof(&mut self, gap: &'static str) {
        if self.ledger.take().is_some() {
            self.gap = Some(gap);
        }
    }

    /// Whether an execution has a write and a later access, in two threads, whose code has not met
    /// in that order before.
    fn meets_new_pair(&mut self, trace: &Trace, analysis: &Analysis) -> bool {
        let Some(pairs) = &mut self.pairs else { return false };
        let known = pairs.len();
        let context = |step: &u32| trace.steps[*step as usize].context();
        let races = analysis.races.iter().filter(|race| race.required);
        pairs.extend(races.map(|race| (context(&race.first), context(&race.second))));
        pairs.len() > known
    }

    fn record(&mut self, history: &Rc<History>) {
        let is_full = |ledger: &Ledger| ledger.bytes > MOST_HISTORY_BYTES;
        if self.ledger.as_ref().is_some_and(is_full) || self.queue.len() > MOST_CANDIDATES {
            self.give_up_proof(gap::TOO_MANY);
        }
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
        } else if self.ledger.is_some() && view.of(view.last) == Readiness::Runnable {
            // A switch at a wake-up would split an operation that a proof takes as one.
            view.last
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
            let cut = candidate.history.cut_before(candidate.held, candidate.required);
            self.choices.clear();
            self.choices.extend(candidate.history.choices_in(&cut));
            self.choices.extend(&candidate.choices);
            let is_in_proof = !candidate.is_futile && within_bounds(&self.choices);
            self.is_beyond_proof = self.ledger.is_some() && !is_in_proof;
            let is_short_cut =
                self.ledger.is_some() && !candidate.required && self.runs < SMALL_PROOF;
            let is_new = !self.tries.contains_key(&candidate.kind[0]);
            let is_worthwhile = match () {
                () if self.is_beyond_proof => {
                    is_new && (candidate.is_futile || candidate.choices.len() > 1)
                }
                () => is_new || !is_short_cut,
            };
            if !is_worthwhile || self.is_covered(&candidate, &cut) {
                continue;
            }
            for kind in candidate.kind {
                *self.tries.entry(kind).or_default() += 1;
            }
            self.held = (cut.iter().map(|steps| *steps as usize).sum(), candidate.address);
            self.prefix = Follow::new(candidate.history.prefix(&cut));
            (self.roles, self.stall) =
                (Some((candidate.held.thread, candidate.target)), candidate.stall);
            (self.generation, self.priorities) = (candidate.generation, Priorities::default());
            (self.is_required, self.runs) = (candidate.required, self.runs + 1);
            return true;
        }
        self.is_pending = false;
        false
    }

    fn choices(&self) -> ChoicePlan {
        ChoicePlan { fixed: self.choices.clone(), ..ChoicePlan::default() }
    }

    fn learn(&mut self, trace: &Trace, analysis: Option<&Analysis>) {
        let was_planned = std::mem::take(&mut self.is_pending);
        if was_planned && self.is_beyond_proof {
            return;
        }
        let Some(analysis) = analysis else {
            self.ledger.take_if(|_| was_planned);
            return;
        };
        self.ledger.take_if(|_| analysis.gaps.iter().any(|gap| gap.hides_schedules()));
        if was_planned && self.is_required && self.prefix.divergence.is_some() {
            self.give_up_proof(gap::DIVERGED);
        }
        if trace.choice_points.iter().any(|point| point.alternatives > MOST_ALTERNATIVES) {
            self.give_up_proof(gap::WIDE_CHOICE);
        }
        let (start, address) = self.held;
        // Locks are mostly right, and their slow paths have endless races of their own.
        if was_planned
            && address != 0
            && waits_at(trace.steps.get(start..).unwrap_or_default(), address)
        {
            self.generation += LOCK_GENERATIONS;
        }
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
        self.record(&history);
        // What reaches something new is built on as if it were the first execution.
        if self.meets_new_pair(trace, analysis) {
            self.generation = self.generation.min(1);
        }
        let mut found = candidates(trace, analysis, &history, self.generation + 1);
        if let Some(ledger) = &mut self.ledger {
            ledger.required += found.iter().filter(|candidate| candidate.required).count();
        }
        // Of those that are optional, one of each kind is enough, and the first is the simplest.
        let (exhaustive, mut kinds) = (self.ledger.is_some(), FxHashSet::default());
        let is_first_execution = self.seen.len() == 1;
        let is_kept = |candidate: &Candidate| {
            exhaustive && candidate.required || is_first_execution && !candidate.choices.is_empty()
        };
        found.retain(|candidate| {
            let is_first = kinds.insert(candidate.kind[1]);
            if is_kept(candidate) { true } else { is_first || self.random.u8(..) < 16 }
        });
        self.random.shuffle(&mut found);
        found.sort_by_cached_key(|candidate| self.cost(candidate));
        for (rank, candidate) in found.into_iter().enumerate() {
            if is_kept(&candidate)
                || rank < NEW_CANDIDATES
                || !self.tries.contains_key(&candidate.kind[0])
            {
                self.enqueue(candidate);
            }
        }
        if !exhaustive {
            self.forget();
        }
    }

    fn may_exhaust(&self) -> bool {
        self.ledger.is_some()
    }

    fn gap(&self) -> Option<&'static str> {
        self.gap
    }

    fn claim(&self) -> Claim {
        let exhausted = self.started
            && !self.is_pending
            && self.ledger.as_ref().is_some_and(|ledger| ledger.required == 0);
        if exhausted { Claim::Everything } else { Claim::Nothing }
    }
}
