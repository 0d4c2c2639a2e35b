//! Serves `inotify`, by giving the kernel private files to watch.
//!
//! A watch on a file is put on its copy. A watch on a folder is put on a *mirror*: a folder in the
//! store in which each change of a name is repeated. A mirror's files are hard links to the copies,
//! and the program opens them through it, so the kernel reports their use as well.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::*;
use nix::fcntl::AT_FDCWD as HERE;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::AccessFlags;
use rustc_hash::FxHashMap;

use super::calls::{CURRENT, Plan, Request, Sequel};
use super::resolve::{Found, Last, Target};
use super::store::check_access;
use super::tree::NodeId;
use super::{Failure, Guest, Result, View, fail};

type Place<'n> = (NodeId, &'n OsStr);

#[derive(Default)]
pub struct Watches {
    /// The events that have been asked for, on each watched file or folder.
    masks: FxHashMap<NodeId, u32>,
    /// The folder behind each mirror, which is named by its index.
    folders: Vec<NodeId>,
    mirrors: FxHashMap<NodeId, PathBuf>,
    /// The node of each inode that has been opened through a mirror.
    opened: FxHashMap<u64, NodeId>,
}

impl Watches {
    pub fn has(&self, id: NodeId) -> bool {
        self.masks.contains_key(&id)
    }

    pub fn has_mirrors(&self) -> bool {
        !self.folders.is_empty()
    }

    /// Where a name is mirrored, if its folder is watched.
    pub fn mirrored(&self, (folder, name): Place) -> Option<PathBuf> {
        self.mirrors.get(&folder).map(|mirror| mirror.join(name))
    }
}

impl View {
    fn mirrors_folder(&self) -> PathBuf {
        self.store.live.join("mirrors")
    }

    pub(super) fn watch(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let [_, address, mask, ..] = request.arguments;
        let last = if mask as u32 & IN_DONT_FOLLOW == 0 { Last::Follow } else { Last::Keep };
        let found = self.find_argument(guest, [CURRENT, address], last, 0)?;
        let path = match found.target {
            Target::Missing => return fail(ENOENT),
            Target::Direct(_) => found.direct_path(),
            Target::Node(id) if self.tree[id].is_folder() || self.tree[id].is_file() => {
                check_access(&self.attributes_path(id), AccessFlags::R_OK)?;
                *self.watches.masks.entry(id).or_default() |= mask as u32;
                if self.tree[id].is_folder() { self.mirror(id)? } else { self.fill(id, false)? }
            }
            Target::Node(id) => self.contents_path(id),
        };
        // Moving descriptors to a new copy must not be reported.
        self.catch_up(guest)?;
        Ok(Plan::Becomes(request.with_path(guest, 1, &path)?, Sequel::Nothing))
    }

    fn mirror(&mut self, id: NodeId) -> Result<PathBuf> {
        if let Some(mirror) = self.watches.mirrors.get(&id) {
            return Ok(mirror.clone());
        }
        let mirror = self.mirrors_folder().join(self.watches.folders.len().to_string());
        fs::create_dir_all(&mirror).map_err(Failure::of_store)?;
        self.watches.folders.push(id);
        self.watches.mirrors.insert(id, mirror.clone());
        self.tree.changed = true;
        for name in self.names(id)? {
            if let Ok(Some(child)) = self.tree.child(id, &name) {
                self.make_mirrored(child, &mirror.join(name)).map_err(Failure::of_store)?;
            }
        }
        Ok(mirror)
    }

    /// A file that is not in the store gets an empty one, which [`View::stand_in`] takes over.
    fn make_mirrored(&self, id: NodeId, path: &Path) -> io::Result<()> {
        match &self.tree[id] {
            node if node.is_folder() => fs::create_dir(path),
            node if node.is_file() && node.stored.is_some() => {
                fs::hard_link(self.attributes_path(id), path)
            }
            _ => Ok(mknod(path, SFlag::S_IFREG, Mode::S_IRUSR | Mode::S_IWUSR, 0)?),
        }
    }

    pub(super) fn remove_mirrors(&mut self) -> io::Result<()> {
        let had_some = std::mem::take(&mut self.watches).has_mirrors();
        if had_some { fs::remove_dir_all(self.mirrors_folder()) } else { Ok(()) }
    }

    /// The path in the view for one in a mirror.
    pub(super) fn behind_mirror(&self, path: &Path) -> Option<PathBuf> {
        self.watches.has_mirrors().then_some(())?;
        let mut names = path.strip_prefix(self.mirrors_folder()).ok()?.iter();
        let index: usize = names.next()?.to_str()?.parse().ok()?;
        Some(self.tree.path(*self.watches.folders.get(index)?).join(names.as_path()))
    }

    /// The node of a descriptor that was opened through a mirror, given its link and that link's text.
    pub(super) fn opened_in_mirror(&self, link: &Path, text: &Path) -> Option<NodeId> {
        (self.watches.has_mirrors() && text.starts_with(self.mirrors_folder())).then_some(())?;
        self.watches.opened.get(&fs::metadata(link).ok()?.ino()).copied()
    }

    /// Where the name that a node was last given is mirrored.
    pub(super) fn mirrored_name(&self, id: NodeId) -> Option<PathBuf> {
        let (folder, name) = self.tree[id].place.as_ref()?;
        self.watches.mirrored((*folder, name)).filter(|_| self.tree.is_in_place(id))
    }

    /// The empty file that holds the place of a real one in a mirror.
    pub(super) fn placeholder(&self, id: NodeId) -> Option<PathBuf> {
        let is_unused = |it: fs::Metadata| it.is_file() && it.nlink() == 1 && it.len() == 0;
        let path = self.mirrored_name(id).filter(|_| self.tree[id].is_file())?;
        path.symlink_metadata().is_ok_and(is_unused).then_some(path)
    }

    /// The path by which to use a file, if its folder's watchers are to hear of that.
    pub(super) fn path_in_mirror(&mut self, found: &Found, id: NodeId) -> Result<Option<PathBuf>> {
        let Some(place) = found.place().filter(|_| self.tree[id].is_file()) else {
            return Ok(None);
        };
        let Some(path) = self.watches.mirrored(place) else { return Ok(None) };
        if self.watches.masks[&place.0] & (IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE) != 0
            && check_access(&self.contents_path(id), AccessFlags::R_OK).is_ok()
        {
            self.fill(id, false)?;
        }
        let inode = self.shared_inode(id, &path).filter(|_| self.tree[id].filled);
        self.watches.opened.extend(inode.map(|inode| (inode, id)));
        Ok(inode.map(|_| path))
    }

    /// The name in a mirror that is a link to a node's file in the store.
    pub(super) fn link_in_mirror(&self, id: NodeId) -> Option<PathBuf> {
        self.mirrored_name(id).filter(|path| self.shared_inode(id, path).is_some())
    }

    /// The inode of a node's file in the store, if `path` is a link to it.
    fn shared_inode(&self, id: NodeId, path: &Path) -> Option<u64> {
        let inode = |path: &Path| path.symlink_metadata().ok().map(|it| it.ino());
        inode(path).filter(|it| Some(*it) == inode(&self.attributes_path(id)))
    }

    /// Notes a file that the guest has made in a mirror, and links it into the store.
    pub(super) fn take_from_mirror(&mut self, id: NodeId, path: &Path) -> io::Result<()> {
        self.watches.opened.insert(path.metadata()?.ino(), id);
        fs::hard_link(path, self.attributes_path(id))
    }

    // What follows ignores errors. A mirror lacks the names that others have made since it was.

    pub(super) fn report_added(&self, place: Place, id: NodeId) {
        if let Some(path) = self.watches.mirrored(place) {
            let _ = self.make_mirrored(id, &path);
        }
    }

    pub(super) fn report_removed(&self, place: Place) {
        if let Some(path) = self.watches.mirrored(place) {
            remove(&path);
        }
    }

    /// Reports that a folder is gone.
    pub(super) fn end_mirror(&mut self, id: NodeId) {
        if let Some(mirror) = self.watches.mirrors.remove(&id) {
            // Only one that has moved to the temporary folder still has names, and a listing is reported.
            let _ = fs::remove_dir(&mirror).or_else(|_| fs::remove_dir_all(&mirror));
        }
    }

    /// Reports a move, or an exchange with `other`. A missing end is in the temporary folder.
    pub(super) fn report_moved(&self, id: NodeId, ends: [Option<Place>; 2], other: Option<NodeId>) {
        let aside = || self.store.live.join("aside");
        let ends = ends.map(|place| self.watches.mirrored(place?));
        let is_mirrored = ends != [None, None];
        if is_mirrored {
            for (end, id) in ends.iter().zip([Some(id), other]) {
                if let (None, Some(id)) = (end, id) {
                    let _ = self.make_mirrored(id, &aside());
                }
            }
            let [from, to] = ends.map(|end| end.unwrap_or_else(aside));
            let mut flags = nix::fcntl::RenameFlags::empty();
            flags.set(nix::fcntl::RenameFlags::RENAME_EXCHANGE, other.is_some());
            let _ = nix::fcntl::renameat2(HERE, &from, HERE, &to, flags);
            remove(&aside());
        }
        // A file's link has just moved. The kernel merges the two events of a move there and back.
        let untold = |id: &NodeId| !is_mirrored || self.tree[*id].is_folder();
        let moved = [Some(id), other].into_iter().flatten().filter(untold);
        for path in moved.filter_map(|id| self.watched_path(id)) {
            let _ = fs::rename(&path, aside()).and_then(|()| fs::rename(aside(), &path));
        }
    }

    fn watched_path(&self, id: NodeId) -> Option<PathBuf> {
        let copy = || self.watches.has(id).then(|| self.attributes_path(id));
        if self.tree[id].is_folder() { self.watches.mirrors.get(&id).cloned() } else { copy() }
    }

    pub(super) fn report_attributes(&self, id: NodeId) {
        let named = self.mirrored_name(id);
        // A file's name in a mirror is a link to its copy, so one touch tells the watchers of both.
        let own = self.watched_path(id).filter(|_| named.is_none() || self.tree[id].is_folder());
        for path in named.iter().chain(&own) {
            touch(path, TimeSpec::UTIME_NOW);
        }
    }

    /// Where a descriptor's file is mirrored, if it was opened some other way, such as before the watch.
    fn bypassed_mirror(&self, guest: &dyn Guest, descriptor: u64, id: NodeId) -> Option<PathBuf> {
        let path = self.mirrored_name(id)?;
        (fs::read_link(guest.link_to(descriptor)).ok()? != path).then_some(path)
    }

    pub(super) fn report_write(&self, guest: &dyn Guest, descriptor: u64, id: NodeId) {
        if let Some(path) = self.bypassed_mirror(guest, descriptor, id) {
            touch(&path, TimeSpec::UTIME_OMIT);
        }
    }

    pub(super) fn report_close(&mut self, guest: &dyn Guest, descriptor: u64) -> Result<Plan> {
        let id = self.find_descriptor(guest, descriptor)?.node();
        if let Some(path) = id.and_then(|id| self.bypassed_mirror(guest, descriptor, id))
            && guest.position_and_flags(descriptor)?.1 & O_ACCMODE != O_RDONLY
        {
            let _ = File::options().write(true).open(path);
        }
        Ok(Plan::Unchanged)
    }
}

fn remove(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
}

/// The kernel reports `IN_ATTRIB` if both times are set, and `IN_MODIFY` for the second alone.
fn touch(path: &Path, accessed: TimeSpec) {
    let _ = utimensat(HERE, path, &accessed, &TimeSpec::UTIME_NOW, UtimensatFlags::NoFollowSymlink);
}
