//! Turns examined steps into the events of a trace.

use rustc_hash::FxHashMap;

use super::choices::Told;
use super::inspect::{Calls, Examined, Inspector, Seen};
use super::operations::Operation;
use super::planned::{Delay, Run};
use super::select::{Selection, births};
use super::wording::{callee, duration, verb};
use crate::debuginfo::Frame;
use crate::engine::Wait;
use crate::report::{Event, EventKind, count};
use crate::schedule::{StepKind, ThreadId};

/// Parts of std's types that change all the time and explain nothing.
const BOOKKEEPING: [&str; 5] = [".poison", ".strong", ".weak", ".buf", ".buf.cap"];

/// What is needed to tell one run.
pub struct Narrator<'a> {
    pub inspector: &'a mut Inspector,
    pub run: &'a Run,
    pub examined: &'a Examined,
    pub threads: &'a [String],
    /// The steps that the cause names.
    pub decisive: &'a [usize],
    /// The frames that it names.
    pub named: &'a [Frame],
    /// The step at which the fatal panic began.
    pub panic: Option<usize>,
    pub selection: &'a Selection,
    /// A decisive step that never came, and the step that it should have come before.
    pub pending: Option<(usize, &'a Seen)>,
    pub choices: &'a [Told],
}

fn event(thread: ThreadId, kind: EventKind, text: String, calls: &Calls) -> Event {
    Event { thread: thread.index(), kind, text, frames: calls.own.clone(), focus: 0 }
}

impl Narrator<'_> {
    /// The events up to the panic, or the end, each with its step.
    pub fn events(&mut self) -> Vec<(usize, Event)> {
        let end =
            self.panic.map_or(usize::MAX, |at| self.decisive.iter().fold(at, |a, b| a.max(*b)));
        // Sorted by step, and at one step in the order: gap, preemption, delay or choice, the step itself.
        let mut events: Vec<(usize, u8, Event)> = Vec::new();
        for (at, (thread, calls)) in self.examined.preempted.range(..=end) {
            let focus = self.focus(calls);
            let place = super::wording::at(calls.own.get(focus));
            events.push((
                *at,
                1,
                Event {
                    focus,
                    ..event(*thread, EventKind::Preemption, format!("preempted{place}"), calls)
                },
            ));
        }
        for delay in self.run.delays.iter().filter(|delay| delay.step <= end) {
            let calls = self.examined.steps.get(&delay.step).map(|seen| seen.calls.clone());
            let (length, calls) = (duration(delay.length), calls.unwrap_or_default());
            let text = match delay {
                Delay { timeout: true, .. } => {
                    format!("times out, as the others stall for {length}")
                }
                Delay { .. } => format!("every thread stalls for {length}"),
            };
            events.push((delay.step, 2, event(delay.thread, EventKind::Time, text, &calls)));
        }
        for choice in self.choices.iter().filter(|choice| choice.step <= end) {
            let calls = Calls { own: choice.frames(self.examined).into(), ..Calls::default() };
            let told =
                event(choice.thread, EventKind::Choice, choice.event.replace('`', ""), &calls);
            events.push((choice.step, 2, told));
        }

        let mut latest = FxHashMap::default();
        let births = births(&self.run.execution.trace);
        let (mut previous, mut skipped): (Option<&Seen>, _) = (None, &self.selection.skipped[..]);
        for (&at, seen) in self.examined.steps.range(..=end) {
            let (missed, rest) = skipped.split_at(skipped.partition_point(|step| *step < at));
            let spawned = births.partition_point(|birth| *birth <= at).checked_sub(1);
            let own_previous = latest.get(&seen.step.thread).copied();
            // Memory holds the newest value, which is not what such an access saw.
            let is_chosen = self.choices.iter().any(|choice| choice.replaces(at));
            let action =
                self.action(at, seen, [previous, own_previous], spawned).filter(|_| !is_chosen);
            let told = [action, self.block(seen)];
            if told.iter().any(Option::is_some) {
                if let Some(&first) = missed.first().filter(|_| !seen.calls.is_acquiring()) {
                    let steps = match self.run.positions {
                        None => count(missed.len() as u64, "shared step"),
                        _ => count(
                            (self.run.position_of(at) - self.run.position_of(first)) as u64,
                            "step",
                        ),
                    };
                    let text = format!("{steps} not shown");
                    let thread = self.run.execution.trace.steps[first].thread;
                    events.push((at, 0, event(thread, EventKind::Gap, text, &Calls::default())));
                }
                (previous, skipped) = (Some(seen), rest);
                if told[0].is_some() {
                    latest.insert(seen.step.thread, seen);
                }
            }
            events.extend(told.into_iter().flatten().map(|event| (at, 3, event)));
        }
        if let Some((at, seen)) = self.pending {
            let text = format!(
                "has yet to {}",
                self.describe(&Seen { values: [None; 2], ..seen.clone() })
            );
            events.push((
                at,
                4,
                Event {
                    focus: self.focus(&seen.calls),
                    ..event(seen.step.thread, EventKind::Decisive, text, &seen.calls)
                },
            ));
        }
        events.sort_by_key(|(at, order, _)| (*at, *order));
        events.into_iter().map(|(at, _, event)| (at, event)).collect()
    }

    fn action(
        &mut self,
        at: usize,
        seen: &Seen,
        [previous, own_previous]: [Option<&Seen>; 2],
        spawned: Option<usize>,
    ) -> Option<Event> {
        let Seen { step, calls, .. } = seen;
        let told = |kind, text: String| Some(event(step.thread, kind, text, calls));
        if self.panic == Some(at) {
            return told(EventKind::Failure, "panic".into());
        }
        if self.decisive.contains(&at) {
            let (focus, text) = (self.focus(calls), self.describe(seen));
            return Some(Event { focus, ..event(step.thread, EventKind::Decisive, text, calls) });
        }
        if self.panic.is_some_and(|panic| panic < at) {
            return None;
        }
        match step.kind {
            _ if !self.selection.shown.contains(&at) => None,
            StepKind::Spawn => {
                told(EventKind::Step, format!("spawn {}", self.threads.get(spawned?)?))
            }
            StepKind::Syscall if seen.system_call.is_some() && !calls.own.is_empty() => {
                let is_dull =
                    matches!(calls.operation, Some(Operation::Plumbing | Operation::Panic));
                told(EventKind::Step, self.describe(seen)).filter(|_| !is_dull)
            }
            StepKind::Exit => told(EventKind::Step, "exits".into()),
            StepKind::Timeout if self.run.delays.iter().any(|delay| delay.step == at) => None,
            StepKind::Timeout if step.address != 0 => told(EventKind::Step, self.describe(seen)),
            StepKind::Read
            | StepKind::Write
            | StepKind::Atomic
            | StepKind::Free
            | StepKind::Wake => {
                let steps = &self.run.execution.trace.steps;
                let chosen = self.choices.iter().filter_map(|choice| choice.place.as_ref());
                let mut telling = self.decisive.iter().chain(chosen);
                let is_related = telling.any(|at| steps[*at].address == step.address);
                // One lock or unlock is many steps, of which the first is on the lock itself.
                let continues = |previous: &Seen| {
                    let is_same_call =
                        calls.operation.is_some() && previous.calls.operation == calls.operation;
                    (previous.step.thread, &previous.calls.own) == (step.thread, &calls.own)
                        && (is_same_call || step.kind == StepKind::Wake)
                };
                let is_internal = own_previous
                    .is_some_and(|own| continues(own) && own.step.address != step.address);
                let is_look = step.kind == StepKind::Read
                    && calls.operation.is_some_and(|op| op != Operation::Wait);
                let repeats = previous.is_some_and(continues) || is_internal || is_look;
                let is_dull =
                    matches!(calls.operation, Some(Operation::Plumbing | Operation::Panic))
                        || !is_related && self.is_bookkeeping(seen);
                if calls.own.is_empty() || repeats || is_dull {
                    return None;
                }
                told(
                    if is_related { EventKind::Related } else { EventKind::Step },
                    self.describe(seen),
                )
            }
            _ => None,
        }
    }

    /// The frame that the cause names, if a stack has one.
    fn focus(&self, calls: &Calls) -> usize {
        calls.own.iter().position(|frame| self.named.contains(frame)).unwrap_or(0)
    }

    /// Whether a step is on something of std's that the program's author never sees.
    fn is_bookkeeping(&self, seen: &Seen) -> bool {
        match self.inspector.named(seen.step.address) {
            Some(named) if named.is_own => {
                BOOKKEEPING.iter().any(|part| named.name.ends_with(part))
            }
            // One of std's own statics.
            Some(named) if !named.name.contains(char::is_lowercase) => true,
            _ => {
                let plumbing =
                    ["drop_in_place", "Arc::", "Thread::", "Box::", "JoinHandle::", "spawn"];
                let callee = callee(&seen.calls).unwrap_or_default();
                seen.calls.operation.is_none()
                    && plumbing.iter().any(|name| callee.starts_with(name))
            }
        }
    }

    fn block(&mut self, seen: &Seen) -> Option<Event> {
        let text = match seen.blocked.as_ref()? {
            Wait::Futex { joining: Some(other), .. } => {
                format!("waits for {}", self.threads[other.index()])
            }
            Wait::Sleep => "sleeps".to_owned(),
            Wait::Done => {
                return Some(event(
                    seen.step.thread,
                    EventKind::Step,
                    "finishes".into(),
                    &Calls::default(),
                ));
            }
            Wait::Gate | Wait::Gathering(_) | Wait::Race(_) | Wait::Driver => return None,
            _ if seen.calls.operation == Some(Operation::Plumbing) => {
                "waits for its threads".to_owned()
            }

            _ => "blocks".to_owned(),
        };
        Some(Event {
            focus: self.focus(&seen.calls),
            ..event(seen.step.thread, EventKind::Block, text, &seen.calls)
        })
    }

    /// Such as `lock Bank.savings` or `write COUNTER 0 → 1`.
    fn describe(&mut self, seen: &Seen) -> String {
        let (step, verb) = (&seen.step, verb(seen).present);
        if let Some(call) = &seen.system_call {
            return format!("call {call}");
        }
        if step.address == 0 || step.kind == StepKind::Exit {
            return verb.trim_end_matches(" on").to_owned();
        }
        let name = self.inspector.object(seen);
        let values = seen.values.map(|value| value.filter(|_| seen.calls.operation.is_none()));
        let [before, after] = values.map(|value| Some(self.inspector.value(step, value?)));
        match (before, after) {
            (Some(value), _) if step.kind == StepKind::Read => format!("read {name} = {value}"),
            (Some(before), Some(after)) if before == after && verb == "update" => {
                format!("update {name}, which stays {after}")
            }
            (Some(before), Some(after)) => format!("{verb} {name} {before} → {after}"),
            _ => format!("{verb} {name}"),
        }
    }
}
