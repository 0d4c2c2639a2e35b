//! Runs tickers quickly when nothing else is left, and ends an execution that they keep alive.

use crate::engine::Machine;
use crate::model::fairness::TIMEOUT_WEIGHT;
use crate::schedule::ThreadId;
use crate::tasks::TaskId;

/// A value of `Pace::muted` that mutes a thread's whole stack, and that nothing else sets.
const WHOLLY_MUTED: u64 = u64::MAX - 1;

impl Machine {
    /// While only tickers run, mutes the thread that is `polling` one. Afterwards unmutes them all.
    /// Only tokio shows when its `block_on` is woken, so no other executor's thread may be muted.
    pub(super) fn mute_tickers(&mut self, polling: Option<ThreadId>) {
        if !self.tasks().watch.is_dull() {
            if std::mem::take(&mut self.state.hooked.mutes_tickers) {
                for id in self.threads() {
                    let pace = &mut self.context_mut(id).pace;
                    pace.muted = if pace.muted == WHOLLY_MUTED { 0 } else { pace.muted };
                }
            }
        } else if let Some(id) = polling.filter(|id| self.context(*id).pace.muted == 0) {
            self.context_mut(id).pace.muted = WHOLLY_MUTED;
            self.state.hooked.mutes_tickers = true;
            // What muted code synchronises is not all seen, so later races could be false.
            self.recorder.checker.is_active = false;
            self.note_gap("long runs of tickers are not searched, nor the data races after them");
        }
    }

    /// Notes a poll of `task`, or with `None` of the future in `block_on`. Says whether only tickers
    /// have run for so long that nothing else will.
    pub(super) fn is_stuck(&mut self, task: Option<TaskId>) -> bool {
        let (now, tasks) = (self.task_time(), &mut self.state.hooked.tasks);
        let (polled, horizon) = (task.map(|task| tasks.get(task).clone()), tasks.timers.horizon);
        if !tasks.watch.note_poll(polled.as_ref(), now, horizon) {
            return false;
        }
        // Patience follows the waits of finished executions, and paused time makes no others.
        self.state.world.waits += TIMEOUT_WEIGHT;
        if task.is_some_and(|task| self.is_awaited(task)) {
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
