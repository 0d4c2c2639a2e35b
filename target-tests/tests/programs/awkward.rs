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
