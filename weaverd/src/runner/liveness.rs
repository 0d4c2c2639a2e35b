//! Follows a stopped thread's code forward, to tell whether anything looks at the result of the
//! instruction that it is about to run.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashSet;

use crate::engine::Machine;

/// After this many instructions on all paths together, a result counts as used.
const MOST_INSTRUCTIONS: usize = 400;

const fn set(registers: &[Register]) -> u16 {
    match registers {
        [] => 0,
        [first, rest @ ..] => 1 << (*first as u32 - Register::RAX as u32) | set(rest),
    }
}

const ARGUMENTS: u16 =
    set(&[Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9]);
const RESULTS: u16 = set(&[Register::RAX, Register::RDX]);
const SCRATCH: u16 = ARGUMENTS | set(&[Register::RAX, Register::R10, Register::R11]);

fn bit(register: Register) -> u16 {
    if register.is_gpr() { set(&[register.full_register()]) } else { 0 }
}

/// The instruction at an address of the subject.
pub(super) fn decode(machine: &Machine, pc: u64) -> Option<Instruction> {
    let mut bytes = [0; 15];
    machine.read(pc, &mut bytes).ok()?;
    let instruction = Decoder::with_ip(64, &bytes, pc, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// A point on a path, and where the result is by then.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Path {
    pc: u64,
    /// How many of the thread's present frames it has returned from.
    returns: usize,
    registers: u16,
    flags: u32,
    /// Places in the current frame, as a base and an offset.
    slots: Vec<(Register, u64)>,
}

/// Whether the result of `addition` is certainly unused. `returns` are the thread's return addresses.
pub(super) fn is_unused(machine: &Machine, addition: &Instruction, returns: &[u64]) -> bool {
    let exchanges = addition.mnemonic() == Mnemonic::Xadd;
    let mut paths = vec![Path {
        pc: addition.next_ip(),
        registers: if exchanges { bit(addition.op1_register()) } else { 0 },
        flags: addition.rflags_modified(),
        ..Path::default()
    }];
    let (mut visited, mut factory) = (FxHashSet::default(), InstructionInfoFactory::new());
    while let Some(mut path) = paths.pop() {
        let is_dead = path.registers == 0 && path.flags == 0 && path.slots.is_empty();
        if is_dead || !visited.insert(path.clone()) {
            continue;
        }
        let Some(instruction) = decode(machine, path.pc) else { return false };
        if visited.len() > MOST_INSTRUCTIONS || !path.pass(&instruction, &mut factory) {
            return false;
        }
        path.pc = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::UnconditionalBranch => path.pc = instruction.near_branch_target(),
            FlowControl::ConditionalBranch => {
                paths.push(Path { pc: instruction.near_branch_target(), ..path.clone() })
            }
            FlowControl::Call | FlowControl::IndirectCall
                if path.registers & ARGUMENTS == 0
                    && path.slots.is_empty()
                    && instruction.mnemonic() == Mnemonic::Call =>
            {
                (path.registers, path.flags) = (path.registers & !SCRATCH, 0)
            }
            FlowControl::Return if path.returns < returns.len() => {
                let registers = path.registers & (RESULTS | !SCRATCH);
                let (pc, returns) = (returns[path.returns], path.returns + 1);
                path = Path { pc, returns, registers, ..Path::default() };
            }
            FlowControl::Exception => continue,
            _ => return false,
        }
        paths.push(path);
    }
    true
}

impl Path {
    /// Tracks the result through one instruction. False if that may look at it.
    fn pass(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
        let in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let place = (instruction.memory_base(), instruction.memory_displacement64());
        let is_slot = matches!(place.0, Register::RSP | Register::RBP)
            && instruction.memory_index() == Register::None;
        let addressing = bit(place.0) | bit(instruction.memory_index());
        if instruction.rflags_read() & self.flags != 0 || self.registers & addressing != 0 {
            return false;
        }
        self.flags &= !instruction.rflags_modified();

        if matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Movzx) {
            let is_result = match instruction.op1_kind() {
                OpKind::Register => self.registers & bit(instruction.op1_register()) != 0,
                OpKind::Memory if is_slot => self.slots.iter().any(|slot| {
                    let size = instruction.memory_size().size() as i64;
                    slot.0 != place.0 || (-7..size).contains(&(slot.1.wrapping_sub(place.1) as i64))
                }),
                OpKind::Memory => !self.slots.is_empty(),
                _ => false,
            };
            if is_result {
                match instruction.op0_kind() {
                    OpKind::Register => self.registers |= bit(instruction.op0_register()),
                    _ if !is_slot => return false,
                    _ if !self.slots.contains(&place) => self.slots.push(place),
                    _ => {}
                }
                return true;
            }
        } else if !self.slots.is_empty() {
            let leaves_frame = matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Leave)
                || (instruction.mnemonic(), instruction.op0_register())
                    == (Mnemonic::Add, Register::RSP);
            if leaves_frame {
                self.slots.clear();
            } else if in_memory
                || instruction.mnemonic() == Mnemonic::Push
                || instruction.op0_register() == Register::RSP
            {
                return false;
            }
        }
        let used = factory.info(instruction).used_registers();
        let reads = |access| !matches!(access, OpAccess::Write | OpAccess::CondWrite);
        if used
            .iter()
            .any(|used| reads(used.access()) && self.registers & bit(used.register()) != 0)
        {
            return false;
        }
        for used in used.iter().filter(|used| used.access() == OpAccess::Write) {
            // Writing a byte or two leaves the rest of a register.
            self.registers &= if used.register().size() < 4 { !0 } else { !bit(used.register()) };
        }
        true
    }
}
