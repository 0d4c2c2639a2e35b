//! Timers that no thread waits on directly: `timerfd`s and the alarm.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    Alarm,
    Descriptor(i32),
    /// Stands for the earliest timer of the other processes. It must sort last.
    Elsewhere,
}

/// Times are virtual nanoseconds.
#[derive(Clone, Copy)]
pub struct Timer {
    pub deadline: u64,
    /// Zero for a timer that fires once.
    pub interval: u64,
}

#[derive(Clone, Default)]
pub struct Timers(BTreeMap<TimerId, Timer>);

impl Timers {
    pub fn get(&self, id: TimerId) -> Option<Timer> {
        self.0.get(&id).copied()
    }

    pub fn set(&mut self, id: TimerId, timer: Option<Timer>) {
        self.0.remove(&id);
        self.0.extend(timer.map(|timer| (id, timer)));
    }

    pub fn next(&self) -> Option<u64> {
        self.0.values().map(|timer| timer.deadline).min()
    }

    /// A timer that is due, and how many times it has expired.
    pub fn take_due(&mut self, now: u64) -> Option<(TimerId, u64)> {
        let (&id, &Timer { deadline, interval }) =
            self.0.iter().find(|(_, timer)| timer.deadline <= now)?;
        let count = 1 + (now - deadline).checked_div(interval).unwrap_or(0);
        self.set(
            id,
            (interval > 0)
                .then(|| Timer { deadline: deadline.saturating_add(count * interval), interval }),
        );
        Some((id, count))
    }
}
