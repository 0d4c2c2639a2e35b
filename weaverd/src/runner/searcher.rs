//! One worker of a search: a subject, a strategy, and what their executions teach.

use std::hash::{BuildHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

use super::SearchOptions;
use super::recognition::Recogniser;
use super::seeds::{Seeds, choice_of};
use super::spins::Spins;
use super::surveying::survey;
use super::verdict::Ending;
use crate::analysis::{Analysis, Knowledge, Sharing, class_of};
use crate::engine::{Execution, Outcome, Result, Scheduled, Subject};
use crate::schedule::{
    Check, ChoiceKind, ChoicePlan, Detail, Grant, Schedule, Scheduler, StepKind, ThreadId, Trace,
    View,
};
use crate::search::{Claim, Holds, Profile, Strategy, StrategyName, bounds_in_words};
use crate::tasks::Endings;

/// A livelock whose state never repeats is one that has waited this many times longer than any
/// execution that finished, and at least this long.
const PATIENCE_FACTOR: u64 = 1000;
const LEAST_PATIENCE: u64 = 2_000_000;
/// Executions of up to this many steps are analysed whole, once a survey has shown their length.
const MOST_ANALYSED_STEPS: u64 = 1_500_000;

/// Repeats an execution's grants, and logs its steps in this detail.
struct Repeat(std::vec::IntoIter<Option<Grant>>, Detail);

impl Scheduler for Repeat {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.0.next()?.filter(|grant| view.of(grant.thread).is_possible())
    }

    fn detail(&self) -> Detail {
        self.1
    }
}

/// A scheduler whose executions are logged whole where they would have been cut short.
struct Unabridged<'a>(&'a mut dyn Scheduler);

impl Scheduler for Unabridged<'_> {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.0.choose(view)
    }

    fn detail(&self) -> Detail {
        Some(self.0.detail()).filter(|it| *it != Detail::Affordable).unwrap_or(Detail::Everything)
    }
}

/// How long the program's executions are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Length {
    /// The first one fitted in a trace.
    Short,
    /// It did not, and a survey is due.
    Unknown,
    /// They fit in the longest trace.
    Medium,
    /// Only their starts can be analysed.
    Long,
}

/// What can plan an execution.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Strategy,
    Holds,
    Sweeper,
}

pub(super) struct Searcher<'a> {
    pub subject: &'a mut Subject,
    options: &'a SearchOptions,
    job: usize,
    strategy: Box<dyn Strategy>,
    /// Who planned the latest execution.
    turn: Turn,
    /// Whether the strategy has run out of plans.
    is_finished: bool,
    /// Why it could not exhaust the schedules of an earlier seed.
    earlier_gap: Option<&'static str>,
    holds: Option<Holds>,
    seeds: Seeds,
    /// Draws the schedules of a sweep of seeds.
    sweeper: Box<dyn Strategy>,
    length: Length,
    profile: Profile,
    knowledge: Knowledge,
    /// Whether locks and their kin are recognised, and taken as single operations.
    is_reducing: bool,
    recogniser: Recogniser,
    spins: Spins,
    /// The most that a finished execution has waited.
    most_waits: Option<u64>,
    endings: Endings,
}

fn new_strategy(options: &SearchOptions, job: usize) -> Box<dyn Strategy> {
    let worker = u64::from(options.shard.index - 1) << 16 | job as u64;
    let [seed, worker] = [options.seed, !worker].map(|seed| fastrand::Rng::with_seed(seed).u64(..));
    options.strategy.build(seed ^ worker, options.shard, job == 0)
}

impl<'a> Searcher<'a> {
    /// The worker numbered `job` of this shard.
    pub fn new(subject: &'a mut Subject, options: &'a SearchOptions, job: usize) -> Searcher<'a> {
        subject.set_rules(&options.rules);
        let knowledge = Knowledge {
            has_harness: subject.machine().is_harness(ThreadId(0)),
            has_weak_memory: options.rules.has(Check::WeakMemory),
            ..Knowledge::default()
        };
        Searcher {
            subject,
            options,
            job,
            strategy: new_strategy(options, job),
            turn: Turn::Strategy,
            is_finished: false,
            earlier_gap: None,
            holds: None,
            seeds: Seeds::new((options.shard.index - 1).wrapping_mul(16).wrapping_add(job as u32)),
            sweeper: StrategyName::Pct.build(options.seed ^ job as u64, options.shard, false),
            length: Length::Short,
            profile: Profile::default(),
            knowledge,
            is_reducing: matches!(options.strategy, StrategyName::Auto | StrategyName::Reversal),
            recogniser: Recogniser::default(),
            spins: Spins::default(),
            most_waits: None,
            endings: Endings::default(),
        }
    }

    pub fn claim(&self) -> Claim {
        match self.strategy.claim() {
            Claim::Everything if self.seeds.has_more() => Claim::Nothing,
            claim => claim,
        }
    }

    pub fn ending(&self) -> Ending {
        let mut bounds = bounds_in_words(&self.profile.choice_points.keys().copied().collect());
        bounds.extend(self.seeds.bound());
        let (claim, gap, is_finished) =
            (self.claim(), self.earlier_gap.or(self.strategy.gap()), self.is_finished);
        Ending { claim, gap, is_finished, interrupted: false, bounds }
    }

    /// Runs the next execution, if there is one.
    pub fn next(&mut self, time_left: Option<Duration>) -> Result<Option<Execution>> {
        self.subject.set_patience(self.patience());
        if self.length == Length::Unknown
            && let Some(failure) = self.survey(time_left)?
        {
            return Ok(Some(failure));
        }
        let Some(seed) = self.plan() else { return Ok(None) };
        let planner: &mut dyn Strategy = match (self.turn, &mut self.holds) {
            (Turn::Holds, Some(holds)) => holds,
            (Turn::Sweeper, _) => &mut *self.sweeper,
            _ => &mut *self.strategy,
        };
        let mut choices = planner.choices();
        choices.fixed.extend(choice_of(seed));
        self.subject.set_choices(choices);
        let (detail, began) = (planner.detail(), Instant::now());
        let execution = match self.length {
            Length::Medium => self.subject.execute(&mut Scheduled(&mut Unabridged(planner)))?,
            _ => self.subject.execute(&mut Scheduled(planner))?,
        };
        // Without a time limit, a search must not depend on the machine's speed.
        if time_left.is_some() {
            let set_up = self.subject.set_up_time * u32::from(self.turn == Turn::Sweeper);
            self.seeds.charge(set_up, began.elapsed());
        }
        let execution = self.confirm(execution, detail)?;
        if execution.outcome == Outcome::Pass {
            self.endings.learn(self.subject.machine.tasks());
            self.most_waits = self.most_waits.max(Some(self.subject.machine.state.world.waits));
        }
        Ok(Some(execution))
    }

    fn patience(&self) -> Option<u64> {
        self.most_waits.map(|waits| LEAST_PATIENCE.max(PATIENCE_FACTOR * waits))
    }

    /// Gives an execution that was left with only tickers longer to finish. If it still does not, the
    /// short one stands, since that is far cheaper to shrink and to replay.
    fn confirm(&mut self, execution: Execution, detail: Detail) -> Result<Execution> {
        let watch = &self.subject.machine.tasks().watch;
        let Some(longer) = self.endings.patience_to_confirm(watch) else { return Ok(execution) };
        let (grants, usual) = (self.subject.machine.recorder.grants.clone(), self.patience());
        let mut repeat = |patience| {
            self.subject.set_patience(patience);
            self.subject.execute(&mut Scheduled(&mut Repeat(grants.clone().into_iter(), detail)))
        };
        let longer = repeat(Some(longer))?;
        match longer.outcome {
            Outcome::Livelock | Outcome::Abandoned => repeat(usual),
            _ => Ok(longer),
        }
    }

    /// Plans the next execution and gives its seed, unless the search is over.
    fn plan(&mut self) -> Option<u32> {
        let was_strategy = std::mem::replace(&mut self.turn, Turn::Strategy) == Turn::Strategy;
        // Holds are the only way into the rest of a long execution, so they get every other turn.
        self.holds.take_if(|holds| was_strategy && !holds.plan(&self.profile));
        if was_strategy && self.holds.is_some() {
            self.turn = Turn::Holds;
            return Some(0);
        }
        if let Some(seed) = self.seeds.sweep().filter(|_| self.sweeper.plan(&self.profile)) {
            self.turn = Turn::Sweeper;
            return Some(seed);
        }
        while !self.strategy.plan(&self.profile) {
            self.is_finished = !self.seeds.has_more();
            if self.is_finished {
                return None;
            }
            self.earlier_gap = self.earlier_gap.or(self.strategy.gap());
            self.seeds.advance();
            self.strategy = new_strategy(self.options, self.job);
        }
        Some(self.seeds.current())
    }

    /// Looks at the whole of a long execution, and returns it if it fails.
    fn survey(&mut self, time_left: Option<Duration>) -> Result<Option<Execution>> {
        let (execution, findings) = survey(self.subject, time_left)?;
        self.length = Length::Long;
        if execution.outcome.is_failure() {
            return Ok(Some(execution));
        }
        if execution.outcome == Outcome::Pass && findings.steps <= MOST_ANALYSED_STEPS {
            (self.length, self.strategy) = (Length::Medium, new_strategy(self.options, self.job));
            return Ok(None);
        }
        for (bytes, class) in findings.contended {
            self.subject.machine.mark(bytes, class);
        }
        self.profile.surveyed_steps = Some(findings.contended_steps);
        if self.job == 0 && self.options.strategy == StrategyName::Auto {
            self.holds = Some(Holds::new(execution.schedule.segments, findings.rare));
        }
        Ok(None)
    }

    /// Learns from an execution that did not fail, adds to its gaps, and returns a hash of its order.
    pub fn learn(&mut self, execution: &mut Execution) -> Result<u64> {
        let has_finished = execution.outcome != Outcome::Abandoned;
        execution.trace.whole &= has_finished;
        if self.knowledge.has_harness {
            ignore_the_harness_clock(&mut execution.trace);
        }
        let is_drawing = self.subject.machine().has_drawn();
        self.seeds.is_varied |= is_drawing && self.options.rules.has(Check::RandomBytes);
        execution.trace.choice_points.retain(|point| point.taken.kind != ChoiceKind::RandomBytes);
        let is_detailed =
            self.turn == Turn::Strategy && !matches!(self.strategy.detail(), Detail::Contended(_));
        let analysis = is_detailed.then(|| self.analyse(execution)).transpose()?;
        let trace = &mut execution.trace;
        if let Some(analysis) = &analysis {
            self.mark_contended(trace, analysis);
            if self.length == Length::Short && has_finished && !trace.whole {
                self.length = Length::Unknown;
            }
            // Whether the length is a gap is not known before the survey.
            let gaps = analysis.gaps.iter().filter(|_| self.length != Length::Unknown);
            // Some deep bugs fall sooner without reduction. With no proof to lose, half the jobs drop it.
            if self.job % 2 == 1 && gaps.clone().any(|gap| gap.hides_schedules()) {
                self.is_reducing = false;
                self.knowledge.roles.clear();
            }
            trace.gaps.extend(gaps.map(|gap| gap.in_words().into()));
        }
        self.profile.learn(trace);
        match analysis.as_ref().and_then(|analysis| analysis.refutes) {
            Some(reduction) if self.strategy.may_exhaust() => {
                self.knowledge.refuted.insert(reduction);
                self.strategy = new_strategy(self.options, self.job);
            }
            refuted if self.turn == Turn::Strategy => {
                self.knowledge.refuted.extend(refuted);
                self.strategy.learn(trace, analysis.as_ref());
            }
            _ => {}
        }
        Ok(order_of(trace))
    }

    fn analyse(&mut self, execution: &Execution) -> Result<Analysis> {
        let (sharing, mut idle) = (Sharing::of(&execution.trace), Vec::new());
        if self.is_reducing && execution.trace.whole {
            self.recogniser.learn(self.subject, execution, &sharing, &mut self.knowledge)?;
            if self.strategy.may_exhaust() {
                idle =
                    self.spins.idle_rounds(self.subject, execution, &sharing, &self.knowledge)?;
            }
        }
        Ok(Analysis::of(sharing, &self.knowledge, &idle))
    }

    fn mark_contended(&mut self, trace: &mut Trace, analysis: &Analysis) {
        let machine = &mut self.subject.machine;
        for bytes in &analysis.contended {
            machine.mark(bytes.clone(), class_of(bytes.start));
        }
        if !analysis.contended.is_empty() {
            for step in trace.steps.iter_mut().filter(|step| step.size > 0) {
                step.class = machine.class_at(step.address);
            }
        }
    }

    /// The schedule of the execution that has just failed, in steps that any process counts alike.
    pub fn schedule_of(&mut self, failure: Execution) -> Result<Schedule> {
        let recorder = &mut self.subject.machine.recorder;
        if recorder.counts_everything {
            return Ok(failure.schedule);
        }
        let mut recount =
            Repeat(std::mem::take(&mut recorder.grants).into_iter(), Detail::Everything);
        let fixed = failure.schedule.choices;
        self.subject.set_choices(ChoicePlan { fixed, ..ChoicePlan::default() });
        Ok(self.subject.execute(&mut Scheduled(&mut recount))?.schedule)
    }
}

/// The test harness times the test only to say how long it took.
fn ignore_the_harness_clock(trace: &mut Trace) {
    let harness = trace.steps.iter_mut().filter(|step| step.thread == ThreadId(0));
    harness
        .filter(|step| step.kind == StepKind::Clock)
        .for_each(|step| step.kind = StepKind::Local);
    for edge in &mut trace.edges {
        edge.timed &= trace.steps.get(edge.to as usize).is_none_or(|to| to.thread != ThreadId(0));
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
