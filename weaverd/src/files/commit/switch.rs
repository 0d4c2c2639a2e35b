//! The second part of a commit: gives files their names, and only then overwrites and removes.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use nix::sys::stat::futimens;
use rustc_hash::{FxHashMap, FxHashSet};

use super::overwrite::name_for_old;
use super::{Change, Commit, MOST_SINGLE_SYNCS, Result, Uncommitted};
use crate::files::tree::{Entry, NodeId};

impl Commit<'_> {
    pub(super) fn switch(&mut self, handles: &[File]) -> Result<()> {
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

    /// Free names come first, and a file gets its new name before it loses its old one. The rest
    /// keep the program's order, which saves a backup before it overwrites the original.
    fn order_of_files(&self) -> Vec<usize> {
        let mut starts: Vec<_> = self.staged.keys().copied().collect();
        let is_moved = |entry: Entry| {
            entry.now != entry.real && entry.now.is_some_and(|id| self.tree[id].origin.is_some())
        };
        starts.sort_by_key(|index| {
            let entry = self.changes[*index].entry;
            let written = entry.now.and_then(|id| self.tree[id].stored);
            (entry.real.is_some(), !is_moved(entry), written, *index)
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
}
