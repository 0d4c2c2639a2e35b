//! The strategies by name, and the default mix of them.

use std::fmt;
use std::str::FromStr;

use super::bounded::Bounded;
use super::draws::WithChoices;
use super::pct::Pct;
use super::reversal::Reversal;
use super::task_orders::TaskOrders;
use super::uniform::Uniform;
use super::walk::Walk;
use super::{Claim, Profile, Strategy};
use crate::analysis::Analysis;
use crate::schedule::{ChoicePlan, Detail, Grant, Scheduler, Trace, View};

/// How many executions reversal has to itself. Most bugs and most small tests end within them.
const HEAD_START: u64 = 24;
/// For this many of the others' executions, task orders get one each. Then they get one for four.
const EVEN_SHARE: u64 = 64;

/// A strategy that users can ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StrategyName {
    /// Reversal first, and then in turn with PCT and the random walks.
    #[default]
    Auto,
    /// Race reversal alone.
    Reversal,
    /// Every schedule, with a rising bound on preemptions.
    Systematic,
    /// PCT, until the budget ends.
    Pct,
    /// Random walks, until the budget ends.
    Random,
}

const NAMES: [(&str, StrategyName); 5] = [
    ("auto", StrategyName::Auto),
    ("reversal", StrategyName::Reversal),
    ("systematic", StrategyName::Systematic),
    ("pct", StrategyName::Pct),
    ("random", StrategyName::Random),
];

impl FromStr for StrategyName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let names = || NAMES.map(|(name, _)| name).join(", ");
        known
            .map(|(_, strategy)| *strategy)
            .ok_or_else(|| format!("there is no strategy {text:?}; choose one of {}", names()))
    }
}

impl fmt::Display for StrategyName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(
            NAMES.iter().find(|(_, strategy)| strategy == self).map_or("", |(name, _)| name),
        )
    }
}

impl StrategyName {
    /// Whether more than one job can work on it.
    pub fn is_parallel(self) -> bool {
        !matches!(self, StrategyName::Reversal | StrategyName::Systematic)
    }

    /// The strategy for one of a shard's jobs. Only the `leading` job tries to exhaust the space,
    /// since the others would repeat its work; they draw schedules of their own.
    pub fn build(self, seed: u64, shard: Shard, leading: bool) -> Box<dyn Strategy> {
        let other = seed.rotate_left(32) ^ 1;
        let pct = |seed| Box::new(WithChoices::new(Pct::new(seed), seed)) as Box<dyn Strategy>;
        let mut samplers: Vec<Box<dyn Strategy>> = vec![
            Box::new(WithChoices::new(Walk::new(other), other)),
            Box::new(WithChoices::new(Uniform::new(!other), !other)),
        ];
        let reversal = match self {
            StrategyName::Reversal => return Box::new(Reversal::new(seed, shard)),
            StrategyName::Systematic => return Box::new(Bounded::new(shard)),
            StrategyName::Pct => return pct(seed),
            StrategyName::Random => None,
            StrategyName::Auto => {
                samplers.insert(0, pct(!seed));
                let reversal = Reversal::new(seed, shard);
                Some(if leading { reversal } else { reversal.ignoring_new_pairs() })
            }
        };
        let task_orders = (leading && reversal.is_some()).then(|| TaskOrders::new(seed));
        Box::new(Portfolio {
            reversal,
            samplers,
            task_orders,
            varies_tasks: false,
            turn: None,
            executions: 0,
            samples: 0,
            leading,
        })
    }
}

/// Strategies that take turns.
struct Portfolio {
    reversal: Option<Reversal>,
    samplers: Vec<Box<dyn Strategy>>,
    task_orders: Option<TaskOrders>,
    /// Whether it is the turn of `task_orders`, whatever `turn` says.
    varies_tasks: bool,
    /// The sampler whose turn it is, if it is not reversal's.
    turn: Option<usize>,
    executions: u64,
    samples: usize,
    leading: bool,
}

impl Portfolio {
    fn current(&self) -> &dyn Strategy {
        if let Some(task_orders) = self.task_orders.as_ref().filter(|_| self.varies_tasks) {
            return task_orders;
        }
        match (self.turn, &self.reversal) {
            (None, Some(reversal)) => reversal,
            (turn, _) => &*self.samplers[turn.unwrap_or(0)],
        }
    }

    /// Reversal, if it is this job's to exhaust the space with.
    fn prover(&self) -> Option<&Reversal> {
        self.reversal.as_ref().filter(|_| self.leading)
    }
}

impl Scheduler for Portfolio {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        match self.turn {
            _ if self.varies_tasks => self.task_orders.as_mut()?.choose(view),
            Some(turn) => self.samplers[turn].choose(view),
            None => self.reversal.as_mut()?.choose(view),
        }
    }

    fn detail(&self) -> Detail {
        self.current().detail()
    }
}

impl Strategy for Portfolio {
    fn plan(&mut self, profile: &Profile) -> bool {
        let is_due = self.executions < EVEN_SHARE || self.executions.is_multiple_of(4);
        self.varies_tasks = is_due
            && !self.varies_tasks
            && self.task_orders.as_mut().is_some_and(|task_orders| task_orders.plan(profile));
        if self.varies_tasks {
            return true;
        }
        self.executions += 1;
        if let Some(reversal) = &mut self.reversal {
            let is_its_turn = match (self.leading, reversal.may_exhaust()) {
                (false, true) => false,
                (true, _) if self.executions <= HEAD_START => true,
                (true, true) => !self.executions.is_multiple_of(3),
                (_, false) => self.executions % 2 == 1,
            };
            if is_its_turn && reversal.plan(profile) {
                self.turn = None;
                return true;
            }
        }
        let turn = *self.turn.insert(self.samples % self.samplers.len());
        self.samples += 1;
        self.claim() != Claim::Everything && self.samplers[turn].plan(profile)
    }

    fn choices(&self) -> ChoicePlan {
        self.current().choices()
    }

    fn learn(&mut self, trace: &Trace, analysis: Option<&Analysis>) {
        // The first execution is the usual one.
        let is_of_tasks = self.varies_tasks || self.executions == 1;
        if let Some(task_orders) = self.task_orders.as_mut().filter(|_| is_of_tasks) {
            task_orders.learn(trace, analysis);
        }
        if self.varies_tasks {
            return;
        }
        // What a random execution reached is a place to reverse races from, too.
        let is_wanted = self.turn.is_none() || analysis.is_some() && !self.may_exhaust();
        if let Some(reversal) = self.reversal.as_mut().filter(|_| is_wanted) {
            reversal.learn(trace, analysis);
        }
    }

    fn may_exhaust(&self) -> bool {
        self.prover().is_some_and(Strategy::may_exhaust)
    }

    fn gap(&self) -> Option<&'static str> {
        self.prover().map_or_else(|| self.samplers[0].gap(), Strategy::gap)
    }

    fn claim(&self) -> Claim {
        self.prover().map_or(Claim::Nothing, Strategy::claim)
    }
}

/// One of several machines that share a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which, from 1.
    pub index: u32,
    /// Of how many.
    pub count: u32,
}

impl Shard {
    /// Whether the piece of work with this key is this shard's.
    pub(super) fn owns(self, key: u64) -> bool {
        key % u64::from(self.count) + 1 == u64::from(self.index)
    }
}

impl Default for Shard {
    fn default() -> Shard {
        Shard { index: 1, count: 1 }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(index, count): (&str, &str)| {
            Some(Shard { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text
            .split_once('/')
            .and_then(parse)
            .filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or_else(|| {
            format!("{text:?} is not a shard; write I/N with I from 1 to N, such as 2/4")
        })
    }
}
