//! Gives the real files the changes of one execution, in an order that loses nothing if it stops.
//!
//! First all that needs room is written under new names and synced; a failure there is undone.
//! Then names are switched, each by one `rename`. Only then is anything overwritten or removed.

mod attributes;
mod overwrite;
mod stage;
mod switch;

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, getegid, geteuid};
use rustc_hash::{FxHashMap, FxHashSet};

use self::overwrite::Edit;
pub use self::overwrite::old_names;
use super::ledger::Kept;
use super::store::{check_access, open_own};
use super::tree::{Entry, NodeId, Tree};

/// Past this many files, syncing their file system is quicker than syncing each.
const MOST_SINGLE_SYNCS: usize = 200;

/// Why the real files did not get all of an execution's changes.
#[derive(Debug, thiserror::Error)]
pub enum Uncommitted {
    #[error(
        "the program's changes to files were dropped, because something else changed {} during the search",
        .0.display()
    )]
    Conflict(PathBuf),
    #[error(
        "not all of the program's changes to files could be saved: {}: {}. Nothing that was there before is lost",
        .0.display(), .1
    )]
    Failed(PathBuf, io::Error),
    #[error(
        "the program's changes to files were dropped, because their copies in TMPDIR failed: {0}"
    )]
    Store(#[from] io::Error),
}

impl Uncommitted {
    /// Whether something went wrong, rather than that somebody else's change was left alone.
    pub fn is_error(&self) -> bool {
        !matches!(self, Uncommitted::Conflict(_))
    }

    pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Uncommitted {
        move |error| Uncommitted::Failed(path.into(), error)
    }
}

type Result<T> = std::result::Result<T, Uncommitted>;

/// A name in a folder, wherever that folder is by then.
type Place = (NodeId, OsString);

/// A name that is to lead to something else.
struct Change {
    place: Place,
    entry: Entry,
}

struct Commit<'k> {
    kept: &'k Kept,
    tree: &'k Tree,
    changes: Vec<Change>,
    /// The real files that a new file replaces, and those that are written in place.
    replaced: FxHashSet<NodeId>,
    edits: Vec<(NodeId, Edit)>,
    /// Where the folders that have been made or moved are.
    moved: FxHashMap<NodeId, Place>,
    /// The new files that wait for their names, by the index of the change.
    staged: FxHashMap<usize, Place>,
    /// What to remove at the end.
    leftovers: Vec<Place>,
    /// The read-only folders that have been made writable meanwhile, with their modes.
    opened_up: Vec<(NodeId, Permissions)>,
}

pub fn commit(kept: &Kept) -> Result<()> {
    let mut commit = Commit {
        kept,
        tree: &kept.tree,
        changes: Vec::new(),
        replaced: FxHashSet::default(),
        edits: Vec::new(),
        moved: FxHashMap::default(),
        staged: FxHashMap::default(),
        leftovers: Vec::new(),
        opened_up: Vec::new(),
    };
    commit.plan()?;
    let done = match commit.stage() {
        Ok(handles) => commit.switch(&handles),
        Err(error) => {
            for place in commit.staged.values().chain(&commit.leftovers) {
                let _ = fs::remove_file(commit.path(place));
            }
            Err(error)
        }
    };
    for (id, mode) in &commit.opened_up {
        let _ = fs::set_permissions(commit.location(*id), mode.clone());
    }
    done.and_then(|()| commit.finish_folders())
}

impl Commit<'_> {
    /// Where a real node was found.
    fn home(&self, id: NodeId) -> Option<Place> {
        let path = &self.tree[id].origin.as_ref()?.path;
        Some((self.tree.real_folder(path.parent()?)?, path.file_name()?.into()))
    }

    /// Where a folder is on the disk at this moment.
    fn location(&self, id: NodeId) -> PathBuf {
        let place = self.moved.get(&id).cloned().or_else(|| self.home(id));
        place.map_or_else(|| "/".into(), |place| self.path(&place))
    }

    fn path(&self, (folder, name): &Place) -> PathBuf {
        self.location(*folder).join(name)
    }

    fn is_folder(&self, id: Option<NodeId>) -> bool {
        id.is_some_and(|id| self.tree[id].is_folder())
    }

    /// Lists the changes, and checks that nobody else has touched what they would destroy.
    fn plan(&mut self) -> Result<()> {
        let tree = self.tree;
        for &id in &tree.stored {
            let node = &tree[id];
            let Some(origin) = node.origin.as_deref() else { continue };
            if !node.is_file() || node.written.is_empty() || node.links == 0 || node.is_log() {
                continue;
            }
            if !fs::symlink_metadata(&origin.path).is_ok_and(|now| origin.matches(&now)) {
                return Err(Uncommitted::Conflict(origin.path.clone()));
            }
            let copy = open_own(&self.kept.stored(id).expect("it is in the store"))?;
            let Some(edit) = Edit::between(origin, node, copy)? else { continue };
            if !edit.only_appends() && !self.kept.patches.contains(&id) && self.can_replace(id) {
                self.replaced.insert(id);
            } else {
                self.edits.push((id, edit));
            }
        }
        for folder in tree.ids() {
            for (name, entry) in &tree[folder].entries {
                let is_replaced = entry.now.is_some_and(|id| self.replaced.contains(&id));
                let is_new_log =
                    entry.now.is_some_and(|id| tree[id].is_log() && tree[id].origin.is_none());
                let entry = Entry { now: entry.now.filter(|_| !is_new_log), ..*entry };
                if entry.real != entry.now || is_replaced {
                    self.check_undisturbed(folder, name, entry)?;
                    self.changes.push(Change { place: (folder, name.clone()), entry });
                }
            }
        }
        Ok(())
    }

    /// Whether a new file could stand for a real one in every way.
    fn can_replace(&self, id: NodeId) -> bool {
        let Some(origin) = &self.tree[id].origin else { return false };
        let (real, folder) = (&origin.metadata, origin.path.parent().unwrap_or(&origin.path));
        let is_own = (real.uid(), real.gid()) == (geteuid().as_raw(), getegid().as_raw());
        real.nlink() == 1
            && (is_own || geteuid().is_root())
            && check_access(folder, AccessFlags::W_OK).is_ok()
            && !is_mount_point(&origin.path)
    }

    fn check_undisturbed(&self, folder: NodeId, name: &OsStr, entry: Entry) -> Result<()> {
        let Some(origin) = &self.tree[folder].origin else { return Ok(()) };
        let path = origin.path.join(name);
        let expected = entry.real.and_then(|id| self.tree[id].origin.as_ref());
        let is_undisturbed = match (expected, fs::symlink_metadata(&path)) {
            (Some(expected), Ok(now)) => expected.matches(&now),
            (None, Ok(now)) => {
                now.is_dir()
                    && entry.now.is_some_and(|id| {
                        self.tree[id].is_folder() && self.tree[id].origin.is_none()
                    })
            }
            (_, Err(_)) => true,
        };
        if is_undisturbed { Ok(()) } else { Err(Uncommitted::Conflict(path)) }
    }
}

/// Whether a file is mounted on its own, as containers do with settings. It cannot be renamed over.
fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
