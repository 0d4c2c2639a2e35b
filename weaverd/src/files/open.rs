//! Opening, truncating and executing files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use libc::*;
use nix::unistd::AccessFlags;

use super::calls::{CURRENT, Plan, Request, Sequel};
use super::resolve::{Found, Last, Target};
use super::store::{EVERYTHING, check_access};
use super::tree::NodeId;
use super::{Guest, Result, View, fail};

/// How much of a script's first line the kernel reads.
const INTERPRETER_BYTES: u64 = 256;

impl Found {
    /// The path to give the kernel for a direct target.
    pub(super) fn direct_path(&self) -> PathBuf {
        match &self.target {
            Target::Direct(path) if self.ends_in_slash => path.join(""),
            Target::Direct(path) => path.clone(),
            _ => PathBuf::new(),
        }
    }
}

impl View {
    /// `path`, unless the node's file has left the store and only a descriptor reaches it.
    pub(super) fn reachable(&self, found: &Found, path: PathBuf) -> PathBuf {
        let node = found.node().map(|id| &self.tree[id]);
        let is_gone = node.is_some_and(|node| node.left_store);
        found.link.clone().filter(|_| is_gone).unwrap_or(path)
    }

    /// Checks access to a real node. The kernel checks that of a new one when it is used.
    fn check_real_access(&self, id: NodeId, access: AccessFlags) -> Result<()> {
        match &self.tree[id].origin {
            Some(_) if self.tree[id].attributes_changed => {
                check_access(&self.attributes_path(id), access)?
            }
            Some(origin) => check_access(&origin.path, access)?,
            None => {}
        }
        Ok(())
    }

    pub(super) fn open(
        &mut self,
        guest: &mut dyn Guest,
        [start, address]: [u64; 2],
        [flags, mode, limits]: [u64; 3],
    ) -> Result<Plan> {
        let mut flags = flags as i32;
        if flags & O_PATH != 0 {
            flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
        }
        let has = |wanted| flags & wanted == wanted;
        let writes = flags & (O_ACCMODE | O_TRUNC) != O_RDONLY;
        let path = guest.string(address)?;
        if flags & (O_ACCMODE | O_PATH | O_TRUNC | O_EXCL) == O_RDONLY {
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            self.history.names_read.insert(OsStr::from_bytes(name).into());
        }
        if !self.tree.changed && !writes && !has(O_CREAT) {
            return Ok(Plan::Unchanged);
        }
        if has(O_CREAT | O_DIRECTORY) || has(O_TMPFILE) && has(O_CREAT) {
            return fail(EINVAL);
        }
        let last = match () {
            _ if has(O_CREAT) && (has(O_EXCL) || path.ends_with(b"/")) => Last::Name,
            _ if has(O_NOFOLLOW) => Last::Keep,
            _ => Last::Follow,
        };
        let found = self.find(guest, start, &path, last, limits)?;
        let opening = |flags: i32| Request {
            number: SYS_openat,
            arguments: [CURRENT, 0, flags as u64, mode, 0, 0],
        };
        let id = match found.target {
            Target::Direct(_) if !found.diverted => return Ok(Plan::Unchanged),
            Target::Direct(_) => {
                let request = opening(flags).with_path(guest, 1, &found.direct_path())?;
                return Ok(Plan::Becomes(request, Sequel::Nothing));
            }
            _ if has(O_CREAT) && found.ends_in_slash && found.folder.is_some() => {
                return fail(EISDIR);
            }
            Target::Missing if has(O_CREAT) => {
                let (id, descriptor) = self.add(guest, &found, S_IFREG, |guest, path| {
                    opening(flags).with_path(guest, 1, path)
                })?;
                self.note_use(id, flags);
                return Ok(Plan::Returns(descriptor));
            }
            Target::Missing => return fail(ENOENT),
            Target::Node(_) if has(O_CREAT | O_EXCL) => return fail(EEXIST),
            Target::Node(id) => id,
        };
        if has(O_TMPFILE) && self.tree[id].is_folder() && flags & O_ACCMODE != O_RDONLY {
            self.check_writable(id)?;
            let path = self.next_path()?;
            let flags = flags & !O_TMPFILE | O_CREAT;
            let plan = opening(flags).with_path(guest, 1, &path)?.make(guest)?;
            let new =
                self.tree.add_new(S_IFREG, self.tree[id].device, super::attributes::now(guest));
            self.tree[new].place = Some((id, format!("#{}", self.tree[new].inode).into()));
            self.tree[new].used_as_data = true;
            self.inherit_group(id, new);
            return Ok(plan);
        }
        if self.tree[id].is_folder() && (writes || has(O_CREAT)) {
            return fail(EISDIR);
        } else if has(O_DIRECTORY) && !self.tree[id].is_folder() {
            return fail(ENOTDIR);
        }
        let node = &self.tree[id];
        if !has(O_PATH) && (node.is_file() || node.is_folder()) {
            let mut access = AccessFlags::empty();
            access.set(AccessFlags::R_OK, flags & O_ACCMODE != O_WRONLY);
            access.set(AccessFlags::W_OK, writes);
            if writes || node.attributes_changed {
                self.check_real_access(id, access)?;
            }
            if writes {
                self.fill(id, has(O_TRUNC))?;
            }
            if has(O_TRUNC) {
                self.tree[id].written.insert(EVERYTHING);
                self.tree[id].note_modified(super::attributes::now(guest));
            }
            self.note_use(id, flags);
        } else if node.origin.is_some() && node.kind == S_IFIFO {
            self.shares_machine = true;
        }
        let mirrored = self.path_in_mirror(&found, id)?;
        let node = &self.tree[id];
        if !writes && !has(O_CREAT) && !found.diverted && node.stored.is_none() {
            return Ok(Plan::Unchanged);
        }
        let path = mirrored.unwrap_or_else(|| self.reachable(&found, self.contents_path(id)));
        let request = opening(flags & !O_CREAT).with_path(guest, 1, &path)?;
        Ok(Plan::Becomes(request, Sequel::Nothing))
    }

    fn note_use(&mut self, id: NodeId, flags: i32) {
        let node = &mut self.tree[id];
        if flags & (O_ACCMODE | O_APPEND | O_TRUNC | O_EXCL) == O_WRONLY | O_APPEND {
            node.appended = true;
        } else {
            node.used_as_data = true;
        }
    }

    pub(super) fn truncate(&mut self, guest: &mut dyn Guest, request: Request) -> Result<Plan> {
        let len = request.arguments[1];
        if (len as i64) < 0 {
            return fail(EINVAL);
        }
        let found = self.find_in(guest, request, 0, 0)?;
        let path = match found.target {
            Target::Missing => return fail(ENOENT),
            Target::Direct(_) => found.direct_path(),
            Target::Node(id) if self.tree[id].is_folder() => return fail(EISDIR),
            Target::Node(id) if !self.tree[id].is_file() => return fail(EINVAL),
            Target::Node(id) => {
                self.check_real_access(id, AccessFlags::W_OK)?;
                let path = self.fill(id, len == 0)?;
                let node = &mut self.tree[id];
                node.written.insert(len..u64::MAX);
                node.note_modified(super::attributes::now(guest));
                node.used_as_data = true;
                self.path_in_mirror(&found, id)?.unwrap_or_else(|| self.reachable(&found, path))
            }
        };
        request.with_path(guest, 0, &path)?.make(guest)
    }

    pub(super) fn execute(
        &mut self,
        guest: &mut dyn Guest,
        [start, address]: [u64; 2],
        [mut arguments, environment]: [u64; 2],
        flags: u64,
    ) -> Result<Plan> {
        const MOST_INTERPRETERS: usize = 5;
        let mut found =
            self.find_argument(guest, [start, address], Last::unless_kept(flags), flags)?;
        let mut name = address;
        for depth in 0..MOST_INTERPRETERS {
            let path = match found.target {
                Target::Missing => return fail(ENOENT),
                Target::Direct(_) => found.direct_path(),
                Target::Node(id) if self.tree[id].kind == S_IFLNK => return fail(ELOOP),
                Target::Node(id) if !self.tree[id].is_file() => return fail(EACCES),
                Target::Node(id) if self.tree[id].attributes_changed => self.fill(id, false)?,
                Target::Node(id) => self.contents_path(id),
            };
            let path = self.reachable(&found, path);
            check_access(&path, AccessFlags::X_OK)?;
            let Some(words) = interpreter(&path) else {
                let is_private = found.node().is_some_and(|id| self.tree[id].filled);
                if depth == 0 && !found.diverted && !is_private {
                    return Ok(Plan::Unchanged);
                }
                let arguments = [guest.lend_path(&path)?, arguments, environment, 0, 0, 0];
                return Ok(Plan::Becomes(
                    Request { number: SYS_execve, arguments },
                    Sequel::Nothing,
                ));
            };
            // The kernel would tell the interpreter where the script is stored, not what it is called.
            if depth == 0 && start as i32 != AT_FDCWD && !guest.string(name)?.starts_with(b"/") {
                name = guest.lend_path(&found.node().map_or(path, |id| self.tree.path(id)))?;
            }
            let mut list = Vec::new();
            for word in &words {
                list.push(guest.lend(&[word, &b"\0"[..]].concat())?);
            }
            list.push(name);
            let mut rest = Vec::new();
            while let [word @ 1..=u64::MAX] = guest.words(arguments + 8 * rest.len() as u64)? {
                rest.push(word);
            }
            list.extend(rest.iter().skip(1).chain(&[0]));
            (name, arguments) = (list[0], guest.lend(&crate::address::word_bytes(&list))?);
            found = self.find(guest, CURRENT, &words[0], Last::Follow, 0)?;
        }
        fail(ELOOP)
    }
}

/// The interpreter that a script names, and its argument if there is one.
fn interpreter(script: &std::path::Path) -> Option<Vec<Vec<u8>>> {
    let mut start = Vec::new();
    script.is_file().then_some(())?;
    File::open(script).ok()?.take(INTERPRETER_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.trim_ascii();
    let words = line.splitn(2, |byte| b" \t".contains(byte)).map(|word| word.trim_ascii().to_vec());
    (!line.is_empty()).then(|| words.collect())
}
