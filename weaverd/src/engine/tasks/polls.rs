//! Decides whether a task whose turn has come is polled or held back.

use super::requeue::{Candidate, Requeue};
use super::{Call, Purpose};
use crate::engine::run::{Flow, Halt};
use crate::engine::{Machine, Outcome};
use crate::process::Loaded;
use crate::schedule::{Choice, ChoiceKind, ThreadId};
use crate::semantics::executors::Hook;
use crate::tasks::{Executor, HOLDS, TaskId, Turn};
use crate::translate::Position;

const SAMPLED: &str = "async tasks are polled in many orders, but not in all";

impl Machine {
    pub(super) fn task_comes_up(&mut self, id: ThreadId, module: &Loaded, hook: Hook) -> Flow {
        let Some(candidate) = self.candidate(id, module, hook) else { return Ok(None) };
        let Candidate { executor, address, function } = candidate;
        let task = self.state.hooked.tasks.identify(executor, address, function);
        if self.varies_tasks() {
            match self.way_to_requeue(id, module, hook, task) {
                Ok(requeue) if self.is_held(id, task)? => return self.requeue(id, requeue),
                Ok(_) => {}
                Err(tasks) => self.note_unvaried(tasks),
            }
        }
        let poll = self.state.hooked.tasks.start_poll(task, id, self.recorder.steps);
        self.await_call(id, hook, Purpose::Poll(task, poll))?;
        Ok(self.is_stuck(task).then_some(Halt::Ended(Outcome::Livelock)))
    }

    pub(super) fn poll_ended(&mut self, id: ThreadId, task: TaskId, poll: usize) {
        let (finished, now) = (self.has_finished(id, task), self.now());
        let tasks = &mut self.state.hooked.tasks;
        tasks.end_poll(task, poll, self.recorder.steps, finished);
        if finished {
            tasks.watch.note_progress(now);
        }
    }

    /// tokio keeps a task that yields out of its queue until a whole batch of others has run. It may
    /// as well come straight back, and then it can overtake a held task without that wait.
    pub(super) fn defer(&mut self, id: ThreadId) {
        if !self.varies_tasks() {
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

    fn is_held(&mut self, id: ThreadId, task: TaskId) -> crate::engine::Result<bool> {
        match self.tasks().holds.turn_of(task, self.tasks().get(task).executor) {
            Turn::Held => return Ok(true),
            Turn::Due => return Ok(false),
            Turn::Open => {}
        }
        if !self.state.gaps.contains(SAMPLED) {
            self.note_gap(SAMPLED);
        }
        let stalls = self.useful_stalls();
        let choice = self.choose(id, ChoiceKind::Poll, (1 + HOLDS.len() + stalls.len()) as u32);
        let Some(index) = (choice.alternative as usize).checked_sub(1) else { return Ok(false) };
        let polls = HOLDS.get(index).copied().unwrap_or(HOLDS[0]);
        self.state.hooked.tasks.holds.hold(task, polls);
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
    pub(super) fn await_call(
        &mut self,
        id: ThreadId,
        hook: Hook,
        purpose: Purpose,
    ) -> crate::engine::Result<()> {
        let Hook::PoolPoll { len, .. } = hook else { return self.await_return(id, purpose) };
        let registers = self.registers(id);
        self.await_return_to(
            registers.rip + len,
            Call { thread: id, stack: registers.rsp, purpose },
        )
    }

    /// Notes a poll, and says whether only tickers have run for so long that nothing else will.
    fn is_stuck(&mut self, task: TaskId) -> bool {
        let (now, tasks) = (self.now(), &mut self.state.hooked.tasks);
        let (polled, horizon) = (tasks.get(task).clone(), tasks.timers.horizon);
        if !tasks.watch.note_poll(&polled, now, horizon) {
            return false;
        }
        if self.is_awaited(task) {
            self.state.hooked.tasks.watch.note_interest(now);
        }
        let Some(stuck) = self.tasks().watch.has_run_out(now, self.patience) else { return false };
        let polls_tasks = |id| self.tasks().polls().iter().any(|poll| poll.thread == id);
        let may_yet_act = self.state.world.live().any(|(id, thread)| {
            let is_polling = stuck.others_finished && thread.progress.sleeps_in_a_loop();
            thread.deadline.is_some() && !is_polling && !polls_tasks(id)
        });
        if may_yet_act || self.awaits_outside() {
            self.state.hooked.tasks.watch.note_progress(now);
            return false;
        }
        if let Some(patience) = self.patience {
            // A schedule keeps its patience only if the execution has outwaited it.
            self.state.world.waits = self.state.world.waits.max(patience + 1);
        }
        self.state.hooked.tasks.watch.verdict = Some(stuck);
        true
    }
}
