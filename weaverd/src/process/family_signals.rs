//! Keeps the subject's signals from reaching weaverd, or the processes that it has stopped.
//!
//! A child that runs natively sees real ids, so its parent is weaverd, and its group includes the
//! snapshots. What it sends to those is held here, for the model to deliver.

use std::path::Path;

use libc::c_long;
use nix::unistd::getpgrp;

use crate::sys::Tracee;

/// The kernel hands out no id above this.
const LAST_REAL_ID: i32 = 1 << 22;

/// Whom a signal is for.
#[derive(Clone, Copy)]
pub enum Recipient {
    /// The parent of the sender's [`Held::ancestor`].
    Parent,
    /// A process, by its real id or the one in the model.
    Process(i32),
    /// A group that only the model knows.
    Group(i32),
    /// The controlled members of the group of the sender's ancestor.
    OwnGroup,
    /// Every controlled process.
    All,
}

/// A signal that a native process has sent, and that has yet to be delivered.
pub struct Held {
    pub sender: i32,
    /// The sender, or that ancestor of it which is weaverd's own child.
    pub ancestor: i32,
    pub recipient: Recipient,
    pub signal: i32,
}

/// The target, as `kill` would name it, and the signal of a call that sends one.
pub fn aim_of(caller: Tracee, number: c_long, arguments: [u64; 6]) -> Option<(i32, i32)> {
    let [first, second, third, ..] = arguments.map(|argument| argument as i32);
    match number {
        libc::SYS_kill => Some((first, second)),
        libc::SYS_tkill | libc::SYS_rt_sigqueueinfo if first > 0 => Some((first, second)),
        libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo if first > 0 => Some((first, third)),
        libc::SYS_pidfd_send_signal => {
            // An open `/proc/PID` serves as a pidfd too.
            let folder = || {
                let path = std::fs::read_link(caller.descriptor_path(arguments[0])).ok()?;
                path.strip_prefix("/proc").ok()?.to_str()?.parse().ok()
            };
            let pid = field(&caller.proc_path(format_args!("fdinfo/{first}")), "Pid:");
            Some((pid.or_else(folder).filter(|pid| *pid > 0)?, second))
        }
        _ => None,
    }
    .filter(|(_, signal)| (0..=64).contains(signal))
}

/// Whether a target is weaverd, one of its threads or its group.
pub fn is_weaverd(target: i32) -> bool {
    target == -getpgrp().as_raw() || Path::new(&format!("/proc/self/task/{target}")).exists()
}

fn field(path: &str, name: &str) -> Option<i32> {
    let text = std::fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn status(pid: i32, name: &str) -> Option<i32> {
    field(&format!("/proc/{pid}/status"), name)
}

fn group_of(pid: i32) -> Option<i32> {
    nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pid))).ok().map(|group| group.as_raw())
}

fn is_own_child(pid: i32) -> bool {
    status(pid, "PPid:") == Some(std::process::id() as i32)
}

/// Signals the native members of a real group, and returns their ids.
pub fn signal_group(natives: &[Tracee], group: i32, signal: i32) -> Vec<i32> {
    signal_each(natives, signal, |pid| group_of(pid) == Some(group))
}

fn signal_each(natives: &[Tracee], signal: i32, is_included: impl Fn(i32) -> bool) -> Vec<i32> {
    let is_process = |pid| status(pid, "Tgid:") == Some(pid);
    let targets = natives.iter().filter(|it| is_included(it.pid()) && is_process(it.pid()));
    targets.inspect(|it| it.send_to_process(signal)).map(|it| it.pid()).collect()
}

#[derive(Default)]
pub struct Relay {
    pub held: Vec<Held>,
}

impl Relay {
    /// Takes over a call that one of `natives` is starting, if it sends a signal that the kernel
    /// must not deliver. Says whether it has.
    pub(super) fn takes(
        &mut self,
        caller: Tracee,
        (number, arguments): (c_long, [u64; 6]),
        natives: &[Tracee],
    ) -> bool {
        let Some((target, signal)) = aim_of(caller, number, arguments) else { return false };
        let sender = status(caller.pid(), "Tgid:").unwrap_or(caller.pid());
        let is_steered = |pid| natives.iter().all(|it| it.pid() != pid) && is_own_child(pid);
        let target = if target == 0 { group_of(sender).map_or(0, |group| -group) } else { target };
        let group = target.saturating_neg();
        let recipient = match target {
            -1 => Recipient::All,
            1.. if is_weaverd(target) => Recipient::Parent,
            1.. if target > LAST_REAL_ID || is_steered(target) => Recipient::Process(target),
            ..=0 if group > LAST_REAL_ID => Recipient::Group(group),
            ..=0 if is_weaverd(target) || is_steered(group) => Recipient::OwnGroup,
            _ => return false,
        };
        if signal == 0 {
            return true;
        }
        let mut ancestors = std::iter::successors(Some(sender), |pid| status(*pid, "PPid:"));
        let ancestor = ancestors.find(|pid| is_own_child(*pid)).unwrap_or(sender);
        self.held.push(Held { sender, ancestor, recipient, signal });
        match recipient {
            Recipient::All => _ = signal_each(natives, signal, |pid| pid != sender),
            Recipient::OwnGroup => _ = signal_group(natives, group, signal),
            _ => {}
        }
        true
    }
}
