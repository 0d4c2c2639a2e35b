//! Failures that are easy to tell wrongly.

use target_tests::program::Program;
use target_tests::support::{explore, replay};

use super::{assert_phrase, search, unwrapped};

#[test]
fn what_unwinding_does_is_not_the_cause() {
    let ran = search("empty-pool", &[]);
    let record = ran.assert_verdict("panic").record();
    assert!(record["message"].as_str().unwrap().ends_with("the pool is empty"), "{ran}");
    assert!(record["cause"].as_str().unwrap().contains("locked `pool`"), "{ran}");
    assert!(!ran.output.contains("PANIC_COUNT"), "{ran}");
}

#[test]
fn the_first_panic_that_is_not_handled_leads() {
    let ran = search("no-answer", &[]);
    let lead: Vec<&str> = ran.assert_verdict("panic").output.lines().take(8).collect();
    let line_of = |text| lead.iter().position(|line| line.contains(text));
    assert!(line_of("not yet configured").is_some_and(|line| line <= 4), "{ran}");
    assert_eq!(line_of("this one is caught"), None, "{ran}");
    assert_phrase(&ran, "no answer came");
}

#[test]
fn a_lock_cycle_is_a_deadlock_with_the_right_holders_while_another_thread_runs() {
    let ran = search("heartbeat", &[]);
    ran.assert_verdict("deadlock");
    assert_phrase(&ran, "thread 2 waits for the lock `b`, held by thread 3");
    assert_phrase(&ran, "thread 3 waits for the lock `a`, held by thread 2");
}

#[test]
fn values_have_their_types() {
    let ran = search("typed", &[]);
    let trace = ran.assert_verdict("panic").record()["trace"].to_string();
    for text in ["Job.phase = Idle", "Idle → Running(..)", "usize::MAX → usize::MAX - 1"] {
        assert!(trace.contains(text), "{text} in {trace}");
    }
}

#[test]
fn a_system_call_is_named_with_its_file() {
    let ran = Program::c("reports/marker_file").explore(500, &[]);
    assert_phrase(ran.assert_verdict("exit"), "called `openat(marker)` at marker_file.c:");
    assert!(!unwrapped(&ran).contains("system call"), "{ran}");
}

#[test]
fn a_failure_after_millions_of_steps_has_both_of_its_places() {
    let ran = Program::c("reports/late_free").explore(1, &[]);
    ran.assert_verdict("use-after-free");
    for phrase in ["*block; }", "main freed it", "free(block);", "only its end is traced"] {
        assert_phrase(&ran, phrase);
    }
}

#[test]
fn a_token_leaves_out_the_hand_offs_before_its_preemption() {
    let program = Program::c("reports/late_race");
    let options = ["--jobs=1", "--executions=20000", "--without=races,weak-memory,spurious"];
    let found = explore(&options, &[&program.path]);
    assert!(found.assert_verdict("exit").token().len() < 200, "{found}");
    assert_eq!(
        replay(found.token(), &[&program.path]).assert_verdict("exit").token(),
        found.token()
    );
}

#[test]
fn a_choice_is_told_with_who_allows_it_and_needless_ones_are_shed() {
    let program = Program::c("reports/bare_wait");
    let found = program.explore(2000, &[]);
    assert_eq!(found.assert_verdict("exit").record()["needs"], serde_json::json!(["spurious"]));
    assert_phrase(&found, "It takes a spurious wake-up: at bare_wait.c:");
    let kinds = found.record()["trace"].as_array().unwrap().iter().map(|event| &event["kind"]);
    assert_eq!(kinds.filter(|kind| *kind == "choice").count(), 1, "{found}");
    replay(found.token(), &[&program.path]).assert_verdict("exit");
    explore(&["--without", " Spurious ", "--executions=50"], &[&program.path])
        .assert_verdict("pass");
}

#[test]
fn a_pass_lists_the_lines_that_conflict() {
    let program = Program::c("reports/bare_wait");
    let options = ["--without=spurious", "--executions=200", "--html=page.html"];
    let ran = explore(&options, &[&program.path]);
    let source = include_str!("../../programs/reports/bare_wait.c").lines();
    let locks = (1..).zip(source).filter(|(_, line)| line.contains("pthread_mutex_lock"));
    let locks: Vec<u64> = locks.map(|(number, _)| number).collect();
    let conflicts = ran.assert_verdict("pass").record()["conflicts"].as_array().unwrap();
    let is_on = |conflict: &&serde_json::Value, line| {
        conflict["lines"].as_array().unwrap().iter().any(|place| place["line"] == line)
    };
    assert!(locks.iter().all(|line| conflicts.iter().any(|it| is_on(&it, *line))), "{conflicts:?}");
    assert!(conflicts.iter().any(|conflict| conflict["both_orders"] == true), "{conflicts:?}");
    let page = std::fs::read_to_string(ran.folder.path().join("page.html")).unwrap();
    assert!(page.contains("if (!ready) pthread_cond_wait"));
}
