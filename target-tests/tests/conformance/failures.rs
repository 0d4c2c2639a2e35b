//! How a sweep fails: whose panic it was, what was thrown, and what never happened.

use std::hash::{BuildHasher, RandomState};
use std::panic::panic_any;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use target_tests::support::{finish, plain_test, replay, run_test, test_binary};
use weaver::{Role, RunResult, SweepOptions, position};

use crate::subjects::{Steps, Tally};
use crate::support::{assert_fails, line, line_number, panic_of};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    SetUp,
    BeforeTarget,
    AfterTarget,
    TearDown,
}

const STAGES: [Stage; 4] = [Stage::SetUp, Stage::BeforeTarget, Stage::AfterTarget, Stage::TearDown];

/// A sweep in which `culprit` does `mischief` at one stage.
fn sweep_with(
    culprit: Role,
    stage: Stage,
    mischief: fn(Stage),
    options: SweepOptions,
) -> RunResult {
    let at = move |role, now| (role == culprit && now == stage).then(|| mischief(now));
    let run = move |role, steps: &Steps| {
        at(role, Stage::BeforeTarget);
        steps.three();
        at(role, Stage::AfterTarget);
    };
    weaver::sweep(Steps::default)
        .main_with(
            |_| at(Role::MAIN, Stage::SetUp),
            |steps, _| run(Role::MAIN, steps),
            |_, _| at(Role::MAIN, Stage::TearDown).unwrap_or(()),
        )
        .secondary_with(
            |_| at(Role::SECONDARY, Stage::SetUp),
            |steps, _| run(Role::SECONDARY, steps),
            |_, _| at(Role::SECONDARY, Stage::TearDown).unwrap_or(()),
        )
        .options(options)
        .try_run()
}

fn each_line() -> SweepOptions {
    SweepOptions::function("Steps::three")
}

#[test]
fn e1_e2_a_panic_is_in_its_own_threads_slot_alone() {
    for role in [Role::MAIN, Role::SECONDARY] {
        for stage in STAGES {
            let mut result = sweep_with(role, stage, |stage| panic!("in {stage:?}"), each_line());
            assert_fails(&result, "panic", role, &format!("in {stage:?}"));
            assert!(result.panics()[0].location.as_ref().unwrap().contains("failures.rs"));
            let payload = result.take_payload(role).unwrap();
            assert_eq!(payload.downcast_ref(), Some(&format!("in {stage:?}")));
        }
    }
}

#[test]
fn e1_e2_inside_direct_the_payload_is_the_very_value() {
    weaver::direct(|| {
        for role in [Role::MAIN, Role::SECONDARY] {
            for stage in STAGES {
                let mut result = sweep_with(role, stage, |stage| panic_any(stage), each_line());
                assert_eq!(result.panics().len(), 1, "{result}");
                assert_eq!(result.take_payload(role).unwrap().downcast_ref(), Some(&stage));
            }
        }
    });
}

#[test]
fn both_threads_may_fail_and_the_result_says_where_main_was() {
    let result = weaver::sweep(Steps::default)
        .main(|steps| {
            steps.three();
            assert_eq!(steps.count(), 3, "main");
        })
        .secondary(|steps| {
            if steps.count() == 2 {
                steps.tally.add();
                panic!("secondary");
            }
        })
        .options(each_line())
        .try_run();
    assert!(result.panic_of(Role::MAIN).unwrap().message.contains("main"), "{result}");
    assert_eq!(result.panic_of(Role::SECONDARY).unwrap().message, "secondary");
    assert_eq!(result.stopped_at().unwrap().line, line_number("three 3"));
    assert_eq!(result.executions(), 3);
}

#[test]
fn a_failure_skips_the_check_but_not_the_tear_down() {
    weaver::direct(|| {
        let (checks, tear_downs) = (Tally::default(), Tally::default());
        let result = weaver::sweep(Steps::default)
            .main(Steps::three)
            .secondary(Steps::throwing)
            .after(|_| checks.add())
            .tear_down(|_| tear_downs.add())
            .stop_at(line("three 2"))
            .try_run();
        assert_fails(&result, "panic", Role::SECONDARY, "thrown on purpose");
        assert_eq!((checks.get(), tear_downs.get()), (0, 1));
    });
}

#[test]
fn o1_to_o4_a_timeout_blames_the_thread_that_sleeps() {
    let limited = || each_line().timeout(Duration::from_millis(100));
    let sleep = |_| thread::sleep(Duration::from_secs(5));
    for role in [Role::MAIN, Role::SECONDARY] {
        for stage in [Stage::BeforeTarget, Stage::AfterTarget] {
            assert_fails(&sweep_with(role, stage, sleep, limited()), "timeout", role, "100ms");
            sweep_with(role, stage, sleep, each_line()).assert_passed();
        }
    }
}

#[test]
fn o5_or_the_secondary_if_a_sleeping_third_thread_has_its_lock() {
    static LOCK: Mutex<()> = Mutex::new(());
    let before = || {
        let (locked, has_locked) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let _guard = LOCK.lock();
            locked.send(()).unwrap();
            thread::sleep(Duration::from_secs(5));
        });
        has_locked.recv().unwrap();
        Steps::default()
    };
    let result = weaver::sweep(before)
        .main(Steps::three)
        .secondary(|_| drop(LOCK.lock()))
        .options(each_line().timeout(Duration::from_millis(100)))
        .try_run();
    assert_fails(&result, "timeout", Role::SECONDARY, "Mutex::lock");
}

#[test]
fn w9_a_stop_that_main_never_reaches_is_no_pass() {
    let idle = || weaver::sweep(Steps::default).main(Steps::first_helper).secondary(Steps::three);
    let result = idle().stop_at(position!(start of Steps::three)).try_run();
    assert_fails(&result, "unreached", Role::MAIN, "Steps::three");
    assert_eq!(result.stopped_at(), None);
    assert_fails(&idle().options(each_line()).try_run(), "unreached", Role::MAIN, "Steps::three");
}

#[test]
fn an_unreached_stop_does_not_hide_mains_panic() {
    let result = weaver::sweep(Steps::default)
        .main(Steps::throwing)
        .secondary(Steps::three)
        .stop_at(position!(start of Steps::three))
        .try_run();
    assert_fails(&result, "panic", Role::MAIN, "thrown on purpose");
}

#[test]
fn a_deadlock_is_its_own_verdict() {
    let result = weaver::sweep(Steps::default)
        .main(|steps| {
            let _first = steps.guard();
            steps.three();
            drop(steps.shared.write());
        })
        .secondary(|steps| {
            let _second = steps.shared.write();
            drop(steps.guard());
        })
        .options(each_line())
        .try_run();
    assert_eq!(result.verdict(), "deadlock", "{result}");
    assert_eq!(result.stopped_at().unwrap().line, line_number("three 1"));
    assert!(result.to_string().contains("RwLock::write"), "{result}");
}

#[test]
fn an_incomplete_sweep_is_refused() {
    let sweep = || weaver::sweep(Steps::default).main(Steps::three);
    assert!(panic_of(|| sweep().run()).contains("`.secondary(..)`"));
    assert!(panic_of(|| sweep().secondary(Steps::three).run()).contains("nowhere to stop"));
    assert!(panic_of(|| each_line().starting_at(line("three 1"), 0)).contains("counted from 1"));
}

#[test]
#[ignore = "fails on purpose"]
#[should_panic]
fn misspelt_sweep() {
    let sweep = weaver::sweep(Steps::default).main(Steps::three).secondary(Steps::three);
    sweep.options(SweepOptions::function("Steps::thre")).run();
}

#[test]
#[ignore = "fails on purpose"]
#[should_panic]
fn misspelt_breakpoint() {
    weaver::direct(|| drop(weaver::Breakpoint::at("start of Steps::thre")));
}

#[test]
fn a_misspelt_position_is_an_error_even_in_a_test_that_should_panic() {
    for test in ["failures::misspelt_sweep", "failures::misspelt_breakpoint"] {
        run_test(&[], test).assert_status(2).assert_says("subjects::Steps::three");
    }
}

#[test]
#[ignore = "fails on purpose"]
fn sweep_of_random_bytes() {
    let secondary = |_: &Steps| panic!("drew {}", RandomState::new().hash_one(0));
    weaver::sweep(Steps::default)
        .main(Steps::three)
        .secondary(secondary)
        .options(each_line())
        .run();
}

#[test]
fn a_failed_sweep_has_a_token_that_replays_its_random_bytes() {
    let test = "failures::sweep_of_random_bytes";
    let found = run_test(&["--seed", "7", "--save"], test);
    found.assert_says("not saved: the test itself says where threads stop");
    let replayed = replay(found.token(), &[&test_binary(), "--exact", test]);
    assert_eq!(replayed.assert_verdict("panic").record()["message"], found.record()["message"]);
    assert_ne!(run_test(&[], test).record()["message"], found.record()["message"]);
}

#[test]
#[ignore = "fails on purpose"]
fn breakpoint_outside_direct() {
    drop(weaver::Breakpoint::at("start of Steps::three"));
}

#[weaver::test]
#[ignore = "fails on purpose"]
fn direct_inside_a_search() {
    weaver::direct(|| ());
}

#[test]
fn steering_threads_in_the_wrong_kind_of_test_is_refused_with_the_remedy() {
    let run = |test| finish(&mut plain_test(test));
    run("failures::breakpoint_outside_direct").assert_status(101).assert_says("`weaver::direct(");
    run("failures::direct_inside_a_search").assert_status(101).assert_says("inside a search");
}
