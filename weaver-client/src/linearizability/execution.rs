//! One execution of a scenario.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::operations::{Operations, Value};
use super::orders::{Event, History, Orders};
use super::scenario::{Call, Scenario};
use crate::protocol::{Failure, SUSPENSION};
use crate::session::{self, Mode, unlogged};
use crate::{Panic, Role};

/// Makes the scenario's calls, and fails if none of `orders` explains their results.
///
/// With `suspended`, it also fails if the controller found a call waiting for a suspended thread.
pub(super) fn execute<T: Sync>(
    operations: &Operations<T>,
    scenario: &Scenario,
    orders: Option<&Orders<Value>>,
    suspended: bool,
) -> Result<(), Failure> {
    let in_order = |state: &T, calls: &[Call]| -> Vec<Value> {
        calls.iter().map(|&call| operations.call(state, call)).collect()
    };
    let state = session::catch(Role::Before, &operations.new)?;
    let before = session::catch(Role::Before, || in_order(&state, &scenario.before))?;
    let started = suspended.then(Instant::now);

    // Each thread publishes how many of its calls have returned. One call's return then conflicts
    // with another's start and nothing else, so the search tries just the orders in real time.
    let returned: Vec<_> = scenario.threads.iter().map(|_| AtomicUsize::new(0)).collect();
    let real = &operations.real;
    let threads = session::race(Mode::Searched, returned.len(), &|thread| {
        let (calls, own) = unlogged(|| (&scenario.threads[thread][..], &returned[thread]));
        let (returned, mut events) = unlogged(|| (&returned[..], Vec::with_capacity(calls.len())));
        let mut done = 0;
        while done < calls.len() {
            let (call, argument, mut follows) = unlogged(|| {
                let Call { operation, argument } = calls[done];
                (&*real[operation], argument, vec![0; returned.len()])
            });
            // An iterator would add steps of its own in an unoptimised build.
            let mut other = 0;
            while other < returned.len() {
                if other != thread {
                    let count = returned[other].load(SeqCst);
                    unlogged(|| follows[other] = count);
                }
                other += 1;
            }
            let result = call(&state, argument);
            done += 1;
            own.store(done, SeqCst);
            unlogged(|| events.push(Event { follows, result }));
        }
        events
    })?;
    let waited = started.is_some_and(|started| started.elapsed() >= SUSPENSION);

    let after = session::catch(Role::After, || in_order(&state, &scenario.after))?;
    let history = History { before, threads, after };
    let problem = if waited {
        "a call waited for a suspended thread"
    } else if unlogged(|| orders.is_some_and(|orders| !orders.explain(&history))) {
        "no sequential order explains these results"
    } else {
        return Ok(session::catch(Role::After, || {
            // The results may own parts of the structure, so their destructors are watched.
            let History { before, threads, after } = history;
            let racing =
                unlogged(|| threads.into_iter().flatten().map(|e| e.result).collect::<Vec<_>>());
            drop((before, racing, after, state));
        })?);
    };
    let message =
        unlogged(|| format!("{problem}:\n{}", operations.table(scenario, remarks(&history))));
    Err(Panic { role: Role::Body, message, location: None }.into())
}

/// What to say after each call: its result, and which other threads' calls it began after.
fn remarks(history: &History<Value>) -> impl Iterator<Item = String> {
    let result = |value: &Value| format!(" → {value:?}");
    let racing = history.threads.iter().enumerate().flat_map(move |(thread, events)| {
        let mut known = vec![0; history.threads.len()];
        events.iter().map(move |event| {
            let mut remark = result(&event.result);
            for (other, &count) in event.follows.iter().enumerate() {
                if other != thread && count > std::mem::replace(&mut known[other], count) {
                    remark += &format!(" (began after call {count} of thread {})", other + 1);
                }
            }
            remark
        })
    });
    history.before.iter().map(result).chain(racing).chain(history.after.iter().map(result))
}
