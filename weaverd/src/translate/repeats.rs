//! String instructions with a `rep` prefix. The CPU can be interrupted between any two elements.

use iced_x86::Register::{RCX, RDI, RSI};
use iced_x86::{Code, Instruction, MemoryOperand, OpKind};

use super::code::{JE, JMP, JNE_NEAR};
use super::steps::{Access, OWN_STAGE};
use super::{SiteKind, Translator};

impl Translator {
    /// Whether `instruction` is one, on 64-bit addresses.
    pub(super) fn is_repeated(instruction: &Instruction) -> bool {
        (instruction.has_rep_prefix() || instruction.has_repne_prefix())
            && !Translator::elements(instruction).is_empty()
            && instruction.segment_prefix() == iced_x86::Register::None
    }

    /// The pointers through which it reads and writes, in that order.
    fn elements(instruction: &Instruction) -> Vec<(iced_x86::Register, SiteKind)> {
        let is_store = instruction.op0_kind() == OpKind::MemoryESRDI;
        let element = |kind| match kind {
            OpKind::MemorySegRSI => Some((RSI, SiteKind::Read)),
            OpKind::MemoryESRDI if is_store => Some((RDI, SiteKind::Write)),
            OpKind::MemoryESRDI => Some((RDI, SiteKind::Read)),
            _ => None,
        };
        [instruction.op1_kind(), instruction.op0_kind()].into_iter().filter_map(element).collect()
    }

    /// Takes the first element on its own, so that a copy can tear, and then the rest at once. One
    /// that compares or goes backwards takes every element on its own.
    pub(super) fn emit_repeated(&mut self, instruction: &Instruction, bytes: &[u8], quiet: bool) {
        let (pc, size) = (instruction.ip(), instruction.memory_size().size() as u16);
        let elements = Translator::elements(instruction);
        let again = self.code.here();
        let done = self.code.far_skip_if_rcx_is_zero();
        for (stage, (pointer, kind)) in (OWN_STAGE..).zip(&elements) {
            let access = Access::part(*kind, MemoryOperand::with_base(*pointer), size);
            self.emit_access(pc, stage, &Access { quiet, ..access });
        }
        let (mut once, pointer) = (*instruction, elements[0].0);
        once.set_has_rep_prefix(false);
        once.set_has_repne_prefix(false);
        self.code.keep(pointer);
        self.code.encode(&once);
        self.code.two(Code::Lea_r64_m, RCX, MemoryOperand::with_base_displ(RCX, -1));
        if instruction.rflags_modified() != 0 {
            self.code.branch(if instruction.has_repne_prefix() { JNE_NEAR } else { JE }, again);
            return self.code.land_far(done);
        }

        // The direction flag shows in how the pointer has moved.
        self.code.spill_rcx();
        self.code.kept_to_rcx();
        self.code.one(Code::Not_rm64, RCX);
        let moved = MemoryOperand::with_base_index_scale_displ_size(
            pointer,
            RCX,
            1,
            1 - i64::from(size),
            1,
        );
        self.code.two(Code::Lea_r64_m, RCX, moved);
        let forward = self.code.skip_if_rcx_is_zero();
        self.code.restore_rcx();
        self.code.branch(JMP, again);
        self.code.land(forward);
        self.code.restore_rcx();
        for (stage, (pointer, kind)) in (OWN_STAGE + 2..).zip(elements) {
            self.emit_access(
                pc,
                stage,
                &Access { quiet, ..Access::many(kind, pointer, size, RCX) },
            );
        }
        self.code.raw(bytes);
        self.code.land_far(done);
    }
}
