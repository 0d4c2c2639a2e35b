//! A subject's process together with its model, and what drivers may see of them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::recorder::Recorder;
use super::scratch::Scratch;
use super::{Result, Wait};
use crate::address::{Module, Registers};
use crate::debuginfo::{Memory, Target};
use crate::model::{self, World};
use crate::process::{Loaded, Process};
use crate::schedule::{ChoicePlan, Gap, Readiness, Rules, Step, ThreadId, View};
use crate::sys::abi::Context;
use crate::translate::{Position, Translator};

/// What a thread is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It can run.
    Runnable,
    /// It can run, but keeps coming back to the same state: it waits for another thread.
    Spinning,
    /// It cannot run.
    Blocked(Wait),
    /// It is gone.
    Exited,
}

impl Status {
    /// Whether it can run now.
    pub fn can_run(&self) -> bool {
        matches!(self, Status::Runnable | Status::Spinning)
    }
}

/// How far the subject is into a search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It is in none.
    #[default]
    Outside,
    /// It runs under the default policy until it spawns a thread, or until its race starts.
    Preparing { until_race: bool },
    /// Its steps are logged and its driver chooses.
    Searching,
}

/// All of a subject that lives in weaverd. A snapshot is a copy of this and a fork of the process.
#[derive(Clone, Default)]
pub(crate) struct State {
    pub world: World,
    pub positions: Vec<Position>,
    pub loaded: Rc<Vec<Loaded>>,
    pub modules: Rc<Vec<Module>>,
    pub phase: Phase,
    /// Whether it runs translated code. Until threads matter, it runs its own at full speed.
    pub translated: bool,
    /// Whether it has kernel state that a fork would share rather than copy, such as a pipe.
    pub entangled: bool,
    /// Whether the next thread to be spawned is the test harness's.
    pub harness_pending: bool,
    /// Whether thread 0 is the harness, which only waits for the test.
    pub has_harness: bool,
    /// Whether a spawn outside a search starts one.
    pub whole_program: bool,
    /// How many `Op::Tell`s and `Op::Search`es it has been through.
    pub tells: usize,
    pub searches: usize,
    /// How often the clock had been read at the last tick of any thread.
    pub clock_reads_at_tick: u64,
    pub gaps: BTreeSet<Gap>,
    pub first_draw: Option<super::seeds::FirstDraw>,
    /// Whether a snapshot has been taken before the first draw of random bytes.
    pub has_paused_to_draw: bool,
    pub hooked: super::tasks::Hooked,
    pub mapped_files: super::calls::MappedFiles,
    pub output: Vec<u8>,
    pub observations: Vec<Vec<u8>>,
}

/// A stopped subject.
pub struct Machine {
    pub(crate) state: State,
    pub(super) process: Process,
    pub(super) tree: super::processes::Tree,
    pub(super) translator: Translator,
    pub(crate) recorder: Recorder,
    pub(super) scratch: Scratch,
    pub(super) seed: u64,
    pub(super) readiness: Vec<Readiness>,
    /// How many of the steps that the last grant counted were taken.
    pub(super) taken: u64,
    /// How many fruitless waits make a livelock.
    pub(super) patience: Option<u64>,
    pub(super) rules: Rules,
    /// How the executions that follow are to choose.
    pub(super) choices: ChoicePlan,
    /// The real system call in progress.
    pub(super) in_call: Option<u64>,
    pub(super) probes: Vec<u64>,
    pub(super) task_kinds: super::tasks::TaskKinds,
    /// Whether it has used a file or port that another copy of it would use too.
    pub(crate) shares_machine: bool,
    /// The first pages of small stacks, left inaccessible in the expectation of becoming guards.
    pub(super) undecided: rustc_hash::FxHashSet<u64>,
}

impl Memory for Machine {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.read_global(address, buffer)
    }
}

impl Machine {
    /// Every thread so far, exited ones included.
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> + use<> {
        self.state.world.ids()
    }

    /// What a thread is doing.
    pub fn status(&self, thread: ThreadId) -> Status {
        let thread = self.state.world.thread(thread);
        match &thread.state {
            model::State::Runnable if thread.progress.is_spinning() => Status::Spinning,
            model::State::Runnable => Status::Runnable,
            model::State::Blocked(wait) => Status::Blocked(wait.clone()),
            model::State::Exited => Status::Exited,
        }
    }

    /// Whether a thread is the test harness's own, which only waits for the test.
    pub fn is_harness(&self, thread: ThreadId) -> bool {
        self.state.has_harness && thread == ThreadId(0)
    }

    /// The thread that ran last.
    pub fn running(&self) -> ThreadId {
        self.state.world.running
    }

    /// The name that a thread gave itself.
    pub fn name(&self, thread: ThreadId) -> Option<&str> {
        self.state.world.thread(thread).name.as_deref()
    }

    /// The id that a thread has in the subject's eyes.
    pub fn tid(&self, thread: ThreadId) -> u64 {
        self.context(thread).tid
    }

    /// A thread's registers, as they would be in a native run.
    pub fn registers(&self, thread: ThreadId) -> Registers {
        self.context(thread).registers
    }

    /// Reads the subject's memory.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_global(address, buffer).then_some(()).ok_or(super::Error::Memory(address))
    }

    /// The subject as its debug info shows it.
    pub fn target(&self) -> Target<'_> {
        Target::new(self.modules(), self)
    }

    /// The ELF files that the subject has mapped, the program first.
    pub fn modules(&self) -> &[Module] {
        self.modules_of(ThreadId(0))
    }

    /// The virtual time since the subject started.
    pub fn clock(&self) -> Duration {
        Duration::from_nanos(self.now())
    }

    /// When a thread's wait times out, on [`Machine::clock`].
    pub fn deadline(&self, thread: ThreadId) -> Option<Duration> {
        self.state.world.thread(thread).deadline.map(Duration::from_nanos)
    }

    /// For how long threads that could have run have been held up, by stalls and early timeouts.
    pub fn stalled(&self) -> Duration {
        Duration::from_nanos(self.state.world.stalled)
    }

    /// The probe that a thread is stopped before.
    pub fn at_probe(&self, thread: ThreadId) -> Option<u64> {
        self.state.positions[thread.index()].is_at_probe().then(|| self.registers(thread).rip)
    }

    /// Makes exactly these instructions probes.
    pub fn set_probes(&mut self, addresses: &[u64]) {
        self.probes = addresses.to_vec();
        self.translator.set_probes(&mut self.process, addresses);
    }

    /// The steps of this execution so far.
    pub fn steps(&self) -> &[Step] {
        &self.recorder.trace.steps
    }

    /// Empties [`Machine::steps`], so that a driver can read a run too long to keep.
    pub fn take_steps(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.recorder.trace.steps)
    }

    /// What a scheduler may know of this stop.
    pub fn view(&self) -> View<'_> {
        let stall_left = self.rules.stall.saturating_sub(self.stalled());
        View {
            threads: &self.readiness,
            live: self.state.world.live_ids(),
            last: self.running(),
            taken: self.taken,
            is_due: self.recorder.is_due,
            steps: self.recorder.steps,
            stall_left,
        }
    }

    /// Answers a thread's `Op::Direct`: it returns `value`, and `Op::Fetch` gives `payload`.
    pub fn reply(&mut self, thread: ThreadId, value: u64, payload: &[u8]) {
        self.state.world.thread_mut(thread).reply = payload.into();
        self.context_mut(thread).registers.rax = value;
        self.wake(thread, self.running());
        self.update_readiness();
    }

    pub(super) fn context(&self, thread: ThreadId) -> &Context {
        self.process.shared.context(thread.index())
    }

    pub(super) fn context_mut(&mut self, thread: ThreadId) -> &mut Context {
        self.process.shared.context_mut(thread.index())
    }

    pub(super) fn now(&self) -> u64 {
        self.process.shared.control().clock
    }

    /// Makes a blocked thread runnable, after what `waker` has done so far.
    pub(super) fn wake(&mut self, thread: ThreadId, waker: ThreadId) {
        let timed = self.state.world.thread(thread).deadline.is_some();
        self.recorder.order(waker, thread, timed);
        self.state.world.wake(thread);
    }

    pub(super) fn set_loaded(&mut self, loaded: Vec<Loaded>) {
        self.state.modules = Rc::new(loaded.iter().map(Loaded::module).collect());
        self.state.loaded = Rc::new(loaded);
    }
}
