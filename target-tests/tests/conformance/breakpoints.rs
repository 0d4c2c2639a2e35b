//! Breakpoints: whom they stop, when, and what a test can do meanwhile.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Scope};
use std::time::Duration;

use weaver::{Breakpoint, Hit, Status, TestThread, direct, position};

use crate::subjects::Steps;
use crate::support::{line, line_number, panic_of};

/// Runs a test that has two objects, and may start threads that borrow them.
fn with_steps(test: impl for<'s> FnOnce(&'s Scope<'s, '_>, &'s Steps, &'s Steps)) {
    direct(|| {
        let (one, other) = (Steps::default(), Steps::default());
        thread::scope(|scope| test(scope, &one, &other));
    });
}

#[test]
fn b1_with_no_breakpoint_code_just_runs() {
    with_steps(|scope, steps, _| {
        TestThread::scoped(scope, || steps.outer()).join();
        assert_eq!(steps.count(), 5);
    });
}

#[test]
fn b2_b3_start_sees_none_of_a_functions_writes_and_end_sees_all() {
    with_steps(|scope, steps, _| {
        let worker = TestThread::scoped(scope, || steps.outer());
        let start = Breakpoint::at(position!(start of Steps::three)).thread(&worker);
        let end = Breakpoint::at(position!(end of Steps::three)).thread(&worker);
        worker.start();
        assert!(start.wait().function.ends_with("Steps::three"));
        assert_eq!(steps.count(), 1);
        let place = start.resume_until(&end);
        assert_eq!((steps.count(), place.line), (4, line_number("three end")));
        assert_eq!(end.wait(), place);
        assert!(end.is_holding() && !start.is_holding());
    });
}

#[test]
fn n3_an_end_may_be_asked_for_after_the_function_has_begun() {
    with_steps(|scope, steps, _| {
        let worker = TestThread::scoped(scope, || steps.outer());
        let inside = Breakpoint::at(line("three 2"));
        worker.start();
        inside.wait();
        let end = Breakpoint::at(position!(end of Steps::three)).on(steps);
        let returned = Breakpoint::at(position!(in Steps::outer, after Steps::three)).on(steps);
        inside.resume_until(&end);
        end.resume_until(&returned);
        assert_eq!(steps.count(), 4);
    });
}

#[test]
fn a_breakpoint_stops_one_thread_once() {
    with_steps(|scope, steps, _| {
        let [chosen, other] = [(); 2].map(|()| TestThread::scoped(scope, || steps.looping(3)));
        let breakpoint = Breakpoint::at(line("loop body")).thread(&chosen);
        assert_eq!(other.run_until_idle(), Status::Finished);
        assert_eq!(chosen.run_until_idle(), Status::Stopped);
        assert_eq!(steps.count(), 3);
        breakpoint.resume();
        assert_eq!(chosen.run_until_idle(), Status::Finished);
        assert_eq!(breakpoint.hits(), 1);
    });
}

#[test]
fn a_breakpoint_tells_one_object_from_another() {
    let cases: [(_, fn(&Steps), _); 8] = [
        (position!(start of Steps::three), Steps::three, 0),
        (position!(end of Steps::three), Steps::three, 3),
        (line("three 3"), Steps::three, 2),
        (position!(in Steps::outer, after Steps::three), Steps::outer, 4),
        (
            position!(start of Steps::returning_much),
            |steps| drop(steps.returning_much().to_vec()),
            0,
        ),
        (position!(start of Steps::always_inlined), Steps::inlining, 1),
        (position!(end of Steps::always_inlined), Steps::inlining, 3),
        (
            position!(in Steps::with_closures, after crate::subjects::Tally::add),
            Steps::with_closures,
            1,
        ),
    ];
    direct(|| {
        for (position, work, expected) in cases {
            let (other, chosen) = (Steps::default(), Steps::default());
            thread::scope(|scope| {
                let breakpoint = Breakpoint::at(&position).on(&chosen);
                scope.spawn(|| [&other, &chosen].map(work));
                breakpoint.wait();
                assert!(other.count() > 0, "{position}");
                assert_eq!(chosen.count(), expected, "{position}");
            });
        }
    });
}

#[test]
fn even_when_self_is_an_arc() {
    direct(|| {
        let (other, chosen) = (Arc::<Steps>::default(), Arc::<Steps>::default());
        let breakpoint = Breakpoint::at(position!(start of Steps::by_arc)).on(&*chosen);
        let both = [other.clone(), chosen.clone()];
        thread::spawn(|| both.map(Steps::by_arc));
        breakpoint.wait();
        assert_eq!((other.count(), chosen.count()), (1, 0));
    });
}

#[test]
fn an_object_that_cannot_be_self_is_refused() {
    direct(|| {
        let steps = Arc::<Steps>::default();
        let refusal = panic_of(|| Breakpoint::at(position!(start of Steps::three)).on(&steps));
        assert!(refusal.contains("`&*"), "{refusal}");
        let refusal = panic_of(|| Breakpoint::at("start of free_function").on(&*steps));
        assert!(refusal.contains("has no `self`"), "{refusal}");
    });
}

#[test]
fn k1_the_nth_hit_counts_only_while_enabled() {
    with_steps(|scope, steps, _| {
        let worker = TestThread::scoped(scope, || steps.looping(9));
        let early = Breakpoint::at(line("loop body")).nth(3);
        let late = Breakpoint::at(line("loop body")).nth(2);
        late.disable();
        worker.start();
        early.wait();
        assert_eq!((steps.count(), late.hits()), (2, 0));
        late.enable();
        early.resume_until(&late);
        assert_eq!((steps.count(), late.hits()), (4, 2));
    });
}

#[test]
fn a_breakpoint_can_be_used_again_on_another_thread() {
    with_steps(|scope, one, other| {
        let breakpoint = Breakpoint::at(line("three 2"));
        for steps in [one, other] {
            let worker = TestThread::scoped(scope, || steps.three());
            breakpoint.rebind(&worker);
            worker.start();
            breakpoint.wait();
            assert_eq!((steps.count(), breakpoint.hits()), (1, 1));
            assert!(panic_of(|| breakpoint.rebind(&worker)).contains("resume it first"));
            breakpoint.resume();
            worker.join();
        }
    });
}

#[test]
fn two_breakpoints_at_one_place_both_hold_the_thread() {
    with_steps(|scope, steps, _| {
        let worker = TestThread::scoped(scope, || steps.three());
        let [first, second] = [(); 2].map(|()| Breakpoint::at(line("three 2")));
        worker.start();
        first.wait();
        first.resume_until(&second);
        assert_eq!((worker.run_until_idle(), steps.count()), (Status::Stopped, 1));
    });
}

#[test]
fn k4_one_breakpoint_may_have_several_positions() {
    with_steps(|scope, steps, _| {
        let breakpoint =
            Breakpoint::at_any([line("three 3"), line("outer 3"), line("three 2")]).nth(3);
        scope.spawn(|| steps.outer());
        assert_eq!(breakpoint.wait().line, line_number("outer 3"));
    });
}

#[test]
fn a_handler_sees_each_hit_and_decides_whether_to_stop() {
    direct(|| {
        let (steps, seen) = (Arc::<Steps>::default(), Arc::<Mutex<Vec<usize>>>::default());
        let (watched, log) = (steps.clone(), seen.clone());
        let breakpoint = Breakpoint::at(line("loop body")).handler(move |place| {
            assert_eq!(place.line, line_number("loop body"));
            assert_eq!(thread::current().name(), Some(&*place.thread));
            log.lock().unwrap().push(watched.count());
            if watched.count() == 2 { Hit::Stop } else { Hit::Continue }
        });
        let worker = TestThread::new(move || steps.looping(5));
        worker.start();
        breakpoint.wait();
        breakpoint.resume();
        worker.join();
        assert_eq!(*seen.lock().unwrap(), [0, 1, 2]);
    });
}

#[test]
fn a_handlers_panic_is_not_lost() {
    with_steps(|scope, steps, _| {
        let breakpoint = Breakpoint::at(line("three 2")).handler(|_| panic!("in the handler"));
        TestThread::scoped(scope, || steps.three()).join();
        assert_eq!(panic_of(|| drop(breakpoint)), "in the handler");
    });
}

#[test]
fn a_breakpoint_stops_threads_that_the_code_under_test_starts() {
    with_steps(|scope, one, other| {
        let breakpoint = Breakpoint::at(line("three 2")).thread_named("the second of two workers");
        for (name, steps) in
            [("the first of two workers", one), ("the second of two workers", other)]
        {
            thread::Builder::new().name(name.into()).spawn_scoped(scope, || steps.three()).unwrap();
        }
        breakpoint.wait();
        assert_eq!((one.count(), other.count()), (3, 1));
    });
}

#[test]
fn the_tests_own_thread_passes_a_breakpoint_that_it_made() {
    with_steps(|_, steps, _| {
        let breakpoint = Breakpoint::at(line("three 2"));
        steps.three();
        assert_eq!(breakpoint.hits(), 0);
    });
}

#[test]
fn waiting_in_vain_fails_at_once_and_says_where_each_thread_is() {
    with_steps(|scope, steps, _| {
        let guard = steps.guard();
        let blocked = TestThread::scoped(scope, || steps.locked());
        let finished = TestThread::scoped(scope, || steps.first_helper());
        let breakpoint = Breakpoint::at(line("locked 2"));
        blocked.start();
        finished.start();
        let reason = breakpoint.try_wait().unwrap_err().to_string();
        let lock_line = line_number("locked 2") - 1;
        for part in ["blocked in Mutex::lock", &format!("subjects.rs:{lock_line}"), "finished"] {
            assert!(reason.contains(part), "expected {part:?} in: {reason}");
        }
        drop(guard);
        breakpoint.wait();
        breakpoint.resume();
        assert!(panic_of(|| breakpoint.wait()).contains("already stopped a thread"));
        assert!(panic_of(|| breakpoint.resume()).contains("no thread is stopped"));
    });
}

#[test]
fn even_while_an_unrelated_thread_ticks_for_ever() {
    with_steps(|scope, steps, _| {
        let (_stop, stopped) = mpsc::channel::<()>();
        let tick = Duration::from_millis(1);
        scope.spawn(
            move || while stopped.recv_timeout(tick) == Err(mpsc::RecvTimeoutError::Timeout) {},
        );
        let worker = TestThread::scoped(scope, || steps.first_helper());
        let breakpoint = Breakpoint::at(line("three 2")).thread(&worker);
        worker.start();
        assert!(breakpoint.try_wait().unwrap_err().to_string().contains("has finished"));
    });
}

#[test]
fn a_count_is_refused_if_it_is_zero_or_late() {
    with_steps(|scope, steps, _| {
        assert!(panic_of(|| Breakpoint::at(line("three 1")).nth(0)).contains("counted from 1"));
        let breakpoint = Breakpoint::at(line("three 1"));
        scope.spawn(|| steps.three());
        breakpoint.wait();
        assert!(panic_of(|| breakpoint.nth(2)).contains("already stopped a thread"));
    });
}
