//! Turns Ctrl-C and SIGTERM into an early end of the search, so that what it covered is reported.

use std::time::Duration;
use std::{process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Exit, complain};
use crate::engine;
use crate::explain;

/// How long the work in hand has to wind up.
const GRACE: Duration = Duration::from_secs(3);

/// Starts listening for the signals.
pub(super) fn watch() {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).expect("these signals can be caught");
    thread::spawn(move || {
        signals.forever().find(|signal| *signal != SIGINT || !explain::is_debugging());
        wind_up();
    });
}

/// Asks the main thread to finish, and ends the process if it does not.
pub(super) fn wind_up() -> ! {
    engine::interrupt();
    thread::sleep(GRACE);
    complain(&"interrupted while the program was not being searched");
    process::exit(Exit::Trouble as i32)
}
