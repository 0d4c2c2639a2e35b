//! The kernel refuses a wait for a record lock that would deadlock. It never sees weaverd's waits,
//! so the refusal is made here.

use libc::*;

use crate::engine::calls::Call;
use crate::engine::{Machine, Result, Wait};
use crate::model::processes::ProcessId;
use crate::process::OWN_SCRATCH;

/// How many waiters the kernel follows.
const LONGEST_CYCLE: usize = 10;

impl Machine {
    /// Whether a call has begun to wait for a record lock whose holder waits for the caller.
    pub(super) fn closes_lock_cycle(&mut self, call: Call) -> Result<bool> {
        if !is_waiting_for_lock(call) {
            return Ok(false);
        }
        let [descriptor, _, lock, ..] = call.arguments;
        let lock = self.process.read_bytes(lock, size_of::<flock>() as u64)?;
        self.process.shared.write(OWN_SCRATCH, &lock);
        self.process.syscall(SYS_fcntl, &[descriptor, F_GETLK as u64, OWN_SCRATCH])?;
        let pid = self.process.read_u32(OWN_SCRATCH + std::mem::offset_of!(flock, l_pid) as u64)?;
        let (own, holder) = (self.current(), self.with_real_pid(pid as i32));
        self.state.world.processes[own].awaited_lock = holder.map(|holder| (call.thread, holder));
        let chain = std::iter::successors(holder, |holder| self.holder_awaited_by(*holder));
        Ok(chain.take(LONGEST_CYCLE).any(|holder| holder == own))
    }

    fn holder_awaited_by(&self, id: ProcessId) -> Option<ProcessId> {
        let (thread, holder) = self.state.world.processes[id].awaited_lock?;
        let is_blocked = self.state.world.thread(thread).wait() == Some(&Wait::Kernel);
        (is_blocked && is_waiting_for_lock(self.call_of(thread))).then_some(holder)
    }
}

fn is_waiting_for_lock(call: Call) -> bool {
    (call.number, call.arguments[1] as i32) == (SYS_fcntl, F_SETLKW)
}
