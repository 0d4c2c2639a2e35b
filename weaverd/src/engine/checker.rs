//! Feeds an execution's log to the memory model, and notes the choice points that it finds.

use std::hash::BuildHasher;

use rustc_hash::FxHashMap;

use crate::debuginfo::{Accesses, DebugFile, Frame};
use crate::memory_model::{Access, Effect, MemoryModel, Nature, Operation, Ordering};
use crate::process::{Image, Loaded};
use crate::schedule::{
    Check, Choice, ChoiceKind, ChoicePoint, Rules, Step, StepKind, ThreadId, Trace,
};
use crate::semantics::atomics::{
    self, AtomicFunction, acquires, is_atomic_function, is_std, is_synchronising,
};
use crate::sys::abi::{Note, Record};
use crate::translate::{Site, SiteKind};

/// Past these the rest of an execution goes unchecked, which is a gap.
pub const MOST_CHECKED_STEPS: u64 = 50_000_000;
const MOST_MODEL_BYTES: usize = 1 << 30;
const MOST_CHOICE_POINTS: usize = 4096;
/// How near the stack pointer an atomic must be to count as a local.
const FRAME_BYTES: u64 = 64 << 10;

/// Finds out, once for each instruction, what its access is.
#[derive(Default)]
struct Natures {
    /// By image, since processes have different programs at one address.
    known: FxHashMap<(*const Image, u64, Question), Nature>,
    acquiring: FxHashMap<(u64, bool), bool>,
    accesses: Accesses,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Read,
    Write,
    Locked,
}

impl Natures {
    fn of(&mut self, modules: &[Loaded], pc: u64, question: Question) -> Nature {
        let Natures { known, accesses, .. } = self;
        let Some(module) = modules.iter().find(|module| module.has_code_at(pc)) else {
            return Nature::Uncertain;
        };
        let mut find = || {
            let address = module.module().file_address(pc)?;
            let name = module.image.symbol(address.0).map_or("", |(_, name, _)| name);
            let file = DebugFile::open(&module.image.path).ok()?;
            // An optimiser inlines the program's own code into std's functions.
            let is_whole = module.image.is_dev_build();
            if module.image.is_runtime() || file.is_system() || is_whole && is_synchronising(name) {
                return Some(Nature::Trusted);
            }
            let is_std = is_std(name);
            // Precompiled std is optimised, and is trusted even where it writes.
            let writes = question == Question::Write && !is_std;
            if question != Question::Locked && accesses.is_plain(file, address, writes) {
                return Some(Nature::Plain);
            }
            let is_runtime = |frame: &Frame| frame.location.is_some() && frame.is_runtime();
            let frames = file.frames(address);
            // An atomic that is inlined belongs to whoever called it.
            let is_atomic =
                |frame: &&Frame| frame.function.as_deref().is_some_and(is_atomic_function);
            let caller =
                frames.iter().find(|frame| !is_atomic(frame)).filter(|_| is_atomic(&&frames[0]));
            (caller.is_some_and(is_runtime) || frames.iter().all(is_runtime))
                .then_some(Nature::Trusted)
        };
        *known
            .entry((std::sync::Arc::as_ptr(&module.image), pc, question))
            .or_insert_with(|| find().unwrap_or(Nature::Uncertain))
    }

    /// Whether a locked instruction in trusted code acquires.
    fn acquires(&mut self, modules: &[Loaded], pc: u64, is_muted: bool) -> bool {
        *self.acquiring.entry((pc, is_muted)).or_insert_with(|| {
            let symbol =
                modules.iter().find_map(|module| module.image.symbol(pc.wrapping_sub(module.bias)));
            acquires(symbol.map_or("", |(_, name, _)| name), is_muted)
        })
    }

    fn classifier(&mut self, modules: &[Loaded]) -> impl FnMut(u64, bool) -> Nature {
        move |pc, writes| {
            self.of(modules, pc, if writes { Question::Write } else { Question::Read })
        }
    }
}

fn is_load_or_store(site: &Site) -> bool {
    matches!(site.kind, SiteKind::Read | SiteKind::Write) && site.atomic.is_none()
}

/// An atomic function's access that has been logged, and whose note is still to come.
#[derive(Clone, Copy)]
pub struct Pending {
    pub access: Access,
    pub function: AtomicFunction,
    pub is_locked: bool,
    /// Whether its instruction is a compare-and-exchange.
    compares: bool,
    context: u64,
    /// False in muted code, where it is no step.
    pub is_step: bool,
}

#[derive(Default)]
pub struct Checker {
    pub model: MemoryModel,
    /// Whether the model is following this execution.
    pub is_active: bool,
    pub offers_weak: bool,
    offers_failures: bool,
    /// Whether the program has made an exchange that may be a weak one.
    pub has_unknown_exchange: bool,
    pub pending: Option<Pending>,
    /// How many atomic operations each thread has made.
    operations: Vec<u32>,
    /// The running thread's stack pointer at its latest stop.
    pub stack: u64,
    /// The latest thread to have had each block of thread-local storage.
    storage: FxHashMap<u64, ThreadId>,
    natures: Natures,
}

impl Checker {
    /// Starts an execution. The model needs every access to be logged.
    pub fn start(&mut self, rules: &Rules, logs_everything: bool) {
        (self.offers_weak, self.offers_failures) =
            (rules.has(Check::WeakMemory), rules.has(Check::Spurious));
        self.is_active = logs_everything
            && (self.offers_weak || self.offers_failures || rules.has(Check::Races));
        (self.pending, self.has_unknown_exchange) = (None, false);
        self.operations.clear();
        self.storage.clear();
        self.model.start();
    }

    /// Notes that a thread starts. glibc may give it the stack of one that has gone.
    pub fn thread_starts(&mut self, thread: ThreadId, storage: u64) {
        if self.is_active
            && let Some(gone) = self.storage.insert(storage, thread)
        {
            self.model.order(gone, thread);
        }
    }

    /// Leaves the rest of the execution unchecked.
    pub fn give_up(&mut self) {
        if std::mem::take(&mut self.is_active) {
            self.model
                .gaps
                .insert("an execution was too long or too large to check for races to its end");
        }
    }

    /// Gives up if an execution of this many steps has outgrown the limits.
    pub fn keep_within_limits(&mut self, steps: u64) {
        if self.is_active && (steps > MOST_CHECKED_STEPS || self.model.bytes() > MOST_MODEL_BYTES) {
            self.give_up();
        }
    }

    /// How many atomic operations a thread has made.
    pub fn operations(&mut self, thread: ThreadId) -> &mut u32 {
        if self.operations.len() <= thread.index() {
            self.operations.resize(thread.index() + 1, 0);
        }
        &mut self.operations[thread.index()]
    }

    /// Whether a step is a load or store that the model has no need of.
    #[inline]
    pub fn is_repeat(&mut self, thread: ThreadId, site: &Site, record: &Record) -> bool {
        const LARGEST: u32 = u16::MAX as u32 >> 2;
        let size = site.bytes(record).min(LARGEST);
        let manner = (size as u16) << 2
            | u16::from(site.quiet) << 1
            | u16::from(site.kind == SiteKind::Write);
        is_load_or_store(site)
            && self.model.is_repeat(thread, record.address, manner)
            && size < LARGEST
    }

    /// Takes in an access that is no repeat, or a system call. `index` counts the steps before it, and `is_step` is
    /// false for muted code.
    #[inline]
    pub fn step(
        &mut self,
        step: &Step,
        site: &Site,
        index: u64,
        is_step: bool,
        modules: &[Loaded],
    ) {
        let Step { address, pc, size, callers, thread, kind, .. } = *step;
        let is_trusted = !is_step
            || site.quiet
            || !matches!(
                kind,
                StepKind::Read | StepKind::Write | StepKind::Atomic | StepKind::Free
            );
        let nature = match () {
            () if is_trusted => Some(Nature::Trusted),
            () if site.repeated || site.is_bulk => Some(Nature::Plain),
            () => None,
        };
        let mut access = Access {
            address,
            pc,
            size,
            callers,
            step: index as u32,
            thread,
            writes: step.writes(),
            nature,
        };
        if let Some(function) = site.atomic {
            let compares = site.compares;
            let is_locked = site.kind == SiteKind::Atomic;
            self.pending = Some(Pending {
                access,
                function,
                is_locked,
                compares,
                context: step.context(),
                is_step,
            });
            return;
        }
        if kind == StepKind::Atomic {
            access.nature = nature.or_else(|| Some(self.natures.of(modules, pc, Question::Locked)));
            self.has_unknown_exchange |= site.compares && access.nature == Some(Nature::Uncertain);
        }
        let only_counts = kind == StepKind::Atomic && !self.natures.acquires(modules, pc, !is_step);
        let classify = &mut self.natures.classifier(modules);
        match kind {
            _ if is_step && is_load_or_store(site) => self.model.plain(access, classify),
            _ if only_counts => self.model.count(access, classify),
            StepKind::Read | StepKind::Write | StepKind::Wait | StepKind::Exit => {
                self.model.access(access, classify)
            }
            StepKind::Atomic => self.model.locked(access, classify),
            StepKind::Free => self.model.free(access, classify),
            StepKind::Syscall => self.model.pass_through_kernel(thread),
            _ => {}
        }
    }

    /// Takes in an access that the kernel made for a thread.
    pub fn buffer(&mut self, access: Access, modules: &[Loaded]) {
        if self.is_active {
            self.model.access(access, &mut self.natures.classifier(modules));
        }
    }

    /// Takes in what a stub noted after an atomic instruction or at a fence.
    pub fn note(
        &mut self,
        thread: ThreadId,
        site: &Site,
        record: &Record,
        trace: &mut Trace,
        modules: &[Loaded],
    ) {
        let note = Note::of(record);
        match (site.kind, note.ordering(0).and_then(atomics::ordering)) {
            (SiteKind::Barrier, _) => self.model.fence(thread, Ordering::SeqCst),
            // std's own fences order only its own atomics, which count as strong anyway.
            (SiteKind::Note(AtomicFunction::Fence), Some(ordering)) if note.is_own => {
                self.model.fence(thread, ordering)
            }
            (SiteKind::Note(AtomicFunction::CompilerFence), Some(Ordering::SeqCst)) => {
                self.model.compiler_fence(thread)
            }
            (SiteKind::Note(AtomicFunction::Fence | AtomicFunction::CompilerFence), _) => {}
            _ => {
                let Some(pending) = self.pending else { return };
                self.offer_choices(&pending, note, trace);
                self.finish(note, 0, 0, modules);
            }
        }
    }

    /// The operation that a pending access is, if it is the program's own and its ordering is known.
    pub fn operation(&self, pending: &Pending, note: Note) -> Option<Operation> {
        use AtomicFunction::{Exchange, Load, Store, WeakExchange};
        let ordering = |back| note.ordering(back).and_then(atomics::ordering);
        let (effect, ordering) = match pending.function {
            _ if !note.is_own || !pending.is_step => return None,
            Load => (Effect::Load, ordering(0)?),
            Store => (Effect::Store, ordering(0)?),
            Exchange | WeakExchange if note.is_equal => (Effect::Update, ordering(1)?),
            Exchange | WeakExchange => (Effect::Load, ordering(1).and(ordering(0))?),
            _ if pending.compares && !note.is_equal => (Effect::Load, Ordering::Relaxed),
            _ => (Effect::Update, ordering(0)?),
        };
        let access = Access {
            writes: effect != Effect::Load,
            nature: Some(Nature::Atomic),
            ..pending.access
        };
        let newest = note.before & u64::MAX >> (64 - 8 * access.size);
        Some(Operation { access, effect, ordering, is_locked: pending.is_locked, newest })
    }

    /// Notes the other things that a pending access could have done.
    pub fn offer_choices(&mut self, pending: &Pending, note: Note, trace: &mut Trace) {
        let Some(operation) = self.operation(pending, note) else { return };
        let places =
            if self.offers_weak { self.model.places(&operation, pending.compares) } else { 1 };
        let may_fail = self.offers_failures
            && pending.function == AtomicFunction::WeakExchange
            && note.is_equal;
        for (kind, alternatives) in [
            (ChoiceKind::WeakMemory, places),
            (ChoiceKind::FailedExchange, 1 + u32::from(may_fail)),
        ] {
            if alternatives > 1 && trace.choice_points.len() >= MOST_CHOICE_POINTS {
                self.model
                    .gaps
                    .insert("an execution had more weak or spurious outcomes than can be tried");
            } else if alternatives > 1 {
                trace.choice_points.push(self.choice_point(pending, kind, 0, alternatives));
            }
        }
    }

    /// The choice point at a pending access.
    pub fn choice_point(
        &mut self,
        pending: &Pending,
        kind: ChoiceKind,
        alternative: u32,
        alternatives: u32,
    ) -> ChoicePoint {
        let Access { thread, step, .. } = pending.access;
        let taken = Choice { thread, kind, ordinal: *self.operations(thread), alternative };
        let context = rustc_hash::FxBuildHasher.hash_one((pending.context, kind));
        ChoicePoint { taken, alternatives, step, context }
    }

    /// Carries out the pending access at the store of this age, having written `written` if not 0.
    pub fn finish(&mut self, note: Note, age: usize, written: u64, modules: &[Loaded]) {
        let Some(pending) = self.pending.take() else { return };
        *self.operations(pending.access.thread) += 1;
        let operation = self.operation(&pending, note);
        let classify = &mut self.natures.classifier(modules);
        let Some(operation @ Operation { access, ordering, .. }) = operation else {
            let nature =
                if note.is_own && pending.is_step { Nature::Uncertain } else { Nature::Trusted };
            let access = Access { nature: Some(nature), ..pending.access };
            return match (pending.is_locked, pending.is_step) {
                (true, true) => self.model.locked(access, classify),
                (true, false) => self.model.count(access, classify),
                (false, _) => self.model.access(access, classify),
            };
        };
        // An exchange on a local that nothing else can see is there only to be a fence on x86.
        let is_fence = pending.function == AtomicFunction::Exchange
            && ordering == Ordering::SeqCst
            && access.address.abs_diff(self.stack) < FRAME_BYTES
            && self.model.is_private(&access);
        self.model.atomic(&operation, age, written, classify);
        if is_fence {
            self.model.fence(access.thread, Ordering::SeqCst);
        }
    }
}
