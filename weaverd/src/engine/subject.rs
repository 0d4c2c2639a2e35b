//! A traced program: how it is launched, brought to a search, and executed again and again.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use weaver::protocol::{CHANNEL_VARIABLE, Op};

use super::driver::Scheduled;
use super::machine::{Machine, Phase, State};
use super::run::{Halt, LONGEST_SCHEDULE};
use super::scratch::Scratch;
use super::snapshot::Snapshot;
use super::{Answer, Driver, Error, Execution, Outcome, Result, calls, interrupted};
use crate::model::{Thread, random};
use crate::process::{Image, Process, Zygote};
use crate::schedule::{ChoicePlan, Follow, Grant, Readiness, Rules, Schedule, ThreadId, Until};
use crate::sys::abi::Pace;
use crate::sys::abi::quick_calls::SS_DISABLE;
use crate::sys::cores::{Core, Pinned};
use crate::translate::{Position, Translator};

/// How long one execution, or the way to a search, may take unless the caller says otherwise.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// How to start a subject.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The ELF file.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// Variables to add to its environment.
    pub env: Vec<(OsString, OsString)>,
    /// Its working directory, if not weaverd's.
    pub directory: Option<PathBuf>,
    /// The seed of its random bytes.
    pub seed: u64,
    /// Whether its first thread is a test harness, which spawns another for the test.
    pub libtest: bool,
    /// Whether to pause at its first spawn, to search from there to its exit.
    pub whole_program: bool,
    /// Whether to take no short cut: each stop is an `int3`, and each execution a fresh fork.
    pub reference: bool,
    /// The file of data races to excuse, as an absolute path.
    pub suppressions: Option<PathBuf>,
    /// What its jobs share of their files.
    pub files: crate::files::Ledger,
}

/// Why [`Subject::advance`] returned.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is matched at once, never stored")]
pub enum Pause {
    /// The client sent this with `Op::Tell`.
    Told(Vec<u8>),
    /// The client asks for a search with these options.
    Search(Vec<u8>),
    /// The program is about to spawn a thread, and can be searched from here to its exit.
    Spawn,
    /// The program has ended.
    Ended(Execution),
}

/// A traced program. It is killed when this is dropped.
pub struct Subject {
    pub(crate) machine: Machine,
    pub(crate) launch: Launch,
    /// The latest snapshot from before the current search, and the latest from within it.
    base: Option<Snapshot>,
    inner: Option<Snapshot>,
    pub(super) seeding: super::seeds::Seeding,
    /// The process whose id the subject knows as its own.
    first: Option<Rc<Zygote>>,
    /// Whether the machine has moved on from where the next execution starts.
    pub(super) spent: bool,
    /// The results of the searches so far, and how many tells the caller has had.
    pub(crate) results: Vec<Vec<u8>>,
    told: usize,
    pub(crate) time_limit: Duration,
    /// How long the latest execution took to reach its searched part.
    pub(crate) set_up_time: Duration,
    pinned: Option<Pinned>,
    /// The kinds of data race that nothing excuses.
    pub(super) unexcused_races: rustc_hash::FxHashSet<[(u64, u32); 2]>,
}

impl Subject {
    /// Starts the program, stopped at its first instruction.
    pub fn launch(launch: &Launch) -> Result<Subject> {
        Subject::launch_on(launch, Core::any())
    }

    pub(crate) fn launch_on(launch: &Launch, core: Core) -> Result<Subject> {
        let unreadable = |source| Error::Unreadable { path: launch.program.clone(), source };
        let program = std::path::absolute(&launch.program).map_err(unreadable)?;
        let image = Image::open(&program)?;
        let (pinned, scratch) = (core.pin(), Scratch::new(&launch.files)?);
        let mut command = Command::new(&program);
        command.args(&launch.args).envs(launch.env.iter().cloned());
        // A backtrace would make failing executions slow, and their steps depend on the shell.
        command.env("RUST_BACKTRACE", "0").env("RUST_LIB_BACKTRACE", "0");
        command.env("TMPDIR", &scratch.folder).env(CHANNEL_VARIABLE, env!("CARGO_PKG_VERSION"));
        command
            .stdin(Stdio::null())
            .stdout(scratch.output.try_clone()?)
            .stderr(scratch.output.try_clone()?);
        if let Some(directory) = &launch.directory {
            command.current_dir(directory);
        }
        let mut random = [0; 16];
        random::fill(launch.seed, ThreadId(0), 0, &mut random);
        let (mut process, loaded) = Process::launch(&mut command, image, random)?;

        process.is_reference = launch.reference;
        let pid = process.tracee().pid() as u64;
        let (control, main) = process.shared.control_and_context(0);
        calls::flags_of_calls(&mut control.calls);
        (control.pid, main.tid, main.pace, main.signal_stack) =
            (pid, pid, Pace::fresh(), [0, SS_DISABLE, 0]);
        let mut state = State {
            positions: vec![Position::Instruction],
            harness_pending: launch.libtest,
            has_harness: launch.libtest,
            whole_program: launch.whole_program,
            ..State::default()
        };
        state.world.spawn(Thread::default());
        let mut machine = Machine {
            state,
            translator: Translator::new(&mut process),
            process,
            tree: Default::default(),
            recorder: Default::default(),
            scratch,
            seed: launch.seed,
            readiness: Vec::new(),
            taken: 0,
            patience: None,
            rules: Rules::sequential(),
            choices: ChoicePlan::default(),
            in_call: None,
            probes: Vec::new(),
            task_kinds: Default::default(),
            undecided: Default::default(),
            shares_machine: false,
        };
        machine.set_loaded(loaded);
        Ok(Subject {
            machine,
            launch: launch.clone(),
            base: None,
            inner: None,
            seeding: Default::default(),
            first: None,
            spent: false,
            results: Vec::new(),
            told: 0,
            time_limit: DEFAULT_TIME_LIMIT,
            set_up_time: Duration::ZERO,
            pinned: Some(pinned),
            unexcused_races: Default::default(),
        })
    }

    /// Starts over with the program that a wrapper, such as `env`, executes.
    fn replace(&mut self, replacement: Launch) -> Result<()> {
        let (seed, suppressions) = (self.launch.seed, self.launch.suppressions.clone());
        let launch = Launch {
            seed,
            suppressions,
            reference: self.launch.reference,
            whole_program: true,
            ..replacement
        };
        // The new subject takes over this thread's core.
        self.pinned = None;
        *self = Subject { time_limit: self.time_limit, ..Subject::launch(&launch)? };
        self.restart()
    }

    /// The subject as it is now: after an execution, as that left it.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Makes exactly these instructions probes.
    pub fn set_probes(&mut self, addresses: &[u64]) {
        self.machine.set_probes(addresses);
    }

    /// Sets how long each execution, and each call of [`Subject::advance`], may take.
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit;
    }

    /// Runs under the default policy until the caller is needed.
    pub fn advance(&mut self) -> Result<Pause> {
        self.restart()?;
        loop {
            match self.run_unsearched()? {
                Halt::Told(message) if self.machine.state.tells > self.told => {
                    self.told += 1;
                    return Ok(Pause::Told(message));
                }
                Halt::Search(_, options) => {
                    self.seeding.before_draws = None;
                    self.machine.scratch.set_up_repeats = self.machine.state.entangled;
                    return self.checkpoint().map(|()| Pause::Search(options));
                }
                Halt::Spawn => return self.start_searching().map(|()| Pause::Spawn),
                Halt::Replace(replacement) => self.replace(*replacement)?,
                Halt::Ended(Outcome::Abandoned) => return Err(self.too_long()),
                Halt::Ended(outcome) => return Ok(Pause::Ended(self.finish(outcome)?)),
                _ => {}
            }
        }
    }

    /// Ends a [`Pause::Search`], so that the client gets `result` when the subject advances.
    pub fn conclude(&mut self, result: &[u8]) {
        self.results.push(result.to_vec());
        self.inner = None;
        self.adopt(&Schedule { rules: Rules::sequential(), ..Schedule::default() });
    }

    /// Runs one execution of the search that the subject is paused at.
    pub fn execute(&mut self, driver: &mut dyn Driver) -> Result<Execution> {
        let execution = self.execute_unjudged(driver)?;
        self.judge_races(execution)
    }

    pub(super) fn execute_unjudged(&mut self, driver: &mut dyn Driver) -> Result<Execution> {
        self.follow_seed();
        self.restart()?;
        self.spent = true;
        let began = Instant::now();
        let early_end = self.prepare()?;
        self.set_up_time = began.elapsed();
        let outcome = match early_end {
            Some(outcome) => outcome,
            None => self.drive(driver)?,
        };
        self.finish(outcome)
    }

    /// Runs `schedule`. Segments that do not apply are skipped: see [`Execution::divergence`].
    pub fn replay(&mut self, schedule: &Schedule) -> Result<Execution> {
        let mut follow = Follow::new(schedule.segments.clone());
        self.adopt(schedule);
        let mut execution = self.execute(&mut Scheduled(&mut follow))?;
        follow.finish(execution.schedule.segments.iter().map(|segment| segment.steps).sum());
        execution.divergence = follow.divergence;
        Ok(execution)
    }

    /// Makes the executions that follow keep to all of `schedule` but its segments.
    pub fn adopt(&mut self, schedule: &Schedule) {
        self.set_patience(schedule.patience);
        self.set_rules(&schedule.rules);
        self.set_choices(ChoicePlan { fixed: schedule.choices.clone(), ..ChoicePlan::default() });
    }

    /// Sets what the executions that follow check, and what may be varied in them.
    pub fn set_rules(&mut self, rules: &Rules) {
        self.machine.rules.clone_from(rules);
    }

    /// Sets how the executions that follow choose.
    pub fn set_choices(&mut self, choices: ChoicePlan) {
        self.machine.choices = choices;
    }

    /// Sets [`Schedule::patience`] for the executions that follow.
    pub fn set_patience(&mut self, patience: Option<u64>) {
        self.machine.patience = patience;
    }

    /// The error for an execution that ran out of time.
    pub fn too_long(&self) -> Error {
        if interrupted() {
            return Error::Interrupted;
        }
        let machine = &self.machine;
        let place = machine.source_line(machine.running());
        if machine.recorder.grants.len() > LONGEST_SCHEDULE {
            return Error::TooManyStops { place };
        }
        let state = match machine.in_call {
            Some(number) => {
                format!("it is blocked in the system call {}, at {place}", calls::name(number as _))
            }
            None if machine.readiness.iter().any(|thread| thread.is_ready()) => {
                format!("it was still running, near {place}")
            }
            None => format!("it waits for something outside the process, at {place}"),
        };
        Error::TooLong { seconds: self.time_limit.as_secs_f64(), state }
    }

    fn restart(&mut self) -> Result<()> {
        if std::mem::take(&mut self.spent) {
            let latest = [&self.inner, &self.base, &self.seeding.before_draws];
            self.machine
                .restore(latest.into_iter().flatten().next().ok_or(Error::Unrestartable)?)?;
        }
        self.machine.process.set_deadline(Instant::now().checked_add(self.time_limit));
        self.machine.start_recording(None);
        Ok(())
    }

    /// Makes the next execution start from before the search, or even from before `base`.
    pub(super) fn go_back(&mut self, past_base: bool) {
        self.base.take_if(|_| past_base);
        (self.inner, self.spent) = (None, true);
    }

    /// Takes a snapshot here, if one is possible.
    fn checkpoint(&mut self) -> Result<()> {
        if self.machine.state.entangled { Ok(()) } else { self.take_snapshot() }
    }

    fn take_snapshot(&mut self) -> Result<()> {
        let snapshot = self.machine.snapshot()?;
        self.first.get_or_insert_with(|| snapshot.zygote.clone());
        let slot = if self.machine.state.phase == Phase::Outside {
            &mut self.base
        } else {
            &mut self.inner
        };
        *slot = Some(snapshot);
        Ok(())
    }

    /// Runs under the default policy, through all that has been decided before, to the next halt.
    fn run_unsearched(&mut self) -> Result<Halt> {
        loop {
            self.machine.update_readiness();
            match self.machine.run_by_default()? {
                Halt::Paused => {}
                Halt::Entangling => self.take_snapshot()?,
                Halt::Drawing => {
                    self.take_snapshot()?;
                    self.seeding.before_draws = self.base.take();
                }
                Halt::Search(..) if self.machine.state.searches < self.results.len() => {
                    let result = &self.results[self.machine.state.searches];
                    self.machine.scratch.pass_search(self.machine.state.searches)?;
                    self.machine.state.searches += 1;
                    self.machine.answer_search(result.len() as u64, result);
                }
                halt => {
                    self.machine.state.tells += usize::from(matches!(halt, Halt::Told(_)));
                    return Ok(halt);
                }
            }
        }
    }

    /// Runs to where the searched part of an execution starts, unless it ends first.
    fn prepare(&mut self) -> Result<Option<Outcome>> {
        while self.machine.state.phase != Phase::Searching {
            let outside = self.machine.state.phase == Phase::Outside;
            match self.run_unsearched()? {
                Halt::Search(value, _) => {
                    self.machine.answer_search(Op::EXECUTE, &[]);
                    let state = &mut self.machine.state;
                    (state.phase, state.whole_program) =
                        (Phase::Preparing { until_race: value != 0 }, false);
                    state.first_draw = None;
                    state.output.clear();
                    state.observations.clear();
                    let company = state.world.live().count() > 1 + usize::from(state.has_harness);
                    if value == 0 && (company || !self.machine.probes.is_empty()) {
                        self.start_searching()?;
                    }
                }
                Halt::Spawn | Halt::Start => self.start_searching()?,
                Halt::Ended(outcome) if !outside || outcome == Outcome::Abandoned => {
                    return Ok(Some(outcome));
                }
                Halt::Ended(outcome) if self.machine.chosen_seed() != 0 => {
                    return Ok(Some(outcome));
                }
                Halt::Ended(_) => return Err(Error::Unrestartable),
                _ => {}
            }
        }
        Ok(None)
    }

    fn start_searching(&mut self) -> Result<()> {
        let state = &mut self.machine.state;
        (state.phase, state.world.stalled, state.world.waits) = (Phase::Searching, 0, 0);
        self.machine.start_translating()?;
        self.checkpoint()
    }

    fn drive(&mut self, driver: &mut dyn Driver) -> Result<Outcome> {
        let machine = &mut self.machine;
        machine.start_recording(Some(driver.detail()));
        loop {
            machine.update_readiness();
            let halt = match driver.choose(machine)? {
                Answer::Run(grant) => machine.run(grant)?,
                Answer::Default => machine.run_by_default()?,
                Answer::End(outcome) => return Ok(outcome),
            };
            match halt {
                Halt::Ended(outcome) => return Ok(outcome),
                Halt::Request(value, payload) => {
                    driver.request(machine, machine.running(), value, &payload)?
                }
                _ => {}
            }
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Result<Execution> {
        let machine = &mut self.machine;
        machine.process.set_deadline(None);
        machine.end_execution_of_files(&outcome)?;
        machine.update_readiness();
        machine.review_address_reuse();
        let mut trace = std::mem::take(&mut machine.recorder.trace);
        machine.recorder.has_checked_deeply |= machine.recorder.steps > trace.steps.len() as u64;
        // One that ended before there was anything to choose has no steps to miss.
        trace.whole |= machine.state.phase != Phase::Searching;
        trace.gaps.extend(machine.state.gaps.iter().cloned());
        machine.conclude_tasks(&mut trace);
        machine.record_seed(&mut trace);
        let view = machine.view();
        let others =
            view.those(Readiness::is_possible).filter(|thread| *thread != machine.running());
        (trace.unfinished, trace.threads) = (others.collect(), machine.state.world.threads.len());
        let mut output = machine.state.output.clone();
        if machine.state.entangled {
            calls::append_output(&mut output, &machine.scratch.child_output()?);
        }
        let patience = machine.patience.filter(|patience| machine.state.world.waits > *patience);
        Ok(Execution {
            outcome,
            schedule: Schedule {
                seed: machine.seed,
                patience,
                segments: trace.segments.clone(),
                choices: trace.choices(),
                rules: machine.rules.clone(),
            },
            preemptions: machine.recorder.preemptions,
            trace,
            output,
            observations: machine.state.observations.clone(),
            divergence: None,
        })
    }
}

impl Machine {
    fn run_by_default(&mut self) -> Result<Halt> {
        if let Some(thread) = self.view().default_thread() {
            return self.run(Grant::new(thread, Until::Blocked));
        }
        self.recorder.grants.push(None);
        self.taken = 0;
        Ok(self.idle(&|_| true)?.map_or(Halt::Paused, Halt::Ended))
    }
}
