//! Recognises, from the functions on a stack, what a step is part of: a lock, a notify, a panic.

use crate::debuginfo::{Frame, short_name};

/// A well-known operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Taking a lock for itself.
    Lock,
    /// Taking a lock that readers share.
    ReadLock,
    Unlock,
    Notify,
    /// Waiting on a condition variable.
    Wait,
    /// Counting references, starting and ending threads, printing: never the story.
    Plumbing,
    /// Raising a panic.
    Panic,
}

/// The operation that a step belongs to, and the index of its outermost frame.
///
/// A lock is any type whose name says so, so this knows no crate by name.
pub fn operation(frames: &[Frame]) -> Option<(Operation, usize)> {
    let mut found: Option<(Operation, usize)> = None;
    let mut has_left_std = false;
    for (at, frame) in frames.iter().enumerate() {
        let inner = found.map(|(operation, _)| operation);
        match (classify(frame), inner) {
            (Some(Operation::Panic), _) if !has_left_std => return Some((Operation::Panic, at)),
            // Further out than the program's own code, these only called it back.
            (Some(Operation::Panic | Operation::Plumbing), _) if has_left_std => break,
            (Some(Operation::Wait), _) if has_left_std && frame.is_runtime() => break,
            // `Condvar::wait` unlocks and locks again.
            (Some(Operation::Wait), Some(inner)) if !has_left_std => found = Some((inner, at)),
            (Some(operation), _) => found = Some((operation, at)),
            (None, _) => {}
        }
        has_left_std |= !frame.is_runtime();
    }
    found
}

fn classify(frame: &Frame) -> Option<Operation> {
    let full = frame.function.as_deref()?;
    let short = short_name(full);
    let (owner, function) = short.split_once("::").unwrap_or(("", &short));
    // `with_lock` and its kin run the caller's code, which is no part of the lock.
    let has = |words: &[&str]| {
        !function.starts_with("with") && function.split('_').any(|word| words.contains(&word))
    };
    let is_lock = ["Mutex", "Lock", "Spinlock"].iter().any(|end| owner.ends_with(end))
        && !matches!(owner, "OnceLock" | "LazyLock" | "StdoutLock" | "StderrLock" | "StdinLock")
        || ["pthread_mutex_", "pthread_rwlock_", "pthread_spin_"].iter().any(|c| full.contains(c));
    let is_guard =
        owner.ends_with("Guard") && ["Mutex", "Lock"].iter().any(|kind| owner.contains(kind));
    let is_condition = owner == "Condvar" || full.contains("pthread_cond_");
    Some(match () {
        () if is_lock && has(&["unlock"]) || is_guard && function == "drop" => Operation::Unlock,
        () if is_lock && has(&["read", "shared", "rdlock"]) => Operation::ReadLock,
        () if is_lock && has(&["lock", "write", "trylock", "timedlock", "wrlock"]) => {
            Operation::Lock
        }
        () if is_condition && has(&["notify", "signal", "broadcast"]) => Operation::Notify,
        () if is_condition && has(&["wait", "timedwait", "clockwait"]) => Operation::Wait,
        () if !frame.is_runtime() => return None,
        () if matches!(function, "panic_fmt" | "begin_panic" | "resume_unwind") => Operation::Panic,
        () if matches!(function, "spawn_unchecked" | "spawn_unchecked_" | "_print" | "_eprint")
            || matches!(function, "pthread_create" | "scope")
            || matches!(owner, "JoinInner" | "Packet" | "ScopeData" | "Stderr" | "Stdout") =>
        {
            Operation::Plumbing
        }
        () => return None,
    })
}
