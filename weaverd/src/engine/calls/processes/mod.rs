//! The calls that make, end, signal and wait for processes.
//!
//! Inside a search the tree is modelled: ids, groups, zombies and stops are all weaverd's, and the
//! kernel sees only unrelated processes that never run at the same time.

mod fifos;
mod ids;
mod life;
mod native;
mod objects;
mod programs;
mod sending;
mod waiting;
mod wording;

use libc::*;

use super::{Call, Done};
use crate::engine::{Error, Machine, Result};

impl Machine {
    /// Carries out any call, as one process of a tree.
    pub(super) fn dispatch_in_tree(&mut self, mut call: Call) -> Result<Done> {
        if (call.number, call.arguments[0] as i32) == (SYS_prctl, PR_SET_CHILD_SUBREAPER) {
            self.state.world.processes.set_subreaper(call.arguments[1] != 0);
        }
        if self.state.world.processes.is_empty() {
            self.use_real_ids(&mut call);
            return self.dispatch_without_blocking(call);
        }
        let changes_something = self.note_objects(call);
        if changes_something && self.injects_kill(call)? {
            return Ok(Done::Halts(crate::engine::run::Halt::Paused));
        }
        if let Some(done) = self.tree_call(call)? {
            return Ok(done);
        }
        self.use_real_ids(&mut call);
        let done = match self.dispatch_without_blocking(call) {
            Err(Error::Unsupported { what, .. }) if self.can_be_released() => {
                return self.release_at_call(call, &what);
            }
            other => other?,
        };
        if let Done::Returns(0..) = done {
            self.use_virtual_ids(call)?;
            if self.changes_shared_memory(call) {
                self.survey_shared_memory()?;
            }
        }
        Ok(done)
    }

    /// Carries out a call that the model of the tree answers.
    fn tree_call(&mut self, call: Call) -> Result<Option<Done>> {
        match call.number {
            SYS_exit if self.state.world.local().count() > 1 => Ok(None),
            SYS_exit | SYS_exit_group => self.exit_process(call).map(Some),
            SYS_kill
            | SYS_tkill
            | SYS_tgkill
            | SYS_rt_sigqueueinfo
            | SYS_rt_tgsigqueueinfo
            | SYS_pidfd_send_signal => self.signal_processes(call),
            _ => self.id_call(call),
        }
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
