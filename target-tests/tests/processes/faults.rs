//! Each fault breaks the program that ignores it, and spares the one that is ready for it.

use crate::{assert_pair, explore, program};

#[test]
fn a_save_in_place_survives_no_fault() {
    let program = program("save");
    explore(60, &[], &[&program.path, "buggy"]).assert_verdict("pass");
    for (fault, event) in
        [("kill", "is killed before write"), ("io-error", "gets EIO"), ("no-space", "gets ENOSPC")]
    {
        assert_pair(&["--faults", fault], &[&program.path], "exit").assert_says(event);
    }
}

#[test]
fn the_rest_of_a_short_read_raises_a_new_edge() {
    let found = assert_pair(&["--faults", "short-io"], &[&program("edge_triggered").path], "exit");
    found.assert_says("of 100 bytes");
}

#[test]
fn only_a_long_write_to_a_pipe_is_split() {
    let found = assert_pair(&["--faults", "short-io"], &[&program("long_record").path], "exit");
    found.assert_says("4096 of 8192 bytes");
}

#[test]
fn only_a_handler_without_restart_interrupts_a_read() {
    let found = assert_pair(&["--faults", "interrupt"], &[&program("interrupted").path], "exit");
    found.assert_says("SIGUSR1").assert_says("SA_RESTART");
}

#[test]
fn each_round_of_a_loop_is_a_place_to_be_killed() {
    let options = ["--faults", "kill", "--strategy", "reversal"];
    explore(20, &options, &[&program("pages").path]).assert_verdict("exit");
}
