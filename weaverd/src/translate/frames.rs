//! Finds the part of a function's frame that another thread could reach.
//!
//! Accesses through the stack pointer are most of all code, and nearly always private. A local can
//! be shared only once the function has taken its address and had a chance to hand that on, by a
//! call or a store. The sizes of locals are unknown, so an address lends all of the frame above it.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

/// The lowest offsets from the stack pointer, at some instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Lowest {
    /// Of the addresses that the function has taken.
    taken: i32,
    /// Of those that it may have handed on.
    lent: i32,
}

impl Lowest {
    const NONE: Lowest = Lowest { taken: i32::MAX, lent: i32::MAX };

    fn meet(self, other: Lowest) -> Lowest {
        Lowest { taken: self.taken.min(other.taken), lent: self.lent.min(other.lent) }
    }

    fn after(mut self, instruction: &Instruction) -> Lowest {
        self.taken = self.taken.min(taken_offset(instruction).unwrap_or(i32::MAX));
        // A frame that is lent already can itself carry an address to another thread.
        if self.lent != i32::MAX || may_hand_on(instruction) {
            self.lent = self.taken;
        }
        self
    }
}

/// What each instruction of a function has lent.
pub struct Frame(Vec<(u64, i32)>);

impl Frame {
    /// The frame of code whose function is unknown.
    pub fn all_lent() -> Frame {
        Frame(vec![(0, i32::MIN)])
    }

    /// Analyses the instructions of one function, in the order of their addresses.
    pub fn of(code: &[Instruction]) -> Frame {
        if !owns_frame(code) {
            return Frame::all_lent();
        }
        let first_taking = code.iter().position(|it| taken_offset(it).is_some());
        let Some(first_taking) = first_taking else { return Frame(Vec::new()) };
        let lowest = code.iter().filter_map(taken_offset).min().unwrap_or(i32::MAX);
        // Arguments that are pushed shift every offset.
        let pushes = code[first_taking..].iter().any(|it| it.mnemonic() == Mnemonic::Push)
            || code.iter().skip_while(|it| !is_call(it)).any(|it| it.mnemonic() == Mnemonic::Push);
        let lent = flow(code, Lowest { taken: lowest, lent: lowest })
            .into_iter()
            .map(|state| if pushes && state.lent != i32::MAX { i32::MIN } else { state.lent });
        let mut changes: Vec<_> = code.iter().map(Instruction::ip).zip(lent).collect();
        changes.dedup_by_key(|(_, lent)| *lent);
        Frame(changes)
    }

    /// Whether the memory operand of `instruction`, which is based on the stack pointer, may be lent.
    pub fn is_lent(&self, instruction: &Instruction) -> bool {
        let before = &self.0[..self.0.partition_point(|(pc, _)| *pc <= instruction.ip())];
        let lent = before.last().map_or(i32::MAX, |(_, lent)| *lent);
        let end = (instruction.memory_displacement32() as i32)
            .saturating_add(instruction.memory_size().size().max(1) as i32);
        lent != i32::MAX && (end > lent || instruction.memory_index() != Register::None)
    }
}

/// The state before each instruction. One that no branch is seen to reach, such as a case of a jump
/// table or a landing pad, starts from `worst`.
fn flow(code: &[Instruction], worst: Lowest) -> Vec<Lowest> {
    let target = |instruction: &Instruction| {
        let is_jump = instruction.op0_kind() == OpKind::NearBranch64 && !is_call(instruction);
        let target = is_jump.then(|| instruction.near_branch_target())?;
        code.binary_search_by_key(&target, Instruction::ip).ok()
    };
    let targets: Vec<_> = code.iter().map(target).collect();
    let is_switch = |it: &Instruction| {
        it.flow_control() == FlowControl::IndirectBranch && !it.is_ip_rel_memory_operand()
    };
    let has_switch = code.iter().any(is_switch);
    let mut states = vec![Lowest::NONE; code.len()];
    let mut is_unreached = false;
    for (state, instruction) in states.iter_mut().zip(code) {
        // Padding falls into the next block, and must not spoil its state.
        if !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            *state = if is_unreached { worst } else { Lowest::NONE };
            is_unreached = !falls_through(instruction);
        }
    }
    for target in targets.iter().flatten().filter(|_| !has_switch) {
        states[*target] = Lowest::NONE;
    }
    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for (index, instruction) in code.iter().enumerate() {
            let after = states[index].after(instruction);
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

/// Whether the code makes its own frame or needs none. The cold part of a function uses the frame of
/// the hot part, whose addresses were taken elsewhere.
fn owns_frame(code: &[Instruction]) -> bool {
    let moves_stack = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Push
            || it.mnemonic() == Mnemonic::Sub && it.op0_register() == Register::RSP
    };
    let mut before_frame = code.iter().take_while(|it| !moves_stack(it));
    !before_frame.any(|it| {
        is_call(it) || it.memory_base() == Register::RSP && it.memory_displacement32() as i32 >= 0
    })
}

/// The offset of the local whose address `instruction` computes.
fn taken_offset(instruction: &Instruction) -> Option<i32> {
    if instruction.op0_register() == Register::RSP && instruction.mnemonic() != Mnemonic::Push {
        return None;
    }
    match instruction.mnemonic() {
        Mnemonic::Lea if instruction.memory_base() == Register::RSP => {
            // With an index, the displacement may lie outside the local.
            let is_indexed = instruction.memory_index() != Register::None;
            Some(if is_indexed { i32::MIN } else { instruction.memory_displacement32() as i32 })
        }
        _ => (0..instruction.op_count())
            .any(|operand| instruction.op_register(operand) == Register::RSP)
            .then_some(0),
    }
}

fn may_hand_on(instruction: &Instruction) -> bool {
    let stores = instruction.op0_kind() == OpKind::Memory
        && instruction.memory_base() != Register::RSP
        || instruction.is_string_instruction();
    stores || is_call(instruction)
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}
