//! Tells a failure in terms of async tasks.

mod polls;
mod waits;

pub use polls::Polls;

use super::wording::at;
use crate::debuginfo::awaits::{Awaits, Value};
use crate::debuginfo::{Frame, Target, short_name};
use crate::engine::Machine;
use crate::report::{Finding, Verdict, list};
use crate::semantics::executors::is_executor_crate;
use crate::tasks::{Executor, Task, TaskId};

const MOST_NAMED: usize = 8;

/// The `async` function or block that a task runs, at its first line.
fn origin(machine: &Machine, task: TaskId) -> Option<Frame> {
    future(&machine.target(), machine.tasks().get(task))?.async_function(&is_own)
}

/// Adds what tasks have to do with a failure. The subject must be as that left it.
pub fn tell(machine: &Machine, finding: &mut Finding) {
    if matches!(finding.verdict, Verdict::Deadlock | Verdict::Livelock) {
        waits::tell(machine, finding);
    }
    let has_column = |task: &TaskId| finding.threads.contains(&task.to_string());
    let named = machine.tasks().all().map(|(task, _)| task).filter(has_column).take(MOST_NAMED);
    let origins: Vec<String> = named
        .filter_map(|task| Some(format!("{task} is {}", describe(&origin(machine, task)?))))
        .collect();
    if !origins.is_empty() {
        finding.facts.push(format!("Here {}.", joined(&origins)));
    }
}

fn describe(origin: &Frame) -> String {
    let path = origin.function.as_deref().unwrap_or_default();
    let block =
        if path.ends_with('}') && path.contains("async_block") { "a block in " } else { "" };
    format!("{block}`{}`{}", short_name(path), at(Some(origin)))
}

fn future(target: &Target, task: &Task) -> Option<Value> {
    match task.executor {
        Executor::Tokio => target.future_of_tokio_task(task.function, task.address),
        Executor::AsyncTask => target.future_of_async_task(task.function, task.address),
        Executor::LocalPool => target.future_polled_by(task.function, task.address),
    }
}

/// Whether a frame is of the program rather than of std or an executor.
fn is_own(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
    !frame.is_runtime() && !name.split("::").next().is_some_and(is_executor_crate)
}

/// The program's own `.await`s, innermost first.
fn own_frames(awaits: &Awaits) -> Vec<Frame> {
    let own: Vec<Frame> = awaits.chain.iter().rev().filter(|it| is_own(it)).cloned().collect();
    if own.is_empty() { awaits.chain.iter().rev().cloned().collect() } else { own }
}

fn joined(items: &[String]) -> String {
    list(&items.iter().map(String::as_str).collect::<Vec<_>>())
}

/// The number that a report knows `name` by. Tasks follow the threads.
fn column(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}
