//! What a run of many tests prints and spends, and what it does with options and stored schedules.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use target_tests::support::{Ran, finish, plain_test, run_test, test_binary, weaverd};
use weaver::prelude::*;

mod mixed {
    use super::*;

    #[test]
    #[ignore = "a subject"]
    fn alone() {}

    #[test]
    #[ignore = "a subject"]
    fn endless_orders() {
        let count = AtomicU32::new(0);
        let add = || (0..30).for_each(|_| count.store(count.load(SeqCst) + 1, SeqCst));
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(add))));
    }

    #[test]
    #[ignore = "a subject that can fail"]
    fn sleeps_instead_of_waiting() {
        static DONE: AtomicU32 = AtomicU32::new(0);
        thread::spawn(|| DONE.store(1, SeqCst));
        thread::sleep(Duration::from_millis(10));
        assert_eq!(DONE.load(SeqCst), 1);
    }
}

fn run_mixed(options: &[&str], filter: &str) -> Ran {
    let tests = [&test_binary(), &format!("suites::mixed::{filter}"), "--ignored"];
    weaverd("run", &[&["--jobs=1"], options, &tests].concat())
}

#[test]
fn a_suite_is_quiet_and_groups_its_failures() {
    let ran = run_mixed(&["--explore", "--executions=30"], "");
    ran.assert_status(1)
        .assert_says("3 tests; 2 passed (1 searched, 1 one thread only); 1 failed\n")
        .assert_says("nobody promises:\n    suites::mixed::sleeps_instead_of_waiting: panic");
    assert!(!ran.output.contains("WARNING") && !ran.output.contains("::alone"), "{ran}");
}

#[test]
fn the_total_ends_a_search_whose_own_budget_would_not() {
    let ran = run_mixed(&["--explore", "--total=400ms", "--seconds=1000"], "endless");
    assert_eq!(ran.assert_verdict("pass").record()["reach"], "searched");
    run_mixed(&["--total", "soon"], "").assert_status(2).assert_says("such as 90s");
}

#[weaver::test(stall = 0, without = ["Races", "spurious"], faults = "none", executions = 30)]
fn a_stall_can_be_ruled_out_in_the_source() {
    let done = AtomicU32::new(0);
    thread::scope(|scope| {
        scope.spawn(|| done.store(1, SeqCst));
        thread::sleep(Duration::from_millis(10));
        assert_eq!(done.load(SeqCst), 1);
    });
}

#[test]
fn a_variable_wins_over_the_source() {
    let mut test = plain_test("suites::a_stall_can_be_ruled_out_in_the_source");
    finish(test.env("WEAVER_STALL", " 20 MS")).assert_status(101).assert_says("It takes a stall");
}

#[test]
#[ignore = "a subject with a wrong option"]
fn misspelt() {
    check(Options::new().without("race"), || ()).assert_passed();
}

#[test]
fn a_wrong_option_names_the_right_ones() {
    let ran = run_test(&[], "suites::misspelt");
    ran.assert_status(2).assert_says("`without` option is wrong: `race` is not one of races, ");
    let ran = run_test(&["--suppressions=absent.txt"], "client::single_threaded");
    ran.assert_status(2).assert_says("cannot read the suppressions");
}

#[test]
#[ignore = "a subject that ends at once"]
fn directed() {
    direct(|| ());
}

#[test]
fn a_directed_pass_is_no_proof() {
    assert_eq!(
        run_test(&[], "suites::directed").assert_verdict("pass").record()["complete"],
        false
    );
}

#[test]
fn a_stored_schedule_is_never_passed_over_in_silence() {
    let found = run_mixed(&["--explore", "--save", "--regressions=saved.txt"], "sleeps");
    let file = found.folder.path().join("saved.txt");
    let saved = ["--regressions", file.to_str().unwrap()];
    run_mixed(&saved, "sleeps").assert_says("was not run: it needs");

    let mut test = plain_test("client::single_threaded");
    finish(test.env("WEAVER_REPLAY", found.token()))
        .assert_status(101)
        .assert_says("weaverd replay");
    let later = ::weaverd::replay::Token { search: 3, ..Default::default() };
    finish(test.env("WEAVER_REPLAY", later.to_string())).assert_says("WEAVER_REPLAY was not used");

    fs::write(&file, fs::read_to_string(&file).unwrap().replace("::sleeps_", "::dozes_")).unwrap();
    run_mixed(&saved, "alone").assert_status(0).assert_says("has no such test");
}
