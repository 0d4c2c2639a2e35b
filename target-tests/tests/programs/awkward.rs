//! Subjects that get in a controller's way.

use crate::{Program, verdicts};

verdicts! { "awkward", 2:
    reads_input => "pass",
    closes_descriptors => "pass",
    changes_directory => "pass",
    overflows_stack => "signal",
    loops_for_ever => "livelock",
    thousand_threads => "pass",
}

#[test]
fn a_flood_of_output_is_cut_short_in_the_report() {
    let ran = Program::c("awkward/floods_output").explore(3, &[]);
    assert!(ran.output.len() < 100_000, "the report has {} bytes", ran.output.len());
    ran.assert_verdict("exit");
}

#[test]
fn a_deadlock_of_a_thousand_threads_has_a_short_report() {
    let ran = Program::c("awkward/thousand_stuck_threads").explore(1, &[]);
    ran.assert_verdict("deadlock").assert_says("The cycle of waits").assert_says("more threads");
    assert!(ran.output.lines().count() < 80, "{ran}");
}
