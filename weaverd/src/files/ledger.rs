//! Decides what outlives a search: the changes of one execution, and the log text of all of them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashSet;

use super::View;
use super::commit::{Uncommitted, commit};
use super::store::{self, copy_attributes, copy_range, make_like, open_own};
use super::tree::{NodeId, Tree};

/// Past this, the text of further executions is left out of a log.
const MOST_LOG_BYTES: usize = 256 << 20;

/// What the jobs of one program share of their files. The first view that is given it leads.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    has_leader: bool,
    /// The mode of each log, and the text that it has yet to get.
    logs: BTreeMap<PathBuf, (u32, Vec<u8>)>,
    /// Whether an execution has failed. Those that follow only explain it.
    failed: bool,
    /// The files after each search whose changes are not real yet.
    carried: BTreeMap<usize, Arc<Kept>>,
}

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Ledger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Ledger")
    }
}

/// The files as one execution left them.
pub struct Kept {
    pub tree: Tree,
    folder: PathBuf,
    /// The big files of which the store has only the `written` ranges, and what was added.
    pub patches: FxHashSet<NodeId>,
}

impl Kept {
    pub fn stored(&self, id: NodeId) -> Option<PathBuf> {
        self.tree[id].stored.map(|number| store::numbered(&self.folder, number))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // The janitor gets what this leaves.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

pub struct History {
    ledger: Ledger,
    leads: bool,
    /// Whether an execution of this search has been chosen, and whether it is the current one.
    has_choice: bool,
    keeps_current: bool,
    kept: Option<Kept>,
    folders_used: usize,
    /// The last names of the paths that the program has tried to read, in any execution.
    pub names_read: FxHashSet<OsString>,
}

impl History {
    pub fn new(ledger: &Ledger) -> History {
        let leads = !std::mem::replace(&mut ledger.lock().has_leader, true);
        History {
            ledger: ledger.clone(),
            leads,
            has_choice: false,
            keeps_current: false,
            kept: None,
            folders_used: 0,
            names_read: FxHashSet::default(),
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if self.leads {
            *self.ledger.lock() = Records::default();
        }
    }
}

/// How an execution ended, as far as its files go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Its changes are kept if it is the first.
    Passed,
    /// Its changes are kept in place of any others.
    Failed,
    /// It failed where a native run would have gone on. Its files may be half written, so they
    /// never take the place of real ones.
    CutShort,
    /// Its changes are never kept.
    Spoiled,
}

impl View {
    pub fn end_execution(&mut self, ending: Ending) -> io::Result<()> {
        let ending = match ending {
            Ending::CutShort if self.tree.destroys_something() => Ending::Spoiled,
            Ending::CutShort => Ending::Failed,
            other => other,
        };
        if self.tree.changed || ending == Ending::Failed {
            self.collect_logs(ending)?;
        }
        self.note_stranded();
        let history = &mut self.history;
        if history.leads
            && (ending == Ending::Failed || ending == Ending::Passed && !history.has_choice)
        {
            (history.has_choice, history.keeps_current, history.kept) = (true, true, None);
        }
        Ok(())
    }

    /// Notes that a failure has been found. The executions that explain it add nothing to logs.
    pub fn note_failure(&self) {
        self.history.ledger.lock().failed |= self.history.leads;
    }

    /// Keeps the changes of the next execution, in place of any others.
    pub fn keep_next(&mut self) {
        self.note_failure();
        self.history.has_choice = false;
    }

    /// Whether the chosen execution has changed anything.
    pub fn has_changes(&self) -> bool {
        self.history.kept.is_some() || self.tree.changed
    }

    /// A log is a file that the program only adds text to. Any other file holds its data.
    fn collect_logs(&mut self, ending: Ending) -> io::Result<()> {
        let mut texts = Vec::new();
        for id in self.tree.stored.clone() {
            let node = &self.tree[id];
            if !node.is_log() {
                continue;
            }
            let (mut file, mut text) = (open_own(&self.contents_path(id))?, Vec::new());
            let real_len = node.origin.as_ref().map_or(0, |origin| origin.metadata.len());
            file.seek(SeekFrom::Start(node.logged.max(real_len)))?;
            (&file).take(MOST_LOG_BYTES as u64 + 1).read_to_end(&mut text)?;
            let is_text =
                text.len() <= MOST_LOG_BYTES && !text.contains(&0) && str::from_utf8(&text).is_ok();
            let is_read =
                node.place.as_ref().is_some_and(|(_, name)| self.history.names_read.contains(name));
            if is_text && !is_read {
                texts.push((self.tree.path(id), file.metadata()?.mode(), text));
                self.tree[id].logged = file.metadata()?.len();
            } else {
                self.tree[id].used_as_data = true;
            }
        }
        let mut records = self.history.ledger.lock();
        if !records.failed && ending != Ending::Spoiled {
            for (path, mode, text) in texts {
                let (_, all) = records.logs.entry(path).or_insert((mode, Vec::new()));
                if all.len() < MOST_LOG_BYTES {
                    all.extend(text);
                }
            }
        }
        drop(records);
        if ending == Ending::Failed {
            self.note_failure();
        }
        Ok(())
    }

    /// Moves the current files out of the way of the next execution, if they are to be kept.
    pub(super) fn set_aside(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.history.keeps_current) || !self.tree.changed {
            return Ok(());
        }
        self.remove_mirrors()?;
        self.history.folders_used += 1;
        let folder = self.store.root.join(format!("kept-{}", self.history.folders_used));
        self.store.move_live(&folder)?;
        let mut kept =
            Kept { tree: std::mem::take(&mut self.tree), folder, patches: FxHashSet::default() };
        for id in kept.tree.stored.clone() {
            let path = kept.stored(id).expect("it is in the store");
            if kept.tree[id].is_big()
                && !kept.tree[id].left_store
                && self.store.reduce_to_patch(&mut kept.tree[id], &path)?
            {
                kept.patches.insert(id);
            }
        }
        self.history.kept = Some(kept);
        Ok(())
    }

    /// Ends a search, and returns what it kept.
    fn conclude(&mut self) -> io::Result<Option<Kept>> {
        self.set_aside()?;
        self.history.has_choice = false;
        self.history.ledger.lock().failed = false;
        Ok(self.history.kept.take())
    }

    /// Ends a search, and drops its changes but for the text of its logs.
    pub fn discard(&mut self) -> io::Result<()> {
        self.conclude().map(drop)
    }

    /// Ends a search. Its changes will be in the view once [`View::pass_search`] has been called.
    pub fn carry(&mut self, search: usize) -> io::Result<()> {
        if let Some(kept) = self.conclude()? {
            self.history.ledger.lock().carried.insert(search, Arc::new(kept));
        }
        Ok(())
    }

    /// Ends a search, and gives the real files its changes.
    pub fn commit(&mut self) -> Result<(), Uncommitted> {
        let mut kept = self.conclude()?;
        kept.iter_mut().for_each(|kept| kept.tree.rescue_stranded());
        self.history.ledger.lock().carried.clear();
        let mut logs = std::mem::take(&mut self.history.ledger.lock().logs);
        if let Some(Kept { tree, .. }) = &kept.as_ref().filter(|_| !logs.is_empty()) {
            for id in tree.stored.iter().filter(|id| !tree[**id].is_log()) {
                logs.remove(&tree.path(*id));
            }
        }
        let committed = kept.as_ref().map_or(Ok(()), commit);
        for (path, (mode, text)) in logs {
            match File::options().append(true).create(true).mode(mode).open(&path) {
                // Its folder was another execution's.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                log => {
                    log.and_then(|mut log| log.write_all(&text)).map_err(Uncommitted::at(&path))?
                }
            }
        }
        committed
    }

    /// Takes on the files that an earlier search left, as the program goes past that search again.
    /// It has repeated its set-up, so files have the same numbers and descriptors stay good.
    pub fn pass_search(&mut self, search: usize) -> io::Result<()> {
        let Some(kept) = self.history.ledger.lock().carried.get(&search).cloned() else {
            return Ok(());
        };
        let before = std::mem::replace(&mut self.tree, kept.tree.clone());
        self.tree.working_folder = None;
        self.tree.exported.extend(&before.exported);
        for (number, id) in kept.tree.stored.iter().enumerate() {
            let (node, path) = (&kept.tree[*id], self.store.make_room(number)?);
            let exists = before.stored.get(number).is_some_and(|old| !before[*old].left_store);
            let from = kept.stored(*id).expect("it is in the store");
            if node.left_store {
                if exists {
                    fs::remove_file(path)?;
                }
                continue;
            } else if !exists {
                make_like(&from, &path)?;
            }
            if node.is_file() && node.filled {
                let (from, to) = (open_own(&from)?, open_own(&path)?);
                match node.origin.as_ref().filter(|_| kept.patches.contains(id)) {
                    Some(origin) => {
                        store::overwrite(&File::open(&origin.path)?, &to)?;
                        let len = from.metadata()?.len();
                        to.set_len(len)?;
                        for range in node.written.iter() {
                            copy_range(&from, &to, range.clone())?;
                        }
                    }
                    None => store::overwrite(&from, &to)?,
                }
                self.copies += 1;
            }
            copy_attributes(&from, &path)?;
        }
        Ok(())
    }
}
