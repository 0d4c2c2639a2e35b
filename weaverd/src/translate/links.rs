//! Branches to code that has yet to be translated. They share one stop, and are all linked at once.

use super::{SiteKind, Translator};
use crate::process::Process;

/// A target that has no translation.
pub struct Awaited {
    /// The stop that asks for one.
    stop: u64,
    /// The displacements of the branches to it.
    pub branches: Vec<u64>,
}

impl Translator {
    /// Notes a branch to `target`, and returns the code that it is to lead to meanwhile.
    pub(super) fn await_translation(&mut self, target: u64, displacement: u64) -> u64 {
        let here = self.code.here();
        let awaited =
            self.awaited.entry(target).or_insert(Awaited { stop: here, branches: Vec::new() });
        awaited.branches.push(displacement);
        let stop = awaited.stop;
        if stop == here {
            self.emit_stop(target, SiteKind::Link);
        }
        stop
    }

    /// Points every branch that awaits `target` at its translation, which has been committed.
    pub(super) fn link_to(&mut self, process: &mut Process, target: u64) {
        let Some(Awaited { branches, .. }) = self.awaited.remove(&target) else { return };
        for displacement in branches {
            let distance = self.blocks[&target].wrapping_sub(displacement + 4) as u32;
            process.shared.write(displacement, &distance.to_le_bytes());
        }
    }
}
