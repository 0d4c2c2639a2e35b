//! Sleeps and timers, on the virtual clock.

use libc::*;

use super::{Call, Done, fails};
use crate::engine::{Machine, Result, Wait};
use crate::model::descriptors::Kind;
use crate::model::timers::{Timer, TimerId};
use crate::sys::abi::layout::SCRATCH;
use crate::sys::abi::quick_calls::{MONOTONIC_START, SECOND, clock_start, is_clock, is_valid_time};

/// Nanoseconds in the fraction of a `timespec` and of a `timeval`.
pub(super) const NANOS: u64 = 1;
pub(super) const MICROS: u64 = 1_000;
/// A century. Waits that are longer never time out.
const FOREVER: u64 = 100 * 365 * 86_400 * SECOND;

fn join([seconds, fraction]: [u64; 2], unit: u64) -> u64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction.saturating_mul(unit))
}

/// A time that is negative, or whose fraction is a second or more.
pub(super) struct InvalidTime;

fn checked([seconds, fraction]: [u64; 2], unit: u64) -> Result<u64, InvalidTime> {
    let is_valid = is_valid_time([seconds, fraction.saturating_mul(unit)]);
    is_valid.then(|| join([seconds, fraction], unit)).ok_or(InvalidTime)
}

pub(super) fn split(nanos: u64, unit: u64) -> [u64; 2] {
    [nanos / SECOND, nanos % SECOND / unit]
}

impl Machine {
    pub(super) fn read_duration(&self, address: u64, unit: u64) -> Result<Option<u64>> {
        (address != 0).then(|| Ok(join(self.process.read_words(address)?, unit))).transpose()
    }

    /// The timeout at `address`, if that is not null, unless the kernel would call it invalid.
    pub(super) fn read_timeout(
        &self,
        address: u64,
        unit: u64,
    ) -> Result<Result<Option<u64>, InvalidTime>> {
        let words = (address != 0).then(|| self.process.read_words(address)).transpose()?;
        Ok(words.map(|words| checked(words, unit)).transpose())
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
        let which = first as i32;
        match call.number {
            SYS_nanosleep => self.sleep(call, first, None, second),
            SYS_clock_nanosleep => match which {
                _ if !is_clock(which) => fails(EINVAL),
                CLOCK_THREAD_CPUTIME_ID..=CLOCK_MONOTONIC_COARSE => fails(EOPNOTSUPP),
                _ if second as i32 & TIMER_ABSTIME == 0 => self.sleep(call, third, None, fourth),
                _ => self.sleep(call, third, Some(which), 0),
            },
            SYS_alarm => {
                let [_, left] = self.setting(TimerId::Alarm);
                self.set_timer(TimerId::Alarm, [0, u64::from(first as u32) * SECOND], false)?;
                let seconds = ((left + SECOND / 2) / SECOND).max((left > 0).into());
                Ok(Done::Returns(seconds as i64))
            }
            SYS_getrusage | SYS_times => self.usage(call),
            SYS_getitimer | SYS_setitimer => self.interval_timer(call),
            SYS_timerfd_create => {
                let is_known = matches!(
                    which,
                    CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME..=CLOCK_BOOTTIME_ALARM
                );
                if !is_known || second as i32 & !(TFD_CLOEXEC | TFD_NONBLOCK) != 0 {
                    return fails(EINVAL);
                }
                let descriptor = self.process.syscall(SYS_eventfd2, &[0, second])?;
                let id = self.state.world.timers.create(which);
                self.note_opened(descriptor, Kind::Timer(id));
                Ok(Done::Returns(descriptor))
            }
            _ => self.descriptor_timer(call),
        }
    }

    fn sleep(
        &mut self,
        call: Call,
        time: u64,
        clock: Option<i32>,
        remaining_at: u64,
    ) -> Result<Done> {
        let Ok(time) = checked(self.process.read_words(time)?, NANOS) else { return fails(EINVAL) };
        let (deadline, now) = (self.to_deadline(time, clock), self.now());
        self.state.world.block(call.thread, Wait::Sleep, deadline);
        let thread = self.state.world.thread_mut(call.thread);
        thread.remaining_at = remaining_at;
        thread.sleep_length = deadline.map_or(u64::MAX, |deadline| deadline.saturating_sub(now));
        self.context_mut(call.thread).registers.rax = 0;
        Ok(Done::Suspended)
    }

    /// `getrusage` and `times`, in which all the virtual time that threads ran for is user time.
    fn usage(&mut self, call: Call) -> Result<Done> {
        const TICK: u64 = SECOND / 100;
        /// Long enough that a loop which waits for the next tick gets there.
        const CALL_NANOS: u64 = 10_000;
        let control = self.process.shared.control_mut();
        (control.clock, control.clock_reads) =
            (control.clock + CALL_NANOS, control.clock_reads + 1);
        self.recorder.trace.unseen.insert(crate::schedule::Unseen::Clock);
        let ([first, second, ..], used) = (call.arguments, self.now() - self.state.world.idle);
        if call.number == SYS_times {
            if first != 0 {
                self.process.write_words(first, &[used / TICK, 0, 0, 0])?;
            }
            return Ok(Done::Returns(((MONOTONIC_START + self.now()) / TICK) as i64));
        }
        let result = self.pass(call)?;
        if result == 0 && first as i32 != RUSAGE_CHILDREN {
            self.write_setting(second, [used, 0], MICROS)?;
        }
        Ok(Done::Returns(result))
    }

    fn interval_timer(&mut self, call: Call) -> Result<Done> {
        let [which, second, third, ..] = call.arguments;
        let sets = call.number == SYS_setitimer;
        let new = if sets && second != 0 { self.read_setting(second, MICROS)? } else { Ok([0; 2]) };
        let Ok([interval, time]) = new else { return fails(EINVAL) };
        let old = match which as i32 {
            ITIMER_REAL => self.setting(TimerId::Alarm),
            ITIMER_VIRTUAL | ITIMER_PROF if time == 0 => [0; 2],
            ITIMER_VIRTUAL | ITIMER_PROF => {
                return Err(self.unsupported(call.thread, "a CPU-time timer (setitimer)".into()));
            }
            _ => return fails(EINVAL),
        };
        if sets && which as i32 == ITIMER_REAL {
            self.set_timer(TimerId::Alarm, [if time == 0 { 0 } else { interval }, time], false)?;
        }
        if !sets || third != 0 {
            self.write_setting(if sets { third } else { second }, old, MICROS)?;
        }
        Ok(Done::Returns(0))
    }

    fn descriptor_timer(&mut self, call: Call) -> Result<Done> {
        const KNOWN_FLAGS: i32 = TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET;
        let [descriptor, second, third, fourth, ..] = call.arguments;
        let sets = call.number == SYS_timerfd_settime;
        let new = match sets.then(|| self.read_setting(third, NANOS)).transpose()? {
            Some(Ok(new)) if second as i32 & !KNOWN_FLAGS == 0 => Some(new),
            Some(_) => return fails(EINVAL),
            None => None,
        };
        let timer = match self.state.world.descriptors.kind(descriptor) {
            Some(Kind::Timer(id)) => TimerId::Descriptor(id),
            Some(_) => return fails(EINVAL),
            None => return fails(EBADF),
        };
        let old = self.setting(timer);
        if let Some(new) = new {
            // Setting a timer forgets its unread expirations.
            self.process.attempt(SYS_read, &[descriptor, SCRATCH, 8])?;
            self.set_timer(timer, new, second as i32 & TFD_TIMER_ABSTIME != 0)?;
        }
        if !sets || fourth != 0 {
            self.write_setting(if sets { fourth } else { second }, old, NANOS)?;
        }
        // A time that has passed expires before the next call.
        self.catch_up().map(|()| Done::Returns(0))
    }

    /// A timer's interval, and the time until it fires.
    pub(super) fn setting(&self, id: TimerId) -> [u64; 2] {
        let timer = self.state.world.timers.get(id);
        [timer.interval, timer.deadline.map_or(0, |deadline| deadline.saturating_sub(self.now()))]
    }

    pub(super) fn read_setting(
        &self,
        address: u64,
        unit: u64,
    ) -> Result<Result<[u64; 2], InvalidTime>> {
        let [a, b, c, d] = self.process.read_words(address)?;
        Ok(checked([a, b], unit).and_then(|interval| Ok([interval, checked([c, d], unit)?])))
    }

    pub(super) fn write_setting(
        &mut self,
        address: u64,
        setting: [u64; 2],
        unit: u64,
    ) -> Result<()> {
        self.process.write_words(address, setting.map(|time| split(time, unit)).as_flattened())
    }

    pub(super) fn set_timer(
        &mut self,
        id: TimerId,
        [interval, time]: [u64; 2],
        absolute: bool,
    ) -> Result<()> {
        let clock = self.state.world.timers.get(id).clock;
        let deadline = self.to_deadline(time, absolute.then_some(clock)).filter(|_| time != 0);
        self.state.world.timers.set(id, Some(Timer { deadline, interval, clock }));
        // The program may spin until it fires, and time passes only in translated loops.
        if deadline.is_some() && !matches!(id, TimerId::Descriptor(_)) {
            self.start_translating()
        } else {
            Ok(())
        }
    }
}
