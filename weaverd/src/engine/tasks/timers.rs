//! Lets the timers of async code fire early, within the budget for stalls.

use std::time::Duration;

use humantime::format_duration;

use crate::engine::machine::Phase;
use crate::engine::run::Flow;
use crate::engine::{Machine, Result};
use crate::process::Loaded;
use crate::schedule::{Choice, ChoiceKind, Gap, Remark, ThreadId};
use crate::sys::abi::quick_calls::{MONOTONIC_START, SECOND};

const LONGEST_PATH: u64 = 4096;

impl Machine {
    /// Notes the deadline of a new `Sleep`. Stalling here makes an earlier timeout land on it, or
    /// makes this one land on the first `.await` that it guards.
    pub(super) fn timer_is_set(&mut self, id: ThreadId, module: &Loaded) -> Flow {
        let registers = self.registers(id);
        let (seconds, nanos) = (registers.rsi, u64::from(registers.rdx as u32));
        let deadline = seconds.checked_mul(SECOND).and_then(|whole| whole.checked_add(nanos));
        let Some(deadline) = deadline.and_then(|deadline| deadline.checked_sub(MONOTONIC_START))
        else {
            return Ok(None);
        };
        // `#[track_caller]` adds an argument, in the versions that have it.
        let location = Some(registers.r8).filter(|location| module.is_constant(*location));
        let site = location.unwrap_or(self.context(id).pace.callers.into());
        let now = self.task_time();
        self.state.hooked.tasks.timers.set(site, now, deadline);
        let stalls = if self.varies_tasks() && !self.state.hooked.mutes_tickers {
            self.useful_stalls()
        } else {
            Vec::new()
        };
        if !stalls.is_empty() {
            let choice = self.choose(id, ChoiceKind::Poll, 1 + stalls.len() as u32);
            if let Some(index) = choice.alternative.checked_sub(1) {
                self.stall(choice, stalls[index as usize], "is held up for")?;
            }
        }
        Ok(None)
    }

    pub(super) fn paused_time_jumps(&mut self, id: ThreadId) {
        let registers = self.registers(id);
        let jump =
            registers.rsi.saturating_mul(SECOND).saturating_add((registers.rdx as u32).into());
        let timers = &mut self.state.hooked.tasks.timers;
        (timers.paused, timers.skipped) = (true, timers.skipped.saturating_add(jump));
    }

    /// The time as tasks see it, which is ahead of the virtual clock once paused time has jumped.
    pub(super) fn task_time(&self) -> u64 {
        self.now().saturating_add(self.tasks().timers.skipped)
    }

    /// The stalls that may make some timer fire.
    pub(super) fn useful_stalls(&mut self) -> Vec<u64> {
        let budget = self.rules.stall.saturating_sub(self.stalled()).as_nanos() as u64;
        let is_blind = self.state.loaded[0].image.executors().has_unseen_timers;
        self.state.hooked.tasks.timers.repeats |= is_blind;
        self.tasks().timers.stalls(self.now(), budget)
    }

    pub(super) fn stall(&mut self, choice: Choice, nanos: u64, event: &str) -> Result<()> {
        let time = format_duration(Duration::from_millis(nanos.div_ceil(1_000_000)));
        self.remark(choice, format!("{event} {time}"), Remark::STALL);
        let hooked = &mut self.state.hooked;
        hooked.tasks.holds.awaits_workers_timers |= hooked.workers.contains(&choice.thread);
        self.state.world.stalled += nanos;
        self.advance_clock(self.now() + nanos)
    }

    /// A gap for each timeout that did not fire, and that no allowed stall could make fire.
    pub(super) fn timers_out_of_reach(&self) -> impl Iterator<Item = Gap> {
        let timers =
            self.tasks().timers.out_of_reach(self.now(), self.rules.stall.as_nanos() as u64);
        timers.filter(|_| self.state.phase == Phase::Searching).map(|(location, nanos)| {
            let time = format_duration(Duration::from_nanos(nanos));
            let place = self.location(location).map(|place| format!(" at {place}"));
            let place = place.unwrap_or_default();
            format!("the timeout of {time}{place} never fired early, as --stall is shorter").into()
        })
    }

    /// The file and line of a `core::panic::Location`.
    fn location(&self, address: u64) -> Option<String> {
        let [path, len, line] = self.process.read_words(address).ok()?;
        let path = self.process.read_bytes(path, len.min(LONGEST_PATH)).ok()?;
        let path = std::str::from_utf8(&path).ok()?.trim_end_matches('\0');
        path.ends_with(".rs").then(|| format!("{path}:{}", line as u32))
    }
}
