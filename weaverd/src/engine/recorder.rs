//! Turns the agent's log into a trace.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::calls;
use super::checker::Checker;
use super::machine::{Machine, Phase};
use crate::schedule::{
    Chooser, Detail, Edge, Grant, Segment, Step, StepKind, ThreadId, Trace, Until,
};
use crate::semantics::roles::Blind;
use crate::sys::abi::flag;
use crate::sys::abi::layout::{LOG, SHADOW};
use crate::translate::SiteKind;

/// The most steps kept of an execution in a search, and of one that is replayed.
const AFFORDABLE_STEPS: usize = 100_000;
const MOST_STEPS: usize = 2_000_000;

/// What is carried over to a thread's next step.
#[derive(Default)]
struct Carried {
    last_step: Option<u32>,
    /// Steps that the next one comes after.
    after: Vec<(u32, bool)>,
    /// A thread that it is joining.
    joining: Option<ThreadId>,
    /// Whether it has waited for the threads of a `std::thread::scope`.
    has_ended_scope: bool,
    is_leaving_scope: bool,
    /// What its next return from the kernel really is.
    returns_as: Option<(StepKind, u64)>,
}

#[derive(Default)]
pub(crate) struct Recorder {
    pub trace: Trace,
    /// Every grant, as it was carried out, and `None` for each time that nothing could run.
    pub grants: Vec<Option<Grant>>,
    pub preemptions: usize,
    pub chooser: Chooser,
    pub checker: Checker,
    /// Whether some execution has been checked for races past the end of its trace.
    pub has_checked_deeply: bool,
    /// How many steps have been logged.
    pub steps: u64,
    /// Whether the last grant ended at its limit.
    pub is_due: bool,
    /// Whether the segments count every step, and so make a schedule.
    pub counts_everything: bool,
    /// Whether the running thread has executed `pause` since its last tick.
    pub paused: bool,
    /// Whether a thread has executed an atomic since loop iterations were last charged for.
    pub has_atomics: bool,
    detail: Option<Detail>,
    focus: u128,
    threads: Vec<Carried>,
    /// The last steps of the threads whose muted code has changed each atomic.
    released: FxHashMap<u64, Vec<(ThreadId, u32)>>,
    /// Those of the atomics that count a scope's running threads.
    scope_counts: rustc_hash::FxHashSet<u64>,
}

impl Recorder {
    fn carried(&mut self, thread: ThreadId) -> &mut Carried {
        if self.threads.len() <= thread.index() {
            self.threads.resize_with(thread.index() + 1, Carried::default);
        }
        &mut self.threads[thread.index()]
    }

    /// Orders the next step of `later` after all that `earlier` has done.
    pub fn order(&mut self, earlier: ThreadId, later: ThreadId, timed: bool) {
        if self.checker.is_active {
            self.checker.model.order(earlier, later);
        }
        if earlier != later && self.trace.steps.len() < self.limit() {
            let earlier = self.carried(earlier);
            let steps: Vec<_> = earlier
                .after
                .iter()
                .copied()
                .chain(earlier.last_step.map(|step| (step, timed)))
                .collect();
            self.carried(later).after.extend(steps);
        }
    }

    pub fn returns_as(&mut self, thread: ThreadId, kind: StepKind, address: u64) {
        self.carried(thread).returns_as = Some((kind, address));
    }

    pub fn note_grant(&mut self, grant: Grant) {
        self.grants.push(Some(grant));
        self.is_due = false;
        let segments = &mut self.trace.segments;
        if !grant.stall.is_zero() || segments.last().is_none_or(|last| last.thread != grant.thread)
        {
            segments.push(Segment { thread: grant.thread, steps: 0, stall: grant.stall });
        }
    }

    fn limit(&self) -> usize {
        match self.detail {
            None => 0,
            Some(Detail::Everything) => MOST_STEPS,
            Some(_) => AFFORDABLE_STEPS,
        }
    }

    #[inline]
    fn push(&mut self, mut step: Step) {
        let index = self.trace.steps.len() as u32;
        self.carried(step.thread);
        let carried = &mut self.threads[step.thread.index()];
        if step.kind == StepKind::Resume {
            (step.kind, step.address) = carried.returns_as.take().unwrap_or((StepKind::Resume, 0));
        }
        carried.last_step = Some(index);
        if !carried.after.is_empty() {
            self.trace.edges.extend(carried.after.drain(..).map(|(from, timed)| Edge {
                from,
                to: index,
                timed,
            }));
        }
        self.trace.steps.push(step);
    }

    fn release(&mut self, thread: ThreadId, address: u64) {
        if std::mem::take(&mut self.carried(thread).is_leaving_scope) {
            self.scope_counts.insert(address);
        }
        if let Some(step) = self.carried(thread).last_step {
            let released = self.released.entry(address).or_default();
            released.retain(|(other, _)| *other != thread);
            released.push((thread, step));
        }
    }

    fn await_scope(&mut self, thread: ThreadId, address: u64) {
        self.carried(thread).has_ended_scope = true;
        let released = self.released.remove(&address).unwrap_or_default();
        let others = released.into_iter().filter(|(other, _)| *other != thread);
        self.carried(thread).after.extend(others.map(|(_, step)| (step, false)));
    }
}

impl Machine {
    /// Starts a trace, or with `None` logs as little as possible and keeps nothing.
    pub(super) fn start_recording(&mut self, detail: Option<Detail>) {
        let needs_model = self.choices.fixed.iter().any(|choice| choice.kind.is_at_atomic());
        // Grants that counted steps in focus are repeated with everything logged.
        let focus =
            if let Some(Detail::Contended(focus)) = detail { focus } else { self.recorder.focus };
        let detail = detail.map(|detail| match detail {
            Detail::Contended(_) if needs_model => Detail::Affordable,
            _ => detail,
        });
        let everything = matches!(detail, Some(Detail::Everything | Detail::Affordable));
        let mut trace = std::mem::take(&mut self.recorder.trace);
        trace.steps.clear();
        let trace = Trace { steps: trace.steps, whole: everything, ..Trace::default() };
        let chooser = Chooser::new(&self.choices);
        let mut checker = std::mem::take(&mut self.recorder.checker);
        checker.start(&self.rules, everything);
        self.process.shared.control_mut().logs_notes = checker.is_active;
        self.recorder = Recorder {
            trace,
            checker,
            has_checked_deeply: self.recorder.has_checked_deeply,
            chooser,
            detail,
            counts_everything: everything,
            ..Recorder::default()
        };
        self.process.shared.control_mut().log_next = LOG;
        self.recorder.focus = focus;
        self.watch(everything, focus);
    }

    /// Sets which addresses are logged.
    pub(super) fn watch(&mut self, everything: bool, focus: u128) {
        let (live, freed) =
            self.process.shared.control_mut().classes.split_at_mut(flag::FREED.into());
        live.fill(flag::LOGGED | flag::CONTENDED);
        live[0] = if everything { flag::LOGGED } else { 0 };
        for class in (1..live.len()).filter(|class| focus >> class & 1 != 0) {
            live[class] |= flag::FOCUS;
        }
        freed.iter_mut().zip(live).for_each(|(freed, live)| *freed = *live | flag::FREED);
    }

    /// Notes that threads contend for `bytes`, which belong to `class`.
    pub(crate) fn mark(&mut self, bytes: Range<u64>, class: u8) {
        let shadow =
            self.process.shared.bytes(SHADOW + u64::from(bytes.start as u32), bytes.count());
        shadow.iter_mut().for_each(|byte| *byte = *byte & flag::FREED | class);
    }

    pub(crate) fn class_at(&self, address: u64) -> u8 {
        self.process.shared.shadow(address) & !flag::FREED
    }

    /// Stops logging plain accesses once the trace has no room for them, if `until` allows it.
    pub(super) fn lighten_logging(&mut self, until: Until) {
        let recorder = &mut self.recorder;
        let is_full = recorder.detail == Some(Detail::Affordable) && !recorder.trace.whole;
        // Races are checked to the end of one long execution, and of each that is replayed.
        if is_full && recorder.has_checked_deeply {
            recorder.checker.give_up();
        }
        recorder.checker.keep_within_limits(recorder.steps);
        self.process.shared.control_mut().logs_notes = recorder.checker.is_active;
        if is_full
            && !recorder.checker.is_active
            && !matches!(until, Until::Steps(_))
            && std::mem::take(&mut recorder.counts_everything)
        {
            self.watch(false, self.recorder.focus);
        }
    }

    /// Empties the log, all of which is the running thread's.
    pub(super) fn drain_log(&mut self) {
        if self.state.phase == Phase::Searching {
            self.record_log();
        }
        self.process.shared.control_mut().log_next = LOG;
    }

    /// Logs a step of a thread that runs untranslated code.
    pub(super) fn record_native_step(
        &mut self,
        thread: ThreadId,
        pc: u64,
        kind: StepKind,
        futex: Option<u64>,
    ) {
        let (address, size) = futex.map_or((0, 0), |at| (self.state.world.global_address(at), 4));
        self.pass_through_kernel(thread);
        let recorder = &mut self.recorder;
        if recorder.trace.steps.len() < recorder.limit() {
            recorder.push(Step {
                address,
                pc,
                size,
                bulk: false,
                callers: 0,
                adds: false,
                thread,
                kind,
                class: 0,
            });
        } else {
            recorder.trace.whole = false;
        }
        recorder.steps += 1;
        recorder.trace.segments.last_mut().into_iter().for_each(|segment| segment.steps += 1);
    }

    /// Says more exactly what the system call that a thread is making touches.
    pub(super) fn amend_step(&mut self, thread: ThreadId, kind: StepKind, objects: u64) {
        let pc = self.registers(thread).rip - calls::SYSCALL_BYTES;
        let is_kept = self.recorder.trace.steps.len() as u64 == self.recorder.steps;
        let last = self.recorder.trace.steps.last_mut();
        if let Some(step) = last.filter(|step| is_kept && (step.thread, step.pc) == (thread, pc)) {
            (step.kind, step.address, step.size) = (kind, objects, 0);
        }
    }

    fn record_log(&mut self) {
        let Machine { recorder, process, translator, state, .. } = self;
        let id = state.world.running;
        let thread = state.world.thread(id);
        let (limit, mut steps) = (recorder.limit(), 0);
        recorder.checker.stack = process.shared.context(id.index()).registers.rsp;
        for record in process.shared.log() {
            let Some(site) = translator.site(record.site) else { continue };
            let is_step = record.flags & flag::LOGGED != 0;
            steps += u64::from(is_step);
            recorder.paused |= site.kind == SiteKind::Pause;
            recorder.has_atomics |= site.kind == SiteKind::Atomic;
            let has_room = recorder.trace.steps.len() < limit;
            recorder.trace.whole &= has_room;
            if !has_room && !recorder.checker.is_active {
                continue;
            }
            if is_step
                && let Some(joined) =
                    recorder.threads.get_mut(id.index()).and_then(|it| it.joining.take())
            {
                recorder.order(joined, id, false);
            }
            let checker = &mut recorder.checker;
            let is_checked = checker.is_active && !(is_step && checker.is_repeat(id, site, record));
            if !has_room && !is_checked {
                continue;
            }
            let mut address = record.address;
            let index = recorder.steps + steps - u64::from(is_step);
            match site.kind {
                SiteKind::Note(_) | SiteKind::Barrier => {
                    recorder.checker.note(id, site, record, &mut recorder.trace, &state.loaded);
                    continue;
                }
                // Optimised, a scope's wait is inlined and cannot be muted.
                SiteKind::Read if recorder.scope_counts.contains(&address) => {
                    recorder.await_scope(id, address)
                }
                _ if is_step => {}
                SiteKind::Atomic => recorder.release(id, address),
                SiteKind::Await => recorder.await_scope(id, address),
                SiteKind::LeaveScope => recorder.carried(id).is_leaving_scope = true,
                SiteKind::Park if recorder.carried(id).has_ended_scope => {
                    recorder.trace.gaps.insert(Blind::ParkToken.gap().into());
                }
                SiteKind::Unseen(what) => drop(recorder.trace.gaps.insert(what.gap().into())),
                SiteKind::Join => {
                    let is_it = |other: &ThreadId| {
                        state.world.thread(*other).process == thread.process
                            && process.shared.context(other.index()).registers.fs_base == address
                    };
                    recorder.carried(id).joining = state.world.ids_by_pointer(address).find(is_it);
                }
                _ => {}
            }
            if !is_step && !recorder.checker.is_active {
                continue;
            }
            let kind = match site.kind {
                SiteKind::Read | SiteKind::Await => StepKind::Read,
                SiteKind::Write => StepKind::Write,
                SiteKind::Atomic => StepKind::Atomic,
                SiteKind::Free => StepKind::Free,
                SiteKind::Syscall => calls::step_kind(record.extra, address, &state.world),
                SiteKind::Pause => StepKind::Yield,
                SiteKind::Probe => StepKind::Probe,
                _ => StepKind::Resume,
            };
            let mut size = site.bytes(record);
            match kind {
                StepKind::Exit => (address, size) = (thread.exit_word, 4),
                StepKind::Wait | StepKind::Wake => size = 4,
                StepKind::Read if site.kind == SiteKind::Await => size = 8,
                StepKind::Syscall
                | StepKind::Local
                | StepKind::Clock
                | StepKind::Yield
                | StepKind::Spawn => (address, size) = (0, 0),
                _ => {}
            }
            if size > 0 || kind == StepKind::Free {
                address = state.world.global_address(address);
            }
            let class = if record.flags & flag::CONTENDED == 0 {
                0
            } else {
                process.shared.shadow(record.address) & !flag::FREED
            };
            let (callers, adds) = (record.callers, site.adds);
            let step = Step {
                address,
                pc: site.pc,
                size,
                callers,
                adds,
                bulk: site.is_bulk,
                thread: id,
                kind,
                class,
            };
            if is_checked {
                recorder.checker.step(&step, site, index, is_step, &state.loaded);
            }
            if is_step && has_room {
                recorder.push(step);
            }
        }
        recorder.steps += steps;
        if let Some(segment) = recorder.trace.segments.last_mut() {
            segment.steps += steps;
        }
    }
}
