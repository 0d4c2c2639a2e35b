//! The first part of a commit: writes all that needs room, under names that nothing uses.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustc_hash::FxHashMap;

use super::overwrite::name_for_old;
use super::{Commit, MOST_SINGLE_SYNCS, Result, Uncommitted};
use crate::files::store::{copy_contents, make_like, open_own};
use crate::files::tree::NodeId;

impl Commit<'_> {
    /// The nearest folder, from `id` up, that is real.
    fn real_ancestor(&self, mut id: NodeId) -> NodeId {
        while self.tree[id].origin.is_none() {
            id = self.tree.parent(id);
        }
        id
    }

    /// Writes all that needs room. Returns the real files that are to be written in place.
    pub(super) fn stage(&mut self) -> Result<Vec<File>> {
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
}
