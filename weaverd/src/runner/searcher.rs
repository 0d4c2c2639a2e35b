//! One worker of a search: a subject, a strategy, and what their executions teach.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;

use crate::analysis::Analysis;
use crate::engine::{Execution, Outcome, Result, Scheduled, Subject};
use crate::schedule::{
    ChoiceKind, ChoicePlan, Detail, Gap, Grant, Rules, Schedule, Scheduler, StepKind, Trace, View,
};
use crate::search::{Claim, Profile, Shard, Strategy, StrategyName, class_of};

/// A livelock whose state never repeats is one that has waited this many times longer than any
/// execution that finished, and at least this long.
const PATIENCE_FACTOR: u64 = 1000;
const LEAST_PATIENCE: u64 = 2_000_000;

/// How to search.
#[derive(Clone, Debug, Default)]
pub struct SearchOptions {
    /// Stop after this long.
    pub seconds: Option<f64>,
    /// Stop after this many executions. With neither limit, both have defaults.
    pub executions: Option<u64>,
    /// The seed of the strategies' choices.
    pub seed: u64,
    /// How many workers. By default, one for each core that no other weaverd is using.
    pub jobs: Option<usize>,
    /// Which strategy.
    pub strategy: StrategyName,
    /// Which part of the search is this machine's.
    pub shard: Shard,
    /// What is checked, and what may be varied.
    pub rules: Rules,
}

/// What a search has covered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    /// Whole executions, up to and including the first failure.
    pub executions: u64,
    /// The time from the start of the search to the end of the last of those.
    pub seconds: f64,
    /// The seconds that are left of the budget, if it has a time limit.
    pub seconds_left: Option<f64>,
    /// How many different orders of contended steps they had. Past 100,000 it is a lower bound.
    pub distinct: u64,
    /// The most threads that one had, leaving out a test harness's.
    pub threads: usize,
    /// Whether every order of conflicting steps was run.
    pub complete: bool,
    /// Every schedule with at most this many preemptions was run.
    pub bound: Option<usize>,
    /// Executions that ran too long to finish, or whose failure did not repeat.
    pub abandoned: u64,
    /// The reasons why it is not complete.
    pub gaps: BTreeSet<Gap>,
    /// The bounds within which it is complete, each as it follows `with`: `at most one stale load`.
    pub bounds: Vec<String>,
}

/// The result of a search.
#[derive(Debug)]
pub struct Searched {
    /// What it covered.
    pub coverage: Coverage,
    /// The first failure, as a replay of its schedule confirmed it.
    pub failure: Option<Execution>,
    /// What its executions observed.
    pub observations: BTreeSet<Vec<u8>>,
    /// What the first of them printed.
    pub output: Vec<u8>,
}

/// Repeats an execution's grants, this time counting every step.
struct Recount(std::vec::IntoIter<Option<Grant>>);

impl Scheduler for Recount {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.0.next()?.filter(|grant| view.of(grant.thread).is_possible())
    }

    fn detail(&self) -> Detail {
        Detail::Everything
    }
}

pub(super) struct Searcher<'a> {
    pub subject: &'a mut Subject,
    strategy: Box<dyn Strategy>,
    profile: Profile,

    /// The most that a finished execution has waited.
    most_waits: Option<u64>,
}

impl<'a> Searcher<'a> {
    /// The worker numbered `job` of this shard.
    pub fn new(subject: &'a mut Subject, options: &SearchOptions, job: usize) -> Searcher<'a> {
        let worker = u64::from(options.shard.index - 1) << 16 | job as u64;
        let seed = fastrand::Rng::with_seed(options.seed).u64(..)
            ^ fastrand::Rng::with_seed(!worker).u64(..);
        let strategy = options.strategy.build(seed, options.shard, job == 0);
        subject.set_rules(&options.rules);
        Searcher { subject, strategy, profile: Profile::default(), most_waits: None }
    }

    pub fn claim(&self) -> Claim {
        self.strategy.claim()
    }

    /// The kinds of choice point that its executions have passed.
    pub fn choice_kinds(&self) -> BTreeSet<ChoiceKind> {
        self.profile.choice_points.keys().copied().collect()
    }

    /// Runs the strategy's next execution, if it has one.
    pub fn next(&mut self) -> Result<Option<Execution>> {
        if !self.strategy.plan(&self.profile) {
            return Ok(None);
        }
        self.subject
            .set_patience(self.most_waits.map(|waits| LEAST_PATIENCE.max(PATIENCE_FACTOR * waits)));
        self.subject.set_choices(self.strategy.choices());
        let execution = self.subject.execute(&mut Scheduled(&mut *self.strategy))?;
        if execution.outcome == Outcome::Pass {
            self.most_waits = self.most_waits.max(Some(self.subject.machine.state.world.waits));
        }
        Ok(Some(execution))
    }

    /// Learns from an execution that did not fail, and returns a hash of its order.
    pub fn learn(&mut self, execution: &mut Execution) -> u64 {
        let trace = &mut execution.trace;
        trace.whole &= execution.outcome != Outcome::Abandoned;
        let is_detailed = !matches!(self.strategy.detail(), Detail::Contended(_));
        let analysis = is_detailed.then(|| Analysis::of(trace));
        if let Some(Analysis { contended, .. }) =
            analysis.as_ref().filter(|analysis| !analysis.contended.is_empty())
        {
            let machine = &mut self.subject.machine;
            contended.iter().for_each(|bytes| machine.mark(bytes.clone(), class_of(bytes.start)));
            for step in trace.steps.iter_mut().filter(|step| step.size > 0) {
                step.class = machine.class_at(step.address);
            }
        }
        self.profile.learn(trace);
        self.strategy.learn(trace, analysis.as_ref());
        order_of(trace)
    }

    /// The schedule of the execution that has just failed, in steps that any process counts alike.
    pub fn schedule_of(&mut self, failure: Execution) -> Result<Schedule> {
        let recorder = &mut self.subject.machine.recorder;
        if recorder.counts_everything {
            return Ok(failure.schedule);
        }
        let mut recount = Recount(std::mem::take(&mut recorder.grants).into_iter());
        let fixed = failure.schedule.choices;
        self.subject.set_choices(ChoicePlan { fixed, ..ChoicePlan::default() });
        Ok(self.subject.execute(&mut Scheduled(&mut recount))?.schedule)
    }
}

/// A hash of the order in which threads took their steps on each class of contended memory.
fn order_of(trace: &Trace) -> u64 {
    let mut classes: [(rustc_hash::FxHasher, u64); 128] =
        std::array::from_fn(|_| Default::default());
    for step in trace.steps.iter().filter(|step| step.class != 0 || step.kind == StepKind::Syscall)
    {
        let (writes, reads) = &mut classes[usize::from(step.class) % 128];
        if step.kind == StepKind::Read {
            *reads |= 1 << (step.thread.0 % 64);
        } else {
            (std::mem::take(reads), step.thread).hash(writes);
        }
    }
    let unusual = trace.choice_points.iter().filter(|point| point.taken.alternative != 0);
    let choices = unusual.fold(0, |sum, point| sum ^ FxBuildHasher.hash_one(point.taken));
    classes
        .iter()
        .fold(choices, |sum: u64, (writes, reads)| sum.rotate_left(7) ^ writes.finish() ^ reads)
}
