//! The variables in scope in a frame, and where they are.

use gimli::{AttributeValue, DwAt, Expression, Operation};

use super::expression::Scope;
use super::{Activation, CompileUnit, DebugFile, Die, Place, Reader, Shape, Target, Type};
use crate::address::FileAddress;

/// Bounds the nesting of scopes in a damaged file.
const MAX_NESTING: usize = 128;

/// A parameter or local that has a location.
#[derive(Clone)]
pub struct Variable {
    /// Its name in the source.
    pub name: &'static str,
    /// Its type.
    pub ty: Type,
    /// Where it is now.
    pub place: Place,
    /// How many inlined calls deep it is declared: 0 in the real function.
    pub inlining: usize,
}

impl Target<'_> {
    /// The variables in scope in a frame and the calls inlined in it, outermost scope first.
    pub fn variables(&self, activation: &Activation) -> Vec<Variable> {
        let mut variables = self.variables_named_or_not(activation);
        variables.retain(|variable| !variable.name.is_empty());
        variables
    }

    /// The first parameter of a frame's real function, even if the compiler made it up.
    pub fn first_parameter(&self, activation: &Activation) -> Option<Variable> {
        self.variables_named_or_not(activation).into_iter().next()
    }

    fn variables_named_or_not(&self, activation: &Activation) -> Vec<Variable> {
        let mut variables = Vec::new();
        let located = self.locate(activation.site()).filter(|(file, _)| !file.is_system());
        let Some((file, address)) = located else { return variables };
        let Some(function) = file.function_at(address) else { return variables };

        let bias = activation.site() - address.0;
        let mut scope = Scope { activation, unit: Some(function.unit()), bias, frame_base: None };
        let place = |die: &Die, attribute, scope| {
            self.evaluate(expression(die, attribute, address)?, scope, None)
        };
        scope.frame_base = place(&function, gimli::DW_AT_frame_base, scope)
            .map(|(Place::Memory(base) | Place::Value(base))| base);

        let (mut block, mut inlining) = (Some(function), 0);
        for _ in 0..MAX_NESTING {
            let Some(current) = block.take() else { break };
            inlining += usize::from(current.tag() == gimli::DW_TAG_inlined_subroutine);
            for die in current.children() {
                match die.tag() {
                    gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable => {
                        if let Some(place) = place(&die, gimli::DW_AT_location, scope)
                            && let Some(ty) = die.type_of()
                        {
                            let name = die.name().unwrap_or_default();
                            variables.push(Variable { name, ty: Type::of(&ty), place, inlining });
                        }
                    }
                    gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine
                        if die.covers(address) =>
                    {
                        block = Some(die);
                    }
                    _ => {}
                }
            }
        }
        variables
    }

    /// A variable's first eight bytes or fewer: for a reference, the address in it.
    pub fn word(&self, variable: &Variable) -> Option<u64> {
        let size = variable.ty.layout().size.clamp(1, 8);
        match variable.place {
            Place::Memory(address) => self.read_number(address, size),
            Place::Value(value) => Some(value & (u64::MAX >> (64 - 8 * size))),
        }
    }

    /// A variable's value as text, if it is a number, a `bool`, a `char` or a plain enum.
    pub fn render(&self, variable: &Variable) -> Option<String> {
        let layout = variable.ty.layout();
        matches!(layout.shape, Shape::Scalar(_) | Shape::Enumeration(_))
            .then(|| layout.render(self.word(variable)?))?
    }
}

impl DebugFile {
    /// The type of the static that starts at `address`.
    pub(super) fn static_type(&'static self, address: FileAddress) -> Option<Type> {
        let statics = self.statics.get_or_init(|| {
            let mut statics = Vec::new();
            for unit in self.units() {
                collect_statics(unit, &mut statics);
            }
            statics
        });
        statics.iter().find(|(start, _)| *start == address).map(|(_, ty)| *ty)
    }
}

/// Scans a unit, skipping what cannot be a static: rustc gives each a linkage name.
fn collect_statics(
    owner: &'static CompileUnit,
    statics: &mut Vec<(FileAddress, Type)>,
) -> Option<()> {
    let unit = owner.entries()?;
    let is_rust = owner.root()?.attr(gimli::DW_AT_language)
        == Some(AttributeValue::Language(gimli::DW_LANG_Rust));
    let mut entries = unit.unit.entries_raw(None).ok()?;
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        let attributes = abbreviation.attributes();
        entries.skip_attributes(attributes).ok()?;
        let linked = || attributes.iter().any(|at| at.name() == gimli::DW_AT_linkage_name);
        if abbreviation.tag() == gimli::DW_TAG_variable && (!is_rust || linked()) {
            statics.extend(Die::at(owner, offset).and_then(|die| fixed_variable(&die)));
        }
    }
    Some(())
}

fn fixed_variable(die: &Die) -> Option<(FileAddress, Type)> {
    let expression = die.attr(gimli::DW_AT_location)?.exprloc_value()?;
    let address = match expression.operations(die.unit().encoding()).next().ok()?? {
        Operation::Address { address } => address,
        Operation::AddressIndex { index } => die.unit().address(index).ok()?,
        _ => return None,
    };
    Some((FileAddress(address), Type::of(&die.type_of()?)))
}

/// The expression that gives a location attribute at `address`.
fn expression(die: &Die, attribute: DwAt, address: FileAddress) -> Option<Expression<Reader>> {
    match die.attr(attribute)? {
        AttributeValue::Exprloc(expression) => Some(expression),
        list => {
            let mut entries = die.unit().attr_locations(list).ok()??;
            std::iter::from_fn(|| entries.next().ok().flatten())
                .find(|entry| (entry.range.begin..entry.range.end).contains(&address.0))
                .map(|entry| entry.data)
        }
    }
}
