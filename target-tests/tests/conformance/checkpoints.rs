//! Blocking answers and proxies. None of these tests but the last two starts `weaverd`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use target_tests::support::{finish, plain_test};
use weaver::{BlockingAnswer, BlockingProxy, Status, TestThread};

use crate::subjects::{Steps, Tally};
use crate::support::{block_on, observed, panic_of};

#[weaver::proxy]
#[mockall::automock]
trait Counter: Send + Sync {
    fn add(&self, amount: usize) -> usize;
    fn get(&self) -> usize;
    fn reset(&mut self);
}

impl Counter for Tally {
    fn add(&self, amount: usize) -> usize {
        assert!(amount > 0, "nothing to add");
        self.set(Tally::get(self) + amount);
        Tally::get(self)
    }

    fn get(&self) -> usize {
        Tally::get(self)
    }

    fn reset(&mut self) {
        self.set(0);
    }
}

fn mock_answering(answer: &BlockingAnswer<usize>) -> Arc<MockCounter> {
    let (mut mock, answer) = (MockCounter::new(), answer.clone());
    mock.expect_get().returning(move || answer.answer());
    Arc::new(mock)
}

fn getter(mock: &Arc<MockCounter>) -> TestThread<usize> {
    let mock = mock.clone();
    TestThread::new(move || mock.get())
}

#[weaver::proxy]
#[async_trait::async_trait]
trait Remote<Key: Send + 'static = Option<u8>, Then: Fn() -> u8 = fn() -> u8>: Send + Sync {
    async fn fetch(&self, key: Key);
}

#[async_trait::async_trait]
impl Remote for Steps {
    async fn fetch(&self, _: Option<u8>) {
        self.fetching().await;
    }
}

#[weaver::proxy]
trait Local {
    async fn fetch_here(&self);

    fn call<F: FnOnce() -> R, R>(&self, visitor: F) -> impl Iterator<Item = R>
    where
        Self: Sized;
}

impl Local for Steps {
    async fn fetch_here(&self) {
        self.fetching().await;
    }

    fn call<F: FnOnce() -> R, R>(&self, visitor: F) -> impl Iterator<Item = R> {
        std::iter::once(visitor())
    }
}

#[test]
fn a_proxy_stops_before_the_first_poll_of_an_async_method_or_after_the_last() {
    let count_at = |stop: BlockingProxy, is_local: bool| {
        let steps = Arc::new(Steps::default());
        let (remote, local) = (stop.wrap::<dyn Remote>(steps.clone()), stop.wrap(steps.clone()));

        let caller = TestThread::new(move || match is_local {
            true => local.call(|| local.fetch_here()).for_each(block_on),
            false => block_on(remote.fetch(None)),
        });
        caller.start();
        stop.wait();
        let count = steps.count();
        stop.resume();
        caller.join();
        count
    };
    for (method, is_local) in [("fetch", false), ("fetch_here", true)] {
        assert_eq!(count_at(BlockingProxy::before(method), is_local), 0);
        assert_eq!(count_at(BlockingProxy::after(method), is_local), 2);
    }
}

#[test]
fn x1_x2_an_answer_stops_its_thread_and_then_another() {
    let answer = BlockingAnswer::new(7);
    let mock = mock_answering(&answer);
    for _ in 0..2 {
        let thread = getter(&mock);
        answer.rebind(&thread);
        thread.start();
        answer.wait();
        assert!(answer.is_holding());
        answer.resume();
        assert_eq!((thread.join(), answer.hits()), (7, 1));
    }
}

#[test]
fn x3_x4_another_thread_passes_and_so_does_its_own_when_it_is_disabled() {
    let answer = BlockingAnswer::new(7);
    let mock = mock_answering(&answer);
    let chosen = getter(&mock);
    answer.rebind(&chosen);
    assert_eq!(getter(&mock).join(), 7);
    answer.disable();
    assert_eq!((chosen.join(), answer.hits()), (7, 0));
}

#[test]
fn a_proxy_stops_before_or_after_the_nth_call_of_one_method() {
    for (proxy, expected) in [(BlockingProxy::before("add"), 1), (BlockingProxy::after("add"), 3)] {
        let tally = Arc::new(Tally::default());
        let counter: Box<dyn Counter> = Box::new(proxy.wrap(tally.clone() as Arc<dyn Counter>));
        proxy.set_nth(2);
        let worker = thread::spawn(move || [counter.get(), counter.add(1), counter.add(2)]);
        proxy.wait();
        assert_eq!(Tally::get(&tally), expected);
        proxy.resume();
        assert_eq!(worker.join().unwrap(), [0, 1, 3]);
    }
}

#[test]
fn a_call_that_panics_has_no_after_and_the_wait_ends_with_its_thread() {
    let proxy = BlockingProxy::after("add");
    let counter = proxy.wrap(Arc::new(Tally::default()));
    let worker = TestThread::new(move || counter.add(0));
    proxy.rebind(&worker);
    worker.start();
    assert!(panic_of(|| proxy.wait()).contains("its thread has ended"));
    assert_eq!(panic_of(|| worker.join()), "nothing to add");
}

#[test]
fn a_proxy_forwards_a_mutable_method_and_refuses_an_unknown_one() {
    let mut counter = BlockingProxy::before("get").wrap(Arc::new(Tally::default()));
    counter.add(4);
    counter.reset();
    assert_eq!(counter.get(), 0);
    let counter = BlockingProxy::before("ad").wrap(Arc::new(Tally::default()));
    assert!(panic_of(|| counter.get()).contains("no method `ad`; it has add, get, reset"));
}

#[test]
fn a_wait_that_nothing_can_end_gives_up() {
    let answer = BlockingAnswer::new(7);
    answer.set_patience(Duration::ZERO);
    assert!(panic_of(|| answer.wait()).contains("no thread came"));
    assert!(panic_of(|| answer.resume()).contains("no thread is stopped"));
    assert!(panic_of(|| getter(&mock_answering(&answer)).join()).contains("never resumed"));
}

#[test]
fn they_need_no_weaverd() {
    let mut test = plain_test("checkpoints::x1_x2_an_answer_stops_its_thread_and_then_another");
    finish(test.env("WEAVERD", "/nonexistent")).assert_status(0).assert_says("1 passed");
}

#[test]
fn the_lock_that_mockall_holds_during_an_answer_is_seen_and_stepped_out_of() {
    weaver::direct(|| {
        let answer = BlockingAnswer::new(7);
        let mock = mock_answering(&answer);
        let (first, second) = (getter(&mock), getter(&mock));
        first.start();
        answer.wait();
        assert_eq!(second.run_until_idle(), Status::Blocked);
        answer.resume();
        assert_eq!((first.join(), second.join()), (7, 7));
    });

    let before = || {
        let answer = BlockingAnswer::new(7);
        (mock_answering(&answer), answer, Tally::default())
    };
    let result = weaver::sweep(before)
        .main(|(mock, _, tally)| tally.set(mock.get()))
        .secondary(|(mock, _, tally)| weaver::observe(mock.get() + Tally::get(tally)))
        .stop_on(|(_, answer, _)| answer.clone())
        .try_run();
    assert_eq!(observed(&result), BTreeSet::from([7]));
}
