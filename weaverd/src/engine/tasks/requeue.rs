//! How each executor's task is recognised, and put back in its queue without being polled.
//!
//! Rust fixes no layout for vtables and wakers, so each word is identified by what it points to.

use std::collections::VecDeque;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use rustc_hash::FxHashSet;

use super::Purpose;
use crate::engine::{Machine, Result};
use crate::process::Loaded;
use crate::schedule::ThreadId;
use crate::semantics::executors::{Hook, POLL_SLOT};
use crate::tasks::{Executor, TaskId};

/// `Poll::<()>::Pending`, as a function returns it.
pub(super) const PENDING: u64 = 1;
/// Where `wake_by_ref` is in a waker's vtable.
const WAKE_BY_REF_SLOT: u64 = 16;
/// How many words of a task's header, and of its vtable, are looked at.
const HEADER_WORDS: usize = 6;
const VTABLE_WORDS: usize = 8;
/// How many words of the stack hold the two frames above async-task's `run`.
const CALLER_WORDS: usize = 24;

/// Bits of the state word that a tokio task starts with.
mod tokio {
    pub const COMPLETE: u64 = 1 << 1;
    pub const NOTIFIED: u64 = 1 << 2;
    pub const JOIN_INTEREST: u64 = 1 << 3;
    pub const JOIN_WAKER: u64 = 1 << 4;
    pub const REFERENCE: u64 = 1 << 6;
}

/// Bits of an async-task task's state word.
mod async_task {
    pub const COMPLETED_OR_CLOSED: u64 = 0b1100;
    pub const AWAITER: u64 = 1 << 5;
    /// No state has this many references, and no pointer is this small.
    pub const MOST: u64 = 1 << 24;
}

/// A task that is about to be polled.
pub(super) struct Candidate {
    pub executor: Executor,
    pub address: u64,
    pub function: u64,
}

/// What the tasks that one function polls have in common.
#[derive(Clone, Copy, Default)]
pub(crate) struct Kind {
    /// The offsets of the state word and of the vtable in their headers.
    state: u64,
    vtable: u64,
    requeue: Option<Requeue>,
}

#[derive(Clone, Copy)]
pub(super) struct Waker {
    pub data: u64,
    pub vtable: u64,
    pub wake_by_ref: u64,
}

/// What a thread does in place of a poll.
#[derive(Clone, Copy)]
pub(super) enum Requeue {
    /// Calls tokio's `schedule`, which takes what `poll` does.
    Schedule(u64),
    /// Marks a tokio task as not queued, and calls this function of its waker.
    Wake(u64),
    /// Calls the function that queued a tokio task, with the same scheduler.
    Repeat { function: u64, scheduler: u64 },
    /// Calls async-task's `schedule`.
    Reschedule(u64),
    /// Wakes the task, and returns `Pending` from the call at this hook.
    WakeAndPend(Waker, Hook),
}

impl Machine {
    /// The task that a thread is about to poll. A blocking task, such as a worker, is none.
    pub(super) fn candidate(
        &mut self,
        id: ThreadId,
        module: &Loaded,
        hook: Hook,
    ) -> Option<Candidate> {
        let mut registers = self.registers(id);
        let (address, function) = (registers.rdi, registers.rip);
        if let Hook::PoolPoll { vtable, .. } = hook {
            self.innermost_call(id).filter(|call| *call == Purpose::Pool)?;
            let [_, _, alignment, function] =
                self.process.read_words(*registers.general_mut()[vtable]).ok()?;
            // A waker's vtable has a function there, and its destructor where a future has `poll`.
            let is_future = alignment.is_power_of_two() && !self.is_code(alignment);
            let executor = Executor::LocalPool;
            return is_future.then_some(Candidate { executor, address, function });
        }
        let executor = if hook == Hook::TokioPoll { Executor::Tokio } else { Executor::AsyncTask };
        if !self.task_kinds.contains_key(&function) {
            let kind = self.learn_kind(module, executor, address, function).unwrap_or_default();
            self.task_kinds.insert(function, kind);
        }
        let vtable = self.task_kinds[&function].vtable;
        let has_owner = executor == Executor::Tokio && module.image.executors().tokio_has_owners;
        let is_blocking = has_owner && vtable != 0 && self.word(address + vtable + 8) == 0;
        if is_blocking && !self.state.hooked.workers.contains(&id) {
            self.state.hooked.workers.push(id);
        }
        (!is_blocking).then_some(Candidate { executor, address, function })
    }

    /// How to put a task back in its queue, or else which tasks cannot be.
    pub(super) fn way_to_requeue(
        &self,
        id: ThreadId,
        module: &Loaded,
        hook: Hook,
        task: TaskId,
    ) -> std::result::Result<Requeue, &'static str> {
        let (known, executors) = (self.tasks().get(task), module.image.executors());
        let requeue = self.task_kinds.get(&known.function).and_then(|kind| kind.requeue);
        match known.executor {
            Executor::LocalPool => {
                let context = self.process.read_words::<3>(self.registers(id).rsi);
                let waker = context.into_iter().flatten().find_map(|word| self.waker_at(word));
                let waker = waker.ok_or("the tasks of this version of LocalPool")?;
                Ok(Requeue::WakeAndPend(waker, hook))
            }
            Executor::AsyncTask if !executors.has_run_loop || self.is_ticked(id, module) => {
                Err("tasks that the program runs one at a time")
            }
            Executor::AsyncTask => requeue.ok_or("the tasks of an executor that it does not know"),
            Executor::Tokio => {
                if let Some(repeat) = requeue.and(self.state.hooked.queued.get(&known.address)) {
                    return Ok(*repeat);
                }
                // These versions tell a task its scheduler at its first poll, and count that.
                let state = self.state_of(task);
                let handles = u64::from(state & tokio::JOIN_INTEREST != 0);
                let is_bound = known.polls > 0 && state / tokio::REFERENCE >= 2 + handles;
                if !executors.tokio_has_owners && !is_bound {
                    return Err("the first polls of tasks in this early version of tokio");
                }
                requeue.ok_or("the tasks of this version of tokio")
            }
        }
    }

    pub(super) fn note_queueing(&mut self, id: ThreadId) -> Result<()> {
        let registers = self.registers(id);
        let [scheduler] = self.process.read_words(registers.rdi)?;
        let repeat = Requeue::Repeat { function: registers.rip, scheduler };
        self.state.hooked.queued.insert(registers.rsi, repeat);
        Ok(())
    }

    /// Sets a thread up to requeue its task. Returns the function that it must then jump to, if any.
    pub(super) fn redirect(&mut self, id: ThreadId, requeue: Requeue) -> Result<Option<u64>> {
        let task = self.registers(id).rdi;
        match requeue {
            Requeue::Schedule(function) => Ok(Some(function)),
            Requeue::Wake(function) => {
                let state = self.word(task) & !tokio::NOTIFIED;
                self.process.write_words(task, &[state]).map(|()| Some(function))
            }
            Requeue::Repeat { function, scheduler } => {
                // It is passed by reference. The word before the vtable links tasks in queues that
                // this scheduler does not have, so it is free.
                let link = task + self.task_kinds[&self.registers(id).rip].vtable - 8;
                self.process.write_words(link, &[scheduler])?;
                let registers = &mut self.context_mut(id).registers;
                (registers.rdi, registers.rsi) = (link, task);
                Ok(Some(function))
            }
            Requeue::Reschedule(function) => {
                // Both flags say whether the task woke itself while it ran.
                self.context_mut(id).registers.rsi = 0;
                self.await_return(id, Purpose::Answer(0)).map(|()| Some(function))
            }
            Requeue::WakeAndPend(waker, hook) => {
                let Hook::PoolPoll { vtable: register, .. } = hook else { return Ok(None) };
                let registers = &mut self.context_mut(id).registers;
                let shifted = waker.vtable + WAKE_BY_REF_SLOT - POLL_SLOT;
                let value = std::mem::replace(registers.general_mut()[register], shifted);
                registers.rdi = waker.data;
                self.await_call(id, hook, Purpose::Pending { register, value }).map(|()| None)
            }
        }
    }

    /// Whether the poll that a thread has just returned from was the task's last.
    pub(super) fn has_finished(&self, id: ThreadId, task: TaskId) -> bool {
        match self.tasks().get(task).executor {
            Executor::Tokio => self.state_of(task) & tokio::COMPLETE != 0,
            Executor::AsyncTask => self.state_of(task) & async_task::COMPLETED_OR_CLOSED != 0,
            Executor::LocalPool => self.registers(id).rax & PENDING == 0,
        }
    }

    /// Whether something awaits the task's handle.
    pub(super) fn is_awaited(&self, task: TaskId) -> bool {
        match self.tasks().get(task).executor {
            Executor::Tokio => self.state_of(task) & tokio::JOIN_WAKER != 0,
            Executor::AsyncTask => self.state_of(task) & async_task::AWAITER != 0,
            // `run` waits for them all.
            Executor::LocalPool => true,
        }
    }

    /// The `Waker` at `address`, if there is one.
    pub(super) fn waker_at(&self, address: u64) -> Option<Waker> {
        let [first, second] = self.process.read_words(address).ok()?;
        [(first, second), (second, first)].into_iter().find_map(|(vtable, data)| {
            self.state.loaded.iter().find(|module| module.is_constant(vtable))?;
            let functions: [u64; 4] = self.process.read_words(vtable).ok()?;
            let wake_by_ref = functions[WAKE_BY_REF_SLOT as usize / 8];
            let is_vtable = functions.iter().all(|function| self.is_code(*function));
            is_vtable.then_some(Waker { data, vtable, wake_by_ref })
        })
    }

    fn is_code(&self, address: u64) -> bool {
        self.state.loaded.iter().any(|module| module.has_code_at(address))
    }

    fn word(&self, address: u64) -> u64 {
        self.process.read_words(address).map_or(0, |[word]| word)
    }

    fn state_of(&self, task: TaskId) -> u64 {
        let task = self.tasks().get(task);
        self.word(task.address + self.task_kinds.get(&task.function).map_or(0, |kind| kind.state))
    }

    /// Whether `tick` or `try_tick` has called the function that a thread is at the start of.
    fn is_ticked(&self, id: ThreadId, module: &Loaded) -> bool {
        let ticks = &module.image.executors().ticks;
        let is_in_tick =
            |word: u64| ticks.iter().any(|tick| tick.contains(&word.wrapping_sub(module.bias)));
        let stack = || self.process.read_words::<CALLER_WORDS>(self.registers(id).rsp);
        !ticks.is_empty() && stack().into_iter().flatten().any(is_in_tick)
    }

    fn learn_kind(
        &self,
        module: &Loaded,
        executor: Executor,
        task: u64,
        poll: u64,
    ) -> Option<Kind> {
        let header: [u64; HEADER_WORDS] = self.process.read_words(task).ok()?;
        let (vtable, functions) = (0..).step_by(8).zip(header).find_map(|(offset, word)| {
            let words: [u64; VTABLE_WORDS] =
                module.is_constant(word).then(|| self.process.read_words(word).ok())??;
            // `schedule` comes before `run`, or straight after `poll`.
            let end = words.iter().position(|function| *function == poll)? + 2;
            Some((offset, words[..end.min(VTABLE_WORDS)].to_vec()))
        })?;
        let executors = module.image.executors();
        let is_among = |set: &FxHashSet<u64>, at: u64| set.contains(&at.wrapping_sub(module.bias));
        let schedule = functions.into_iter().find(|at| is_among(&executors.schedules, *at));
        if executor == Executor::AsyncTask {
            // That of a queued task is the first small odd number in its header.
            let is_state = |word: &u64| *word < async_task::MOST && word & 0b111 == 1;
            let state = 8 * header.iter().position(is_state)? as u64;
            let mut reached = self.references(module, poll, 2).into_iter();
            let is_known = reached.any(|at| is_among(&executors.of_async_executor, at));
            let requeue = schedule.filter(|_| is_known).map(Requeue::Reschedule);
            return Some(Kind { state, vtable, requeue });
        }
        let requeue = if executors.tokio_schedules {
            schedule.map(Requeue::Schedule)
        } else {
            self.references(module, poll, 5).into_iter().find_map(|at| {
                let [_, by_value, by_ref] =
                    module.is_constant(at).then(|| self.process.read_words(at).ok())??;
                let wake = if executors.tokio_counts_notifications { by_value } else { by_ref };
                is_among(&executors.wakes, by_value).then_some(Requeue::Wake(wake))
            })
        };
        Some(Kind { state: 0, vtable, requeue })
    }

    /// The addresses that `function` names, then those that its callees do, down `depth` calls.
    fn references(&self, module: &Loaded, function: u64, depth: u32) -> Vec<u64> {
        let (mut found, mut seen) = (Vec::new(), FxHashSet::default());
        let mut queue = VecDeque::from([(function, 1)]);
        while let Some((start, level)) = queue.pop_front() {
            let range = Some(module.image.function(start.wrapping_sub(module.bias)).range);
            let Some(range) = range.filter(|range| range.start + module.bias == start) else {
                continue;
            };
            let code = self.process.read_bytes(start, range.end - range.start).unwrap_or_default();
            for instruction in Decoder::with_ip(64, &code, start, DecoderOptions::NONE) {
                let slot = instruction.ip_rel_memory_address();
                let target = match instruction.is_ip_rel_memory_operand() {
                    false => instruction.near_branch_target(),
                    true if instruction.mnemonic() == Mnemonic::Lea => slot,
                    true if module.is_constant(slot) => self.word(slot),
                    true => 0,
                };
                if module.range().contains(&target) && seen.insert(target) {
                    found.push(target);
                    queue.extend((level < depth).then_some((target, level + 1)));
                }
            }
        }
        found
    }
}
