//! Stubs that tell the memory model the ordering and the result of each atomic operation.

use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::code::JMP_SHORT;
use super::steps::{ALWAYS, OWN_STAGE, with_flags};
use super::{Position, Site, SiteKind, Translator};
use crate::address::FileAddress;
use crate::debuginfo::DebugFile;
use crate::process::Loaded;
use crate::semantics::atomics::{
    AtomicFunction, CPP_ORDERINGS, CPP_SEQUENTIAL, atomic_function, is_std, is_unoptimised,
};

/// These come after every step of their instruction.
const CHOICE_STAGE: u8 = OWN_STAGE + 3;
const NOTE_STAGE: u8 = OWN_STAGE + 4;

/// The function that is being translated, as the memory model sees it.
#[derive(Clone, Default)]
pub struct Enclosing {
    range: std::ops::Range<u64>,
    atomic: Option<AtomicFunction>,
    is_unoptimised: bool,
    /// Its file, if `std::atomic` may be inlined in it.
    cpp: Option<&'static DebugFile>,
}

impl Enclosing {
    fn of(module: Option<&Loaded>, pc: u64) -> Option<Enclosing> {
        let module = module?;
        let (range, name, code) = module.image.symbol(pc.wrapping_sub(module.bias))?;
        let atomic = atomic_function(name);
        Some(Enclosing {
            range: range.start + module.bias..range.end + module.bias,
            atomic,
            is_unoptimised: atomic.is_some() && is_unoptimised(code),
            cpp: module
                .image
                .uses_cpp()
                .then(|| DebugFile::open(&module.image.path).ok())
                .flatten(),
        })
    }
}

impl Translator {
    fn enclosing(&mut self, module: Option<&Loaded>, pc: u64) -> &Enclosing {
        if !self.enclosing.range.contains(&pc) {
            self.enclosing = Enclosing::of(module, pc).unwrap_or_default();
        }
        &self.enclosing
    }

    /// The unoptimised atomic function that an instruction is in.
    fn atomic_function_at(&mut self, module: Option<&Loaded>, pc: u64) -> Option<AtomicFunction> {
        let enclosing = self.enclosing(module, pc);
        enclosing
            .atomic
            .filter(|atomic| enclosing.is_unoptimised && *atomic != AtomicFunction::Other)
    }

    /// Follows the ordering on its way to an atomic instruction, and notes fences.
    pub(super) fn emit_ordering(
        &mut self,
        module: Option<&Loaded>,
        instruction: &Instruction,
        reads_table: bool,
    ) {
        let pc = instruction.ip();
        if instruction.mnemonic() == Mnemonic::Mfence {
            return self.emit_note(pc, SiteKind::Barrier);
        }
        let Some(function) = self.atomic_function_at(module, pc) else { return };
        if pc == self.enclosing.range.start {
            self.code.forget_orderings();
        }
        // An exchange matches on its second ordering with no table, but widens each of the two.
        if matches!(function, AtomicFunction::Exchange | AtomicFunction::WeakExchange) {
            if instruction.mnemonic() == Mnemonic::Movzx && instruction.op1_register().is_gpr8() {
                self.code.push_ordering(0, |code| {
                    code.copy_to_rcx(instruction.op1_register().full_register())
                });
            }
        } else if reads_table {
            self.code.push_ordering(0, |code| code.copy_to_rcx(instruction.memory_index()));
            if matches!(function, AtomicFunction::Fence | AtomicFunction::CompilerFence) {
                self.emit_note(pc, SiteKind::Note(function));
            }
        }
    }

    /// Says whether the atomic function that is about to be called works for the program or std.
    pub(super) fn emit_atomic_caller(&mut self, module: Option<&Loaded>, pc: u64, callee: u64) {
        let Some(loaded) = module else { return };
        let name = |at: u64| Some(loaded.image.symbol(at.wrapping_sub(loaded.bias))?.1);
        if name(callee).and_then(atomic_function).is_some()
            && self.enclosing(module, pc).atomic.is_none()
        {
            self.code.set_own_atomic(name(pc).is_some_and(|caller| !is_std(caller)));
        }
    }

    /// If `instruction` is the access or the fence of a `std::atomic` operation, readies its orderings.
    fn emit_cpp_orderings(
        &mut self,
        module: Option<&Loaded>,
        instruction: &Instruction,
        is_locked: bool,
    ) -> Option<AtomicFunction> {
        let (pc, is_in_frame) = (instruction.ip(), instruction.memory_base() == Register::RBP);
        let atomic = self.enclosing(module, pc).cpp?.cpp_atomic(FileAddress(pc - module?.bias))?;
        let writes = instruction.op0_kind() == OpKind::Memory;
        let is_it = match atomic.function {
            // clang emits nothing for a weak fence, but it does read the ordering.
            AtomicFunction::Fence => {
                is_locked
                    || !writes
                        && atomic.orderings.contains(&(instruction.memory_displacement64() as i64))
            }
            _ if is_in_frame => false,
            AtomicFunction::Load => !writes,
            AtomicFunction::Store => writes,
            _ => is_locked,
        };
        if !is_it {
            return None;
        }
        self.code.forget_orderings();
        self.code.set_own_atomic(true);
        if atomic.orderings.is_empty() {
            self.code.push_ordering(CPP_ORDERINGS, |code| {
                code.set(Register::RCX, CPP_SEQUENTIAL.into())
            });
        }
        for offset in atomic.orderings {
            self.code.push_ordering(CPP_ORDERINGS, |code| {
                code.load_to_rcx(MemoryOperand::with_base_displ(Register::RBP, offset))
            });
        }
        if atomic.function == AtomicFunction::Fence {
            self.emit_note(pc, SiteKind::Note(AtomicFunction::Fence));
        }
        Some(atomic.function)
    }

    /// If `instruction` is the access of an atomic function, emits all of it and says so.
    pub(super) fn emit_atomic(
        &mut self,
        module: Option<&Loaded>,
        instruction: &Instruction,
        bytes: &[u8],
    ) -> bool {
        let (pc, base) = (instruction.ip(), instruction.memory_base());
        let is_through_pointer = !matches!(base, Register::RSP | Register::RBP);
        let size = instruction.memory_size().size();
        if !instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            || !matches!(size, 1 | 2 | 4 | 8)
            || !base.is_gpr64()
        {
            return false;
        }
        let is_locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
        let in_rust =
            self.atomic_function_at(module, pc).filter(|_| is_through_pointer || is_locked);
        let Some(function) =
            in_rust.or_else(|| self.emit_cpp_orderings(module, instruction, is_locked))
        else {
            return false;
        };
        // A fence's note stands for its locked instruction.
        if function == AtomicFunction::Fence {
            self.code.raw(bytes);
            return true;
        }
        let is_access =
            is_locked || matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx);
        if !is_through_pointer || !is_access {
            return false;
        }
        let (index, displacement) =
            (instruction.memory_index(), instruction.memory_displacement64() as i64);
        let operand = MemoryOperand::with_base_index_scale_displ_size(
            base,
            index,
            instruction.memory_index_scale(),
            displacement,
            1,
        );
        let kind = match () {
            () if is_locked => SiteKind::Atomic,
            () if instruction.op0_kind() == OpKind::Memory => SiteKind::Write,
            () => SiteKind::Read,
        };
        let step = self.new_site(pc, kind, OWN_STAGE);
        let site = &mut self.sites[step as usize];
        (site.size, site.adds) = (size as u16, instruction.mnemonic() == Mnemonic::Xadd);
        (site.atomic, site.compares) =
            (Some(function), instruction.mnemonic() == Mnemonic::Cmpxchg);
        self.code.spill_rcx();
        self.code.address_to_rcx(operand, false);
        self.code.call(self.code.routines.access, with_flags(step, ALWAYS));
        self.code.restore_rcx();
        // A loop of exchanges starts with a guess at the value, which orders nothing.
        if function == AtomicFunction::Update && !is_locked {
            self.code.raw(bytes);
            return true;
        }
        let choice = self.new_site(pc, SiteKind::Choice, CHOICE_STAGE);
        self.code.count_down_to_choice(choice);
        self.sites[choice as usize].code = self.code.here() as u32;
        if function != AtomicFunction::Load {
            self.code.move_loaded(operand, size as u16, false);
        }
        self.code.raw(bytes);
        self.emit_note(pc, SiteKind::Note(function));
        true
    }

    /// Stops at the start of a wait, beside code that returns `result` from it at once.
    pub(super) fn emit_wait(&mut self, pc: u64, result: u8) {
        self.emit_hook(pc, SiteKind::Wait);
        let waits = self.code.skip(JMP_SHORT);
        self.code.set(Register::RAX, result.into());
        self.code.ret(0);
        self.code.land(waits);
    }

    /// The position from which a thread that stopped at a wait returns from it.
    pub fn early_return(&self, site: &Site) -> Position {
        const SHORT_JUMP_BYTES: u32 = 2;
        self.position(&Site { code: site.code + SHORT_JUMP_BYTES, ..*site })
    }

    fn emit_note(&mut self, pc: u64, kind: SiteKind) {
        let site = self.new_site(pc, kind, NOTE_STAGE);
        self.code.spill_rcx();
        self.code.call(self.code.routines.note, site);
        self.code.restore_rcx();
    }
}
