//! One run of a sweep or of scripts: shared state, and threads that take turns with it.

use super::{Payloads, link};
use crate::protocol::Failure;
use crate::protocol::directed::{Cue, Plan};
use crate::session::{self, Mode, channel};
use crate::{Panic, Role, RunResult};

pub(super) type Check<'a, T> = Box<dyn Fn(&T) + 'a>;

/// One thread's part. It hands its three stages to [`Turn::take`].
pub(super) type Part<'a, T> = Box<dyn Fn(&T, &mut Turn) + Sync + 'a>;

/// What happens on the test's own thread, before and after the others.
pub(super) struct Cast<'a, T> {
    before: Box<dyn Fn() -> T + 'a>,
    pub checks: Vec<Check<'a, T>>,
    pub tear_downs: Vec<Check<'a, T>>,
}

/// One thread's share of a run.
pub(super) struct Turn<'a> {
    index: u32,
    payloads: &'a Payloads,
    panic: Option<Panic>,
    counts: bool,
}

impl Turn<'_> {
    /// Sets up, runs when the driver says, and tears down when every thread has run.
    pub fn take<S>(
        &mut self,
        set_up: impl FnOnce() -> S,
        run: impl FnOnce(&mut S),
        tear_down: impl FnOnce(S),
    ) {
        let mut own = self.catch(set_up);
        let ready = if own.is_some() { Cue::Ready(self.index) } else { Cue::Unready(self.index) };
        if let (Cue::PLAY, Some(own)) = (link::cue(ready), &mut own) {
            self.catch(|| run(own));
        }
        match link::cue(if self.panic.is_some() { Cue::Failed } else { Cue::Ended }) {
            Cue::PLAY => {}
            Cue::SKIP => self.counts = false,
            length => {
                let message = String::from_utf8_lossy(&channel::fetch(length)).into_owned();
                self.panic.get_or_insert(Panic { role: self.role(), message, location: None });
            }
        }
        if let Some(own) = own {
            self.catch(|| tear_down(own));
        }
    }

    fn role(&self) -> Role {
        Role::Thread(self.index as usize)
    }

    /// The first panic is kept, as later ones tend to follow from it.
    fn catch<R>(&mut self, stage: impl FnOnce() -> R) -> Option<R> {
        match self.payloads.catch(self.role(), stage) {
            Ok(value) => Some(value),
            Err(panic) => {
                self.panic.get_or_insert(panic);
                None
            }
        }
    }
}

impl<'a, T: Sync> Cast<'a, T> {
    pub fn new(before: impl Fn() -> T + 'a) -> Self {
        Cast { before: Box::new(before), checks: Vec::new(), tear_downs: Vec::new() }
    }

    pub fn perform(&self, plan: Plan, parts: &[Part<'_, T>]) -> RunResult {
        let payloads = Payloads::default();
        let mut result = link::run(plan, |mode| self.run(mode, parts, &payloads));
        result.1 = payloads;
        result
    }

    fn run(&self, mode: Mode, parts: &[Part<'_, T>], payloads: &Payloads) -> Result<(), Failure> {
        payloads.clear();
        let state = payloads.catch(Role::Before, &self.before)?;
        let turns = session::race(mode, parts.len(), &|index| {
            let mut turn = Turn { index: index as u32, payloads, panic: None, counts: true };
            parts[index](&state, &mut turn);
            turn
        })?;
        let mut panics = Vec::new();
        let mut counts = true;
        for turn in turns {
            counts &= turn.counts;
            panics.extend(turn.panic);
        }
        let run_all = |checks: &[Check<T>]| {
            payloads.catch(Role::After, || checks.iter().for_each(|check| check(&state))).err()
        };
        if counts && panics.is_empty() {
            panics.extend(run_all(&self.checks));
        }
        if !self.tear_downs.is_empty() {
            panics.extend(run_all(&self.tear_downs));
        }
        panics.extend(payloads.catch(Role::After, move || drop(state)).err());
        if panics.is_empty() || !counts { Ok(()) } else { Err(Failure { panics }) }
    }
}
