//! Follows threads in and out of the regions of some sites, and says when one is at a stop.

use std::rc::Rc;

use weaver::Place;

use super::code::Code;
use super::receiver::Receiver;
use super::sites::{Action, RegionId, Sites, regions};
use super::whereabouts::place;
use crate::address::Registers;
use crate::debuginfo::positions::{Extent, Site};
use crate::debuginfo::{Activation, Operand, Target};
use crate::engine::{Error, Machine, Result, Status, Wait};
use crate::schedule::ThreadId;

/// A point in a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Point {
    Start,
    End,
    Line(usize),
    Call(usize),
}

/// A thread's coming to a point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub site: usize,
    pub point: Point,
    /// The function's `self`, if it was asked for and can be known.
    pub receiver: Option<Receiver>,
}

/// A thread that is stopped before a probe.
pub(super) struct Probed<'a> {
    pub machine: &'a Machine,
    pub thread: ThreadId,
    pub registers: Registers,
    /// Whether it has just been unwound to here.
    pub is_landing: bool,
}

/// A region that a thread is in.
#[derive(Clone, Debug)]
struct Open {
    thread: ThreadId,
    region: RegionId,
    /// The stack pointer within it, which tells recursive calls apart.
    depth: u64,
    /// Taken at the entry, as optimised code soon forgets it.
    receiver: Option<Receiver>,
    /// The address of an async body's state.
    state: Option<u64>,
    /// After a tail call, the address and stack pointer with which that returns.
    returns_to: Option<(u64, u64)>,
}

/// Where threads are in some sites.
#[derive(Clone)]
pub(super) struct Watch {
    pub sites: Rc<Sites>,
    /// Outermost first.
    open: Vec<Open>,
    wants_receiver: bool,
}

impl Watch {
    /// A watch that no thread has entered yet.
    pub fn new(sites: Rc<Sites>) -> Watch {
        Watch { sites, open: Vec::new(), wants_receiver: false }
    }

    /// Starts over from the regions that are on the threads' stacks now.
    pub fn catch_up(&mut self, machine: &Machine, code: &Code, wants_receiver: bool) {
        (self.open, self.wants_receiver) = (Vec::new(), wants_receiver);
        // A thread that is talking to the driver is in the test, not in the code under test.
        let is_at_large = |thread: &ThreadId| {
            let is_idle = matches!(
                machine.status(*thread),
                Status::Exited | Status::Blocked(Wait::Driver | Wait::Race(_))
            );
            !is_idle && !machine.is_harness(*thread)
        };
        for thread in machine.threads().filter(is_at_large) {
            let registers = machine.registers(thread);
            let target = machine.target();
            let frames: Vec<Activation> = target.unwind(&registers).collect();
            for (index, frame) in frames.iter().enumerate().rev() {
                let callee = index.checked_sub(1).map(|inner| &frames[inner]);
                let depth = callee.and_then(|callee| callee.cfa).unwrap_or(registers.rsp);
                self.reopen(target, code, thread, frame, callee, depth);
            }
        }
    }

    fn reopen(
        &mut self,
        target: Target,
        code: &Code,
        thread: ThreadId,
        frame: &Activation,
        callee: Option<&Activation>,
        depth: u64,
    ) {
        let Some(address) = code.program.file_address(frame.site()) else { return };
        let called = || {
            let (file, address) = target.locate(callee?.site())?;
            Some(file.symbol_at(address)?.address)
        };
        for (id, region) in regions(&self.sites.sites).filter(|(_, it)| it.covers(address)) {
            let site = &self.sites.sites[id.site];
            if !id.call.is_none_or(|call| site.calls[call].admits(called())) {
                continue;
            }
            let is_body = id.call.is_none();
            let receiver =
                (is_body && self.wants_receiver).then(|| Receiver::of(target, code, site, frame));
            // An async body's one parameter points to its future.
            let state = region.state.and_then(|state| {
                Some(target.word(&target.first_parameter(frame)?)? + state.displacement())
            });
            let receiver = receiver.flatten();
            self.open.push(Open { thread, region: id, depth, receiver, state, returns_to: None });
        }
    }

    /// The points that a thread is at, in order. Starts and ends are given even if they are no stops.
    pub fn observe(&mut self, at: &Probed, code: &mut Code) -> Vec<Event> {
        let Registers { rip, rsp, .. } = at.registers;
        let mut events = Vec::new();
        for index in (0..self.open.len()).rev() {
            let open = &self.open[index];
            let is_unwound = match self.sites.region(open.region).extent {
                Extent::Frame => at.is_landing && open.depth < rsp,
                Extent::Part => at.is_landing && open.depth <= rsp,
            };
            if open.thread == at.thread && (is_unwound || open.returns_to == Some((rip, rsp))) {
                events.extend(self.close(index, is_unwound, at, code));
            }
        }
        let sites = self.sites.clone();
        for action in sites.actions_at(rip) {
            match *action {
                Action::Left(region) | Action::Return(region) => {
                    let index = self.innermost(at, region.0);
                    events.extend(index.and_then(|index| self.close(index, false, at, code)));
                }
                Action::Blur(_) => {}
                Action::Enter(region) => events.extend(self.enter(region, at, code)),
                Action::Line { site, line } => {
                    events.push(self.event(site, Point::Line(line), at, code))
                }
                Action::TailCall(region) => {
                    if let Some((index, caller)) = self.innermost(at, region).zip(at.read(rsp, 8)) {
                        self.open[index].returns_to = Some((caller, rsp + 8));
                        code.probe(caller);
                    }
                }
            }
        }
        events
    }

    /// Fails if the thread is where a stop may or may not be due.
    pub fn check(&self, at: &Probed) -> Result<()> {
        let blurred = |action: &Action| {
            let Action::Blur(id) = action else { return None };
            let site = &self.sites.sites[id.site];
            match id.call {
                Some(call) => Some(&site.calls[call].callee),
                None => Some(&site.family).filter(|_| site.at_start || site.at_end),
            }
        };
        let mut actions = self.sites.actions_at(at.registers.rip).iter();
        let Some(function) = actions.find_map(blurred) else { return Ok(()) };
        Err(Error::Directed(format!(
            "cannot stop at {}: the optimiser inlined `{function}` and unrolled a loop in it or \
             around it, so nothing shows where one call ends and the next begins. Mark it \
             `#[inline(never)]`, or build with `opt-level = 0`",
            self.sites.name
        )))
    }

    /// The entry for a region in the thread's current frame, rather than in a caller's.
    fn innermost(&self, at: &Probed, region: RegionId) -> Option<usize> {
        let is_it = |open: &Open| open.thread == at.thread && open.region == region;
        self.open
            .iter()
            .rposition(is_it)
            .filter(|index| self.open[*index].depth <= at.registers.rsp)
    }

    fn enter(&mut self, id: RegionId, at: &Probed, code: &Code) -> Option<Event> {
        let sites = self.sites.clone();
        let (site, region) = (&sites.sites[id.site], sites.region(id));
        // A loop may begin at a region's first instruction.
        if self.innermost(at, id).is_some_and(|index| self.open[index].returns_to.is_none()) {
            return None;
        }
        let called = || code.program.file_address(at.pointer(region.pointer?)?);
        if !id.call.is_none_or(|call| site.calls[call].admits(called())) {
            return None;
        }
        let state = region.state.and_then(|state| state.address(&at.registers));
        let event = self.event(id.site, id.call.map_or(Point::Start, Point::Call), at, code);
        let (thread, depth, receiver) = (at.thread, at.registers.rsp, event.receiver);
        self.open.push(Open { thread, region: id, depth, receiver, state, returns_to: None });
        let is_event = match id.call {
            Some(call) => !site.calls[call].after,
            None => state.is_none_or(|state| at.read(state, 1) == Some(0)),
        };
        is_event.then_some(event)
    }

    fn close(&mut self, index: usize, is_unwound: bool, at: &Probed, code: &Code) -> Option<Event> {
        let Open { region: RegionId { site, call }, receiver, state, .. } = self.open.remove(index);
        let (point, is_event) = match call {
            Some(call) => {
                (Point::Call(call), !is_unwound && self.sites.sites[site].calls[call].after)
            }
            None => {
                let is_suspended = state.is_some_and(|state| at.read(state, 1) > Some(2));
                (Point::End, is_unwound || !is_suspended)
            }
        };
        let receiver =
            receiver.or_else(|| self.receiver(site, at, code).filter(|_| call.is_some()));
        is_event.then_some(Event { site, point, receiver })
    }

    fn event(&self, site: usize, point: Point, at: &Probed, code: &Code) -> Event {
        Event { site, point, receiver: self.receiver(site, at, code) }
    }

    /// The `self` of a site's function, or of the one that a closure is written in.
    fn receiver(&self, index: usize, at: &Probed, code: &Code) -> Option<Receiver> {
        let sites = &self.sites.sites;
        let site = Some(&sites[index]).filter(|_| self.wants_receiver)?;
        let target = at.machine.target();
        let current = target
            .unwind(&at.registers)
            .next()
            .and_then(|frame| Receiver::of(target, code, site, &frame));
        current.or_else(|| {
            let is_around = |open: &&Open| {
                let is_own = open.region.site == index && open.depth == at.registers.rsp;
                let is_outer = site.is_closure && sites[open.region.site].family == site.family;
                open.thread == at.thread && (is_own || is_outer)
            };
            self.open.iter().rev().filter(is_around).find_map(|open| open.receiver)
        })
    }

    pub fn site(&self, event: &Event) -> &Site {
        &self.sites.sites[event.site]
    }

    pub fn is_stop(&self, event: &Event) -> bool {
        match event.point {
            Point::Start => self.site(event).at_start,
            Point::End => self.site(event).at_end,
            Point::Line(_) | Point::Call(_) => true,
        }
    }

    pub fn place(&self, event: &Event) -> Place {
        let site = self.site(event);
        let (location, detail) = match event.point {
            Point::Start => (site.body.location.as_ref(), Some("at its start".into())),
            Point::End => (site.last_line.as_ref(), Some("at its end".into())),
            Point::Line(line) => (Some(&site.lines[line].1), None),
            Point::Call(call) => {
                let call = &site.calls[call];
                let side = if call.after { "after" } else { "before" };
                (call.region.location.as_ref(), Some(format!("{side} {}", call.callee)))
            }
        };
        place(&site.family, location, detail)
    }
}

impl Probed<'_> {
    fn read(&self, address: u64, size: u64) -> Option<u64> {
        self.machine.target().read_number(address, size)
    }

    /// Where a call through a register or memory is about to go.
    pub fn pointer(&self, operand: Operand) -> Option<u64> {
        operand.read(self.machine.target(), &self.registers)
    }
}
