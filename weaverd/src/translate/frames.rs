//! Finds the part of a function's frame that another thread could reach.
//!
//! Accesses through the stack pointer are most of all code, and nearly always private. A local can
//! be shared only once the function has taken its address and had a chance to hand that on, by a
//! call or a store. The sizes of locals are unknown, so an address lends all of the frame above it.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

/// Stands for no offset at all.
const NONE: i32 = i32::MAX;

/// The lowest offsets from the stack pointer, at some instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Lowest {
    /// Of the addresses that the function has taken.
    taken: i32,
    /// Of those that it may have handed on.
    lent: i32,
}

impl Lowest {
    fn both(offset: i32) -> Lowest {
        Lowest { taken: offset, lent: offset }
    }

    fn meet(self, other: Lowest) -> Lowest {
        Lowest { taken: self.taken.min(other.taken), lent: self.lent.min(other.lent) }
    }

    /// The state after `instruction`, which takes the address at `offset`.
    fn after(self, instruction: &Instruction, offset: i32) -> Lowest {
        let taken = self.taken.min(offset);
        // A frame that is lent already can itself carry an address to another thread.
        let hands_on = self.lent != NONE || may_hand_on(instruction);
        Lowest { taken, lent: if hands_on { taken } else { self.lent } }
    }
}

/// The lowest offset that is lent, from each of some instructions on.
pub struct Frame(Vec<(u64, i32)>);

impl Frame {
    /// The frame of code whose function is unknown.
    pub fn all_lent() -> Frame {
        Frame(vec![(0, i32::MIN)])
    }

    /// Analyses the instructions of one function, in the order of their addresses.
    pub fn of(code: &[Instruction], is_unoptimised_rust: bool) -> Frame {
        if !owns_frame(code) {
            return Frame::all_lent();
        }
        let mut takings: Vec<i32> = code.iter().map(taken_offset).collect();
        if is_unoptimised_rust {
            forget_results(code, &mut takings);
        }
        let Some(first) = takings.iter().position(|offset| *offset != NONE) else {
            return Frame(Vec::new());
        };
        // Arguments that are pushed shift every offset.
        let prologue = code.iter().take(first).take_while(|it| !is_call(it)).count();
        let pushes = code[prologue..].iter().any(|it| it.mnemonic() == Mnemonic::Push);
        let lent = |state: Lowest| if pushes && state.lent != NONE { i32::MIN } else { state.lent };
        let states = flow(code, &takings).into_iter().map(lent);
        let mut changes: Vec<_> = code.iter().map(Instruction::ip).zip(states).collect();
        changes.dedup_by_key(|(_, lent)| *lent);
        Frame(changes)
    }

    /// Whether the operand of `instruction`, which is based on the stack pointer, may be lent.
    pub fn is_lent(&self, instruction: &Instruction) -> bool {
        let before = &self.0[..self.0.partition_point(|(pc, _)| *pc <= instruction.ip())];
        let lent = before.last().map_or(NONE, |(_, lent)| *lent);
        let size = instruction.memory_size().size().max(1) as i32;
        let end = offset_in(instruction).saturating_add(size);
        lent != NONE && (end > lent || instruction.memory_index() != Register::None)
    }
}

/// Leaves out the addresses at which calls are to put their results. Rust cannot borrow a local
/// that has no value yet, so that is what the first argument is when nothing else gives it one.
fn forget_results(code: &[Instruction], takings: &mut [i32]) {
    let stores = code.iter().filter(|it| is_on_stack(it) && it.op0_kind() == OpKind::Memory);
    let mut has_value: FxHashSet<i32> = stores
        .filter(|it| !matches!(it.mnemonic(), Mnemonic::Cmp | Mnemonic::Test))
        .map(offset_in)
        .collect();
    for (instruction, offset) in code.iter().zip(takings).filter(|(_, offset)| **offset != NONE) {
        if has_value.insert(*offset) && instruction.op0_register() == Register::RDI {
            *offset = NONE;
        }
    }
}

/// The state before each instruction.
fn flow(code: &[Instruction], takings: &[i32]) -> Vec<Lowest> {
    let target = |instruction: &Instruction| {
        let is_jump = instruction.op0_kind() == OpKind::NearBranch64 && !is_call(instruction);
        let target = is_jump.then(|| instruction.near_branch_target())?;
        code.binary_search_by_key(&target, Instruction::ip).ok()
    };
    let targets: Vec<_> = code.iter().map(target).collect();
    let mut states = vec![Lowest::both(NONE); code.len()];

    // Unwinding, a jump table or the function's cold part may lead to any block that nothing falls
    // into, so each starts from the worst. Without a table, a branch accounts for its target.
    let worst = Lowest::both(takings.iter().copied().min().unwrap_or(NONE));
    let mut is_unreached = false;
    for (state, instruction) in states.iter_mut().zip(code) {
        if !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            *state = if is_unreached { worst } else { *state };
            is_unreached = !falls_through(instruction);
        }
    }
    let is_switch = |it: &Instruction| {
        it.flow_control() == FlowControl::IndirectBranch && !it.is_ip_rel_memory_operand()
    };
    if !code.iter().any(is_switch) {
        targets.iter().flatten().for_each(|target| states[*target] = Lowest::both(NONE));
    }

    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for (index, instruction) in code.iter().enumerate() {
            let after = states[index].after(instruction, takings[index]);
            let next = Some(index + 1).filter(|at| *at < code.len() && falls_through(instruction));
            for successor in next.into_iter().chain(targets[index]) {
                let met = states[successor].meet(after);
                is_settled &= successor > index || met == states[successor];
                states[successor] = met;
            }
        }
    }
    states
}

/// Whether the code makes its own frame or needs none. The cold part of a function uses the frame
/// of the hot part, whose addresses were taken elsewhere.
fn owns_frame(code: &[Instruction]) -> bool {
    let moves_stack = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Push
            || it.mnemonic() == Mnemonic::Sub && it.op0_register() == Register::RSP
    };
    let mut before_frame = code.iter().take_while(|it| !moves_stack(it));
    !before_frame.any(|it| is_call(it) || is_on_stack(it) && offset_in(it) >= 0)
}

/// The offset of the local whose address `instruction` computes, if any.
fn taken_offset(instruction: &Instruction) -> i32 {
    let names_stack = |operand| instruction.op_register(operand) == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Push if names_stack(0) => 0,
        _ if names_stack(0) => NONE,
        // With an index, the displacement may lie outside the local.
        Mnemonic::Lea if is_on_stack(instruction) => match instruction.memory_index() {
            Register::None => offset_in(instruction),
            _ => i32::MIN,
        },
        _ if names_stack(1) => 0,
        _ => NONE,
    }
}

fn may_hand_on(instruction: &Instruction) -> bool {
    let stores = instruction.op0_kind() == OpKind::Memory && !is_on_stack(instruction);
    stores || instruction.is_string_instruction() || is_call(instruction)
}

fn is_on_stack(instruction: &Instruction) -> bool {
    instruction.memory_base() == Register::RSP
}

fn offset_in(instruction: &Instruction) -> i32 {
    instruction.memory_displacement32() as i32
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}
