//! Reads an instruction's operand in a thread that is about to run it.

use iced_x86::{Instruction, OpKind, Register};

use super::Target;
use crate::address::Registers;

/// A register or memory operand.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// The instruction, decoded at either its file address or its run-time one.
    pub instruction: Instruction,
    /// Which of its operands.
    pub index: u32,
}

impl Operand {
    /// What a memory operand adds to its base.
    pub fn displacement(&self) -> u64 {
        self.instruction.memory_displacement64()
    }

    /// The run-time address of a memory operand.
    pub fn address(&self, registers: &Registers) -> Option<u64> {
        let instruction = &self.instruction;
        let is_relative = instruction.is_ip_rel_memory_operand();
        let bias = if is_relative { registers.rip.wrapping_sub(instruction.ip()) } else { 0 };
        let address = instruction.virtual_address(self.index, 0, |it, _, _| value(*registers, it));
        Some(address?.wrapping_add(bias))
    }

    /// The eight bytes that it holds, such as the target of an indirect call.
    pub fn read(&self, target: Target, registers: &Registers) -> Option<u64> {
        match self.instruction.op_kind(self.index) {
            OpKind::Register => value(*registers, self.instruction.op_register(self.index)),
            _ => target.read_number(self.address(registers)?, 8),
        }
    }
}

fn value(mut registers: Registers, register: Register) -> Option<u64> {
    match register {
        Register::FS => Some(registers.fs_base),
        _ if register.is_segment_register() => Some(0),
        _ => register.is_gpr64().then(|| *registers.general_mut()[register.number()]),
    }
}
