//! std's bookkeeping around threads adds no interleavings, and hides none of the program's.
//!
//! These use the `rustc` that `RUSTUP_TOOLCHAIN` selects; `scripts/check-symbols` runs them on nightly.

use target_tests::program::Program;

use crate::{SWITCHES_ALONE, assert_found, assert_proved, explore};

fn build(flags: &[&str]) -> Program {
    Program::build("rustc", "accesses/threads.rs", &[flags, &["--edition=2024"]].concat())
}

fn assert_races_are_found(program: &Program) {
    for case in ["scoped_results", "thread_locals", "is_finished", "lent_local"] {
        assert_found(program, case, "panic");
        program.explore(20, &[case, "fixed"]).assert_verdict("pass");
    }
    assert_found(program, "who_drops", "exit");
}

fn assert_gap(program: &Program, case: &str, gap: &str) {
    let ran = explore(program, &SWITCHES_ALONE, &[case]);
    assert_eq!(ran.assert_verdict("pass").record()["complete"], false, "{ran}");
    assert!(ran.record()["gaps"].to_string().contains(gap), "{ran}");
}

#[test]
fn unoptimised_threads() {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let program = build(flags);
        for case in ["joins", "scope"] {
            assert_eq!(assert_proved(&program, &[case]), 1, "{case} {flags:?}");
        }
        assert_races_are_found(&program);
        assert_proved(&program, &["is_finished", "fixed"]);
        assert_gap(&program, "park_after_scope", "parks after");
    }
}

#[test]
fn optimised_threads() {
    let program = build(&["-O"]);
    assert_eq!(assert_proved(&program, &["joins"]), 1);
    assert_races_are_found(&program);
}

#[test]
fn a_global_allocator_that_std_calls_unseen_is_a_gap() {
    let program = build(&["--cfg=own_allocator"]);
    assert_gap(&program, "joins", "global allocator");
    assert_gap(&program, "joins", "freed memory");
}
