//! Replays a schedule, stopping around chosen steps to read stacks, names and values.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::operations::{Operation, operation};
use super::planned::Run;
use super::values::spell;
use crate::debuginfo::{Activation, Frame, Named, Shape};
use crate::engine::{Answer, Driver, Machine, Outcome, Result, Status, Subject, Wait};
use crate::schedule::{Follow, Grant, Scheduler, Step, StepKind, ThreadId, Until};

/// How often an address is looked for, as different stacks know different names.
const NAMING_ATTEMPTS: u8 = 3;

/// A thread's calls at one moment.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    /// Every frame, innermost first.
    pub all: Vec<Frame>,
    /// The program's own frames, outside any lock's implementation.
    pub own: Vec<Frame>,
    /// The program's own frames inside the operation, if it brings its own kind of lock.
    pub inside: Vec<Frame>,
    pub operation: Option<Operation>,
    /// The condition variable being used, if it is not std's and so sleeps on some other word.
    pub condition: Option<u64>,
    /// How many of `all` are inside the operation.
    pub depth: usize,
}

impl Calls {
    /// Whether the thread is taking a lock.
    pub fn is_acquiring(&self) -> bool {
        matches!(self.operation, Some(Operation::Lock | Operation::ReadLock))
    }

    /// The program's own frames, with those inside its lock, where an ordering may be at fault.
    pub fn with_inside(&self) -> impl Iterator<Item = &Frame> {
        self.inside.iter().chain(&self.own)
    }
}

/// One step, examined.
#[derive(Clone)]
pub struct Seen {
    pub step: Step,
    pub calls: Calls,
    /// What was at its address, before and after.
    pub values: [Option<Value>; 2],
    /// What its thread then waited for.
    pub blocked: Option<Wait>,
    /// The system call that it is, with its file.
    pub system_call: Option<String>,
}

/// The contents of up to eight bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    pub bits: u64,
    is_address: bool,
}

impl From<u64> for Value {
    fn from(bits: u64) -> Value {
        Value { bits, is_address: false }
    }
}

/// What has been learned from debug info, kept across replays since addresses repeat.
#[derive(Default)]
pub struct Inspector {
    /// By module too, since processes have different code at one address.
    frames: FxHashMap<(Option<u64>, u64), Vec<Frame>>,
    names: FxHashMap<u64, (Option<Named>, u8)>,
    /// Addresses in the order in which they were first shown, by the name that they share.
    numbering: FxHashMap<String, Vec<u64>>,
}

impl Inspector {
    /// A stopped thread's calls. It also learns the name of `address`, if the stack knows it.
    pub fn calls(&mut self, machine: &Machine, thread: ThreadId, address: u64) -> Calls {
        let target = machine.target_of(thread);
        let stack: Vec<Activation> = target.unwind(&machine.registers(thread)).collect();
        let (mut all, mut starts) = (Vec::new(), Vec::new());
        for site in stack.iter().map(Activation::site) {
            starts.push(all.len());
            let key = (machine.module_key(thread, site), site);
            all.extend_from_slice(self.frames.entry(key).or_insert_with(|| target.frames(site)));
        }
        let (operation, depth) = operation(&all).map_or((None, 0), |(op, at)| (Some(op), at + 1));
        let has_lines = all.iter().any(|frame| frame.location.is_some() && !frame.is_runtime());
        let has_names = all.iter().any(|frame| frame.function.is_some() && !frame.system);
        let is_own = |frame: &&Frame| {
            let is_start_up = frame.location.is_none()
                && (has_lines || has_names && frame.function.as_deref() == Some("main"));
            !frame.is_runtime() && !is_start_up
        };
        let own: Vec<Frame> = all[depth..].iter().filter(is_own).cloned().collect();

        let inside: Vec<Frame> = all[..depth].iter().filter(is_own).cloned().collect();
        let is_condition = matches!(operation, Some(Operation::Wait | Operation::Notify));
        let call = starts
            .iter()
            .rposition(|start| *start < depth)
            .filter(|_| is_condition && !inside.is_empty());
        let condition = call.and_then(|call| {
            let variables = target.variables(&stack[call]);
            target.word(
                variables
                    .iter()
                    .find(|variable| variable.name == "self" && variable.inlining == 0)?,
            )
        });
        let address = condition.unwrap_or(address);

        let (named, attempts) = self.names.entry(address).or_default();
        let is_wanted = address != 0 && !own.is_empty() && operation != Some(Operation::Plumbing);
        if is_wanted && *attempts < NAMING_ATTEMPTS && !named.as_ref().is_some_and(|n| n.is_own) {
            *attempts += 1;
            let local = machine.address_in(thread, address).unwrap_or(address);
            *named = target.name(local, &stack).or(named.take());
        }

        Calls { all, own, inside, operation, condition, depth }
    }

    /// What is known to be at an address.
    pub fn named(&self, address: u64) -> Option<&Named> {
        self.names.get(&address)?.0.as_ref()
    }

    /// An address's name, numbered if an earlier address had the same one.
    pub fn name(&mut self, address: u64) -> String {
        match self.named(address).map(|named| named.name.clone()) {
            Some(name) => match self.number(&name, address) {
                1 => name,
                number => format!("{name}#{number}"),
            },
            None => format!("memory#{}", self.number("memory", address)),
        }
    }

    /// The name of what a step acts on. A block is freed whole, so that is `Node`, not `Node.next`.
    pub fn object(&mut self, Seen { step, calls, system_call, .. }: &Seen) -> String {
        if let Some(call) = system_call {
            return call.clone();
        }
        let name = self.name(calls.condition.unwrap_or(step.address));
        match name.split_once('.') {
            Some((whole, _)) if step.kind == StepKind::Free => whole.to_owned(),
            _ => name,
        }
    }

    /// A value as text. An address gets a number, since its digits would mean nothing.
    pub fn value(&mut self, step: &Step, Value { bits, is_address }: Value) -> String {
        let named = self.named(step.address);
        let layout = named.and_then(|named| named.layout);
        let layout = layout.filter(|layout| layout.value_size() == u64::from(step.size));
        let is_pointer = layout.is_some_and(|layout| matches!(layout.shape, Shape::Pointer(_)));
        match layout {
            _ if is_address || is_pointer && bits >> 12 != 0 => {
                format!("ptr#{}", self.number("ptr", bits))
            }
            _ => spell(bits, step.size, layout, named.map_or("", |named| &named.name)),
        }
    }

    fn number(&mut self, name: &str, address: u64) -> usize {
        let addresses = self.numbering.entry(name.to_owned()).or_default();
        if !addresses.contains(&address) {
            addresses.push(address);
        }
        addresses.iter().take_while(|other| **other != address).count() + 1
    }

    /// Examines the `wanted` steps of a run, and the calls of each thread as it is preempted.
    /// With `to_end`, the subject is left as the run left it.
    pub fn examine(
        &mut self,
        subject: &mut Subject,
        run: &Run,
        wanted: &BTreeSet<usize>,
        to_end: bool,
    ) -> Result<Examined> {
        let wanted: BTreeMap<usize, usize> =
            wanted.iter().map(|index| (run.position_of(*index), *index)).collect();
        let stops = wanted.keys().flat_map(|at| [*at, at + 1]).collect();
        let schedule = &run.execution.schedule;
        subject.adopt(schedule);
        let mut driver = Examining {
            inspector: self,
            follow: Follow::new(schedule.segments.clone()),
            stops,
            run,
            wanted,
            to_end,
            examined: Examined::default(),
        };
        subject.execute(&mut driver)?;
        Ok(driver.examined)
    }
}

/// What one replay showed.
#[derive(Default)]
pub struct Examined {
    pub steps: BTreeMap<usize, Seen>,
    /// By the step count at each preemption.
    pub preempted: BTreeMap<usize, (ThreadId, Calls)>,
}

impl Examined {
    /// Tells each step from inside the lock that it is part of, rather than from its caller.
    pub fn open_locks(&mut self) {
        let preempted = self.preempted.values_mut().map(|(_, calls)| calls);
        for calls in self.steps.values_mut().map(|seen| &mut seen.calls).chain(preempted) {
            if !calls.inside.is_empty() {
                calls.own.splice(..0, std::mem::take(&mut calls.inside));
                (calls.operation, calls.condition) = (None, None);
            }
        }
    }
}

struct Examining<'a> {
    inspector: &'a mut Inspector,
    follow: Follow,
    run: &'a Run,
    /// The index in the trace of each wanted step, by how many steps come before it.
    wanted: BTreeMap<usize, usize>,
    stops: BTreeSet<usize>,
    to_end: bool,
    examined: Examined,
}

fn value_at(machine: &Machine, step: &Step) -> Option<Value> {
    let is_access = matches!(step.kind, StepKind::Read | StepKind::Write | StepKind::Atomic);
    let target = machine.target();
    let bits = target.read_number(step.address, step.size.into()).filter(|_| is_access)?;
    // Two small numbers in one word may happen to point into Weaver's own mappings.
    let is_plausible = step.size == 8 && bits as u32 >= 1 << 12 && bits >> 20 != 0;
    Some(Value { bits, is_address: is_plausible && target.read_number(bits, 1).is_some() })
}

/// A grant cut short so that it ends within `steps` steps.
pub fn at_most(grant: Grant, steps: u64) -> Grant {
    let granted = if let Until::Steps(granted) = grant.until { granted } else { u64::MAX };
    Grant { until: Until::Steps(granted.min(steps)), ..grant }
}

impl Driver for Examining<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let now = machine.view().steps as usize;
        let latest = self.wanted.get(&now.wrapping_sub(1));
        let latest = latest.and_then(|index| self.examined.steps.get_mut(index));
        if let Some(seen) = latest.filter(|seen| seen.blocked.is_none()) {
            seen.values[1] = value_at(machine, &seen.step);
            if let Status::Blocked(wait) = machine.status(seen.step.thread) {
                seen.blocked = Some(wait);
            }
        }
        let next_stop = self.stops.range(now + 1..).next();
        if next_stop.is_none() && !self.to_end {
            return Ok(Answer::End(Outcome::Abandoned));
        }
        let Some(grant) = self.follow.choose(&machine.view()) else { return Ok(Answer::Default) };

        let index = self.run.index_of(now);
        let preemption = self.run.preemptions.binary_search_by_key(&index, |(step, _)| *step);
        let preemption = preemption.ok().filter(|_| self.run.position_of(index) == now);
        let is_near = || self.wanted.range(now.saturating_sub(1)..=now).next().is_some();
        if let Some((_, thread)) =
            preemption.map(|at| self.run.preemptions[at]).filter(|_| is_near())
        {
            self.examined
                .preempted
                .insert(index, (thread, self.inspector.calls(machine, thread, 0)));
        }
        if let Some(step) =
            self.run.execution.trace.steps.get(index).filter(|_| self.wanted.contains_key(&now))
        {
            let calls = self.inspector.calls(machine, step.thread, step.address);
            let values = [value_at(machine, step), None];
            let is_call = step.kind == StepKind::Syscall;
            let system_call = is_call.then(|| match machine.describe_call(step.thread) {
                (name, files) if files.is_empty() => name,
                (name, files) => format!("{name}({files})"),
            });
            let seen = Seen { step: *step, calls, values, blocked: None, system_call };
            self.examined.steps.insert(index, seen);
        }
        Ok(Answer::Run(next_stop.map_or(grant, |stop| at_most(grant, (stop - now) as u64))))
    }
}
