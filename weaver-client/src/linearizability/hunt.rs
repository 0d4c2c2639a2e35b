//! Searches one scenario after another, and shrinks the first that fails.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::iter;
use std::panic::Location;

use super::Settings;
use super::execution::execute;
use super::generator::Generator;
use super::operations::Operations;
use super::reference::{Expected, is_hang};
use super::scenario::Scenario;
use crate::protocol::{
    FIRST_SAVED_TRIAL, Failure, SearchKind, SearchRequest, SearchResult, Stage, Trial,
};
use crate::session::{self, Mode};

const DEFAULT_SECONDS: f64 = 5.0;
/// A scenario's first budget, for each of its racing calls. Many short searches find more than a
/// few long ones; the budget grows when the scenarios run out.
const EXECUTIONS_PER_CALL: u64 = 25;
/// How much harder a simpler scenario is searched than the one that failed.
const SHRINK_EFFORT: u64 = 4;
/// The same for a scenario that the user wrote out.
const GIVEN_EFFORT: u64 = 64;
/// The same for suspensions, which take an execution for each write.
const SUSPEND_EFFORT: u64 = 16;
/// How often the reference must repeat its results before a failure is believed.
const REPEATS: usize = 4;
const NESTED: &str = "a linearizability check cannot run inside another search; put it in a plain \
                      `#[test]`, before any thread is spawned";

pub(super) fn hunt<T: Sync>(
    operations: &Operations<T>,
    settings: &Settings,
    caller: &Location,
) -> SearchResult {
    let (trials, spent, executions, seconds) = Default::default();
    let hunt = Hunt { operations, settings, caller, trials, spent, executions, seconds };
    // The controller seeds the hasher's keys, so `--seed` reaches the scenarios too.
    let seed = RandomState::new().hash_one(settings.options.seed);
    let (mut checked, mut stuck, mut most_calls) = (0, 0, 0);
    let mut effort = if settings.given.is_empty() { 1 } else { GIVEN_EFFORT };

    if let Some(failure) = hunt.check_saved() {
        return failure;
    }
    let complete = 'passes: loop {
        let generated = Generator::new(&operations.signatures, settings.limits, seed);
        let generated = generated.take_while(|_| settings.given.is_empty());
        let (mut complete, first_pass) = (true, checked == 0);
        for scenario in settings.given.iter().cloned().chain(generated) {
            match hunt.check(&scenario, Stage::Hunt, effort) {
                Some(failure) if failure.failure.is_some() => {
                    return hunt.shrink(scenario, failure, effort * SHRINK_EFFORT);
                }
                Some(pass) => {
                    complete &= pass.complete;
                    checked += u64::from(first_pass);
                    most_calls = most_calls.max(scenario.calls().count());
                }
                None => stuck += u64::from(first_pass),
            }
            if hunt.spent.get() >= 1.0 {
                break 'passes false;
            }
        }
        if complete {
            // Random draws may have missed a scenario, so only given ones are exhausted for sure.
            break !settings.given.is_empty();
        }
        effort = effort.saturating_mul(4);
    };
    if checked == 0 {
        session::cannot_run(if stuck > 0 {
            "every scenario can block for good even on one thread, so none was checked.\n\
             Add the operations that unblock the others."
        } else {
            "no two operations may run at once, so there is no scenario to check.\n\
             Tie them to different threads, or to none."
        });
    }

    let (executions, seconds) = (hunt.executions.get(), hunt.seconds.get());
    let mut report = format!(
        "linearizable in {checked} scenarios of up to {most_calls} calls, \
         over {executions} executions"
    );
    if stuck > 0 {
        report += &format!("; {stuck} more were left out as they can rightly block for good");
    }
    SearchResult { report, executions, seconds, complete, ..SearchResult::default() }
}

struct Hunt<'h, 'a, T> {
    operations: &'h Operations<'a, T>,
    settings: &'h Settings,
    caller: &'h Location<'h>,
    trials: Cell<u32>,
    /// The share of the budget that has been used.
    spent: Cell<f64>,
    executions: Cell<u64>,
    seconds: Cell<f64>,
}

impl<T: Sync> Hunt<'_, '_, T> {
    /// Searches the scenarios in the regression file, up to the first that fails.
    fn check_saved(&self) -> Option<SearchResult> {
        let request = SearchRequest { kind: SearchKind::Recall, ..SearchRequest::default() };
        let saved = session::search_race(&request, |_| panic!("{NESTED}")).saved;
        self.trials.set(FIRST_SAVED_TRIAL);
        let failure = saved.iter().find_map(|parts| {
            let scenario =
                Scenario::read(parts, &self.operations.signatures).unwrap_or_else(|| {
                    session::cannot_run(&format!(
                        "the saved scenario {parts:?} does not fit this check's operations.\n\
                     Delete it from the regression file, or mend the names of its calls."
                    ))
                });
            self.check(&scenario, Stage::Hunt, GIVEN_EFFORT).filter(|it| it.failure.is_some())
        });
        self.trials.set(0);
        self.spent.set(0.0);
        failure
    }

    /// Searches a scenario. `None` if it cannot be judged.
    fn check(&self, scenario: &Scenario, stage: Stage, effort: u64) -> Option<SearchResult> {
        let expected = self.expected(scenario);
        let orders = match &expected {
            Expected::Orders(orders) => Some(orders),
            Expected::Crash => None,
            Expected::Stuck => return None,
        };
        let search = |suspend| {
            let effort = effort.saturating_mul(if suspend { SUSPEND_EFFORT } else { 1 });
            let trial = Trial {
                number: self.trials.get(),
                stage,
                executions: effort
                    .saturating_mul(EXECUTIONS_PER_CALL * scenario.racing_calls() as u64)
                    .max(1),
                suspend,
                calls: self.operations.table(scenario, iter::empty()),
                scenario: scenario.spelled(&self.operations.signatures),
                source: self.operations.source(scenario),
                caller: self.caller.to_string(),
            };
            self.search(trial, &|| execute(self.operations, scenario, orders, suspend))
        };
        let mut result = search(false);
        let never_waits = orders.is_some_and(|orders| !orders.waits);
        if result.failure.is_none() && self.settings.non_blocking && never_waits {
            let suspended = search(true);
            result = SearchResult { complete: result.complete && suspended.complete, ..suspended };
        }
        match &result.failure {
            Some(verdict) if orders.is_none() && is_hang(verdict) => return None,
            Some(_) if (0..REPEATS).any(|_| self.expected(scenario) != expected) => {
                session::cannot_run(&format!(
                    "these calls gave different results in two runs on one thread:\n{}\
                 Return values that depend only on the calls so far: no addresses, times or hash \
                 orders.",
                    self.operations.table(scenario, iter::empty())
                ))
            }
            _ => {}
        }
        Some(result)
    }

    fn shrink(
        &self,
        mut scenario: Scenario,
        mut failure: SearchResult,
        effort: u64,
    ) -> SearchResult {
        let still_fails = |simpler: Scenario| {
            let result = self.check(&simpler, Stage::Shrink, effort)?;
            result.failure.is_some().then_some((simpler, result))
        };
        let signatures = &self.operations.signatures;
        while self.settings.given.is_empty()
            && let Some(simpler) = (scenario.simplifications().into_iter())
                .filter(|simpler| simpler.respects_owners(signatures))
                .find_map(still_fails)
        {
            (scenario, failure) = simpler;
        }
        SearchResult { executions: self.executions.get(), seconds: self.seconds.get(), ..failure }
    }

    fn expected(&self, scenario: &Scenario) -> Expected {
        Expected::of(self.operations, scenario, &|body| {
            let (calls, scenario, source, caller) = Default::default();
            let trial = Trial {
                number: self.trials.get(),
                stage: Stage::Reference,
                executions: 1,
                suspend: false,
                calls,
                scenario,
                source,
                caller,
            };
            self.search(trial, &|| {
                // Spins and freed memory are noticed only from the start of a race.
                session::race(Mode::Searched, 0, &|_| ())?;
                body()
            })
        })
    }

    fn search(&self, trial: Trial, body: &dyn Fn() -> Result<(), Failure>) -> SearchResult {
        let mut options = self.settings.options.clone();
        if options.seconds.is_none() && options.executions.is_none() {
            options.seconds = Some(DEFAULT_SECONDS);
        }
        let hunting = trial.stage == Stage::Hunt;
        let request = SearchRequest { options, kind: SearchKind::Trial(trial) };
        let result = session::search_race(&request, |mode| {
            assert!(mode == Mode::Searched, "{NESTED}");
            body()
        });
        self.trials.set(self.trials.get() + 1);
        self.spent.set(self.spent.get() + result.spent);
        if hunting {
            self.executions.set(self.executions.get() + result.executions);
            self.seconds.set(self.seconds.get() + result.seconds);
        }
        result
    }
}
