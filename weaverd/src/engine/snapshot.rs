//! Points that executions restart from.

use std::rc::Rc;

use super::machine::{Machine, State};
use super::{Error, Result};
use crate::model::descriptors::Kind;
use crate::process::Zygote;
use crate::sys::abi::Context;

/// A subject at one moment.
pub(super) struct Snapshot {
    state: State,
    contexts: Vec<Context>,
    clock: (u64, u64),
    /// Forks share file offsets, so those of the open files are put back by hand.
    offsets: Vec<[u64; 2]>,
    pub zygote: Rc<Zygote>,
}

impl Machine {
    pub(super) fn snapshot(&mut self) -> Result<Snapshot> {
        let zygote = self.process.snapshot()?;
        let world = &mut self.state.world;
        world.mappings.in_snapshot = self.process.shared.control().reserve;
        let mut offsets = Vec::new();
        for (number, descriptor) in &mut world.descriptors.open {
            descriptor.in_snapshot = true;
            if descriptor.kind == Kind::ReadOnly {
                let offset = self
                    .process
                    .syscall(libc::SYS_lseek, &[*number as u64, 0, libc::SEEK_CUR as u64])?;
                offsets.push([*number as u64, offset as u64]);
            }
        }
        let contexts = self.threads().map(|thread| *self.context(thread)).collect();
        let clock = (self.now(), self.process.shared.control().clock_reads);
        Ok(Snapshot { state: self.state.clone(), contexts, clock, offsets, zygote })
    }

    pub(super) fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.fell_tree();
        if self.process.can_rewind_to(&snapshot.zygote) {
            let opened = self
                .state
                .world
                .descriptors
                .open
                .iter()
                .filter(|(_, descriptor)| !descriptor.in_snapshot);
            for (number, _) in opened {
                self.process.syscall(libc::SYS_close, &[*number as u64])?;
            }
        }
        self.process.restore(&snapshot.zygote, self.state.world.threads.len())?;
        self.scratch.view.borrow_mut().reset().map_err(Error::PrivateFiles)?;
        if self.state.entangled {
            self.scratch.clear()?;
        }
        if self.translator.has_generated_code {
            self.translator.flush(&mut self.process);
        }
        self.state.clone_from(&snapshot.state);
        for (thread, context) in self.threads().zip(&snapshot.contexts) {
            *self.context_mut(thread) = *context;
        }
        let control = self.process.shared.control_mut();
        (control.clock, control.clock_reads) = snapshot.clock;
        control.reserve = self.state.world.mappings.in_snapshot;
        self.in_call = None;
        self.readiness.clear();
        for offset in &snapshot.offsets {
            self.process.syscall(libc::SYS_lseek, offset)?;
        }
        Ok(())
    }
}
