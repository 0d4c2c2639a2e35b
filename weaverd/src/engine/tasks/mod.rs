//! Stops at the hooks in async executors, to vary which task is polled and where a `select!` starts.
//!
//! A hook is no step. It edits the thread's registers, so that the executor's own code does the rest.

mod polls;
mod requeue;
mod tickers;
mod timers;

use rustc_hash::FxHashMap;

use super::machine::{Machine, Phase};
use super::run::{Flow, Halt, STEP};
use super::{Outcome, Result};
use crate::process::Loaded;
use crate::schedule::{Check, ChoiceKind, StepKind, ThreadId, Trace};
use crate::semantics::executors::Hook;
use crate::sys::abi::flag;
use crate::tasks::{TaskId, Tasks};
use crate::translate::{self, Position, Site};

const MOST_BRANCHES: u32 = 1 << 16;

/// What is to be done when a hooked call returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// It polls a task, in the poll with this index.
    Poll(TaskId, usize),
    /// It polls the tasks of a `LocalPool`.
    Pool,
    /// It returns this in place of its own result.
    Answer(u64),
    /// It wakes a task in place of polling it, and a register was changed to that end.
    Pending { register: usize, value: u64 },
}

/// A hooked call that is under way.
#[derive(Clone, Copy)]
struct Call {
    thread: ThreadId,
    /// The stack pointer once it has returned.
    stack: u64,
    purpose: Purpose,
}

/// What the hooks know of an execution.
#[derive(Clone, Default)]
pub(crate) struct Hooked {
    tasks: Tasks,
    /// Each thread's are in order, the innermost last.
    calls: Vec<Call>,
    /// How to queue again each task that an early version of tokio has just queued, by its address.
    queued: FxHashMap<u64, requeue::Requeue>,
    /// Whether some thread is muted because only tickers run.
    mutes_tickers: bool,
    /// The threads that run blocking tasks, as a runtime's workers do.
    workers: Vec<ThreadId>,
    /// The choice points at which a worker came to a task: each one's index, and that of its poll.
    workers_points: Vec<(usize, usize)>,
}

/// What has been learnt of each function that polls tasks. It holds for every execution.
pub(super) type TaskKinds = FxHashMap<u64, requeue::Kind>;

impl Machine {
    /// The async tasks of this execution.
    pub fn tasks(&self) -> &Tasks {
        &self.state.hooked.tasks
    }

    /// Whether the program links an async executor that Weaver has hooks in.
    pub fn has_executor(&self) -> bool {
        let has_hooks = |program: &Loaded| !program.image.executors().hooks.is_empty();
        self.state.loaded.first().is_some_and(has_hooks)
    }

    /// Carries out a system call of native code. Hooks are only in translated code, so a program
    /// with an executor changes to that as soon as its own work begins.
    pub(super) fn native_syscall(&mut self, id: ThreadId) -> Flow {
        let number = self.registers(id).rax as libc::c_long;
        let halt = self.syscall(id)?;
        // The dynamic loader sets no handler, and Rust's runtime sets one before `main`.
        let has_begun = match self.state.has_harness {
            true => !self.is_harness(id),
            false => number == libc::SYS_rt_sigaction,
        };
        self.state.translated |= has_begun && self.has_executor();
        Ok(halt)
    }

    /// Deals with a thread that has stopped at the start of a hooked instruction.
    pub(super) fn hook_reached(&mut self, id: ThreadId, site: &Site) -> Flow {
        self.place(id, site.pc, self.translator.position(site));
        let loaded = self.state.loaded.clone();
        let Some(module) = loaded.iter().find(|module| module.has_code_at(site.pc)) else {
            return Ok(None);
        };
        let Some(&hook) = module.image.executors().hooks.get(&(site.pc - module.bias)) else {
            return Ok(None);
        };
        if let Some(halt) = self.start_of_search(hook) {
            self.place(id, site.pc, Position::Instruction);
            return Ok(Some(halt));
        }
        self.leave_calls(id);
        match hook {
            Hook::TokioPoll | Hook::AsyncTaskRun | Hook::PoolPoll { .. } => {
                return self.task_comes_up(id, module, hook);
            }
            Hook::Timer => return self.timer_is_set(id, module),
            Hook::TokioQueue => self.note_queueing(id)?,
            Hook::PoolRun => self.await_return(id, Purpose::Pool)?,
            Hook::Select => self.select(id)?,
            Hook::Defer => self.defer(id),
            Hook::WakeMain if self.tasks().timers.any() && self.is_stuck(None) => {
                return Ok(Some(Halt::Ended(Outcome::Livelock)));
            }
            Hook::WakeMain => {
                let now = self.task_time();
                self.state.hooked.tasks.watch.note_interest(now);
                self.mute_tickers(None);
            }
            Hook::PauseTime => self.state.hooked.tasks.timers.paused = true,
            Hook::AdvanceTime => self.paused_time_jumps(id),
            Hook::Unknown(executor) => self.note_unvaried(&format!("the tasks of {executor}")),
        }
        Ok(None)
    }

    /// Deals with a thread that has returned to where a hooked call once did.
    pub(super) fn hook_returned(&mut self, id: ThreadId, site: &Site) -> Flow {
        self.place(id, site.pc, Position::Instruction);
        self.leave_calls(id);
        Ok(None)
    }

    /// Adds what the end of an execution shows to its trace.
    pub(super) fn conclude_tasks(&self, trace: &mut Trace) {
        trace.gaps.extend(self.timers_out_of_reach());
        self.drop_idle_points(trace);
        if self.varies_tasks() && !self.state.hooked.workers.is_empty() {
            let polls = self.tasks().polls().iter();
            trace.polls = polls.map(|poll| (poll.thread, poll.steps.clone())).collect();
        }
    }

    /// A program may do all its work on one thread, so its search starts at the first choice.
    fn start_of_search(&self, hook: Hook) -> Option<Halt> {
        use Hook::*;
        let has_choice =
            matches!(hook, TokioPoll | AsyncTaskRun | PoolRun | Select | Timer | Unknown(_));
        match self.state.phase {
            Phase::Outside if has_choice && self.state.whole_program => Some(Halt::Spawn),
            Phase::Preparing { until_race: false } if has_choice => Some(Halt::Start),
            _ => None,
        }
    }

    fn varies_tasks(&self) -> bool {
        self.state.phase == Phase::Searching && self.rules.has(Check::TaskOrder)
    }

    fn note_unvaried(&mut self, tasks: &str) {
        if self.varies_tasks() {
            self.note_gap(format!("Weaver does not reorder {tasks}"));
        }
    }

    fn select(&mut self, id: ThreadId) -> Result<()> {
        let branches = self.registers(id).rdi as u32;
        let is_varied = self.varies_tasks() && !self.state.hooked.mutes_tickers;
        if !is_varied || !(2..MOST_BRANCHES).contains(&branches) {
            return Ok(());
        }
        let choice = self.choose(id, ChoiceKind::Branch, branches);
        let [code] = self.process.read_words(self.registers(id).rsp)?;
        let first = self.state.hooked.tasks.branches.first(code, branches, choice.alternative);
        if choice.alternative != 0 {
            self.remark(
                choice,
                "tries the branches of a `select!` in another order",
                "A `select!` that is not biased picks at random among its ready branches.",
            );
        }
        self.await_return(id, Purpose::Answer(first.into()))
    }

    /// Has a thread that is at the start of a function stop again when that returns.
    fn await_return(&mut self, id: ThreadId, purpose: Purpose) -> Result<()> {
        let stack = self.registers(id).rsp;
        let [returns_to] = self.process.read_words(stack)?;
        self.await_return_to(returns_to, Call { thread: id, stack: stack + 8, purpose })
    }

    fn await_return_to(&mut self, pc: u64, call: Call) -> Result<()> {
        self.state.hooked.calls.push(call);
        let mut subject =
            translate::Subject { process: &mut self.process, modules: &self.state.loaded };
        self.translator.hook_return(&mut subject, pc);
        Ok(())
    }

    fn innermost_call(&self, id: ThreadId) -> Option<Purpose> {
        self.state.hooked.calls.iter().rfind(|call| call.thread == id).map(|call| call.purpose)
    }

    /// Ends the calls that a thread has left: by returning just now, or earlier by a panic.
    fn leave_calls(&mut self, id: ThreadId) {
        let stack = self.registers(id).rsp;
        let is_left = |call: &Call| call.thread == id && call.stack <= stack;
        while let Some(index) = self.state.hooked.calls.iter().rposition(is_left) {
            let call = self.state.hooked.calls.remove(index);
            let registers = &mut self.context_mut(id).registers;
            match call.purpose {
                Purpose::Poll(task, poll) => self.poll_ended(id, task, poll),
                Purpose::Answer(result) if call.stack == stack => registers.rax = result,
                Purpose::Pending { register, value } if call.stack == stack => {
                    *registers.general_mut()[register] = value;
                    registers.rax = requeue::PENDING;
                }
                _ => {}
            }
        }
    }

    /// Lets other threads run before this one goes on at `pc`, which is then a step.
    fn give_way(&mut self, id: ThreadId, pc: u64) -> Flow {
        self.place(id, pc, Position::Returning);
        self.context_mut(id).pace.call_flags = STEP | flag::UNMUTABLE;
        self.recorder.returns_as(id, StepKind::Yield, 0);
        self.state.world.thread_mut(id).progress.yielding = true;
        Ok(Some(Halt::Paused))
    }
}
