//! A small application whose types the discovery tests find from another crate.

use std::sync::{Arc, Mutex};

use weaver::fixture::Inject;

/// Where users are kept.
#[weaver::proxy]
pub trait UserDatabase: Send + Sync {
    /// Whether there is a user of this name.
    fn contains(&self, name: &str) -> bool;
    /// Adds a user, even a second one of this name.
    fn add(&self, name: &str);
}

/// Adds users, with a gap between its check and its insert.
#[derive(Inject)]
pub struct UserManager {
    #[inject]
    database: Arc<dyn UserDatabase>,
}

impl UserManager {
    /// Adds a user unless there is one of this name.
    pub fn add_user(&self, name: &str) {
        if !self.database.contains(name) {
            self.database.add(name);
        }
    }
}

/// [`UserManager`] with the gap closed.
#[derive(Inject)]
pub struct LockedUserManager {
    #[inject]
    manager: Arc<UserManager>,
    lock: Mutex<()>,
}

impl LockedUserManager {
    /// Adds a user unless there is one of this name.
    pub fn add_user(&self, name: &str) {
        let _held = self.lock.lock().unwrap();
        self.manager.add_user(name);
    }
}

/// Tells the time.
pub trait Clock: Send + Sync {
    /// Seconds since some moment.
    fn now(&self) -> u64;
}

/// No code outside this module names these types, so only their registration keeps them linked.
mod private {
    use super::*;

    /// Nothing supplies it, so a fixture that keeps the real database cannot be built.
    struct Connection;

    #[derive(Inject)]
    #[fixture(provides(dyn UserDatabase))]
    struct SqlDatabase {
        #[inject]
        _connection: Arc<Connection>,
    }

    impl UserDatabase for SqlDatabase {
        fn contains(&self, _name: &str) -> bool {
            unreachable!("no test has a connection")
        }

        fn add(&self, _name: &str) {
            unreachable!("no test has a connection")
        }
    }

    #[derive(Inject)]
    #[fixture(provides(dyn Clock))]
    struct StoppedClock;

    impl Clock for StoppedClock {
        fn now(&self) -> u64 {
            1970
        }
    }
}
