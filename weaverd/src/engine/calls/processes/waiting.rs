//! How a parent learns of its children: `wait4`, `waitid` and SIGCHLD.

use libc::*;

use super::sending::info;
use crate::engine::calls::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::model::processes::{Change, Life, ProcessId, Record};
use crate::process::SignalInfo;

/// The arguments of either call.
struct Request {
    /// The children that it is about.
    children: Vec<ProcessId>,
    /// The options, as `waitid` has them.
    options: i32,
}

impl Request {
    fn wants(&self, change: Change) -> bool {
        let option = match change {
            Change::Exited(_) | Change::Killed(_) => WEXITED,
            Change::Stopped(_) => WSTOPPED,
            Change::Continued => WCONTINUED,
        };
        self.options & option != 0
    }
}

fn child_info(signal: i32, pid: i32, change: Change) -> SignalInfo {
    let (code, status) = change.code_and_status();
    let mut info = info(signal, code, pid);
    info[24..28].copy_from_slice(&status.to_le_bytes());
    info
}

impl Machine {
    fn request(&self, call: Call) -> Request {
        let (processes, parent) = (&self.state.world.processes, self.current());
        let [first, second, third, fourth, ..] = call.arguments.map(|argument| argument as i32);
        let (kind, id, options) = match (call.number, first) {
            (SYS_waitid, _) => (first as idtype_t, second, fourth),
            (_, -1) => (P_ALL, 0, third | WEXITED),
            (_, ..=0) => (P_PGID, first.wrapping_neg(), third | WEXITED),
            _ => (P_PID, first, third | WEXITED),
        };
        let is_named = |child: &Record| match kind {
            P_ALL => true,
            P_PID => child.pid == id,
            P_PGID => child.group == if id == 0 { processes[parent].group } else { id },
            _ => self.behind_pidfd(id).is_some_and(|named| processes[named].pid == child.pid),
        };
        let children = processes.those(|child| child.parent == Some(parent) && is_named(child));
        Request { children, options }
    }

    /// Whether a wait has one result, whether it comes before or after the child's end.
    pub(super) fn waits_for_one_end(&self, call: Call) -> bool {
        let Request { children, options } = self.request(call);
        children.len() == 1 && options & (WNOHANG | WSTOPPED | WCONTINUED) == 0
    }

    pub(in crate::engine::calls) fn wait_for_child(&mut self, call: Call) -> Result<Done> {
        let request = self.request(call);
        if request.children.is_empty() {
            return self.wait_natively(call);
        }
        if request.options & (WEXITED | WSTOPPED | WCONTINUED) == 0 {
            return fails(EINVAL);
        }
        let processes = &self.state.world.processes;
        let found = request.children.iter().find_map(|id| {
            Some((*id, processes[*id].unreported.filter(|change| request.wants(*change))?))
        });
        let Some((id, change)) = found else {
            if request.options & WNOHANG == 0 {
                let state = self.attempts(call, None, true);
                return Ok(self.block_and_retry(call, Wait::Child, state, 0));
            }
            if call.number == SYS_waitid && call.arguments[2] != 0 {
                self.process.write(call.arguments[2], &[0; 28])?;
            }
            return Ok(Done::Returns(0));
        };
        let child = &mut self.state.world.processes[id];
        let pid = child.pid;
        if request.options & WNOWAIT == 0 {
            child.unreported = None;
            child.life = if child.has_ended() { Life::Reaped } else { child.life };
        }
        self.state.world.inputs += 1;
        for thread in self.threads() {
            if self.process_of(thread) == id {
                self.recorder.order(thread, call.thread, false);
            }
        }
        self.report(call, pid, change)
    }

    fn report(&mut self, call: Call, pid: i32, change: Change) -> Result<Done> {
        let [_, status, third, fourth, fifth, _] = call.arguments;
        let (address, bytes, usage, result) = match call.number {
            SYS_wait4 => (status, change.status().to_le_bytes().to_vec(), fourth, pid),
            _ => (third, child_info(SIGCHLD, pid, change)[..28].to_vec(), fifth, 0),
        };
        if address != 0 {
            self.process.write(address, &bytes)?;
        }
        if usage != 0 {
            self.process.write(usage, &[0; size_of::<rusage>()])?;
        }
        Ok(Done::Returns(result.into()))
    }

    /// Lets a process's parent wait for a change, and sends it the signal that goes with it.
    pub(super) fn tell_parent(&mut self, id: ProcessId, change: Change) -> Result<()> {
        let processes = &mut self.state.world.processes;
        processes[id].unreported = Some(change);
        let (has_ended, Record { pid, exit_signal, .. }) =
            (processes[id].has_ended(), &processes[id]);
        let info = child_info(if has_ended { *exit_signal } else { SIGCHLD }, *pid, change);
        let Some(parent) = processes[id].parent.filter(|it| processes[*it].is_controlled()) else {
            processes[id].life = if has_ended { Life::Reaped } else { processes[id].life };
            return Ok(());
        };
        let [handler, flags, ..] = self.signals_of(parent).action(SIGCHLD);
        let is_ignored = handler == SIG_IGN as u64;
        if has_ended && (is_ignored || flags as i32 & SA_NOCLDWAIT != 0) {
            self.state.world.processes[id].life = Life::Reaped;
        }
        for thread in self.state.world.those_waiting(|wait| *wait == Wait::Child) {
            if self.process_of(thread) == parent {
                self.wake(thread, self.running());
            }
        }
        if is_ignored || !has_ended && flags as i32 & SA_NOCLDSTOP != 0 {
            return Ok(());
        }
        self.send_to_process(parent, None, info)
    }
}
