//! Threads that take turns: the two of a sweep, or scripts. One role is active and the rest wait.
//!
//! When the active role blocks, another is *lent* its turn until the active one is free again.

use std::time::Duration;

use weaver::protocol::directed::Cue;
use weaver::protocol::{Failure, encode};
use weaver::{Panic, Place};

use super::FaultKind;
use super::hunt::Hunt;
use super::patience::{Patience, Run, RunKind};
use super::whereabouts::activity;
use crate::engine::{Grant, Machine, Outcome, Status, Until};
use crate::schedule::{StepKind, ThreadId};

/// How many of a blocked thread's latest steps may name the lock that it waits for.
const LOCK_SEARCH_STEPS: usize = 4_096;

pub(super) const MAIN: usize = 0;
pub(super) const SECONDARY: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    SettingUp,
    /// It awaits the reply to [`Cue::Ready`].
    Ready,
    Playing,
    /// It awaits the reply to [`Cue::Ended`].
    Ended,
    TearingDown,
}

struct Role {
    name: String,
    thread: Option<ThreadId>,
    stage: Stage,
}

/// A failure that is no panic.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub kind: FaultKind,
    pub role: usize,
    pub message: String,
}

impl Fault {
    /// The outcome of an execution that ends on the spot, before the role can report it.
    pub fn outcome(&self) -> Outcome {
        let (role, message) = (weaver::Role::Thread(self.role), self.message.clone());
        Outcome::Failed(encode(&Failure::from(Panic { role, message, location: None })).into())
    }
}

/// One run of a sweep or of scripts.
pub(super) struct Cast {
    roles: Vec<Role>,
    active: Option<usize>,
    releaser: usize,
    lent: Vec<usize>,
    /// Whether the active role spins or polls, so that only running it shows when it is free.
    polls: bool,
    /// Whether the roles that have not started are to be left out.
    is_cut_short: bool,
    patience: Patience,
    began: Duration,
    /// A sweep's search for this run's stop.
    pub hunt: Option<Hunt>,
    /// Whether the run is left out of the results.
    pub is_void: bool,
    pub fault: Option<Fault>,
    /// Where roles gave way.
    pub stops: Vec<Place>,
}

impl Cast {
    pub fn new(names: &[String], hunt: Option<Hunt>) -> Cast {
        let role =
            |name: &String| Role { name: name.clone(), thread: None, stage: Stage::SettingUp };
        Cast {
            roles: names.iter().map(role).collect(),
            active: None,
            releaser: 0,
            lent: Vec::new(),
            polls: false,
            is_cut_short: false,
            patience: Patience::lasting(),
            began: Duration::ZERO,
            hunt,
            is_void: false,
            fault: None,
            stops: Vec::new(),
        }
    }

    pub fn role_of(&self, thread: ThreadId) -> Option<usize> {
        self.roles.iter().position(|role| role.thread == Some(thread))
    }

    pub fn name(&self, role: usize) -> &str {
        &self.roles[role].name
    }

    pub fn has_role(&self, role: usize) -> bool {
        role < self.roles.len()
    }

    pub fn is_playing(&self, role: usize) -> bool {
        self.roles[role].stage == Stage::Playing
    }

    pub fn has_ended(&self, role: usize) -> bool {
        matches!(self.roles[role].stage, Stage::Ended | Stage::TearingDown)
    }

    /// The hunt for the run's stop, if `thread` is a sweep's main and has yet to come to that.
    pub fn hunt_of(&mut self, thread: ThreadId) -> Option<&mut Hunt> {
        let is_hunted =
            self.role_of(thread) == Some(MAIN) && self.is_playing(MAIN) && self.stops.is_empty();
        self.hunt.as_mut().filter(|_| is_hunted)
    }

    /// The thread whose turn it is.
    pub fn active_thread(&self) -> Option<ThreadId> {
        self.roles[self.active?].thread
    }

    /// Whether a thread must wait for its turn.
    pub fn parks(&self, thread: ThreadId) -> bool {
        self.role_of(thread).is_some_and(|role| {
            self.is_playing(role) && self.active != Some(role) && !self.lent.contains(&role)
        })
    }

    /// Takes [`Cue::Ready`] or [`Cue::Unready`]. The first role starts when all have come.
    pub fn arrive(&mut self, machine: &mut Machine, role: usize, thread: ThreadId, is_ready: bool) {
        (self.roles[role].thread, self.roles[role].stage) = (Some(thread), Stage::Ready);
        self.is_cut_short |= !is_ready;
        if self.roles.iter().all(|role| role.stage == Stage::Ready) {
            self.began = machine.clock();
            self.activate(machine, 0);
        }
    }

    /// Whether the roles were let play at all.
    pub fn has_played(&self) -> bool {
        !self.is_cut_short
    }

    /// Leaves out the roles that have not started.
    pub fn cut_short(&mut self) {
        self.is_cut_short = true;
    }

    /// Takes [`Cue::Ended`]. The first unfinished role goes on; after the last, all tear down.
    pub fn end(&mut self, machine: &mut Machine, role: usize) {
        self.roles[role].stage = Stage::Ended;
        self.lent.retain(|lent| *lent != role);
        match (0..self.roles.len()).find(|role| !self.has_ended(*role)) {
            Some(next) if self.active == Some(role) => self.activate(machine, next),
            Some(_) => {}
            None => self.dismiss(machine),
        }
    }

    fn dismiss(&mut self, machine: &mut Machine) {
        self.active = None;
        for (index, role) in self.roles.iter_mut().enumerate() {
            role.stage = Stage::TearingDown;
            let Some(thread) = role.thread else { continue };
            match &self.fault {
                Some(Fault { role, message, .. }) if *role == index => {
                    machine.reply(thread, message.len() as u64, message.as_bytes());
                }
                _ => machine.reply(thread, if self.is_void { Cue::SKIP } else { Cue::PLAY }, &[]),
            }
        }
    }

    /// The first role's thread, while it has yet to tear down.
    pub fn first_thread(&self) -> Option<ThreadId> {
        self.roles[0].thread
    }

    /// Hands the turn from one role to another, unless that has ended.
    pub fn release(&mut self, machine: &mut Machine, from: usize, to: usize) {
        if !self.has_ended(to) {
            self.releaser = from;
            self.activate(machine, to);
        }
    }

    fn activate(&mut self, machine: &mut Machine, role: usize) {
        (self.active, self.polls) = (Some(role), false);
        self.lent.clear();
        self.start(machine, role);
        self.renew_patience(machine);
    }

    fn start(&mut self, machine: &mut Machine, role: usize) {
        let role = &mut self.roles[role];
        if let (Stage::Ready, Some(thread)) = (role.stage, role.thread) {
            role.stage = Stage::Playing;
            machine.reply(thread, if self.is_cut_short { Cue::SKIP } else { Cue::PLAY }, &[]);
        }
    }

    fn renew_patience(&mut self, machine: &Machine) {
        // A secondary that runs before main's stop wastes the run, so that is the last resort.
        let has_lender =
            self.lenders().next().is_some() && (self.hunt.is_none() || !self.stops.is_empty());
        self.patience = match self.active_thread() {
            Some(thread) if has_lender => Patience::until_idle(machine, thread),
            _ => Patience::lasting(),
        };
    }

    /// The roles that could yet be lent the turn.
    fn lenders(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|role| {
            !self.has_ended(*role) && self.active != Some(*role) && !self.lent.contains(role)
        })
    }

    /// What is left of the wait for the active role, if another could run in its place.
    pub fn patience(&self) -> Option<Patience> {
        self.active.and(self.lenders().next()).map(|_| self.patience)
    }

    /// Notes a run, and gives the grant that must follow it, if any.
    pub fn follow(&mut self, machine: &Machine, run: Run) -> Option<Grant> {
        self.patience.spend(machine, run);
        if self.role_of(run.thread) != Some(MAIN) {
            self.hunt.iter_mut().for_each(|hunt| hunt.repeats.forget_cycle());
        }
        let (active, lender) = (self.active_thread()?, self.roles[*self.lent.last()?].thread?);
        let can_run = |thread| machine.status(thread).can_run();
        if !self.polls {
            if !can_run(active) {
                return None;
            }
            self.lent.clear();
            self.renew_patience(machine);
            return Some(Grant::new(active, Until::Probe));
        }
        let is_still_waiting = run.thread == active && run.kind != RunKind::Worked;
        let may_be_free = run.thread == lender && run.wrote;
        if may_be_free && (can_run(active) || machine.deadline(active).is_some()) {
            self.renew_patience(machine);
            return Some(Grant::new(active, Until::Probe));
        }
        let steps_on = is_still_waiting || run.thread == lender;
        (steps_on && machine.status(lender) == Status::Runnable)
            .then(|| Grant::new(lender, Until::Steps(1)))
    }

    /// Lends the turn of an active role that can get no further. Returns the lender's grant.
    pub fn lend(&mut self, machine: &mut Machine) -> Option<Grant> {
        let (active, thread) = (self.active?, self.active_thread()?);
        let is_lender = |role: &usize| self.lenders().any(|other| other == *role);
        let holder = self.lenders().nth(1).and_then(|_| self.lock_holder(machine, thread));
        let lender =
            holder.into_iter().chain([self.releaser]).chain(self.lenders()).find(is_lender)?;
        if active == SECONDARY && self.hunt.as_ref().is_some_and(Hunt::forbids_blocking) {
            let message =
                format!("the secondary must not block, but is {}", activity(machine, thread));
            self.fault.get_or_insert(Fault { kind: FaultKind::Blocking, role: active, message });
        }
        self.polls = !matches!(machine.status(thread), Status::Blocked(_))
            || machine.deadline(thread).is_some();
        self.lent.push(lender);
        self.start(machine, lender);
        self.renew_patience(machine);
        let until = if self.polls { Until::Steps(1) } else { Until::Probe };
        Some(Grant::new(self.roles[lender].thread?, until))
    }

    /// The waiting role that last took what a blocked thread has been trying to take.
    ///
    /// A futex has no owner, and `parking_lot` does not even wait on the lock's own address.
    fn lock_holder(&self, machine: &Machine, blocked: ThreadId) -> Option<usize> {
        let latest = || machine.steps().iter().rev().filter(|step| step.kind == StepKind::Atomic);
        let tried = latest().filter(|step| step.thread == blocked).take(LOCK_SEARCH_STEPS);
        let mut addresses: Vec<u64> = tried.map(|step| step.address).collect();
        addresses.dedup();
        addresses.into_iter().find_map(|address| {
            let taker = latest().find(|step| step.address == address && step.thread != blocked)?;
            self.role_of(taker.thread).filter(|role| self.lenders().any(|other| other == *role))
        })
    }

    /// Fails a sweep's run if time is about to pass its limit.
    pub fn check_timeout(
        &mut self,
        machine: &Machine,
        allowed: &dyn Fn(ThreadId) -> bool,
    ) -> Option<&Fault> {
        let (limit, active) = (self.hunt.as_ref()?.timeout()?, self.active?);
        let is_working = |thread| allowed(thread) && machine.status(thread) == Status::Runnable;
        let next = machine.threads().filter_map(|thread| machine.deadline(thread)).min();
        let next = next.filter(|_| !machine.threads().any(is_working)).unwrap_or(machine.clock());
        if next <= self.began.saturating_add(limit) {
            return None;
        }
        let sleeps = |role: &&usize| {
            self.roles[**role].thread.is_some_and(|it| machine.deadline(it).is_some())
        };
        let role = *self.lent.iter().find(sleeps).unwrap_or(&active);
        let doing = activity(machine, self.roles[role].thread?);
        let message = format!("the run takes more than {limit:?}: {} is {doing}", self.name(role));
        Some(self.fault.insert(Fault { kind: FaultKind::Timeout, role, message }))
    }
}
