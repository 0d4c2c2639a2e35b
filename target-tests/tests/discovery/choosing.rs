//! Which source meets a need: listed types, modules, crates, alternatives and ties.

use std::sync::Arc;

use accounts::{Clock, UserManager};
use weaver::fixture::{Discovery, Inject};

use crate::{assert_refused, build, started};

service!(Store, Cache);
implementation!(Cloud: Store);

mod local {
    use super::Store;

    implementation!(Disk: Store);

    pub mod inner {
        use super::super::Cache;

        implementation!(Lru: Cache);
    }
}

/// Its name begins as the other module's does.
mod local_too {
    use super::Cache;

    implementation!(Fifo: Cache);
}

fn names(stores: &[Arc<dyn Store>]) -> Vec<&'static str> {
    stores.iter().map(|store| store.name()).collect()
}

#[test]
fn u1_v4_a_trait_resolves_in_an_added_module_ahead_of_other_linked_types() {
    fixture!(Test(Arc<dyn Store>), modules(local::Disk));
    assert_eq!(build::<Test>().0.name(), "Disk");
}

#[test]
fn u2_a_trait_resolves_in_an_added_crate() {
    fixture!(Without(Arc<dyn Clock>), strict);
    fixture!(With(Arc<dyn Clock>), strict, crates(UserManager));
    assert_refused::<Without>(&["StoppedClock", "outside the modules and crates"]);
    assert_eq!(build::<With>().0.now(), 1970);
}

#[test]
fn u3_v9_an_activated_alternative_wins_and_is_dormant_otherwise() {
    service!(Mailer);
    implementation!(Smtp: Mailer);
    implementation!(Outbox: Mailer, alternative);
    fixture!(Plain(Arc<dyn Mailer>));
    fixture!(Activated(Arc<dyn Mailer>), activate(Outbox));
    assert_eq!(started::<Plain>(), ["Smtp"]);
    assert_eq!(started::<Activated>(), ["Outbox"]);

    let late = Discovery::<Plain>::new().change(|it| it.activate::<Outbox>()).deploy();
    assert_eq!(late.build().0.name(), "Outbox");
}

#[test]
fn u4_a_group_of_alternatives_is_switched_on_together() {
    enum InMemory {}
    implementation!(Heap: Store, alternative(InMemory));
    implementation!(Map: Cache, alternative(InMemory));
    fixture!(Plain(Arc<dyn Store>, Arc<dyn Cache>));
    fixture!(Grouped(Arc<Plain>), activate(InMemory));
    assert_eq!(started::<Grouped>(), ["Heap", "Map", "Plain"]);

    let late = Discovery::<Plain>::new().change(|it| it.activate_group::<InMemory>());
    assert_eq!(late.deploy().build().1.name(), "Map");
}

#[test]
fn settings_count_on_any_discovered_type_and_bundle() {
    fixture!(Storage(), modules(local::Disk));
    fixture!(Everything(), with(Storage, local_too::Fifo));
    fixture!(Service(Arc<dyn Cache>), with(Everything));
    fixture!(Test(Arc<dyn Store>, Arc<Service>), strict);
    assert_eq!(started::<Test>(), ["Disk", "Everything", "Fifo", "Service", "Storage"]);
}

#[test]
fn v1_v5_only_the_fixture_starts_when_nothing_is_needed() {
    fixture!(Empty());
    fixture!(Offered(), module_trees(Cloud), crates(UserManager));
    assert!(started::<Empty>().is_empty());
    assert!(started::<Offered>().is_empty());
}

#[test]
fn v2_a_need_of_a_listed_type_is_met_by_a_type_beside_it() {
    fixture!(Part());
    fixture!(Machine(Arc<Part>));
    fixture!(Test(), strict, with(Machine));
    assert_eq!(started::<Test>(), ["Machine", "Part"]);
}

#[test]
fn v3_a_listed_implementation_replaces_an_available_one() {
    fixture!(Test(Arc<dyn Store>), modules(local::Disk), with(Cloud));
    assert_eq!(started::<Test>(), ["Cloud"]);
}

#[test]
fn v6_listing_a_trait_starts_all_that_supply_it() {
    fixture!(Test(), with(dyn Store));
    assert_eq!(started::<Test>(), ["Cloud", "Disk"]);
}

#[test]
fn v7_a_module_tree_reaches_inner_modules_and_a_module_does_not() {
    fixture!(Flat(Arc<dyn Cache>), strict, modules(local::Disk));
    fixture!(Deep(Arc<dyn Cache>), strict, module_trees(local::Disk));
    assert_refused::<Flat>(&["nothing supplies dyn Cache"]);
    assert_eq!(started::<Deep>(), ["Lru"]);
}

#[test]
fn v8_v14_a_vec_gets_every_implementation_in_order_of_name() {
    fixture!(Guessed(Vec<Arc<dyn Store>>));
    fixture!(Listed(Vec<Arc<dyn Store>>), with(dyn Store));
    fixture!(Unoffered(Vec<Arc<dyn Store>>, Option<Arc<dyn Cache>>), strict);
    assert_eq!(names(&build::<Guessed>().0), ["Cloud", "Disk"]);
    assert_eq!(names(&build::<Listed>().0), ["Cloud", "Disk"]);
    let unoffered = build::<Unoffered>();
    assert!(unoffered.0.is_empty() && unoffered.1.is_none());
}

#[test]
fn v13_a_trait_and_one_of_its_implementations_are_one_instance() {
    fixture!(Test(Arc<dyn Store>, Arc<local::Disk>, Option<Arc<dyn Store>>));
    let test = build::<Test>();
    assert!(std::ptr::addr_eq(Arc::as_ptr(&test.0), Arc::as_ptr(&test.1)));
    assert_eq!(test.2.as_ref().unwrap().name(), "Disk");
}

#[test]
fn v18_a_type_supplies_only_the_traits_that_it_provides() {
    service!(Mailer);
    implementation!(Smtp: Mailer);
    fixture!(Silent());
    impl Mailer for Silent {}
    fixture!(Test(Arc<dyn Mailer>, Arc<Silent>));
    assert_eq!(started::<Test>(), ["Silent", "Smtp"]);
}

#[test]
fn v20_a_tie_goes_to_the_type_that_another_need_requires() {
    service!(Reader, Writer);
    implementation!(Scanner: Reader);
    implementation!(File: Reader, provides(dyn Writer));
    impl Writer for File {}
    fixture!(Shared(Arc<dyn Reader>, Arc<dyn Writer>));
    fixture!(Both(Arc<dyn Reader>, Arc<dyn Writer>, Arc<Scanner>));
    assert_eq!(started::<Shared>(), ["File"]);
    assert_refused::<Both>(&["2 sources supply dyn Reader"]);
}

#[test]
fn generic_types_are_discovered_with_their_arguments() {
    #[derive(Inject)]
    struct Repository<T: ?Sized> {
        #[inject]
        backend: Arc<T>,
    }
    type Alias = Arc<Repository<Cloud>>;
    fixture!(Test(Alias, Arc<Repository<dyn Clock>>));
    let test = build::<Test>();
    assert_eq!((test.0.backend.name(), test.1.backend.now()), ("Cloud", 1970));
}
