//! Timers that no thread waits on directly: `timerfd`s and the alarm.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    Alarm,
    /// A `timerfd`, by the id that every descriptor of it carries.
    Descriptor(i32),
    /// A timer of `timer_create`, by its id.
    Signal(i32),
    /// Stands for the earliest timer of the other processes. It must sort last.
    Elsewhere,
}

/// Times are virtual nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Timer {
    /// `None` while it is disarmed.
    pub deadline: Option<u64>,
    /// Zero for a timer that fires once.
    pub interval: u64,
    /// The clock that its absolute times are on.
    pub clock: i32,
}

#[derive(Clone, Default)]
pub struct Timers {
    all: BTreeMap<TimerId, Timer>,
    created: i32,
}

impl Timers {
    /// Makes a `timerfd` on `clock`, and returns its id.
    pub fn create(&mut self, clock: i32) -> i32 {
        // Negative, so that no id is mistaken for a descriptor.
        self.created -= 1;
        self.all.insert(TimerId::Descriptor(self.created), Timer { clock, ..Timer::default() });
        self.created
    }

    /// What a fork starts with: each `timerfd`, which the parent goes on feeding.
    pub fn inherited(&self) -> Timers {
        let kept = self.all.iter().filter(|(id, _)| matches!(id, TimerId::Descriptor(_)));
        let all = kept.map(|(id, timer)| (*id, Timer { deadline: None, ..*timer })).collect();
        Timers { all, created: self.created }
    }

    pub fn get(&self, id: TimerId) -> Timer {
        self.all.get(&id).copied().unwrap_or_default()
    }

    pub fn set(&mut self, id: TimerId, timer: Option<Timer>) {
        self.all.remove(&id);
        self.all.extend(timer.map(|timer| (id, timer)));
    }

    /// Drops each `timerfd` whose last descriptor has been closed.
    pub fn retain_open(&mut self, is_open: impl Fn(i32) -> bool) {
        self.all.retain(|id, _| !matches!(id, TimerId::Descriptor(id) if !is_open(*id)));
    }

    pub fn next(&self) -> Option<u64> {
        self.all.values().filter_map(|timer| timer.deadline).min()
    }

    /// A timer that is due, and how many times it has expired.
    pub fn take_due(&mut self, now: u64) -> Option<(TimerId, u64)> {
        self.all.iter_mut().find_map(|(id, timer)| {
            let deadline = timer.deadline.take_if(|deadline| *deadline <= now)?;
            let count = 1 + (now - deadline).checked_div(timer.interval).unwrap_or(0);
            timer.deadline =
                (timer.interval > 0).then(|| deadline.saturating_add(count * timer.interval));
            Some((*id, count))
        })
    }
}
