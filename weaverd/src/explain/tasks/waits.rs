//! Says where each stuck task awaits, for what, and who holds that.

use std::ops::Range;
use std::time::Duration;

use super::{column, future, is_own, joined, own_frames};
use crate::debuginfo::awaits::Awaits;
use crate::debuginfo::{Target, demangle, short_name};
use crate::engine::Machine;
use crate::explain::wording::at;
use crate::report::{Finding, Stack, count};
use crate::schedule::ThreadId;
use crate::tasks::{Task, TaskId};

const MOST_WAITERS: usize = 16;
/// How many unfinished tasks are read.
const MOST_READ: usize = 256;

/// A task, or the future that a thread blocks on.
struct Waiter {
    name: String,
    /// The thread that blocks on it, or that polled it last.
    thread: ThreadId,
    task: Option<TaskId>,
    awaits: Awaits,
}

pub fn tell(machine: &Machine, finding: &mut Finding) {
    let waiters = waiters(machine, finding);
    if let Some(stuck) = machine.tasks().stuck() {
        let others = if stuck.others_finished { ", and other executions finished" } else { "" };
        finding.facts.push(format!(
            "It will never finish: for {} only tickers have run, {}{others}.",
            humantime::format_duration(Duration::from_secs(stuck.time.as_secs())),
            count(stuck.rounds, "time"),
        ));
    }
    if waiters.is_empty() {
        return;
    }
    // A thread that waits for its executor's next task says nothing that the tasks do not.
    let is_idle = |stack: &Stack| {
        let blocks_on = |it: &Waiter| it.task.is_none() && it.thread.index() == stack.thread;
        !machine.tasks().is_polling(ThreadId(stack.thread as u16), None)
            && (waiters.iter().any(blocks_on) || !stack.frames.iter().any(is_own))
    };
    finding.stacks.retain(|stack| !is_idle(stack));
    for waiter in waiters.iter().take(MOST_WAITERS) {
        let frames = own_frames(&waiter.awaits);
        let thread = column(&mut finding.threads, &waiter.name);
        let (caption, is_blocked) = caption(machine, waiter, &waiters);
        if is_blocked || finding.stacks.is_empty() {
            finding.location = frames.first().and_then(|frame| frame.location.clone());
        }
        finding.stacks.push(Stack { thread, caption, frames });
    }
    finding.facts.extend(waiters.iter().find_map(|waiter| futurelock(waiter, &waiters)));
    if waiters.len() > MOST_WAITERS {
        let more = count((waiters.len() - MOST_WAITERS) as u64, "more task");
        finding.notes.push(format!("The report leaves out the waits of {more}."));
    }
}

/// The futures that threads block on, and then the suspended tasks.
fn waiters(machine: &Machine, finding: &Finding) -> Vec<Waiter> {
    let (target, tasks) = (machine.target(), machine.tasks());
    let unfinished = tasks.all().filter(|(id, task)| {
        !task.finished && !machine.threads().any(|thread| tasks.is_polling(thread, Some(*id)))
    });
    let mut waiters: Vec<Waiter> = (unfinished.take(MOST_READ))
        .filter_map(|(id, task)| {
            let thread = tasks.polls().iter().rfind(|poll| poll.task == id)?.thread;
            let awaits = target.awaits(future(&target, task)?);
            Some(Waiter { name: id.to_string(), thread, task: Some(id), awaits })
        })
        .collect();
    if !machine.has_executor() {
        return waiters;
    }
    let blocked_on = |thread: ThreadId| {
        let registers = machine.registers(thread);
        let activations = target.unwind(&registers);
        let values = activations.flat_map(|activation| target.values_in(&activation));
        let awaits =
            values.map(|value| target.awaits(value)).find(|it| it.chain.iter().any(is_own));
        let name = finding.threads.get(thread.index())?.clone();
        Some(Waiter { name, thread, task: None, awaits: awaits? })
    };
    let is_outside_tasks = |thread: &ThreadId| {
        machine.status(*thread) != crate::engine::Status::Exited && !tasks.is_polling(*thread, None)
    };
    waiters.splice(..0, machine.threads().filter(is_outside_tasks).filter_map(blocked_on));
    waiters.retain(|waiter| !waiter.awaits.chain.is_empty());
    waiters
}

/// What the innermost of the program's own `.await`s is on, such as `Mutex::lock`.
fn awaited(awaits: &Awaits) -> Option<String> {
    let inner = awaits.chain.iter().rposition(is_own).and_then(|at| awaits.chain.get(at + 1));
    let path = inner.and_then(|frame| frame.function.as_ref()).or(awaits.leaf.as_ref())?;
    let name = short_name(path);
    // Debug info does not say what type an `impl` block is for, so its module stands in.
    let module = path.split("::{impl#").next().filter(|module| module != path);
    Some(match module.and_then(|module| module.rsplit("::").next()) {
        Some(module) => format!("{module}::{name}"),
        None => name,
    })
}

/// What a waiter does, and whether another is known to hold it up.
fn caption(machine: &Machine, waiter: &Waiter, all: &[Waiter]) -> (String, bool) {
    let objects = &waiter.awaits.objects;
    let is_joined = |(_, task): &(TaskId, &Task)| {
        !task.finished && objects.iter().any(|object| object.start == task.address)
    };
    if let Some((task, _)) = machine.tasks().all().find(is_joined) {
        return (format!("waits for {task} to end"), false);
    }
    let inside = awaited(&waiter.awaits).map(|it| format!(" in `{it}`")).unwrap_or_default();
    let holds = |other: &&Waiter| shared(objects, &other.awaits.held).is_some();
    let holders: Vec<&Waiter> = all.iter().filter(holds).collect();
    let object = holders.first().and_then(|holder| shared(objects, &holder.awaits.held));
    let Some(object) = object else { return (format!("waits{inside}"), false) };
    let name =
        |it: &&Waiter| if it.name == waiter.name { "itself".into() } else { it.name.clone() };
    let holders = joined(&holders.iter().map(name).collect::<Vec<_>>());
    let lock = static_name(&machine.target(), object);
    (format!("waits{inside} for {}, held by {holders}", lock.as_deref().unwrap_or("a lock")), true)
}

/// Names a future that is in line for what others wait for, but that its task no longer polls.
fn futurelock(waiter: &Waiter, all: &[Waiter]) -> Option<String> {
    let blocks = |aside: &&Awaits| {
        all.iter().any(|other| shared(&aside.objects, &other.awaits.objects).is_some())
            && all.iter().all(|other| shared(&aside.objects, &other.awaits.held).is_none())
    };
    let aside = waiter.awaits.set_aside.iter().find(blocks)?;
    Some(format!(
        "{} keeps a future that waits{}, but awaits something else and never polls it again. \
         That future is first in line, so its wake-up is lost to the others. Drop it, or spawn it \
         as a task.",
        waiter.name,
        at(own_frames(aside).first()),
    ))
}

/// The static that is exactly `object`.
fn static_name(target: &Target, object: Range<u64>) -> Option<String> {
    let (file, address) = target.locate(object.start)?;
    let symbol = file.symbol_at(address).filter(|it| it.size == object.end - object.start)?;
    Some(format!("`{}`", short_name(&demangle(symbol.mangled))))
}

/// The first of `second` that overlaps one of `first`.
fn shared(first: &[Range<u64>], second: &[Range<u64>]) -> Option<Range<u64>> {
    let overlaps =
        |it: &&Range<u64>| first.iter().any(|one| one.start < it.end && it.start < one.end);
    second.iter().find(overlaps).cloned()
}
