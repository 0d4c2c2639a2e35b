//! Races between processes, and what their reports say.

use crate::{assert_pair, program};

#[test]
fn a_lock_file_that_is_looked_for_and_then_made() {
    let found = assert_pair(&[], &[&program("lock_file").path], "exit");
    found.assert_says("child 1").assert_says("access(lock)");
}

#[test]
fn a_signal_between_a_check_and_a_wait() {
    assert_pair(&[], &[&program("missed_signal").path], "deadlock");
}

#[test]
fn a_file_that_two_programs_map_at_different_addresses() {
    assert_pair(&[], &[&program("mapped_counter").path], "exit")
        .assert_says("child 1 (mapped_counter)");
}

#[test]
fn a_private_mutex_in_shared_memory() {
    assert_pair(&[], &[&program("unshared_mutex").path], "deadlock");
}

#[test]
fn a_pipe_whose_reader_holds_the_write_end() {
    let found = assert_pair(&[], &[&program("open_pipe").path], "deadlock");
    found.assert_says("main waits in `wait4` for a child process").assert_says("child 1 waits");
}

#[test]
fn threads_inside_a_program_that_a_script_runs() {
    let program = program("threads_in_child");
    let found =
        assert_pair(&[], &["/bin/sh", "-c", "\"$0\" \"$1\"; exit $?", &program.path], "exit");
    found.assert_says("read count = 0").assert_says("threads_in_child.c:");
}

#[test]
fn threads_inside_a_program_that_a_wrapper_becomes() {
    let program = program("threads_in_child");
    assert_pair(&[], &["/bin/sh", "-c", "exec \"$0\" \"$1\" </dev/null", &program.path], "exit");
}

#[test]
fn file_locks_taken_in_two_orders() {
    assert_pair(&[], &[&program("lock_order").path], "deadlock");
}
