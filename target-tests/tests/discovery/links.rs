//! A discovered fixture under each way of running threads.

use std::sync::Arc;
use std::thread;

use accounts::{LockedUserManager, UserDatabase, UserManager};
use weaver::fixture::{Discovery, Inject, discover, producer};
use weaver::{BlockingAnswer, BlockingProxy, Role};

use crate::{FakeDatabase, build};

#[derive(Inject)]
struct Users {
    #[inject]
    manager: Arc<UserManager>,
    #[mock(dyn UserDatabase)]
    database: Arc<FakeDatabase>,
}

#[test]
fn the_user_manager_race_is_found() {
    let result = weaver::interleave(discover::<Users>())
        .thread(|users| users.manager.add_user("ann"))
        .thread(|users| users.manager.add_user("ann"))
        .after(|users| assert_eq!(users.database.users(), ["ann"]))
        .try_run();
    assert!(result.panic_of(Role::After).unwrap().message.contains(r#"["ann", "ann"]"#));
}

#[derive(Inject)]
struct Locked {
    #[inject]
    manager: Arc<LockedUserManager>,
    #[base]
    users: Users,
}

#[test]
fn the_locked_user_manager_passes() {
    weaver::interleave(discover::<Locked>())
        .thread(|locked| locked.manager.add_user("ann"))
        .thread(|locked| locked.manager.add_user("ann"))
        .after(|locked| assert_eq!(locked.users.database.users(), ["ann"]))
        .options(weaver::Options::new().executions(200))
        .run();
}

#[test]
fn the_real_types_are_under_test_and_mocks_are_not() {
    let types = Discovery::<Locked>::new().deploy().types_under_test();
    assert_eq!(types, ["accounts::LockedUserManager", "accounts::UserManager"]);
}

#[derive(Inject)]
struct Paused {
    #[base]
    users: Users,
    #[intercepts(dyn UserDatabase, init = BlockingProxy::after("contains"))]
    gap: BlockingProxy,
}

#[test]
fn a_blocking_proxy_is_injected_with_one_line() {
    let paused = build::<Paused>();
    thread::scope(|scope| {
        scope.spawn(|| paused.users.manager.add_user("ann"));
        paused.gap.wait();
        paused.users.manager.add_user("ann");
        paused.gap.resume();
    });
    assert_eq!(paused.users.database.users(), ["ann", "ann"]);
}

#[test]
fn a_blocking_answer_is_injected_with_one_line() {
    struct Answering(BlockingAnswer<bool>);
    impl UserDatabase for Answering {
        fn contains(&self, _name: &str) -> bool {
            self.0.answer()
        }

        fn add(&self, name: &str) {
            panic!("{name} is there already");
        }
    }
    #[producer(mock, dyn UserDatabase)]
    fn database(answer: BlockingAnswer<bool>) -> Answering {
        Answering(answer)
    }
    #[derive(Inject)]
    #[fixture(with(database))]
    struct Test {
        #[inject]
        manager: Arc<UserManager>,
        #[produces(init = BlockingAnswer::new(true))]
        answer: BlockingAnswer<bool>,
    }

    let test = build::<Test>();
    thread::scope(|scope| {
        scope.spawn(|| test.manager.add_user("ann"));
        test.answer.wait();
        test.answer.resume();
    });
    assert_eq!(test.answer.hits(), 1);
}

mod directed {
    use super::*;

    #[test]
    fn a_sweep_stops_in_the_real_types_alone() {
        let result = weaver::fixture::sweep::<Users>()
            .main(|users| users.manager.add_user("ann"))
            .secondary(|users| users.manager.add_user("ann"))
            .observe(|users| users.database.users().len())
            .try_run();
        assert_eq!(result.outcomes(), ["1", "2"].into(), "{result}");
        let stops = format!("{:?}", result.stops());
        assert!(stops.contains("UserManager") && !stops.contains("FakeDatabase"), "{stops}");
    }

    #[test]
    fn a_script_hands_over_at_an_injected_proxy() {
        let result = weaver::scripts(discover::<Paused>())
            .task("first", |paused, script| {
                script.release_on(paused.gap.clone(), "second");
                paused.users.manager.add_user("ann");
            })
            .task("second", |paused, _| paused.users.manager.add_user("ann"))
            .observe(|paused| paused.users.database.users().len())
            .try_run();
        assert_eq!(result.outcomes(), ["2"].into(), "{result}");
    }

    #[weaver::threaded(fixture)]
    impl Users {
        #[main]
        fn first(&self) {
            self.manager.add_user("ann");
        }

        #[secondary]
        fn second(&self) {
            self.manager.add_user("ann");
        }

        #[verification]
        #[should_panic(expected = "added twice")]
        fn added_once(&self) {
            assert_eq!(self.database.users().len(), 1, "added twice");
        }

        #[test]
        fn starts_empty(&self) {
            assert!(self.database.users().is_empty());
        }
    }
}
