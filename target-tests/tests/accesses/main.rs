//! Every access that threads can share is seen: a race on it is found, its fixed twin is proved,
//! and an access just beside it is no conflict. The subjects are in `programs/accesses`.

mod threads;

use target_tests::program::Program;
use target_tests::support::{self, Ran};

/// Leaves only thread switches, so that a failure shows that the order itself was reached.
const SWITCHES_ALONE: [&str; 2] = ["--without", "races,weak-memory,spurious"];

#[track_caller]
fn c(name: &str, flags: &[&str]) -> Program {
    Program::build("gcc", &format!("accesses/{name}.c"), &[flags, &["-pthread"]].concat())
}

fn explore(program: &Program, options: &[&str], arguments: &[&str]) -> Ran {
    let options = [options, &["--jobs", "1", "--executions", "400"]].concat();
    support::explore(&options, &[&[program.path.as_str()], arguments].concat())
}

#[track_caller]
fn assert_found(program: &Program, case: &str, verdict: &str) {
    let buggy = explore(program, &SWITCHES_ALONE, &[case]);
    assert_eq!(buggy.record()["verdict"], verdict, "{case}: {buggy}");
}

/// Asserts that a search is exhaustive, and returns how many executions that took.
#[track_caller]
fn assert_proved(program: &Program, arguments: &[&str]) -> u64 {
    let ran = explore(program, &SWITCHES_ALONE, arguments);
    assert_eq!(ran.assert_verdict("pass").record()["complete"], true, "{arguments:?}: {ran}");
    ran.record()["executions"].as_u64().unwrap()
}

#[track_caller]
fn assert_pair(program: &Program, case: &str, verdict: &str) {
    assert_found(program, case, verdict);
    assert_proved(program, &[case, "fixed"]);
    // What is now seen must not pass for a data race.
    program.explore(5, &[case, "fixed"]).assert_verdict("pass");
}

#[test]
fn lent_locals_and_thread_locals_are_seen() {
    for (compiler, level) in [("gcc", "-O2"), ("clang", "-O2"), ("gcc", "-s")] {
        let program = Program::build(compiler, "accesses/locals.c", &["-O1", level, "-pthread"]);
        for case in ["local", "element", "thread_local"] {
            assert_pair(&program, case, "exit");
        }
    }
}

#[test]
fn the_c_librarys_accesses_state_and_locks_are_seen() {
    let program = c("library", &[]);
    for case in ["strcpy", "snprintf", "strtok", "gmtime", "rand", "setenv", "key_destructor"] {
        assert_pair(&program, case, "exit");
    }
    assert_found(&program, "pthread_join", "exit");
    program.explore(100, &["pthread_join", "fixed"]).assert_verdict("pass");
    assert_pair(&program, "flockfile", "deadlock");
}

#[test]
fn buffers_of_system_calls_and_second_mappings_are_seen() {
    let program = c("library", &[]);
    for case in ["two_mappings", "mapped_file", "read", "readv"] {
        assert_pair(&program, case, "exit");
    }
}

#[test]
fn calls_about_the_calling_thread_are_steps() {
    let program = c("own_settings", &[]);
    for case in ["mask", "stack", "cpus", "robust_list", "random", "name_buffer"] {
        assert_pair(&program, case, "exit");
    }
    for case in ["affinity", "name", "mapping"] {
        assert_pair(&program, case, "exit");
    }
    assert_pair(&program, "block", "signal");
    assert_eq!(assert_proved(&program, &["apart"]), 1);
}

#[test]
fn a_programs_own_names_trigger_no_rule() {
    for flags in [&[][..], &["-static"]] {
        let program = c("names", flags);
        for case in ["start_thread", "getenv"] {
            assert_found(&program, case, "exit");
        }
    }
}

#[test]
fn copies_tear() {
    let program = c("wide", &[]);
    for case in ["memcpy", "memcpy_out", "memset", "rep_movs", "rep_movs_backwards"] {
        assert_pair(&program, case, "exit");
    }
}

#[test]
fn only_the_selected_lanes_and_bits_are_seen() {
    let program = c("wide", &[]);
    assert!(is_x86_feature_detected!("avx2"), "these tests need a CPU with AVX2");
    let mut cases = vec!["gather", "masked_move", "bit_string"];
    // No other CPU can run a scatter, with or without Weaver.
    cases.extend(is_x86_feature_detected!("avx512f").then_some("scatter"));
    for case in cases {
        assert_pair(&program, case, "exit");
        assert_eq!(assert_proved(&program, &[case, "spare"]), 1, "{case}");
    }
}

#[test]
fn each_string_routine_touches_exactly_its_bytes() {
    let program = c("extents", &["-fno-builtin"]);
    assert_eq!(assert_proved(&program, &["outside"]), 1);
    let count = support::finish(&mut support::command(&program.path)).output;
    for routine in 0..count.parse().unwrap() {
        let ran = explore(&program, &[], &[&format!("{routine}")]);
        assert_eq!(ran.record()["verdict"], "data-race", "routine {routine}: {ran}");
    }
}

#[test]
fn an_instruction_that_cannot_be_translated_is_weavers_error_once_it_is_reached() {
    let program = c("far_return", &["-mno-red-zone"]);
    explore(&program, &[], &[]).assert_verdict("pass");
    explore(&program, &[], &["run"]).assert_status(2).assert_says("the instruction [48, cb]");
}
