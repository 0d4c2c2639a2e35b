//! Evaluates DWARF expressions against one frame.

use gimli::{Encoding, EvaluationResult, Expression, Location, Value};

use super::{Activation, Reader, Target, Unit};

/// Real expressions have a handful of operations; a damaged one may loop.
const MAX_OPERATIONS: u32 = 256;

/// Where a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In memory at this address.
    Memory(u64),
    /// In a register, or nowhere: this is the value, or its first eight bytes.
    Value(u64),
}

/// What an expression may refer to.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub activation: &'a Activation,
    pub unit: Option<Unit>,
    pub bias: u64,
    pub frame_base: Option<u64>,
}

impl Target<'_> {
    /// Runs `expression`, with `initial` on its stack.
    pub(super) fn evaluate(
        &self,
        expression: Expression<Reader>,
        scope: Scope,
        initial: Option<u64>,
    ) -> Option<Place> {
        let unwinding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.evaluation(scope.unit.map_or(unwinding, |u| u.encoding()));
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(Value::Generic(self.read_number(address, size.into())?)),
                EvaluationResult::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(Value::Generic(scope.activation.register(register)?)),
                EvaluationResult::RequiresFrameBase => {
                    evaluation.resume_with_frame_base(scope.frame_base?)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(scope.activation.cfa?)
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(scope.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate } => {
                    let bias = if relocate { scope.bias } else { 0 };
                    let address = scope.unit?.address(index).ok()?;
                    evaluation.resume_with_indexed_address(address.wrapping_add(bias))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(Place::Memory(address)),
            Location::Register { register } => {
                scope.activation.register(register).map(Place::Value)
            }
            Location::Value { value } => value.to_u64(u64::MAX).ok().map(Place::Value),
            _ => None,
        }
    }
}
