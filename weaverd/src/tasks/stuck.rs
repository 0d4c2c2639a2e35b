//! Tells when only tickers are left, so that an execution will never finish.
//!
//! A ticker's state never repeats, since it holds the time, so the test is one of patience. A
//! *round* is a poll that had to wait for time to pass. Rounds count only while no new code runs
//! and no timer but a ticker's is pending.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Task, Tasks};

/// Code that has been polled more often than this may be a ticker.
const POLLS_OF_A_TICKER: u64 = 8;
/// A pause between polls that only a timer explains, in nanoseconds.
const LEAST_PERIOD: u64 = 500_000;
/// How many of a search's fruitless waits a round stands for. The limit is then ten times the
/// timeouts of any execution that has finished, and at least a thousand.
const WAITS_IN_A_ROUND: u64 = 2000;
/// How many rounds are searched step by step.
const SEARCHED_ROUNDS: u64 = 20;
/// The limits where no execution has finished.
const MOST_ROUNDS: u64 = 12_000;
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// How long nothing but tickers ran.
#[derive(Clone, Debug)]
pub struct Stuck {
    /// How often they did.
    pub rounds: u64,
    /// For how much virtual time.
    pub time: Duration,
    /// Whether other executions finished far sooner.
    pub others_finished: bool,
}

#[derive(Clone, Copy, Default)]
struct Stretch {
    start: u64,
    rounds: u64,
}

#[derive(Clone, Default)]
pub struct Watch {
    last_poll: u64,
    /// How often the tasks of each function have been polled.
    polls: FxHashMap<Option<u64>, u64>,
    /// Since new code last ran, and since anything was last seen to matter to the test.
    since_progress: Stretch,
    since_interest: Stretch,
    /// The functions polled since new code last ran.
    tickers: FxHashSet<Option<u64>>,
    pub verdict: Option<Stuck>,
}

/// Whether a task of each function has been seen to end, in the executions that finished.
#[derive(Default)]
pub struct Endings(FxHashMap<u64, bool>);

impl Endings {
    /// Learns from an execution that finished.
    pub fn learn(&mut self, tasks: &Tasks) {
        for (_, task) in tasks.all() {
            *self.0.entry(task.function).or_default() |= task.finished;
        }
    }

    /// The patience with which to run a stuck execution again before it is reported. That others
    /// finished sooner is enough only if they all left its tickers running.
    pub fn patience_to_confirm(&self, watch: &Watch) -> Option<u64> {
        let is_endless =
            |ticker: &Option<u64>| ticker.is_some_and(|it| self.0.get(&it) == Some(&false));
        let is_early = watch.verdict.as_ref()?.rounds <= MOST_ROUNDS;
        (is_early && !watch.tickers.iter().all(is_endless))
            .then_some(MOST_ROUNDS * WAITS_IN_A_ROUND)
    }
}

impl Watch {
    /// Notes that the program may yet finish by itself.
    pub fn note_progress(&mut self, now: u64) {
        self.since_progress = Stretch { start: now, rounds: 0 };
        self.tickers.clear();
        self.note_interest(now);
    }

    /// Notes a sign that the tickers are doing a long job: one is awaited or heard from, or a task
    /// starts or ends.
    pub fn note_interest(&mut self, now: u64) {
        self.since_interest = Stretch { start: now, rounds: 0 };
    }

    /// Notes a poll of `task`, or with `None` of the future in `block_on`. Says whether it had to
    /// wait for time to pass.
    pub fn note_poll(&mut self, task: Option<&Task>, now: u64, horizon: u64) -> bool {
        let has_waited = now - std::mem::replace(&mut self.last_poll, now) >= LEAST_PERIOD;
        let polls = self.polls.entry(task.map(|task| task.function)).or_default();
        *polls += 1;
        if *polls <= POLLS_OF_A_TICKER || now < horizon {
            self.note_progress(now);
            return has_waited;
        }
        self.tickers.insert(task.map(|task| task.function));
        self.since_progress.rounds += u64::from(has_waited);
        self.since_interest.rounds += u64::from(has_waited);
        if task.is_none_or(|task| task.polls <= POLLS_OF_A_TICKER) {
            self.note_interest(now);
        }
        has_waited
    }

    /// Whether tickers that nobody listens to have run for so long that their steps teach nothing.
    pub fn is_dull(&self) -> bool {
        self.since_interest.rounds > SEARCHED_ROUNDS
    }

    /// Whether patience has run out. `patience` is set once another execution has finished.
    pub fn has_run_out(&self, now: u64, patience: Option<u64>) -> Option<Stuck> {
        let stretch = if patience.is_some() { self.since_progress } else { self.since_interest };
        let (rounds, time) = (stretch.rounds, Duration::from_nanos(now - stretch.start));
        let is_over = match patience {
            Some(patience) => rounds > patience / WAITS_IN_A_ROUND,
            None => rounds > MOST_ROUNDS && time > LONGEST_WAIT,
        };
        is_over.then_some(Stuck { rounds, time, others_finished: patience.is_some() })
    }
}
