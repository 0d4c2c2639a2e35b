//! Process ids, groups and sessions.
//!
//! A child's id is above any that the kernel hands out, and is the same in every execution. Where
//! the kernel needs an id or gives one, it is exchanged for the real one.

use libc::*;

use super::objects::path_arguments;
use crate::engine::calls::{Call, Done};
use crate::engine::{Machine, Result};
use crate::model::descriptors::Kind;
use crate::model::processes::ProcessId;
use crate::process::OWN_SCRATCH;

/// The parent of orphans.
pub(super) const INIT: i32 = 1;

impl Machine {
    /// Answers a call about ids, if it is one and is about the tree.
    pub(super) fn id_call(&mut self, call: Call) -> Result<Option<Done>> {
        let (own, [first, second, ..]) = (self.current(), call.arguments);
        let processes = &mut self.state.world.processes;
        let named = || if first as i32 == 0 { Some(own) } else { processes.with_pid(first as i32) };
        let result = match (call.number, first as i32) {
            (SYS_getppid, _) if own != ProcessId::FIRST => {
                Some(processes[own].parent.map_or(INIT, |parent| processes[parent].pid))
            }
            (SYS_getpgrp, _) => Some(processes[own].group),
            (SYS_getpgid, _) => named().map(|id| processes[id].group),
            (SYS_getsid, _) => named().map(|id| {
                let outer = || nix::unistd::getsid(None).map_or(0, |session| session.as_raw());
                processes[id].session.unwrap_or_else(outer)
            }),
            (SYS_setpgid, _) => named().map(|id| self.join_group(id, second as i32)),
            (SYS_setsid, _) => {
                let pid = processes[own].pid;
                if processes.those(|other| other.group == pid).is_empty() {
                    (processes[own].group, processes[own].session) = (pid, Some(pid));
                    Some(pid)
                } else {
                    Some(-EPERM)
                }
            }
            (SYS_pidfd_open, 1..) => match named() {
                Some(id) => Some(self.open_pidfd(id, second)? as i32),
                None => None,
            },
            (SYS_prctl, PR_SET_PDEATHSIG) if own != ProcessId::FIRST && second <= 64 => {
                processes[own].parent_death_signal = second as i32;
                Some(0)
            }
            (SYS_prctl, PR_GET_PDEATHSIG) if own != ProcessId::FIRST => {
                self.process.write(second, &processes[own].parent_death_signal.to_le_bytes())?;
                Some(0)
            }
            _ => None,
        };
        Ok(result.map(|result| Done::Returns(result.into())))
    }

    /// `setpgid`. Returns 0 or a negated `errno`.
    fn join_group(&mut self, id: ProcessId, group: i32) -> i32 {
        let (own, processes) = (self.current(), &mut self.state.world.processes);
        let (process, session) = (&processes[id], processes[own].session);
        let group = if group == 0 { process.pid } else { group };
        let members = processes.those(|other| (other.group, other.session) == (group, session));
        match () {
            () if group < 0 => return -EINVAL,
            () if id != own && process.parent != Some(own) => return -ESRCH,
            () if process.session != session || session == Some(process.pid) => return -EPERM,
            () if id != own && process.has_executed => return -EACCES,
            () if group != process.pid && members.is_empty() => return -EPERM,
            () => processes[id].group = group,
        }
        0
    }

    /// A descriptor that is readable once the process has ended.
    pub(super) fn open_pidfd(&mut self, id: ProcessId, flags: u64) -> Result<i64> {
        let descriptor =
            match self.real_pid(id).filter(|_| !self.state.world.processes[id].has_ended()) {
                Some(pid) => self.process.syscall(SYS_pidfd_open, &[pid as u64, flags])?,
                None => self.process.syscall(SYS_eventfd2, &[1, flags | EFD_CLOEXEC as u64])?,
            };
        self.note_opened(descriptor, Kind::Other);
        let own = self.current();
        self.state.world.processes[own].pidfds.push((descriptor as i32, id));
        Ok(descriptor)
    }

    pub(super) fn behind_pidfd(&self, descriptor: i32) -> Option<ProcessId> {
        let pidfds = &self.state.world.processes[self.current()].pidfds;
        pidfds.iter().rfind(|(number, _)| *number == descriptor).map(|(_, id)| *id)
    }

    /// The real id of the process that the subject knows as `pid`, if that is another one.
    fn real_id(&self, pid: i32) -> Option<i32> {
        if u64::try_from(pid) == Ok(self.process.shared.control().pid) {
            return Some(self.process.tracee().pid());
        }
        self.real_pid(self.state.world.processes.with_pid(pid)?)
    }

    /// Rewrites the ids in a call that goes to the kernel.
    pub(super) fn use_real_ids(&mut self, call: &mut Call) {
        let index = match (call.number, call.arguments[1] as i32) {
            (SYS_prlimit64 | SYS_pidfd_open | SYS_getpgid | SYS_getsid | SYS_setpgid, _)
            | (SYS_sched_getattr | SYS_sched_rr_get_interval, _)
            | (SYS_process_vm_readv | SYS_process_vm_writev, _) => Some(0),
            (SYS_fcntl, F_SETOWN) => Some(2),
            _ => None,
        };
        if let Some(argument) = index.map(|index| &mut call.arguments[index]) {
            // A thread's id names its process too.
            let is_own = self.state.world.local().any(|(id, _)| self.tid(id) == *argument);
            let id = if is_own { self.process.shared.control().pid } else { *argument };
            *argument = self.real_id(id as i32).map_or(*argument, |pid| pid as u64);
        }
        if let [index] = *path_arguments(call.number) {
            let mut start = [0; 6];
            self.process.read_some(call.arguments[index], &mut start);
            let path = (start == *b"/proc/").then(|| self.read_string(call.arguments[index]));
            if let Some(path) =
                path.and_then(|path| self.real_proc_path(str::from_utf8(&path).ok()?))
            {
                self.process.shared.write(OWN_SCRATCH, path.as_bytes());
                call.arguments[index] = OWN_SCRATCH;
            }
        }
    }

    fn real_proc_path(&self, path: &str) -> Option<String> {
        let path = path.strip_prefix("/proc/")?;
        let (pid, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        Some(format!("/proc/{}{rest}\0", self.real_id(pid.parse().ok()?)?))
    }

    /// Rewrites the id that a call has got from the kernel.
    pub(super) fn use_virtual_ids(&mut self, call: Call) -> Result<()> {
        let [_, second, third, fourth, ..] = call.arguments;
        let address = match (call.number, second as i32, third as i32) {
            (SYS_fcntl, F_GETLK, _) => third + std::mem::offset_of!(flock, l_pid) as u64,
            (SYS_ioctl, request, _) if matches!(request as Ioctl, TIOCGPGRP | TIOCGSID) => third,
            (SYS_getsockopt, SOL_SOCKET, SO_PEERCRED) => fourth,
            _ => return Ok(()),
        };
        match self.with_real_pid(self.process.read_u32(address)? as i32) {
            Some(id) => {
                self.process.write(address, &self.state.world.processes[id].pid.to_le_bytes())
            }
            None => Ok(()),
        }
    }

    pub(super) fn with_real_pid(&self, pid: i32) -> Option<ProcessId> {
        let mut all = self.state.world.processes.those(|_| true).into_iter();
        all.find(|id| self.real_pid(*id) == Some(pid))
    }
}
