//! Decides which of an execution's data races count, from the stacks of their accesses.

use std::collections::BTreeMap;

use super::{Error, Execution, Machine, Outcome, Result, Subject};
use crate::debuginfo::{Frame, demangle};
use crate::memory_model::{Access, DataRace, Half, Nature, Ordering};
use crate::schedule::{Check, Step, StepKind, ThreadId};
use crate::semantics::atomics::intends_races;
use crate::semantics::suppressions::Suppressions;

impl Machine {
    /// Tells the model of something that a thread gets from the kernel without a logged call.
    pub(super) fn pass_through_kernel(&mut self, thread: ThreadId) {
        if self.recorder.checker.is_active {
            self.recorder.checker.model.pass_through_kernel(thread);
        }
    }

    /// Checks for races the memory that the system call at `step` has read or written.
    pub(super) fn check_buffers(&mut self, step: u32, buffers: &[(u64, u64, bool)]) {
        let Step { pc, callers, thread, kind, .. } = self.recorder.trace.steps[step as usize];
        for &(address, size, writes) in buffers {
            let (address, size) = (self.state.world.global_address(address), size as u32);
            let nature = Some(Nature::Plain);
            let access = Access { address, pc, size, callers, step, thread, writes, nature };
            self.recorder.checker.buffer(access, &self.state.loaded);
        }
        // Whoever gets the data may use the buffer next.
        if kind == StepKind::Syscall {
            self.pass_through_kernel(thread);
        }
    }

    /// `membarrier`: as if each thread executed a SeqCst fence in between two of the caller's.
    pub(super) fn fence_every_thread(&mut self, caller: ThreadId) {
        let others = self.state.world.live_ids().iter().copied();
        let checker = &mut self.recorder.checker;
        let is_active = checker.is_active;
        for thread in [caller].into_iter().chain(others).chain([caller]).filter(|_| is_active) {
            checker.model.fence(thread, Ordering::SeqCst);
            checker.model.pass_through_kernel(thread);
        }
    }
}

impl Subject {
    /// Makes an execution that passed with a race into a failure.
    pub(super) fn judge_races(&mut self, mut execution: Execution) -> Result<Execution> {
        let checker = &mut self.machine.recorder.checker;
        let model = &checker.model;
        let rules = &execution.schedule.rules;
        if rules.has(Check::Races) || rules.has(Check::WeakMemory) {
            execution.trace.gaps.extend(model.gaps.iter().map(|gap| (*gap).into()));
            execution.trace.gaps.extend(model.has_assumed.then_some(
                "optimised or C code does not show its atomics' orderings, so the strongest were assumed".into(),
            ));
        }
        if std::mem::take(&mut checker.has_unknown_exchange) && rules.has(Check::Spurious) {
            let gap = "optimised or C code does not show which exchanges may fail spuriously";
            execution.trace.gaps.insert(gap.into());
        }
        let model = &mut checker.model;
        if model.races.is_empty() || execution.outcome != Outcome::Pass || !rules.has(Check::Races)
        {
            return Ok(execution);
        }
        let mut races = std::mem::take(&mut model.races);
        if !self.unexcused_races.contains(&races[0].kind()) {
            self.drop_excused(&execution, &mut races)?;
        }
        if let Some(race) = races.into_iter().next() {
            self.unexcused_races.insert(race.kind());
            self.machine.scratch.view.borrow().note_failure();
            execution.outcome = Outcome::DataRace(Box::new(race));
        }
        Ok(execution)
    }

    fn drop_excused(&mut self, execution: &Execution, races: &mut Vec<DataRace>) -> Result<()> {
        let suppressions = self.suppressions()?;
        let steps = races.iter().flat_map(|race| race.accesses).map(|access| access.step.into());
        let mut stacks = BTreeMap::new();
        self.visit(&execution.schedule, &steps.collect(), &mut |machine, thread, step| {
            let (target, mut stack) = (machine.target(), Vec::new());
            for site in target.unwind(&machine.registers(thread)).map(|call| call.site()) {
                let module = target.locate(site).map(|(file, _)| file.path().display().to_string());
                stack.extend(
                    target
                        .frames(site)
                        .into_iter()
                        .map(|frame| (frame, module.clone().unwrap_or_default())),
                );
            }
            stacks.insert(step, stack);
        })?;
        races.retain(|race| {
            let excuse = |access: &Access| {
                let stack = stacks.get(&access.step.into())?;
                Some((access.pc, excuse(&self.machine, &suppressions, access, stack)?))
            };
            let excused: Vec<_> = race.accesses.iter().filter_map(excuse).collect();
            self.machine.recorder.checker.model.excused.extend(&excused);
            excused.is_empty()
        });
        Ok(())
    }

    /// The user's suppressions.
    pub(crate) fn suppressions(&self) -> Result<Suppressions> {
        let loaded = self.launch.suppressions.as_deref().map(Suppressions::load);
        Ok(loaded.transpose().map_err(Error::Suppressions)?.unwrap_or_default())
    }

    /// Makes the executions that follow take these operations to acquire or release.
    pub fn strengthen(&mut self, operations: impl Iterator<Item = (Access, Half)>) {
        let strengthened = operations.map(|(access, half)| (access.pc, access.callers, half));
        self.machine.recorder.checker.model.strengthened = strengthened.collect();
    }
}

/// If an access is excused: the callers with which its instruction is, or `None` for any.
fn excuse(
    machine: &Machine,
    suppressions: &Suppressions,
    access: &Access,
    stack: &[(Frame, String)],
) -> Option<Option<u32>> {
    let own = stack.iter().position(|(frame, _)| !frame.is_runtime()).unwrap_or(0);
    if stack.get(own).and_then(|(frame, _)| frame.function.as_deref()).is_some_and(intends_races) {
        // The copy routines of libc serve everyone.
        return Some(stack[0].0.system.then_some(access.callers));
    }
    let is_named = |(depth, (frame, module)): (usize, &(Frame, String))| {
        let file = frame.location.as_ref().map(|location| location.file.to_string_lossy());
        let names = [frame.function.as_deref(), file.as_deref(), Some(module)];
        names.into_iter().flatten().any(|name| suppressions.excuse(name, depth <= own))
    };
    let variable =
        machine.target().locate(access.address).and_then(|(file, at)| file.symbol_at(at));
    let is_excused = stack.iter().enumerate().any(is_named)
        || variable.map(|symbol| demangle(symbol.mangled)).is_some_and(|path| {
            [&path, path.rsplit("::").next().unwrap_or_default()]
                .iter()
                .any(|name| suppressions.excuse(name, false))
        });
    is_excused.then_some(Some(access.callers))
}
