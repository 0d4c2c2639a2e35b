//! How a process is born and how it ends.

use libc::*;

use crate::engine::calls::threads::{Cloning, FIRST_TID};
use crate::engine::calls::{Call, Done};
use crate::engine::machine::Phase;
use crate::engine::run::Halt;
use crate::engine::{Error, Machine, Outcome, Result, Wait};
use crate::model::Thread;
use crate::model::processes::{Change, Life, MOST_PROCESSES, ProcessId, Record};
use crate::schedule::{Readiness, ThreadId};
use crate::sys::abi::layout::MAX_THREADS;
use crate::translate::Position;

const CLEAR_HANDLERS: u64 = 1 << 32;
/// The flags of `clone` that the model follows.
const FOLLOWED: u64 = CLEAR_HANDLERS
    | (CSIGNAL
        | CLONE_VM
        | CLONE_VFORK
        | CLONE_PARENT
        | CLONE_PIDFD
        | CLONE_SETTLS
        | CLONE_PARENT_SETTID
        | CLONE_CHILD_SETTID
        | CLONE_CHILD_CLEARTID) as u64;

impl Machine {
    /// Whether the system call in a thread's registers starts a thread.
    pub(in crate::engine) fn is_spawning_thread(&self, thread: ThreadId) -> bool {
        let call = self.call_of(thread);
        matches!(call.number, SYS_clone | SYS_clone3) && self.spawns_thread(call).unwrap_or(false)
    }

    pub(in crate::engine::calls) fn spawn_process(
        &mut self,
        call: Call,
        cloning: &Cloning,
    ) -> Result<Done> {
        let borrows = call.number == SYS_vfork || cloning.has(CLONE_VM);
        let suspends = call.number == SYS_vfork || cloning.has(CLONE_VFORK);
        let is_followed = cloning.flags & !FOLLOWED == 0 && (suspends || !borrows);
        match self.state.phase {
            _ if !is_followed => return self.spawn_natively(call, cloning),
            Phase::Outside if self.state.whole_program => return Ok(Done::Deferred(Halt::Spawn)),
            Phase::Preparing { until_race: false } => return Ok(Done::Deferred(Halt::Start)),
            Phase::Searching => self.found_tree()?,
            _ => return self.spawn_natively(call, cloning),
        }
        let world = &self.state.world;
        if world.processes.all.len() == MOST_PROCESSES || world.threads.len() == MAX_THREADS {
            return Err(Error::Limit("16,384 processes in one execution"));
        }
        let id = ProcessId(world.processes.all.len() as u16);
        let thread = ThreadId(world.threads.len() as u16);
        let pid = FIRST_TID as i32 + i32::from(thread.0);
        if self.has_company(call.thread) {
            self.note_gap("a process forks while it has other threads");
        }
        let member = match self.process.fork_member(pid, borrows)? {
            Ok(member) => member,
            Err(errno) => return Ok(Done::Returns(errno)),
        };
        let parent = &self.state.world.processes[self.current()];
        let record = Record {
            pid,
            parent: if cloning.has(CLONE_PARENT) { parent.parent } else { Some(self.current()) },
            group: parent.group,
            session: parent.session,
            exit_signal: self.exit_signal(call)?,
            lender: suspends.then_some(call.thread),
            space: if borrows { parent.space } else { id },
            program: parent.program.clone(),
            shared: parent.shared.clone(),
            pidfds: parent.pidfds.clone(),
            ..Record::default()
        };
        self.add_process(record, member);
        self.visit(id, |child| child.start_first_thread(call.thread, cloning, pid))?;
        if cloning.has(CLONE_PARENT_SETTID) {
            self.process.write(cloning.parent_tid, &pid.to_le_bytes())?;
        }
        if cloning.has(CLONE_PIDFD) {
            let address = match call.number {
                SYS_clone3 => self.process.read_words::<2>(call.arguments[0])?[1],
                _ => cloning.parent_tid,
            };
            let descriptor = self.open_pidfd(id, 0)? as i32;
            self.process.write(address, &descriptor.to_le_bytes())?;
        }
        if !suspends {
            return Ok(Done::Returns(pid.into()));
        }
        self.context_mut(call.thread).registers.rax = pid as u64;
        self.state.world.block(call.thread, Wait::Vfork, None);
        Ok(Done::Suspended)
    }

    /// Whether a thread's process has others, apart from a test harness's.
    pub(super) fn has_company(&self, thread: ThreadId) -> bool {
        self.state.world.local().any(|(other, _)| other != thread && !self.is_harness(other))
    }

    fn exit_signal(&self, call: Call) -> Result<i32> {
        Ok(match call.number {
            SYS_clone => call.arguments[0] as i32 & CSIGNAL,
            SYS_clone3 => self.process.read_words::<5>(call.arguments[0])?[4] as i32,
            _ => SIGCHLD,
        })
    }

    /// Gives the current process, which is new, a copy of the thread that forked it.
    fn start_first_thread(&mut self, parent: ThreadId, cloning: &Cloning, pid: i32) -> Result<()> {
        let child = ThreadId(self.state.world.threads.len() as u16);
        let mut context = *self.context(parent);
        (context.tid, context.robust_list, context.registers.rax) = (pid as u64, 0, 0);
        if cloning.stack != 0 {
            context.registers.rsp = cloning.stack;
        }
        if cloning.has(CLONE_SETTLS) {
            context.registers.fs_base = cloning.tls;
        }
        let priority = self.state.world.thread(parent).priority;
        self.state.world.spawn(Thread { priority, ..Thread::default() });
        self.state.positions.push(Position::Returning);
        *self.context_mut(child) = context;
        self.recorder.order(parent, child, false);
        if cloning.flags & CLEAR_HANDLERS != 0 {
            self.forget_handlers();
        }
        if cloning.has(CLONE_CHILD_SETTID) {
            self.process.write(cloning.child_tid, &pid.to_le_bytes())?;
        }
        Ok(())
    }

    /// Wakes the thread that has waited for a process since its `vfork`.
    pub(super) fn return_memory(&mut self, id: ProcessId) {
        let lender = self.state.world.processes[id].lender.take();
        if let Some(lender) = lender.filter(|it| self.state.world.thread(*it).wait().is_some()) {
            self.wake(lender, self.running());
        }
    }

    pub(super) fn exit_process(&mut self, call: Call) -> Result<Done> {
        let (id, status) = (self.current(), call.arguments[0] as i32 & 0xff);
        if id == ProcessId::FIRST {
            return Ok(Done::Halts(Halt::Ended(Outcome::of_exit(status))));
        }
        self.end_process(id, Change::Exited(status)).map(|()| Done::Halts(Halt::Paused))
    }

    /// A signal that kills a child ends only that process. What to make of it is up to its parent.
    pub(in crate::engine) fn contain(&mut self, halt: Halt) -> Result<Halt> {
        match halt {
            Halt::Ended(Outcome::Signal { signal, .. }) if self.current() != ProcessId::FIRST => {
                self.note_gap("a signal ends a child process");
                self.end_process(self.current(), Change::Killed(signal)).map(|()| Halt::Paused)
            }
            halt => Ok(halt),
        }
    }

    /// Ends any controlled process but the first.
    pub(in crate::engine::calls) fn end_process(
        &mut self,
        id: ProcessId,
        end: Change,
    ) -> Result<()> {
        self.visit(id, |machine| {
            for thread in machine.state.world.threads_of(id) {
                // The kernel, too, gives up on a list that it cannot read.
                let _ = machine.abandon_robust_futexes(thread);
            }
            machine.end_threads(None);
        });
        self.remove_process(id);
        self.return_memory(id);
        self.announce_end(id, end)?;
        self.after_kernel_change()
    }

    /// Ends the threads of the current process, apart from a `survivor`.
    pub(super) fn end_threads(&mut self, survivor: Option<ThreadId>) {
        let mut threads = self.state.world.threads_of(self.current());
        if threads.len() > 1 {
            self.note_gap("a child process ends while it has several threads");
        }
        threads.retain(|thread| Some(*thread) != survivor);
        for thread in threads {
            // Whoever learns of the end, by any means, sees all that the thread did.
            self.pass_through_kernel(thread);
            survivor.into_iter().for_each(|survivor| self.recorder.order(thread, survivor, false));
            self.state.world.exit(thread);
            if let Some(readiness) = self.readiness.get_mut(thread.index()) {
                *readiness = Readiness::Exited;
            }
        }
    }

    /// Makes a process a zombie, finds its children a new parent, and tells its own.
    pub(super) fn announce_end(&mut self, id: ProcessId, end: Change) -> Result<()> {
        self.state.world.note_progress();
        let processes = &mut self.state.world.processes;
        processes[id].life = Life::Zombie;
        let (reaper, pid) = (processes.reaper_above(id), processes[id].pid);
        for orphan in processes.those(|child| child.parent == Some(id)) {
            let record = &mut self.state.world.processes[orphan];
            record.parent = reaper;
            match (record.unreported.filter(|_| record.has_ended()), record.parent_death_signal) {
                (Some(end), _) => self.tell_parent(orphan, end)?,
                (None, 0) => {}
                (None, signal) => {
                    self.send_to_process(orphan, None, super::sending::info(signal, SI_USER, pid))?
                }
            }
        }
        self.tell_parent(id, end)
    }
}
