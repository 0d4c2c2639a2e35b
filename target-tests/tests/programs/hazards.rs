//! One program for each thing that the kernel does for a threaded program.

use target_tests::support;

use crate::{Program, verdicts};

verdicts! { "hazards", 10:
    sleep_for_an_hour => "pass",
    clock_polling => "pass",
    realtime_deadline => "pass",
    timerfd => "pass",
    file_times => "pass",
    alarm_signal => "pass",
    big_pipe_write => "pass",
    pipe_deadlock => "deadlock",
    readiness_waits => "pass",
    unix_socket => "pass",
    loopback_socket => "pass",
    file_lock => "pass",
    fork_from_thread => "pass",
    spawn_from_thread => "pass",
    signal_to_thread => "pass",
    realtime_signals => "pass",
    thread_attributes => "pass",
    spliced_pipe => "pass",
    big_vectored_write => "pass",
    flags_across_calls => "pass",
    rewritten_code => "pass",
    handled_fault => "pass",
    cancelled_thread => "pass",
    detached_threads => "pass",
    spins => "pass",
    livelock => "livelock",
    pthread_primitives => "pass",
    futex_results => "pass",
    fresh_state => "pass",
    thread_identity => "pass",
}

verdicts! { "hazards", 800:
    starved_spinner => "pass",
}

verdicts! { "hazards", 60:
    stray_files => "pass",
}

verdicts! { "hazards", 2:
    long_work => "pass",
}

#[test]
fn timeout_race() {
    Program::c("hazards/timeout_race").assert_pair("exit", &[]);
}

#[test]
fn exec_from_thread() {
    Program::c("hazards/exec_from_thread").assert_pair("exit", &[]);
}

#[test]
fn thread_local_destructor() {
    Program::c("hazards/thread_local_destructor").assert_pair("exit", &[]);
}

#[test]
fn main_leaves_first() {
    Program::c("hazards/main_leaves_first").assert_pair("exit", &[]);
}

#[test]
fn a_local_that_is_lent_to_a_thread() {
    Program::c("hazards/lent_local").assert_pair("exit", &[]);
}

#[test]
fn a_wrapper_is_followed_to_the_program_that_it_executes() {
    let program = Program::c("hazards/double_free");
    support::explore(&[], &["/usr/bin/env", "A=1", &program.path]).assert_verdict("double-free");
}

#[test]
fn double_free() {
    Program::c("hazards/double_free").assert_pair("double-free", &[]);
}

#[test]
fn an_unsupported_futex_operation_is_named_with_its_line() {
    let ran = Program::c("hazards/priority_inheritance").explore(20, &[]);
    ran.assert_status(2).assert_says("LOCK_PI").assert_says("priority_inheritance.c:");
}

#[test]
fn random_bytes_follow_the_seed_and_replay() {
    let program = Program::c("hazards/seeded_random");
    let drawn = |ran: &support::Ran| {
        let (_, rest) = ran.assert_verdict("exit").output.split_once("│ drew ").unwrap();
        rest.lines().next().unwrap().to_owned()
    };
    let [first, other] =
        ["1", "2"].map(|seed| support::explore(&["--seed", seed], &[&program.path]));
    assert_eq!(drawn(&first), drawn(&support::replay(first.token(), &[&program.path])));
    assert_ne!(drawn(&first), drawn(&other));
}

#[test]
fn a_caught_panic_passes_unless_panics_abort() {
    for (strategy, verdict) in [("-Cpanic=unwind", "pass"), ("-Cpanic=abort", "panic")] {
        let program = Program::build("rustc", "hazards/panics.rs", &[strategy]);
        program.explore(20, &[]).assert_verdict(verdict);
    }
}
