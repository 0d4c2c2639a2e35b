//! The driver of a directed execution: who runs, and what a thread's coming to a probe means.

use std::collections::BTreeMap;

use weaver::protocol::directed::Response;
use weaver::protocol::encode;

use super::breakpoint::{Breakpoint, Detour, Effect, Held, Phase};
use super::cast::{Cast, SECONDARY};
use super::code::Code;
use super::hunt::Hunt;
use super::patience::{Patience, Run};
use super::requests::Waiter;
use super::series::Series;
use super::stepper::Stepper;
use super::watch::Probed;
use super::whereabouts::activity;
use crate::engine::{Answer, Driver, Grant, Machine, Outcome, Result, Until};
use crate::schedule::ThreadId;

/// Drives one execution.
pub(super) struct Director<'a> {
    pub code: &'a mut Code,
    /// How many of the code's probes the machine has.
    installed: usize,
    pub breakpoints: BTreeMap<u32, Breakpoint>,
    pub breakpoints_made: u32,
    pub stepper: Stepper,
    pub detours: Vec<Detour>,
    /// The threads that await something, oldest first.
    pub waiters: Vec<Waiter>,
    pub cast: Option<Cast>,
    /// The sweep or scripts that the test is running inside this execution.
    pub nested: Option<Series>,
    /// The names of threads that may not have run yet, or are too long for the kernel.
    pub names: BTreeMap<ThreadId, String>,
    /// The thread that runs next, if it can.
    pub favoured: Option<ThreadId>,
    /// Set when the execution is to end at the next stop.
    pub ending: Option<Outcome>,
    /// The thread that has the grant, and the index of its first step under it.
    granted: Option<(ThreadId, usize)>,
    /// Bounds how long a thread can be held while nobody waits for anything.
    pub patience: Patience,
}

impl<'a> Director<'a> {
    /// The machine must have the code's probes already.
    pub fn new(code: &'a mut Code, cast: Option<Cast>) -> Self {
        Director {
            installed: code.probes().len(),
            code,
            breakpoints: BTreeMap::new(),
            breakpoints_made: 0,
            stepper: Stepper::default(),
            detours: Vec::new(),
            waiters: Vec::new(),
            cast,
            nested: None,
            names: BTreeMap::new(),
            favoured: None,
            ending: None,
            granted: None,
            patience: Patience::lasting(),
        }
    }

    /// The run's roles, and what a report should say of where its threads ended up.
    pub fn finish(mut self, machine: &Machine, outcome: &Outcome) -> (Option<Cast>, Vec<String>) {
        let is_stuck =
            matches!(outcome, Outcome::Deadlock | Outcome::Livelock | Outcome::Abandoned);
        let mut notes = if is_stuck { self.whereabouts(machine) } else { Vec::new() };
        notes.retain(|note| !note.is_empty());
        if self.breakpoints_made > 0 {
            self.cast.iter_mut().flat_map(|cast| &mut cast.hunt).for_each(Hunt::forget_landmark);
        }
        (self.cast.filter(|_| self.nested.is_none()), notes)
    }

    pub fn name(&self, machine: &Machine, thread: ThreadId) -> String {
        let role = self.cast.as_ref().and_then(|cast| Some(cast.name(cast.role_of(thread)?)));
        let is_test = machine.threads().find(|it| !machine.is_harness(*it)) == Some(thread);
        let given = role.or(self.names.get(&thread).map(String::as_str));
        let given = given.or(is_test.then_some("the test")).or(machine.name(thread));
        given.map_or_else(|| format!("unnamed thread {}", thread.0), String::from)
    }

    /// A line on each thread, by number. The harness's is empty.
    pub fn whereabouts(&self, machine: &Machine) -> Vec<String> {
        let line = |thread| {
            let holder = self.breakpoints.values().find_map(|it| Some((it, it.holds(thread)?)));
            let doing = match holder {
                _ if machine.is_harness(thread) => return String::new(),
                Some((breakpoint, held)) => {
                    format!("held by {}, at {}", breakpoint.name, held.place)
                }
                None => activity(machine, thread),
            };
            format!("{}: {doing}", self.name(machine, thread))
        };
        machine.threads().map(line).collect()
    }

    pub fn is_held(&self, thread: ThreadId) -> bool {
        self.breakpoints.values().any(|breakpoint| breakpoint.holds(thread).is_some())
    }

    fn allows(&self, thread: ThreadId) -> bool {
        !self.is_held(thread) && !self.cast.as_ref().is_some_and(|cast| cast.parks(thread))
    }

    /// Answers a thread's request, and lets it run next.
    pub fn respond(&mut self, machine: &mut Machine, thread: ThreadId, response: Response) {
        let message = if let Response::Done = response { String::new() } else { encode(&response) };
        machine.reply(thread, message.len() as u64, message.as_bytes());
        self.favoured = Some(thread);
    }

    fn at_probe(&mut self, machine: &mut Machine, thread: ThreadId) -> Result<()> {
        let registers = machine.registers(thread);
        if let Some(index) = self.detours.iter().position(|detour| detour.hit.thread == thread) {
            // What a handler itself runs is no hit.
            if self.detours[index].probe != (registers.rip, registers.rsp) {
                return Ok(());
            }
            let Detour { breakpoint, hit, is_confirmed, others, .. } = self.detours.remove(index);
            let is_armed = |it: &Breakpoint| matches!(it.phase, Phase::Armed);
            if is_confirmed && self.breakpoints.get(&breakpoint).is_some_and(is_armed) {
                self.take_effect(machine, breakpoint, hit);
            }
            return self.stop(machine, others);
        }
        let is_landing = self.code.is_landing(&registers);
        let hunt = self.cast.as_mut().and_then(|cast| cast.hunt_of(thread));
        let is_repeat = hunt.is_some_and(|hunt| hunt.is_repeat(machine, thread));
        let at = Probed { machine, thread, registers, is_landing };
        let mut due = Vec::new();
        for (id, breakpoint) in &mut self.breakpoints {
            due.extend(breakpoint.observe(&at, self.code)?.map(|held| (*id, held)));
            if let Phase::Stepping(stepped, step) = &breakpoint.phase
                && *stepped == thread
                && let Some((place, inlining)) = self.stepper.observe(step, &at, self.code)
            {
                due.push((*id, Held { thread, place, inlining }));
            }
        }
        let hunt = self.cast.as_mut().and_then(|cast| cast.hunt_of(thread));
        hunt.iter().try_for_each(|hunt| hunt.check(&at))?;
        if let Some(place) = hunt.and_then(|hunt| hunt.observe(&at, self.code, is_repeat)) {
            self.give_way(machine, Held { thread, place, inlining: 0 }, SECONDARY);
        }
        self.stop(machine, due)
    }

    /// Acts on the hits that are due to stop one thread, asking any handlers first.
    pub fn stop(&mut self, machine: &mut Machine, mut due: Vec<(u32, Held)>) -> Result<()> {
        let handler_of = |id| {
            let breakpoint = self.breakpoints.get(&id)?;
            breakpoint.handler.filter(|_| matches!(breakpoint.phase, Phase::Armed))
        };
        let handled =
            due.iter().enumerate().find_map(|(index, it)| Some((index, handler_of(it.0)?)));
        due.iter_mut().for_each(|(_, hit)| hit.place.thread = self.name(machine, hit.thread));
        let Some((index, handler)) = handled else {
            due.into_iter().for_each(|(id, hit)| self.take_effect(machine, id, hit));
            return Ok(());
        };
        let (breakpoint, hit) = due.remove(index);
        let (thread, registers) = (hit.thread, machine.registers(hit.thread));
        let probe = (registers.rip, registers.rsp);
        self.detours.push(Detour { breakpoint, hit, probe, is_confirmed: false, others: due });
        machine.call_function(thread, handler.function, handler.argument)
    }

    /// Acts on a stop that no handler has declined.
    fn take_effect(&mut self, machine: &mut Machine, id: u32, held: Held) {
        let Some(breakpoint) = self.breakpoints.get_mut(&id) else { return };
        match breakpoint.effect {
            Effect::Hold => breakpoint.phase = Phase::Holding(held),
            Effect::Release(receiver) => {
                breakpoint.phase = Phase::Spent;
                self.give_way(machine, held, receiver);
            }
        }
    }

    fn give_way(
        &mut self,
        machine: &mut Machine,
        Held { thread, mut place, .. }: Held,
        receiver: usize,
    ) {
        place.thread = self.name(machine, thread);
        if let Some(cast) = &mut self.cast
            && let Some(role) = cast.role_of(thread)
        {
            cast.stops.push(place);
            cast.release(machine, role, receiver);
            self.favoured = cast.active_thread();
        }
    }

    /// Takes in the last run. Returns the grant that must follow it, if any.
    fn follow(&mut self, machine: &mut Machine) -> Result<Option<Grant>> {
        let Some((thread, first_step)) = self.granted.take() else { return Ok(None) };
        if machine.at_probe(thread).is_some() {
            self.at_probe(machine, thread)?;
        }
        if self
            .cast
            .as_mut()
            .and_then(|cast| cast.hunt_of(thread))
            .is_some_and(|it| it.has_strayed(machine))
        {
            self.ending = Some(Outcome::Pass);
        }
        let run = Run::of(machine, thread, first_step);
        self.patience.spend(machine, run);
        self.waiters.iter_mut().for_each(|waiter| waiter.patience.spend(machine, run));
        Ok(self.cast.as_mut().and_then(|cast| cast.follow(machine, run)))
    }

    /// The next grant, or how the execution ends.
    fn decide(&mut self, machine: &mut Machine, mut due: Option<Grant>) -> Result<Answer> {
        loop {
            self.settle_waiters(machine);
            if let Some(outcome) = self.ending.take() {
                return Ok(Answer::End(outcome));
            }
            let favoured = self.favoured.take().map(|thread| Grant::new(thread, Until::Probe));
            let favoured =
                favoured.filter(|it| machine.status(it.thread).can_run() && self.allows(it.thread));
            let is_possible = |it: &Grant| {
                self.allows(it.thread)
                    && (machine.status(it.thread).can_run()
                        || machine.deadline(it.thread).is_some())
            };
            if let Some(grant) = favoured.or(due.take().filter(is_possible)) {
                return Ok(Answer::Run(grant));
            }

            let barred: Vec<ThreadId> = machine.threads().filter(|it| !self.allows(*it)).collect();
            let allowed = |thread| !barred.contains(&thread);
            let waiter = self.waiters.last();
            let turn = self.cast.as_ref().and_then(Cast::patience);
            let patience = match waiter.map(|waiter| waiter.patience).or(turn) {
                Some(patience) => patience,
                None if barred.is_empty() => Patience::endless(),
                None => self.patience,
            };
            let has_waiter = waiter.is_some();
            if !patience.is_exhausted(machine, &allowed) {
                if let Some(fault) =
                    self.cast.as_mut().and_then(|cast| cast.check_timeout(machine, &allowed))
                {
                    return Ok(Answer::End(fault.outcome()));
                }
                if let Some(thread) = machine.default_choice(allowed)? {
                    return Ok(Answer::Run(Grant::new(thread, Until::Probe)));
                }
            }

            if machine.is_out_of_time() {
                return Ok(Answer::End(Outcome::Abandoned));
            } else if has_waiter {
                self.give_up(machine);
            } else if let Some(grant) = self.cast.as_mut().and_then(|cast| cast.lend(machine)) {
                due = Some(grant);
            } else {
                let spins = machine.threads().any(|it| {
                    allowed(it) && (machine.status(it).can_run() || machine.deadline(it).is_some())
                });
                return Ok(Answer::End(if spins { Outcome::Livelock } else { Outcome::Deadlock }));
            }
        }
    }
}

impl Driver for Director<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let due = self.follow(machine)?;
        let mut choice = self.decide(machine, due)?;
        if let Answer::Run(grant @ Grant { until: Until::Probe, .. }) = &mut choice
            && self.breakpoints_made == 0
        {
            // Only a hunt cares about probes, and not about all of them.
            let hunt = self.cast.as_mut().and_then(|cast| cast.hunt_of(grant.thread));
            grant.until = hunt.map_or(Until::Blocked, |hunt| hunt.until(machine));
        }
        if self.installed != self.code.probes().len() {
            self.installed = self.code.probes().len();
            machine.set_probes(self.code.probes());
        }
        if let Answer::Run(grant) = choice {
            self.granted = Some((grant.thread, machine.steps().len()));
        }
        Ok(choice)
    }

    fn request(
        &mut self,
        machine: &mut Machine,
        thread: ThreadId,
        value: u64,
        payload: &[u8],
    ) -> Result<()> {
        self.patience = Patience::lasting();
        self.take_cue(machine, thread, value, payload)
    }
}
