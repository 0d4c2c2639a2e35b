//! Says in words where threads are.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use weaver::Place;

use crate::debuginfo::positions::is_dependency;
use crate::debuginfo::{Frame, Location, short_name};
use crate::engine::{Machine, Status, Wait};
use crate::schedule::ThreadId;

/// A path from the working folder, which is the package's under `cargo test`, if it lies there.
fn shown(file: &Path) -> String {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| env::current_dir().unwrap_or_default());
    file.strip_prefix(&*FOLDER).unwrap_or(file).display().to_string()
}

/// A place with no thread yet.
pub(super) fn place(function: &str, location: Option<&Location>, detail: Option<String>) -> Place {
    let mut place = Place::default();
    (place.function, place.detail) = (function.into(), detail);
    if let Some(location) = location {
        (place.file, place.line) = (shown(&location.file), location.line);
    }
    place
}

/// What a thread is doing, and at which line of the project's own code.
pub(super) fn activity(machine: &Machine, thread: ThreadId) -> String {
    let doing = match machine.status(thread) {
        Status::Exited | Status::Blocked(Wait::Done) => return "finished".into(),
        Status::Runnable => "ready to run",
        Status::Spinning => "spinning",
        Status::Blocked(Wait::Sleep) => "sleeping",
        Status::Blocked(Wait::Driver | Wait::Race(_) | Wait::Gate) => "waiting",
        Status::Blocked(_) => "blocked",
    };
    let is_own = |frame: &Frame| {
        !frame.is_runtime() && frame.location.as_ref().is_some_and(|it| !is_dependency(&it.file))
    };
    let target = machine.target();
    let registers = machine.registers(thread);
    let mut called = String::new();
    for frame in target.unwind(&registers).flat_map(|it| target.frames(it.site())) {
        match &frame.location {
            Some(Location { file, line }) if is_own(&frame) => {
                return format!("{doing}{called} at {}:{line}", shown(file));
            }
            _ => called = frame.function.map_or(called, |it| format!(" in {}", short_name(&it))),
        }
    }
    doing.into()
}
