//! Follows threads in and out of the regions of some sites, and says when one is at a stop.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use weaver::Place;

use super::code::Code;
use super::receiver::Receiver;
use super::whereabouts::{place, with_target};
use crate::address::{FileAddress, Module, Registers};
use crate::debuginfo::positions::{Evaluated, Extent, Looper, Operand, Region, Site};
use crate::debuginfo::{Activation, Target};
use crate::engine::{Error, Machine, Result, Status, Wait};
use crate::search::ThreadId;

/// One region: a site's body, or one of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RegionId {
    site: usize,
    call: Option<usize>,
}

/// What a probe means. Several at one address apply in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    /// Nothing says whether this is a new call of the region.
    Blur(RegionId),
    /// Calls are left before the body around them.
    Left(std::cmp::Reverse<RegionId>),
    Enter(RegionId),
    Line {
        site: usize,
        line: usize,
    },
    TailCall(RegionId),
    Return(std::cmp::Reverse<RegionId>),
}

/// Some sites, indexed by run-time address.
pub(super) struct Sites {
    /// What messages call them.
    pub name: String,
    pub sites: Vec<Site>,
    actions: FxHashMap<u64, Vec<Action>>,
}

impl Sites {
    pub fn new(name: String, sites: Vec<Site>, program: &Module) -> Sites {
        let mut actions: FxHashMap<u64, Vec<Action>> = FxHashMap::default();
        let mut add = |address: &FileAddress, action| {
            actions.entry(program.runtime_address(*address)).or_default().push(action);
        };
        for (id, region) in regions(&sites) {
            region.entries.iter().for_each(|entry| add(entry, Action::Enter(id)));
            region.tail_calls.iter().for_each(|jump| add(jump, Action::TailCall(id)));
            for (round, looper) in &region.rounds {
                match looper {
                    Looper::Itself => {}
                    Looper::Caller => {
                        add(round, Action::Left(std::cmp::Reverse(id)));
                        add(round, Action::Enter(id));
                    }
                    Looper::Unknown => add(round, Action::Blur(id)),
                }
            }
            for exit in &region.exits {
                let leave = if region.covers(*exit) { Action::Return } else { Action::Left };
                add(exit, leave(std::cmp::Reverse(id)));
            }
        }
        for (site, Site { lines, .. }) in sites.iter().enumerate() {
            for (line, (address, _)) in lines.iter().enumerate() {
                add(address, Action::Line { site, line });
            }
        }
        actions.values_mut().for_each(|actions| actions.sort());
        Sites { name, sites, actions }
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.actions.keys().copied()
    }

    /// What may have kept a thread from coming to them, to follow a sentence that says it did not.
    pub fn caveat(&self) -> String {
        let inlined = |site: &Site| {
            let call = site.calls.iter().find(|call| call.is_inlined).map(|call| &call.callee);
            call.or((site.body.extent == Extent::Part).then_some(&site.family)).cloned()
        };
        self.sites.iter().find_map(inlined).map_or_else(String::new, |function| {
            format!(
                " (`{function}` is inlined, so if this build is optimised, a call of it may have \
                 left no instructions to stop at; mark it `#[inline(never)]`)"
            )
        })
    }

    fn region(&self, id: RegionId) -> &Region {
        let site = &self.sites[id.site];
        id.call.map_or(&site.body, |call| &site.calls[call].region)
    }
}

fn regions(sites: &[Site]) -> impl Iterator<Item = (RegionId, &Region)> {
    sites.iter().enumerate().flat_map(|(index, site)| {
        let calls = site.calls.iter().enumerate().map(|(call, stop)| (Some(call), &stop.region));
        let all = [(None, &site.body)].into_iter().chain(calls);
        all.map(move |(call, region)| (RegionId { site: index, call }, region))
    })
}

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
            with_target(machine, |target| {
                let frames: Vec<Activation> = target.unwind(&registers).collect();
                for (index, frame) in frames.iter().enumerate().rev() {
                    let callee = index.checked_sub(1).map(|inner| &frames[inner]);
                    let depth = callee.and_then(|callee| callee.cfa).unwrap_or(registers.rsp);
                    self.reopen(target, code, thread, frame, callee, depth);
                }
            });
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
        for action in sites.actions.get(&rip).into_iter().flatten() {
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
        let mut actions = self.sites.actions.get(&at.registers.rip).into_iter().flatten();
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
        let state = match region.state.and_then(|state| state.evaluate(&at.registers)) {
            Some(Evaluated::Address(address)) => Some(address),
            _ => None,
        };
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
        let current = with_target(at.machine, |target| {
            Receiver::of(target, code, site, &target.unwind(&at.registers).next()?)
        });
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
        with_target(self.machine, |target| target.read_number(address, size))
    }

    /// Where a call through a register or memory is about to go.
    pub fn pointer(&self, operand: Operand) -> Option<u64> {
        match operand.evaluate(&self.registers)? {
            Evaluated::Value(value) => Some(value),
            Evaluated::Address(address) => self.read(address, 8),
        }
    }
}
