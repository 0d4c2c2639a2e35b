//! Sleeps and timers, on the virtual clock.

use libc::*;

use super::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::model::descriptors::{Descriptor, Kind};
use crate::model::timers::{Timer, TimerId};
use crate::sys::abi::quick_calls::{SECOND, clock_start};

/// Nanoseconds in the fraction of a `timespec` and of a `timeval`.
pub(super) const NANOS: u64 = 1;
pub(super) const MICROS: u64 = 1_000;
/// A century. Waits that are longer never time out.
const FOREVER: u64 = 100 * 365 * 86_400 * SECOND;

fn join([seconds, fraction]: [u64; 2], unit: u64) -> u64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction.saturating_mul(unit))
}

pub(super) fn split(nanos: u64, unit: u64) -> [u64; 2] {
    [nanos / SECOND, nanos % SECOND / unit]
}

impl Machine {
    pub(super) fn read_duration(&self, address: u64, unit: u64) -> Result<Option<u64>> {
        (address != 0).then(|| Ok(join(self.process.read_words(address)?, unit))).transpose()
    }

    /// When a time is: relative, or else absolute on `clock`.
    pub(super) fn to_deadline(&self, time: u64, clock: Option<i32>) -> Option<u64> {
        let deadline = clock.map_or(self.now().saturating_add(time), |clock| {
            time.saturating_sub(clock_start(clock))
        });
        (deadline < FOREVER).then_some(deadline)
    }

    pub(super) fn read_deadline(&self, address: u64, clock: Option<i32>) -> Result<Option<u64>> {
        Ok(self.read_duration(address, NANOS)?.and_then(|time| self.to_deadline(time, clock)))
    }

    pub(super) fn time_call(&mut self, call: Call) -> Result<Done> {
        let [first, second, third, fourth, ..] = call.arguments;
        match call.number {
            SYS_nanosleep => self.sleep(call, first, None, second),
            SYS_clock_nanosleep if second as i32 & TIMER_ABSTIME == 0 => {
                self.sleep(call, third, None, fourth)
            }
            SYS_clock_nanosleep => self.sleep(call, third, Some(first as i32), 0),
            SYS_alarm => {
                let timers = &self.state.world.timers;
                let left = timers
                    .get(TimerId::Alarm)
                    .map_or(0, |old| old.deadline.saturating_sub(self.now()));
                self.set_timer(TimerId::Alarm, u64::from(first as u32) * SECOND, 0, None);
                Ok(Done::Returns(left.div_ceil(SECOND) as i64))
            }
            SYS_setitimer | SYS_getitimer if first as i32 != ITIMER_REAL => {
                Err(self.unsupported(call.thread, "a CPU-time timer (setitimer)".into()))
            }
            SYS_setitimer => self.swap_timer(TimerId::Alarm, [second, third], MICROS, None),
            SYS_getitimer => self.swap_timer(TimerId::Alarm, [0, second], MICROS, None),
            SYS_timerfd_create => {
                let descriptor = self.process.syscall(SYS_eventfd2, &[0, second])?;
                if descriptor >= 0 {
                    self.state
                        .world
                        .descriptors
                        .open
                        .insert(descriptor as i32, Descriptor::new(Kind::Timer(first as i32)));
                }
                Ok(Done::Returns(descriptor))
            }
            _ => {
                let Some(Kind::Timer(clock)) = self.state.world.descriptors.kind(first) else {
                    return fails(EINVAL);
                };
                let timer = TimerId::Descriptor(first as i32);
                if call.number == SYS_timerfd_gettime {
                    return self.swap_timer(timer, [0, second], NANOS, None);
                }
                // Setting a timer forgets its unread expirations.
                self.process.attempt(SYS_read, &[first, crate::sys::abi::layout::SCRATCH, 8])?;
                self.swap_timer(
                    timer,
                    [third, fourth],
                    NANOS,
                    (second as i32 & TFD_TIMER_ABSTIME != 0).then_some(clock),
                )
            }
        }
    }

    fn sleep(
        &mut self,
        call: Call,
        time: u64,
        clock: Option<i32>,
        remaining_at: u64,
    ) -> Result<Done> {
        let deadline = self.read_deadline(time, clock)?;
        self.state.world.block(call.thread, Wait::Sleep, deadline);
        self.state.world.thread_mut(call.thread).remaining_at = remaining_at;
        self.context_mut(call.thread).registers.rax = 0;
        Ok(Done::Suspended)
    }

    fn set_timer(&mut self, id: TimerId, time: u64, interval: u64, clock: Option<i32>) {
        let deadline = self.to_deadline(time, clock).filter(|_| time != 0);
        self.state.world.timers.set(id, deadline.map(|deadline| Timer { deadline, interval }));
    }

    /// Stores a timer's setting at `old` and replaces it with the one at `new`, where given.
    fn swap_timer(
        &mut self,
        id: TimerId,
        [new, old]: [u64; 2],
        unit: u64,
        clock: Option<i32>,
    ) -> Result<Done> {
        let timer = self.state.world.timers.get(id);
        if new != 0 {
            let [a, b, c, d] = self.process.read_words(new)?;
            self.set_timer(id, join([c, d], unit), join([a, b], unit), clock);
        }
        if old != 0 {
            let times = timer.map_or([0; 2], |timer| {
                [timer.interval, timer.deadline.saturating_sub(self.now())]
            });
            self.process.write_words(old, times.map(|time| split(time, unit)).as_flattened())?;
        }
        Ok(Done::Returns(0))
    }
}
