//! What the kernel keeps for each thread, and so cannot for threads that share one of its own:
//! names, priorities and the folders under `/proc`. Priorities have no effect on the schedule.

use libc::*;

use super::{Call, Done, fails, table};
use crate::engine::{Machine, Result};
use crate::model::descriptors::Kind;
use crate::schedule::ThreadId;
use crate::sys::abi::layout::SCRATCH;

const NAME_BYTES: usize = 15;
/// `getpriority` returns this less the niceness.
const NICE_OFFSET: i32 = 20;

impl Machine {
    pub(super) fn set_name(&mut self, thread: ThreadId, name: &[u8]) {
        let name = String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]);
        self.state.world.thread_mut(thread).name = Some(name.into());
    }

    pub(super) fn priority_call(&mut self, call: Call) -> Result<Done> {
        let [first, second, third, ..] = call.arguments;
        let tid = match call.number {
            SYS_getpriority | SYS_setpriority => (first as u32 == PRIO_PROCESS).then_some(second),
            _ => Some(first),
        };
        let named =
            |tid| if tid as u32 == 0 { Some(call.thread) } else { self.thread_with_tid(tid) };
        let Some(thread) = tid.and_then(named) else {
            self.process.tainted = true;
            return self.pass(call).map(Done::Returns);
        };
        let mut priority = self.state.world.thread(thread).priority;
        let mut result = 0;
        match call.number {
            SYS_getpriority => result = NICE_OFFSET - priority.nice,
            SYS_setpriority => priority.nice = (third as i32).clamp(-NICE_OFFSET, NICE_OFFSET - 1),
            SYS_sched_getscheduler => result = priority.policy,
            SYS_sched_getparam => self.process.write(second, &priority.level.to_le_bytes())?,
            SYS_sched_setparam => priority.level = self.process.read_u32(second)?,
            _ => (priority.policy, priority.level) = (second as i32, self.process.read_u32(third)?),
        }
        let is_real_time = matches!(priority.policy & !SCHED_RESET_ON_FORK, SCHED_FIFO | SCHED_RR);
        if is_real_time != (priority.level > 0) || priority.level > 99 {
            return fails(EINVAL);
        }
        self.state.world.thread_mut(thread).priority = priority;
        Ok(Done::Returns(result.into()))
    }

    /// Opens a file in one thread's folder under `/proc`, if that is what `call` does.
    pub(super) fn open_thread_file(&mut self, mut call: Call) -> Result<Option<Done>> {
        let Some((address, flags)) = table::opened_path(call) else { return Ok(None) };
        let path = self.read_string(address);
        let parts: Vec<&str> = str::from_utf8(&path).unwrap_or_default().splitn(6, '/').collect();
        let ["", "proc", _, "task", tid, file] = parts[..] else { return Ok(None) };
        let Some(thread) = tid.parse().ok().and_then(|tid| self.thread_with_tid(tid)) else {
            return Ok(None);
        };
        if let Some(name) = self.name(thread).map(|name| format!("{name}\0")) {
            self.process.shared.write(SCRATCH, name.as_bytes());
            self.process.syscall(SYS_prctl, &[PR_SET_NAME as u64, SCRATCH])?;
            self.process.tainted = true;
        }
        self.process.shared.write(SCRATCH, format!("/proc/thread-self/{file}\0").as_bytes());
        call.arguments[usize::from(call.number == SYS_openat)] = SCRATCH;
        let descriptor = self.pass(call)?;
        let kind = match file {
            _ if table::is_read_only(flags) => Kind::ReadOnly,
            "comm" => Kind::Name(thread),
            _ => Kind::Other,
        };
        self.note_opened(descriptor, kind);
        Ok(Some(Done::Returns(descriptor)))
    }
}
