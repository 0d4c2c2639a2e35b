//! On small random programs, a search that says it is complete has seen exactly the outcomes that
//! brute force does.

mod model;
mod programs;
mod subject;

use std::collections::BTreeSet;

use programs::{Program, Theme, random_program};
use weaver::{Options, RunResult};

/// How many programs of each theme are searched. `REDUCTION_PROGRAMS` asks for more.
const PROGRAMS: usize = 8;

/// Programs that cannot deadlock and have several outcomes, each with those.
fn programs(theme: Theme, seed: u64) -> impl Iterator<Item = (Program, BTreeSet<String>)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let drawn = std::iter::repeat_with(move || random_program(theme, &mut random));
    let solved =
        drawn.filter_map(|program| model::all_outcomes(&program).map(|all| (program, all)));
    solved.filter(|(_, all)| all.len() > 1)
}

/// Searches a program, and checks what it saw against `all` of its outcomes.
fn search(program: &Program, all: &BTreeSet<String>, options: Options) -> (RunResult, bool) {
    let result = weaver::check(options.jobs(1), || subject::run(program));
    let seen: BTreeSet<String> = result.outcomes().iter().map(ToString::to_string).collect();
    assert!(seen.is_subset(all), "{program:?} gave {seen:?}, not {all:?}");
    assert!(!result.is_complete() || seen == *all, "{program:?} gave only {seen:?} of {all:?}");
    (result, seen == *all)
}

/// Searches a theme's programs, of which at least `percent` must end with a proof.
fn check(theme: Theme, percent: usize, options: Options) {
    let count =
        std::env::var("REDUCTION_PROGRAMS").map_or(PROGRAMS, |count| count.parse().unwrap());
    let mut unproven = Vec::new();
    for (program, all) in programs(theme, 1).take(count) {
        let (result, _) = search(&program, &all, options.clone().strategy("reversal"));
        unproven.extend((!result.is_complete()).then(|| format!("{program:?}: {result}")));
    }
    assert!(100 * (count - unproven.len()) >= percent * count, "{unproven:#?}");
}

macro_rules! themes {
    ($($name:ident: $theme:ident, $percent:literal;)*) => {$(
        #[test]
        fn $name() {
            check(Theme::$theme, $percent, Options::default().executions(600));
        }
    )*};
}

themes! {
    atomics_lose_no_outcome: Atomics, 100;
    mutexes_lose_no_outcome: Mutexes, 85;
    rwlocks_lose_no_outcome: RwLocks, 60;
    loops_lose_no_outcome: Loops, 85;
    condition_variables_and_parks_lose_no_outcome: Sleepers, 60;
    channels_lose_no_outcome: Channels, 85;
    reference_counts_lose_no_outcome: References, 100;
    calls_of_libc_lose_no_outcome: Libc, 60;
}

#[test]
fn signals_lose_no_outcome_or_are_a_gap() {
    check(Theme::Signals, 0, Options::default().executions(20));
}

#[test]
fn copies_that_can_tear_lose_no_outcome_or_are_a_gap() {
    check(Theme::Copies, 0, Options::default().executions(100).without(["races"]));
}

#[test]
fn a_search_that_is_cut_short_is_complete_only_if_it_saw_everything() {
    let strategies = ["auto", "reversal", "systematic", "pct"].into_iter().cycle();
    let mut cut_short = 0;
    for (((program, all), strategy), budget) in
        programs(Theme::Atomics, 2).zip(strategies).zip((1..8).chain(1..8))
    {
        let options = Options::default().executions(budget).strategy(strategy);
        cut_short += usize::from(!search(&program, &all, options).1);
    }
    assert!(cut_short >= 5, "the budgets are too generous to test anything");
}

#[test]
fn rising_bounds_lose_no_outcome() {
    let is_tiny = |(program, _): &(Program, _)| program.len() == 2;
    for (mut program, _) in programs(Theme::Atomics, 3).filter(is_tiny).take(4) {
        program.iter_mut().for_each(|ops| ops.truncate(2));
        let all = model::all_outcomes(&program).unwrap();
        let options = Options::default().executions(3_000).strategy("systematic");
        let (result, _) = search(&program, &all, options);
        assert!(result.is_complete(), "{program:?}: {result}");
    }
}
