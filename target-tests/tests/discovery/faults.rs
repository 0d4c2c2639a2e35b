//! The six faults of cdi-unit's algorithm.

use std::sync::Arc;

use accounts::{Clock, UserDatabase, UserManager};
use weaver::fixture::{Inject, injectable, producer};

use crate::{FakeDatabase, assert_refused, build, started};

#[test]
fn a_mock_on_any_discovered_type_counts_whatever_the_order() {
    #[derive(Inject)]
    struct Helper {
        #[mock(dyn UserDatabase)]
        database: Arc<FakeDatabase>,
    }
    fixture!(Near(Arc<Helper>));
    fixture!(Far(Arc<Near>));
    fixture!(MockFirst(Arc<Helper>, Arc<UserManager>));
    fixture!(MockLast(Arc<UserManager>, Arc<Far>));

    let first = build::<MockFirst>();
    first.1.add_user("ann");
    assert_eq!(first.0.database.users(), ["ann"]);

    let last = build::<MockLast>();
    last.0.add_user("bob");
    assert_eq!(last.1.0.0.database.users(), ["bob"]);
}

#[test]
fn any_crate_can_supply_types_with_no_marker_file() {
    fixture!(Guessing(Arc<dyn Clock>));
    assert_eq!(build::<Guessing>().0.now(), 1970);

    // Even a crate that has never heard of Weaver.
    #[producer]
    fn address() -> std::net::Ipv4Addr {
        std::net::Ipv4Addr::LOCALHOST
    }
    fixture!(Foreign(Arc<std::net::Ipv4Addr>));
    assert!(build::<Foreign>().0.is_loopback());
}

#[test]
fn a_trait_resolves_to_its_one_implementation_and_several_are_named() {
    service!(Store, Mailer);
    implementation!(Disk: Store);
    implementation!(Smtp: Mailer);
    implementation!(Pigeon: Mailer);
    fixture!(One(Arc<dyn Store>));
    fixture!(Several(Arc<dyn Mailer>));

    assert_eq!(build::<One>().0.name(), "Disk");
    assert_refused::<Several>(&["2 sources supply dyn Mailer", "- Pigeon (", "- Smtp ("]);
}

#[test]
fn a_produced_type_pulls_nothing_in_unless_something_needs_it() {
    struct Unsupplied;
    fixture!(Heavy(Arc<Unsupplied>));
    fixture!(Extra());
    fixture!(Idle());
    fixture!(Needing(Arc<Heavy>), with(Idle));
    #[injectable]
    impl Idle {
        #[produces]
        fn heavy(_extra: &Extra) -> Heavy {
            Heavy(Arc::new(Unsupplied))
        }
    }

    assert!(started::<Idle>().is_empty());
    assert_eq!(started::<Needing>(), ["Extra", "Idle", "Idle::heavy"]);
}

#[test]
fn constructor_and_producer_parameters_are_followed() {
    #[derive(Clone)]
    struct Deadline(u64);
    #[producer]
    fn deadline(clock: &dyn Clock) -> Deadline {
        Deadline(clock.now() + 30)
    }
    struct Session(u64);
    #[injectable]
    impl Session {
        #[inject]
        fn new(deadline: Deadline, clock: Arc<dyn Clock>) -> Session {
            Session(deadline.0 - clock.now())
        }
    }

    assert_eq!(build::<Session>().0, 30);
    assert_eq!(started::<Session>(), ["StoppedClock", "deadline()"]);
}

#[test]
fn a_replaced_original_is_neither_built_nor_validated() {
    service!(Store, Mailer);
    struct Unsupplied;
    implementation!(Smtp: Mailer);
    implementation!(Pigeon: Mailer, alternative);
    implementation!(Memory: Store, alternative);
    fixture!(Disk(Arc<Unsupplied>), provides(dyn Store), activate(Pigeon));
    impl Store for Disk {}
    fixture!(Original(Arc<dyn Store>));
    fixture!(Replaced(Arc<dyn Store>, Arc<dyn Mailer>), with(Disk), activate(Memory));

    assert_refused::<Original>(&["nothing supplies Unsupplied"]);
    // Listing the original does not bring it back, and its settings go with it.
    assert_eq!(started::<Replaced>(), ["Memory", "Smtp"]);
}
