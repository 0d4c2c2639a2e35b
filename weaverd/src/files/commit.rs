//! Gives the real files the changes of one execution, in an order that loses nothing if it stops.
//!
//! First all that needs room is written under new names and synced; a failure there is undone.
//! Then names are switched, each by one `rename`. Only then is anything overwritten or removed.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::stat::{UtimensatFlags, futimens, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, eaccess, getegid, geteuid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::Kept;
use super::overwrite::{Edit, name_for_old};
use super::store::{copy_attributes, copy_contents, make_like, open_own};
use super::tree::{Entry, NodeId, Time, Tree, identity};
use crate::sys::abi::quick_calls::REALTIME_START;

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
            && eaccess(folder, AccessFlags::W_OK).is_ok()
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

    /// The nearest folder, from `id` up, that is real.
    fn real_ancestor(&self, mut id: NodeId) -> NodeId {
        while self.tree[id].origin.is_none() {
            id = self.tree.parent(id);
        }
        id
    }

    /// Writes all that needs room. Returns the real files that are to be written in place.
    fn stage(&mut self) -> Result<Vec<File>> {
        for id in self.tree.ids() {
            self.open_up(id);
        }
        let destroys =
            !self.edits.is_empty() || self.changes.iter().any(|change| change.entry.real.is_some());
        let syncs_each = destroys && self.changes.len() <= MOST_SINGLE_SYNCS;
        let (prefix, mut made) =
            (format!(".weaver-new-{:08x}", fastrand::u32(..)), FxHashMap::default());
        for (index, change) in self.changes.iter().enumerate() {
            let Some(id) = change.entry.now.filter(|id| !self.tree[*id].is_folder()) else {
                continue;
            };
            let place = (self.real_ancestor(change.place.0), format!("{prefix}-{index}").into());
            let path = self.path(&place);
            self.staged.insert(index, place);
            let real = self.tree[id].origin.as_ref().filter(|_| !self.replaced.contains(&id));
            let is_linked = made
                .get(&id)
                .or(real.map(|real| &real.path))
                .is_some_and(|from| fs::hard_link(from, &path).is_ok());
            if !is_linked {
                self.make_copy(id, &path, syncs_each)
                    .map_err(Uncommitted::at(&self.tree.path(id)))?;
                made.insert(id, path);
            }
        }
        if destroys && !syncs_each {
            let devices: FxHashMap<_, _> =
                self.staged.values().map(|(id, _)| (self.tree[*id].device, *id)).collect();
            for path in devices.values().map(|id| self.location(*id)) {
                File::open(&path)
                    .and_then(|folder| Ok(nix::unistd::syncfs(folder)?))
                    .map_err(Uncommitted::at(&path))?;
            }
        }
        let mut handles = Vec::new();
        for (id, edit) in &self.edits {
            let home = self.home(*id).expect("a real file has a folder");
            let path = self.path(&home);
            handles.push(edit.prepare(&path).map_err(Uncommitted::at(&path))?);
            if !edit.only_appends() {
                let create = |path: &Path| {
                    File::options().write(true).create_new(true).mode(0o600).open(path)
                };
                let mut old = name_for_old(&path);
                let backup = create(&old).or_else(|_| {
                    old = name_for_old(&std::env::temp_dir().join(&home.1));
                    create(&old)
                });
                let backup = backup.map_err(Uncommitted::at(&path))?;
                // A path that is not beside the file is absolute, and so ignores the folder.
                let name = old.strip_prefix(self.location(home.0)).unwrap_or(&old).into();
                self.leftovers.push((home.0, name));
                edit.save(&path, &backup, !self.kept.patches.contains(id))
                    .map_err(Uncommitted::at(&path))?;
            }
        }
        Ok(handles)
    }

    /// Makes a real folder writable for now, if the program did that to change it.
    fn open_up(&mut self, id: NodeId) {
        let node = &self.tree[id];
        let Some(origin) =
            node.origin.as_ref().filter(|_| node.is_folder() && node.attributes_changed)
        else {
            return;
        };
        let mode = origin.metadata.permissions();
        if mode.mode() & 0o700 != 0o700
            && fs::set_permissions(&origin.path, Permissions::from_mode(mode.mode() | 0o700))
                .is_ok()
        {
            self.opened_up.push((id, mode));
        }
    }

    fn make_copy(&self, id: NodeId, path: &Path, syncs: bool) -> io::Result<()> {
        let node = &self.tree[id];
        let real = node.origin.as_ref().map(|origin| origin.path.clone());
        let model = self.kept.stored(id).or(real.clone()).expect("a node is real or stored");
        if self.kept.patches.contains(&id) {
            return Err(io::Error::other("this file system has no hard links"));
        } else if node.is_file() {
            let from = match real.filter(|_| !node.filled) {
                Some(real) => File::open(real)?,
                None => open_own(&model)?,
            };
            let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            copy_contents(&from, &file)?;
            if syncs {
                file.sync_all()?;
            }
        } else {
            make_like(&model, path)?;
        }
        self.give_attributes(id, &model, path)?;
        self.give_times(id, path)
    }

    fn give_attributes(&self, id: NodeId, model: &Path, path: &Path) -> io::Result<()> {
        let node = &self.tree[id];
        if node.origin.is_some() || node.attributes_changed {
            copy_attributes(model, path)
        } else if node.kind == libc::S_IFLNK {
            Ok(())
        } else {
            // It keeps the group, and the set-group-ID bit, that its folder hands down.
            let inherited = fs::metadata(path)?.mode() & libc::S_ISGID;
            fs::set_permissions(
                path,
                Permissions::from_mode(fs::metadata(model)?.mode() | inherited),
            )
        }
    }

    fn times(&self, id: NodeId) -> [TimeSpec; 2] {
        let node = &self.tree[id];
        [0, 1].map(|which| match node.times[which] {
            Some(time) if node.times_chosen[which] => real_time(time),
            Some(_) if node.origin.is_some() && !node.is_log() => TimeSpec::UTIME_NOW,
            _ => TimeSpec::UTIME_OMIT,
        })
    }

    fn give_times(&self, id: NodeId, path: &Path) -> io::Result<()> {
        let [accessed, modified] = self.times(id);
        match utimensat(
            nix::fcntl::AT_FDCWD,
            path,
            &accessed,
            &modified,
            UtimensatFlags::NoFollowSymlink,
        ) {
            // Only its owner may set one time of a file and leave the other.
            Err(nix::Error::EPERM) => Ok(()),
            other => Ok(other?),
        }
    }

    fn switch(&mut self, handles: &[File]) -> Result<()> {
        for id in self.tree.ids().filter(|id| !self.tree[*id].is_folder()) {
            self.finish_real_file(id)?;
        }
        let mut folders: Vec<_> = (0..self.changes.len())
            .filter(|index| self.is_folder(self.changes[*index].entry.now))
            .collect();
        folders.sort_by_cached_key(|index| {
            self.tree.path(self.changes[*index].place.0).components().count()
        });
        for index in folders.into_iter().chain(self.order_of_files()) {
            let path = self.path(&self.changes[index].place);
            self.install(index, &path).map_err(Uncommitted::at(&path))?;
        }
        let removed: Vec<_> =
            self.changes.iter().filter(|change| change.entry.now.is_none()).collect();
        if !removed.is_empty() || !self.leftovers.is_empty() {
            let folders: FxHashSet<_> = self
                .changes
                .iter()
                .filter(|change| change.entry.now.is_some())
                .map(|change| change.place.0)
                .collect();
            for folder in folders.into_iter().take(MOST_SINGLE_SYNCS) {
                let _ = File::open(self.location(folder)).and_then(|folder| folder.sync_all());
            }
        }
        for ((id, edit), real) in self.edits.iter().zip(handles) {
            edit.apply(real).map_err(Uncommitted::at(&self.tree.path(*id)))?;
            let [accessed, modified] = self.times(*id);
            // Only its owner may.
            let _ = futimens(real, &accessed, &modified);
        }
        let files = removed.iter().filter(|change| !self.is_folder(change.entry.real));
        for path in
            files.map(|change| &change.place).chain(&self.leftovers).map(|place| self.path(place))
        {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Uncommitted::Failed(path, error));
                }
                _ => {}
            }
        }
        let is_removed = |id: &NodeId| {
            self.tree[*id].is_folder()
                && self.tree[*id].links == 0
                && self.tree[*id].origin.is_some()
        };
        let mut folders: Vec<_> =
            self.tree.ids().filter(is_removed).map(|id| self.location(id)).collect();
        folders.sort();
        // A folder stays if others have put something in it.
        folders.iter().rev().for_each(|path| drop(fs::remove_dir(path)));
        self.opened_up.retain(|(id, _)| self.tree[*id].links != 0);
        Ok(())
    }

    /// Free names come first, and a file gets its new name before it loses its old one.
    fn order_of_files(&self) -> Vec<usize> {
        let mut starts: Vec<_> = self.staged.keys().copied().collect();
        let is_moved = |entry: Entry| {
            entry.now != entry.real && entry.now.is_some_and(|id| self.tree[id].origin.is_some())
        };
        starts.sort_by_key(|index| {
            let entry = self.changes[*index].entry;
            (entry.real.is_some(), !is_moved(entry), *index)
        });
        let new_names: FxHashMap<_, _> =
            starts.iter().rev().map(|index| (self.changes[*index].entry.now, *index)).collect();
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        for start in starts {
            let chain = std::iter::successors(Some(start), |index| {
                new_names.get(&self.changes[*index].entry.real).copied()
            });
            let chain: Vec<_> = chain.take_while(|index| seen.insert(*index)).collect();
            order.extend(chain.into_iter().rev());
        }
        order
    }

    fn install(&mut self, index: usize, path: &Path) -> io::Result<()> {
        let Change { place, entry: Entry { real, now } } = &self.changes[index];
        let (place, real, id) = (place.clone(), *real, now.expect("it installs something"));
        let is_in_the_way = real.filter(|real| !self.moved.contains_key(real));
        // `rename` replaces only a file with a file.
        if let Some(real) =
            is_in_the_way.filter(|_| self.is_folder(real) || self.is_folder(Some(id)))
            && path.symlink_metadata().is_ok()
        {
            let old = name_for_old(path);
            fs::rename(path, &old)?;
            let aside = (place.0, old.file_name().unwrap_or_default().into());
            if self.tree[real].is_folder() {
                self.moved.insert(real, aside);
            } else {
                self.leftovers.push(aside);
            }
        }
        match (self.staged.get(&index), &self.tree[id].origin) {
            (Some(staged), _) => fs::rename(self.path(staged), path)?,
            (None, Some(_)) => fs::rename(self.location(id), path)?,
            (None, None) => fs::create_dir_all(path)?,
        }
        if self.tree[id].is_folder() {
            self.moved.insert(id, place);
        }
        Ok(())
    }

    /// Gives a real file that has stayed the same inode its attributes and times.
    fn finish_real_file(&self, id: NodeId) -> Result<()> {
        let node = &self.tree[id];
        let Some(origin) =
            node.origin.as_ref().filter(|_| node.times[2].is_some() && node.links > 0)
        else {
            return Ok(());
        };
        let is_there = origin
            .path
            .symlink_metadata()
            .is_ok_and(|now| identity(&now) == identity(&origin.metadata));
        if is_there && !self.replaced.contains(&id) {
            self.finish(id, &origin.path)?;
        }
        Ok(())
    }

    fn finish(&self, id: NodeId, path: &Path) -> Result<()> {
        let node = &self.tree[id];
        let model =
            self.kept.stored(id).filter(|_| node.attributes_changed || node.origin.is_none());
        let given = model.map_or(Ok(()), |model| self.give_attributes(id, &model, path));
        // A folder's own times have followed its changes.
        let has_times = !node.is_folder() || node.times_chosen != [false; 2];
        given
            .and_then(|()| if has_times { self.give_times(id, path) } else { Ok(()) })
            .map_err(Uncommitted::at(path))
    }

    /// Gives folders their modes, the deepest first, since a mode may shut the way to the others.
    fn finish_folders(&self) -> Result<()> {
        let is_due = |id: &NodeId| {
            let node = &self.tree[*id];
            node.is_folder() && node.links != 0 && node.times[2].is_some()
        };
        let mut folders: Vec<_> =
            self.tree.ids().filter(is_due).map(|id| (self.location(id), id)).collect();
        folders.sort();
        folders.iter().rev().try_for_each(|(path, id)| self.finish(*id, path))
    }
}

/// A time that the program chose. One that it took from its own clock is moved to the real one.
fn real_time([seconds, nanos]: Time) -> TimeSpec {
    const DAY: i64 = 24 * 60 * 60;
    let start = Duration::from_nanos(REALTIME_START).as_secs() as i64;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let is_virtual = (start - DAY..start + DAY).contains(&seconds);
    TimeSpec::new(if is_virtual { now + (seconds - start).min(0) } else { seconds }, nanos)
}

/// Whether a file is mounted on its own, as containers do with settings. It cannot be renamed over.
fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
