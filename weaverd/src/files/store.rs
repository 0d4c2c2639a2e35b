//! The real files that hold a view's contents and attributes. Each is named by a number.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{AccessFlags, Whence, faccessat, lseek};
use rustc_hash::FxHashMap;

use super::tree::{Node, NodeId, Origin, Tree, identity};
use super::{Failure, Result, View};

/// A file of this size is copied once for a search, and mended between executions.
const BIG_BYTES: u64 = 1 << 20;
/// A smaller file is replaced as a whole at the end, which no crash can leave half done.
const SMALLEST_PATCHED_BYTES: u64 = 64 << 20;
/// Files are kept in groups, each a folder, because names cost less to add and find in a small one.
const GROUP_FILES: usize = 64;
const CHUNK_BYTES: u64 = 256 << 10;
pub const EVERYTHING: Range<u64> = 0..u64::MAX;

pub struct Store {
    pub root: PathBuf,
    /// The folder of the current execution's files.
    pub live: PathBuf,
    /// How many groups have their folder in it.
    groups: usize,
    /// Unchanged copies of big files.
    spares: FxHashMap<(u64, u64), Origin>,
}

impl Node {
    pub fn is_big(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.metadata.len() >= BIG_BYTES)
    }
}

/// Where the file of this number is, in a folder of an execution's files.
pub fn numbered(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("{}/{number}", number / GROUP_FILES))
}

impl Store {
    pub fn new(root: PathBuf) -> Store {
        Store { live: root.join("live"), root, groups: 0, spares: FxHashMap::default() }
    }

    pub fn path(&self, number: usize) -> PathBuf {
        numbered(&self.live, number)
    }

    /// The path for a file that is about to be made.
    pub fn make_room(&mut self, number: usize) -> io::Result<PathBuf> {
        while self.groups <= number / GROUP_FILES {
            fs::create_dir(self.live.join(self.groups.to_string()))?;
            self.groups += 1;
        }
        Ok(self.path(number))
    }

    /// Moves the current files to `folder`.
    pub fn move_live(&mut self, folder: &Path) -> io::Result<()> {
        fs::rename(&self.live, folder)?;
        self.groups = 0;
        fs::create_dir(&self.live)
    }

    /// The number of the file that a link in `/proc` names.
    pub fn number(&self, path: &[u8]) -> Option<usize> {
        let name = path.strip_prefix(self.live.as_os_str().as_bytes())?.strip_prefix(b"/")?;
        let name = str::from_utf8(name.strip_suffix(b" (deleted)").unwrap_or(name)).ok()?;
        name.split_once('/')?.1.parse().ok()
    }

    fn spare_path(&self, origin: &Origin) -> PathBuf {
        self.root.join(format!("spare-{}-{}", origin.metadata.dev(), origin.metadata.ino()))
    }

    /// Removes the files of `tree`.
    pub fn clear(&mut self, tree: &Tree) -> io::Result<()> {
        for (number, id) in tree.stored.iter().enumerate() {
            let (node, path) = (&tree[*id], self.path(number));
            // Without a spare, the next execution makes another copy.
            if node.left_store
                || node.is_big() && node.filled && self.keep_spare(node, &path).is_ok()
            {
                continue;
            }
            match if node.is_folder() { fs::remove_dir(path) } else { fs::remove_file(path) } {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn keep_spare(&mut self, node: &Node, path: &Path) -> io::Result<()> {
        let origin = node.origin.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let (copy, real) = (open_own(path)?, File::open(&origin.path)?);
        let len = origin.metadata.len();
        let is_cheap = copy.metadata()?.len() >= len / 2 && copy.metadata()?.nlink() == 1;
        if !is_cheap || !origin.matches(&real.metadata()?) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        copy.set_len(len)?;
        for range in differences(&real, &copy, node.written.iter().cloned(), len)? {
            copy_range(&real, &copy, range)?;
        }
        fs::rename(path, self.spare_path(origin))?;
        self.spares.insert(identity(&origin.metadata), origin.clone());
        Ok(())
    }

    /// Leaves at `path` only what differs from the real file, if that is little, and keeps the
    /// rest as a spare. Says whether it did.
    pub fn reduce_to_patch(&mut self, node: &mut Node, path: &Path) -> io::Result<bool> {
        let Some(origin) = node.origin.as_deref().filter(|_| node.filled) else { return Ok(false) };
        let (Ok(real), copy) = (File::open(&origin.path), open_own(path)?) else {
            return Ok(false);
        };
        let (old_len, new_len) = (origin.metadata.len(), copy.metadata()?.len());
        if new_len < old_len / 2 || !origin.matches(&real.metadata()?) {
            return Ok(false);
        }
        let mut ranges =
            differences(&real, &copy, node.written.iter().cloned(), old_len.min(new_len))?;
        let differing: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        if differing > old_len / 4 || old_len < SMALLEST_PATCHED_BYTES && differing > 0 {
            return Ok(false);
        }
        let patch_path = path.with_extension("patch");
        let patch = File::create_new(&patch_path)?;
        patch.set_len(new_len)?;
        for range in ranges.iter().cloned().chain(data_ranges(&copy, old_len)?) {
            copy_range(&copy, &patch, range)?;
        }
        copy_attributes(path, &patch_path)?;
        ranges.extend((old_len != new_len).then(|| old_len.min(new_len)..u64::MAX));
        node.written = ranges.into_iter().collect();
        // Without a spare, the next execution makes another copy.
        let _ = self.keep_spare(node, path);
        fs::rename(patch_path, path).map(|()| true)
    }

    /// A copy of a real file, outside the live folder.
    fn copy(&mut self, origin: &Origin, real: &File) -> io::Result<PathBuf> {
        let (path, now) = (self.spare_path(origin), real.metadata()?);
        if !self.spares.remove(&identity(&now)).is_some_and(|spare| spare.matches(&now)) {
            let _ = fs::remove_file(&path);
            copy_contents(real, &File::create_new(&path)?)?;
        }
        Ok(path)
    }
}

impl View {
    /// Where the next file of the store is to be made.
    pub(super) fn next_path(&mut self) -> Result<PathBuf> {
        self.store.make_room(self.tree.stored.len()).map_err(Failure::of_store)
    }

    /// Where the kernel finds a node's attributes.
    pub(super) fn attributes_path(&self, id: NodeId) -> PathBuf {
        match (&self.tree[id].stored, &self.tree[id].origin) {
            (Some(number), _) => self.store.path(*number),
            (None, origin) => origin.as_ref().expect("a node is real or stored").path.clone(),
        }
    }

    /// Where the kernel finds a node's contents.
    pub(super) fn contents_path(&self, id: NodeId) -> PathBuf {
        match &self.tree[id].origin {
            Some(origin) if !self.tree[id].filled => origin.path.clone(),
            _ => self.attributes_path(id),
        }
    }

    /// Gives a real node a file in the store, with its attributes and without its contents.
    pub(super) fn stand_in(&mut self, id: NodeId) -> Result<PathBuf> {
        if self.tree[id].stored.is_none() {
            let (real, number) = (self.attributes_path(id), self.tree.stored.len());
            let path = self.next_path()?;
            self.placeholder(id)
                .and_then(|placeholder| fs::hard_link(placeholder, &path).ok())
                .map_or_else(|| make_like(&real, &path), Ok)
                .and_then(|()| copy_attributes(&real, &path))
                .map_err(Failure::of_store)?;
            self.tree.stored.push(id);
            self.tree.pin(id);
            (self.tree[id].stored, self.tree.changed) = (Some(number), true);
        }
        Ok(self.attributes_path(id))
    }

    /// Makes a real file or folder private. A file that is about to be `emptied` needs no copy.
    pub(super) fn fill(&mut self, id: NodeId, emptied: bool) -> Result<PathBuf> {
        let path = self.stand_in(id)?;
        let node = &mut self.tree[id];
        let Some(origin) = node.origin.as_deref().filter(|_| !node.filled) else { return Ok(path) };
        if emptied {
            node.written.insert(EVERYTHING);
        } else if node.is_file() && origin.metadata.len() > 0 {
            let real = File::open(&origin.path).map_err(|_| {
                Failure::Refused(format!("a change to the unreadable {}", origin.path.display()))
            })?;
            // A mirror's link must go on leading to the same inode.
            let copied = if self.watches.has_mirrors() && fs::metadata(&path)?.nlink() > 1 {
                open_own(&path).and_then(|copy| copy_contents(&real, &copy))
            } else {
                self.store.copy(origin, &real).and_then(|copy| {
                    copy_attributes(&path, &copy)?;
                    fs::rename(copy, &path)
                })
            };
            copied.map_err(Failure::of_store)?;
        }
        node.filled = true;
        self.copies += 1;
        Ok(path)
    }
}

/// Asks the kernel whether this process may use a file in some way.
pub fn check_access(path: &Path, access: AccessFlags) -> nix::Result<()> {
    faccessat(AT_FDCWD, path, access, AtFlags::AT_EACCESS)
}

/// Opens a file of the store to read and write, whatever mode the program gave it.
pub fn open_own(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).write(true).open(path);
    open().or_else(|error| match error.kind() {
        io::ErrorKind::ExecutableFileBusy => File::open(path),
        io::ErrorKind::PermissionDenied => {
            let mode = fs::metadata(path)?.permissions();
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            let file = open();
            fs::set_permissions(path, mode).and(file)
        }
        _ => Err(error),
    })
}

/// Makes an empty file of the same kind as `model`.
pub fn make_like(model: &Path, path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(model)?;
    let node = |kind, device| Ok(mknod(path, kind, Mode::S_IRUSR | Mode::S_IWUSR, device)?);
    match metadata.mode() & libc::S_IFMT {
        libc::S_IFDIR => fs::create_dir(path),
        libc::S_IFLNK => symlink(fs::read_link(model)?, path),
        kind => node(SFlag::from_bits_retain(kind), metadata.rdev()),
    }
}

/// Copies the mode, and as much of the owner and the extended attributes as the kernel allows.
pub fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let (wanted, present) = (fs::symlink_metadata(from)?, fs::symlink_metadata(to)?);
    if (wanted.uid(), wanted.gid()) != (present.uid(), present.gid()) {
        let _ = lchown(to, Some(wanted.uid()), Some(wanted.gid()))
            .or_else(|_| lchown(to, None, Some(wanted.gid())));
    }
    let names: Vec<_> = xattr::list(from).into_iter().flatten().collect();
    for name in xattr::list(to).into_iter().flatten() {
        if !names.contains(&name) && !name.as_bytes().starts_with(b"security.") {
            let _ = xattr::remove(to, name);
        }
    }
    for name in names {
        if let Ok(Some(value)) = xattr::get(from, &name) {
            let _ = xattr::set(to, &name, &value);
        }
    }
    if wanted.is_symlink() { Ok(()) } else { fs::set_permissions(to, wanted.permissions()) }
}

/// The parts of a file, from `at` on, that are not holes.
pub fn data_ranges(file: &File, mut at: u64) -> io::Result<Vec<Range<u64>>> {
    let (len, mut ranges) = (file.metadata()?.len(), Vec::new());
    while at < len {
        let start = match lseek(file, at as i64, Whence::SeekData) {
            Err(nix::Error::ENXIO) => break,
            found => found.map_or(at, |start| start as u64),
        };
        at = lseek(file, start as i64, Whence::SeekHole).map_or(len, |end| end as u64);
        ranges.push(start..at);
    }
    Ok(ranges)
}

/// Copies a file into an empty one, and keeps its holes.
pub fn copy_contents(from: &File, to: &File) -> io::Result<()> {
    data_ranges(from, 0)?.into_iter().try_for_each(|range| copy_range(from, to, range))?;
    to.set_len(from.metadata()?.len())
}

pub fn overwrite(from: &File, to: &File) -> io::Result<()> {
    to.set_len(0).and_then(|()| copy_contents(from, to))
}

/// Copies bytes to the same offsets. The kernel shares their blocks where it can.
pub fn copy_range(mut from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    use io::{Read, Seek, SeekFrom};
    from.seek(SeekFrom::Start(range.start))?;
    to.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut from.take(range.end - range.start), &mut to).map(drop)
}

/// The parts of `ranges`, below `len`, where two files differ.
pub fn differences(
    one: &File,
    other: &File,
    ranges: impl IntoIterator<Item = Range<u64>>,
    len: u64,
) -> io::Result<Vec<Range<u64>>> {
    let (mut found, mut left, mut right) = (Vec::new(), Vec::new(), Vec::new());
    for range in ranges {
        let end = range.end.min(len);
        for start in (range.start..end).step_by(CHUNK_BYTES as usize) {
            let chunk = start..end.min(start + CHUNK_BYTES);
            for (file, bytes) in [(one, &mut left), (other, &mut right)] {
                bytes.resize((chunk.end - start) as usize, 0);
                file.read_exact_at(bytes, start)?;
            }
            if left != right {
                found.push(chunk);
            }
        }
    }
    Ok(found)
}
