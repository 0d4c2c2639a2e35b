//! The process tree: who is whose child, who has ended, and which memory they share.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use super::{Thread, World};
use crate::schedule::ThreadId;

/// A global address has the number of its address space from this bit up.
const SPACE_SHIFT: u32 = 48;
/// The two highest bits of an address are left to the analysis.
pub const MOST_PROCESSES: usize = 1 << 14;

/// A process, numbered in the order of creation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessId(pub u16);

impl ProcessId {
    /// The process that weaverd launched.
    pub const FIRST: ProcessId = ProcessId(0);

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A change of state that a parent can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Exited(i32),
    Killed(i32),
    Stopped(i32),
    Continued,
}

impl Change {
    /// The status that `wait4` gives.
    pub fn status(self) -> i32 {
        match self {
            Change::Exited(status) => status << 8,
            Change::Killed(signal) => signal,
            Change::Stopped(signal) => signal << 8 | 0x7f,
            Change::Continued => 0xffff,
        }
    }

    /// The `si_code` and `si_status` that `waitid` and SIGCHLD give.
    pub fn code_and_status(self) -> (i32, i32) {
        match self {
            Change::Exited(status) => (libc::CLD_EXITED, status),
            Change::Killed(signal) => (libc::CLD_KILLED, signal),
            Change::Stopped(signal) => (libc::CLD_STOPPED, signal),
            Change::Continued => (libc::CLD_CONTINUED, libc::SIGCONT),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Running,
    Stopped,
    /// It runs outside the scheduler, under this real id.
    Native(i32),
    Zombie,
    Reaped,
}

/// Part of a file, or of anonymous memory, that a process has mapped with `MAP_SHARED`.
#[derive(Clone, Debug)]
pub struct SharedMapping {
    pub range: Range<u64>,
    /// The device and inode.
    pub object: (u64, u64),
    pub offset: u64,
    pub writable: bool,
}

/// What the kernel would know of one process, apart from what each has to itself.
#[derive(Clone, Default)]
pub struct Record {
    pub pid: i32,
    /// `None` for the first process and for orphans.
    pub parent: Option<ProcessId>,
    pub group: i32,
    /// `None` while it is in the session that weaverd was started in.
    pub session: Option<i32>,
    /// The kernel's id for the group that it leads, once it runs natively.
    pub real_group: Option<i32>,
    pub life: Life,
    /// What its parent has yet to wait for.
    pub unreported: Option<Change>,
    /// The signal that tells its parent of its end, and the one that tells it of its parent's.
    pub exit_signal: i32,
    pub parent_death_signal: i32,
    /// The thread that waits in `vfork` until it executes a program or ends.
    pub lender: Option<ThreadId>,
    /// The process whose memory it runs in: itself, or its parent after `vfork`.
    pub space: ProcessId,
    pub has_executed: bool,
    /// The program that it, or an ancestor, has executed.
    pub program: Option<Rc<Path>>,
    /// Its shared mappings, each with the global address of its start.
    pub shared: Vec<(SharedMapping, u64)>,
    /// The thread of it that last waited for a record lock, and the process that held the lock.
    pub awaited_lock: Option<(ThreadId, ProcessId)>,
    /// The process behind each pidfd that it has opened.
    pub pidfds: Vec<(i32, ProcessId)>,
}

impl Record {
    pub fn has_ended(&self) -> bool {
        matches!(self.life, Life::Zombie | Life::Reaped)
    }

    pub fn is_controlled(&self) -> bool {
        matches!(self.life, Life::Running | Life::Stopped)
    }
}

/// What a timer of `timer_create` sends.
#[derive(Clone)]
pub struct SignalTimer {
    pub owner: ProcessId,
    pub id: i32,
    /// False once it has been deleted. Its id is not used again.
    pub exists: bool,
    pub signal: Option<i32>,
    pub thread: Option<ThreadId>,
    pub value: u64,
    pub overruns: i32,
}

/// Has no processes until the first process forks or executes a program inside a search.
#[derive(Clone, Default)]
pub struct Processes {
    /// The process that the world's signals, timers, descriptors and mappings belong to.
    pub current: ProcessId,
    /// Those that adopt their orphaned descendants.
    subreapers: Vec<ProcessId>,
    pub all: Vec<Record>,
    pub timers: Vec<SignalTimer>,
    /// The global address of offset 0 in each object that has been mapped.
    objects: Vec<((u64, u64), u64)>,
    /// Whether the call in progress is on a private futex, which shared memory does not share.
    pub in_private_futex: bool,
    /// Whether any of them has made a FIFO.
    pub has_fifos: bool,
    /// Threads that wait for a FIFO's writer: each with the address of the path, and its descriptor.
    pub opening: Vec<(ThreadId, u64, u64)>,
    /// The inodes of the streams whose contents have been counted or peeked at.
    pub counted_streams: Vec<u64>,
}

impl std::ops::Index<ProcessId> for Processes {
    type Output = Record;

    fn index(&self, id: ProcessId) -> &Record {
        &self.all[id.index()]
    }
}

impl std::ops::IndexMut<ProcessId> for Processes {
    fn index_mut(&mut self, id: ProcessId) -> &mut Record {
        &mut self.all[id.index()]
    }
}

impl Processes {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The processes that pass `test`, leaving out those that have been waited for.
    pub fn those(&self, test: impl Fn(&Record) -> bool) -> Vec<ProcessId> {
        let passes = |id: &ProcessId| self[*id].life != Life::Reaped && test(&self[*id]);
        (0..self.all.len() as u16).map(ProcessId).filter(passes).collect()
    }

    pub fn with_pid(&self, pid: i32) -> Option<ProcessId> {
        self.those(|process| process.pid == pid).pop()
    }

    /// Sets whether the current process adopts its orphaned descendants.
    pub fn set_subreaper(&mut self, adopts: bool) {
        self.subreapers.retain(|id| *id != self.current);
        self.subreapers.extend(adopts.then_some(self.current));
    }

    /// Who adopts the children of a process that ends.
    pub fn reaper_above(&self, id: ProcessId) -> Option<ProcessId> {
        std::iter::successors(self[id].parent, |id| self[*id].parent)
            .find(|id| self.subreapers.contains(id))
    }

    /// Replaces the current process's shared mappings. An object keeps the addresses that it got
    /// when it was first seen, so that steps logged before then agree with later ones.
    pub fn set_shared(&mut self, mappings: Vec<SharedMapping>) {
        let (current, mut shared) = (self.current, Vec::new());
        for mapping in mappings {
            let known = self.objects.iter().find(|(object, _)| *object == mapping.object);
            let base = known.map(|(_, base)| *base).unwrap_or_else(|| {
                let base = tag(self[current].space, mapping.range.start);
                self.objects.push((mapping.object, base.wrapping_sub(mapping.offset)));
                base.wrapping_sub(mapping.offset)
            });
            let start = base.wrapping_add(mapping.offset);
            shared.push((mapping, start));
        }
        self[current].shared = shared;
    }

    /// Whether a process has mapped memory that it or another can write.
    pub fn shares_memory(&self, id: ProcessId) -> bool {
        let written = || self.all.iter().flat_map(|p| &p.shared).filter(|(m, _)| m.writable);
        self[id].shared.iter().any(|(own, _)| written().any(|(m, _)| m.object == own.object))
    }

    /// Where a process has the memory at a global address.
    pub fn local_address(&self, id: ProcessId, global: u64) -> Option<u64> {
        let Some(process) = self.all.get(id.index()) else { return Some(global) };
        let mapped = process.shared.iter().find_map(|(SharedMapping { range, .. }, start)| {
            let offset = global.wrapping_sub(*start);
            (offset < range.end - range.start).then(|| range.start + offset)
        });
        let is_private = global >> SPACE_SHIFT == u64::from(process.space.0);
        mapped.or(is_private.then_some(global & ((1 << SPACE_SHIFT) - 1)))
    }
}

fn tag(space: ProcessId, address: u64) -> u64 {
    address | u64::from(space.0) << SPACE_SHIFT
}

impl World {
    /// The name that an address of the current process has in the whole tree. The first process's
    /// private memory keeps its addresses.
    #[inline]
    pub fn global_address(&self, address: u64) -> u64 {
        let Some(process) = self.processes.all.get(self.processes.current.index()) else {
            return address;
        };
        let shared = process.shared.iter().find(|(mapping, _)| mapping.range.contains(&address));
        match shared.filter(|_| !self.processes.in_private_futex) {
            Some((mapping, start)) => start + (address - mapping.range.start),
            None if address == 0 => 0,
            None => tag(process.space, address),
        }
    }

    /// The live threads of one process.
    pub fn threads_of(&self, process: ProcessId) -> Vec<ThreadId> {
        self.live().filter(|(_, thread)| thread.process == process).map(|(id, _)| id).collect()
    }

    /// The live threads of the current process.
    pub fn local(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        self.live().filter(|(_, thread)| thread.process == self.processes.current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_memory_has_one_address_in_two_processes() {
        let mut world = World::default();
        let mut addresses = Vec::new();
        for (id, start, offset) in [(0, 0x1_0000, 0), (1, 0x5_0000, 0x1000)] {
            world.processes.all.push(Record { space: ProcessId(id), ..Record::default() });
            world.processes.current = ProcessId(id);
            let range = start..start + 0x2000;
            let mapping = SharedMapping { range, object: (1, 7), offset, writable: true };
            world.processes.set_shared(vec![mapping]);
            addresses.push([start + 0x1008 - offset, 0x9000].map(|at| world.global_address(at)));
        }
        let [[first_shared, first_own], [second_shared, second_own]] = addresses[..] else {
            unreachable!()
        };
        assert_eq!(first_shared, second_shared);
        assert_ne!(first_own, second_own);
        let in_second = |global| world.processes.local_address(ProcessId(1), global);
        assert_eq!(in_second(first_shared), Some(0x5_0008));
        assert_eq!(in_second(second_own), Some(0x9000));
        assert_eq!(in_second(first_own), None);
    }
}
