//! The timers of `timer_create`, with which programs such as `timeout` limit their children.

use libc::*;

use super::sending::info;
use crate::engine::calls::time::NANOS;
use crate::engine::calls::{Call, Done, fails};
use crate::engine::{Machine, Result};
use crate::model::processes::SignalTimer;
use crate::model::signals::Pending;
use crate::model::timers::{Timer, TimerId};

impl Machine {
    pub(super) fn create_timer(&mut self, call: Call) -> Result<Done> {
        let [clock, event, id_at, ..] = call.arguments;
        match clock as i32 {
            CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME | CLOCK_TAI => {}
            ..0 | CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => {
                return self.release_or_refuse(call, "a CPU-time timer");
            }
            CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM => {
                return self.release_or_refuse(call, "a timer that wakes the system");
            }
            CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => {
                return fails(EOPNOTSUPP);
            }
            _ => return fails(EINVAL),
        }
        let owner = self.current();
        let id =
            self.state.world.processes.timers.iter().filter(|it| it.owner == owner).count() as i32;
        let [value, notice, tid] = match event {
            0 => [id as u64, SIGALRM as u64, 0],
            _ => self.process.read_words(event)?,
        };
        let (signal, thread) =
            match ((notice >> 32) as i32, notice as i32, self.thread_with_tid(tid)) {
                (SIGEV_NONE, ..) => (None, None),
                (SIGEV_SIGNAL | SIGEV_THREAD, signal @ 1..=64, _) => (Some(signal), None),
                (SIGEV_THREAD_ID, signal @ 1..=64, thread @ Some(_)) => (Some(signal), thread),
                _ => return fails(EINVAL),
            };
        self.process.write(id_at, &id.to_le_bytes())?;
        let world = &mut self.state.world;
        world.processes.timers.push(SignalTimer {
            owner,
            id,
            exists: true,
            signal,
            thread,
            value,
            overruns: 0,
        });
        world
            .timers
            .set(TimerId::Signal(id), Some(Timer { clock: clock as i32, ..Timer::default() }));
        Ok(Done::Returns(0))
    }

    fn signal_timer(&mut self, id: i32) -> Option<&mut SignalTimer> {
        let owner = self.current();
        self.state
            .world
            .processes
            .timers
            .iter_mut()
            .find(|it| it.exists && (it.owner, it.id) == (owner, id))
    }

    /// The calls on a timer that exists.
    pub(super) fn timer_call(&mut self, call: Call) -> Result<Done> {
        let [id, second, third, fourth, ..] = call.arguments;
        let key = TimerId::Signal(id as i32);
        let Some(timer) = self.signal_timer(id as i32) else { return fails(EINVAL) };
        match call.number {
            SYS_timer_getoverrun => return Ok(Done::Returns(timer.overruns.into())),
            SYS_timer_delete => {
                timer.exists = false;
                self.state.world.timers.set(key, None);
            }
            SYS_timer_gettime => self.write_setting(second, self.setting(key), NANOS)?,
            _ => {
                let Ok(new) = self.read_setting(third, NANOS)? else { return fails(EINVAL) };
                if fourth != 0 {
                    self.write_setting(fourth, self.setting(key), NANOS)?;
                }
                self.set_timer(key, new, second as i32 & TIMER_ABSTIME != 0)?;
            }
        }
        Ok(Done::Returns(0))
    }

    /// Sends a timer's signal, unless the last one is still pending.
    pub(in crate::engine) fn fire_signal_timer(&mut self, id: i32, expirations: u64) {
        let Some(SignalTimer { signal: Some(number), thread, value, overruns, .. }) =
            self.signal_timer(id).cloned()
        else {
            return;
        };
        let signals = &mut self.state.world.signals;
        let is_own = |it: &Pending| {
            it.info[8..12] == SI_TIMER.to_le_bytes() && it.info[16..20] == id.to_le_bytes()
        };
        let earlier = signals.first_where(is_own).map(|index| signals.take_at(index));
        let missed = earlier.map_or(0, |_| overruns as u64 + 1) + expirations - 1;
        let overruns = i32::try_from(missed).unwrap_or(i32::MAX);
        let mut info = info(number, SI_TIMER, id);
        info[20..24].copy_from_slice(&overruns.to_le_bytes());
        info[24..32].copy_from_slice(&value.to_le_bytes());
        signals.raise(Pending { number, thread, info });
        self.signal_timer(id).into_iter().for_each(|timer| timer.overruns = overruns);
    }

    /// `execve` deletes them all.
    pub(super) fn delete_signal_timers(&mut self) {
        let (owner, world) = (self.current(), &mut self.state.world);
        for timer in world.processes.timers.extract_if(.., |timer| timer.owner == owner) {
            world.timers.set(TimerId::Signal(timer.id), None);
        }
    }
}
