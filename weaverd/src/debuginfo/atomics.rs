//! Finds the operations of C++'s `std::atomic` in unoptimised code, and where their orderings are.
//!
//! They are always inlined, and each keeps its `memory_order` parameters in the caller's frame.

use std::collections::BTreeSet;

use gimli::{AttributeValue, Operation};

use super::accesses::is_unoptimised;
use super::names::is_runtime_source;
use super::positions::line_table;
use super::{CompileUnit, DebugFile, Die};
use crate::address::FileAddress;
use crate::semantics::atomics::{AtomicFunction, CPP_HEADER, cpp_function, has_traceless_fence};

/// From `rbp` to the canonical frame address: the saved `rbp` and the return address.
const FRAME_LINK_BYTES: i64 = 16;

/// An operation that some instruction is part of.
pub struct CppAtomic {
    /// What it does.
    pub function: AtomicFunction,
    /// Where each of its orderings is, from `rbp`. An operator has none, and is sequential.
    pub orderings: Vec<i64>,
}

impl DebugFile {
    /// Whether the program's own C or C++ may have a fence that leaves no trace even unoptimised.
    fn may_hide_fences(&'static self) -> bool {
        let hides = |unit: &'static CompileUnit| {
            let count = unit.lines().and_then(|lines| {
                Some(lines.unit.line_program.as_ref()?.header().file_names().len())
            });
            let files =
                (0..=count.unwrap_or(0) as u64).filter_map(|index| line_table::path(unit, index));
            let own = files.filter(|file| {
                !is_runtime_source(file) && file.extension().is_some_and(|it| it != "rs")
            });
            own.collect::<BTreeSet<_>>().iter().any(|file| {
                let text =
                    std::fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                text.map_or(true, |text| {
                    has_traceless_fence(&text, file.extension() == Some("c".as_ref()))
                })
            })
        };
        *self.may_hide_fences.get_or_init(|| self.units().iter().any(hides))
    }

    /// The `std::atomic` operation whose own body holds `address`.
    pub fn cpp_atomic(&'static self, address: FileAddress) -> Option<CppAtomic> {
        self.source_file(address, |file| file.ends_with(CPP_HEADER).then_some(()))?;
        let shows_orderings = |real: &Die| is_unoptimised(real.owner()) && !self.may_hide_fences();
        let real = self.function_at(address).filter(shows_orderings)?;
        let scopes = std::iter::successors(Some(real.clone()), |scope| {
            scope.children().find(|inner| inner.covers(address))
        });
        let call = scopes.filter(|scope| scope.tag() != gimli::DW_TAG_lexical_block).last()?;
        let function = cpp_function(call.name()?)?;
        let base = match sole_operation(&real, gimli::DW_AT_frame_base)? {
            Operation::CallFrameCFA => FRAME_LINK_BYTES,
            Operation::Register { register: gimli::X86_64::RBP } => 0,
            _ => return None,
        };
        let is_ordering = |die: &Die| {
            let mut types = std::iter::successors(die.type_of(), Die::type_of).take(2);
            die.tag() == gimli::DW_TAG_formal_parameter
                && types.any(|ty| ty.name() == Some("memory_order"))
        };
        let offset = |die: Die| match sole_operation(&die, gimli::DW_AT_location)? {
            Operation::FrameOffset { offset } => Some((die.name(), base + offset)),
            _ => None,
        };
        let mut orderings: Vec<_> =
            call.children().filter(is_ordering).map(offset).collect::<Option<_>>()?;
        // An inlined call may list its parameters backwards. They are `__m1` and `__m2`.
        orderings.sort_unstable();
        let is_operator = call.name()?.starts_with("operator");
        (orderings.is_empty() == is_operator).then(|| CppAtomic {
            function,
            orderings: orderings.into_iter().map(|(_, offset)| offset).collect(),
        })
    }
}

fn sole_operation(die: &Die, attribute: gimli::DwAt) -> Option<Operation<super::Reader>> {
    let AttributeValue::Exprloc(mut expression) = die.attr(attribute)? else { return None };
    let operation = Operation::parse(&mut expression.0, die.unit().encoding()).ok()?;
    expression.0.is_empty().then_some(operation)
}
