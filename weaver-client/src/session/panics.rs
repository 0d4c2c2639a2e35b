//! Turns panics into data, and Weaver's own troubles into failures that cannot be overlooked.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_int;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, OnceLock};

use crate::{Panic, Role};

thread_local! {
    /// Where this thread last panicked. It is leaked, so that the thread needs no destructor.
    static LOCATION: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Runs one role of a test and catches its panic.
pub fn catch<R>(role: Role, body: impl FnOnce() -> R) -> Result<R, Panic> {
    panic::catch_unwind(AssertUnwindSafe(body)).map_err(|payload| describe(role, payload.as_ref()))
}

/// The panic that the calling thread has just caught.
pub(crate) fn describe(role: Role, payload: &(dyn Any + Send)) -> Panic {
    Panic { role, message: message(payload), location: LOCATION.take().map(String::from) }
}

/// The text of a panic's payload.
pub(super) fn message(payload: &(dyn Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().copied();
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    literal.or(formatted).unwrap_or("Box<dyn Any>").to_owned()
}

/// Adds to the panic hook, since a payload does not say where it was thrown.
pub(super) fn record_locations() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            LOCATION.set(info.location().map(|location| &*location.to_string().leak()));
            previous(info);
        }));
    });
}

/// Fails the test because Weaver could not do its job.
///
/// `#[should_panic]` would take a mere panic for the expected bug, so the process is also made to
/// exit with a failure.
pub fn cannot_run(reason: &str) -> ! {
    static FIRST: OnceLock<String> = OnceLock::new();

    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
        safe fn _exit(status: c_int) -> !;
    }

    extern "C" fn fail() {
        if let Some(message) = FIRST.get() {
            let _ = writeln!(std::io::stderr(), "error: {message}");
        }
        _exit(101)
    }

    let message = format!("Weaver could not run a test: {reason}");
    if FIRST.set(message.clone()).is_ok() {
        atexit(fail);
    }
    panic!("{message}")
}
