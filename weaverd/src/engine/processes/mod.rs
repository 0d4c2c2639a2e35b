//! Runs a tree of processes on one machine.
//!
//! The threads of every process are in one world. What a process has to itself is in the machine
//! only while that process is the *current* one, so the emulation of a system call never needs to
//! ask whose call it is. The others wait here, stopped.

mod inspection;
mod native_steps;

use std::mem::{swap, take};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::MappedFiles;
use super::run::{Flow, Halt};
use super::tasks::{Hooked, TaskKinds};
use super::{Machine, Result, Wait};
use crate::address::{Module, Registers};
use crate::model::descriptors::Descriptors;
use crate::model::mappings::Mappings;
use crate::model::processes::{Life, ProcessId, Record};
use crate::model::signals::Signals;
use crate::model::timers::{Timer, TimerId, Timers};
use crate::process::{Image, Loaded, Member};
use crate::schedule::{ThreadId, Until};
use crate::sys::Tracee;

/// What a process has to itself, while another is current.
pub(super) struct Waiting {
    member: Member,
    loaded: Rc<Vec<Loaded>>,
    modules: Rc<Vec<Module>>,
    translated: bool,
    signals: Signals,
    timers: Timers,
    descriptors: Descriptors,
    mappings: Mappings,
    undecided: FxHashSet<u64>,
    mapped_files: MappedFiles,
    hooked: Hooked,
    task_kinds: TaskKinds,
}

/// The part of the tree that no snapshot holds.
#[derive(Default)]
pub(super) struct Tree {
    /// By process. `None` for the current one, and for those that are no longer controlled.
    waiting: Vec<Option<Waiting>>,
    /// The process that last ran translated code, and what it had loaded.
    code_owner: (ProcessId, Rc<Vec<Loaded>>),
    /// The threads that have used up a time slice since their last system call, each with the
    /// registers that it had then.
    sliced: FxHashMap<ThreadId, Registers>,
    /// Programs and libraries by device, inode and time of change, as each `execve` needs them again.
    images: FxHashMap<[i64; 4], Arc<Image>>,
}

impl Machine {
    pub(super) fn current(&self) -> ProcessId {
        self.state.world.processes.current
    }

    pub(super) fn process_of(&self, thread: ThreadId) -> ProcessId {
        self.state.world.thread(thread).process
    }

    /// Starts the model of the tree, unless that has been done.
    pub(super) fn found_tree(&mut self) -> Result<()> {
        if self.state.world.processes.is_empty() {
            let pid = self.process.shared.control().pid as i32;
            self.state.world.processes.all.push(Record { pid, group: pid, ..Record::default() });
            self.tree.waiting.push(None);
            if !self.state.world.mappings.shared.is_empty() {
                self.survey_shared_memory()?;
            }
        }
        Ok(())
    }

    /// Adds a fork of the current process, which inherits what the kernel would pass on.
    pub(super) fn add_process(&mut self, record: Record, member: Member) {
        let (state, mut signals) = (&mut self.state, Signals::default());
        signals.actions = state.world.signals.actions.clone();
        state.world.processes.all.push(record);
        self.tree.waiting.push(Some(Waiting {
            member,
            loaded: state.loaded.clone(),
            modules: state.modules.clone(),
            translated: state.translated,
            signals,
            timers: state.world.timers.inherited(),
            descriptors: state.world.descriptors.clone(),
            mappings: state.world.mappings.clone(),
            undecided: self.undecided.clone(),
            mapped_files: state.mapped_files.clone(),
            hooked: state.hooked.clone(),
            task_kinds: self.task_kinds.clone(),
        }));
    }

    /// Kills a real process, which must not be the first.
    pub(super) fn remove_process(&mut self, id: ProcessId) {
        if id == self.current() {
            self.enter(ProcessId::FIRST);
        }
        self.tree.waiting[id.index()] = None;
        self.note_timers_elsewhere();
    }

    /// Kills every process but the first.
    pub(super) fn fell_tree(&mut self) {
        self.enter(ProcessId::FIRST);
        self.tree.waiting.clear();
        self.tree.sliced.clear();
        if self.state.world.processes.all.first().is_some_and(|first| first.has_executed) {
            self.task_kinds.clear();
            self.undecided.clear();
        }
    }

    /// Makes a process the current one, if it is still controlled.
    pub(super) fn enter(&mut self, id: ProcessId) {
        let Some(mut other) = self.tree.waiting.get_mut(id.index()).and_then(Option::take) else {
            return;
        };
        self.process.exchange(&mut other.member);
        swap(&mut self.undecided, &mut other.undecided);
        swap(&mut self.task_kinds, &mut other.task_kinds);
        let state = &mut self.state;
        swap(&mut state.mapped_files, &mut other.mapped_files);
        swap(&mut state.hooked, &mut other.hooked);
        swap(&mut state.loaded, &mut other.loaded);
        swap(&mut state.modules, &mut other.modules);
        swap(&mut state.translated, &mut other.translated);
        let world = &mut state.world;
        swap(&mut world.signals, &mut other.signals);
        swap(&mut world.timers, &mut other.timers);
        swap(&mut world.mappings, &mut other.mappings);
        // The rest of what is known of descriptors holds for the whole tree.
        swap(&mut world.descriptors.open, &mut other.descriptors.open);
        other.timers.set(TimerId::Elsewhere, None);
        let previous = std::mem::replace(&mut world.processes.current, id);
        self.tree.waiting[previous.index()] = Some(other);
        self.note_timers_elsewhere();
    }

    /// Does something with another process as the current one.
    pub(super) fn visit<T>(&mut self, id: ProcessId, action: impl FnOnce(&mut Machine) -> T) -> T {
        let home = self.current();
        self.enter(id);
        let result = action(self);
        self.enter(home);
        result
    }

    fn note_timers_elsewhere(&mut self) {
        let next = self.tree.waiting.iter().flatten().filter_map(|other| other.timers.next()).min();
        let timer = next.map(|deadline| Timer { deadline: Some(deadline), ..Timer::default() });
        self.state.world.timers.set(TimerId::Elsewhere, timer);
    }

    /// Fires the timers of the other processes that are due.
    pub(super) fn fire_timers_elsewhere(&mut self) -> Result<()> {
        let now = self.now();
        let is_due = |other: &Option<Waiting>| {
            other.as_ref().and_then(|other| other.timers.next()).is_some_and(|next| next <= now)
        };
        while let Some(index) = self.tree.waiting.iter().position(is_due) {
            self.visit(ProcessId(index as u16), Machine::catch_up)?;
        }
        Ok(())
    }

    /// Does something in each process that has a thread waiting on descriptors, or else here.
    pub(super) fn among_pollers(
        &mut self,
        action: impl Fn(&mut Machine) -> Result<()>,
    ) -> Result<()> {
        let world = &self.state.world;
        if world.processes.is_empty() {
            return action(self);
        }
        let mut pollers = Vec::new();
        for (thread, wait) in world.waiting() {
            let process = self.process_of(thread);
            if matches!(wait, Wait::Descriptors(_)) && !pollers.contains(&process) {
                pollers.push(process);
            }
        }
        if pollers.is_empty() {
            return action(self);
        }
        pollers.into_iter().try_for_each(|process| self.visit(process, &action))
    }

    /// Readies the current process for one of its threads to run, unless that may not go on.
    pub(super) fn prepare_to_resume(&mut self, id: ThreadId, until: Until) -> Flow {
        if self.state.translated {
            self.claim_translations();
        }
        let world = &mut self.state.world;
        self.process.slices.is_wanted = !world.processes.is_empty();
        if world.processes.is_empty() {
            return Ok(None);
        }
        if world.processes[world.processes.current].life == Life::Stopped {
            world.block(id, Wait::Stopped, None);
            return Ok(Some(Halt::Paused));
        }
        // A proof takes locks to work, and one that is not process-shared loses its wake-ups.
        if world.processes.current != ProcessId::FIRST
            && world.processes.shares_memory(world.processes.current)
        {
            self.recorder.trace.unseen.insert(crate::schedule::Unseen::SharedMemory);
        }
        Ok(self.return_natively(id, until))
    }

    /// Throws away translations of code that the current process does not have at those addresses.
    fn claim_translations(&mut self) {
        let (owner, loaded) = &self.tree.code_owner;
        let is_other = *owner != self.current();
        if !is_other && Rc::ptr_eq(loaded, &self.state.loaded) {
            return;
        }
        if is_other && self.translator.has_generated_code
            || self.state.loaded.iter().any(|module| self.translator.clashes_with(module))
        {
            self.translator.flush(&mut self.process);
        }
        self.tree.code_owner = (self.current(), self.state.loaded.clone());
    }

    /// Learns what the current process has mapped with `MAP_SHARED`. A process that shares memory
    /// runs translated from then on, so that its accesses are steps.
    pub(super) fn survey_shared_memory(&mut self) -> Result<()> {
        let mappings = self.process.shared_mappings()?;
        let processes = &mut self.state.world.processes;
        processes.set_shared(mappings);
        self.state.translated |= processes.shares_memory(processes.current);
        for (id, other) in (0..).zip(&mut self.tree.waiting) {
            if let Some(other) = other {
                other.translated |= processes.shares_memory(ProcessId(id));
            }
        }
        Ok(())
    }

    /// Forgets what `execve` does not pass on to the new program.
    pub(super) fn forget_program(&mut self) {
        let (tracee, world) = (self.process.tracee(), &mut self.state.world);
        world.descriptors.open.retain(|number, _| {
            std::fs::symlink_metadata(tracee.descriptor_path(*number as u64)).is_ok()
        });
        world.mappings = Mappings::default();
        self.state.translated = false;
        (self.state.mapped_files, self.state.hooked) = Default::default();
        self.task_kinds.clear();
        self.undecided.clear();
        self.forget_handlers();
    }

    /// Gives each signal of the current process its default action, unless it is ignored.
    pub(super) fn forget_handlers(&mut self) {
        let world = &mut self.state.world;
        for (number, [handler, ..]) in take(&mut world.signals.actions).iter() {
            if *handler == libc::SIG_IGN as u64 {
                world.signals.set_action(*number, [*handler, 0, 0, 0]);
            }
        }
    }

    pub(super) fn signals_of(&self, id: ProcessId) -> &Signals {
        self.tree.waiting[id.index()].as_ref().map_or(&self.state.world.signals, |it| &it.signals)
    }

    /// The program or library at `path`.
    pub(super) fn image(&mut self, path: &Path) -> Option<Arc<Image>> {
        const MOST_IMAGES: usize = 256;
        let file = std::fs::metadata(path).ok()?;
        let key = [file.dev() as i64, file.ino() as i64, file.ctime(), file.ctime_nsec()];
        if let Some(image) = self.tree.images.get(&key) {
            return Some(image.clone());
        }
        if self.tree.images.len() == MOST_IMAGES {
            self.tree.images.clear();
            self.translator.flush(&mut self.process);
        }
        // Translations are known by path, and this path may now hold another file.
        let known = self.tree.images.len();
        self.tree.images.retain(|_, image| image.path != path);
        if self.tree.images.len() < known && self.translator.image_at(path).is_some() {
            self.translator.flush(&mut self.process);
        }
        let image = self.translator.image_at(path).or_else(|| Image::open(path).ok())?;
        self.tree.images.insert(key, image.clone());
        Some(image)
    }

    /// The id that the kernel knows a process by, while it lives.
    pub(super) fn real_pid(&self, id: ProcessId) -> Option<i32> {
        match self.state.world.processes[id].life {
            Life::Native(pid) => Some(pid),
            _ => self.tracee_of(id).map(Tracee::pid),
        }
    }

    pub(super) fn tracee_of(&self, id: ProcessId) -> Option<Tracee> {
        match self.tree.waiting.get(id.index()) {
            Some(Some(other)) => Some(other.member.tracee()),
            _ => (id == self.current()).then(|| self.process.tracee()),
        }
    }
}
