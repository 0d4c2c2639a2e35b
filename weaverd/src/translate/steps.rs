//! Which steps an instruction has, and their stubs.

use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpAccess, OpKind, Register};

use super::{SiteKind, Translator};
use crate::process::{Loaded, Process};
use crate::semantics::roles::Entry;
use crate::sys::abi::flag;

pub const ALWAYS: u8 = flag::LOGGED | flag::ALWAYS;

/// The order of the steps that one instruction can have.
pub const PROBE_STAGE: u8 = 0;
const ENTRY_STAGE: u8 = 1;
pub const OWN_STAGE: u8 = 3;

/// An access to memory.
#[derive(Clone, Copy)]
pub struct Access {
    kind: SiteKind,
    operand: MemoryOperand,
    size: u16,
    /// Whether it is an atomic addition.
    adds: bool,
    /// The register that says how many times it repeats.
    count: Option<Register>,
}

impl Access {
    pub fn at(register: Register, kind: SiteKind, count: Option<Register>) -> Access {
        Access { kind, operand: MemoryOperand::with_base(register), size: 1, adds: false, count }
    }
}

pub fn with_flags(site: u32, flags: u8) -> u32 {
    site | u32::from(flags) << 24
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

    fn lends_locals(&mut self, module: Option<&Loaded>, pc: u64) -> bool {
        if !self.function.0.contains(&pc) {
            let found = module.and_then(|module| {
                let (function, spawns) = module.image.function(pc.wrapping_sub(module.bias))?;
                Some((function.start + module.bias..function.end + module.bias, spawns))
            });
            self.function = found.unwrap_or_default();
        }
        self.function.1
    }

    pub(super) fn emit_entry(&mut self, pc: u64, entry: Entry) {
        use Register::{RDI, RDX, RSI};
        let range = |register, kind| Access::at(register, kind, Some(RDX));
        let accesses: &[Access] = match entry {
            Entry::Muted => return self.code.mute(),
            Entry::Join => return self.emit_muted_wait(pc, SiteKind::Join),
            Entry::Wait(result) => return self.emit_wait(pc, result),
            Entry::Copy => &[range(RSI, SiteKind::Read), range(RDI, SiteKind::Write)],
            Entry::Fill => &[range(RDI, SiteKind::Write)],
            Entry::Compare => &[range(RDI, SiteKind::Read), range(RSI, SiteKind::Read)],
            Entry::Scan => &[Access::at(RDI, SiteKind::Read, None)],
        };
        for (stage, access) in (ENTRY_STAGE..).zip(accesses) {
            self.emit_access(pc, stage, access, false);
        }
    }

    /// Mutes a call, and logs what it waits for.
    pub(super) fn emit_muted_wait(&mut self, pc: u64, kind: SiteKind) {
        self.code.mute();
        self.emit_event(pc, kind, OWN_STAGE + 2, ALWAYS);
    }

    pub(super) fn emit_accesses(
        &mut self,
        module: Option<&Loaded>,
        instruction: &Instruction,
        quiet: bool,
    ) {
        let in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let atomic =
            instruction.has_lock_prefix() || in_memory && instruction.mnemonic() == Mnemonic::Xchg;
        let is_string = instruction.is_string_instruction();
        let on_stack = in_memory && instruction.memory_base() == Register::RSP;
        let is_local = on_stack && !self.lends_locals(module, instruction.ip());
        if !atomic && (quiet || is_local || !in_memory && !is_string) {
            return;
        }
        let repeats = is_string && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
        let adds = atomic
            && matches!(
                instruction.mnemonic(),
                Mnemonic::Xadd | Mnemonic::Add | Mnemonic::Sub | Mnemonic::Inc | Mnemonic::Dec
            );
        let (mut accesses, mut is_split) = ([None; 2], false);
        let options = iced_x86::InstructionInfoOptions::NO_REGISTER_USAGE;
        for (slot, used) in
            accesses.iter_mut().zip(self.info.info_options(instruction, options).used_memory())
        {
            let kind = match used.access() {
                _ if atomic => SiteKind::Atomic,
                OpAccess::Read => SiteKind::Read,
                OpAccess::Write | OpAccess::ReadWrite | OpAccess::ReadCondWrite => SiteKind::Write,
                OpAccess::CondRead if is_string => SiteKind::Read,
                OpAccess::CondWrite if is_string => SiteKind::Write,
                _ => continue,
            };
            let (base, index, displacement) = (used.base(), used.index(), used.displacement());
            let is_constant =
                base == Register::None && module.is_some_and(|m| m.is_constant(displacement));
            let is_private = matches!(used.segment(), Register::FS | Register::GS)
                || base == Register::RSP
                    && !(on_stack && used.displacement() == instruction.memory_displacement64());
            if is_constant || is_private || index.is_vector_register() {
                continue;
            }
            let operand = MemoryOperand::with_base_index_scale_displ_size(
                base,
                index,
                used.scale(),
                displacement as i64,
                1,
            );
            let size =
                if is_string { instruction.memory_size() } else { used.memory_size() }.size();
            let is_near = base != Register::None || displacement < 1 << 31;
            let is_bit_string =
                matches!(instruction.mnemonic(), Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
                    && instruction.op1_kind() == OpKind::Register;
            is_split |= !atomic
                && used.access() == OpAccess::ReadWrite
                && matches!(size, 1 | 2 | 4 | 8)
                && is_near
                && !is_bit_string;
            *slot = Some(Access {
                kind,
                operand,
                size: size.max(1) as u16,
                adds,
                count: repeats.then_some(Register::RCX),
            });
        }
        if let (true, Some(write)) = (is_split, accesses[0]) {
            // Another thread can come between the halves of `add [count], 1`. The instruction then
            // works on the value that its first half saw.
            self.emit_access(
                instruction.ip(),
                OWN_STAGE,
                &Access { kind: SiteKind::Read, ..write },
                quiet,
            );
            self.code.move_loaded(write.operand, write.size, false);
            self.emit_access(instruction.ip(), OWN_STAGE + 1, &write, quiet);
            return self.code.move_loaded(write.operand, write.size, true);
        }
        for (stage, access) in (OWN_STAGE..).zip(accesses.iter().flatten()) {
            self.emit_access(instruction.ip(), stage, access, quiet);
        }
    }

    pub(super) fn emit_access(&mut self, pc: u64, stage: u8, access: &Access, quiet: bool) {
        let number = self.new_site(pc, access.kind, stage);
        let site = &mut self.sites[number as usize];
        (site.size, site.repeated, site.quiet) = (access.size, access.count.is_some(), quiet);
        site.adds = access.adds;
        let code = &mut self.code;
        code.spill_rcx();
        let empty = access.count.map(|count| {
            code.copy_to_rcx(count);
            code.set_extra();
            code.skip_if_rcx_is_zero()
        });
        let always = matches!(access.kind, SiteKind::Atomic | SiteKind::Free);
        let unwatched = (!always).then(|| {
            code.address_to_rcx(access.operand);
            code.classify_rcx();
            let skip = code.skip_if_rcx_is_zero();
            if [access.operand.base, access.operand.index]
                .iter()
                .any(|r| r.full_register() == Register::RCX)
            {
                code.restore_rcx();
            }
            skip
        });
        code.address_to_rcx(access.operand);
        code.call(code.routines.access, with_flags(number, if always { ALWAYS } else { 0 }));
        empty.into_iter().chain(unwatched).for_each(|skip| code.land(skip));
        code.restore_rcx();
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
