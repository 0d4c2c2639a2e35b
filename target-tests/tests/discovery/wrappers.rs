//! Decorators, interceptors and extensions.

use std::sync::{Arc, Mutex};

use weaver::Interceptor;
use weaver::fixture::{Draft, Inject, Problem};

use crate::{build, started};

#[weaver::proxy]
trait Counter: Send + Sync {
    fn count(&self) -> u32;
}

#[derive(Inject)]
struct Log(Mutex<Vec<&'static str>>);

impl Log {
    fn push(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }
}

macro_rules! counter {
    ($name:ident = $count:expr $(, $setting:ident)?) => {
        fixture!($name(), provides(dyn Counter) $(, $setting)?);

        impl Counter for $name {
            fn count(&self) -> u32 {
                $count
            }
        }
    };
}

/// Declares a decorator that logs its name and adds one.
macro_rules! decorator {
    ($name:ident, $order:expr) => {
        fixture!($name(Arc<dyn Counter>, Arc<Log>), decorates(dyn Counter), order = $order);

        impl Counter for $name {
            fn count(&self) -> u32 {
                self.1.push(stringify!($name));
                self.0.count() + 1
            }
        }
    };
}

/// Declares an interceptor that logs its name on the way in, and the method's on the way out.
macro_rules! interceptor {
    ($name:ident, $order:expr) => {
        fixture!($name(Arc<Log>), intercepts(dyn Counter), order = $order);

        impl Interceptor for $name {
            fn around(&self, method: &'static str, proceed: &mut dyn FnMut()) {
                self.0.push(stringify!($name));
                proceed();
                self.0.push(method);
            }
        }
    };
}

counter!(Zero = 0);
counter!(Ten = 10, alternative);
decorator!(PlusOne, 0);

#[test]
fn u11_an_added_plus_one_decorator_gives_one_and_without_it_zero() {
    fixture!(Plain(Arc<dyn Counter>));
    fixture!(Decorated(Arc<dyn Counter>, Arc<Zero>), with(PlusOne));
    fixture!(Unneeded(), with(PlusOne));
    assert_eq!(build::<Plain>().0.count(), 0);
    let decorated = build::<Decorated>();
    assert_eq!((decorated.0.count(), decorated.1.count()), (1, 0));
    assert!(started::<Unneeded>().is_empty());
}

#[test]
fn interceptors_go_outside_decorators_and_each_by_order_and_then_name() {
    decorator!(Inner, 5);
    decorator!(Beta, -1);
    decorator!(Alpha, -1);
    interceptor!(Audit, 9);
    interceptor!(Timing, 7);
    fixture!(Test(Arc<dyn Counter>, Arc<Log>), with(Inner, Audit, Beta, Timing, Alpha));
    let test = build::<Test>();
    assert_eq!(test.0.count(), 3);
    let log = test.1.0.lock().unwrap();
    assert_eq!(*log, ["Timing", "Audit", "Alpha", "Beta", "Inner", "count", "count"]);
}

#[test]
fn each_of_several_implementations_is_decorated() {
    fixture!(Test(Vec<Arc<dyn Counter>>), with(PlusOne), activate(Zero, Ten));
    let counts: Vec<_> = build::<Test>().0.iter().map(|counter| counter.count()).collect();
    assert_eq!(counts, [11, 1]);
}

#[test]
fn a_decorator_injected_by_name_is_the_one_around_the_trait() {
    fixture!(Test(Arc<PlusOne>, Arc<dyn Counter>));
    let test = build::<Test>();
    assert!(std::ptr::addr_eq(Arc::as_ptr(&test.0), Arc::as_ptr(&test.1)));
    assert_eq!(test.1.count(), 1);
}

#[test]
fn a_decorator_in_an_added_module_applies() {
    mod added {
        use super::*;

        decorator!(Nearby, 0);

        #[derive(Inject)]
        pub struct Marker;
    }
    fixture!(Test(Arc<dyn Counter>), modules(added::Marker));
    assert_eq!(build::<Test>().0.count(), 1);
}

#[test]
fn u10_an_extension_on_a_base_sees_the_deployment_and_changes_it() {
    fn swap_zero(draft: &mut Draft) {
        if draft.entries().iter().any(|entry| entry.name == "Zero") {
            draft.activate::<Ten>();
        }
    }
    fixture!(Base(), extensions(swap_zero));
    #[derive(Inject)]
    struct Test(#[inject] Arc<dyn Counter>, #[base] Base);
    let Test(counter, Base()) = &*build::<Test>();
    assert_eq!(counter.count(), 10);
}

#[test]
fn extensions_run_once_each_in_order_of_name_and_can_mend_problems() {
    static RAN: Mutex<Vec<(&str, usize)>> = Mutex::new(Vec::new());
    fn first(draft: &mut Draft) {
        RAN.lock().unwrap().push(("first", draft.problems().len()));
        assert!(matches!(&draft.problems()[0], Problem::Missing { need, .. } if need == "char"));
        draft.give(|| Arc::new('x')).with::<Late>();
    }
    fn second(draft: &mut Draft) {
        RAN.lock().unwrap().push(("second", draft.problems().len()));
    }
    fn third(draft: &mut Draft) {
        RAN.lock().unwrap().push(("third", draft.problems().len()));
    }
    fixture!(Late(), extensions(third));
    fixture!(Test(char), extensions(second, first));

    let set_up = weaver::fixture::discover::<Test>();
    assert_eq!([set_up().0, set_up().0], ['x', 'x']);
    assert_eq!(*RAN.lock().unwrap(), [("first", 1), ("second", 0), ("third", 0)]);
}
