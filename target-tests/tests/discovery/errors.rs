//! What is said about a fixture that cannot be built, and about one that can.

use std::sync::Arc;

use accounts::{Clock, LockedUserManager, UserDatabase, UserManager};
use weaver::fixture::{Discovery, Inject, Problem, producer};

use crate::{FakeDatabase, assert_refused, refusal};

#[test]
fn a_missing_dependency_shows_the_chain_of_needs() {
    fixture!(Test(Arc<LockedUserManager>));
    let [Problem::Missing { need, chain, .. }] = &refusal::<Test>().problems[..] else {
        panic!("{}", refusal::<Test>());
    };
    assert_eq!(need, "Connection");
    assert_eq!(
        chain,
        &[
            "Test needs `0`: LockedUserManager",
            "LockedUserManager needs `manager`: UserManager",
            "UserManager needs `database`: dyn UserDatabase, from SqlDatabase",
            "SqlDatabase needs `_connection`: Connection",
        ]
    );
}

#[test]
fn every_problem_is_reported_at_once_with_what_was_passed_over() {
    service!(Store, Mailer);
    implementation!(Disk: Store);
    implementation!(Memory: Store, alternative);
    implementation!(Smtp: Mailer);
    implementation!(Pigeon: Mailer);
    fixture!(Helper(Arc<dyn Mailer>));
    fixture!(Test(Arc<dyn Store>), with(Helper), exclude(Disk));
    assert_eq!(refusal::<Test>().problems.len(), 2);
    assert_refused::<Test>(&[
        "the fixture Test cannot be built\nnothing supplies dyn Store\n  - Disk (",
        ") is excluded\n  - Memory (",
        ") is an alternative that is not activated\n",
        "  Test lists Helper\n  Helper needs `0`: dyn Mailer\n",
    ]);
}

#[test]
fn u8_a_cycle_ends_discovery_and_is_shown() {
    fixture!(Egg(Arc<Hen>));
    fixture!(Hen(Arc<Egg>));
    fixture!(Test(Arc<Hen>));
    assert_refused::<Test>(&["a cycle of needs: Hen -> Egg -> Hen\n  Test needs `0`: Hen\n"]);
}

#[test]
fn u9_listing_or_activating_an_unknown_type_is_an_error() {
    struct Plain;
    fixture!(Listing(), with(Plain));
    fixture!(Activating(), activate(Plain));
    assert_refused::<Listing>(&["nothing supplies Plain", "Listing lists Plain"]);
    assert_refused::<Activating>(&["Plain is neither an injectable type nor a group"]);
}

#[test]
fn v20_types_that_keep_each_other_out_are_a_contradiction() {
    fixture!(Cat(), exclude(Dog));
    fixture!(Dog(), exclude(Cat));
    fixture!(Test(), with(Cat, Dog));
    assert_refused::<Test>(&["replace or exclude what they are discovered", "- Cat (", "- Dog ("]);
}

#[test]
#[should_panic(expected = "nothing supplies Connection")]
fn discover_panics_with_the_explanation() {
    let _set_up = weaver::fixture::discover::<UserManager>();
}

#[test]
fn a_deployment_prints_what_was_chosen_why_and_what_it_replaced() {
    struct Started(#[allow(dead_code)] u64);
    #[producer]
    fn started(clock: &dyn Clock) -> Started {
        Started(clock.now())
    }
    #[derive(Inject)]
    #[fixture(with(LockedUserManager, started))]
    #[allow(dead_code)]
    struct Test {
        #[inject]
        started: Arc<Started>,
        #[mock(dyn UserDatabase)]
        database: Arc<FakeDatabase>,
    }
    let deployment = Discovery::<Test>::new().deploy();
    assert_eq!(
        deployment.to_string(),
        "Test: the fixture\n\
         started(): the declared Started for `started` of Test; under test\n\
         Test::database: a mock for `database` of Test; replaces SqlDatabase\n\
         LockedUserManager: listed by Test; under test\n\
         StoppedClock: a linked dyn Clock for `clock` of started(); under test\n\
         UserManager: needed for `manager` of LockedUserManager; under test\n"
    );
}
