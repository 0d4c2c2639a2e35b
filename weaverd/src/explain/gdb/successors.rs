//! Where an instruction can go next. A single step is a run to any of those places.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::address::Registers;
use crate::debuginfo::{Operand, Target};

/// The addresses at which a thread with these registers may be after one instruction.
pub fn successors(target: Target, registers: &Registers) -> Vec<u64> {
    let bytes = (0..15).map_while(|at| target.read_number(registers.rip + at, 1));
    let bytes: Vec<u8> = bytes.map(|byte| byte as u8).collect();
    let instruction = Decoder::with_ip(64, &bytes, registers.rip, DecoderOptions::NONE).decode();
    let jump = match instruction.flow_control() {
        FlowControl::Return => target.read_number(registers.rsp, 8),
        FlowControl::IndirectBranch | FlowControl::IndirectCall => {
            Operand { instruction, index: 0 }.read(target, registers)
        }
        _ => Some(instruction.near_branch_target()).filter(|target| *target != 0),
    };
    // The next instruction also catches a call that Weaver serves itself, such as `malloc`.
    jump.into_iter().chain([instruction.next_ip()]).collect()
}
