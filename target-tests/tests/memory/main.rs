//! Data races, weak memory and spurious events. The subjects are in `programs/memory`.

mod litmus;
mod rc11;

use std::fs;
use std::sync::LazyLock;

use target_tests::program::Program;
use target_tests::support::{self, Ran};

const SOURCE: &str = include_str!("../../programs/memory/orderings.rs");

fn rust(flags: &[&str]) -> Program {
    Program::build(
        "rustc",
        "memory/orderings.rs",
        &[&["--edition=2024", "-Awarnings"], flags].concat(),
    )
}

static RUST: LazyLock<Program> = LazyLock::new(|| rust(&[]));

/// The place of the line that ends in this comment.
fn marked(comment: &str) -> String {
    let index = SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("orderings.rs:{}", index + 1)
}

/// Asserts the buggy variant's verdict, that it replays, and that the fixed one passes.
#[track_caller]
fn pair(program: &Program, case: &str, verdict: &str) -> String {
    let ran = program.explore(400, &["buggy", case]);
    support::replay(ran.assert_verdict(verdict).token(), &[&program.path, "buggy", case])
        .assert_verdict(verdict);
    program.explore(100, &["fixed", case]).assert_verdict("pass");
    ran.output.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_holds(report: &str, text: &str) {
    assert!(report.contains(text), "expected {text:?} in: {report}");
}

fn explore(options: &[&str], case: &str) -> Ran {
    support::explore(&[&["--executions", "100"], options].concat(), &[&RUST.path, "buggy", case])
}

#[test]
fn a_race_names_its_variable_and_the_missing_edge() {
    let report = pair(&RUST, "spinlock", "data-race");
    assert_holds(&report, "`TOTAL");
    assert_holds(&report, &format!("the store at {} is Relaxed; with Release", marked("unlock")));
}

#[test]
fn an_ordering_inside_a_lock_is_named_at_its_own_line() {
    let report = pair(&RUST, "lock-type", "data-race");
    assert_holds(&report, &format!("the store at {} is Relaxed", marked("inside the lock")));
}

#[test]
fn a_failed_exchange_has_its_failure_ordering() {
    assert_holds(&pair(&RUST, "failure-ordering", "data-race"), "is Relaxed; with Acquire");
}

#[test]
fn a_free_is_a_write() {
    assert_holds(&pair(&RUST, "reference-count", "data-race"), " freed `");
}

#[test]
fn a_store_ends_a_release_sequence_and_an_update_does_not() {
    pair(&RUST, "release-sequence", "data-race");
}

#[test]
fn races_are_exact_to_the_byte() {
    assert_holds(&pair(&RUST, "neighbours", "data-race"), "No stronger ordering would help");
    pair(&RUST, "large-copy", "data-race");
}

#[test]
fn a_race_is_found_after_a_million_steps() {
    RUST.explore(1, &["buggy", "late-race"]).assert_verdict("data-race");
    RUST.explore(1, &["fixed", "late-race"]).assert_verdict("pass");
}

#[test]
fn visible_harm_is_reported_in_place_of_its_race() {
    RUST.explore(100, &["buggy", "visible-harm"]).assert_verdict("panic");
}

#[test]
fn a_stale_load_names_the_store_that_it_missed() {
    let report = pair(&RUST, "message", "panic");
    assert_holds(&report, &format!("not ordered after the store at {}", marked("missed")));
    assert_holds(&report, "x86 cannot show this");
}

#[test]
fn store_buffering_is_said_to_show_on_x86() {
    assert_holds(&pair(&RUST, "store-buffering", "panic"), "x86 can show this");
}

#[test]
fn fences_that_are_written_for_x86_count() {
    RUST.explore(2000, &["buggy", "x86-fences"]).assert_verdict("panic");
    RUST.explore(500, &["fixed", "x86-fences"]).assert_verdict("pass");
}

#[test]
fn spurious_events_happen_where_they_are_allowed() {
    for case in ["weak-exchange", "condition-variable", "park"] {
        pair(&RUST, case, "panic");
    }
}

#[test]
fn each_check_can_be_left_out() {
    for (check, case) in [("races", "spinlock"), ("weak-memory", "message"), ("spurious", "park")] {
        explore(&["--without", check], case).assert_verdict("pass");
    }
}

#[test]
fn what_std_hands_over_does_not_race() {
    RUST.explore(300, &["fixed", "hand-overs"]).assert_verdict("pass");
}

#[test]
fn optimised_code_is_taken_to_be_strong_and_that_is_a_gap() {
    let program = rust(&["-O"]);
    for case in ["spinlock", "reference-count", "store-buffering", "release-sequence", "hand-overs"]
    {
        let ran = program.explore(100, &["fixed", case]);
        assert_eq!(ran.assert_verdict("pass").record()["complete"], false, "{ran}");
    }
    assert_holds(
        &program.explore(100, &["buggy", "message"]).record()["gaps"].to_string(),
        "orderings",
    );
    assert_holds(
        &program.explore(100, &["buggy", "weak-exchange"]).record()["gaps"].to_string(),
        "spuriously",
    );
}

#[test]
fn suppressions_excuse_only_what_they_name() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("races.supp");
    let with = |text: &str| {
        fs::write(&file, text).unwrap();
        explore(&["--suppressions", file.to_str().unwrap()], "spinlock")
    };
    for text in [
        "race:orderings::spinlock",
        "race_top:Plain*::set$",
        "# Known\r\nrace:^TOTAL$\r\n",
        "race:orderings.rs",
    ] {
        with(text).assert_verdict("pass");
    }
    for text in ["race:elsewhere", "race_top:spinlock", "mutex:spinlock"] {
        with(text).assert_verdict("data-race");
    }
    with("rice:spinlock").assert_status(2).assert_says("line 1");
}

#[test]
fn std_atomic_works_as_in_rust() {
    for compiler in ["g++", "clang++"] {
        let program = Program::build(compiler, "memory/orderings.cpp", &["-pthread"]);
        assert_holds(&pair(&program, "publish", "data-race"), "is Relaxed; with Release");
        assert_holds(&pair(&program, "fences", "data-race"), "is Relaxed; with");
        pair(&program, "message", "signal");
        program.explore(200, &["fixed", "library"]).assert_verdict("pass");
    }
}

#[test]
fn in_c_only_what_is_certainly_plain_races() {
    for compiler in ["gcc", "clang"] {
        pair(&Program::build(compiler, "memory/counter.c", &["-pthread"]), "", "data-race");
        let optimised = Program::build(compiler, "memory/counter.c", &["-pthread", "-O2"]);
        optimised.explore(100, &["fixed"]).assert_verdict("pass");
    }
}

#[test]
fn orderings_are_not_trusted_beside_a_fence_that_leaves_no_trace() {
    let ran = Program::build("g++", "memory/builtin_fence.cpp", &["-pthread"]).explore(50, &[]);
    assert_eq!(ran.assert_verdict("pass").record()["complete"], false, "{ran}");
}

#[test]
fn the_kernel_races_on_its_buffers() {
    pair(&Program::c("memory/buffer"), "", "data-race");
}
