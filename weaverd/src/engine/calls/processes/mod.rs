//! The calls that make, end, signal and wait for processes.
//!
//! Inside a search the tree is modelled: ids, groups, zombies and stops are all weaverd's, and the
//! kernel sees only unrelated processes that never run at the same time.

mod fifos;
mod ids;
mod life;
mod locks;
mod native;
mod objects;
mod programs;
mod sending;
mod signal_timers;
mod terminals;
mod waiting;
mod wording;

use libc::*;

use super::{Call, Done, SYSCALL_BYTES, fails};
use crate::engine::run::Halt;
use crate::engine::{Error, Machine, Result};
use crate::translate::Position;

impl Machine {
    /// Carries out any call, as one process of a tree.
    pub(super) fn dispatch_in_tree(&mut self, mut call: Call) -> Result<Done> {
        if (call.number, call.arguments[0] as i32) == (SYS_prctl, PR_SET_CHILD_SUBREAPER) {
            self.state.world.processes.set_subreaper(call.arguments[1] != 0);
        }
        self.note_objects(call);
        if self.injects_kill(call)? {
            return Ok(Done::Halts(Halt::Paused));
        }
        if let Some(done) = self.tree_call(call)? {
            return Ok(done);
        }
        if let Some(done) = self.stray_signal(call) {
            return Ok(done);
        }
        self.use_real_ids(&mut call);
        if call.number == SYS_connect {
            return self.connect(call);
        }
        if self.state.world.processes.is_empty() {
            return self.dispatch_without_blocking(call);
        }
        self.state.world.processes.in_private_futex =
            call.number == SYS_futex && call.arguments[1] as i32 & FUTEX_PRIVATE_FLAG != 0;
        let done = self.dispatch_without_blocking(call);
        self.state.world.processes.in_private_futex = false;
        let done = match done {
            Err(Error::Unsupported { what, .. }) if self.can_be_released() => {
                return self.release_at_call(call, &what);
            }
            other => other?,
        };
        if matches!(done, Done::Suspended) && self.closes_lock_cycle(call)? {
            return self.fail_wait(call, EDEADLK);
        }
        if let Done::Returns(0..) = done {
            self.use_virtual_ids(call)?;
            if self.changes_shared_memory(call) {
                self.survey_shared_memory()?;
            }
        }
        Ok(done)
    }

    /// libc looks for a name service whenever a shell or tool asks who its user is. A socket that
    /// is not there leads nowhere, and must not tie the virtual clock to the real one.
    fn connect(&mut self, call: Call) -> Result<Done> {
        let reached_outside = self.state.world.descriptors.reach_outside;
        let done = self.dispatch_with_faults(call)?;
        if matches!(done, Done::Returns(result) if result == -i64::from(ENOENT)) {
            self.state.world.descriptors.reach_outside = reached_outside;
        }
        Ok(done)
    }

    /// Carries out a call that the model of the tree answers.
    fn tree_call(&mut self, call: Call) -> Result<Option<Done>> {
        match call.number {
            SYS_timer_create => self.create_timer(call).map(Some),
            SYS_timer_settime | SYS_timer_gettime | SYS_timer_getoverrun | SYS_timer_delete => {
                self.timer_call(call).map(Some)
            }
            _ if self.state.world.processes.is_empty() => Ok(None),
            // In untranslated code it is no step, so its order with a child's end is not searched.
            SYS_rt_sigaction if !self.state.translated && self.handles_children_late(call) => {
                self.note_gap("a process changes its action for SIGCHLD while it has children");
                Ok(None)
            }
            SYS_exit if self.state.world.local().count() > 1 => Ok(None),
            SYS_exit | SYS_exit_group => self.exit_process(call).map(Some),
            SYS_kill
            | SYS_tkill
            | SYS_tgkill
            | SYS_rt_sigqueueinfo
            | SYS_rt_tgsigqueueinfo
            | SYS_pidfd_send_signal => self.signal_processes(call),
            SYS_ioctl | SYS_open | SYS_openat => self.terminal_call(call),
            _ => self.id_call(call),
        }
    }

    fn handles_children_late(&self, call: Call) -> bool {
        let has_children = || {
            let parent = Some(self.current());
            !self.state.world.processes.those(|child| child.parent == parent).is_empty()
        };
        call.arguments[0] as i32 == SIGCHLD && call.arguments[1] != 0 && has_children()
    }

    /// Ends the wait that a call has just begun, with an error.
    pub(super) fn fail_wait(&mut self, call: Call, errno: i32) -> Result<Done> {
        self.restore_mask(call.thread);
        self.state.world.wake(call.thread);
        let after = self.registers(call.thread).rip + SYSCALL_BYTES;
        self.place(call.thread, after, Position::Returning);
        fails(errno)
    }

    fn changes_shared_memory(&self, call: Call) -> bool {
        let [address, _, _, flags, ..] = call.arguments;
        let shared = &self.state.world.processes[self.current()].shared;
        let is_inside = || shared.iter().any(|(mapping, _)| mapping.range.contains(&address));
        match call.number {
            SYS_mmap => flags as i32 & MAP_SHARED != 0 || is_inside(),
            SYS_mremap | SYS_mprotect | SYS_munmap => is_inside(),
            _ => false,
        }
    }
}
