//! Finds the future inside a task, by the types of the function that polls the task.

use super::{Activation, Die, Place, Shape, Target, Type};

/// How deep in a function's scopes a variable is looked for.
const MOST_SCOPES: usize = 8;

/// Something in the subject's memory.
#[derive(Clone, Copy)]
pub struct Value {
    /// Its type.
    pub ty: Type,
    /// Where it is.
    pub address: u64,
}

impl Target<'_> {
    /// The part of a tokio task that holds its future.
    pub fn future_of_tokio_task(&self, poll: u64, header: u64) -> Option<Value> {
        let harness = variable_type(&self.function(poll)?, "Harness", MOST_SCOPES)?;
        let core =
            Value { ty: pointee(field(harness, "cell")?)?, address: header }.field("core")?;
        core.field("stage")
    }

    /// The future of an async-task task, which follows its header and its scheduler.
    pub fn future_of_async_task(&self, run: u64, header: u64) -> Option<Value> {
        let raw = variable_type(&self.function(run)?, "RawTask", MOST_SCOPES)?;
        let part = |name| pointee(field(raw, name)?);
        let alignment = |ty: Type| {
            let stated = ty.die().and_then(|die| die.number(gimli::DW_AT_alignment));
            stated.unwrap_or(ty.layout().size.next_power_of_two().min(16)).max(1)
        };
        let (schedule, future) = (part("schedule")?, part("future")?);
        let start = part("header")?.layout().size.next_multiple_of(alignment(schedule));
        let offset = (start + schedule.layout().size)
            .next_multiple_of(alignment(future).max(part("output").map_or(1, alignment)));
        Some(Value { ty: future, address: header + offset })
    }

    /// The future at `address` whose `poll` method is at `poll`.
    pub fn future_polled_by(&self, poll: u64, address: u64) -> Option<Value> {
        let is_parameter = |die: &Die| die.tag() == gimli::DW_TAG_formal_parameter;
        let function = self.function(poll)?;
        let declared = function.reference(gimli::DW_AT_abstract_origin).unwrap_or(function);
        let pinned = declared.children().find(is_parameter)?.type_of()?;
        Some(Value { ty: pointee(Type::of(&pinned))?, address })
    }

    /// The variables of a frame that are in memory.
    pub fn values_in(&self, activation: &Activation) -> impl Iterator<Item = Value> + use<> {
        self.variables(activation).into_iter().filter_map(|variable| match variable.place {
            Place::Memory(address) => Some(Value { ty: variable.ty, address }),
            Place::Value(address) => Some(Value { ty: pointee(variable.ty)?, address }),
        })
    }

    fn function(&self, address: u64) -> Option<Die> {
        let (file, address) = self.locate(address)?;
        file.function_at(address)
    }
}

impl Value {
    /// One of its fields, if it is a struct.
    pub fn field(self, name: &str) -> Option<Value> {
        let Shape::Struct(fields, _) = &self.ty.layout().shape else { return None };
        let field = fields.iter().find(|field| field.name == name)?;
        Some(Value { ty: field.ty, address: self.address + field.offset })
    }
}

fn field(ty: Type, name: &str) -> Option<Type> {
    Value { ty, address: 0 }.field(name).map(|field| field.ty)
}

/// What a pointer points to, through a `Pin` or a `NonNull`.
fn pointee(ty: Type) -> Option<Type> {
    let direct =
        |ty: Type| if let Shape::Pointer(to) = ty.layout().shape { Some(to) } else { None };
    match &ty.layout().shape {
        Shape::Struct(fields, _) if matches!(ty.layout().base_name(), "Pin" | "NonNull") => {
            direct(fields.first()?.ty)
        }
        _ => direct(ty),
    }
}

/// The type, called `name`, of one of a function's variables, even one that was optimised away.
fn variable_type(scope: &Die, name: &str, depth: usize) -> Option<Type> {
    let origin = scope.reference(gimli::DW_AT_abstract_origin);
    scope.children().chain(origin.iter().flat_map(Die::children)).find_map(|die| match die.tag() {
        gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
            Some(Type::of(&die.type_of()?)).filter(|ty| ty.layout().base_name() == name)
        }
        gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
            variable_type(&die, name, depth.checked_sub(1)?)
        }
        _ => None,
    })
}
