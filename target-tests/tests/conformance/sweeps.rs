//! The interleaved runner. A "split" is how many steps main has taken when the secondary runs.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;

use weaver::{
    BlockingAnswer, Breakpoint, Role, Sweep, SweepOptions, function, position, type_names,
};

use crate::subjects::{Circle, Handle, Journal, Shape, Square, Steps, Tally};
use crate::support::{assert_fails, block_on, line, line_number, observed};

fn splits<'a>(main: fn(&Steps)) -> Sweep<'a, Steps> {
    weaver::sweep(Steps::default).main(main).secondary(|steps| weaver::observe(steps.count()))
}

#[track_caller]
fn assert_splits(main: fn(&Steps), options: SweepOptions, expected: &[usize]) {
    let result = splits(main).options(options).try_run();
    assert_eq!(Vec::from_iter(observed(&result)), expected);
}

#[test]
fn i1_each_line_is_a_stop() {
    let result = splits(Steps::three).options(SweepOptions::function("Steps::three")).try_run();
    assert_eq!(observed(&result), BTreeSet::from([0, 1, 2, 3]));
    let lines: Vec<u32> = result.stops().iter().map(|stop| stop.line).collect();
    assert_eq!(lines, ["three 1", "three 2", "three 3", "three end", "three end"].map(line_number));
    assert_eq!(result.executions(), 5);
    assert!(result.is_complete());
}

#[test]
fn i2_the_lines_of_callees_are_not() {
    assert_splits(Steps::calling, SweepOptions::function("Steps::calling"), &[0, 1, 2, 3]);
    assert_splits(Steps::outer, SweepOptions::function("Steps::outer"), &[0, 1, 4, 5]);
}

#[test]
fn i3_i4_a_sweep_starts_at_the_nth_hit_of_a_position() {
    let from = |name: &str, hit| {
        let start = weaver::CodePosition::before(name, function!(Steps::first_helper));
        SweepOptions::function(name).starting_at(start, hit)
    };
    assert_splits(Steps::calling, from("Steps::calling", 1), &[1, 2, 3]);
    assert_splits(Steps::calling_twice, from("Steps::calling_twice", 2), &[2, 3]);
    let result = splits(Steps::calling_twice).options(from("Steps::calling_twice", 3)).try_run();
    assert_fails(&result, "unreached", Role::MAIN, "2 of the 3");
}

#[test]
fn i5_listed_positions_are_the_only_stops() {
    let positions = [
        position!(in Steps::calling, before Steps::first_helper),
        position!(in Steps::calling, after Steps::second_helper),
    ];
    assert_splits(Steps::calling, SweepOptions::at(positions), &[1, 2]);
}

#[test]
fn i6_recursion_under_a_reentrant_lock() {
    let result = weaver::sweep(Steps::default)
        .main(|steps| steps.recursing(1))
        .secondary(|steps| {
            let _guard = steps.parking.lock();
            weaver::observe(steps.count());
        })
        .options(SweepOptions::function(function!(Steps::recursing)))
        .try_run();
    assert_eq!(observed(&result), BTreeSet::from([0, 4]));
}

#[test]
fn each_hit_of_a_line_in_a_loop_is_a_stop() {
    let options = SweepOptions::function(function!(Steps::looping));
    assert_splits(|steps| steps.looping(4), options, &[0, 1, 2, 3, 4]);
}

#[test]
fn a_long_loop_has_one_run_for_each_stop_and_in_order() {
    let options = SweepOptions::function(function!(Steps::looping));
    let result = splits(|steps| steps.looping(200)).options(options).try_run();
    assert_eq!(observed(&result), BTreeSet::from_iter(0..=200));
    let in_body = result.stops().into_iter().filter(|stop| stop.line == line_number("loop body"));
    assert_eq!(in_body.count(), 200);
}

#[test]
fn the_rounds_of_a_spin_that_repeat_are_not() {
    let options = || SweepOptions::types(type_names![Steps]);
    let for_the_secondary = weaver::sweep(Steps::default)
        .main(Steps::awaiting_a_step)
        .secondary(|steps| steps.tally.add())
        .options(options())
        .try_run();
    for_the_secondary.assert_passed();
    assert!(for_the_secondary.executions() < 100, "{for_the_secondary}");

    let for_a_helper = |steps: &Steps| {
        thread::scope(|scope| {
            scope.spawn(|| steps.tally.add());
            steps.awaiting_a_step();
        })
    };
    assert_splits(for_a_helper, options(), &[0, 1, 2, 3]);
}

#[test]
fn a_sweep_follows_main_through_a_panic_that_it_catches() {
    let main = |steps: &Steps| {
        for _ in 0..2 {
            std::panic::catch_unwind(AssertUnwindSafe(|| steps.throwing())).unwrap_err();
        }
    };
    let result = splits(main).options(SweepOptions::function("Steps::throwing")).try_run();
    assert_eq!(observed(&result), BTreeSet::from([0, 1, 2]));
    assert_eq!(result.stops().iter().filter(|stop| stop.detail.is_some()).count(), 2);
}

#[test]
fn the_closures_of_a_function_are_swept_with_it() {
    let options = SweepOptions::function(function!(Steps::with_closures));
    assert_splits(Steps::with_closures, options, &[0, 1, 2]);
}

#[test]
fn the_types_under_test_choose_the_stops() {
    let main = |steps: &Steps| {
        steps.outer();
        steps.outer();
    };
    let types = || type_names![Steps];
    assert_splits(main, SweepOptions::first_call(types()), &[0, 1, 4, 5]);
    assert_splits(main, SweepOptions::types(types()), &Vec::from_iter(0..=10));
    let less = SweepOptions::types(types()).except([function!(Steps::three)]);
    assert_splits(main, less, &[0, 1, 4, 5, 6, 9, 10]);
    assert_splits(main, SweepOptions::functions(["Steps::three"]), &[1, 2, 3, 4, 6, 7, 8, 9]);
}

#[test]
fn the_first_call_includes_the_work_that_it_returns() {
    let first = || SweepOptions::first_call(type_names![Steps]);
    assert_splits(|steps| block_on(steps.fetching_boxed()), first(), &[0, 1, 2]);
    let main = |steps: &Steps| {
        steps.lazily().for_each(drop);
        steps.three();
    };
    assert_splits(main, first(), &[0, 1, 2]);
}

#[test]
fn a_dereference_is_not_the_first_call() {
    let options = SweepOptions::first_call(type_names![Handle<4>, Steps]);
    assert_splits(|steps| Handle::<4>(steps).three(), options, &[0, 1, 2, 3]);
}

#[test]
fn a_type_may_have_const_arguments_and_methods_on_its_references() {
    let main = |steps: &Steps| {
        Handle::<4>(steps).three();
        Handle::<8>(steps).three();
    };
    assert_splits(main, SweepOptions::types(type_names![Handle<8>]), &[3]);
    assert_splits(|mut steps| steps += 1, SweepOptions::types(type_names![Steps]), &[0, 1, 2]);
}

#[test]
fn d4_trait_methods_belong_to_their_type_and_to_their_trait() {
    let main = |steps: &Steps| {
        Square.draw_twice(&steps.tally);
        Circle.draw(&steps.tally);
    };
    assert_splits(main, SweepOptions::first_call(type_names![Square]), &[0, 1, 2]);
    assert_splits(main, SweepOptions::types(type_names![Circle]), &[2, 12]);
    assert_splits(main, SweepOptions::types(type_names![dyn Shape]), &[0, 1, 2, 12]);
}

#[test]
fn a_race_within_one_line_needs_lines_to_be_split() {
    let sweep = |options| {
        weaver::sweep(Steps::default)
            .main(Steps::one_line_increment)
            .secondary(Steps::one_line_increment)
            .observe(Steps::count)
            .options(options)
            .try_run()
    };
    let lines = SweepOptions::function(function!(Steps::one_line_increment));
    assert_eq!(observed(&sweep(lines.clone())), BTreeSet::from([2]));
    assert_eq!(observed(&sweep(lines.split_lines())), BTreeSet::from([1, 2]));
}

fn needing_the_lock<'a>() -> Sweep<'a, Steps> {
    weaver::sweep(Steps::default).main(Steps::locked).secondary(|steps| {
        let _guard = steps.guard();
        weaver::observe(steps.count());
    })
}

#[test]
fn main_runs_only_until_a_blocked_secondary_is_free() {
    let lines = SweepOptions::function(function!(Steps::locked));
    assert_eq!(
        observed(&needing_the_lock().options(lines).try_run()),
        BTreeSet::from([0, 1, 3, 4])
    );
    assert_eq!(
        observed(&needing_the_lock().stop_at(line("locked 2")).try_run()),
        BTreeSet::from([3])
    );
}

#[test]
fn a_secondary_that_must_not_block() {
    let options = || SweepOptions::function(function!(Steps::locked)).must_not_block();
    let result = needing_the_lock().options(options()).try_run();
    assert_fails(&result, "blocking", Role::SECONDARY, "Mutex::lock");
    assert_eq!(result.stopped_at().map(|stop| stop.line), Some(line_number("locked 2")));
    splits(Steps::locked).options(options()).run();
}

#[test]
fn a_secondary_that_spins_or_awaits_a_signal_is_freed_too() {
    #[derive(Default)]
    struct Signals {
        steps: Steps,
        flag: AtomicBool,
        ready: (Mutex<bool>, Condvar),
    }
    let waits: [fn(&Signals); 2] = [
        |signals| {
            while !signals.flag.load(SeqCst) {
                std::hint::spin_loop();
            }
        },
        |signals| {
            drop(signals.ready.1.wait_while(signals.ready.0.lock().unwrap(), |ready| !*ready))
        },
    ];
    for wait in waits {
        let result = weaver::sweep(Signals::default)
            .main(|signals| {
                signals.steps.three();
                signals.flag.store(true, SeqCst);
                *signals.ready.0.lock().unwrap() = true;
                signals.ready.1.notify_all();
                signals.steps.three();
            })
            .secondary(|signals| {
                wait(signals);
                weaver::observe(signals.steps.count());
            })
            .stop_at(line("three 2"))
            .try_run();
        assert_eq!(observed(&result), BTreeSet::from([3]));
    }
}

#[test]
fn threads_that_the_secondary_starts_run_while_main_stays_stopped() {
    let result = weaver::sweep(Steps::default)
        .main(Steps::three)
        .secondary(|steps| {
            thread::scope(|scope| drop(scope.spawn(|| weaver::observe(steps.count()))))
        })
        .options(SweepOptions::function("Steps::three").must_not_block())
        .try_run();
    assert_eq!(observed(&result), BTreeSet::from([0, 1, 2, 3]));
}

#[test]
fn main_may_wait_for_the_secondary_or_count_on_its_having_run() {
    let before = || {
        let (sender, receiver) = mpsc::channel();
        (Steps::default(), sender, Mutex::new(receiver))
    };
    for waits in [true, false] {
        let result = weaver::sweep(before)
            .main(|(steps, _, receiver)| {
                steps.three();
                let receiver = receiver.lock().unwrap();
                if waits { receiver.recv().unwrap() } else { receiver.try_recv().unwrap() }
            })
            .secondary(|(steps, sender, _)| {
                weaver::observe(steps.count());
                sender.send(()).unwrap();
            })
            .options(SweepOptions::function("Steps::three"))
            .try_run();
        assert_eq!(observed(&result), BTreeSet::from([0, 1, 2, 3]));
    }
}

#[test]
fn each_listed_breakpoint_has_a_run_in_which_the_others_are_off() {
    let result = weaver::sweep(|| ([Steps::default(), Steps::default()], BlockingAnswer::new(())))
        .main(|([first, second], answer)| {
            first.looping(3);
            answer.answer();
            second.looping(3);
        })
        .secondary(|([first, second], answer)| {
            answer.answer();
            weaver::observe(first.count() + second.count());
        })
        .stop_on(|_| Breakpoint::at(line("loop body")).nth(2))
        .stop_on(|(_, answer)| answer.clone())
        .stop_on(|([_, second], _)| Breakpoint::at(line("loop body")).on(second).nth(3))
        .try_run();
    assert_eq!(observed(&result), BTreeSet::from([1, 3, 5]));
    assert_eq!(result.executions(), 3);
}

#[test]
fn each_thread_sets_up_and_tears_down_on_its_own_thread_in_order() {
    let set_up = |who| {
        move |journal: &Journal| {
            journal.write(who, 0);
            thread::current().id()
        }
    };
    let tear_down = |who| {
        move |journal: &Journal, id| {
            assert_eq!(thread::current().id(), id);
            journal.write(who, 9);
        }
    };
    let result = weaver::sweep(Journal::default)
        .main_with(set_up('A'), |journal, _| journal.first('A'), tear_down('A'))
        .secondary_with(set_up('B'), |journal, _| journal.write('B', 1), tear_down('B'))
        .stop_at(position!(start of Journal::inner))
        .observe(Journal::read)
        .try_run();
    assert_eq!(result.outcomes(), BTreeSet::from([r#""A0 B0 A1 B1 A2 A3 A4 A9 B9""#]));
}

#[test]
fn every_run_starts_from_the_same_statics() {
    static RUNS: Mutex<usize> = Mutex::new(0);
    let result = weaver::sweep(Steps::default)
        .main(Steps::three)
        .secondary(|_| *RUNS.lock().unwrap() += 1)
        .observe(|_| *RUNS.lock().unwrap())
        .options(SweepOptions::function("Steps::three"))
        .try_run();
    assert_eq!(observed(&result), BTreeSet::from([1]));
}

#[test]
fn inside_direct_the_runs_share_the_tests_own_state() {
    weaver::direct(|| {
        let (seen, checks) = (Mutex::new(Vec::new()), Tally::default());
        let result = weaver::sweep(Steps::default)
            .main(Steps::three)
            .secondary(|steps| seen.lock().unwrap().push(steps.count()))
            .after(|_| checks.add())
            .options(SweepOptions::function("Steps::three"))
            .try_run();
        result.assert_passed();
        assert_eq!(*seen.lock().unwrap(), [0, 1, 2, 3, 3]);
        assert_eq!((checks.get(), result.executions()), (5, 5));
    });
}
