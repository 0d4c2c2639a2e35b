//! Puts steps, threads and the cause into words.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::inspect::{Calls, Inspector, Seen};
use super::operations::Operation;
use crate::debuginfo::{Frame, Location, short_name};
use crate::engine::Machine;
use crate::report::place;
use crate::schedule::{StepKind, ThreadId};

/// What each thread is called: its own name, or its number among the spawned ones.
pub fn thread_names(machine: &Machine) -> Vec<String> {
    let has_harness = machine.is_harness(ThreadId(0));
    let (mut names, mut taken) = (Vec::new(), FxHashSet::default());
    for thread in machine.threads() {
        let number = thread.index().saturating_sub(has_harness.into());
        let name = match machine.name(thread) {
            _ if machine.is_harness(thread) => "harness".to_owned(),
            _ if number == 0 => if has_harness { "the test" } else { "main" }.to_owned(),
            Some(name) if !name.is_empty() => name.to_owned(),
            _ => format!("thread {number}"),
        };
        let name = match machine.process_name(thread) {
            Some(process) if machine.leads_process(thread) => process,
            Some(process) => format!("{name} of {process}"),
            None => name,
        };
        names.push(if taken.insert(name.clone()) { name } else { format!("{name}#{number}") });
    }
    names
}

/// Such as `10 ms`.
pub fn duration(length: Duration) -> String {
    let round = |value: f64| (value * 10.0).round() / 10.0;
    match length.as_secs_f64() {
        seconds if seconds >= 1e-3 => format!("{} ms", round(seconds * 1e3)),
        seconds => format!("{} µs", round(seconds * 1e6)),
    }
}

/// The forms of one verb: `lock`, `locked`, `lock of`.
pub struct Verb {
    pub present: &'static str,
    past: &'static str,
    noun: &'static str,
    preposition: &'static str,
}

/// What a step does, in the terms of the operation that it is part of.
pub fn verb(seen: &Seen) -> Verb {
    let (present, past, noun, preposition) = match (seen.step.kind, seen.calls.operation) {
        _ if seen.system_call.is_some() => ("call", "called", "call", "of"),
        (StepKind::Timeout, _) => ("time out on", "timed out on", "timeout", "on"),
        (StepKind::Free, _) => ("free", "freed", "free", "of"),
        (_, Some(Operation::Lock)) => ("lock", "locked", "lock", "of"),
        (_, Some(Operation::ReadLock)) => ("read-lock", "read-locked", "read lock", "of"),
        (_, Some(Operation::Unlock)) => ("unlock", "unlocked", "unlock", "of"),
        (_, Some(Operation::Notify)) => ("notify", "notified", "notify", "of"),
        (StepKind::Wait, _) | (_, Some(Operation::Wait)) => ("wait on", "waited on", "wait", "on"),
        (StepKind::Wake, _) => ("wake", "woke", "wake", "of"),
        (StepKind::Read, _) => ("read", "read", "read", "of"),
        (StepKind::Write, _) => ("write", "wrote", "write", "to"),
        // A sequentially consistent store is an exchange.
        (StepKind::Atomic, _) if is_store(&seen.calls) => ("write", "wrote", "write", "to"),
        (StepKind::Atomic, _) => ("update", "updated", "update", "of"),
        (StepKind::Exit, _) => ("exit", "exited", "exit", ""),
        (StepKind::Spawn, _) => ("spawn", "spawned a thread", "spawn", ""),
        (StepKind::Clock, _) => ("read the clock", "read the clock", "look at the clock", ""),
        _ => ("make a system call", "made a system call", "system call", ""),
    };
    Verb { present, past, noun, preposition }
}

fn is_store(calls: &Calls) -> bool {
    let is_it = |frame: &Frame| frame.function.as_ref().is_some_and(|f| f.contains("atomic_store"));
    calls.all.iter().take(2).any(is_it)
}

/// The function of std or libc that the program's own code called.
pub fn callee(calls: &Calls) -> Option<String> {
    let caller = calls.all.iter().position(|frame| Some(frame) == calls.own.first())?;
    Some(short_name(calls.all[..caller].last()?.function.as_deref()?))
}

/// Writes the sentence that names the cause, and gives the line that it is about.
pub struct Sentence<'a> {
    pub inspector: &'a mut Inspector,
    pub threads: &'a [String],
    /// The frames that it has named.
    pub named: Vec<Frame>,
}

impl Sentence<'_> {
    /// "B wrote `x` at .. between A's read at .. and its write at .., in `f`."
    pub fn window(
        &mut self,
        opens: Option<&Seen>,
        intrudes: &Seen,
        closes: &Seen,
    ) -> (String, Option<Location>) {
        let victim = &self.threads[closes.step.thread.index()];
        let (first, last) = match opens {
            Some(opens) => enclosing(&opens.calls.own, &closes.calls.own),
            None => (None, closes.calls.own.first()),
        };
        let deed = self.deed(intrudes, nearest(&intrudes.calls.own, last));
        let is_one_place = opens.is_none_or(|opens| opens.step.address == intrudes.step.address);
        let closing = self.act(closes, last, Some(intrudes).filter(|_| is_one_place));
        let span = match opens {
            Some(opens) => {
                format!(
                    "between {victim}'s {} and its {closing}",
                    self.act(opens, first, Some(intrudes))
                )
            }
            None => format!("before {victim}'s {closing}"),
        };
        // Without lines, the steps were already placed by their functions.
        let function = last
            .filter(|frame| frame.location.is_some())
            .and_then(|frame| frame.function.as_deref())
            .map(short_name);
        let function = function.map(|name| format!(", in `{name}`")).unwrap_or_default();
        let location = last.and_then(|frame| frame.location.clone());
        (format!("{deed} {span}{function}. {}", self.proof(closes)), location)
    }

    /// "A read `x` at .. before B's write at ..."
    pub fn order(&mut self, early: &Seen, late: &Seen) -> (String, Option<Location>) {
        let frame = early.calls.own.first();
        let (deed, other) = (self.deed(early, frame), &self.threads[late.step.thread.index()]);
        let act = self.act(late, nearest(&late.calls.own, frame), Some(early));
        let location = frame.and_then(|frame| frame.location.clone());
        (format!("{deed} before {other}'s {act}. {}", self.proof(late)), location)
    }

    fn proof(&self, step: &Seen) -> String {
        let thread = &self.threads[step.step.thread.index()];
        format!("With {thread}'s {} first, it passes.", verb(step).noun)
    }

    fn deed(&mut self, seen: &Seen, frame: Option<&Frame>) -> String {
        self.named.extend(frame.cloned());
        let (thread, verb) = (&self.threads[seen.step.thread.index()], verb(seen));
        let object = match self.object(seen) {
            Some(name) => format!("{} `{name}`", verb.past),
            None => verb.past.trim_end_matches(" on").to_owned(),
        };
        format!("{thread} {object}{}", at(frame))
    }

    /// A step as a noun. Its object goes without saying if it is that of `after`.
    fn act(&mut self, seen: &Seen, frame: Option<&Frame>, after: Option<&Seen>) -> String {
        self.named.extend(frame.cloned());
        let verb = verb(seen);
        let object = self
            .object(seen)
            .filter(|name| after.is_none_or(|after| self.object(after).as_ref() != Some(name)));
        let object = object.map(|name| format!(" {} `{name}`", verb.preposition));
        format!("{}{}{}", verb.noun, object.unwrap_or_default(), at(frame))
    }

    fn object(&mut self, seen: &Seen) -> Option<String> {
        let has_one = seen.system_call.is_some()
            || seen.step.address != 0 && !verb(seen).preposition.is_empty();
        has_one.then(|| self.inspector.object(seen))
    }
}

/// ` at list.rs:14`, or ` in List::push`, or nothing.
pub fn at(frame: Option<&Frame>) -> String {
    match frame {
        Some(Frame { location: Some(location), .. }) => format!(" at {}", place(location)),
        Some(Frame { function: Some(name), .. }) => format!(" in `{}`", short_name(name)),
        _ => String::new(),
    }
}

/// The two lines of the innermost call that holds both stacks.
fn enclosing<'a>(first: &'a [Frame], last: &'a [Frame]) -> (Option<&'a Frame>, Option<&'a Frame>) {
    let mut pair = (first.first(), last.first());
    for (a, b) in first.iter().rev().zip(last.iter().rev()) {
        if a.function == b.function {
            pair = (Some(a), Some(b));
        }
        if a != b {
            break;
        }
    }
    pair
}

/// The frame to name beside `other`: one in the same function, or the innermost in its folder.
fn nearest<'a>(frames: &'a [Frame], other: Option<&Frame>) -> Option<&'a Frame> {
    let folder = |frame: &Frame| Some(frame.location.as_ref()?.file.parent()?.to_owned());
    let related = other.and_then(|other| {
        let mut frames = frames.iter();
        let same_function = frames.clone().find(|frame| frame.function == other.function);
        same_function.or_else(|| frames.find(|frame| folder(frame) == folder(other)))
    });
    related.or(frames.first())
}
