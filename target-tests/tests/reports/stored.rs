//! Stored failures come back, from an earlier Weaver and in edited programs.
//!
//! `../stored/format-1.txt` was written by `weaverd explore --save` of commit 3752aca.

use std::fs;

use target_tests::program::Program;
use target_tests::support::{explore, replay};

use super::{CASES, assert_phrase};

const FORMAT_1: &str = include_str!("../stored/format-1.txt");

/// The fixture's token for a key.
fn old_token(key: &str) -> &'static str {
    FORMAT_1.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = ")).unwrap()
}

#[test]
fn tokens_of_format_1_bring_their_failures_back() {
    for (case, verdict) in
        [("put-if-absent", "panic"), ("lock-order", "deadlock"), ("timeout", "panic")]
    {
        replay(old_token(&format!("explained {case}")), &[CASES, case]).assert_verdict(verdict);
    }
    // That Weaver saw no data races, so its token does not stop at one.
    let ran = replay(old_token("explained use-after-free"), &[CASES, "use-after-free"]);
    ran.assert_verdict("use-after-free");
}

#[test]
fn a_schedule_whose_counts_are_far_off_is_found_again_with_the_same_threads() {
    let mut token: weaverd::replay::Token = old_token("explained crowd").parse().unwrap();
    token.schedule.segments.iter_mut().for_each(|segment| segment.steps *= 3);
    let ran = replay(&token.to_string(), &[CASES, "crowd"]);
    assert_phrase(
        ran.assert_verdict("panic"),
        "found again with the same threads in the same order",
    );
    assert!(ran.record()["executions"].as_u64() < Some(100), "{ran}");
}

#[test]
fn a_file_of_format_1_opens_whole_and_is_kept_when_it_is_added_to() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved.txt");
    fs::write(&file, FORMAT_1).unwrap();
    let options = ["--executions=1", "--regressions", file.to_str().unwrap(), "--save"];
    let ran = explore(&options, &[CASES, "lost-wake-up"]);
    assert_phrase(ran.assert_verdict("deadlock"), "The saved schedule w1-");
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with(FORMAT_1.trim_end().trim_end_matches("end")), "{text}");
}

#[test]
fn a_saved_schedule_survives_edits_and_another_seed() {
    let build = |edits: &[&str]| {
        Program::build("gcc", "reports/edited.c", &[&["-pthread"], edits].concat())
    };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved.txt");
    let saved = ["--jobs=1", "--regressions", file.to_str().unwrap()];
    let search = ["--save", "--seed=5", "--executions=20000"];
    let found = explore(&[&saved[..], &search].concat(), &[&build(&[]).path]);
    assert!(found.assert_verdict("exit").record()["preemptions"].as_u64() >= Some(2), "{found}");
    for edits in [&["-DCOUNTER"][..], &["-DEXTRACTED"], &["-DLOGGED", "-DCOUNTER", "-DEXTRACTED"]] {
        let again = explore(&[&saved[..], &["--executions=1"]].concat(), &[&build(edits).path]);
        assert!(
            again.assert_verdict("exit").record()["executions"].as_u64() <= Some(10),
            "{again}"
        );
    }
}

#[test]
fn a_token_may_be_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("long.token");
    let (word, program) = (format!("@{}", file.display()), [CASES, "lock-order"]);
    replay(&word, &program).assert_status(2).assert_says("cannot read");
    fs::write(&file, format!("{}\n", old_token("explained lock-order"))).unwrap();
    replay(&word, &program).assert_verdict("deadlock");
}
