//! Positions in optimised code work, or say why they cannot.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use optimised_subjects::Machine;
use target_tests::support::run_test;
use weaver::{Breakpoint, CodePosition, Status, SweepOptions, direct};

use crate::support::{at_each_hit, line_in, observed};

fn line(marker: &str) -> CodePosition {
    let source = include_str!("../../optimised/src/lib.rs");
    CodePosition::line("optimised/src/lib.rs", line_in(source, marker))
}

#[track_caller]
fn assert_steps(position: impl Into<CodePosition>, work: fn(&Machine), expected: &[u32]) {
    let position = position.into();
    let seen = at_each_hit(&position, work, |machine| machine.step.load(SeqCst));
    assert_eq!(seen, expected, "{position}");
}

#[test]
fn inlined_calls_tail_calls_locks_and_loops() {
    direct(|| {
        assert_steps("start of Machine::inlined", Machine::inlining, &[1]);
        assert_steps("end of Machine::inlined", Machine::inlining, &[3]);
        assert_steps("in Machine::inlining, after inlined", Machine::inlining, &[3]);
        assert_steps(line("step 4"), Machine::inlining, &[3]);
        assert_steps("in Machine::tail_calling, before called_last", Machine::tail_calling, &[1]);
        assert_steps("in Machine::tail_calling, after called_last", Machine::tail_calling, &[2]);
        assert_steps("end of Machine::tail_calling", Machine::tail_calling, &[2]);
        assert_steps("in Machine::locked, after locking", Machine::locked, &[1]);
        assert_steps("in Machine::locked, after unlocking", Machine::locked, &[2]);
        assert_steps(line("loop body"), |machine| machine.looping(11), &Vec::from_iter(0..11));
    });
}

#[test]
fn each_round_of_an_unrolled_loop_is_a_hit() {
    direct(|| {
        assert_steps(line("first of a pair"), Machine::pairs, &[0, 2, 4]);
        assert_steps(line("second of a pair"), Machine::pairs, &[1, 3, 5]);
        assert_steps("start of Machine::advance", Machine::nesting, &[0, 1, 2, 3]);
        assert_steps("in Machine::pairs, after advance", Machine::pairs, &[1, 3, 5]);
        assert_steps("end of Machine::nesting::{closure#0}", Machine::nesting, &[3, 4]);
    });
}

#[test]
fn but_not_of_the_call_that_holds_the_loop() {
    direct(|| {
        assert_steps(line("two in one"), Machine::nesting, &[0]);
        assert_steps("end of Machine::advance_twice", Machine::nesting, &[2]);
    });
}

#[test]
#[ignore = "fails on purpose"]
fn loop_of_unknown_owner() {
    direct(|| assert_steps("end of Machine::advance", Machine::counting_down, &[1, 2]));
}

#[test]
fn rounds_that_cannot_be_told_apart_are_refused_with_the_reason() {
    let ran = run_test(&[], "optimised::loop_of_unknown_owner");
    ran.assert_status(2).assert_says("unrolled a loop").assert_says("#[inline(never)]");
}

#[test]
fn an_inlined_call_that_left_no_instructions_is_named_when_it_is_not_reached() {
    direct(|| {
        let breakpoint = Breakpoint::at("end of Machine::advance_if");
        thread::spawn(|| Machine::default().sometimes(false));
        let reason = breakpoint.try_wait().unwrap_err().to_string();
        assert!(reason.contains("Machine::advance_if` is inlined"), "{reason}");
    });
}

#[test]
fn a_step_out_of_one_inlined_call_goes_over_the_next() {
    direct(|| {
        let breakpoint = Breakpoint::at("start of Machine::advance");
        thread::spawn(|| Machine::default().sometimes(true));
        breakpoint.wait();
        while breakpoint.step() == Status::Stopped {
            let place = breakpoint.place().unwrap();
            assert!(!place.function.contains("advance"), "{place}");
        }
    });
}

#[test]
fn one_object_is_told_from_another() {
    direct(|| {
        for position in ["end of Machine::locked", "in Machine::locked, after unlocking"] {
            let (other, chosen) = (Machine::default(), Machine::default());
            thread::scope(|scope| {
                let breakpoint = Breakpoint::at(position).on(&chosen);
                scope.spawn(|| [&other, &chosen].map(Machine::locked));
                breakpoint.wait();
                assert!(chosen.step.load(SeqCst) >= 2, "{position}");
            });
        }
    });
}

#[test]
fn a_sweep_stops_between_the_lines() {
    let result = weaver::sweep(Machine::default)
        .main(Machine::inlining)
        .secondary(|machine| weaver::observe(machine.step.load(SeqCst)))
        .options(SweepOptions::function("Machine::inlining"))
        .try_run();
    assert_eq!(Vec::from_iter(observed(&result)), [0, 1, 3, 4]);
}

#[test]
fn what_the_optimiser_removed_is_refused_with_the_reason() {
    direct(|| {
        let machine = Machine::default();
        machine.twin_a();
        machine.twin_b();
        machine.folding();
        for twin in ["Machine::twin_a", "Machine::twin_b"] {
            let reason = CodePosition::start_of(twin).check().unwrap_err().to_string();
            assert!(reason.contains("merged"), "{reason}");
        }
        let reason = line("folded away").check().unwrap_err().to_string();
        assert!(reason.contains("optimised away"), "{reason}");
    });
}

#[test]
fn a_spin_does_not_keep_its_lock_from_the_thread_that_would_end_it() {
    weaver::sweep(Machine::default)
        .main(Machine::awaiting)
        .secondary(Machine::locked)
        .options(SweepOptions::function("Machine::awaiting"))
        .run();
}

#[test]
fn a_merged_function_is_swept_with_its_type() {
    for (twin, other) in [(Machine::twin_a as fn(&Machine), "twin_b"), (Machine::twin_b, "twin_a")]
    {
        let result = weaver::sweep(Machine::default)
            .main(twin)
            .secondary(|machine| weaver::observe(machine.step.load(SeqCst)))
            .options(SweepOptions::types(["Machine"]).except([other]))
            .try_run();
        assert_eq!(Vec::from_iter(observed(&result)), [0, 77]);
    }
}
