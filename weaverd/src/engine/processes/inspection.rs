//! What drivers and reports may see of processes other than the current one.

use std::hash::BuildHasher;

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
            _ if id == self.current() => (&self.state.modules, &self.process),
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

    /// Tells apart the modules that different processes have at one address.
    pub fn module_key(&self, thread: ThreadId, address: u64) -> Option<u64> {
        let module = self.modules_of(thread).iter().find(|it| it.range.contains(&address))?;
        Some(rustc_hash::FxBuildHasher.hash_one((&module.path, module.bias)))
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

    /// Such as `child 2`, for a thread of any process but the first. The thread that the process
    /// started with also gets its program: `child 2 (sort)`.
    pub fn process_name(&self, thread: ThreadId) -> Option<String> {
        let id = Some(self.process_of(thread)).filter(|id| *id != ProcessId::FIRST)?;
        let process = &self.state.world.processes[id];
        let program = process.program.as_ref().and_then(|path| path.file_name());
        Some(match program.filter(|_| process.has_executed && self.leads_process(thread)) {
            Some(program) => format!("child {} ({})", id.0, program.display()),
            None => format!("child {}", id.0),
        })
    }

    /// The programs that processes have executed since the search began.
    pub fn executed_programs(&self) -> impl Iterator<Item = &std::path::Path> {
        self.state.world.processes.all.iter().filter_map(|process| process.program.as_deref())
    }

    /// Whether a thread is the one that its process started with.
    pub fn leads_process(&self, thread: ThreadId) -> bool {
        let process = self.process_of(thread);
        self.threads().find(|other| self.process_of(*other) == process) == Some(thread)
    }

    /// The threads of every process that runs the same program as this thread's does.
    pub fn in_same_program(&self, thread: ThreadId) -> impl Iterator<Item = ThreadId> {
        let program = move |thread| self.modules_of(thread).first();
        self.threads().filter(move |other| program(*other) == program(thread))
    }

    /// Reads the memory of a thread's process, at an address as that has it.
    pub fn read_in(&self, thread: ThreadId, address: u64, buffer: &mut [u8]) -> bool {
        self.threads().any(|it| it == thread)
            && self.contents(self.process_of(thread)).1.read(address, buffer)
    }
}
