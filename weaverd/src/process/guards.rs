//! Notices when the subject rewrites code that has been translated.
//!
//! A page that is both writable and executable loses its write permission when code is translated
//! from it, so that the next write faults.

use iced_x86::{Encoder, FlowControl, Instruction};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

use super::{Process, SignalInfo, Stop};
use crate::error::Result;
use crate::sys::abi::layout::{PAGE, SCRATCH};

const EVERYTHING: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;
/// Marks that go with a page's protection, and so into snapshots. The kernel is given neither.
const GUARDED: i32 = 1 << 16;
const UNGUARDABLE: i32 = 1 << 17;
pub(super) const MARKS: i32 = GUARDED | UNGUARDABLE;
/// Each write to a guarded page costs every translation, so a loop of them is not followed far.
const MOST_STEPPED_WRITES: u32 = 256;

/// The address that a fault's `siginfo_t` names.
pub fn fault_address(info: &SignalInfo) -> u64 {
    u64::from_le_bytes(*info[16..].first_chunk().expect("it is 128 bytes long"))
}

impl Process {
    /// Guards the page that holds `code`, if the subject could write to it.
    pub fn guard(&mut self, code: u64) -> Result<()> {
        if self.protection(code) | PROT_READ == EVERYTHING {
            self.protect_page(code, PROT_READ | PROT_EXEC | GUARDED)?;
        }
        Ok(())
    }

    /// Whether the subject may have rewritten the code of one of its files.
    pub fn has_patched_code(&self) -> bool {
        self.pages.has_patched_code
    }

    pub fn note_patched_code(&mut self) {
        self.pages.has_patched_code = true;
    }

    pub fn is_guarded(&self, address: u64) -> bool {
        self.protection(address) & GUARDED != 0
    }

    /// Lets the subject write at `address`, until code is translated from that page again.
    pub fn lift_guard(&mut self, address: u64) -> Result<()> {
        self.protect_page(address, EVERYTHING)
    }

    /// Lets it write there for good.
    pub fn give_up_guard(&mut self, address: u64) -> Result<()> {
        self.protect_page(address, EVERYTHING | UNGUARDABLE)
    }

    /// Has a thread execute one instruction that writes beside its own code. Were it translated
    /// again, the guard would be back before it ran. False if that was not possible.
    pub fn step_over_write(&mut self, thread: usize, instruction: &Instruction) -> Result<bool> {
        self.pages.writes_to_code += 1;
        let mut encoder = Encoder::new(64);
        if self.pages.writes_to_code > MOST_STEPPED_WRITES
            || instruction.flow_control() != FlowControl::Next
            || encoder.encode(instruction, SCRATCH).is_err()
        {
            return Ok(false);
        }
        const INT3: u8 = 0xcc;
        self.shared.write(SCRATCH, &[&encoder.take_buffer()[..], &[INT3]].concat());
        loop {
            let Stop::Fault(info) = self.resume(thread, SCRATCH, false)? else { return Ok(false) };
            if i32::from(info[0]) == libc::SIGTRAP {
                return Ok(true);
            }
            if !self.is_guarded(fault_address(&info)) {
                return Ok(false);
            }
            self.lift_guard(fault_address(&info))?;
        }
    }

    fn protect_page(&mut self, address: u64, protection: i32) -> Result<()> {
        let page = address / PAGE * PAGE;
        // A rewind could not put the guards back as they were.
        self.tainted = true;
        self.protect(page..page + PAGE, protection)
    }
}
