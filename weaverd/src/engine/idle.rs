//! What happens between grants: time passes, descriptors become ready, the outside is waited for.

use std::time::{Duration, Instant};

use super::machine::Machine;
use super::{Outcome, Result, Wait};
use crate::address::word_bytes;
use crate::model::World;
use crate::model::descriptors::{Descriptors, Kind};
use crate::model::timers::TimerId;
use crate::schedule::ThreadId;
use crate::sys::abi::layout::SCRATCH;

/// How long each real wait for the outside lasts.
const OUTSIDE_SLICE_MILLIS: u64 = 1;
/// How long loopback traffic that the kernel put off may take, before silence is a deadlock.
const NETWORK_GRACE: Duration = Duration::from_millis(250);

fn descriptor_of_timer(descriptors: &Descriptors, id: i32) -> Option<i32> {
    let mut numbers = descriptors.open.keys().copied();
    numbers.find(|number| descriptors.kind(*number as u64) == Some(Kind::Timer(id)))
}

impl Machine {
    /// The default policy's choice among the `allowed` threads. It lets time pass and waits for
    /// the outside as needed. `None` means that none of them will ever get anywhere.
    pub fn default_choice(
        &mut self,
        allowed: impl Fn(ThreadId) -> bool,
    ) -> Result<Option<ThreadId>> {
        loop {
            if self.state.world.is_livelocked(&allowed) && !self.awaits_outside() {
                return Ok(None);
            }
            self.update_readiness_among(Some(&allowed));
            if let Some(thread) = self.view().default_thread() {
                return Ok(Some(thread));
            }
            if self.idle(&allowed)?.is_some() {
                return Ok(None);
            }
        }
    }

    pub(super) fn update_readiness(&mut self) {
        self.update_readiness_among(None);
    }

    fn update_readiness_among(&mut self, allowed: Option<&dyn Fn(ThreadId) -> bool>) {
        let (now, outside) = (self.now(), self.awaits_outside());
        let most_stall = self.rules.stall.as_nanos() as u64;
        self.state.world.readiness(now, most_stall, outside, allowed, &mut self.readiness);
    }

    fn waits_on_descriptors(&self) -> bool {
        self.state
            .world
            .waiting()
            .any(|(_, wait)| matches!(wait, Wait::Descriptors(_) | Wait::Kernel))
    }

    /// Whether something that the subject does not control may yet wake it.
    pub(super) fn awaits_outside(&self) -> bool {
        self.process.children.any()
            || self.state.world.descriptors.reach_outside && self.waits_on_descriptors()
    }

    /// Moves the clock on to `time`.
    pub(super) fn advance_clock(&mut self, time: u64) -> Result<()> {
        self.state.world.idle += time.saturating_sub(self.now());
        self.process.shared.control_mut().clock = time;
        self.recorder.trace.unseen.insert(crate::schedule::Unseen::Timeouts);
        self.catch_up()
    }

    /// Acts on the time that has passed and the signals that have come.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let now = self.now();
        let World { timers, descriptors, .. } = &mut self.state.world;
        timers.retain_open(|id| descriptor_of_timer(descriptors, id).is_some());
        while let Some((timer, count)) = self.state.world.timers.take_due(now) {
            self.state.world.note_progress();
            match timer {
                TimerId::Alarm => self.raise(libc::SIGALRM, None, libc::SI_KERNEL),
                TimerId::Signal(id) => self.fire_signal_timer(id, count),
                TimerId::Elsewhere => self.fire_timers_elsewhere()?,
                TimerId::Descriptor(id) => {
                    let descriptors = &self.state.world.descriptors;
                    let descriptor = descriptor_of_timer(descriptors, id).unwrap_or(-1);
                    self.process.shared.write(SCRATCH, &count.to_le_bytes());
                    self.process.syscall(libc::SYS_write, &[descriptor as u64, SCRATCH, 8])?;
                    self.poll_waiters(0)?;
                }
            }
        }
        // A child may be seen to end during any call, this poll included.
        while self.process.children.take_news() {
            self.notice_native_ends()?;
            self.wake_for_children();
            self.poll_waiters(0)?;
        }
        self.state.world.expire(now);
        self.route_signals()
    }

    /// Wakes the threads whose descriptors are ready, waiting up to `millis` for one.
    pub(super) fn poll_waiters(&mut self, millis: u64) -> Result<()> {
        self.among_pollers(|machine| machine.poll_local_waiters(millis))
    }

    fn poll_local_waiters(&mut self, millis: u64) -> Result<()> {
        let (mut waiters, mut awaited) = (Vec::new(), Vec::new());
        for (id, thread) in self.state.world.local() {
            if let Some(Wait::Descriptors(descriptors)) = thread.wait() {
                waiters.extend(descriptors.iter().map(|_| id));
                awaited.extend_from_slice(descriptors);
            }
        }
        if awaited.is_empty() && millis == 0 {
            return Ok(());
        }
        for (id, is_ready) in waiters.into_iter().zip(self.poll(&awaited, millis)?) {
            if is_ready && self.state.world.thread(id).wait().is_some() {
                self.wake(id, self.running());
            }
        }
        Ok(())
    }

    /// Whether each descriptor has one of its events, waiting up to `millis` for any to.
    pub(super) fn poll(&mut self, awaited: &[(i32, i16)], millis: u64) -> Result<Vec<bool>> {
        let entry = |(descriptor, events): &(i32, i16)| {
            u64::from(*descriptor as u32) | u64::from(*events as u16) << 32
        };
        let entries: Vec<u64> = awaited.iter().map(entry).collect();
        self.process.shared.write(SCRATCH, &word_bytes(&entries));
        self.process.syscall(libc::SYS_poll, &[SCRATCH, entries.len() as u64, millis])?;
        // A descriptor that was closed under a waiter does not wake it.
        let is_ready =
            |entry: &[u8]| i16::from_le_bytes([entry[6], entry[7]]) & !libc::POLLNVAL != 0;
        Ok(self.process.shared.bytes(SCRATCH, 8 * entries.len()).chunks(8).map(is_ready).collect())
    }

    /// Lets every thread whose wait passes `test` look again.
    pub(super) fn wake_where(&mut self, test: impl Fn(&Wait) -> bool) {
        let waiters = self.state.world.those_waiting(test);
        waiters.into_iter().for_each(|id| self.wake(id, self.running()));
    }

    /// With no `allowed` thread ready, makes something happen or says how the execution ends.
    pub(super) fn idle(&mut self, allowed: &dyn Fn(ThreadId) -> bool) -> Result<Option<Outcome>> {
        if self.is_out_of_time() {
            return Ok(Some(Outcome::Abandoned));
        }
        let world = &self.state.world;
        let can_run = |machine: &Machine| {
            machine.state.world.live().any(|(id, t)| allowed(id) && t.wait().is_none())
        };
        if self.awaits_outside() {
            let waited = self.wait_outside();
            self.unless_timed_out(waited, ())?;
        } else if let Some(deadline) = world.next_deadline() {
            self.advance_clock(deadline)?;
        } else if !can_run(self) {
            if world.descriptors.use_network && self.waits_on_descriptors() {
                self.poll_waiters(NETWORK_GRACE.as_millis() as u64)?;
            }
            return Ok((!can_run(self)).then_some(Outcome::Deadlock));
        }
        self.state.world.release_stuck();
        Ok(None)
    }

    /// Waits a little for real. Virtual time keeps pace, or a timeout would outrun a child.
    fn wait_outside(&mut self) -> Result<()> {
        let start = Instant::now();
        self.poll_waiters(OUTSIDE_SLICE_MILLIS)?;
        self.process.children.settle()?;
        self.scratch.trim_child_output()?;

        self.wake_for_children();
        self.advance_clock(self.now() + start.elapsed().as_nanos() as u64)
    }

    /// Wakes the waiters that another process may have satisfied without a descriptor.
    fn wake_for_children(&mut self) {
        self.wake_where(|wait| *wait == Wait::Kernel);
        let shared = self.state.world.mappings.shared.clone();
        self.wake_where(|wait| matches!(wait, Wait::Futex { address, .. } if shared.iter().any(|range| range.contains(address))));
    }
}
