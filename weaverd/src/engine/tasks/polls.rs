//! Decides whether a task whose turn has come is polled or held back.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::requeue::{Candidate, Requeue};
use super::{Call, Purpose};
use crate::engine::run::{Flow, Halt};
use crate::engine::{Machine, Outcome, Result};
use crate::process::Loaded;
use crate::schedule::{Choice, ChoiceKind, ThreadId, Trace};
use crate::semantics::executors::Hook;
use crate::tasks::{Executor, HOLDS, TaskId, Turn};
use crate::translate::Position;

/// How many tasks, and polls of each, are ranked apart from the rest.
const DISTINCT_TASKS: u32 = 5;
const DISTINCT_POLLS: u64 = 5;

const SAMPLED: &str = "async tasks are polled in many orders, but not in all";

impl Machine {
    pub(super) fn task_comes_up(&mut self, id: ThreadId, module: &Loaded, hook: Hook) -> Flow {
        let Some(candidate) = self.candidate(id, module, hook) else { return Ok(None) };
        let Candidate { executor, address, function } = candidate;
        let task = self.state.hooked.tasks.identify(executor, address, function);
        if self.varies_tasks() && !self.state.hooked.mutes_tickers {
            match self.way_to_requeue(id, module, hook, task) {
                Ok(requeue) if self.is_held(id, task)? => return self.requeue(id, requeue),
                Ok(_) => {}
                Err(tasks) => self.note_unvaried(tasks),
            }
        }
        if self.is_stuck(Some(task)) {
            return Ok(Some(Halt::Ended(Outcome::Livelock)));
        }
        self.mute_tickers(Some(id).filter(|_| executor == Executor::Tokio));
        self.state.hooked.queued.remove(&address);
        let poll = self.state.hooked.tasks.start_poll(task, id, self.recorder.steps);
        self.await_call(id, hook, Purpose::Poll(task, poll))?;
        Ok(None)
    }

    pub(super) fn poll_ended(&mut self, id: ThreadId, task: TaskId, poll: usize) {
        let (finished, now) = (self.has_finished(id, task), self.task_time());
        let tasks = &mut self.state.hooked.tasks;
        tasks.end_poll(task, poll, self.recorder.steps, finished);
        if finished {
            tasks.watch.note_interest(now);
            self.mute_tickers(None);
        }
    }

    /// tokio keeps a task that yields out of its queue until a whole batch of others has run. It may
    /// as well come straight back, and then it can overtake a held task without that wait.
    pub(super) fn defer(&mut self, id: ThreadId) {
        if !self.varies_tasks() || self.state.hooked.mutes_tickers {
            return;
        }
        let Some(Purpose::Poll(task, _)) = self.innermost_call(id) else {
            return self.state.hooked.tasks.holds.note_turn();
        };
        let Some(waker) = self.waker_at(self.registers(id).rdi) else { return };
        if !self.tasks().holds.any() {
            let choice = self.choose(id, ChoiceKind::Poll, 2);
            if choice.alternative == 0 {
                return;
            }
            self.remark_on_order(choice, task, format!("queues {task} again as soon as it yields"));
        }
        self.context_mut(id).registers.rdi = waker.data;
        self.place(id, waker.wake_by_ref, Position::Instruction);
    }

    fn is_held(&mut self, id: ThreadId, task: TaskId) -> Result<bool> {
        let executor = self.tasks().get(task).executor;
        match self.state.hooked.tasks.holds.turn_of(task, executor) {
            Turn::Held => return Ok(true),
            Turn::Due => return Ok(false),
            Turn::Open => {}
        }
        if !self.state.gaps.contains(SAMPLED) {
            self.note_gap(SAMPLED);
        }
        let stalls = self.useful_stalls();
        let choice = self.choose(id, ChoiceKind::Poll, (1 + HOLDS.len() + stalls.len()) as u32);
        self.describe_point(id, task);
        let Some(index) = (choice.alternative as usize).checked_sub(1) else { return Ok(false) };
        let polls = HOLDS.get(index).copied().unwrap_or(HOLDS[0]);
        self.state.hooked.tasks.holds.hold(task, polls);
        self.state.hooked.tasks.held.push((self.recorder.steps, task));
        match index.checked_sub(HOLDS.len()) {
            Some(stall) => self.stall(choice, stalls[stall], &format!("holds {task} back for"))?,
            None => {
                let until = match polls {
                    _ if index == 0 => "while other tasks run".into(),
                    1 => "for one other poll".into(),
                    _ => format!("for {polls} other polls"),
                };
                self.remark_on_order(choice, task, format!("holds {task} back {until}"));
            }
        }
        Ok(true)
    }

    /// Helps strategies to rank the choice point just passed, at which a thread came to `task`.
    fn describe_point(&mut self, id: ThreadId, task: TaskId) {
        let (hooked, points) = (&mut self.state.hooked, &mut self.recorder.trace.choice_points);
        if hooked.workers.contains(&id) {
            hooked.workers_points.push((points.len() - 1, hooked.tasks.polls().len()));
        } else if let Some(point) = points.last_mut() {
            // With no threads to race, it pays to try each of the first few `.await`s in turn.
            let place =
                (task.0.min(DISTINCT_TASKS), hooked.tasks.get(task).polls.min(DISTINCT_POLLS));
            point.context = FxBuildHasher.hash_one((point.context, place));
        }
    }

    /// Drops a worker's choice points after which no other task was polled. Holding a task there
    /// only lets other threads get ahead, as a preemption does.
    pub(super) fn drop_idle_points(&self, trace: &mut Trace) {
        let polls = self.tasks().polls();
        let other =
            polls.iter().rposition(|poll| Some(poll.task) != polls.last().map(|it| it.task));
        let points = self.state.hooked.workers_points.iter().rev();
        for (point, _) in points.take_while(|(_, poll)| other.is_none_or(|other| *poll > other)) {
            if trace.choice_points.get(*point).is_some_and(|it| it.taken.alternative == 0) {
                trace.choice_points.remove(*point);
            }
        }
    }

    fn remark_on_order(&mut self, choice: Choice, task: TaskId, event: String) {
        let executor = match self.tasks().get(task).executor {
            Executor::Tokio => "tokio",
            Executor::AsyncTask => "async-executor",
            Executor::LocalPool => "`LocalPool`",
        };
        let reason = format!(
            "{executor} may poll ready tasks in any order, so this one is allowed, but it is not \
             the one that {executor} takes here today. `--without task-order` keeps to that."
        );
        self.remark(choice, event, reason);
    }

    fn requeue(&mut self, id: ThreadId, requeue: Requeue) -> Flow {
        self.state.hooked.tasks.holds.note_requeue();
        // Going round the queue is no sign of a livelock, since every hold ends.
        self.state.world.inputs += 1;
        let Some(function) = self.redirect(id, requeue)? else { return Ok(None) };
        let others_can_run =
            self.state.world.live().any(|(other, thread)| other != id && thread.wait().is_none());
        if others_can_run {
            return self.give_way(id, function);
        }
        self.place(id, function, Position::Instruction);
        Ok(None)
    }

    /// Awaits the return of the call that `hook` is at, or of the function that it starts.
    pub(super) fn await_call(&mut self, id: ThreadId, hook: Hook, purpose: Purpose) -> Result<()> {
        let Hook::PoolPoll { len, .. } = hook else { return self.await_return(id, purpose) };
        let registers = self.registers(id);
        self.await_return_to(
            registers.rip + len,
            Call { thread: id, stack: registers.rsp, purpose },
        )
    }
}
