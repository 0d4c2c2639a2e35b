//! Gives each task its own column of a trace, and folds the executor's lines away.

use std::collections::{BTreeMap, BTreeSet};

use super::{column, future, is_own, origin, own_frames};
use crate::debuginfo::Frame;
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::explain::inspect::{Calls, Examined, at_most};
use crate::report::{Event, EventKind};
use crate::schedule::{Choice, ChoiceKind, Follow, Scheduler, ThreadId};
use crate::tasks::{TaskId, Tasks};

/// How many of the last polls are shown: in all, and of one task.
const MOST_POLLS: usize = 40;
const MOST_OF_ONE_TASK: usize = 8;

/// Where the polls of a run left their tasks. Steps are numbered as in its trace.
#[derive(Default)]
pub struct Polls {
    tasks: Tasks,
    ends: Vec<End>,
    origins: BTreeMap<TaskId, Frame>,
    /// Whether tasks or their timers had any part in it.
    is_async: bool,
}

/// The end of a poll.
struct End {
    step: usize,
    task: TaskId,
    /// The task's `.await`s, unless it has ended.
    awaits: Option<Vec<Frame>>,
}

/// Follows a schedule, and reads each task as a poll leaves it.
struct Reading<'a> {
    follow: Follow,
    stops: BTreeMap<u64, TaskId>,
    polls: &'a mut Polls,
}

impl Driver for Reading<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let now = machine.view().steps;
        if let Some(id) = self.stops.remove(&now) {
            let (target, task) = (machine.target(), machine.tasks().get(id));
            let frames = || future(&target, task).map(|it| own_frames(&target.awaits(it)));
            let awaits = (!task.finished).then(|| frames().unwrap_or_default());
            self.polls.ends.push(End { step: now as usize, task: id, awaits });
        }
        let Some((next, _)) = self.stops.range(now + 1..).next() else {
            return Ok(Answer::End(Outcome::Abandoned));
        };
        let grant = self.follow.choose(&machine.view());
        Ok(grant.map_or(Answer::Default, |grant| Answer::Run(at_most(grant, next - now))))
    }
}

impl Polls {
    /// Replays a run, if the program has an executor. `index_of` turns a count of steps into an
    /// index of its trace.
    pub fn of(
        subject: &mut Subject,
        run: &Execution,
        index_of: impl Fn(usize) -> usize,
    ) -> Result<Polls> {
        let (mut polls, schedule) = (Polls::default(), &run.schedule);
        if !subject.machine().has_executor() {
            return Ok(polls);
        }
        subject.replay(schedule)?;
        polls.tasks = subject.machine().tasks().clone();
        let mut counts = BTreeMap::<TaskId, usize>::new();
        let ended = polls.tasks.polls().iter().rev().filter(|poll| poll.steps.end != u64::MAX);
        let shown = ended.filter(|poll| {
            let count = counts.entry(poll.task).or_default();
            *count += 1;
            *count <= MOST_OF_ONE_TASK
        });
        let stops: BTreeMap<_, _> =
            shown.take(MOST_POLLS).map(|it| (it.steps.end, it.task)).collect();
        let held = polls.tasks.held.iter().rev().take(MOST_POLLS).map(|(_, task)| task);
        let named: BTreeSet<TaskId> = stops.values().chain(held).copied().collect();
        let with_origin = |task| Some((task, origin(subject.machine(), task)?));
        polls.origins = named.into_iter().filter_map(with_origin).collect();
        let follow = Follow::new(schedule.segments.clone());
        subject.execute(&mut Reading { follow, stops, polls: &mut polls })?;
        polls.ends.iter_mut().for_each(|end| end.step = index_of(end.step));
        polls.tasks.renumber_steps(|step| index_of(step as usize) as u64);
        let is_of_tasks = |it: &Choice| matches!(it.kind, ChoiceKind::Poll | ChoiceKind::Branch);
        polls.is_async = !polls.tasks.polls().is_empty()
            || polls.tasks.timers.any()
            || schedule.choices.iter().any(is_of_tasks);
        Ok(polls)
    }

    /// Leaves only the program's own frames in the examined steps of the failing run and of the
    /// passing one, unless the `decisive` steps of each show that the bug is in the executor.
    pub fn fold(&self, examined: [&mut Examined; 2], decisive: [BTreeSet<usize>; 2]) {
        if !self.is_async {
            return;
        }
        let frames = |side: usize| -> Vec<Vec<Frame>> {
            let seen = decisive[side].iter().filter_map(|at| examined[side].steps.get(at));
            seen.map(|seen| folded(&seen.calls.own)).collect()
        };
        let (failing, passing) = (frames(0), frames(1));
        let is_within_one_call = failing.len() > 1 && passing.first() == failing.first();
        let [failing_run, passing_run] = examined;
        if !is_within_one_call && !failing.iter().chain(&passing).any(Vec::is_empty) {
            for Examined { steps, preempted, .. } in [&mut *failing_run, passing_run] {
                let stepped = steps.values_mut().map(|seen| &mut seen.calls);
                let calls = stepped.chain(preempted.values_mut().map(|(_, calls)| calls));
                calls.for_each(|Calls { own, .. }| *own = folded(own));
            }
        }
        // A task is held back in the executor's code, but what matters is where it awaits.
        for (step, task) in &self.tasks.held {
            if let Some(seen) = failing_run.steps.get_mut(&(*step as usize)) {
                seen.calls.own = self.place(*task, *step);
            }
        }
    }

    /// Moves the events of polls to their tasks' columns, and adds where each poll stopped.
    pub fn weave(&self, mut events: Vec<(usize, Event)>, names: &mut Vec<String>) -> Vec<Event> {
        for task in self.origins.keys() {
            column(names, &task.to_string());
        }
        for (step, event) in &mut events {
            let is_hold = self.tasks.held.iter().any(|(held, _)| *held == *step as u64);
            let task = self.tasks.at_step(ThreadId(event.thread as u16), *step);
            if let Some(task) = task.filter(|_| !is_hold) {
                event.thread = column(names, &task.to_string());
            }
        }
        let panic = events.iter().find(|(_, event)| event.kind == EventKind::Failure);
        let last = panic.map_or(usize::MAX, |(step, _)| *step);
        let ends = self.ends.iter().filter(|end| end.step <= last).map(|end| {
            let event = Event {
                thread: column(names, &end.task.to_string()),
                kind: EventKind::Block,
                text: if end.awaits.is_some() { "awaits" } else { "ends" }.into(),
                frames: end.awaits.clone().unwrap_or_default(),
                focus: 0,
            };
            (end.step, event)
        });
        let mut all: Vec<_> = ends.chain(events).collect();
        all.sort_by_key(|(step, _)| *step);
        all.into_iter().map(|(_, event)| event).collect()
    }

    /// Where a task was suspended before `step`.
    fn place(&self, task: TaskId, step: u64) -> Vec<Frame> {
        if !self.tasks.polls().iter().any(|poll| poll.task == task && poll.steps.end <= step) {
            return self.origins.get(&task).cloned().into_iter().collect();
        }
        let last = self.ends.iter().rfind(|end| end.task == task && end.step as u64 <= step);
        last.and_then(|end| end.awaits.clone()).unwrap_or_default()
    }
}

/// The program's own frames within the innermost `block_on`. The executor's own work has none.
fn folded(frames: &[Frame]) -> Vec<Frame> {
    let blocks =
        |it: &&Frame| !is_own(it) && it.function.as_ref().is_some_and(|it| it.contains("block_on"));
    frames
        .iter()
        .take_while(|frame| !blocks(frame))
        .filter(|frame| is_own(frame))
        .cloned()
        .collect()
}
