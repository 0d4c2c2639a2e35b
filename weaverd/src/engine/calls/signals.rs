//! Calls that set up, send and wait for signals.

use libc::*;

use super::time::NANOS;
use super::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::model::signals::{Action, Pending};
use crate::schedule::ThreadId;
use crate::sys::abi::quick_calls::{SIGNAL_SET_BYTES, UNBLOCKABLE};

const SI_TKILL: i32 = -6;
/// The `SA_` flags that the kernel keeps.
const KNOWN_FLAGS: u64 = 0xdc00_0807;

impl Machine {
    pub(super) fn signal_call(&mut self, call: Call) -> Result<Done> {
        let (thread, [first, second, third, fourth, ..]) = (call.thread, call.arguments);
        let pid = self.process.shared.control().pid as i32;
        let is_own = first as i32 == pid;
        let set_bytes = match call.number {
            SYS_rt_sigaction | SYS_rt_sigtimedwait => fourth,
            SYS_rt_sigsuspend => second,
            SYS_rt_sigpending => second.max(SIGNAL_SET_BYTES),
            _ => SIGNAL_SET_BYTES,
        };
        match call.number {
            _ if set_bytes != SIGNAL_SET_BYTES => fails(EINVAL),
            // What a signal does depends on whether it is sent before this or after.
            SYS_rt_sigaction if self.take_step_first(call, None) => Ok(Done::Jumped),
            SYS_rt_sigaction => self.swap_action(first as i32, second, third),
            SYS_rt_sigreturn => self.return_from_handler(thread).map(|()| Done::Jumped),
            SYS_rt_sigpending => {
                let pending = self.state.world.signals.pending_set(thread);
                let blocked = pending & self.context(thread).signal_mask;
                self.process.write(first, &blocked.to_le_bytes()[..second as usize])?;
                Ok(Done::Returns(0))
            }
            SYS_pause | SYS_rt_sigsuspend => {
                if call.number == SYS_rt_sigsuspend {
                    self.replace_mask(thread, first)?;
                }
                Ok(self.block_and_retry(call, Wait::Signal(0), self.attempts(call, None, false), 0))
            }
            SYS_rt_sigtimedwait => self.wait_for_signal(call),
            SYS_tkill | SYS_tgkill | SYS_rt_tgsigqueueinfo
                if first as i32 <= 0 || call.number != SYS_tkill && second as i32 <= 0 =>
            {
                fails(EINVAL)
            }
            SYS_rt_sigqueueinfo if is_own && third == 0 => fails(EFAULT),
            SYS_rt_tgsigqueueinfo if is_own && fourth == 0 => fails(EFAULT),
            SYS_kill if self.state.world.local().any(|(id, _)| self.tid(id) == first) => {
                self.send(None, second, 0)
            }
            SYS_kill if is_own || first as i32 == 0 || first as i32 == -pid => {
                self.send(None, second, 0)
            }
            SYS_rt_sigqueueinfo if is_own => self.send(None, second, third),
            SYS_tkill if self.thread_with_tid(first).is_some() => self.send(Some(first), second, 0),
            SYS_tgkill if is_own => self.send(Some(second), third, 0),
            SYS_rt_tgsigqueueinfo if is_own => self.send(Some(second), third, fourth),
            _ => {
                let result = self.pass(call)?;
                self.after_kernel_change().map(|()| Done::Returns(result))
            }
        }
    }

    fn wait_for_signal(&mut self, call: Call) -> Result<Done> {
        let (thread, [set, info, timeout, ..]) = (call.thread, call.arguments);
        self.state.world.thread_mut(thread).awaited_signals = 0;
        let set = self.process.read_words::<1>(set)?[0] & !UNBLOCKABLE;
        let Ok(timeout) = self.read_timeout(timeout, NANOS)? else { return fails(EINVAL) };
        let Some(signal) = self.state.world.signals.take(thread, set) else {
            let state = self.attempts(call, timeout, false);
            let done = self.block_and_retry(call, Wait::Signal(set), state, -i64::from(EAGAIN));
            if matches!(done, Done::Suspended) {
                self.state.world.thread_mut(thread).awaited_signals = set;
            }
            return Ok(done);
        };
        if info != 0 {
            self.process.write(info, &signal.info)?;
        }
        Ok(Done::Returns(signal.number.into()))
    }

    fn swap_action(&mut self, number: i32, new: u64, old: u64) -> Result<Done> {
        let new: Option<Action> = (new != 0).then(|| self.process.read_words(new)).transpose()?;
        if !(1..=64).contains(&number) || new.is_some() && matches!(number, SIGKILL | SIGSTOP) {
            return fails(EINVAL);
        }
        let before = self.state.world.signals.action(number);
        if let Some([handler, flags, restorer, mask]) = new {
            let action = [handler, flags & KNOWN_FLAGS, restorer, mask & !UNBLOCKABLE];
            self.state.world.signals.set_action(number, action);
        }
        if old != 0 {
            self.process.write_words(old, &before)?;
        }
        Ok(Done::Returns(0))
    }

    /// Sends a signal to the subject or one of its threads, with the `siginfo_t` at `info` if any.
    fn send(&mut self, tid: Option<u64>, number: u64, info: u64) -> Result<Done> {
        let (thread, number) = (tid.and_then(|tid| self.thread_with_tid(tid)), number as i32);
        let mut given = [0; 128];
        if info != 0 {
            self.process.read(info, &mut given)?;
        }
        match number {
            _ if thread.is_none() && tid.is_some() => return fails(ESRCH),
            0 => {}
            1..=64 if info == 0 => {
                self.raise(number, thread, if tid.is_some() { SI_TKILL } else { SI_USER })
            }
            1..=64 => {
                given[..4].copy_from_slice(&number.to_le_bytes());
                self.state.world.signals.raise(Pending { number, thread, info: given });
            }
            _ => return fails(EINVAL),
        }
        Ok(Done::Returns(0))
    }

    /// Gives a thread the mask at `address` for as long as it waits.
    pub(super) fn replace_mask(&mut self, thread: ThreadId, address: u64) -> Result<()> {
        let [mask] = self.process.read_words(address)?;
        let before =
            std::mem::replace(&mut self.context_mut(thread).signal_mask, mask & !UNBLOCKABLE);
        self.state.world.thread_mut(thread).saved_mask.get_or_insert(before);
        Ok(())
    }

    pub(super) fn restore_mask(&mut self, thread: ThreadId) {
        if let Some(mask) = self.state.world.thread_mut(thread).saved_mask.take() {
            self.context_mut(thread).signal_mask = mask;
        }
    }
}
