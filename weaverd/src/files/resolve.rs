//! Finds what a path or a descriptor leads to in the view.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use libc::*;
use nix::unistd::AccessFlags;

use super::store::check_access;
use super::tree::{NodeId, identity};
use super::{Failure, Guest, Result, View, fail};

const MOST_SYMLINKS: usize = 40;
const LONGEST_NAME: usize = 255;

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Node(NodeId),
    /// What the view leaves to the kernel: the temporary folder, `/proc`, `/sys`, pipes and such.
    Direct(PathBuf),
    Missing,
}

/// The end of a path.
pub struct Found {
    pub target: Target,
    /// The folder that holds the last name, unless that is direct or there is no name.
    pub folder: Option<NodeId>,
    pub name: OsString,
    pub ends_in_slash: bool,
    /// Whether the kernel, given the same path, might end somewhere else.
    pub diverted: bool,
    /// The link in `/proc` that led here. It reaches a file that has lost its names.
    pub link: Option<PathBuf>,
}

impl Found {
    fn at(target: Target) -> Found {
        let name = OsString::new();
        Found { target, folder: None, name, ends_in_slash: false, diverted: false, link: None }
    }

    /// The folder and name, if the path ends in an ordinary name.
    pub fn place(&self) -> Option<(NodeId, &OsStr)> {
        self.folder.map(|folder| (folder, &*self.name))
    }

    pub fn node(&self) -> Option<NodeId> {
        if let Target::Node(id) = self.target { Some(id) } else { None }
    }
}

/// What to do with a symbolic link at the end of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    /// Only if a slash comes after it.
    Keep,
    /// Never, because the call is about the name.
    Name,
}

impl Last {
    pub fn unless_kept(flags: u64) -> Last {
        if flags as i32 & AT_SYMLINK_NOFOLLOW == 0 { Last::Follow } else { Last::Keep }
    }
}

fn push_names(pending: &mut Vec<OsString>, path: &[u8]) {
    let names = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    pending.extend(names.map(|name| OsString::from_vec(name.into())));
}

impl View {
    fn is_direct(&self, path: &Path) -> bool {
        [Path::new("/proc"), Path::new("/sys"), &self.temporary, &self.store.root]
            .iter()
            .any(|folder| path.starts_with(folder))
    }

    fn at_real_path(&mut self, path: &Path) -> Result<Target> {
        Ok(if self.is_direct(path) {
            Target::Direct(path.into())
        } else {
            Target::Node(self.tree.real(path)?)
        })
    }

    /// What one of the kernel's links in `/proc` leads to.
    pub(super) fn behind_link(&mut self, link: &Path) -> Result<Target> {
        let path = fs::read_link(link)?;
        let bytes = path.as_os_str().as_bytes();
        if let Some(id) = self.store.number(bytes).and_then(|number| self.tree.stored.get(number)) {
            return Ok(Target::Node(*id));
        }
        if let Some(id) = self.opened_in_mirror(link, &path) {
            return Ok(Target::Node(id));
        }
        let is_nameless = !path.is_absolute()
            || bytes.ends_with(b" (deleted)")
                && fs::symlink_metadata(&path).ok().as_ref().map(identity)
                    != Some(identity(&fs::metadata(link)?));
        if is_nameless { Ok(Target::Direct(link.into())) } else { self.at_real_path(&path) }
    }

    pub(super) fn find_descriptor(&mut self, guest: &dyn Guest, descriptor: u64) -> Result<Found> {
        let link = guest.link_to(descriptor);
        let target = self.behind_link(&link).map_err(|failure| match failure {
            Failure::Errno(ENOENT) => Failure::Errno(EBADF),
            other => other,
        })?;
        Ok(Found { link: Some(link), ..Found::at(target) })
    }

    fn working_folder(&mut self, guest: &dyn Guest) -> Result<Target> {
        if let Some((_, id)) = self.tree.working_folder.filter(|(pid, _)| *pid == guest.pid()) {
            return Ok(Target::Node(id));
        }
        let found = self.find_descriptor(guest, AT_FDCWD as u64)?;
        self.tree.working_folder =
            found.node().filter(|_| guest.runs_alone()).map(|id| (guest.pid(), id));
        Ok(found.target)
    }

    /// Finds the path at `address`. With `AT_EMPTY_PATH` in `flags`, no path means the descriptor.
    pub(super) fn find_argument(
        &mut self,
        guest: &dyn Guest,
        [start, address]: [u64; 2],
        last: Last,
        flags: u64,
    ) -> Result<Found> {
        let may_be_empty = flags as i32 & AT_EMPTY_PATH != 0;
        let path = if address == 0 && may_be_empty { Vec::new() } else { guest.string(address)? };
        if path.is_empty() && may_be_empty {
            return self.find_descriptor(guest, start);
        }
        self.find(guest, start, &path, last, 0)
    }

    /// The kind of file that a path leads to, or 0 for none, and the name that its descriptors have.
    pub fn look_up(
        &mut self,
        guest: &dyn Guest,
        start: u64,
        path: &[u8],
    ) -> Option<(u32, PathBuf)> {
        use std::os::unix::fs::MetadataExt;
        let found = self.find(guest, start, path, Last::Follow, 0).ok()?;
        Some(match found.target {
            Target::Node(id) => (self.tree[id].kind, self.tree.path(id)),
            Target::Direct(path) => {
                (path.metadata().map_or(0, |it| it.mode() & libc::S_IFMT), path)
            }
            Target::Missing => (0, found.name.into()),
        })
    }

    /// Walks a path from the descriptor `start`, within the `RESOLVE_*` limits of `openat2`.
    pub(super) fn find(
        &mut self,
        guest: &dyn Guest,
        start: u64,
        path: &[u8],
        last: Last,
        limits: u64,
    ) -> Result<Found> {
        if path.is_empty() {
            return fail(ENOENT);
        }
        let is_confined = limits & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) != 0;
        let root = match is_confined {
            true => self.find_descriptor(guest, start)?.target,
            false => self.at_real_path(Path::new("/"))?,
        };
        let escape = || if limits & RESOLVE_BENEATH == 0 { Ok(()) } else { fail(EXDEV) };
        let mut found = Found::at(match path[0] {
            b'/' => escape().map(|()| root.clone())?,
            _ if start as i32 == AT_FDCWD => self.working_folder(guest)?,
            _ => self.find_descriptor(guest, start)?.target,
        });
        found.ends_in_slash = path.ends_with(b"/");
        let (mut pending, mut symlinks) = (Vec::new(), 0);
        push_names(&mut pending, path);
        while let Some(name) = pending.pop() {
            let folder = found.target.clone();
            if name == ".." && folder == root {
                escape()?;
                self.step(guest, &mut found, ".".into())?;
                found.name = name;
                continue;
            }
            self.step(guest, &mut found, name)?;
            let follows = last == Last::Follow || last == Last::Keep && found.ends_in_slash;
            if pending.is_empty() && !follows {
                break;
            }
            let Some(text) = self.symlink_text(&found.target)? else { continue };
            symlinks += 1;
            if symlinks > MOST_SYMLINKS || limits & RESOLVE_NO_SYMLINKS != 0 {
                return fail(ELOOP);
            }
            found.folder = None;
            match &found.target {
                Target::Direct(link) if is_kernel_link(link) => {
                    if is_confined || limits & RESOLVE_NO_MAGICLINKS != 0 {
                        return fail(if is_confined { EXDEV } else { ELOOP });
                    }
                    found.link = Some(link.clone());
                    found.target = self.behind_link(&link.clone())?;
                }
                _ => {
                    found.ends_in_slash |= pending.is_empty() && text.ends_with(b"/");
                    push_names(&mut pending, &text);
                    found.target =
                        if text[0] == b'/' { escape().map(|()| root.clone())? } else { folder };
                }
            }
        }
        match found.node() {
            Some(id) if found.ends_in_slash && last != Last::Name && !self.tree[id].is_folder() => {
                fail(ENOTDIR)
            }
            _ => Ok(found),
        }
    }

    /// Goes from a folder to one of its names.
    fn step(&mut self, guest: &dyn Guest, found: &mut Found, name: OsString) -> Result<()> {
        (found.folder, found.link) = (None, None);
        found.target = match &found.target {
            Target::Missing => return fail(ENOENT),
            Target::Node(id) => {
                let folder = &self.tree[*id];
                if !folder.is_folder() {
                    return fail(ENOTDIR);
                }
                // Looking a real name up checks the same, if the folder is as it was.
                let is_checked =
                    folder.origin.is_some() && !folder.attributes_changed && name != ".";
                if !is_checked && !folder.known_writable {
                    check_access(&self.attributes_path(*id), AccessFlags::X_OK)?;
                }
                found.diverted |= folder.stored.is_some() || folder.times[2].is_some();
                let is_mount = |origin: &Path| {
                    origin.as_os_str() == "/" && (name == "proc" || name == "sys")
                        || self.temporary.file_name() == Some(&name)
                        || self.store.root.file_name() == Some(&name)
                };
                match &folder.origin {
                    _ if name == "." => Target::Node(*id),
                    _ if name == ".." => Target::Node(self.tree.parent(*id)),
                    _ if name.len() > LONGEST_NAME => return fail(ENAMETOOLONG),
                    Some(real)
                        if is_mount(&real.path) && self.is_direct(&real.path.join(&name)) =>
                    {
                        Target::Direct(real.path.join(&name))
                    }
                    _ => {
                        found.folder = Some(*id);
                        self.tree.child(*id, &name)?.map_or(Target::Missing, Target::Node)
                    }
                }
            }
            Target::Direct(folder) if name == ".." => {
                fs::metadata(folder.join(".."))?;
                self.at_real_path(folder.clone().parent().unwrap_or(Path::new("/")))?
            }
            Target::Direct(folder) if folder.as_os_str() == "/proc" && name == "self" => {
                Target::Direct(folder.join(guest.pid().to_string()))
            }
            Target::Direct(folder) if folder.as_os_str() == "/proc" && name == "thread-self" => {
                Target::Direct(folder.join(format!("{0}/task/{0}", guest.pid())))
            }
            // The ids that a process knows may be virtual.
            Target::Direct(folder)
                if (folder.as_os_str() == "/proc"
                    || folder.starts_with("/proc") && folder.ends_with("task"))
                    && name
                        .to_str()
                        .and_then(|id| id.parse().ok())
                        .is_some_and(|id| guest.is_own_id(id)) =>
            {
                found.diverted = true;
                Target::Direct(folder.join(guest.pid().to_string()))
            }
            Target::Direct(folder) => Target::Direct(folder.join(&name)),
        };
        found.name = name;
        Ok(())
    }

    fn symlink_text(&self, target: &Target) -> Result<Option<Vec<u8>>> {
        let text = match target {
            Target::Node(id) if self.tree[*id].kind == S_IFLNK => {
                Some(fs::read_link(self.contents_path(*id))?)
            }
            Target::Direct(path) => fs::read_link(path).ok(),
            _ => None,
        };
        Ok(text.map(|text| text.into_os_string().into_vec()))
    }
}

/// Whether a symbolic link is one of a process's, which lead to a file rather than to a path.
pub fn is_kernel_link(link: &Path) -> bool {
    let process = link.strip_prefix("/proc").ok().and_then(Path::parent);
    process.is_some_and(|process| {
        process.as_os_str().as_bytes().first().is_some_and(u8::is_ascii_digit)
    })
}
