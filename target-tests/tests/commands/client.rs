//! The client API, as users call it under plain `cargo test`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use target_tests::classics::{self, Twin, UniqueList};
use target_tests::support::{finish, plain_test, replay, run_test, test_binary, weaverd};
use weaver::{Interleave, Options, Role};

fn brief() -> Options {
    Options::new().executions(300)
}

fn put_twice(twin: Twin) -> Interleave<'static, UniqueList> {
    weaver::interleave(UniqueList::default)
        .thread(move |list| list.put_if_absent("A", twin))
        .thread(move |list| list.put_if_absent("A", twin))
        .options(brief())
}

fn one_item(list: &UniqueList) {
    assert_eq!(list.count(), 1);
}

#[test]
fn one_test_may_search_several_times() {
    put_twice(Twin::Fixed).after(one_item).run();
    let result = put_twice(Twin::Buggy).after(one_item).try_run();
    assert_eq!((result.verdict(), result.preemptions()), ("panic", Some(1)), "{result}");
    let panic = result.panic_of(Role::After).unwrap();
    assert!(panic.message.contains("left: 2"), "{panic}");
    assert!(panic.location.as_ref().unwrap().contains("client.rs"), "{panic}");
    put_twice(Twin::Fixed).after(one_item).run();

    // The token names the second search.
    let name = "client::one_test_may_search_several_times";
    if !weaver::session::channel::is_open() {
        let token = result.replay_token().unwrap();
        replay(token, &[&test_binary(), "--exact", name]).assert_verdict("panic");
        run_test(&[], name).assert_verdict("pass").assert_says("as the test expects");
    }
}

#[test]
fn the_final_check_sees_what_the_threads_returned() {
    let one_winner = |twin| {
        let check = |_: &_, added: &weaver::Returned| {
            assert_ne!(added.get::<bool>(0), added.get::<bool>(1));
        };
        put_twice(twin).after_with(check).try_run().passed()
    };
    assert_eq!([Twin::Buggy, Twin::Fixed].map(one_winner), [false, true]);
}

#[test]
fn three_threads_give_every_outcome() {
    let mut test = weaver::interleave(|| AtomicU32::new(0)).options(brief());
    for _ in 0..3 {
        test = test.thread(|counter| counter.store(counter.load(SeqCst) + 1, SeqCst));
    }
    let result = test.observe(|counter| counter.load(SeqCst)).try_run();
    assert_eq!(result.outcomes(), ["1", "2", "3"].into(), "{result}");
}

#[test]
fn each_threads_panic_is_kept() {
    let result = weaver::interleave(|| ())
        .thread(|()| assert_eq!(1, 2, "first"))
        .thread(|()| ())
        .thread(|()| assert_eq!(1, 3, "third"))
        .after(|()| unreachable!("it is skipped after a panic"))
        .try_run();
    let roles: Vec<_> = result.panics().iter().map(|panic| panic.role).collect();
    assert_eq!(roles, [Role::Thread(0), Role::Thread(2)]);
    assert!(result.panics()[1].message.contains("third"));
}

#[test]
fn a_panic_in_the_set_up_is_a_failure() {
    let result = weaver::interleave(|| -> u8 { panic!("no state") }).thread(|_| ()).try_run();
    assert_eq!(result.panic_of(Role::Before).unwrap().message, "no state");
}

#[weaver::test(executions = 100)]
fn every_execution_starts_from_the_same_statics() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    assert_eq!(RUNS.fetch_add(1, SeqCst), 0);
    classics::lost_update(Twin::Fixed);
}

#[weaver::test]
#[should_panic(expected = "the counter is 1")]
fn an_error_fails_the_test() -> Result<(), String> {
    let counter = AtomicU32::new(0);
    let increment = || counter.store(counter.load(SeqCst) + 1, SeqCst);
    std::thread::scope(|scope| {
        scope.spawn(increment);
        increment();
    });
    match counter.into_inner() {
        2 => Ok(()),
        other => Err(format!("the counter is {other}")),
    }
}

#[weaver::test]
#[should_panic(expected = "left: 2")]
fn an_interleave_inside_a_search_is_part_of_it() {
    put_twice(Twin::Buggy).after(one_item).run();
}

macro_rules! failing_test {
    ($visibility:vis $name:ident $body:block) => {
        #[weaver::test]
        #[should_panic(expected = "an update was lost")]
        $visibility fn $name() $body
    };
}

failing_test!(a_macro_may_write_the_test { classics::lost_update(Twin::Buggy) });

#[weaver::test(executions = 10)]
#[ignore = "a subject with nothing to interleave"]
fn single_threaded() {}

#[test]
fn an_empty_pass_is_loud_even_when_output_is_captured() {
    finish(&mut plain_test("client::single_threaded"))
        .assert_status(0)
        .assert_says("No second thread ran");
}

#[test]
#[ignore = "a subject with nothing to interleave"]
fn printing() {
    weaver::direct(|| println!("said while directed"));
    weaver::interleave(|| println!("said while searched")).thread(|()| ()).thread(|()| ()).run();
}

#[test]
fn a_pass_shows_one_executions_output_unless_that_is_captured() {
    let (name, binary) = ("client::printing", test_binary());
    for (flags, times) in [(&["--nocapture"][..], 1), (&[], 0)] {
        let traced = weaverd("run", &[&[&binary, name, "--ignored"], flags].concat());
        for ran in [traced, finish(plain_test(name).args(flags))] {
            for text in ["said while directed", "said while searched"] {
                assert_eq!(ran.assert_status(0).output.matches(text).count(), times, "{flags:?}");
            }
        }
    }
}

#[test]
fn a_token_replays_under_cargo_test() {
    let name = "classics::lost_update::buggy";
    let found = run_test(&[], name);
    found.assert_says(&format!("WEAVER_REPLAY={} cargo test -p target-tests", found.token()));
    // One execution would not find it.
    let mut again = plain_test(name);
    again.env("WEAVER_REPLAY", found.token()).env("WEAVER_EXECUTIONS", "1");
    finish(&mut again).assert_status(101).assert_says("an update was lost");
}

#[test]
fn a_saved_schedule_runs_first() {
    let name = "classics::lost_update::buggy";
    let found = run_test(&["--save", "--regressions", "saved.txt"], name);
    let saved = found.folder.path().join("saved.txt");
    let again = run_test(&["--regressions", saved.to_str().unwrap()], name);
    assert_eq!(again.assert_verdict("panic").record()["executions"], 1);
}
