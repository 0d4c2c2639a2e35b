//! One breakpoint: which hits it counts, and the thread that it holds.

use weaver::Place;

use super::code::Code;
use super::receiver::Object;
use super::stepper::Step;
use super::watch::{Probed, Watch};
use crate::engine::{Error, Machine, Result};
use crate::schedule::ThreadId;

/// The kernel keeps this many bytes of a thread's name.
const NAME_LENGTH: usize = 15;

/// Whose hits count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Whose {
    /// The thread that made the breakpoint could never resume itself.
    AnyBut(ThreadId),
    Thread(ThreadId),
    Named(String),
}

/// A thread at a stop.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub thread: ThreadId,
    pub place: Place,
    /// How many inlined calls deep the place is.
    pub inlining: usize,
}

/// How far a breakpoint is through its one use.
#[derive(Clone, Debug)]
pub(super) enum Phase {
    Armed,
    Holding(Held),
    Stepping(ThreadId, Step),
    Spent,
}

/// What becomes of a thread that is due to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Hold,
    /// Its role gives way to this one.
    Release(usize),
}

/// A function in the subject that decides whether hits are stops.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handler {
    pub function: u64,
    pub argument: u64,
}

/// A thread that has left a probe to run a handler, and will come back to it.
pub(super) struct Detour {
    pub breakpoint: u32,
    pub hit: Held,
    /// The instruction and stack pointers at the probe.
    pub probe: (u64, u64),
    pub is_confirmed: bool,
    /// The other breakpoints that are due to stop it there.
    pub others: Vec<(u32, Held)>,
}

pub(super) struct Breakpoint {
    /// What messages call it.
    pub name: String,
    /// A checkpoint has none: the code reports its hits.
    pub watch: Option<Watch>,
    pub whose: Whose,
    pub object: Option<Object>,
    pub is_enabled: bool,
    pub nth: u64,
    pub hits: u64,
    pub phase: Phase,
    pub effect: Effect,
    pub handler: Option<Handler>,
}

impl Breakpoint {
    pub fn new(name: String, watch: Option<Watch>, creator: ThreadId) -> Breakpoint {
        Breakpoint {
            name,
            watch,
            whose: Whose::AnyBut(creator),
            object: None,
            is_enabled: true,
            nth: 1,
            hits: 0,
            phase: Phase::Armed,
            effect: Effect::Hold,
            handler: None,
        }
    }

    /// Follows a thread past a probe. Returns the stop, if one is due.
    pub fn observe(&mut self, at: &Probed, code: &mut Code) -> Result<Option<Held>> {
        let applies = self.applies_to(at.machine, at.thread);
        let Some(watch) = &mut self.watch else { return Ok(None) };
        if applies {
            watch.check(at)?;
        }
        // Even a hit that cannot count says which regions the thread is in.
        let events = watch.observe(at, code);
        let mut hit = None;
        for event in events.iter().filter(|event| applies && watch.is_stop(event)) {
            match (self.object, event.receiver) {
                (Some(object), Some(receiver)) if !receiver.is(object) => {}
                (Some(_), None) => {
                    return Err(Error::Directed(format!(
                        "{} is for one object, but the debug info does not say where `self` is at \
                         {}. Build with `opt-level = 0`, or leave out `on`",
                        self.name,
                        watch.place(event)
                    )));
                }
                _ => hit = hit.or(Some(event)),
            }
        }
        let held = hit.map(|event| Held {
            thread: at.thread,
            place: watch.place(event),
            inlining: code.catalog().inlining(watch.site(event).function),
        });
        Ok(held.filter(|_| self.count()))
    }

    pub fn applies_to(&self, machine: &Machine, thread: ThreadId) -> bool {
        let is_chosen = match &self.whose {
            Whose::AnyBut(creator) => thread != *creator,
            Whose::Thread(chosen) => thread == *chosen,
            Whose::Named(name) => machine.name(thread).is_some_and(|actual| {
                actual.as_bytes() == &name.as_bytes()[..name.len().min(NAME_LENGTH)]
            }),
        };
        is_chosen && self.is_enabled && matches!(self.phase, Phase::Armed)
    }

    /// Counts a hit, and says whether a stop is due.
    pub fn count(&mut self) -> bool {
        self.hits += 1;
        self.hits >= self.nth
    }

    pub fn held(&self) -> Option<&Held> {
        match &self.phase {
            Phase::Holding(held) => Some(held),
            _ => None,
        }
    }

    pub fn holds(&self, thread: ThreadId) -> Option<&Held> {
        self.held().filter(|held| held.thread == thread)
    }

    /// How far short of its stop it is, for a message that says that it was not reached.
    pub fn shortfall(&self) -> String {
        match &self.watch {
            _ if !self.is_enabled => ", which is disabled".into(),
            Some(watch) if matches!(self.phase, Phase::Armed) => {
                shortfall(self.hits, self.nth) + &watch.sites.caveat()
            }
            _ => shortfall(self.hits, self.nth),
        }
    }
}

/// What follows "did not come to a position", given its hits and how many were wanted.
pub(super) fn shortfall(hits: u64, wanted: u64) -> String {
    match wanted {
        1 => String::new(),
        _ => format!(" often enough: it had {hits} of the {wanted} hits asked for"),
    }
}
