//! Which steps an instruction has, and their stubs.

use iced_x86::{
    Code, Instruction, InstructionInfoOptions, MemoryOperand, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory,
};

use super::code::vector_slot;
use super::functions::Function;
use super::lanes::Lanes;
use super::{SiteKind, Translator};
use crate::process::{Loaded, Process};
use crate::semantics::roles::{Blind, Body};
use crate::sys::abi::flag;

pub const ALWAYS: u8 = flag::LOGGED | flag::ALWAYS;

/// The order of the steps that one instruction can have.
pub const PROBE_STAGE: u8 = 0;
pub const ENTRY_STAGE: u8 = 1;
pub const OWN_STAGE: u8 = 5;

/// The most that a CPU is sure to move in one piece.
const INDIVISIBLE_BYTES: u16 = 16;
/// The start of a thread's control block: pointers to itself, and the stack protector's canary.
const THREAD_HEADER_BYTES: u64 = 0x38;

/// An access to memory.
#[derive(Clone, Copy)]
pub struct Access {
    pub kind: SiteKind,
    pub operand: MemoryOperand,
    /// Whether the address is that of `operand` plus the offset that the stub has just computed.
    pub has_offset: bool,
    pub size: u16,
    /// The register that says how many times it repeats.
    pub count: Option<Register>,
    pub adds: bool,
    pub compares: bool,
    pub quiet: bool,
    pub is_bulk: bool,
}

impl Access {
    pub fn new(kind: SiteKind, operand: MemoryOperand, size: u16) -> Access {
        let is_bulk = size > INDIVISIBLE_BYTES;
        Access {
            kind,
            operand,
            has_offset: false,
            size,
            count: None,
            adds: false,
            compares: false,
            quiet: false,
            is_bulk,
        }
    }

    /// One part of a copy, a string or a vector.
    pub fn part(kind: SiteKind, operand: MemoryOperand, size: u16) -> Access {
        Access { is_bulk: true, ..Access::new(kind, operand, size) }
    }

    /// As many elements at `pointer` as `count` says.
    pub fn many(kind: SiteKind, pointer: Register, size: u16, count: Register) -> Access {
        let one = Access::new(kind, MemoryOperand::with_base(pointer), size);
        Access { count: Some(count), is_bulk: kind != SiteKind::Free, ..one }
    }
}

pub fn with_flags(site: u32, flags: u8) -> u32 {
    site | u32::from(flags) << 24
}

/// The memory operand of an instruction that has one, with `rip` already added.
pub fn operand_of(instruction: &Instruction) -> MemoryOperand {
    if instruction.op0_kind() == OpKind::MemorySegRDI {
        return MemoryOperand::with_base_displ(Register::RDI, 0);
    }
    let base = Some(instruction.memory_base()).filter(|base| !base.is_ip()).unwrap_or_default();
    let (index, scale) = (instruction.memory_index(), instruction.memory_index_scale());
    let displacement = instruction.memory_displacement64() as i64;
    MemoryOperand::new(base, index, scale, displacement, 1, false, instruction.segment_prefix())
}

fn used_operand(used: &UsedMemory) -> MemoryOperand {
    let segment = Some(used.segment()).filter(|it| matches!(it, Register::FS | Register::GS));
    let (base, index, displacement) = (used.base(), used.index(), used.displacement() as i64);
    MemoryOperand::new(
        base,
        index,
        used.scale(),
        displacement,
        1,
        false,
        segment.unwrap_or_default(),
    )
}

/// Whether a register picks a bit from a string of any length.
fn is_bit_string(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op1_kind() == OpKind::Register
}

fn is_atomic(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix()
        || instruction.mnemonic() == Mnemonic::Xchg
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether an operand is memory, rather than the stack that calls and pushes use unasked.
fn names_memory(instruction: &Instruction) -> bool {
    use OpKind::*;
    let is_memory = |kind| {
        matches!(kind, Memory | MemorySegRSI | MemorySegESI | MemorySegRDI | MemorySegEDI)
            || matches!(kind, MemoryESRDI | MemoryESEDI)
    };
    instruction.op_kinds().any(is_memory)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
}

impl Translator {
    /// Whether `instruction` is the `movsxd` that follows the `lea` of a constant table, as in
    /// every `match` on an atomic's ordering.
    pub(super) fn reads_jump_table(
        &mut self,
        process: &Process,
        module: Option<&Loaded>,
        instruction: &Instruction,
    ) -> bool {
        const LEA_BYTES: u64 = 7;
        if instruction.mnemonic() != Mnemonic::Movsxd || instruction.memory_index_scale() != 4 {
            return false;
        }
        let (lea, _) = self.decode(process, instruction.ip() - LEA_BYTES);
        lea.mnemonic() == Mnemonic::Lea
            && lea.is_ip_rel_memory_operand()
            && lea.op0_register() == instruction.memory_base()
            && module.is_some_and(|module| module.is_constant(lea.ip_rel_memory_address()))
    }

    pub(super) fn emit_accesses(
        &mut self,
        module: Option<&Loaded>,
        function: &Function,
        instruction: &Instruction,
    ) {
        let (pc, atomic) = (instruction.ip(), is_atomic(instruction));
        let on_stack = instruction.memory_base() == Register::RSP;
        if !names_memory(instruction)
            || function.body == Body::Silent
            || !atomic && function.body == Body::Synchronisation
            || !atomic && on_stack && !function.may_have_lent(module, instruction)
        {
            return;
        }
        let quiet = function.body != Body::Program;
        if instruction.segment_prefix() == Register::GS {
            return self.emit_notice(pc, SiteKind::Unseen(Blind::Instruction), OWN_STAGE);
        }
        if let Some(lanes) = Lanes::of(instruction) {
            return self.emit_lanes(instruction, &lanes, quiet);
        }
        let (mut accesses, mut is_split) = ([None; 2], false);
        let options = InstructionInfoOptions::NO_REGISTER_USAGE;
        let used_memory = self.info.info_options(instruction, options).used_memory();
        for (slot, used) in accesses.iter_mut().zip(used_memory) {
            let kind = match used.access() {
                OpAccess::None | OpAccess::NoMemAccess => continue,
                _ if atomic => SiteKind::Atomic,
                OpAccess::Read | OpAccess::CondRead if function.body == Body::Results => continue,
                OpAccess::Read | OpAccess::CondRead => SiteKind::Read,
                _ => SiteKind::Write,
            };
            let (operand, displacement) = (used_operand(used), used.displacement());
            let is_absolute = operand.base == Register::None;
            let is_thread_local = operand.segment_prefix == Register::FS;
            let is_constant = is_absolute
                && if is_thread_local {
                    operand.index == Register::None && displacement < THREAD_HEADER_BYTES && !atomic
                } else {
                    module.is_some_and(|module| module.is_constant(displacement))
                };
            let is_pushed = operand.base == Register::RSP
                && !(on_stack && displacement == instruction.memory_displacement64());
            if is_constant || is_pushed {
                continue;
            }
            let is_string = instruction.is_string_instruction();
            let size =
                if is_string { instruction.memory_size() } else { used.memory_size() }.size();
            is_split |= !atomic
                && used.access() == OpAccess::ReadWrite
                && matches!(size, 1 | 2 | 4 | 8)
                && (!is_absolute || i32::try_from(operand.displacement).is_ok())
                && !is_bit_string(instruction);
            use Mnemonic::{Add, Dec, Inc, Sub, Xadd};
            let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
            *slot = Some(Access {
                compares: matches!(
                    instruction.mnemonic(),
                    Mnemonic::Cmpxchg | Mnemonic::Cmpxchg8b | Mnemonic::Cmpxchg16b
                ),
                adds: atomic && matches!(instruction.mnemonic(), Xadd | Add | Sub | Inc | Dec),
                count: (is_string && repeats).then_some(Register::RCX),
                quiet,
                ..Access::new(kind, operand, size.max(1) as u16)
            });
        }
        if let (true, Some(write)) = (is_split, accesses[0]) {
            // Another thread can come between the halves of `add [count], 1`. The instruction then
            // works on the value that its first half saw.
            self.emit_operand(instruction, OWN_STAGE, Access { kind: SiteKind::Read, ..write });
            self.code.move_loaded(write.operand, write.size, false);
            self.emit_operand(instruction, OWN_STAGE + 1, write);
            return self.code.move_loaded(write.operand, write.size, true);
        }
        for (stage, access) in (OWN_STAGE..).zip(accesses.into_iter().flatten()) {
            if function.body == Body::Synchronisation {
                self.emit_unstepped(pc, stage, &access);
            } else {
                self.emit_operand(instruction, stage, access);
            }
        }
    }

    /// The step for an operand, whose address may be more than `lea` can compute.
    fn emit_operand(&mut self, instruction: &Instruction, stage: u8, mut access: Access) {
        let (start, code) = (self.code.here(), &mut self.code);
        let is_thread_local = access.operand.segment_prefix == Register::FS;
        let is_indexed = is_bit_string(instruction) || instruction.mnemonic() == Mnemonic::Xlatb;
        if is_thread_local && is_indexed {
            return self.emit_notice(instruction.ip(), SiteKind::Unseen(Blind::Instruction), stage);
        }
        access.has_offset = is_thread_local || is_indexed;
        if access.has_offset {
            let mut scale = 1;
            code.spill_rcx();
            if is_thread_local {
                code.thread_pointer_to_rcx();
            } else if is_bit_string(instruction) {
                // Divides by the bits in a word without touching the flags: multiplies by 256 over
                // that, and drops the low byte.
                let (bit, rcx) = (instruction.op1_register(), Register::RCX);
                let widen = [Code::Movsx_r64_rm16, Code::Movsxd_r64_rm32, Code::Mov_r64_rm64];
                code.two(widen[bit.size() / 4], rcx, bit);
                for factor in [4, 8 / bit.size() as u32] {
                    code.multiply_rcx(factor);
                }
                code.two(Code::Mov_rm64_r64, vector_slot(0), rcx);
                code.two(Code::Movsxd_r64_rm32, rcx, vector_slot(1));
                scale = bit.size() as u32;
            } else {
                code.two(Code::Movzx_r32_rm8, Register::ECX, Register::AL);
                access.operand.index = Register::None;
            }
            code.set_offset(scale);
            code.restore_rcx();
        }
        self.emit_access(instruction.ip(), stage, &access);
        self.resume_last_site_at(start);
    }

    fn new_access_site(&mut self, pc: u64, stage: u8, access: &Access) -> u32 {
        let number = self.new_site(pc, access.kind, stage);
        let site = &mut self.sites[number as usize];
        (site.size, site.repeated, site.quiet) =
            (access.size, access.count.is_some(), access.quiet);
        (site.adds, site.compares, site.is_bulk) = (access.adds, access.compares, access.is_bulk);
        number
    }

    pub(super) fn emit_access(&mut self, pc: u64, stage: u8, access: &Access) {
        let number = self.new_access_site(pc, stage, access);
        let code = &mut self.code;
        code.spill_rcx();
        let empty = access.count.map(|count| {
            code.copy_to_rcx(count);
            code.set_extra();
            let skip = code.skip_if_rcx_is_zero();
            code.restore_rcx_for(access.operand);
            skip
        });
        let always = matches!(access.kind, SiteKind::Atomic | SiteKind::Free);
        let unwatched = (!always).then(|| {
            code.address_to_rcx(access.operand, access.has_offset);
            code.classify_rcx();
            let skip = code.skip_if_rcx_is_zero();
            code.restore_rcx_for(access.operand);
            skip
        });
        code.address_to_rcx(access.operand, access.has_offset);
        code.call(code.routines.access, with_flags(number, if always { ALWAYS } else { 0 }));
        empty.into_iter().chain(unwatched).for_each(|skip| code.land(skip));
        code.restore_rcx();
    }

    /// Logs an access, but not as a step.
    fn emit_unstepped(&mut self, pc: u64, stage: u8, access: &Access) {
        let start = self.code.here();
        let site = self.new_access_site(pc, stage, access);
        self.code.spill_rcx();
        let has_offset = access.operand.segment_prefix == Register::FS;
        if has_offset {
            self.code.thread_pointer_to_rcx();
            self.code.set_offset(1);
            self.code.restore_rcx();
        }
        self.code.address_to_rcx(access.operand, has_offset);
        self.code.call(self.code.routines.notice, site);
        self.code.restore_rcx();
        self.resume_last_site_at(start);
    }

    /// Logs that the thread has come here, but not as a step.
    pub(super) fn emit_notice(&mut self, pc: u64, kind: SiteKind, stage: u8) {
        self.emit_unstepped(pc, stage, &Access::new(kind, MemoryOperand::with_displ(0, 8), 0));
    }

    /// Has a thread that stops at the latest site go on from `code`, which prepares for it.
    pub(super) fn resume_last_site_at(&mut self, code: u64) {
        self.sites.last_mut().expect("a site was just added").code = code as u32;
    }

    /// A step that touches no memory. Those that name something name `rdi`.
    pub(super) fn emit_event(&mut self, pc: u64, kind: SiteKind, stage: u8, flags: u8) {
        let site = self.new_site(pc, kind, stage);
        self.code.spill_rcx();
        match kind {
            SiteKind::Join | SiteKind::Await => self.code.copy_to_rcx(Register::RDI),
            _ => self.code.set(Register::RCX, 0),
        }
        self.code.call(self.code.routines.event, with_flags(site, flags));
        self.code.restore_rcx();
    }
}
