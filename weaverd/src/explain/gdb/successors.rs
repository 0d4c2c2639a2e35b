//! Where an instruction can go next. A single step is a run to any of those places.

use iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind, Register};

use crate::address::Registers;
use crate::debuginfo::Target;

/// The addresses at which a thread with these registers may be after one instruction.
pub fn successors(target: &Target, registers: &Registers) -> Vec<u64> {
    let bytes = (0..15).map_while(|at| target.read_number(registers.rip + at, 1));
    let bytes: Vec<u8> = bytes.map(|byte| byte as u8).collect();
    let instruction = Decoder::with_ip(64, &bytes, registers.rip, DecoderOptions::NONE).decode();
    let jump = match instruction.flow_control() {
        FlowControl::Return => target.read_number(registers.rsp, 8),
        FlowControl::IndirectBranch | FlowControl::IndirectCall => match instruction.op0_kind() {
            OpKind::Register => value(registers, instruction.op0_register()),
            _ => (instruction.virtual_address(0, 0, |register, _, _| value(registers, register)))
                .and_then(|slot| target.read_number(slot, 8)),
        },
        _ => Some(instruction.near_branch_target()).filter(|target| *target != 0),
    };
    // The next instruction also catches a call that Weaver serves itself, such as `malloc`.
    jump.into_iter().chain([instruction.next_ip()]).collect()
}

fn value(r: &Registers, register: Register) -> Option<u64> {
    let general = [
        r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12,
        r.r13, r.r14, r.r15,
    ];
    match register {
        Register::FS => Some(r.fs_base),
        _ if register.is_segment_register() => Some(0),
        _ => register.is_gpr64().then(|| general[register.number()]),
    }
}
