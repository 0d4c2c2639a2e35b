//! Bugs are found from lists of operations alone, and the fixed twins raise no alarm.

mod subjects;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use subjects::{BlockingQueue, Counter, Ring, Stack, StripedMap};
use target_tests::classics::Twin::{self, Buggy, Fixed};
use target_tests::support::{finish, plain_test, replay, run_test, test_binary};
use weaver::{Against, Itself, Linearizable, Options, RunResult};

/// Budgets are in executions, so that the verdicts do not depend on the machine.
fn budget(twin: Twin) -> Options {
    Options::new().executions(if twin == Buggy { 200_000 } else { 1000 })
}

/// Asserts the verdict, and the calls of the shrunk scenario in any order.
#[track_caller]
fn assert_found(result: &RunResult, verdict: &str, names: &[&str]) {
    assert_eq!(result.verdict(), verdict, "{result}");
    let report = result.to_string();
    let (_, scenario) = report.split_once(".scenario(").expect(&report);
    let (scenario, _) = scenario.split_once("])").expect(&report);
    let calls = scenario.split('"').skip(1).step_by(2);
    let mut found: Vec<_> = calls.filter_map(|call| call.split('(').next()).collect();
    found.sort_unstable();
    assert_eq!(found, names, "{result}");
}

fn counter(twin: Twin) -> Linearizable<'static, Counter, Itself> {
    weaver::linearizable(move || Counter(twin, AtomicU32::new(0)))
        .operation("increment", (), |counter, ()| counter.increment())
        .operation("get", (), |counter, ()| counter.get())
        .options(budget(twin))
}

#[test]
fn a_counter_loses_an_update() {
    let result = counter(Buggy).try_run();
    assert_found(&result, "not-linearizable", &["get", "increment", "increment"]);
    assert_eq!(result.preemptions(), Some(1));
    assert!(result.to_string().contains("get() → 1"), "{result}");
    counter(Fixed).run();
}

fn stack(twin: Twin) -> Linearizable<'static, Stack, Itself> {
    weaver::linearizable(move || Stack::new(twin))
        .operation("push", 1..=2, |stack, value| stack.push(value))
        .operation("pop", (), |stack, ()| stack.pop())
        .options(budget(twin))
}

#[test]
fn a_treiber_stack_suffers_aba() {
    assert_found(&stack(Buggy).try_run(), "not-linearizable", &["pop", "pop", "push", "push"]);
    stack(Fixed).run();
}

#[test]
fn a_queue_for_one_producer_and_one_consumer() {
    let ring = |twin, producer| {
        let pops = weaver::linearizable(move || Ring::new(twin))
            .operation("pop", (), |ring, ()| ring.pop())
            .on_thread("consumer")
            .operation("push", 1..=2, |ring, value| ring.push(value));
        if producer { pops.on_thread("producer") } else { pops }
    };
    let early = ring(Buggy, true).options(budget(Buggy)).try_run();
    assert_found(&early, "not-linearizable", &["pop", "push"]);
    ring(Fixed, true).options(budget(Fixed)).run();
    assert!(!ring(Fixed, false).options(budget(Buggy)).try_run().passed());
}

#[test]
fn a_queue_may_block_but_not_lose_a_wakeup() {
    let queue = |twin| {
        weaver::linearizable(move || BlockingQueue::new(twin))
            .operation("put", [1], |queue, value| queue.put(value))
            .operation("take", (), |queue, ()| queue.take())
            .options(budget(twin))
    };
    let two_takers = |twin| {
        queue(twin).scenario(&[], &[&["take()"], &["take()"], &["put(1)", "put(1)"]], &[]).try_run()
    };
    assert_found(&two_takers(Buggy), "deadlock", &["put", "put", "take", "take"]);
    two_takers(Fixed).assert_passed();
    let fixed = queue(Fixed).try_run();
    assert!(fixed.passed() && fixed.to_string().contains("can rightly block"), "{fixed}");
}

#[test]
fn a_model_says_when_a_call_blocks() {
    weaver::linearizable_against(|| BlockingQueue::new(Fixed), VecDeque::new)
        .operation("put", 1..=2, |queue, value| queue.put(value), |m, value| m.push_back(value))
        .operation(
            "take",
            (),
            |queue, ()| queue.take(),
            |model, ()| model.pop_front().unwrap_or_else(|| weaver::would_block()),
        )
        .options(budget(Fixed))
        .run();
}

fn map(twin: Twin) -> Linearizable<'static, StripedMap, Against<BTreeMap<usize, char>>> {
    weaver::linearizable_against(move || StripedMap::new(twin), BTreeMap::new)
        .operation("insert", (0..2, ['a']), |s, (k, v)| s.insert(k, v), |m, (k, v)| m.insert(k, v))
        .operation("remove", 0..2, |s, key| s.remove(key), |m, key| m.remove(&key))
        .operation("count", (), |s, ()| s.count(), |m, ()| m.len())
        .at_most(2, 4)
        .options(budget(twin))
}

#[test]
fn a_striped_map_miscounts() {
    let calls = ["count", "insert", "insert", "remove"];
    assert_found(&map(Buggy).try_run(), "not-linearizable", &calls);
    map(Fixed).run();
}

#[test]
fn a_sequential_bug_shrinks_to_no_threads() {
    let result = weaver::linearizable_against(|| Counter(Fixed, AtomicU32::new(0)), || 0)
        .operation("increment", (), |counter, ()| counter.increment(), |model, ()| *model += 2)
        .operation("get", (), |counter, ()| counter.get(), |model, ()| *model)
        .try_run();
    assert_found(&result, "not-linearizable", &["get", "increment"]);
    assert_eq!(result.preemptions(), Some(0));
}

#[test]
fn a_panic_counts() {
    let result = weaver::linearizable(|| AtomicU32::new(0))
        .operation("enter", (), |entered, ()| assert!(entered.fetch_add(1, SeqCst) < 2, "full"))
        .try_run();
    assert_found(&result, "panic", &["enter"; 3]);
}

#[test]
fn only_a_lock_free_structure_is_non_blocking() {
    stack(Fixed).non_blocking().run();
    let locked = map(Fixed).non_blocking().try_run();
    assert_eq!(locked.verdict(), "blocking", "{locked}");

    let spinning = weaver::linearizable(|| AtomicU32::new(0)).non_blocking();
    let spinning = spinning.operation("spin", (), |lock, ()| {
        while lock.swap(1, SeqCst) == 1 {}
        lock.store(0, SeqCst);
    });
    let spinning = spinning.try_run();
    assert_found(&spinning, "blocking", &["spin", "spin"]);
    assert!(spinning.to_string().contains("preempted"), "no trace: {spinning}");
}

#[test]
#[ignore = "a subject that fails"]
fn failing() {
    counter(Buggy).run();
}

#[test]
#[should_panic(expected = "no sequential order explains")]
fn failing_scenario() {
    counter(Buggy).scenario(&[], &[&["increment()"], &["increment()"]], &["get()"]).run();
}

#[test]
fn the_report_replays_and_ends_with_the_test_above() {
    let found = run_test(&[], "failing");
    let test = found.assert_verdict("not-linearizable").record()["test"].as_str().unwrap();
    assert!(include_str!("main.rs").contains(test.trim_start_matches("#[test]")), "{test}");
    replay(found.token(), &[&test_binary(), "--exact", "failing"])
        .assert_verdict("not-linearizable");
}

#[test]
fn a_saved_scenario_runs_first() {
    let found = run_test(&["--save", "--regressions", "saved.txt"], "failing");
    found.assert_verdict("not-linearizable").assert_says("is saved in");
    let saved = found.folder.path().join("saved.txt");
    let options = ["--regressions", saved.to_str().unwrap()];
    let again = run_test(&options, "failing");
    assert_eq!(again.assert_verdict("not-linearizable").record()["executions"], 1);
    let test = ["--", &target_tests::support::test_binary(), "--exact", "failing"];
    for token in [found.token(), again.token()] {
        target_tests::support::weaverd("replay", &[&[token][..], &options, &test].concat())
            .assert_verdict("not-linearizable");
    }
}

#[test]
#[ignore = "a subject with nothing to check"]
fn only_blocks() {
    weaver::linearizable(|| BlockingQueue::new(Fixed))
        .operation("take", (), |q, ()| q.take())
        .at_most(2, 2)
        .run();
}

#[test]
#[ignore = "a subject whose results vary"]
fn unrepeatable() {
    static TICKETS: AtomicU32 = AtomicU32::new(0);
    weaver::linearizable(|| ())
        .operation("ticket", (), |(), ()| TICKETS.fetch_add(1, SeqCst))
        .run();
}

#[test]
fn a_check_that_can_judge_nothing_is_neither_a_pass_nor_a_finding() {
    finish(&mut plain_test("only_blocks")).assert_status(101).assert_says("none was checked");
    run_test(&[], "unrepeatable").assert_status(2).assert_says("different results in two runs");
}
