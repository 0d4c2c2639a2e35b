//! Stops that are no steps: at an executor's hooks, and where the calls that they start return.

use super::steps::OWN_STAGE;
use super::{SiteKind, Subject, Translator};

impl Translator {
    /// Makes every return to `pc` a stop.
    pub fn hook_return(&mut self, subject: &mut Subject, pc: u64) {
        if self.hooked_returns.insert(pc) {
            // The newest landing for an address is the one that returns find.
            self.emit_return_landing(subject.process, pc);
            self.commit(subject.process);
        }
    }

    /// The code that a call returns to.
    pub(super) fn emit_return_landing(&mut self, process: &mut crate::process::Process, pc: u64) {
        self.emit_landing(process, pc);
        self.code.note_return(pc);
        self.code.restore_rcx();
        if self.hooked_returns.contains(&pc) {
            self.emit_hook(pc, SiteKind::HookReturn);
        }
    }

    /// The site's position is that just after the stop.
    pub(super) fn emit_hook(&mut self, pc: u64, kind: SiteKind) {
        let site = self.new_site(pc, kind, OWN_STAGE);
        self.code.spill_rcx();
        self.code.call(self.code.routines.site, site);
        self.sites[site as usize].code = self.code.here() as u32;
    }
}
