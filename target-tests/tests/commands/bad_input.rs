//! Bad input gets one message that names the cause and the remedy, and never a pass.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use target_tests::support::{explore, finish, plain_test, replay, run_test, test_binary, weaverd};
use tempfile::TempDir;

use crate::CLASSICS;

const RACE: [&str; 3] = [CLASSICS, "lost_update", "buggy"];

fn executable(folder: &TempDir, name: &str, content: &[u8]) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn a_file_that_cannot_be_traced() {
    let folder = TempDir::new().unwrap();
    let mut arm = fs::read(CLASSICS).unwrap();
    let cut = executable(&folder, "cut", &arm[..2000]);
    // The header's `e_machine`.
    arm[18] = 183;
    let cases = [
        (folder.path().join("missing"), "build the program first"),
        (executable(&folder, "script", b"#!/bin/sh\n"), "not a readable ELF file"),
        (cut, "not a readable ELF file"),
        (executable(&folder, "arm", &arm), "build it for x86_64"),
    ];
    for (path, message) in &cases {
        let path = path.to_str().unwrap();
        for ran in [explore(&[], &[path]), weaverd("run", &[path])] {
            ran.assert_status(2).assert_says(path).assert_says(message);
            assert_eq!(ran.output.lines().count(), 1, "{ran}");
        }
    }
}

#[test]
fn a_program_that_is_no_test_binary() {
    weaverd("run", &RACE).assert_status(2).assert_says("weaverd explore");
}

#[test]
fn a_garbled_token() {
    let found = explore(&[], &RACE);
    let cut = &found.token()[..found.token().len() - 2];
    replay(cut, &RACE).assert_status(2).assert_says("copy all of it");
    replay("hello", &RACE).assert_status(2).assert_says("not a replay token");
}

#[test]
fn a_token_for_one_test_of_many() {
    let found = run_test(&[], "classics::lost_update::buggy");
    replay(found.token(), &[&test_binary()]).assert_status(2).assert_says("--exact NAME");
    let plain = [&test_binary(), "--exact", "harness::a_plain_test"];
    replay(found.token(), &plain).assert_status(2).assert_says("ended before the search");
}

#[test]
fn a_filter_that_runs_nothing() {
    let run = |filter| weaverd("run", &[&test_binary(), filter]);
    run("no_such_name").assert_status(2).assert_says("no test matches");
    run("::buggy").assert_status(2).assert_says("--include-ignored");
    run("--seconds=1").assert_status(2).assert_says("options go before the test binary");
}

#[test]
fn an_option_out_of_range() {
    let cases = [
        ["--seconds", "0"],
        ["--seconds", "NaN"],
        ["--executions", "0"],
        ["--jobs", "0"],
        ["--shard", "3/2"],
        ["--strategy", "luck"],
    ];
    for option in cases {
        explore(&option, &RACE).assert_status(2).assert_says(option[0]);
    }
}

#[test]
fn an_unwritable_report_does_not_lose_the_finding() {
    let ran = explore(&["--html", "no/such/folder.html"], &RACE);
    ran.assert_verdict("panic").assert_says("an update was lost").assert_says("cannot write");
}

#[test]
fn a_missing_weaverd() {
    // A copy of the test binary has no weaverd beside it.
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("tests");
    assert!(
        std::process::Command::new("cp").arg(test_binary()).arg(&copy).status().unwrap().success()
    );
    let mut alone = target_tests::support::command("env");
    alone.args(["-u", "WEAVERD", "PATH=/nowhere"]).arg(copy).arg("classics::lost_update::fixed");
    finish(&mut alone).assert_status(101).assert_says("not found").assert_says("cargo install");
}

#[test]
fn should_panic_does_not_hide_a_missing_weaverd() {
    finish(plain_test("bad_input::expects_any_panic").env("WEAVERD", "/no/such/weaverd"))
        .assert_status(101)
        .assert_says("WEAVERD is set to /no/such/weaverd");
}

#[weaver::test]
#[should_panic]
fn expects_any_panic() {
    target_tests::classics::lock_order(target_tests::classics::Twin::Buggy);
}

#[test]
fn a_weaverd_of_another_version() {
    let folder = TempDir::new().unwrap();
    let other = executable(&folder, "weaverd", b"#!/bin/sh\necho 'weaver 9.9.9 0 {}'\n");
    finish(plain_test("classics::lost_update::fixed").env("WEAVERD", other))
        .assert_status(101)
        .assert_says("is version 9.9.9")
        .assert_says("cargo install");
}
