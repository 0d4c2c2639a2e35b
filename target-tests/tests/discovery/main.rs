//! Fixture discovery. Names that start with `u` or `v` and a number follow the tests of cdi-unit
//! and of IocUnit's analyser.

use std::sync::Mutex;

use weaver::fixture::{Discovery, Error, Fixture, Inject};

/// Declares a trait whose implementations tell which they are.
macro_rules! service {
    ($($name:ident),*) => {$(
        #[allow(dead_code, reason = "some tests look only at the deployment")]
        pub trait $name: Send + Sync {
            fn name(&self) -> &'static str {
                std::any::type_name::<Self>().rsplit("::").next().unwrap()
            }
        }
    )*};
}

/// Declares an injectable unit struct that implements and provides a `service!` trait.
macro_rules! implementation {
    ($name:ident: $service:ident $(, $($setting:tt)*)?) => {
        #[derive(weaver::fixture::Inject)]
        #[fixture(provides(dyn $service) $(, $($setting)*)?)]
        pub struct $name;

        impl $service for $name {}
    };
}

/// Declares a fixture type with these settings, and an injected field of each type.
macro_rules! fixture {
    ($name:ident($($field:ty),*) $(, $($setting:tt)*)?) => {
        #[derive(weaver::fixture::Inject)]
        #[fixture($($($setting)*)?)]
        #[allow(dead_code, reason = "some tests look only at the deployment")]
        struct $name($(#[inject] $field),*);
    };
}

mod choosing;
mod errors;
mod faults;
mod lifecycle;
mod links;
mod producers;
mod wrappers;

#[track_caller]
fn build<T: Inject>() -> Fixture<T> {
    weaver::fixture::discover::<T>()()
}

/// The names of all that is built besides the fixture type, sorted.
#[track_caller]
fn started<T: Inject>() -> Vec<String> {
    let entries = Discovery::<T>::new().deploy().entries();
    let mut names: Vec<_> = entries.into_iter().skip(1).map(|entry| entry.name).collect();
    names.sort();
    names
}

#[track_caller]
fn refusal<T: Inject>() -> Error {
    Discovery::<T>::new().run().unwrap_err()
}

#[track_caller]
fn assert_refused<T: Inject>(texts: &[&str]) {
    let message = refusal::<T>().to_string();
    for text in texts {
        assert!(message.contains(text), "expected {text:?} in: {message}");
    }
}

/// Stands in for the `accounts` crate's database.
#[derive(Default)]
struct FakeDatabase(Mutex<Vec<String>>);

impl FakeDatabase {
    fn users(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl accounts::UserDatabase for FakeDatabase {
    fn contains(&self, name: &str) -> bool {
        self.users().iter().any(|user| user == name)
    }

    fn add(&self, name: &str) {
        self.0.lock().unwrap().push(name.to_owned());
    }
}
