//! Walks a stack with `.eh_frame`, which even stripped programs keep.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};
use object::{Object, ObjectSection};

use super::expression::Scope;
use super::{DebugFile, Place, Reader, Target};
use crate::address::{FileAddress, Registers};

/// Ends the walk of a runaway recursion or a damaged stack.
const MAX_DEPTH: usize = 256;

const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// One real frame on a stack.
#[derive(Clone, Debug)]
pub struct Activation {
    /// The next instruction: in all but the innermost frame, a return address.
    pub pc: u64,
    /// The stack pointer before the call that made this frame. It identifies the frame.
    pub cfa: Option<u64>,
    in_call: bool,
    /// By DWARF number.
    registers: [Option<u64>; 17],
}

impl Activation {
    /// An address inside the current instruction, for looking up lines and variables.
    pub fn site(&self) -> u64 {
        self.pc.wrapping_sub(self.in_call.into())
    }

    pub(super) fn register(&self, register: Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }
}

/// A file's call frame information.
pub(super) struct UnwindTables {
    frames: EhFrame<Reader>,
    index: Option<gimli::ParsedEhFrameHdr<Reader>>,
    bases: BaseAddresses,
}

impl UnwindTables {
    fn load(file: &DebugFile) -> Option<UnwindTables> {
        let section = file.elf().section_by_name(".eh_frame")?;
        let mut bases = BaseAddresses::default().set_eh_frame(section.address());
        let index = file.elf().section_by_name(".eh_frame_hdr").and_then(|header| {
            bases = bases.clone().set_eh_frame_hdr(header.address());
            EhFrameHdr::new(header.data().ok()?, LittleEndian).parse(&bases, 8).ok()
        });
        Some(UnwindTables {
            frames: EhFrame::new(section.data().ok()?, LittleEndian),
            index,
            bases,
        })
    }

    fn entry(&self, address: FileAddress) -> gimli::Result<FrameDescriptionEntry<Reader>> {
        let cie = EhFrame::cie_from_offset;
        match self.index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(&self.frames, &self.bases, address.0, cie),
            None => self.frames.fde_for_address(&self.bases, address.0, cie),
        }
    }
}

impl Target<'_> {
    /// The real frames of the thread that has these registers, innermost first.
    pub fn unwind(&self, registers: &Registers) -> impl Iterator<Item = Activation> {
        let r = *registers;
        let by_number = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        let mut next = Some(Activation {
            pc: r.rip,
            cfa: None,
            in_call: false,
            registers: by_number.map(Some),
        });
        let mut context = UnwindContext::new();
        let step = move || {
            let mut current = next.take()?;
            next = self.caller(&mut current, &mut context);
            Some(current)
        };
        std::iter::from_fn(step).take(MAX_DEPTH)
    }

    /// The caller of code that has no table and so, it is hoped, no frame: libc's `clone` at its
    /// system call, or wherever a wild call landed.
    fn caller_of_leaf(&self, callee: &Activation) -> Option<Activation> {
        let top = callee.register(X86_64::RSP).filter(|_| !callee.in_call)?;
        let pc = self.read_number(top, 8).filter(|pc| self.locate(*pc).is_some())?;
        let mut registers = callee.registers;
        registers[usize::from(X86_64::RSP.0)] = Some(top.wrapping_add(8));
        Some(Activation { pc, cfa: None, in_call: true, registers })
    }

    /// Fills in `callee`'s frame address and recovers its caller.
    fn caller(
        &self,
        callee: &mut Activation,
        context: &mut UnwindContext<usize>,
    ) -> Option<Activation> {
        let described = self.locate(callee.site()).and_then(|(file, address)| {
            let tables = file.unwind_tables.get_or_init(|| UnwindTables::load(file)).as_ref()?;
            Some((tables, tables.entry(address).ok()?, address))
        });
        let Some((tables, entry, address)) = described else { return self.caller_of_leaf(callee) };
        let row = entry
            .unwind_info_for_address(&tables.frames, &tables.bases, context, address.0)
            .ok()?;

        let before = callee.clone();
        let compute = |expression: &UnwindExpression<usize>, initial| {
            let scope = Scope { activation: &before, unit: None, bias: 0, frame_base: None };
            let (Place::Memory(result) | Place::Value(result)) =
                self.evaluate(expression.get(&tables.frames).ok()?, scope, initial)?;
            Some(result)
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                before.register(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => compute(expression, None)?,
        };
        callee.cfa = Some(cfa);

        let recover = |number: usize| {
            let register = Register(number as u16);
            match row.register(register) {
                None if register == X86_64::RSP => Some(cfa),
                None => before.register(register).filter(|_| CALLEE_SAVED.contains(&register)),
                Some(RegisterRule::SameValue) => before.register(register),
                Some(RegisterRule::Offset(at)) => self.read_number(cfa.wrapping_add_signed(at), 8),
                Some(RegisterRule::ValOffset(offset)) => Some(cfa.wrapping_add_signed(offset)),
                Some(RegisterRule::Register(other)) => before.register(other),
                Some(RegisterRule::Expression(at)) => self.read_number(compute(&at, Some(cfa))?, 8),
                Some(RegisterRule::ValExpression(value)) => compute(&value, Some(cfa)),
                Some(_) => None,
            }
        };
        let registers = std::array::from_fn(recover);
        let pc = registers[usize::from(X86_64::RA.0)].filter(|pc| *pc != 0)?;
        Some(Activation { pc, cfa: None, in_call: !entry.is_signal_trampoline(), registers })
    }
}
