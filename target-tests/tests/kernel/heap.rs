//! The allocator that stands in for libc's.

use target_tests::program::Program;

use crate::{assert_pair, explore_sequential, program};

const NOT_CAUGHT: &str = "uses of freed memory are not caught";

#[test]
fn freed_memory_is_caught_however_the_program_is_linked() {
    let builds: [(_, &[_]); 5] = [
        ("gcc", &["-static"]),
        ("gcc", &["-s", "-static"]),
        ("gcc", &["-s", "-static-pie"]),
        ("musl-gcc", &[]),
        ("musl-gcc", &["-static"]),
    ];
    for (compiler, flags) in builds {
        let program = Program::build(compiler, "kernel/freed.c", flags);
        assert_pair(&program, "use-after-free", &["8"]);
    }
}

#[test]
fn freed_memory_is_caught_far_into_a_block() {
    let program = program("freed");
    for offset in ["100000", "5000000"] {
        assert_pair(&program, "use-after-free", &[offset]);
    }
}

#[test]
fn an_allocator_that_cannot_be_replaced_is_a_gap() {
    let stripped_musl = Program::build("musl-gcc", "kernel/freed.c", &["-s", "-static"]);
    for program in [stripped_musl, program("own_malloc")] {
        let ran = explore_sequential(&program, 20, &["fixed", "8"]);
        assert_eq!(ran.assert_verdict("pass").record()["complete"], false, "{ran}");
        assert!(ran.record()["gaps"].to_string().contains(NOT_CAUGHT), "{ran}");
    }
}

#[test]
fn an_address_that_is_reused_shows_aba() {
    let program = program("aba");
    assert_pair(&program, "exit", &[]).assert_says("just freed");
    // A block that is handed out again does not race with its former self.
    program.explore(2000, &["buggy"]).assert_verdict("exit");
}

#[test]
fn a_block_that_another_thread_freed_is_reused() {
    let program = program("aba_across");
    for how in ["publish", "compare"] {
        assert_pair(&program, "exit", &[how]).assert_says("another thread has just freed");
        program.explore(2000, &["buggy", how]).assert_verdict("exit");
    }
}

#[test]
fn a_system_call_that_uses_a_freed_buffer_is_caught() {
    let program = program("freed_buffer");
    for call in ["read", "writev"] {
        assert_pair(&program, "use-after-free", &[call]);
    }
}

#[test]
fn reuse_is_not_tried_where_no_pointer_is_shared() {
    let ran = explore_sequential(&program("scratch_blocks"), 100, &[]);
    assert_eq!(ran.assert_verdict("pass").record()["complete"], true, "{ran}");
    assert!(!ran.output.contains("reused"), "{ran}");
}
