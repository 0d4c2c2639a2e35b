//! Carries out one grant: resumes a thread and deals with its stops until a decision is needed.

use super::machine::{Machine, Phase};
use super::{Error, Launch, Outcome, Result, Wait};
use crate::model::State;
use crate::model::fairness::Quantum;
use crate::process::Stop;
use crate::schedule::{Grant, Readiness, StepKind, ThreadId, Until};
use crate::sys::abi::{Pace, flag, reason};
use crate::translate::{self, Position, Site, SiteKind};

pub(super) const LONGEST_SCHEDULE: usize = 1 << 22;

/// Why a grant ended.
pub(super) enum Halt {
    /// The thread is before a step, blocked or gone.
    Paused,
    Ended(Outcome),
    /// The client has something for whoever launched it.
    Told(Vec<u8>),
    /// The client has a request for the driver, and is blocked until it gets a reply.
    Request(u64, Vec<u8>),
    /// The client is about to ask for a search, with this value and payload.
    Search(u64, Vec<u8>),
    /// The subject is about to spawn the thread with which a search of it starts.
    Spawn,
    /// Having done nothing that lasts, it is about to execute this other program.
    Replace(Box<Launch>),
    /// The searched part of an execution is about to begin.
    Start,
    /// The subject is about to take on kernel state that no later snapshot could copy.
    Entangling,
    /// The subject is about to draw its first random bytes.
    Drawing,
}

/// What a stop leads to: `None` if the same thread just goes on.
pub(super) type Flow = Result<Option<Halt>>;

pub(super) const STEP: u8 = flag::LOGGED | flag::ALWAYS;

impl Pace {
    /// The counters of a thread that has not run yet.
    pub(super) fn fresh() -> Pace {
        let mut pace = Pace::default();
        pace.refill(crate::model::fairness::Progress::default().quantum());
        pace
    }

    fn refill(&mut self, quantum: Quantum) {
        (self.fuel, self.full_fuel, self.credit) =
            (quantum.iterations, quantum.iterations, quantum.calls);
        self.call_flags = STEP | flag::UNMUTABLE;
    }
}

impl Machine {
    pub(super) fn run(&mut self, grant: Grant) -> Result<Halt> {
        let halt = self.begin(grant).and_then(|(until, budget)| {
            let halt = self.run_thread(grant.thread, until).and_then(|halt| self.contain(halt));
            let left = self.process.shared.control().budget.min(budget);
            self.taken = if until == Until::Blocked { 0 } else { budget - left };
            halt
        });
        let halt = match halt {
            Ok(Halt::Paused) => self.catch_up().map(|()| Halt::Paused),
            other => other,
        };
        self.unless_timed_out(halt, Halt::Ended(Outcome::Abandoned))
    }

    /// Whatever fails once the watchdog has killed the process has only run out of time.
    pub(super) fn unless_timed_out<T>(&self, result: Result<T>, abandoned: T) -> Result<T> {
        result.or_else(|error| if self.process.timed_out() { Ok(abandoned) } else { Err(error) })
    }

    /// Whether the execution is about to be abandoned.
    pub fn is_out_of_time(&self) -> bool {
        self.process.is_overdue()
    }

    /// Lets time pass as the grant says, and arms the stubs. Returns the grant's true limit.
    fn begin(&mut self, mut grant: Grant) -> Result<(Until, u64)> {
        let (id, view) = (grant.thread, self.view());
        let world = &self.state.world;
        let Some(thread) = world
            .threads
            .get(id.index())
            .filter(|t| t.state == State::Runnable || t.deadline.is_some())
        else {
            return Err(std::io::Error::other(format!(
                "thread {} was chosen but cannot run",
                id.0
            ))
            .into());
        };
        if matches!(grant.until, Until::Steps(_)) && !self.recorder.counts_everything {
            grant.until = Until::Blocked;
        }
        let preempts = id != view.last && view.of(view.last) == Readiness::Runnable;
        let (now, stall) = (self.now(), grant.stall.as_nanos() as u64);
        let until = thread.deadline.unwrap_or(0).max(now + stall);
        let held_up = if view.of(id) == Readiness::Due { stall } else { until - now };
        // Only an exact count may keep a spinning thread from being stopped early.
        let jitter = thread.progress.jitter();
        if jitter.is_some() && matches!(grant.until, Until::Contended(_) | Until::Focused(_)) {
            grant.until = Until::Blocked;
        }
        let jitter_left = match grant.until {
            Until::Probe => jitter.unwrap_or(thread.progress.jitter_left),
            _ => 0,
        };
        let (mask, budget) = match (grant.until, jitter) {
            (Until::Probe, _) if jitter_left > 0 => {
                (flag::ALWAYS, (self.state.positions[id.index()] != Position::Instruction).into())
            }
            (Until::Blocked, Some(steps)) => (flag::ALWAYS, steps),
            (Until::Blocked, None) => (0, 0),
            (Until::Steps(steps), _) => (flag::LOGGED, steps),
            (Until::Contended(steps), _) => (flag::CONTENDED, steps),
            (Until::Focused(steps), _) => (flag::FOCUS, steps),
            (Until::Probe, _) => (flag::PROBE, self.at_probe(id).is_some().into()),
        };
        if self.state.phase == Phase::Searching {
            self.recorder.preemptions += usize::from(preempts);
            self.recorder.note_grant(grant);
        }
        if until > now {
            self.state.world.stalled += held_up;
            self.advance_clock(until)?;
        }
        self.enter(self.process_of(id));
        self.state.world.start_running(id);
        self.state.world.thread_mut(id).progress.jitter_left = jitter_left;
        if let Some(wait) = self.state.world.thread_mut(id).expired.take() {
            self.time_out(id, &wait);
        }
        let control = self.process.shared.control_mut();
        (control.mask, control.budget) = (mask, budget);
        Ok((grant.until, budget))
    }

    fn time_out(&mut self, id: ThreadId, wait: &Wait) {
        let mut futex = 0;
        if let Wait::Futex { address, .. } = wait {
            futex = *address;
            self.context_mut(id).registers.rax = -libc::ETIMEDOUT as u64;
        }
        self.recorder.returns_as(id, StepKind::Timeout, futex);
    }

    fn run_thread(&mut self, id: ThreadId, until: Until) -> Result<Halt> {
        loop {
            if self.is_out_of_time() || self.recorder.grants.len() > LONGEST_SCHEDULE {
                return Ok(Halt::Ended(Outcome::Abandoned));
            }
            if let Some(halt) = self.prepare_to_resume(id, until)? {
                return Ok(halt);
            }
            if let Some(halt) = self.deliver_signal(id)? {
                return Ok(halt);
            }
            self.prepare_thread(id)?;
            self.lighten_logging(until);
            self.arm_weak_choice(id);
            let stop = self.resume(id)?;
            self.drain_log();
            let halt = match stop {
                Stop::Agent(reason) => self.agent_stopped(id, reason, until)?,
                Stop::NativeSyscall => self.call_natively(id, until)?,
                Stop::Interrupted => self.end_time_slice(id)?,
                Stop::Fault(info) => self.fault(id, info)?,
                Stop::Executed => unreachable!("only a command executes a program"),
            };
            if let Some(halt) = halt {
                return Ok(halt);
            }
        }
    }

    fn resume(&mut self, id: ThreadId) -> Result<Stop> {
        let (pc, native) = (self.registers(id).rip, !self.state.translated);
        let mut subject =
            translate::Subject { process: &mut self.process, modules: &self.state.loaded };
        let position = self.state.positions[id.index()];
        let at = if native { pc } else { self.translator.entry(&mut subject, pc, position)? };
        let is_reference = self.process.is_reference;
        let control = self.process.shared.control_mut();
        control.futex_waiters = self.state.world.futex_waiters() as u64;
        control.leaves_calls = self.state.world.signals.any_pending() || is_reference;
        self.process.resume(id.index(), at, native)
    }

    pub(super) fn place(&mut self, id: ThreadId, pc: u64, position: Position) {
        self.context_mut(id).registers.rip = pc;
        self.state.positions[id.index()] = position;
    }

    fn agent_stopped(&mut self, id: ThreadId, why: u32, until: Until) -> Flow {
        let control = self.process.shared.control();
        let target = control.target;
        let site = self.translator.site(control.site).copied();
        let mut subject =
            translate::Subject { process: &mut self.process, modules: &self.state.loaded };
        if why == reason::MISS {
            self.translator.add_landing(&mut subject, target)?;
            self.place(id, target, Position::Instruction);
            return Ok(None);
        }
        let site @ Site { pc, kind, .. } =
            site.ok_or(Error::Memory(crate::sys::abi::layout::CONTROL))?;
        match (why, kind) {
            (reason::SITE, SiteKind::Fuel) => {
                self.charge_iterations(id);
                self.place(id, pc, Position::Returning);
                self.tick(id)
            }
            (reason::SITE, SiteKind::Hook) => self.hook_reached(id, &site),
            (reason::SITE, SiteKind::HookReturn) => self.hook_returned(id, &site),
            (reason::SITE, SiteKind::Wait) => {
                self.wait_begins(id, &site);
                Ok(None)
            }
            (reason::SITE, SiteKind::Choice) => {
                self.place(id, pc, self.translator.position(&site));
                self.make_weak_choice(id, pc).map(|()| None)
            }
            (reason::SITE, _) => {
                self.translator.link(&mut subject, &site)?;
                self.place(id, pc, Position::Instruction);
                Ok(None)
            }
            (reason::SYSCALL | reason::NO_CREDIT, _) => {
                self.place(id, pc + 2, Position::Returning);
                if why == reason::SYSCALL { self.syscall(id) } else { self.tick_for_calls(id) }
            }
            _ => {
                self.place(id, pc, self.translator.position(&site));
                let (thread, address) = (id, target);
                Ok(match (why, kind) {
                    (reason::LOG_FULL, _) => None,
                    (reason::FREED, SiteKind::Free) => {
                        Some(Halt::Ended(Outcome::DoubleFree { thread, address }))
                    }
                    (reason::FREED, _) => {
                        Some(Halt::Ended(Outcome::UseAfterFree { thread, address }))
                    }
                    _ => Some(self.stop_before_step(id, until)),
                })
            }
        }
    }

    /// Ends a grant that has no step left.
    pub(super) fn stop_before_step(&mut self, id: ThreadId, until: Until) -> Halt {
        let progress = &mut self.state.world.thread_mut(id).progress;
        progress.yielding = until == Until::Blocked || progress.jitter_left == 1;
        progress.jitter_left = progress.jitter_left.saturating_sub(1);
        self.recorder.is_due = until != Until::Blocked;
        Halt::Paused
    }

    pub(super) fn tick_for_calls(&mut self, id: ThreadId) -> Flow {
        self.state.world.waits += u64::from(self.state.world.thread(id).progress.quantum().calls);
        self.tick(id)
    }

    fn tick(&mut self, id: ThreadId) -> Flow {
        self.recorder.paused = false;
        self.recorder.returns_as(id, StepKind::Tick, 0);
        let halt = self.check_progress(id);
        let quantum = self.state.world.thread(id).progress.quantum();
        self.context_mut(id).pace.refill(quantum);
        Ok(Some(halt))
    }
}
