//! Positions: what a thread has done when it stops at each kind, and which are refused.

use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{Context, Waker};

use target_tests::guide::MyList;
use weaver::{CodePosition, direct, function, position};

use crate::subjects::{Accept, Circle, Shape, Square, Steps, Tally, free_function, going_round};
use crate::support::{at_each_hit, line, line_number};

#[track_caller]
fn assert_counts(position: impl Into<CodePosition>, work: fn(&Steps), expected: &[usize]) {
    let position = position.into();
    assert_eq!(at_each_hit(&position, work, Steps::count), expected, "{position}");
}

#[track_caller]
fn assert_refused(position: impl Into<CodePosition>, parts: &[&str]) {
    let position = position.into();
    let reason = position.check().expect_err(&position.to_string()).to_string();
    assert!(parts.iter().all(|part| reason.contains(part)), "expected {parts:?} in: {reason}");
}

#[test]
fn r1_to_r12_c1_to_c3_paths_and_strings_give_the_same_stops() {
    direct(|| {
        for (by_path, text, expected) in [
            (position!(start of Steps::outer), "start of conformance::Steps::outer", 0),
            (position!(end of Steps::outer), "end of Steps::outer", 5),
            (position!(in Steps::outer, before Steps::three), "in Steps::outer, before three", 1),
            (position!(in Steps::outer, after Steps::three), "in Steps::outer, after three", 4),
        ] {
            assert_counts(by_path, Steps::outer, &[expected]);
            assert_counts(text, Steps::outer, &[expected]);
        }
    });
}

#[test]
fn c4_c5_q1_q3_positions_are_equal_only_to_their_like() {
    let all = || {
        [
            position!(start of Steps::outer),
            position!(start of Steps::three),
            position!(end of Steps::outer),
            position!(in Steps::outer, before Steps::three),
            position!(in Steps::outer, after Steps::three),
            position!(in Steps::outer, after Tally::add),
            line("three 1"),
        ]
    };
    for (row, one) in all().iter().enumerate() {
        assert_eq!(one.to_string().parse().as_ref(), Ok(one));
        assert!(all().iter().enumerate().all(|(column, other)| (one == other) == (row == column)));
    }
}

#[test]
fn c6_c8_an_overloaded_name_is_refused_but_can_be_qualified() {
    direct(|| {
        let work = |steps: &Steps| {
            steps.accept(1u8);
            steps.accept(1u16);
        };
        assert_counts(position!(end of <Steps as Accept<u8>>::accept), work, &[8]);
        assert_counts("end of <Steps as Accept<u16>>::accept", work, &[16]);
        assert_refused("start of Steps::accept", &["ambiguous", "Accept<u8>", "Accept<u16>"]);
    });
}

#[test]
fn c7_c9_q4_q5_what_has_no_code_is_refused_with_suggestions() {
    direct(|| {
        assert_refused("start of Steps::calling_twise", &["no function", "Steps::calling_twice"]);
        assert_refused("start of Tally::three", &["no function", "Steps::three"]);
        assert_refused("start of Steps::never_called", &["never called"]);
        assert_refused("start of Mutex::lock_contended", &["precompiled"]);
        assert_refused("in Steps::outer, after thre", &["no call to `thre`", "Steps::three"]);
        assert_refused("in Steps::three, after locking", &["no call that takes a lock"]);
        assert_refused("start of Steps::three()", &["not a path"]);
        assert_refused(CodePosition::start_of(""), &["not a path"]);
        assert_refused("conformance/subject.rs:1", &["no code", "conformance/subjects.rs"]);
        assert_refused("lib.rs:1", &["lib.rs"]);
        assert_refused(CodePosition::line("conformance/subjects.rs", 0), &["has no code"]);
        let nearest = ["three 2", "three 3"].map(|it| format!("subjects.rs:{}", line_number(it)));
        assert_refused(line("a comment"), &["has no code", &nearest[0], &nearest[1]]);
    });
}

#[test]
fn a_function_lists_its_lines_and_a_type_its_functions() {
    let lines = weaver::lines_of(function!(Steps::three)).unwrap();
    let numbers: Vec<String> = lines.iter().map(|it| it.to_string().replace("rs:", " ")).collect();
    let numbers: Vec<u32> =
        numbers.iter().map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!(numbers, ["three 1", "three 2", "three 3", "three end"].map(line_number));
    direct(|| assert_counts(&lines[1], Steps::three, &[1]));

    let functions = weaver::functions_of("Square").unwrap();
    let names = functions.iter().map(|path| path.rsplit("::").next().unwrap());
    assert_eq!(BTreeSet::from_iter(names), BTreeSet::from(["draw", "draw_twice"]));
    assert!(weaver::functions_of("Sqare").unwrap_err().to_string().contains("`Sqare`"));
}

#[test]
fn a_line_is_hit_once_each_time_that_it_runs() {
    direct(|| {
        assert_counts(line("loop body"), |steps| steps.looping(3), &[0, 1, 2]);
        assert_counts(line("locked 2"), Steps::locked, &[1]);
        assert_counts(line("in closure"), Steps::with_closures, &[0, 1]);
        assert_counts(line("third case"), |steps| (0..6).for_each(|it| steps.branching(it)), &[11]);
    });
}

#[test]
fn n2_n3_the_end_is_reached_by_any_return_and_by_unwinding() {
    direct(|| {
        let each_case = |steps: &Steps| (3..6).for_each(|kind| steps.branching(kind));
        assert_counts(position!(end of Steps::branching), each_case, &[13, 13, 15]);
        assert_counts(position!(end of Steps::recursing), |steps| steps.recursing(2), &[4, 5, 6]);
        let throwing = Steps::throwing_with_clean_up;
        assert_counts(position!(end of Steps::throwing), throwing, &[1]);
        assert_counts(position!(end of Steps::throwing_with_clean_up), throwing, &[2]);
        assert_counts("in Steps::throwing_with_clean_up, after throwing", throwing, &[]);
    });
}

#[test]
fn calls_that_are_inlined_or_go_to_another_crate() {
    direct(|| {
        assert_counts(
            position!(in Steps::inlining, before Steps::always_inlined),
            Steps::inlining,
            &[1],
        );
        assert_counts(
            position!(in Steps::inlining, after Steps::always_inlined),
            Steps::inlining,
            &[3],
        );
        assert_counts(
            position!(in Steps::always_inlined, after Tally::add),
            Steps::inlining,
            &[2, 3],
        );
        assert_counts(position!(in Steps::inlining, after Tally::add), Steps::inlining, &[1, 4]);

        fn fill(list: &MyList) {
            list.add("A");
            list.add("B");
        }
        let lengths =
            at_each_hit(position!(in fill, after MyList::add), fill, |it| it.items().len());
        assert_eq!(lengths, [1, 2]);
    });
}

#[test]
fn q2_calls_through_a_vtable_or_a_pointer_match_by_their_target() {
    direct(|| {
        let work = |steps: &Steps| steps.dispatching(&[&Square, &Circle, &Square], free_function);
        assert_counts(
            position!(in Steps::dispatching, after <dyn Shape>::draw),
            work,
            &[1, 11, 12],
        );
        assert_counts(position!(in Steps::dispatching, before Circle::draw), work, &[1]);
        assert_counts(position!(in Steps::dispatching, after Square::draw), work, &[1, 12]);
        assert_counts(position!(in Steps::dispatching, after free_function), work, &[13]);
    });
}

#[test]
fn b4_to_b6_free_functions_trait_methods_and_provided_methods() {
    direct(|| {
        let work = |steps: &Steps| {
            free_function(&steps.tally);
            Square.draw_twice(&steps.tally);
            Circle.draw_twice(&steps.tally);
        };
        assert_counts(position!(end of free_function), work, &[1]);
        assert_counts(position!(start of Circle::draw), work, &[3, 13]);
        assert_counts("start of Shape::draw", work, &[1, 2, 3, 13]);
        assert_counts(position!(end of Circle::draw_twice), work, &[23]);
        assert_counts(position!(in Square::draw_twice, after Square::draw), work, &[2, 3]);
    });
}

#[test]
fn a_generic_function_as_a_whole_or_one_instantiation() {
    direct(|| {
        let work = |steps: &Steps| {
            steps.generic(1u8);
            steps.generic(vec![1u8]);
        };
        assert_counts("start of Steps::generic", work, &[0, 1]);
        assert_counts(position!(start of Steps::generic::<u8>), work, &[0]);
        assert_counts(position!(start of Steps::generic::<Vec<u8>>), work, &[1]);
    });
}

#[test]
fn a_line_that_closes_a_long_loop_has_one_hit_a_round() {
    direct(|| {
        let counter = weaver::Breakpoint::at(line("jump back")).nth(10_000);
        std::thread::spawn(|| going_round(2_000)).join().unwrap();
        assert_eq!(counter.hits(), 2_000);
    });
}

#[test]
fn closures() {
    direct(|| {
        let work = Steps::with_closures;
        assert_counts(position!(end of closure 0 in Steps::with_closures), work, &[1, 2]);
        assert_counts(position!(start of closure 1 in Steps::with_closures), work, &[2]);
        assert_counts(position!(in Steps::with_closures, before Tally::add), work, &[0, 1]);
        let either = position!(start of closure in Steps::with_closures);
        assert_refused(either, &["ambiguous", "{closure#0}", "{closure#1}"]);
    });
}

#[test]
fn any_fn_trait_names_every_call_of_a_closure() {
    direct(|| {
        let work = |steps: &Steps| steps.calling_back(|| (), &|| (), Box::new(|| ()));
        assert_counts("in Steps::calling_back, before Fn::call", work, &[0, 1, 2]);
        assert_counts("in Steps::calling_back, after FnOnce::call_once", work, &[0, 1, 2]);
        assert_refused("in Steps::fetching, before Fn::call", &["makes no call"]);
    });
}

#[test]
fn a_call_through_a_shim_is_one_hit() {
    direct(|| assert_counts(position!(start of Steps::tracking), Steps::tracking, &[0]));
}

#[test]
fn an_async_body_starts_at_its_first_poll_and_ends_at_its_last() {
    fn work(steps: &Steps) {
        let mut future = pin!(steps.fetching());
        steps.tally.set(10);
        while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            steps.tally.set(20);
        }
    }
    direct(|| {
        assert_counts(position!(start of Steps::fetching), work, &[10]);
        assert_counts(position!(in Steps::fetching, after Tally::add), work, &[11, 21]);
        assert_counts(line("after await"), work, &[20]);
        assert_counts(position!(end of Steps::fetching), work, &[21]);

        let (other, chosen) = (Steps::default(), Steps::default());
        std::thread::scope(|scope| {
            let start = weaver::Breakpoint::at(position!(start of Steps::fetching)).on(&chosen);
            let resumed = weaver::Breakpoint::at(line("after await")).on(&chosen);
            scope.spawn(|| [&other, &chosen].map(work));
            start.wait();
            assert_eq!((other.count(), chosen.count()), (21, 10));
            let end = weaver::Breakpoint::at(position!(end of Steps::fetching)).on(&chosen);
            start.resume_until(&resumed);
            resumed.resume_until(&end);
            assert_eq!(chosen.count(), 21);
        });
    });
}

#[test]
fn before_and_after_taking_and_releasing_a_lock() {
    direct(|| {
        let look = |steps: &Steps| (steps.count(), steps.lock.try_lock().is_err());
        for (position, expected) in [
            (position!(in Steps::locked, before locking), (1, false)),
            (position!(in Steps::locked, after locking), (1, true)),
            (position!(in Steps::locked, before unlocking), (3, true)),
            (position!(in Steps::locked, after unlocking), (3, false)),
        ] {
            assert_eq!(at_each_hit(&position, Steps::locked, look), [expected], "{position}");
        }
        let work = Steps::locking_three_ways;
        assert_counts(position!(in Steps::locking_three_ways, after locking), work, &[0, 1, 2]);
        assert_counts(position!(in Steps::locking_three_ways, before unlocking), work, &[0, 1, 2]);
    });
}
