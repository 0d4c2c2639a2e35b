//! Carries out what a test asks of one of its breakpoints.

use weaver::protocol::directed::{Command, Response};

use super::breakpoint::{Effect, Handler, Phase, Whose};
use super::director::Director;
use super::patience::Patience;
use super::receiver::{self, Object};
use super::requests::{Goal, Waiter, broken, thread_numbered};
use crate::engine::{Machine, Result};
use crate::schedule::ThreadId;

impl Director<'_> {
    /// Returns `None` if the response comes later.
    pub fn command(
        &mut self,
        machine: &mut Machine,
        caller: ThreadId,
        id: u32,
        command: Command,
    ) -> Result<Option<Response>> {
        let refuse = |reason: String| Ok(Some(Response::Refused(reason)));
        let Some(breakpoint) = self.breakpoints.get_mut(&id) else {
            return match command {
                Command::Remove | Command::Hit | Command::Confirm => Ok(Some(Response::Done)),
                _ => refuse("this breakpoint was made for another run; make it in `stop_on`, or in a thread's own part".into()),
            };
        };
        let name = &breakpoint.name;
        let mut wait =
            |goal, patience| self.waiters.push(Waiter { thread: caller, goal, patience });
        match (command, &breakpoint.phase) {
            (Command::Object { address, alignment, type_name }, _) => {
                let Some(watch) = &mut breakpoint.watch else {
                    return refuse(format!("{name} has no `self`"));
                };
                if let Err(reason) = receiver::check(self.code, &watch.sites, &type_name) {
                    return refuse(reason);
                }
                watch.catch_up(machine, self.code, true);
                breakpoint.object = Some(Object { address, alignment });
            }
            (Command::Thread(number), _) => {
                breakpoint.whose = Whose::Thread(thread_numbered(machine, number)?)
            }
            (Command::ThreadNamed(name), _) => breakpoint.whose = Whose::Named(name),
            (Command::Nth(0), _) => return refuse("hits are counted from 1".into()),
            (Command::Nth(nth), Phase::Armed) => breakpoint.nth = nth,
            (Command::Nth(_), _) => return refuse(format!("{name} has already stopped a thread")),
            (Command::Enable(is_enabled), _) => breakpoint.is_enabled = is_enabled,
            (Command::Rebind(_), Phase::Holding(_)) => {
                return refuse(format!("{name} holds a thread; resume it first"));
            }
            (Command::Rebind(number), _) => {
                breakpoint.whose = Whose::Thread(thread_numbered(machine, number)?);
                (breakpoint.is_enabled, breakpoint.nth, breakpoint.hits) = (true, 1, 0);
                breakpoint.phase = Phase::Armed;
            }
            (Command::ReleaseTo(receiver), _) => {
                if !self.cast.as_ref().is_some_and(|cast| cast.has_role(receiver)) {
                    return Err(broken("an unknown role"));
                }
                (breakpoint.whose, breakpoint.effect) =
                    (Whose::Thread(caller), Effect::Release(receiver));
            }
            (Command::Handler { function, argument }, _) => {
                breakpoint.handler = Some(Handler { function, argument });
            }
            (command @ (Command::Hit | Command::Confirm), _) => {
                let detour = self.detours.iter_mut().find(|detour| detour.hit.thread == caller);
                let detour = detour.ok_or_else(|| broken("a verdict from outside a handler"))?;
                detour.is_confirmed = matches!(command, Command::Confirm);
                return Ok(Some(Response::Place(detour.hit.place.clone())));
            }
            (Command::Wait, _) => {
                wait(Goal::Stop(id), Patience::lasting());
                if let Whose::Thread(thread) = breakpoint.whose {
                    self.favoured = Some(thread);
                }
                return Ok(None);
            }
            (Command::Resume, Phase::Holding(_) | Phase::Stepping(..)) => {
                breakpoint.phase = Phase::Spent
            }
            (Command::Step { into_calls }, Phase::Holding(held)) => {
                let thread = held.thread;
                let step =
                    self.stepper.begin(machine, self.code, thread, held.inlining, into_calls);
                breakpoint.phase = Phase::Stepping(thread, step);
                return self.command(machine, caller, id, Command::Step { into_calls });
            }
            (Command::Step { .. }, Phase::Stepping(thread, _)) => {
                wait(Goal::Rest(*thread), Patience::until_idle(machine, *thread));
                self.favoured = Some(*thread);
                return Ok(None);
            }
            (Command::Resume | Command::Step { .. }, _) => {
                return refuse(format!("no thread is stopped at {name}"));
            }
            (Command::Hits, _) => return Ok(Some(Response::Number(breakpoint.hits))),
            (Command::Place, Phase::Holding(held)) => {
                return Ok(Some(Response::Place(held.place.clone())));
            }
            (Command::Place, _) => {}
            (Command::Remove, _) => drop(self.breakpoints.remove(&id)),
        }
        Ok(Some(Response::Done))
    }
}
