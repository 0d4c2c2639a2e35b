//! Finds the rounds of loops that the optimiser unrolled. The debug info shows none of them: it
//! describes every round as the same code, so a round shows only as a repeated instruction.

use std::collections::BTreeSet;

use gimli::AttributeValue;
use iced_x86::Mnemonic;

use super::flow::Node;
use super::{Catalog, CopyId};
use crate::debuginfo::Die;

/// The variable that holds a `for` loop's iterator.
const ITERATOR: &str = "iter";

/// Whose loop repeats the first thing that an inlined function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Looper {
    /// The function's own, so the rounds are parts of one call.
    Itself,
    /// A caller's, so each round is a call.
    Caller,
    /// A `while` or `loop`, which leaves no mark of where it was written.
    Unknown,
}

impl Catalog {
    /// Those of `code` that repeat the first effect to follow one of `starts`, within `code`.
    pub(super) fn later_rounds(
        &self,
        copy: CopyId,
        starts: impl IntoIterator<Item = usize>,
        code: &BTreeSet<usize>,
    ) -> BTreeSet<usize> {
        let flow = self.flow(copy);
        let is_effect = |index: &usize| code.contains(index) && flow.nodes[*index].has_effect();
        let up_to_effects = flow.spread(starts, |from| {
            flow.onward(from).filter(move |_| !is_effect(&from)).collect::<Vec<_>>()
        });
        let repeats = |first: usize| {
            let later = flow.spread(flow.onward(first), |from| flow.onward(from));
            later.into_iter().filter(is_effect).filter(move |index| {
                self.is_same_operation(copy, &flow.nodes[first], &flow.nodes[*index])
            })
        };
        up_to_effects.into_iter().filter(is_effect).flat_map(repeats).collect()
    }

    /// Whether two instructions in `copy` stand for one operation in the source.
    fn is_same_operation(&self, copy: CopyId, first: &Node, other: &Node) -> bool {
        let (one, two) = (&first.instruction, &other.instruction);
        let is_atomic = one.has_lock_prefix() || one.mnemonic() == Mnemonic::Xchg;
        let is_alike = match first.callee {
            Some(callee) => other.callee == Some(callee),
            None => one == two || is_atomic && one.mnemonic() == two.mnemonic(),
        };
        let place = |node: &Node| {
            let row = self.line_table_of(copy).row_at(node.address().0)?;
            Some((row.line, row.column, self.copies_at(node.address())))
        };
        let Some((.., copies)) = is_alike.then(|| place(first)).flatten() else { return false };
        // Without a loop, `a + b + c` is two calls at one place, and `x * x` two loads.
        let is_inlined_access = first.callee.is_none() && copies.last() != Some(&copy);
        place(first) == place(other)
            && (is_inlined_access || copies.iter().any(|it| self.has_optimised_loop(*it)))
    }

    /// Whose loop `round` belongs to, given that it lies in `inlined`.
    pub(super) fn looper(&self, inlined: CopyId, round: &Node) -> Looper {
        let copies = self.copies_at(round.address());
        let innermost = copies.iter().rposition(|copy| self.has_optimised_loop(*copy));
        match innermost.map(|index| copies[..=index].contains(&inlined)) {
            Some(true) => Looper::Itself,
            Some(false) => Looper::Caller,
            None => Looper::Unknown,
        }
    }

    /// Whether it is an inlined method of an iterator, or has a `for` loop whose iterator has lost
    /// the stack slot that unoptimised code gives it.
    fn has_optimised_loop(&self, copy: CopyId) -> bool {
        let die = self.die(copy);
        let declared = die.reference(gimli::DW_AT_abstract_origin).unwrap_or_else(|| die.clone());
        let has_slot = |variable: &Die| {
            matches!(variable.attr(gimli::DW_AT_location), Some(AttributeValue::Exprloc(_)))
        };
        let slots = iterators(&die).into_iter().filter(has_slot).count();
        slots < iterators(&declared).len()
            || self.inlined_in(copy).is_some() && self.name(copy).contains("::Iterator")
    }
}

/// The iterators of the `for` loops in a function's own body.
fn iterators(scope: &Die) -> Vec<Die> {
    let within = |child: Die| match child.tag() {
        gimli::DW_TAG_lexical_block => iterators(&child),
        gimli::DW_TAG_variable if child.name() == Some(ITERATOR) => vec![child],
        _ => Vec::new(),
    };
    scope.children().flat_map(within).collect()
}
