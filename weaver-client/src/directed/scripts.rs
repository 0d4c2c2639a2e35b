//! Threads that run one at a time and hand control to each other by name.

use std::cell::RefCell;
use std::fmt::Debug;

use super::cast::{Cast, Part};
use super::{Breakpoint, Stop, link};
use crate::protocol::directed::{Command, Plan, Request};
use crate::{CodePosition, RunResult};

const WHAT: &str = "a script";

type Task<'a, T> = Box<dyn Fn(&T, &Script) + Sync + 'a>;

/// Starts a test made of scripts, each a list of tasks for one thread.
///
/// The script that is named first starts. When one ends, the first unfinished one goes on.
pub fn scripts<'a, T: Send + Sync>(before: impl Fn() -> T + 'a) -> Scripts<'a, T> {
    Scripts { cast: Cast::new(before), names: Vec::new(), tasks: Vec::new(), releases: Vec::new() }
}

/// A test under construction; see [`scripts`].
#[must_use = "nothing runs until `run` or `try_run`"]
pub struct Scripts<'a, T> {
    cast: Cast<'a, T>,
    names: Vec<String>,
    tasks: Vec<Vec<Task<'a, T>>>,
    releases: Vec<(String, CodePosition, String)>,
}

impl<'a, T: Send + Sync> Scripts<'a, T> {
    /// Adds a task to the end of the script with this name. What it returns is dropped.
    pub fn task<R>(mut self, script: &str, task: impl Fn(&T, &Script) -> R + Sync + 'a) -> Self {
        let index = self.names.iter().position(|name| name == script).unwrap_or_else(|| {
            self.names.push(script.into());
            self.tasks.push(Vec::new());
            self.names.len() - 1
        });
        self.tasks[index].push(Box::new(move |state, script| drop(task(state, script))));
        self
    }

    /// Has `script` release to `receiver` when it first comes to `position`.
    #[track_caller]
    pub fn release_at(
        mut self,
        script: &str,
        position: impl Into<CodePosition>,
        receiver: &str,
    ) -> Self {
        self.releases.push((script.into(), position.into(), receiver.into()));
        self
    }

    /// Adds a check, run when every script has ended.
    pub fn after(mut self, check: impl Fn(&T) + 'a) -> Self {
        self.cast.checks.push(Box::new(check));
        self
    }

    /// Records an outcome, for [`RunResult::outcomes`].
    pub fn observe<O: Debug>(self, outcome: impl Fn(&T) -> O + 'a) -> Self {
        self.after(move |state| crate::observe(outcome(state)))
    }

    /// Runs the scripts.
    ///
    /// # Panics
    /// With the report, if one fails.
    #[track_caller]
    pub fn run(self) {
        self.try_run().assert_passed();
    }

    /// Runs the scripts and says how they ended. Script `n` has the role `Role::Thread(n)`.
    ///
    /// # Panics
    /// If there are fewer than two, a name is unknown, or Weaver itself cannot run.
    #[track_caller]
    pub fn try_run(self) -> RunResult {
        let (names, releases) = (&self.names, &self.releases);
        assert!(names.len() >= 2, "there must be at least two scripts; add them with `.task(..)`");
        for (script, _, receiver) in releases {
            Script::new(names, index_of(names, script)).receiver(receiver);
        }
        let mut parts: Vec<Part<T>> = Vec::new();
        for (index, tasks) in self.tasks.iter().enumerate() {
            parts.push(Box::new(move |state, turn| {
                let set_up = || {
                    let script = Script::new(names, index);
                    for (_, position, receiver) in releases.iter().filter(|it| it.0 == names[index])
                    {
                        script.release_at(position, receiver);
                    }
                    script
                };
                turn.take(set_up, |script| tasks.iter().for_each(|task| task(state, script)), drop);
            }));
        }
        self.cast.perform(Plan::Scripts(names.clone()), &parts)
    }
}

#[track_caller]
fn index_of(names: &[String], script: &str) -> usize {
    let Some(index) = names.iter().position(|name| name == script) else {
        panic!("there is no script named {script:?}; the scripts are {names:?}");
    };
    index
}

/// A task's handle on its own script. It cannot leave the script's thread.
pub struct Script<'a> {
    names: &'a [String],
    index: usize,
    armed: RefCell<Vec<Box<dyn Stop>>>,
}

impl<'a> Script<'a> {
    fn new(names: &'a [String], index: usize) -> Self {
        Script { names, index, armed: RefCell::default() }
    }

    /// Hands control to `receiver` now, and returns when this script has it again.
    ///
    /// If the receiver has ended, this script goes on.
    #[track_caller]
    pub fn release_to(&self, receiver: &str) {
        link::demand(WHAT, &Request::Release(self.receiver(receiver)));
    }

    /// Hands control to `receiver` when this script next comes to `position`.
    ///
    /// The script fails if it ends without having come there.
    #[track_caller]
    pub fn release_at(&self, position: impl Into<CodePosition>, receiver: &str) {
        self.release_on(Breakpoint::at(position), receiver);
    }

    /// As [`release_at`](Self::release_at), for a breakpoint with a count or an object, or for a
    /// checkpoint.
    #[track_caller]
    pub fn release_on(&self, stop: impl Stop + 'static, receiver: &str) {
        let release = Command::ReleaseTo(self.receiver(receiver));
        link::demand(WHAT, &Request::Breakpoint(stop.hand_over(), release));
        self.armed.borrow_mut().push(Box::new(stop));
    }

    #[track_caller]
    fn receiver(&self, name: &str) -> usize {
        let index = index_of(self.names, name);
        assert!(index != self.index, "the script {name:?} cannot release to itself");
        index
    }
}
