//! Signals from one process to another, and those that stop and continue a process.

use libc::*;

use super::ids::INIT;
use crate::address::word_bytes;
use crate::engine::calls::{Call, Done, fails};
use crate::engine::run::Halt;
use crate::engine::{Machine, Result, Wait};
use crate::model::processes::{Change, Life, ProcessId};
use crate::model::signals::{Effect, Pending, bit};
use crate::process::SignalInfo;
use crate::process::family_signals::{Held, Recipient, aim_of, is_weaverd, signal_group};
use crate::schedule::ThreadId;

/// The `siginfo_t` of a signal from the process `sender`.
pub(super) fn info(signal: i32, code: i32, sender: i32) -> SignalInfo {
    let sender = sender as u64 | u64::from(nix::unistd::getuid().as_raw()) << 32;
    let mut info = [0; 128];
    info[..24].copy_from_slice(&word_bytes(&[signal as u64, u64::from(code as u32), sender]));
    info
}

impl Machine {
    /// `kill` and its kin, if they name processes of the tree.
    pub(super) fn signal_processes(&mut self, call: Call) -> Result<Option<Done>> {
        let [first, second, third, fourth, ..] = call.arguments;
        let (tid, number, info_at) = match call.number {
            SYS_kill => (None, second, 0),
            SYS_tkill => (Some(first), second, 0),
            SYS_tgkill => (Some(second), third, 0),
            SYS_rt_tgsigqueueinfo => (Some(second), third, fourth),
            _ => (None, second, third),
        };
        let (number, sender) = (number as i32, self.current());
        let thread = tid.and_then(|tid| self.thread_with_tid(tid));
        let signalled = match (call.number, first as i32, number) {
            (SYS_kill, group @ ..-1, 0..=64) => {
                self.signal_real_group(group.wrapping_neg(), number)?
            }
            _ => Vec::new(),
        };
        let processes = &self.state.world.processes;
        let own = &processes[sender];
        let mut targets = match (call.number, first as i32) {
            (SYS_pidfd_send_signal, pidfd) => Vec::from_iter(self.behind_pidfd(pidfd)),
            _ if tid.is_some() => Vec::from_iter(thread.map(|thread| self.process_of(thread))),
            // Nothing outside the tree is harmed.
            (SYS_kill, -1) => processes.those(|other| other.pid != own.pid),
            (SYS_kill, 0) => processes.those(|other| other.group == own.group),
            (SYS_kill, group @ ..0) => processes.those(|other| other.group == group.wrapping_neg()),
            (_, pid) => Vec::from_iter(processes.with_pid(pid)),
        };
        targets.retain(
            |id| !matches!(processes[*id].life, Life::Native(pid) if signalled.contains(&pid)),
        );
        if targets.is_empty() && !signalled.is_empty() {
            return Ok(Some(Done::Returns(0)));
        }
        if targets.is_empty() && (call.number, first as i32) != (SYS_kill, -1) {
            return Ok(None);
        }
        if targets.iter().all(|target| processes[*target].life == Life::Reaped) {
            return fails(ESRCH).map(Some);
        }
        if !(0..=64).contains(&number) {
            return fails(EINVAL).map(Some);
        }
        let mut info = info(number, if tid.is_some() { SI_TKILL } else { SI_USER }, own.pid);
        if info_at != 0 {
            self.process.read(info_at + 4, &mut info[4..])?;
        }
        self.context_mut(call.thread).registers.rax = 0;
        // The sender comes last, as it may not survive.
        targets.sort_by_key(|target| *target == sender);
        for target in targets {
            self.send_to_process(target, thread, info)?;
        }
        let goes_on = self.state.world.processes[sender].life == Life::Running;
        Ok(Some(if goes_on { Done::Returns(0) } else { Done::Halts(Halt::Paused) }))
    }

    /// Signals what a group's leader has started natively, which the model does not know. Returns
    /// the real ids of the processes that were reached.
    fn signal_real_group(&mut self, group: i32, signal: i32) -> Result<Vec<i32>> {
        let leader = self.state.world.processes.all.iter().find(|it| it.pid == group);
        let Some(real) = leader.and_then(|leader| leader.real_group) else { return Ok(Vec::new()) };
        let signalled = signal_group(self.process.children.live(), real, signal);
        self.after_kernel_change().map(|()| signalled)
    }

    /// Answers a call whose signal would leave the tree only because of how Weaver runs it.
    pub(super) fn stray_signal(&self, call: Call) -> Option<Done> {
        let (target, _) = aim_of(self.process.tracee(), call.number, call.arguments)?;
        match target {
            -1 => Some(Done::Returns(-i64::from(ESRCH))),
            // These stand in for a parent that is not part of the program.
            _ => (target == INIT || is_weaverd(target)).then_some(Done::Returns(0)),
        }
    }

    /// Delivers what native processes have sent to those that are controlled.
    pub(super) fn deliver_held_signals(&mut self) -> Result<()> {
        for held in std::mem::take(&mut self.process.children.relay.held) {
            let Held { sender, ancestor, recipient, signal } = held;
            let processes = &self.state.world.processes;
            if processes.is_empty() {
                if !matches!(recipient, Recipient::Parent) {
                    self.process.arrived.push(info(signal, SI_USER, sender));
                }
                continue;
            }
            let origin = self.with_real_pid(ancestor).map(|id| &processes[id]);
            let targets = match recipient {
                Recipient::Parent => Vec::from_iter(origin.and_then(|origin| origin.parent)),
                Recipient::Process(pid) => {
                    Vec::from_iter(processes.with_pid(pid).or_else(|| self.with_real_pid(pid)))
                }
                Recipient::Group(group) => processes.those(|other| other.group == group),
                Recipient::OwnGroup => {
                    let group = origin.unwrap_or(&processes[ProcessId::FIRST]).group;
                    processes.those(|other| other.is_controlled() && other.group == group)
                }
                Recipient::All => processes.those(|other| other.is_controlled()),
            };
            let sender = self.with_real_pid(sender).map_or(sender, |id| processes[id].pid);
            for target in targets {
                self.send_to_process(target, None, info(signal, SI_USER, sender))?;
            }
        }
        Ok(())
    }

    /// Sends the signal that `info` describes to a process, or to one of its threads.
    pub(super) fn send_to_process(
        &mut self,
        id: ProcessId,
        thread: Option<ThreadId>,
        info: SignalInfo,
    ) -> Result<()> {
        let (number, life) = (i32::from(info[0]), self.state.world.processes[id].life);
        match life {
            _ if number == 0 => return Ok(()),
            Life::Zombie | Life::Reaped => return Ok(()),
            Life::Native(pid) => {
                self.process.syscall(SYS_kill, &[pid as u64, number as u64])?;
                return self.after_kernel_change();
            }
            Life::Stopped if number == SIGCONT => self.continue_process(id)?,
            _ => {}
        }
        let signals = self.signals_of(id);
        let (effect, is_default) = (signals.effect(number), signals.action(number)[0] == 0);
        let is_blocked = |thread: &ThreadId| {
            let wait = self.state.world.thread(*thread).wait();
            self.context(*thread).signal_mask & bit(number) != 0
                || matches!(wait, Some(Wait::Signal(set)) if set & bit(number) != 0)
        };
        let takers = thread.map_or_else(|| self.state.world.threads_of(id), |thread| vec![thread]);
        let acts_now = matches!(number, SIGKILL | SIGSTOP) || !takers.iter().all(is_blocked);
        let stops = is_default && matches!(number, SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU);
        if acts_now && effect == Effect::Nothing && !stops {
            return Ok(());
        }
        if effect != Effect::Nothing || stops {
            self.note_gap("a process gets a signal");
        }
        let can_die = id != ProcessId::FIRST && (life == Life::Running || number == SIGKILL);
        match effect {
            _ if acts_now && stops => self.stop_process(id, number),
            Effect::Death if acts_now && can_die => self.end_process(id, Change::Killed(number)),
            _ => self.visit(id, |machine| {
                if number == SIGKILL {
                    machine.continue_process(id)?;
                }
                machine.state.world.signals.raise(Pending { number, thread, info });
                machine.state.world.note_progress();
                machine.route_signals()
            }),
        }
    }

    /// Threads that are blocked stay so, and stop when they wake.
    fn stop_process(&mut self, id: ProcessId, signal: i32) -> Result<()> {
        let world = &mut self.state.world;
        if std::mem::replace(&mut world.processes[id].life, Life::Stopped) == Life::Stopped {
            return Ok(());
        }
        for thread in world.threads_of(id) {
            if world.thread(thread).wait().is_none() {
                world.block(thread, Wait::Stopped, None);
            }
        }
        self.tell_parent(id, Change::Stopped(signal))
    }

    fn continue_process(&mut self, id: ProcessId) -> Result<()> {
        self.state.world.processes[id].life = Life::Running;
        for thread in self.state.world.those_waiting(|wait| *wait == Wait::Stopped) {
            if self.process_of(thread) == id {
                self.wake(thread, self.running());
            }
        }
        self.tell_parent(id, Change::Continued)
    }
}
