//! Carries out an atomic instruction in weaverd, so that it sees an older store or fails spuriously.
//!
//! Memory always holds the newest store. Only unoptimised code has such choices, and its atomic
//! instructions are few and simple.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::checker::Pending;
use super::faults::instruction_at;
use super::{Machine, Result};
use crate::address::Registers;
use crate::memory_model::{Effect, Operation};
use crate::schedule::{ChoiceKind, Remark, ThreadId};
use crate::semantics::atomics::AtomicFunction;
use crate::sys::abi::Note;
use crate::translate::Position;

const ZERO_FLAG: u64 = 1 << 6;

/// What an instruction does when it finds a value in memory.
struct Emulated {
    registers: Registers,
    written: Option<u64>,
}

fn mask(bytes: usize) -> u64 {
    u64::MAX >> (64 - 8 * bytes)
}

fn slot(registers: &mut Registers, register: Register) -> Option<&mut u64> {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    let number = (register.is_gpr() && !is_high_byte).then(|| register.full_register().number())?;
    registers.general_mut().into_iter().nth(number)
}

fn assign(registers: &mut Registers, register: Register, value: u64) -> Option<()> {
    let slot = slot(registers, register)?;
    // Writing 32 bits clears the rest, and writing fewer keeps it.
    *slot = if register.size() < 4 { *slot & !mask(register.size()) | value } else { value };
    Some(())
}

fn emulate(
    instruction: &Instruction,
    mut registers: Registers,
    found: u64,
    fails: bool,
) -> Option<Emulated> {
    let size = instruction.memory_size().size();
    let operand = instruction.op_register(u32::from(instruction.op0_kind() == OpKind::Memory));
    let given = *slot(&mut registers, operand)? & mask(size);
    let written = match instruction.mnemonic() {
        Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => Some(given),
        Mnemonic::Mov | Mnemonic::Movzx => assign(&mut registers, operand, found).map(|()| None)?,
        Mnemonic::Xchg => assign(&mut registers, operand, found).map(|()| Some(given))?,
        Mnemonic::Xadd => {
            assign(&mut registers, operand, found)?;
            Some(found.wrapping_add(given) & mask(size))
        }
        Mnemonic::Cmpxchg if registers.rax & mask(size) == found && !fails => {
            registers.rflags |= ZERO_FLAG;
            Some(given)
        }
        Mnemonic::Cmpxchg => {
            let accumulator = [Register::AL, Register::AX, Register::EAX, Register::RAX];
            registers.rflags &= !ZERO_FLAG;
            assign(&mut registers, accumulator[size.trailing_zeros() as usize], found)
                .map(|()| None)?
        }
        _ => return None,
    };
    Some(Emulated { registers, written })
}

impl Machine {
    /// The alternatives that the plan gives a thread's atomic operations from its next one on.
    fn planned_for_atomics(
        &mut self,
        id: ThreadId,
    ) -> impl Iterator<Item = (u32, ChoiceKind, u32)> {
        let next = *self.recorder.checker.operations(id);
        let own = self.choices.fixed.iter().filter(move |choice| {
            choice.thread == id && choice.kind.is_at_atomic() && choice.ordinal >= next
        });
        own.map(move |choice| (choice.ordinal - next, choice.kind, choice.alternative))
    }

    /// Has a thread stop at its next atomic operation for which the plan has a choice.
    pub(super) fn arm_weak_choice(&mut self, id: ThreadId) {
        if self.recorder.checker.is_active && !self.choices.fixed.is_empty() {
            let nearest = self.planned_for_atomics(id).map(|(distance, ..)| distance).min();
            self.context_mut(id).pace.until_choice =
                nearest.map_or(0, |distance| distance.wrapping_add(1));
        }
    }

    /// Makes the choice that a thread has stopped for. If it does not apply, the thread is left to
    /// execute the instruction itself.
    pub(super) fn make_weak_choice(&mut self, id: ThreadId, pc: u64) -> Result<()> {
        let mut planned = |wanted| {
            let mut here = self.planned_for_atomics(id).filter(|(distance, ..)| *distance == 0);
            here.find(|(_, kind, _)| *kind == wanted).map_or(0, |(.., alternative)| alternative)
        };
        let (age, fails) =
            (planned(ChoiceKind::WeakMemory), planned(ChoiceKind::FailedExchange) == 1);
        let Some(pending) =
            self.recorder.checker.pending.filter(|_| self.recorder.checker.is_active)
        else {
            return Ok(());
        };
        let (access, instruction) = (pending.access, instruction_at(self, pc));
        let Some(newest) = self.target().read_number(access.address, access.size.into()) else {
            return Ok(());
        };
        let fails = fails && age == 0 && pending.function == AtomicFunction::WeakExchange;
        let model = &mut self.recorder.checker.model;
        let found = if fails { Some(newest) } else { model.older_value(&access, age as usize) };
        let emulated =
            found.and_then(|found| emulate(&instruction, self.registers(id), found, fails));
        let Some(Emulated { registers, written }) = emulated else { return Ok(()) };
        let pace = self.context(id).pace;
        let note = Note {
            before: newest,
            orderings: pace.orderings,
            is_own: pace.is_own_atomic != 0,
            is_equal: written.is_some(),
        };
        let Some(operation) = self.recorder.checker.operation(&pending, note) else {
            return Ok(());
        };
        let told = if fails {
            Some(spurious_failure())
        } else {
            self.weak_outcome(&operation, age, written.or(found))
        };
        let Some(told) = told else { return Ok(()) };

        let kind = if fails { ChoiceKind::FailedExchange } else { ChoiceKind::WeakMemory };
        self.note_weak_choice(&pending, kind, age.max(1), told);
        self.recorder.checker.finish(note, age as usize, written.unwrap_or(0), &self.state.loaded);
        self.context_mut(id).registers = registers;
        self.place(id, instruction.next_ip(), Position::Instruction);
        Ok(())
    }

    /// What to say of an operation that takes an older place, unless the model forbids that.
    fn weak_outcome(
        &mut self,
        operation: &Operation,
        age: u32,
        value: Option<u64>,
    ) -> Option<Told> {
        let placement = self.recorder.checker.model.place(operation, age as usize)?;
        let (ordering, value) = (operation.ordering, value?);
        let (event, rule) = match operation.effect {
            Effect::Load => (format!("reads the stale value {value}"), "lets it see an older one"),
            _ => (
                format!("stores {value} before a store that ran earlier"),
                "lets it take effect first",
            ),
        };
        let hardware = match placement.shows_on_x86 {
            true => "x86 can show this, through its store buffers.",
            false => "x86 cannot show this, but ARM or an optimiser may.",
        };
        let reason = format!(
            "This {ordering:?} operation is not ordered after the store{}, so the memory model {rule}. {hardware}",
            Remark::OTHER_PLACE
        );
        Some(Told { event, reason, other_step: placement.missed })
    }

    fn note_weak_choice(
        &mut self,
        pending: &Pending,
        kind: ChoiceKind,
        alternative: u32,
        told: Told,
    ) {
        let point = self.recorder.checker.choice_point(pending, kind, alternative, alternative + 1);
        let (trace, Told { event, reason, other_step }) = (&mut self.recorder.trace, told);
        trace.choice_points.push(point);
        trace.remarks.push(Remark {
            choice: point.taken,
            step: point.step,
            event,
            reason,
            other_step,
        });
    }
}

/// The words of a [`Remark`].
struct Told {
    event: String,
    reason: String,
    other_step: Option<u32>,
}

fn spurious_failure() -> Told {
    Told {
        event: "fails a `compare_exchange_weak` although the value matches".into(),
        reason: "Its documentation allows that. x86 never does it, but ARM does.".into(),
        other_step: None,
    }
}
