//! `weaverd replay --gdb`, driven by a script.

use target_tests::support::{Ran, WEAVERD, command, finish, weaverd};

use super::{CASES, search};

fn debug(case: &str, commands: &[&str]) -> Ran {
    let found = search(case, &[]);
    let mut arguments = vec![found.token(), "--gdb", "--gdb-arg=-batch", "--gdb-arg=-nx"];
    arguments.extend(commands.iter().flat_map(|command| ["--gdb-arg=-ex", "--gdb-arg", command]));
    weaverd("replay", &[&arguments[..], &["--", CASES, case]].concat())
}

#[test]
fn prints_a_local_at_the_race_and_continues_to_the_failure() {
    let commands = [
        "print before",
        "continue",
        "frame function explained::lost_update::run",
        "print balance == 25",
        "continue",
    ];
    debug("lost-update", &commands)
        .assert_verdict("panic")
        .assert_says("$1 = -5")
        .assert_says("stopped at the failure: panic")
        .assert_says("$2 = false")
        .assert_says("exited with code 0145");
}

#[test]
fn breakpoints_and_stepping_keep_to_the_schedule() {
    let commands = [
        "break explained::lost_update::Account::deposit",
        "continue",
        "next",
        "print before",
        "finish",
        "continue",
    ];
    debug("lost-update", &commands)
        .assert_says("hit Breakpoint 1")
        .assert_says("$1 = -5")
        .assert_says("stopped at the failure: panic");
}

#[test]
fn a_deadlock_shows_every_stack_even_after_ctrl_c() {
    // Ctrl-C at gdb's prompt reaches its parent, weaverd, as well.
    let interrupt = "shell kill -INT $(cut -d' ' -f4 /proc/$PPID/stat)";
    let ran = debug("lock-order", &[interrupt, "continue", "thread apply all backtrace"]);
    ran.assert_verdict("deadlock").assert_says("stopped at the failure: deadlock");
    let (_, stacks) = ran.output.split_once("\nThread 2 (").unwrap_or_else(|| panic!("{ran}"));
    assert_eq!(stacks.matches("in explained::lock_order::transfer").count(), 2, "{ran}");
}

#[test]
fn a_missing_gdb_is_explained() {
    let found = search("lost-update", &[]);
    let mut replay = command(WEAVERD);
    replay.args(["replay", found.token(), "--gdb", "--", CASES, "lost-update"]);
    finish(replay.env("WEAVER_GDB", "./absent")).assert_status(2).assert_says("install gdb");
}
