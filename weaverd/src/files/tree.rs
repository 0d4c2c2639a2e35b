//! The names in a view: the real files that have been looked at, and how an execution changed them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::ops::{Index, IndexMut};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::{S_IFDIR, S_IFMT, S_IFREG};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::listing::Listing;

/// Inode numbers of new files start here, far above those that file systems hand out.
const FIRST_NEW_INODE: u64 = 1 << 46;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(usize);

/// Seconds and nanoseconds.
pub type Time = [i64; 2];

/// The real file behind a node, as it was when first seen.
#[derive(Clone)]
pub struct Origin {
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl Origin {
    /// Whether `now` describes the same file with the same contents.
    pub fn matches(&self, now: &Metadata) -> bool {
        let contents = |m: &Metadata| (!m.is_dir()).then(|| (m.len(), m.mtime(), m.mtime_nsec()));
        identity(&self.metadata) == identity(now) && contents(&self.metadata) == contents(now)
    }
}

pub fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// A name in a folder: what it really leads to, and what it leads to in the view.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub real: Option<NodeId>,
    pub now: Option<NodeId>,
}

/// A file of any kind, under all of its names.
#[derive(Clone, Default)]
pub struct Node {
    /// Its `S_IFMT` bits.
    pub kind: u32,
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub origin: Option<Box<Origin>>,
    /// The folder and name that it was last given. Only the root has none.
    pub place: Option<(NodeId, OsString)>,
    /// The number of the file in the store that holds its mode, owner and extended attributes.
    pub stored: Option<usize>,
    /// Whether that file holds its contents too.
    pub filled: bool,
    /// Whether that file has been removed, because the node lost its last name.
    pub left_store: bool,
    /// The bytes that may differ from the origin's.
    pub written: RangeSet<u64>,
    pub attributes_changed: bool,
    /// Whether a folder has been found writable since they last did.
    pub known_writable: bool,
    /// The group that such a folder gives new files, if it is set-group-ID.
    pub handed_group: Option<u32>,
    /// The times of its last access, modification and change, where they are not the real ones.
    pub times: [Option<Time>; 3],
    /// Whether the program chose the first two, rather than the clock.
    pub times_chosen: [bool; 2],
    /// Whether it was opened only to append, and whether it was used in any other way.
    pub appended: bool,
    pub used_as_data: bool,
    /// How much of a log has been collected already.
    pub logged: u64,
    /// The address that a socket was bound with.
    pub address: Vec<u8>,
    /// Whether it is a real file whose only names are in the temporary folder, or a folder that held one.
    pub stranded: bool,
    /// Whether a process has a mapping through which it can write.
    pub mapped: bool,
    pub entries: FxHashMap<OsString, Entry>,
    pub listing: Option<Box<Listing>>,
}

impl Node {
    pub fn is_folder(&self) -> bool {
        self.kind == S_IFDIR
    }

    pub fn is_file(&self) -> bool {
        self.kind == S_IFREG
    }

    pub fn is_log(&self) -> bool {
        self.appended && !self.used_as_data && self.is_file()
    }

    /// The time of its last modification.
    pub fn modified(&self) -> Time {
        let real = self.origin.as_ref().map(|it| [it.metadata.mtime(), it.metadata.mtime_nsec()]);
        self.times[1].or(real).unwrap_or_default()
    }

    pub fn note_modified(&mut self, now: Time) {
        (self.times[1], self.times[2], self.times_chosen[1]) = (Some(now), Some(now), false);
    }
}

#[derive(Clone, Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// The node of each file in the store.
    pub stored: Vec<NodeId>,
    real_folders: FxHashMap<OsString, NodeId>,
    real_files: FxHashMap<(u64, u64), NodeId>,
    /// The nodes that have been given a name in the temporary folder, by the inode of their copy.
    pub exported: FxHashMap<u64, NodeId>,
    /// The working folder of the process that last used its own, until any process changes one.
    pub working_folder: Option<(i32, NodeId)>,
    /// Whether anything differs from the real files.
    pub changed: bool,
}

impl Index<NodeId> for Tree {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }
}

impl Tree {
    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    /// Adds a node, as yet nameless, for the next file of the store.
    pub fn add_new(&mut self, kind: u32, device: u64, now: Time) -> NodeId {
        let number = self.stored.len();
        let id = self.add(Node {
            kind,
            device,
            inode: FIRST_NEW_INODE + number as u64,
            stored: Some(number),
            filled: true,
            times: [Some(now); 3],
            ..Node::default()
        });
        self.stored.push(id);
        self.changed = true;
        id
    }

    /// The node of what is really at a canonical path, wherever the view has it now.
    pub fn real(&mut self, path: &Path) -> io::Result<NodeId> {
        if let Some(id) = self.real_folders.get(path.as_os_str()) {
            return Ok(*id);
        }
        let metadata = fs::symlink_metadata(path)?;
        if let Some(id) = self.known(&metadata) {
            return Ok(id);
        }
        let place = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Some((self.real(parent)?, name.to_owned())),
            _ => None,
        };
        let (device, inode) = identity(&metadata);
        let id = self.add(Node {
            kind: metadata.mode() & S_IFMT,
            device,
            inode,
            // Some network file systems count no links.
            links: metadata.nlink().max(1),
            place,
            origin: Some(Box::new(Origin { path: path.into(), metadata })),
            ..Node::default()
        });
        if self[id].is_folder() {
            self.real_folders.insert(path.into(), id);
            self.pin(id);
        } else {
            self.real_files.insert((device, inode), id);
        }
        Ok(id)
    }

    pub fn real_folder(&self, path: &Path) -> Option<NodeId> {
        self.real_folders.get(path.as_os_str()).copied()
    }

    /// The node of a real file other than a folder, if it has one. A node that the view has not
    /// changed gives way if somebody else has changed the file.
    pub fn known(&self, metadata: &Metadata) -> Option<NodeId> {
        let id = *self.real_files.get(&identity(metadata))?;
        let (node, origin) = (&self[id], self[id].origin.as_ref()?);
        (node.stored.is_some() || node.times[2].is_some() || origin.matches(metadata)).then_some(id)
    }

    /// Records a real node under its name, so that the name is not looked up again.
    pub fn pin(&mut self, id: NodeId) {
        if let Some((folder, name)) = self[id].place.clone().filter(|_| self[id].origin.is_some()) {
            self[folder].entries.entry(name).or_insert(Entry { real: Some(id), now: Some(id) });
        }
    }

    pub fn child(&mut self, folder: NodeId, name: &OsStr) -> io::Result<Option<NodeId>> {
        if let Some(entry) = self[folder].entries.get(name) {
            return Ok(entry.now);
        }
        let Some(origin) = &self[folder].origin else { return Ok(None) };
        match self.real(&origin.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn parent(&self, id: NodeId) -> NodeId {
        self[id].place.as_ref().map_or(id, |(folder, _)| *folder)
    }

    /// Makes a name that leads to `old` lead to `new`.
    pub fn replace(
        &mut self,
        (folder, name): (NodeId, &OsStr),
        old: Option<NodeId>,
        new: Option<NodeId>,
        now: Time,
    ) {
        self.changed = true;
        for (id, step) in [(old, -1), (new, 1)] {
            let Some(id) = id else { continue };
            self[id].times[2] = Some(now);
            let counted = if self[id].is_folder() { folder } else { id };
            // Some file systems give every folder one link.
            if counted == id || self[folder].links > 1 {
                self[counted].links = self[counted].links.saturating_add_signed(step);
            }
        }
        if let Some(new) = new {
            self[new].place = Some((folder, name.into()));
        }
        let folder = &mut self[folder];
        folder.note_modified(now);
        folder.entries.entry(name.into()).or_insert(Entry { real: old, now: None }).now = new;
        if let Some(listing) = &mut folder.listing {
            listing.add_new(name);
        }
    }

    /// The path that a node was last given.
    pub fn path(&self, id: NodeId) -> PathBuf {
        match &self[id].place {
            Some((folder, name)) => self.path(*folder).join(name),
            None => "/".into(),
        }
    }

    /// Whether a node is still at [`Tree::path`].
    pub fn is_in_place(&self, id: NodeId) -> bool {
        self[id].place.as_ref().is_none_or(|(folder, name)| {
            self[*folder].entries.get(name).is_none_or(|entry| entry.now == Some(id))
        })
    }

    /// Whether some real file has been overwritten, or has lost a name.
    pub fn destroys_something(&self) -> bool {
        self.nodes.iter().any(|node| {
            !node.written.is_empty() && node.origin.is_some() && !node.is_log()
                || node
                    .entries
                    .values()
                    .any(|entry| entry.real.is_some() && entry.real != entry.now)
        })
    }

    /// Whether `id` is `folder` or is below it.
    pub fn is_within(&self, id: NodeId, folder: NodeId) -> bool {
        id == folder || self[id].place.is_some() && self.is_within(self.parent(id), folder)
    }
}
