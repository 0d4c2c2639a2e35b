//! Takes the requests of a directed test, and answers those that had to wait.

use weaver::Status as Rest;
use weaver::protocol::decode;
use weaver::protocol::directed::{Cue, Request, Response};

use super::FaultKind;
use super::breakpoint::{Breakpoint, Effect, Held, Phase, Whose};
use super::cast::{Cast, Fault, MAIN, SECONDARY};
use super::director::Director;
use super::patience::Patience;
use super::series::Series;
use super::watch::Watch;
use super::whereabouts::place;
use crate::engine::{Error, Machine, Outcome, Result, Status, Wait};
use crate::schedule::ThreadId;

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// A breakpoint to hold a thread.
    Stop(u32),
    /// A thread to finish, block or be stopped.
    Rest(ThreadId),
}

/// A thread that is owed a response.
pub(super) struct Waiter {
    pub thread: ThreadId,
    pub goal: Goal,
    pub patience: Patience,
}

pub(super) fn broken(what: &str) -> Error {
    Error::Protocol(format!("a directed test sent {what}"))
}

/// The thread that the client knows by this number.
pub(super) fn thread_numbered(machine: &Machine, number: u32) -> Result<ThreadId> {
    machine.threads().nth(number as usize).ok_or_else(|| broken("an unknown thread"))
}

pub(super) fn has_finished(machine: &Machine, thread: ThreadId) -> bool {
    matches!(machine.status(thread), Status::Exited | Status::Blocked(Wait::Done))
}

impl Director<'_> {
    pub fn take_cue(
        &mut self,
        machine: &mut Machine,
        thread: ThreadId,
        value: u64,
        payload: &[u8],
    ) -> Result<()> {
        match Cue::from_number(value).ok_or_else(|| broken("an unknown cue"))? {
            Cue::Message => {
                let request =
                    decode(payload).map_err(|error| Error::Protocol(error.to_string()))?;
                if let Some(response) = self.take_request(machine, thread, request)? {
                    self.respond(machine, thread, response);
                }
            }
            cue @ (Cue::Ready(role) | Cue::Unready(role)) => {
                let cast = self.cast.as_mut().filter(|cast| cast.has_role(role as usize));
                let cast = cast.ok_or_else(|| broken("an unknown role"))?;
                cast.arrive(machine, role as usize, thread, cue == Cue::Ready(role));
                self.favoured = cast.active_thread();
            }
            cue @ (Cue::Ended | Cue::Failed) => {
                self.end_role(machine, thread, cue == Cue::Failed)?
            }
            Cue::Arrived(id) => {
                self.respond(machine, thread, Response::Done);
                if let Some(checkpoint) = self.breakpoints.get_mut(&id)
                    && checkpoint.applies_to(machine, thread)
                    && checkpoint.count()
                {
                    let place = place(&checkpoint.name, None, None);
                    self.stop(machine, vec![(id, Held { thread, place, inlining: 0 })])?;
                }
            }
        }
        Ok(())
    }

    /// Returns `None` if the response comes later.
    fn take_request(
        &mut self,
        machine: &mut Machine,
        thread: ThreadId,
        request: Request,
    ) -> Result<Option<Response>> {
        Ok(Some(match request {
            Request::Ask(question) => self.code.answer(&question),
            Request::Create(positions) => {
                let mut watch = Watch::new(self.code.resolve(&positions)?);
                watch.catch_up(machine, self.code, false);
                let name = format!("the breakpoint at {}", watch.sites.name);
                self.add(Breakpoint::new(name, Some(watch), thread))
            }
            Request::Checkpoint(name) => self.add(Breakpoint::new(name, None, thread)),
            Request::Breakpoint(id, command) => return self.command(machine, thread, id, command),
            Request::NewestThread(name) => {
                let newest = machine.threads().last().unwrap_or(thread);
                self.names.insert(newest, name);
                Response::Number(newest.0.into())
            }
            Request::FindThread(pthread) => {
                // A finished thread's memory may have been reused for a later one.
                let found =
                    machine.threads().filter(|it| machine.registers(*it).fs_base == pthread);
                Response::Number(found.last().ok_or_else(|| broken("an unknown thread"))?.0.into())
            }
            Request::RunUntilIdle(number) | Request::RunToEnd(number) => {
                let other = thread_numbered(machine, number)?;
                let patience = match request {
                    Request::RunToEnd(_) => Patience::lasting(),
                    _ => Patience::until_idle(machine, other),
                };
                self.waiters.push(Waiter { thread, goal: Goal::Rest(other), patience });
                self.favoured = Some(other);
                return Ok(None);
            }
            Request::Whereabouts => Response::List(self.whereabouts(machine)),
            Request::Stops(ids) => {
                let hunt = self.cast.as_ref().and_then(|cast| cast.hunt.as_ref());
                let own = hunt.and_then(|hunt| ids.get(hunt.supplied_index()?)).copied();
                for (id, stop) in self.breakpoints.iter_mut().filter(|(id, _)| ids.contains(id)) {
                    (stop.whose, stop.effect) = (Whose::Thread(thread), Effect::Release(SECONDARY));
                    if Some(*id) != own {
                        stop.phase = Phase::Spent;
                    }
                }
                Response::Done
            }
            Request::Release(receiver) => {
                self.respond(machine, thread, Response::Done);
                let (cast, role) = role_of(&mut self.cast, thread)?;
                if !cast.has_role(receiver) {
                    return Err(broken("an unknown role"));
                }
                cast.release(machine, role, receiver);
                self.favoured = cast.active_thread();
                return Ok(None);
            }
            Request::Nest(_) if self.cast.is_some() => {
                Response::Refused("a sweep or scripts cannot run inside a sweep or scripts".into())
            }
            Request::Nest(plan) => {
                self.nested = Some(Series::new(plan, self.code, false)?);
                Response::Done
            }
            Request::NextRun { failed } => {
                let mut series = self.nested.take().ok_or_else(|| broken("a run of nothing"))?;
                if self.cast.is_some() {
                    series.record(self.cast.take(), failed)?;
                }
                if !series.has_next() {
                    return Ok(Some(Response::Summary(series.summary())));
                }
                (self.cast, self.nested) = (series.next_cast(self.code), Some(series));
                Response::Done
            }
        }))
    }

    fn add(&mut self, breakpoint: Breakpoint) -> Response {
        self.breakpoints_made += 1;
        self.breakpoints.insert(self.breakpoints_made, breakpoint);
        Response::Number(self.breakpoints_made.into())
    }

    /// Ends a role, and finds fault with it if it never came to where it was to give way.
    fn end_role(&mut self, machine: &mut Machine, thread: ThreadId, failed: bool) -> Result<()> {
        let (cast, role) = role_of(&mut self.cast, thread)?;
        let mut missed = None;
        for release in self.breakpoints.values_mut().filter(|it| it.whose == Whose::Thread(thread))
        {
            if release.effect != Effect::Hold && matches!(release.phase, Phase::Armed) {
                missed.get_or_insert_with(|| format!("{}{}", release.name, release.shortfall()));
                release.phase = Phase::Spent;
            }
        }
        let has_played = cast.has_played();
        if let Some(hunt) =
            cast.hunt.as_ref().filter(|_| role == MAIN && cast.stops.is_empty() && has_played)
        {
            let (is_void, is_rewound) = (hunt.may_find_nothing(), hunt.is_rewound());
            missed = hunt.missed().or(missed).filter(|_| !is_void);
            self.ending = (is_void && is_rewound).then_some(Outcome::Pass);
            cast.is_void = is_void;
            cast.cut_short();
        }
        if let Some(missed) = missed.filter(|_| has_played && !failed) {
            let mut message = format!("{} did not come to {missed}", cast.name(role));
            // Without full debug info, an inlined function cannot be told by its path.
            let program = crate::debuginfo::DebugFile::open(&machine.modules()[0].path).ok();
            message.extend(
                program.and_then(|file| file.detail().remedy()).map(|remedy| format!(". {remedy}")),
            );
            cast.fault.get_or_insert(Fault { kind: FaultKind::Unreached, role, message });
        }
        cast.end(machine, role);
        self.favoured = cast.active_thread().or(cast.first_thread());
        Ok(())
    }

    /// Answers each waiter whose goal has been reached, or plainly never will be.
    pub fn settle_waiters(&mut self, machine: &mut Machine) {
        for index in (0..self.waiters.len()).rev() {
            let Waiter { thread, goal, .. } = self.waiters[index];
            if let Some(response) = self.response_to(machine, goal) {
                self.waiters.remove(index);
                self.respond(machine, thread, response);
            }
        }
    }

    fn response_to(&self, machine: &Machine, goal: Goal) -> Option<Response> {
        match goal {
            Goal::Rest(thread) if has_finished(machine, thread) => {
                Some(Response::Status(Rest::Finished))
            }
            Goal::Rest(thread) => self.is_held(thread).then_some(Response::Status(Rest::Stopped)),
            Goal::Stop(id) => {
                let breakpoint = self.breakpoints.get(&id)?;
                let cause = match (&breakpoint.phase, &breakpoint.whose) {
                    (Phase::Holding(held), _) => return Some(Response::Place(held.place.clone())),
                    (Phase::Spent, _) => {
                        "it has already stopped a thread, and `rebind` has not been called"
                    }
                    (Phase::Armed, Whose::Thread(thread)) | (Phase::Stepping(thread, _), _)
                        if has_finished(machine, *thread) =>
                    {
                        "its thread has finished"
                    }
                    _ => return None,
                };
                Some(self.unreachable(machine, id, cause))
            }
        }
    }

    /// Answers the latest waiter, now that no thread can get any further.
    pub fn give_up(&mut self, machine: &mut Machine) {
        let Some(Waiter { thread, goal, .. }) = self.waiters.pop() else { return };
        let response = match goal {
            Goal::Stop(id) => self.unreachable(machine, id, "no thread can get any further"),
            Goal::Rest(_) => Response::Status(Rest::Blocked),
        };
        self.respond(machine, thread, response);
    }

    fn unreachable(&self, machine: &Machine, id: u32, cause: &str) -> Response {
        let breakpoint = &self.breakpoints[&id];
        let mut text = format!(
            "no thread will come to {}{}; {cause}:",
            breakpoint.name,
            breakpoint.shortfall()
        );
        let threads = self.whereabouts(machine).into_iter().filter(|line| !line.is_empty());
        text.extend(threads.map(|line| format!("\n  {line}")));
        Response::Refused(text)
    }
}

fn role_of(cast: &mut Option<Cast>, thread: ThreadId) -> Result<(&mut Cast, usize)> {
    let role = cast.as_ref().and_then(|cast| cast.role_of(thread));
    cast.as_mut().zip(role).ok_or_else(|| broken("a cue from a thread with no role"))
}
