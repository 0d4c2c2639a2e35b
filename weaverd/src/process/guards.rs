//! Notices when the subject rewrites code that has been translated.
//!
//! A page that is both writable and executable loses its write permission when code is translated
//! from it, so that the next write faults.

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

use super::Process;
use crate::error::Result;
use crate::sys::abi::layout::PAGE;

const EVERYTHING: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;
/// Marks that go with a page's protection, and so into snapshots. The kernel is given neither.
const GUARDED: i32 = 1 << 16;
const UNGUARDABLE: i32 = 1 << 17;
pub(super) const MARKS: i32 = GUARDED | UNGUARDABLE;

impl Process {
    /// Guards the page that holds `code`, if the subject could write to it.
    pub fn guard(&mut self, code: u64) -> Result<()> {
        if self.protection(code) | PROT_READ == EVERYTHING {
            self.protect_page(code, PROT_READ | PROT_EXEC | GUARDED)?;
        }
        Ok(())
    }

    /// Lifts the guard that the instruction at `pc` met at `address`. False if there was none.
    pub fn lift_guard(&mut self, address: u64, pc: u64) -> Result<bool> {
        if self.protection(address) & GUARDED == 0 {
            return Ok(false);
        }
        // Translating such an instruction again would bring the guard back before it could run.
        let is_near = pc.abs_diff(address) < 2 * PAGE;
        self.protect_page(address, if is_near { EVERYTHING | UNGUARDABLE } else { EVERYTHING })?;
        Ok(true)
    }

    fn protect_page(&mut self, address: u64, protection: i32) -> Result<()> {
        let page = address / PAGE * PAGE;
        // A rewind could not put the guards back as they were.
        self.tainted = true;
        self.protect(page..page + PAGE, protection)
    }
}
