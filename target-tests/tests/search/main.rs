//! What a search proves, how soon, and what it says when it proves nothing.

use std::sync::LazyLock;

use serde_json::Value;
use target_tests::program::Program;
use target_tests::support::{self, Ran};

fn rust(name: &str, flags: &[&str]) -> Program {
    let flags = [&["--edition=2021", "-Awarnings"], flags].concat();
    Program::build("rustc", &format!("search/{name}.rs"), &flags)
}

fn executions(ran: &Ran) -> u64 {
    ran.record()["executions"].as_u64().unwrap()
}

fn is_complete(ran: &Ran) -> bool {
    ran.assert_verdict("pass").record()["complete"] == true
}

#[track_caller]
fn assert_gap(ran: &Ran, words: &str) {
    let gaps = ran.record()["gaps"].as_array().unwrap().iter().filter_map(Value::as_str);
    assert!(gaps.clone().any(|gap| gap.contains(words)), "{:?}", gaps.collect::<Vec<_>>());
    assert!(!is_complete(ran));
}

#[test]
fn most_small_tests_end_with_a_proof() {
    let program = rust("small", &[]);
    let names = support::command(&program.path).output().unwrap().stdout;
    let names: Vec<&str> = std::str::from_utf8(&names).unwrap().lines().collect();
    assert_eq!(names.len(), 50);
    let exact =
        [("spawn_and_join", 1), ("mutex_three", 6), ("many_additions", 1), ("readers_only", 1)];
    let mut unproven = Vec::new();
    for name in names {
        let ran = program.explore(250, &[name]);
        unproven.extend((!is_complete(&ran)).then_some(name));
        if let Some((_, count)) = exact.iter().find(|(known, _)| *known == name) {
            assert_eq!(executions(&ran), *count, "{name}");
        }
    }
    assert!(unproven.len() <= 6, "{unproven:?}");
}

#[test]
fn reduction_hides_no_bug() {
    let program = rust("bugs", &[]);
    for (name, verdict) in [
        ("counted-wait", "panic"),
        ("reader-behind-a-waiting-writer", "deadlock"),
        ("failed-try-lock", "panic"),
        ("last-reference", "panic"),
        ("between-two-sends", "panic"),
        ("order-of-additions", "panic"),
        ("late-race", "panic"),
        ("rare-path", "panic"),
        ("hash-order-in-a-thread", "panic"),
        ("hash-order-before-the-spawn", "panic"),
        ("hash-order-ends-the-set-up", "panic"),
    ] {
        let budget = if name == "rare-path" { 8 } else { 500 };
        let ran = program.explore(budget, &[name]);
        assert_eq!(ran.record()["verdict"], verdict, "{name}");
        if name.starts_with("hash-order") {
            support::replay(ran.token(), &[&program.path, name]).assert_verdict(verdict);
            let unvaried = support::explore(&["--without", "random-bytes"], &[&program.path, name]);
            assert_eq!(executions(unvaried.assert_verdict("pass")), 1, "{name}");
        }
    }
}

#[test]
fn three_critical_sections_have_six_orders_and_other_passes_say_what_they_lack() {
    let program = Program::c("search/sections");
    let ran = program.explore(100, &[]);
    assert!(is_complete(&ran));
    assert_eq!(executions(&ran), 6);

    let with = |options: &[&str]| {
        support::explore(&[options, &["--executions", "3"]].concat(), &[&program.path])
    };
    assert_gap(&with(&[]), "the budget ended first");
    assert_gap(&with(&["--strategy", "pct"]), "only samples");
    assert_gap(&with(&["--strategy", "systematic", "--shard", "1/2"]), "other shards");
    assert_gap(&program.explore(60, &["counts its tries"]), "the budget ended first");
}

#[test]
#[ignore = "a subject"]
fn spawns_and_joins() {
    assert_eq!(std::thread::spawn(|| 7).join().unwrap(), 7);
}

#[test]
fn the_harness_costs_a_proof_nothing() {
    let ran = support::run_test(&["--explore"], "spawns_and_joins");
    assert!(is_complete(&ran), "{}", ran.record());
    assert_eq!(executions(&ran), 1);
}

#[test]
#[ignore = "a subject"]
fn hashes() {
    static SET: LazyLock<std::collections::HashSet<u8>> = LazyLock::new(|| [1, 2].into());
    assert!(SET.contains(&1));
    spawns_and_joins();
}

#[test]
fn a_proof_covers_a_hundred_seeds_and_says_so() {
    let ran = support::run_test(&["--explore", "--jobs", "1", "--executions", "200"], "hashes");
    assert!(is_complete(ran.assert_says("100 seeds of random bytes")));
    assert_eq!(executions(&ran), 100);
    let ran = support::run_test(&["--explore", "--jobs", "1", "--executions", "99"], "hashes");
    assert_gap(&ran, "the budget ended first");
}

#[test]
#[ignore = "a subject"]
fn reads_the_clock() {
    std::thread::spawn(std::time::Instant::now).join().unwrap();
}

#[test]
fn every_strategy_admits_the_clock() {
    for strategy in ["auto", "reversal", "systematic"] {
        let options = ["--explore", "--executions", "20", "--strategy", strategy];
        assert_gap(&support::run_test(&options, "reads_the_clock"), "reads the clock");
    }
}
