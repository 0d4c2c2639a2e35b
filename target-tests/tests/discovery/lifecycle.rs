//! Building and dropping.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use weaver::fixture::{Provider, discover, injectable};

use crate::build;

thread_local! {
    static EVENTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Declares a type that logs `+Name` when it is built and `-Name` when it is dropped.
macro_rules! logged {
    ($name:ident($($field:ident: $ty:ty),*)) => {
        #[allow(dead_code)]
        struct $name($($ty),*);

        #[injectable]
        impl $name {
            #[inject]
            fn new($($field: $ty),*) -> Self {
                EVENTS.with_borrow_mut(|events| events.push(format!("+{}", stringify!($name))));
                $name($($field),*)
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                EVENTS.with_borrow_mut(|events| events.push(format!("-{}", stringify!($name))));
            }
        }
    };
}

logged!(Pool());
logged!(Reader(pool: Arc<Pool>));
logged!(Writer(pool: Arc<Pool>));
logged!(App(reader: Arc<Reader>, writer: Arc<Writer>));

#[test]
fn each_type_is_built_once_and_dropped_in_reverse_order() {
    let set_up = discover::<App>();
    assert!(EVENTS.take().is_empty(), "discovery builds nothing");
    drop(set_up());
    assert_eq!(EVENTS.take().join(" "), "+Pool +Reader +Writer +App -App -Writer -Reader -Pool");
}

#[test]
fn each_fixture_has_instances_of_its_own() {
    let set_up = discover::<App>();
    let (first, second) = (set_up(), set_up());
    assert!(Arc::ptr_eq(&first.0.0, &first.1.0));
    assert!(!Arc::ptr_eq(&first.0.0, &second.0.0));
}

#[test]
fn a_panicking_constructor_drops_what_was_built_in_reverse_order() {
    struct Impatient;
    #[injectable]
    impl Impatient {
        #[inject]
        fn new(_reader: &Reader, _writer: &Writer, pool: Provider<Pool>) -> Self {
            pool.get();
            Impatient
        }
    }
    let panic = catch_unwind(AssertUnwindSafe(|| drop(build::<Impatient>()))).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("while its fixture was being built"));
    assert_eq!(EVENTS.take().join(" "), "+Pool +Reader +Writer -Writer -Reader -Pool");
}

#[test]
fn a_provider_breaks_a_cycle_and_leaks_nothing() {
    logged!(Egg(hen: Provider<Hen>));
    logged!(Hen(egg: Arc<Egg>));
    let hen = build::<Hen>();
    assert!(std::ptr::eq(&*hen.0.0.get(), &*hen));
    drop(hen);
    assert_eq!(EVENTS.take().join(" "), "+Egg +Hen -Hen -Egg");
}
