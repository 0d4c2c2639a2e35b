//! A private view of the file system, copied on write.
//!
//! Names live in weaverd, as a [`tree`] of differences from the real folders. Contents live in a
//! [`store`] of ordinary files, so the kernel still reads, writes, maps and locks them. Nothing
//! real changes until [`commit`] gives the real files the changes of one execution.

mod attributes;
mod calls;
mod commit;
mod descriptors;
mod guest;
mod ledger;
mod listing;
mod names;
mod open;
mod resolve;
mod sockets;
mod store;
mod temporary;
mod tree;
mod watches;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

pub use calls::{Plan, Request, Sequel};
pub use commit::Uncommitted;
pub use guest::Guest;
pub use ledger::{Ending, Ledger};
use rustc_hash::FxHashMap;

use crate::error::Error;

/// What the processes of one execution see of the files.
pub struct View {
    tree: tree::Tree,
    store: store::Store,
    /// The subject's temporary folder. It is private already, so calls act on it directly.
    temporary: PathBuf,
    /// How many real files have been copied, and how many of those each process has caught up with.
    copies: usize,
    caught_up: FxHashMap<i32, usize>,
    history: ledger::History,
    watches: watches::Watches,
    /// Whether a process has used something real that another job would use too, such as a FIFO.
    pub shares_machine: bool,
}

impl View {
    /// Neither folder need exist until a call changes something.
    pub fn new(temporary: PathBuf, store: PathBuf, ledger: &Ledger) -> View {
        View {
            tree: tree::Tree::default(),
            store: store::Store::new(store),
            temporary,
            copies: 0,
            caught_up: FxHashMap::default(),
            history: ledger::History::new(ledger),
            watches: watches::Watches::default(),
            shares_machine: false,
        }
    }

    /// Makes the folders of the store, which calls that change files need.
    pub fn prepare(&self) -> io::Result<()> {
        std::fs::DirBuilder::new().mode(0o700).create(&self.store.root)?;
        std::fs::create_dir(&self.store.live)
    }

    /// Whether a path is one in the store.
    pub fn stores(&self, path: &[u8]) -> bool {
        let in_mirror = || self.behind_mirror(std::ffi::OsStr::from_bytes(path).as_ref());
        self.store.number(path).is_some() || in_mirror().is_some()
    }

    /// The path that the program knows for one that the kernel gives.
    pub fn path_in_view(&self, path: PathBuf) -> PathBuf {
        let number = self.store.number(path.as_os_str().as_encoded_bytes());
        let id = number.and_then(|number| self.tree.stored.get(number));
        id.map(|id| self.tree.path(*id)).or_else(|| self.behind_mirror(&path)).unwrap_or(path)
    }

    /// Goes back to the real files.
    pub fn reset(&mut self) -> io::Result<()> {
        self.remove_mirrors()?;
        self.set_aside()?;
        if !self.tree.nodes.is_empty() {
            self.store.clear(&std::mem::take(&mut self.tree))?;
        }
        self.copies = 0;
        self.caught_up.clear();
        Ok(())
    }
}

/// Why a call was not carried out.
#[derive(Debug)]
pub enum Failure {
    /// It fails in the program, as it would natively.
    Errno(i32),
    /// It would change real files in a way that the view cannot keep private.
    Refused(String),
    /// Weaver could not do its part.
    Broken(Error),
}

type Result<T, E = Failure> = std::result::Result<T, E>;

fn fail<T>(errno: i32) -> Result<T> {
    Err(Failure::Errno(errno))
}

impl Failure {
    /// The error that ends the search. `place` says where the program made the call.
    pub fn into_error(self, place: impl FnOnce() -> String) -> Error {
        match self {
            Failure::Errno(errno) => Error::PrivateFiles(io::Error::from_raw_os_error(errno)),
            Failure::Refused(what) => Error::Unsupported { what, place: place() },
            Failure::Broken(error) => error,
        }
    }

    fn of_store(error: io::Error) -> Failure {
        Failure::Broken(Error::PrivateFiles(error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Errno(error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}

impl From<nix::Error> for Failure {
    fn from(errno: nix::Error) -> Failure {
        Failure::Errno(errno as i32)
    }
}
