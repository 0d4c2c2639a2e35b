//! Runs the threads of one execution.

use std::thread;

use super::{Mode, catch, channel, unlogged};
use crate::protocol::{Failure, Op};
use crate::{Panic, Role};

/// A thread's result, alone on its cache lines so that no two threads seem to share memory.
#[repr(align(128))]
struct Slot<R>(Option<Result<R, Panic>>);

/// Runs `body(0)` to `body(count - 1)`, each on its own thread, and returns what they return.
///
/// The threads are spawned before the point that executions restart from, and are never joined,
/// so an execution costs little more than the bodies themselves.
pub fn race<R: Send>(
    mode: Mode,
    count: usize,
    body: &(dyn Fn(usize) -> R + Sync),
) -> Result<Vec<R>, Failure> {
    let mut slots: Vec<Slot<R>> = (0..count).map(|_| Slot(None)).collect();
    let mut values = Vec::with_capacity(count);
    let mut threads = Vec::with_capacity(count);
    let gated = mode == Mode::Searched;
    for (index, slot) in slots.iter_mut().enumerate() {
        let role = Role::Thread(index);
        let play = move || {
            if gated {
                channel::call(Op::Gate, 0, &[]);
            }
            let result = catch(role, || body(index));
            unlogged(|| slot.0 = Some(result));
            if gated {
                channel::call(Op::Done, 0, &[]);
            }
        };
        // SAFETY: before this function returns, each thread is either joined or parked for good
        // in `Op::Done`. A failure in between ends the process, as unwinding would not wait.
        let spawned =
            unsafe { thread::Builder::new().name(role.to_string()).spawn_unchecked(play) };
        threads.push(spawned.unwrap_or_else(|error| {
            eprintln!("error: Weaver could not start {role}: {error}");
            std::process::abort()
        }));
    }
    if gated {
        channel::call(Op::Race, count as u64, &[]);
        // Dropping a handle would detach its thread, which takes atomic steps.
        std::mem::forget(threads);
    } else {
        for thread in threads {
            thread.join().expect("a thread catches its own panic");
        }
    }

    unlogged(|| {
        let mut panics = Vec::new();
        for slot in &mut slots {
            match slot.0.take().expect("every thread has played its part") {
                Ok(value) => values.push(value),
                Err(panic) => panics.push(panic),
            }
        }
        // A parked thread still holds a reference to its slot.
        if gated {
            std::mem::forget(slots);
        }
        if panics.is_empty() { Ok(values) } else { Err(Failure { panics }) }
    })
}
