//! The subjects of Thread Weaver's guide and its examples. Each has a race, and a twin without.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, RwLock};

/// A list whose every method is safe, though `put_if_absent` as a whole is not.
#[derive(Debug, Default)]
pub struct MyList {
    items: Mutex<Vec<String>>,
}

impl MyList {
    /// Adds `item` unless it is there, and says whether it did.
    pub fn put_if_absent(&self, item: &str) -> bool {
        let absent = !self.contains(item);
        if absent {
            self.add(item);
        }
        absent
    }

    /// Whether `item` is there.
    pub fn contains(&self, item: &str) -> bool {
        self.items.lock().unwrap().iter().any(|it| it == item)
    }

    /// Adds `item`.
    pub fn add(&self, item: &str) {
        self.items.lock().unwrap().push(item.into());
    }

    /// The items, in the order added.
    pub fn items(&self) -> Vec<String> {
        self.items.lock().unwrap().clone()
    }
}

/// [`MyList`] with a lock around the check and the addition.
#[derive(Debug, Default)]
pub struct LockedList {
    list: MyList,
    lock: Mutex<()>,
}

impl LockedList {
    /// Adds `item` unless it is there, and says whether it did.
    pub fn put_if_absent(&self, item: &str) -> bool {
        let _guard = self.lock.lock().unwrap();
        let absent = !self.list.contains(item);
        if absent {
            self.list.add(item);
        }
        absent
    }

    /// The items, in the order added.
    pub fn items(&self) -> Vec<String> {
        self.list.items()
    }
}

/// Where users are kept.
pub trait UserDatabase: Send + Sync {
    /// Whether the user is there.
    fn contains(&self, user: &str) -> bool;
    /// Adds a user who is not there.
    fn add(&self, user: &str);
}

/// A database in memory, which refuses to add a user twice.
#[derive(Debug, Default)]
pub struct FakeDatabase {
    users: Mutex<HashSet<String>>,
}

impl UserDatabase for FakeDatabase {
    fn contains(&self, user: &str) -> bool {
        self.users.lock().unwrap().contains(user)
    }

    fn add(&self, user: &str) {
        let added = self.users.lock().unwrap().insert(user.into());
        assert!(added, "{user} was added twice");
    }
}

/// Adds users to a database that a test can replace.
pub struct UserManager {
    database: Box<dyn UserDatabase>,
    lock: Mutex<()>,
}

impl UserManager {
    /// A manager of `database`.
    pub fn new(database: impl UserDatabase + 'static) -> Self {
        UserManager { database: Box::new(database), lock: Mutex::new(()) }
    }

    /// Adds a user unless the database has them. Two callers may both find that it does not.
    pub fn add_user(&self, user: &str) {
        if !self.database.contains(user) {
            self.database.add(user);
        }
    }

    /// As [`Self::add_user`], for one caller at a time.
    pub fn add_user_locked(&self, user: &str) {
        let _guard = self.lock.lock().unwrap();
        self.add_user(user);
    }
}

/// A list whose race is in a private helper, behind a method of one line.
#[derive(Debug, Default)]
pub struct UniqueList {
    list: MyList,
    lock: Mutex<()>,
}

impl UniqueList {
    /// Adds `item` unless it is there.
    pub fn add(&self, item: &str) {
        self.add_if_absent(item);
    }

    /// As [`Self::add`], for one caller at a time.
    pub fn add_locked(&self, item: &str) {
        let _guard = self.lock.lock().unwrap();
        self.add_if_absent(item);
    }

    fn add_if_absent(&self, item: &str) {
        if !self.list.contains(item) {
            self.list.add(item);
        }
    }

    /// The items, in the order added.
    pub fn items(&self) -> Vec<String> {
        self.list.items()
    }
}

/// Replaces its names under a lock that is itself replaced.
#[derive(Debug, Default)]
pub struct NameManager {
    lock: Mutex<Arc<Mutex<()>>>,
    names: Mutex<Vec<String>>,
}

impl NameManager {
    /// Replaces the names. With `renew_lock`, the next caller locks something else.
    pub fn set_names(&self, names: &[&str], renew_lock: bool) {
        let lock = self.lock.lock().unwrap().clone();
        let _guard = lock.lock().unwrap();
        if renew_lock {
            *self.lock.lock().unwrap() = Arc::default();
        }
        self.names.lock().unwrap().clear();
        for name in names {
            self.names.lock().unwrap().push(name.to_string());
        }
    }

    /// The names.
    pub fn names(&self) -> Vec<String> {
        self.names.lock().unwrap().clone()
    }
}

/// Asks a service to play, which may answer before the request has been recorded.
#[derive(Debug, Default)]
pub struct Player {
    pending: Mutex<Vec<u32>>,
}

impl Player {
    /// The token that the service gives out.
    pub const TOKEN: u32 = 7;

    /// Calls the service and then records its token.
    pub fn play(&self) {
        let token = self.call_service();
        self.pending.lock().unwrap().push(token);
    }

    /// As [`Self::play`], while holding off the answer.
    pub fn play_locked(&self) {
        let mut pending = self.pending.lock().unwrap();
        pending.push(self.call_service());
    }

    /// Stands for a remote call.
    pub fn call_service(&self) -> u32 {
        Self::TOKEN
    }

    /// The service's answer.
    pub fn on_played(&self, token: u32) {
        let known = self.pending.lock().unwrap().contains(&token);
        assert!(known, "unknown token {token}");
    }
}

/// Fills itself under a write lock, and answers under a read lock.
#[derive(Debug, Default)]
pub struct UserCache {
    /// Public so that a test can see how it is locked.
    pub users: RwLock<Vec<String>>,
}

impl UserCache {
    /// Adds a user and returns how many there are.
    pub fn load(&self, user: &str) -> usize {
        let mut writer = self.users.write().unwrap();
        writer.push(user.into());
        drop(writer);
        let reader = self.users.read().unwrap();
        reader.len()
    }
}
