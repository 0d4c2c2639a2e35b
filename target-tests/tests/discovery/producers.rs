//! Producers, mocks, exclusions and embedded bases.

use std::sync::Arc;

use accounts::{UserDatabase, UserManager};
use weaver::fixture::{Discovery, Inject, Provider, injectable, producer};

use crate::{FakeDatabase, assert_refused, build, started};

#[derive(Clone, Debug, PartialEq)]
struct Limit(u32);

#[derive(Clone, Debug, PartialEq)]
struct Retries(u32);

use defaults::Defaults;

mod defaults {
    use super::*;

    /// Supplies both qualified numbers, one from a field and one from a method.
    #[derive(Inject)]
    pub(super) struct Defaults {
        #[produces(init = Limit(10))]
        pub(super) limit: Limit,
    }

    #[injectable]
    impl Defaults {
        #[produces]
        fn retries(&self) -> Retries {
            Retries(self.limit.0 / 2)
        }
    }
}

#[test]
fn u5_a_mock_is_the_very_object_injected_also_through_a_provider() {
    #[derive(Inject)]
    struct Test {
        #[inject]
        direct: Arc<dyn UserDatabase>,
        #[inject]
        provided: Provider<dyn UserDatabase>,
        #[mock(dyn UserDatabase)]
        mock: Arc<FakeDatabase>,
    }
    let test = build::<Test>();
    test.direct.add("ann");
    test.provided.get().add("bob");
    assert_eq!(test.mock.users(), ["ann", "bob"]);
}

#[test]
fn u6_a_mock_replaces_a_concrete_type_whose_own_need_cannot_be_met() {
    fixture!(Mailer(Limit));
    #[derive(Inject)]
    struct Mocks(#[mock(init = Mailer(Limit(0)).into())] Arc<Mailer>);
    fixture!(Unmocked(Arc<Mailer>));
    fixture!(Mocked(Arc<Mailer>, Arc<Mocks>));
    assert_refused::<Unmocked>(&["nothing supplies Limit"]);
    let mocked = build::<Mocked>();
    assert!(Arc::ptr_eq(&mocked.0, &mocked.1.0));
}

#[test]
fn u7_v19_excluding_a_type_picks_its_producer_and_the_reverse() {
    #[derive(Inject)]
    struct Pool(#[init("built")] &'static str);
    #[producer]
    fn pool() -> Pool {
        Pool("produced")
    }
    fixture!(Both(Arc<Pool>), with(Pool, pool));
    fixture!(NoType(Arc<Both>), exclude(Pool));
    fixture!(NoProducer(Arc<Both>), exclude(pool));
    assert_refused::<Both>(&["2 sources supply Pool", "- pool() ("]);
    assert_eq!(build::<NoType>().0.0.0, "produced");
    assert_eq!(build::<NoProducer>().0.0.0, "built");
}

#[test]
fn u12_a_value_given_by_one_test_overrides_the_fixture_type() {
    fixture!(Test(Limit, Arc<dyn UserDatabase>), with(Defaults));
    let database = || Arc::new(FakeDatabase::default()) as Arc<dyn UserDatabase>;
    let plain = || Discovery::<Test>::new().change(|it| it.give(database));
    let given = plain().change(|it| it.give(|| Arc::new(Limit(1))).give(|| Arc::new(Limit(3))));
    assert_eq!(plain().deploy().build().0, Limit(10));
    assert_eq!(given.deploy().build().0, Limit(3));
}

#[test]
fn u13_v16_a_base_is_injected_and_its_producers_and_mocks_count() {
    #[derive(Inject)]
    struct Base {
        #[inject]
        manager: Arc<UserManager>,
        #[mock(dyn UserDatabase)]
        database: Arc<FakeDatabase>,
        #[base]
        defaults: Defaults,
    }
    #[derive(Inject)]
    struct Test {
        #[inject]
        limit: Limit,
        #[base]
        base: Base,
        #[inject]
        retries: Retries,
    }
    let test = build::<Test>();
    test.base.manager.add_user("ann");
    assert_eq!(test.base.database.users(), ["ann"]);
    assert_eq!((test.limit.0, test.base.defaults.limit.0, test.retries.0), (10, 10, 5));
}

#[test]
fn u13_v11_v19_associated_producers_supply_lists_by_element_type() {
    fixture!(Test(Vec<Limit>, Arc<Vec<&'static str>>));
    #[injectable]
    impl Test {
        #[produces]
        fn limits() -> Vec<Limit> {
            vec![Limit(1), Limit(2)]
        }

        #[produces]
        fn names() -> Arc<Vec<&'static str>> {
            Arc::new(vec!["ann"])
        }
    }
    fixture!(Mistyped(Vec<Retries>), with(Test));
    let test = build::<Test>();
    assert_eq!((test.0.len(), &test.1[..]), (2, &["ann"][..]));
    assert_refused::<Mistyped>(&["nothing supplies Vec<Retries>"]);
}

#[test]
fn v9_alternative_producers_beat_the_original() {
    service!(Store);
    implementation!(Disk: Store);
    struct Memory;
    impl Store for Memory {}
    fixture!(Dormant(), alternative);
    #[injectable]
    impl Dormant {
        #[produces(dyn Store)]
        fn memory() -> Memory {
            Memory
        }
    }
    #[producer(alternative)]
    fn always() -> Arc<dyn Store> {
        Arc::new(Memory)
    }
    fixture!(Unactivated(Arc<dyn Store>), with(Dormant));
    fixture!(Activated(Arc<dyn Store>), with(Disk), activate(Dormant));
    fixture!(Listed(Arc<dyn Store>), with(Disk, always));
    assert_eq!(started::<Unactivated>(), ["Disk"]);
    assert_eq!(started::<Activated>(), ["Dormant::memory"]);
    assert_eq!(started::<Listed>(), ["always()"]);
}

#[test]
fn v10_an_available_producer_type_starts_on_demand_and_serves_two_needs() {
    fixture!(Test(Limit, Retries), modules(Defaults));
    assert_eq!(started::<Test>(), ["Defaults", "Defaults::limit", "Defaults::retries"]);
}

#[test]
fn v12_a_newtype_qualifier_does_not_serve_the_plain_type() {
    fixture!(Test(u32), with(Defaults));
    assert_refused::<Test>(&["nothing supplies u32"]);
}

#[test]
fn v15_an_excluded_types_producer_does_not_clash_and_exclusions_are_inherited() {
    #[derive(Inject)]
    #[fixture(with(Defaults))]
    struct Clashing(#[inject] Limit, #[produces(init = Limit(1))] Limit);
    fixture!(Exclusions(), exclude(Defaults));
    #[derive(Inject)]
    struct Excluding(#[base] Clashing, #[base] Exclusions);

    assert_refused::<Clashing>(&["2 sources supply Limit", "Clashing::1", "Defaults::limit"]);
    let Excluding(Clashing(injected, own), Exclusions()) = &*build::<Excluding>();
    assert_eq!((injected.0, own.0), (1, 1));
}

#[test]
fn the_mocks_and_producers_of_other_fixtures_stay_out() {
    fixture!(Test(Retries));
    assert_refused::<Test>(&["Defaults::retries", "is not part of this fixture"]);
}

#[test]
fn the_mocks_of_a_replaced_type_go_with_it() {
    #[derive(Inject)]
    struct Real(#[mock(init = Limit(0))] Limit);
    #[producer(mock)]
    fn stand_in(limit: Limit) -> Real {
        Real(limit)
    }
    fixture!(Test(Arc<Real>), with(stand_in, Defaults));
    assert_eq!(build::<Test>().0.0, Limit(10));
}
