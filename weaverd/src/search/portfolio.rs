//! The strategies by name, and the default mix of them.

use std::fmt;
use std::str::FromStr;

use super::bounded::Bounded;
use super::draws::WithChoices;
use super::pct::Pct;
use super::reversal::Reversal;
use super::walk::Walk;
use super::{Claim, Profile, Strategy};
use crate::analysis::Analysis;
use crate::schedule::{ChoicePlan, Detail, Grant, Scheduler, Trace, View};

/// How many executions reversal has to itself. Most bugs and most small tests end within them.
const HEAD_START: u64 = 24;

/// A strategy that users can ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StrategyName {
    /// Reversal first, and then in turn with PCT and the random walk.
    #[default]
    Auto,
    /// Race reversal alone.
    Reversal,
    /// Every schedule, with a rising bound on preemptions.
    Systematic,
    /// PCT, until the budget ends.
    Pct,
    /// A random walk, until the budget ends.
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
        match self {
            StrategyName::Reversal => Box::new(Reversal::new(seed, shard)),
            StrategyName::Systematic => Box::new(Bounded::new(shard)),
            StrategyName::Pct => Box::new(WithChoices::new(Pct::new(seed), seed)),
            StrategyName::Random => Box::new(WithChoices::new(Walk::new(seed), seed)),
            StrategyName::Auto => Box::new(Portfolio {
                reversal: Reversal::new(seed, shard),
                pct: WithChoices::new(Pct::new(!seed), !seed),
                walk: WithChoices::new(Walk::new(seed.rotate_left(32) ^ 1), seed),
                turn: Turn::Reversal,
                executions: 0,
                leading,
            }),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Reversal,
    Pct,
    Walk,
}

struct Portfolio {
    reversal: Reversal,
    pct: WithChoices<Pct>,
    walk: WithChoices<Walk>,
    turn: Turn,
    executions: u64,
    leading: bool,
}

impl Portfolio {
    fn current(&mut self) -> &mut dyn Strategy {
        match self.turn {
            Turn::Reversal => &mut self.reversal,
            Turn::Pct => &mut self.pct,
            Turn::Walk => &mut self.walk,
        }
    }
}

impl Scheduler for Portfolio {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        self.current().choose(view)
    }

    fn detail(&self) -> Detail {
        match self.turn {
            Turn::Reversal => self.reversal.detail(),
            Turn::Pct => self.pct.detail(),
            Turn::Walk => self.walk.detail(),
        }
    }
}

impl Strategy for Portfolio {
    fn plan(&mut self, profile: &Profile) -> bool {
        use Turn::*;
        let turns: &[Turn] = match (self.leading, self.reversal.may_exhaust()) {
            (false, true) => &[Pct, Pct, Walk],
            (true, _) if self.executions < HEAD_START => &[Reversal],
            (true, true) => &[Reversal, Reversal, Pct, Reversal, Reversal, Walk],
            (_, false) => &[Reversal, Pct, Reversal, Walk],
        };
        self.turn = turns[self.executions as usize % turns.len()];
        self.executions += 1;
        if self.claim() == Claim::Everything {
            return false;
        }
        if !self.current().plan(profile) {
            self.turn = Pct;
            return self.claim() != Claim::Everything && self.pct.plan(profile);
        }
        true
    }

    fn choices(&self) -> ChoicePlan {
        match self.turn {
            Turn::Reversal => self.reversal.choices(),
            Turn::Pct => self.pct.choices(),
            Turn::Walk => self.walk.choices(),
        }
    }

    fn learn(&mut self, trace: &Trace, analysis: Option<&Analysis>) {
        // What a random execution reached is a place to reverse races from, too.
        if self.turn == Turn::Reversal
            || analysis.is_some() && !(self.leading && self.reversal.may_exhaust())
        {
            self.reversal.learn(trace, analysis);
        }
    }

    fn claim(&self) -> Claim {
        if self.leading { self.reversal.claim() } else { Claim::Nothing }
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
