//! Stepping a stopped thread a line at a time.

use std::thread;

use weaver::{Breakpoint, CodePosition, Status, TestThread, direct, position};

use crate::subjects::{Circle, Steps};
use crate::support::{line, line_number};

/// The line of the subjects and the count after each step, from a stop at `start` to the end.
fn walk(
    start: CodePosition,
    work: fn(&Steps),
    step: fn(&Breakpoint) -> Status,
) -> Vec<(u32, usize)> {
    let steps = Steps::default();
    thread::scope(|scope| {
        let worker = TestThread::scoped(scope, || work(&steps));
        let breakpoint = Breakpoint::at(start).thread(&worker);
        worker.start();
        breakpoint.wait();
        let mut seen = Vec::new();
        while step(&breakpoint) == Status::Stopped {
            let place = breakpoint.place().unwrap();
            seen.extend(place.file.ends_with("subjects.rs").then(|| (place.line, steps.count())));
        }
        assert_eq!(worker.run_until_idle(), Status::Finished);
        seen
    })
}

fn marked<const N: usize>(steps: [(&str, usize); N]) -> [(u32, usize); N] {
    steps.map(|(marker, count)| (line_number(marker), count))
}

#[test]
fn p1_p2_steps_visit_each_line_and_then_the_thread_finishes() {
    direct(|| {
        let seen = walk(position!(start of Steps::three), Steps::three, Breakpoint::step);
        assert_eq!(seen, marked([("three 2", 1), ("three 3", 2), ("three end", 3)]));
        assert_eq!(walk(position!(end of Steps::three), Steps::three, Breakpoint::step), []);
    });
}

#[test]
fn p3_a_step_goes_over_a_call_or_into_it() {
    direct(|| {
        let before = || position!(in Steps::calling, before Steps::first_helper);
        let over = walk(before(), Steps::calling, Breakpoint::step);
        assert_eq!(
            over,
            marked([("calling 3", 1), ("calling 4", 2), ("calling 5", 2), ("calling end", 3)])
        );
        let into = walk(before(), Steps::calling, Breakpoint::step_into);
        assert_eq!(
            into[..4],
            marked([("helper 1", 1), ("helper end", 1), ("calling 3", 1), ("tally", 1)])
        );
    });
}

#[test]
fn a_step_goes_into_a_call_through_a_vtable_and_into_a_closure() {
    direct(|| {
        let work = |steps: &Steps| steps.dispatching(&[&Circle], |_| ());
        let seen = walk(position!(start of Steps::dispatching), work, Breakpoint::step_into);
        let counts: Vec<usize> = seen.iter().map(|(_, count)| *count).collect();
        assert!(counts.iter().filter(|count| **count == 0).count() > 3, "{seen:?}");
        let seen = walk(
            position!(start of Steps::with_closures),
            Steps::with_closures,
            Breakpoint::step_into,
        );
        assert!(seen.contains(&(line_number("in closure"), 1)), "{seen:?}");
    });
}

#[test]
fn a_step_over_a_recursive_call_stays_in_its_own_frame() {
    direct(|| {
        let before = position!(in Steps::recursing, before Steps::recursing);
        let seen = walk(before, |steps| steps.recursing(2), Breakpoint::step);
        assert_eq!(seen[0].1, 5, "{seen:?}");
    });
}

#[test]
fn p4_steps_return_to_the_caller_and_leave_other_threads_alone() {
    direct(|| {
        let parked = Steps::default();
        thread::scope(|scope| {
            let other = TestThread::scoped(scope, || parked.outer());
            let holder = Breakpoint::at(line("three 2")).thread(&other);
            other.start();
            holder.wait();
            let seen = walk(line("three 3"), Steps::outer, Breakpoint::step);
            assert_eq!(seen[..2], marked([("three end", 4), ("outer 3", 4)]));
            assert_eq!(parked.count(), 2);
        });
    });
}

#[test]
fn a_step_that_blocks_says_so_and_is_completed_later() {
    direct(|| {
        let steps = Steps::default();
        thread::scope(|scope| {
            let guard = steps.guard();
            let breakpoint = Breakpoint::at(position!(in Steps::locked, before locking));
            scope.spawn(|| steps.locked());
            breakpoint.wait();
            assert_eq!(breakpoint.step(), Status::Blocked);
            drop(guard);
            assert_eq!(breakpoint.step(), Status::Stopped);
            assert_eq!(breakpoint.place().unwrap().line, line_number("locked 2"));
        });
    });
}
