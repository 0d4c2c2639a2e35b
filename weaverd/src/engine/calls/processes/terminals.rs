//! Controlling terminals. The kernel's job control needs real sessions and groups, and sends its
//! signals by the real clock, so a child that takes a terminal runs natively from then on.

use libc::*;

use crate::engine::calls::{Call, Done, table};
use crate::engine::{Machine, Result};

impl Machine {
    /// Deals with a call by which a child would get a controlling terminal.
    pub(super) fn terminal_call(&mut self, call: Call) -> Result<Option<Done>> {
        const WHAT: &str = "a controlling terminal";
        let own = &self.state.world.processes[self.current()];
        if own.session != Some(own.pid) {
            return Ok(None);
        }
        if (call.number, Ioctl::from(call.arguments[1] as u32)) == (SYS_ioctl, TIOCSCTTY) {
            return self.release_or_refuse(call, WHAT).map(Some);
        }
        let opens_terminal = table::opened_path(call).is_some_and(|(path, flags)| {
            flags & O_NOCTTY == 0 && self.read_string(path).starts_with(b"/dev/pts/")
        });
        match opens_terminal {
            true if self.can_be_released() => return self.release_at_call(call, WHAT).map(Some),
            // Most programs that open one this way have no use for its control.
            true => self.note_gap("a session gets no control of the terminal that it opens"),
            false => {}
        }
        Ok(None)
    }
}
