//! Vector instructions that touch only some of their elements, or each at its own address: masked
//! moves, gathers and scatters. Each element that the mask selects is a step.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::code::vector_slot;
use super::steps::{Access, OWN_STAGE, operand_of};
use super::{SiteKind, Translator};
use crate::semantics::roles::Blind;

/// Instructions whose mask selects results, each of which may come from any element in memory.
const REARRANGING: &[&str] = &[
    "Vperm",
    "Vpshuf",
    "Vshuf",
    "Valign",
    "Vpalignr",
    "Vinsert",
    "Vpack",
    "Vpunpck",
    "Vunpck",
    "Vbroadcast",
    "Vpbroadcast",
    "Vpmadd",
    "Vpdp",
    "Vdp",
    "Vdbpsad",
    "Vpconflict",
    "Vpmultishift",
    "Vgf2p8",
    "Vmovddup",
    "Vmovshdup",
    "Vmovsldup",
    "Vcvtne2",
    "Vpsll",
    "Vpsrl",
    "Vpsra",
];

/// The elements of a memory operand, and what selects them.
pub struct Lanes {
    count: usize,
    size: usize,
    /// A mask register, or a vector whose signs select.
    mask: Register,
    /// The size of each index, if they are in a vector.
    index_size: Option<usize>,
    is_compressed: bool,
}

impl Lanes {
    /// The lanes of `instruction`, unless it touches all of its operand.
    pub fn of(instruction: &Instruction) -> Option<Lanes> {
        use Mnemonic::*;
        let memory = instruction.memory_size();
        let mask = match instruction.mnemonic() {
            _ if instruction.has_op_mask() => instruction.op_mask(),
            _ if instruction.is_vsib() => instruction.op2_register(),
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => instruction.op1_register(),
            Maskmovdqu | Vmaskmovdqu | Maskmovq => instruction.op2_register(),
            _ => return None,
        };
        let name = format!("{:?}", instruction.mnemonic());
        if memory.is_broadcast() || REARRANGING.iter().any(|start| name.starts_with(start)) {
            return None;
        }
        let index_size = instruction.vsib().map(|is_wide| if is_wide { 8 } else { 4 });
        let is_by_byte = name.ends_with("askmovdqu") || name == "Maskmovq";
        let size = match instruction.mnemonic() {
            _ if is_by_byte => 1,
            Vpmaskmovd => 4,
            Vpmaskmovq => 8,
            _ => memory.element_size(),
        };
        let count = index_size.map_or(memory.size() / size, |index_size| {
            let data = instruction.op0_register().size().max(instruction.op1_register().size());
            (instruction.memory_index().size() / index_size).min(data / size)
        });
        let is_compressed = name.contains("compress") || name.contains("expand");
        Some(Lanes { count, size, mask, index_size, is_compressed })
    }
}

impl Translator {
    pub(super) fn emit_lanes(&mut self, instruction: &Instruction, lanes: &Lanes, quiet: bool) {
        let pc = instruction.ip();
        let is_store = instruction.op0_kind() != OpKind::Register;
        let kind = if is_store { SiteKind::Write } else { SiteKind::Read };
        if lanes.is_compressed || lanes.mask.is_mm() {
            return self.emit_notice(pc, SiteKind::Unseen(Blind::Instruction), OWN_STAGE);
        }
        for (stage, lane) in (OWN_STAGE..).zip(0..lanes.count) {
            // Another thread may have used the slot since the last lane.
            let start = self.code.here();
            self.code.spill_rcx();
            self.emit_selection(lanes, lane);
            let unselected = self.code.far_skip_if_rcx_is_zero();
            let mut operand = operand_of(instruction);
            match lanes.index_size {
                Some(size) => {
                    self.code.store_vector(operand.index);
                    let load = if size == 8 { Code::Mov_r64_rm64 } else { Code::Movsxd_r64_rm32 };
                    self.code.two(load, Register::RCX, vector_slot(lane * size));
                    self.code.set_offset(operand.scale);
                    (operand.index, operand.scale) = (Register::None, 1);
                }
                None => operand.displacement += (lane * lanes.size) as i64,
            }
            self.code.restore_rcx();
            let access = Access {
                quiet,
                has_offset: lanes.index_size.is_some(),
                ..Access::part(kind, operand, lanes.size as u16)
            };
            self.emit_access(pc, stage, &access);
            self.resume_last_site_at(start);
            self.code.land_far(unselected);
            self.code.restore_rcx();
        }
    }

    /// Makes `rcx` zero unless `lane` is selected.
    fn emit_selection(&mut self, lanes: &Lanes, lane: usize) {
        use Register::{CH, CL, ECX, RCX};
        let code = &mut self.code;
        if lanes.mask.is_k() {
            // Masks of more than sixteen bits come with the extension that can store them.
            let store =
                if lanes.count > 16 { Code::VEX_Kmovq_m64_kr } else { Code::VEX_Kmovw_m16_kr };
            code.two(store, vector_slot(0), lanes.mask);
            // Turns the lane's bit into the sign of `cl`, without touching the flags.
            let (turn, slot): (u32, MemoryOperand) = ((lane as u32 + 57) % 64, vector_slot(0));
            code.built(Instruction::with3(Code::VEX_Rorx_r64_rm64_imm8, RCX, slot, turn));
            code.two(Code::Movsx_r32_rm8, ECX, CL);
        } else {
            code.store_vector(lanes.mask);
            code.two(Code::Movsx_r32_rm8, ECX, vector_slot((lane + 1) * lanes.size - 1));
        }
        code.two(Code::Movzx_r32_rm8, ECX, CH);
    }
}
