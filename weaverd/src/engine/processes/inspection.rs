//! What drivers and reports may see of processes other than the current one.

use crate::address::Module;
use crate::debuginfo::{Memory, Target};
use crate::engine::Machine;
use crate::model::processes::ProcessId;
use crate::schedule::ThreadId;

impl Machine {
    /// A process's modules and memory. One that has ended has neither.
    pub(in crate::engine) fn contents(&self, id: ProcessId) -> (&[Module], &dyn Memory) {
        match self.tree.waiting.get(id.index()) {
            Some(Some(other)) => (&other.modules, &other.member),
            _ if id == self.current() => (&self.state.modules, self),
            _ => (&[], &|_, _: &mut [u8]| false),
        }
    }

    /// A thread's process as its debug info shows it.
    pub fn target_of(&self, thread: ThreadId) -> Target<'_> {
        let (modules, memory) = self.contents(self.process_of(thread));
        Target::new(modules, memory)
    }

    /// The ELF files that a thread's process has mapped, its program first.
    pub fn modules_of(&self, thread: ThreadId) -> &[Module] {
        self.contents(self.process_of(thread)).0
    }

    /// Where a thread's process has the memory that a step or a wait names, if it has it.
    pub fn address_in(&self, thread: ThreadId, global: u64) -> Option<u64> {
        self.state.world.processes.local_address(self.process_of(thread), global)
    }

    /// Reads the memory that a step or a wait names, in any process that has it.
    pub(in crate::engine) fn read_global(&self, global: u64, buffer: &mut [u8]) -> bool {
        let processes = &self.state.world.processes;
        (0..processes.all.len().max(1) as u16).map(ProcessId).any(|id| {
            let local = processes.local_address(id, global);
            local.is_some_and(|local| self.contents(id).1.read(local, buffer))
        })
    }

    /// Such as `child 2 (sort)`, for a thread of any process but the first.
    pub fn process_name(&self, thread: ThreadId) -> Option<String> {
        let id = Some(self.process_of(thread)).filter(|id| *id != ProcessId::FIRST)?;
        Some(match &self.state.world.processes[id].program {
            Some(program) => format!("child {} ({program})", id.0),
            None => format!("child {}", id.0),
        })
    }

    /// Whether a thread is the one that its process started with.
    pub fn leads_process(&self, thread: ThreadId) -> bool {
        let process = self.process_of(thread);
        self.threads().find(|other| self.process_of(*other) == process) == Some(thread)
    }
}
