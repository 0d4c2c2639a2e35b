//! The machine code of stubs, as bytes.
//!
//! Stubs leave the flags and the thread's stack alone, and borrow only `rcx`.

use std::mem::offset_of;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use crate::process::agent::routine;
use crate::sys::abi::layout::{CODE, CONTROL, JUMPS, SHADOW, STACK};
use crate::sys::abi::{Context, Control};

macro_rules! field {
    ($($name:ident).+) => { CONTROL + offset_of!(Control, $($name).+) as u64 };
}

/// A field of the control block, as an operand.
macro_rules! slot {
    ($($name:ident).+) => {{
        let offset = std::mem::offset_of!(crate::sys::abi::Control, $($name).+);
        iced_x86::MemoryOperand::with_displ(crate::sys::abi::layout::CONTROL + offset as u64, 8)
    }};
}
pub(super) use slot;

/// A byte of the room in which a stub takes a vector apart.
pub fn vector_slot(offset: usize) -> MemoryOperand {
    MemoryOperand::with_displ(field!(spilled_vector) + offset as u64, 8)
}

const STORE_RCX: &[u8] = &[0x48, 0x89, 0x0c, 0x25];
const LOAD_RCX: &[u8] = &[0x48, 0x8b, 0x0c, 0x25];
const STORE_ECX: &[u8] = &[0x89, 0x0c, 0x25];
const LOAD_ECX: &[u8] = &[0x8b, 0x0c, 0x25];
const STORE_RSP: &[u8] = &[0x48, 0x89, 0x24, 0x25];
const LOAD_RSP: &[u8] = &[0x48, 0x8b, 0x24, 0x25];
/// `movzx ecx, byte [rcx + offset]`
const LOOK_UP_BYTE: &[u8] = &[0x0f, 0xb6, 0x89];
/// `lea ecx, [rcx + offset]`
const LEA_ECX: &[u8] = &[0x8d, 0x89];
const JRCXZ: u8 = 0xe3;
pub const JMP_SHORT: u8 = 0xeb;
pub const JMP: &[u8] = &[0xe9];
pub const JB: &[u8] = &[0x0f, 0x82];
pub const JE: &[u8] = &[0x0f, 0x84];
pub const JNE_NEAR: &[u8] = &[0x0f, 0x85];
pub const CALL: &[u8] = &[0xe8];

/// The agent's routines that stubs call.
pub struct Routines {
    pub access: u64,
    pub event: u64,
    pub notice: u64,
    pub syscall: u64,
    pub site: u64,
    pub miss: u64,
    pub note: u64,
    unmute: u64,
}

/// Code being written for the address `base`.
pub struct Assembler {
    pub base: u64,
    pub bytes: Vec<u8>,
    pub routines: Routines,
    /// Whether something could not be encoded. The code is then of no use.
    pub has_failed: bool,
    encoder: Encoder,
}

fn call_hash(returns_to: u64) -> u64 {
    returns_to.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

/// A short forward jump that awaits its target.
#[must_use]
pub struct Skip(usize);

/// The same, for a target at any distance: the address of its displacement.
#[must_use]
pub struct FarSkip(u64);

/// The operands of an instruction that has two.
pub trait Operands {
    fn with(self, code: Code) -> Result<Instruction, IcedError>;
}

macro_rules! operands {
    ($(($first:ty, $second:ty))*) => {$(
        impl Operands for ($first, $second) {
            fn with(self, code: Code) -> Result<Instruction, IcedError> {
                Instruction::with2(code, self.0, self.1)
            }
        }
    )*};
}

operands! {
    (Register, Register) (Register, MemoryOperand) (Register, i32)
    (MemoryOperand, Register) (MemoryOperand, i32)
}

impl Assembler {
    pub fn new() -> Assembler {
        let [access, event, note, notice, syscall, site, miss, unmute] =
            ["access", "event", "note", "notice", "syscall", "site", "miss", "unmute"].map(routine);
        let routines = Routines { access, event, note, notice, syscall, site, miss, unmute };
        Assembler {
            base: CODE,
            bytes: Vec::new(),
            routines,
            has_failed: false,
            encoder: Encoder::new(64),
        }
    }

    pub fn here(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An opcode and a 32-bit address, offset or immediate.
    fn with_u32(&mut self, opcode: &[u8], operand: u64) {
        self.raw(opcode);
        self.raw(&(operand as u32).to_le_bytes());
    }

    /// A jump or call with a 32-bit displacement. Returns the displacement's address.
    pub fn branch(&mut self, opcode: &[u8], target: u64) -> u64 {
        let displacement = self.here() + opcode.len() as u64;
        self.with_u32(opcode, target.wrapping_sub(displacement + 4));
        displacement
    }

    pub fn skip(&mut self, opcode: u8) -> Skip {
        self.raw(&[opcode, 0]);
        Skip(self.bytes.len())
    }

    pub fn skip_if_rcx_is_zero(&mut self) -> Skip {
        self.skip(JRCXZ)
    }

    pub fn land(&mut self, Skip(from): Skip) {
        self.bytes[from - 1] =
            i8::try_from(self.bytes.len() - from).expect("stubs are short") as u8;
    }

    pub fn far_skip(&mut self, opcode: &[u8]) -> FarSkip {
        FarSkip(self.branch(opcode, 0))
    }

    pub fn far_skip_if_rcx_is_zero(&mut self) -> FarSkip {
        self.raw(&[JRCXZ, 2, JMP_SHORT, 5]);
        self.far_skip(JMP)
    }

    pub fn land_far(&mut self, FarSkip(displacement): FarSkip) {
        self.aim(displacement, self.here());
    }

    /// Sets the displacement of a branch that has yet to be committed.
    pub fn aim(&mut self, displacement: u64, target: u64) {
        let at = (displacement - self.base) as usize;
        let distance = target.wrapping_sub(displacement + 4) as u32;
        self.bytes[at..at + 4].copy_from_slice(&distance.to_le_bytes());
    }

    /// Encodes an instruction, and says whether that was possible.
    #[must_use]
    pub fn try_encode(&mut self, instruction: &Instruction) -> bool {
        let (here, len) = (self.here(), self.bytes.len());
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        let encoded = self.encoder.encode(instruction, here).is_ok();
        self.bytes = self.encoder.take_buffer();
        if !encoded {
            self.bytes.truncate(len);
        }
        encoded
    }

    pub fn encode(&mut self, instruction: &Instruction) {
        self.has_failed |= !self.try_encode(instruction);
    }

    pub fn built(&mut self, instruction: Result<Instruction, IcedError>) {
        self.has_failed |= !instruction.is_ok_and(|instruction| self.try_encode(&instruction));
    }

    pub fn one(&mut self, code: Code, operand: Register) {
        self.built(Instruction::with1(code, operand));
    }

    pub fn two<A, B>(&mut self, code: Code, first: A, second: B)
    where
        (A, B): Operands,
    {
        self.built((first, second).with(code));
    }

    /// `ud2`
    pub fn trap(&mut self) {
        self.raw(&[0x0f, 0x0b]);
    }

    pub fn spill_rcx(&mut self) {
        self.with_u32(STORE_RCX, field!(spilled_rcx));
    }

    pub fn restore_rcx(&mut self) {
        self.with_u32(LOAD_RCX, field!(spilled_rcx));
    }

    pub fn set(&mut self, register: Register, value: u64) {
        match u32::try_from(value) {
            // `mov ecx`, which nearly every stub has, is shorter and needs no encoder.
            Ok(_) if register == Register::RCX => self.with_u32(&[0xb9], value),
            _ => self.built(Instruction::with2(Code::Mov_r64_imm64, register, value)),
        }
    }

    pub fn copy_to_rcx(&mut self, register: Register) {
        self.built(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, register));
    }

    /// Restores `rcx` if `operand` needs it.
    pub fn restore_rcx_for(&mut self, operand: MemoryOperand) {
        if [operand.base, operand.index].map(Register::full_register).contains(&Register::RCX) {
            self.restore_rcx();
        }
    }

    /// Computes the address of `operand`, without its segment, and perhaps adds the offset.
    pub fn address_to_rcx(&mut self, mut operand: MemoryOperand, adds_offset: bool) {
        use Register::{RAX, RCX};
        operand.segment_prefix = Register::None;
        if operand.base == Register::None && operand.index == Register::None {
            self.set(RCX, operand.displacement as u64);
        } else {
            self.two(Code::Lea_r64_m, RCX, operand);
        }
        if adds_offset {
            self.borrowing(RAX, |code| {
                code.two(Code::Mov_r64_rm64, RAX, slot!(offset));
                code.two(Code::Lea_r64_m, RCX, MemoryOperand::with_base_index(RCX, RAX));
            });
        }
    }

    pub fn multiply_rcx(&mut self, factor: u32) {
        if factor > 1 {
            let product = MemoryOperand::with_index_scale_displ_size(Register::RCX, factor, 0, 8);
            self.two(Code::Lea_r64_m, Register::RCX, product);
        }
    }

    /// Makes a multiple of `rcx` the offset of the next address.
    pub fn set_offset(&mut self, scale: u32) {
        self.multiply_rcx(scale);
        self.two(Code::Mov_rm64_r64, slot!(offset), Register::RCX);
    }

    /// The base of the running thread's `fs`.
    pub fn thread_pointer_to_rcx(&mut self) {
        let base = offset_of!(Context, registers.fs_base) as i64;
        self.two(Code::Mov_r64_rm64, Register::RCX, slot!(context));
        self.two(
            Code::Mov_r64_rm64,
            Register::RCX,
            MemoryOperand::with_base_displ(Register::RCX, base),
        );
    }

    /// Keeps a register's value until the next step.
    pub fn keep(&mut self, register: Register) {
        self.two(Code::Mov_rm64_r64, slot!(offset), register);
    }

    pub fn kept_to_rcx(&mut self) {
        self.two(Code::Mov_r64_rm64, Register::RCX, slot!(offset));
    }

    /// Copies a vector register to [`vector_slot`], with no newer extension than it needs.
    pub fn store_vector(&mut self, vector: Register) {
        let store = match (vector.size(), vector.number()) {
            (16, ..16) => Code::Movups_xmmm128_xmm,
            (32, ..16) => Code::VEX_Vmovups_ymmm256_ymm,
            (16, _) => Code::EVEX_Vmovups_xmmm128_k1z_xmm,
            (32, _) => Code::EVEX_Vmovups_ymmm256_k1z_ymm,
            _ => Code::EVEX_Vmovups_zmmm512_k1z_zmm,
        };
        self.two(store, vector_slot(0), vector);
    }

    pub fn load_to_rcx(&mut self, mut operand: MemoryOperand) {
        if operand.base == Register::None
            && operand.index == Register::None
            && i32::try_from(operand.displacement).is_err()
        {
            self.address_to_rcx(operand, false);
            operand = MemoryOperand::with_base(Register::RCX);
        }
        self.built(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, operand));
    }

    /// Runs `body` with `register` free for its use.
    pub fn borrowing(&mut self, register: Register, body: impl FnOnce(&mut Assembler)) {
        let slot = MemoryOperand::with_displ(field!(spilled_other), 8);
        self.built(Instruction::with2(Code::Mov_rm64_r64, slot, register));
        body(self);
        self.built(Instruction::with2(Code::Mov_r64_rm64, register, slot));
    }

    /// Copies `size` bytes of memory to the thread's context, or back.
    pub fn move_loaded(&mut self, operand: MemoryOperand, size: u16, back: bool) {
        use Register::{AL, AX, BL, BX, DL, DX, EAX, EBX, EDX, RAX, RBX, RDX};
        let is_free = |parts: &[Register; 4]| {
            ![operand.base, operand.index].map(Register::full_register).contains(&parts[3])
        };
        let choices = [[AL, AX, EAX, RAX], [DL, DX, EDX, RDX]];
        let parts = choices.into_iter().find(is_free).unwrap_or([BL, BX, EBX, RBX]);
        let width = size.trailing_zeros() as usize;
        let load =
            [Code::Mov_r8_rm8, Code::Mov_r16_rm16, Code::Mov_r32_rm32, Code::Mov_r64_rm64][width];
        let store =
            [Code::Mov_rm8_r8, Code::Mov_rm16_r16, Code::Mov_rm32_r32, Code::Mov_rm64_r64][width];
        let slot = MemoryOperand::with_displ(field!(pace.loaded), 8);
        let (from, to) = if back { (slot, operand) } else { (operand, slot) };
        if back {
            // A page that cannot be written must fault before a register is borrowed.
            let touch = [Code::Not_rm8, Code::Not_rm16, Code::Not_rm32, Code::Not_rm64][width];
            self.built(Instruction::with1(touch, operand));
        }
        self.borrowing(parts[3], |code| {
            code.built(Instruction::with2(load, parts[width], from));
            code.built(Instruction::with2(store, to, parts[width]));
        });
    }

    /// Turns the address in `rcx` into its flags.
    pub fn classify_rcx(&mut self) {
        self.raw(&[0x89, 0xc9]); // mov ecx, ecx
        self.with_u32(LOOK_UP_BYTE, SHADOW);
        self.with_u32(LOOK_UP_BYTE, field!(classes));
    }

    /// Puts `ecx` in the next log record.
    pub fn set_extra(&mut self) {
        self.with_u32(STORE_ECX, field!(extra));
    }

    /// Calls an agent routine on the agent's stack. `rcx` must have been spilled.
    pub fn call(&mut self, routine: u64, site: u32) {
        self.call_with(routine, site, |_| {});
    }

    fn call_with(&mut self, routine: u64, site: u32, adjust: impl FnOnce(&mut Assembler)) {
        self.with_u32(STORE_RSP, field!(spilled_rsp));
        self.with_u32(&[0xbc], STACK); // mov esp
        self.with_u32(&[0x68], site.into()); // push
        adjust(self);
        self.branch(CALL, routine);
        self.with_u32(LOAD_RSP, field!(spilled_rsp));
    }

    /// Looks up the flags of the system call in `rax`, and logs its number and operation.
    pub fn classify_syscall(&mut self) {
        self.raw(&[0x0f, 0xb7, 0xc8]); // movzx ecx, ax
        self.set_extra();
        self.with_u32(&[0x66, 0x89, 0x34, 0x25], field!(extra) + 2); // mov [..], si
        self.with_u32(LOOK_UP_BYTE, field!(calls));
        self.with_u32(&[0x88, 0x0c, 0x25], field!(pace.call_flags)); // mov [..], cl
    }

    /// A step with the flags of the current system call, at the address in `rdi` or else at 0.
    pub fn call_step(&mut self, site: u32, names_rdi: bool) {
        self.call_with(self.routines.event, site, |code| {
            code.with_u32(&[0x8a, 0x0c, 0x25], field!(pace.call_flags)); // mov cl, [..]
            code.raw(&[0x88, 0x4c, 0x24, 0x03]); // mov [rsp + 3], cl
            // mov rcx, rdi; or mov ecx, 0
            code.raw(if names_rdi { &[0x48, 0x89, 0xf9] } else { &[0xb9, 0, 0, 0, 0] });
        });
    }

    /// Spends one unit of fuel, and stops at `site` if that was the last.
    pub fn burn_fuel(&mut self, site: u32) {
        self.count_down(field!(pace.fuel), site);
    }

    /// Counts an atomic operation, and stops at `site` if it is the one that has a choice.
    pub fn count_down_to_choice(&mut self, site: u32) {
        self.count_down(field!(pace.until_choice), site);
    }

    /// Sets `rax` to 1 if the running thread's allocations are steps, and else to 0.
    pub fn count_allocation_steps(&mut self) {
        // movzx eax, byte [..]
        self.with_u32(&[0x0f, 0xb6, 0x04, 0x25], field!(pace.takes_others_blocks));
    }

    pub fn forget_orderings(&mut self) {
        self.with_u32(&[0x66, 0xc7, 0x04, 0x25], field!(pace.orderings)); // mov word [..], 0
        self.raw(&[0, 0]);
    }

    /// Remembers an ordering: the low byte of what `load` puts in `rcx`, plus `bias`.
    pub fn push_ordering(&mut self, bias: u8, load: impl FnOnce(&mut Assembler)) {
        self.spill_rcx();
        self.with_u32(&[0x8a, 0x0c, 0x25], field!(pace.orderings)); // mov cl, [..]
        self.with_u32(&[0x88, 0x0c, 0x25], field!(pace.orderings) + 1); // mov [..], cl
        self.restore_rcx();
        load(self);
        self.with_u32(LEA_ECX, u64::from(bias) + 1);
        self.with_u32(&[0x88, 0x0c, 0x25], field!(pace.orderings)); // mov [..], cl
        self.restore_rcx();
    }

    pub fn set_own_atomic(&mut self, is_own: bool) {
        self.with_u32(&[0xc6, 0x04, 0x25], field!(pace.is_own_atomic)); // mov byte [..], ..
        self.raw(&[is_own.into()]);
    }

    fn count_down(&mut self, counter: u64, site: u32) {
        self.spill_rcx();
        self.with_u32(LOAD_ECX, counter);
        self.raw(&[0x8d, 0x49, 0xff]); // lea ecx, [rcx - 1]
        self.with_u32(STORE_ECX, counter);
        self.raw(&[JRCXZ, 2]);
        let running = self.skip(JMP_SHORT);
        self.call(self.routines.site, site);
        self.land(running);
        self.restore_rcx();
    }

    /// Pushes an original return address, so that the subject's stacks unwind as usual.
    pub fn push(&mut self, address: u64) {
        self.with_u32(&[0x68], address);
        if address >= 1 << 31 {
            self.with_u32(&[0xc7, 0x44, 0x24, 0x04], address >> 32); // mov dword [rsp + 4]
        }
    }

    /// Adds a call to the thread's hash of its callers. It borrows the return address's slot.
    pub fn note_call(&mut self, returns_to: u64) {
        self.raw(&[0x51]); // push rcx
        self.add_to_callers(call_hash(returns_to));
        self.raw(&[0x59]); // pop rcx
    }

    /// Takes that call out again. `rcx` must have been spilled.
    pub fn note_return(&mut self, returns_to: u64) {
        self.add_to_callers(call_hash(returns_to).wrapping_neg());
    }

    fn add_to_callers(&mut self, hash: u64) {
        self.with_u32(LOAD_ECX, field!(pace.callers));
        self.with_u32(LEA_ECX, hash);
        self.with_u32(STORE_ECX, field!(pace.callers));
    }

    /// Returns, popping `arguments` bytes as well. Assembly may return a result in the flags, so
    /// only muted code loses them.
    pub fn ret(&mut self, arguments: u16) {
        self.spill_rcx();
        self.raw(&[0x59]); // pop rcx
        if arguments != 0 {
            self.with_u32(&[0x48, 0x8d, 0xa4, 0x24], arguments.into()); // lea rsp, [rsp + ..]
        }
        self.set_target();
        self.with_u32(LOAD_RCX, field!(pace.muted));
        let loud = self.skip_if_rcx_is_zero();
        self.with_u32(&[0x48, 0x3b, 0x24, 0x25], field!(pace.muted)); // cmp rsp, [..]
        self.branch(&[0x0f, 0x87], self.routines.unmute); // ja
        self.land(loud);
        self.get_target();
        self.jump_to_target();
    }

    pub fn set_target(&mut self) {
        self.with_u32(STORE_RCX, field!(target));
    }

    fn get_target(&mut self) {
        self.with_u32(LOAD_RCX, field!(target));
    }

    /// Jumps to the first landing that may be the one for the target, which is in `rcx` too.
    pub fn jump_to_target(&mut self) {
        self.raw(&[0x0f, 0xb7, 0xc9]); // movzx ecx, cx
        self.with_u32(&[0x8b, 0x0c, 0x8d], JUMPS); // mov ecx, [4 * rcx + ..]
        self.with_u32(LEA_ECX, CODE);
        self.raw(&[0xff, 0xe1]); // jmp rcx
    }

    /// Falls through if an indirect branch's target is `pc`, with `rcx` still spilled, and
    /// otherwise tries `next`.
    pub fn landing(&mut self, pc: u64, next: u64) {
        self.get_target();
        if pc < 1 << 31 {
            self.with_u32(&[0x48, 0x8d, 0x89], pc.wrapping_neg()); // lea rcx, [rcx - pc]
        } else {
            self.borrowing(Register::RAX, |code| {
                code.set(Register::RAX, pc.wrapping_neg());
                code.raw(&[0x48, 0x8d, 0x0c, 0x01]); // lea rcx, [rcx + rax]
            });
        }
        self.raw(&[JRCXZ, 5]);
        self.branch(JMP, next);
    }

    /// Leaves translated code for `pc`, which is not executable, to fault as the subject would.
    pub fn jump_away(&mut self, pc: u64) {
        self.raw(&[0xff, 0x25, 0, 0, 0, 0]);
        self.raw(&pc.to_le_bytes());
    }
}
