//! Types, reduced to what it takes to walk memory: sizes, fields, pointers and variants.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use gimli::{AttributeValue, DwAte, UnitOffset};

use super::names::is_runtime_crate;
use super::{CompileUnit, Die};

/// Bounds chains of typedefs and nested arrays in a damaged file.
const MAX_ALIASES: usize = 16;

/// A type. Cheap to copy; its layout is read once.
#[derive(Clone, Copy)]
pub struct Type {
    unit: &'static CompileUnit,
    offset: UnitOffset,
}

/// What a type's bytes mean.
pub struct Layout {
    /// Its name without a path; it may have generic arguments.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: u64,
    /// Whether the standard library defines it.
    pub is_runtime: bool,
    /// Its parts.
    pub shape: Shape,
}

/// The parts of a type.
pub enum Shape {
    /// A number, `bool` or `char`.
    Scalar(DwAte),
    /// An enum without data.
    Enumeration(Vec<(u64, &'static str)>),
    /// A pointer, reference or `Box`.
    Pointer(Type),
    /// This many elements in place.
    Array(Type, u64),
    /// A struct, tuple, union or class, and its first generic argument.
    Struct(Vec<Field>, Option<Type>),
    /// An enum with data: its tag, and the payload for each value of it (`None` for the rest).
    Variants(Option<Field>, Vec<(Option<u64>, Field)>),
    /// Anything else.
    Opaque,
}

/// A member of a struct.
#[derive(Clone, Copy)]
pub struct Field {
    /// Its name; empty for a base class.
    pub name: &'static str,
    /// Its distance from the start of the struct.
    pub offset: u64,
    /// Its type.
    pub ty: Type,
}

impl Type {
    /// The type that an entry describes.
    pub fn of(die: &Die) -> Type {
        Type { unit: die.owner(), offset: die.entry().offset() }
    }

    pub(super) fn die(self) -> Option<Die> {
        Die::at(self.unit, self.offset)
    }

    /// Its layout, seen through typedefs and qualifiers.
    pub fn layout(self) -> &'static Layout {
        static LAYOUTS: Mutex<BTreeMap<(usize, usize), &Layout>> = Mutex::new(BTreeMap::new());
        let key = (std::ptr::from_ref(self.unit).addr(), self.offset.0);
        let mut layouts = LAYOUTS.lock().unwrap_or_else(PoisonError::into_inner);
        layouts.entry(key).or_insert_with(|| {
            let layout = Die::at(self.unit, self.offset).and_then(read_layout);
            let opaque = Layout { name: "", size: 0, is_runtime: true, shape: Shape::Opaque };
            Box::leak(Box::new(layout.unwrap_or(opaque)))
        })
    }
}

impl Layout {
    /// The name without a path or generic arguments. Types that have no such name get a word.
    pub fn base_name(&self) -> &'static str {
        let plain = self.name.split('<').next().unwrap_or_default();
        match plain.trim_start_matches("&mut ").trim_start_matches('&').chars().next() {
            _ if plain.starts_with("&str") => "str",
            Some('(') if plain.starts_with('(') => "tuple",
            Some('[') => "slice",
            _ if plain.starts_with(['&', '*']) => "pointer",
            Some('{') if plain.starts_with("{async") => "future",
            Some('{') => "closure",
            _ => plain.rsplit("::").next().unwrap_or(plain),
        }
    }

    /// How many bytes [`Layout::render`] reads. For an enum with data that is its tag.
    pub fn value_size(&self) -> u64 {
        match &self.shape {
            Shape::Variants(Some(tag), _) => tag.ty.layout().size,
            _ => self.size,
        }
    }

    /// Whether it is an unsigned integer.
    pub fn is_unsigned(&self) -> bool {
        matches!(self.shape, Shape::Scalar(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char))
    }

    /// A value of this type as text, if it is a scalar or an enum of at most eight bytes.
    pub fn render(&self, bits: u64) -> Option<String> {
        let size = Some(self.value_size()).filter(|size| (1..=8).contains(size))?;
        let spare = 64 - 8 * size;
        Some(match &self.shape {
            Shape::Scalar(gimli::DW_ATE_boolean) => (bits != 0).to_string(),
            Shape::Scalar(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => {
                ((bits << spare).cast_signed() >> spare).to_string()
            }
            Shape::Scalar(gimli::DW_ATE_float) if self.size == 4 => {
                format!("{:?}", f32::from_bits(bits as u32))
            }
            Shape::Scalar(gimli::DW_ATE_float) => format!("{:?}", f64::from_bits(bits)),
            Shape::Scalar(gimli::DW_ATE_UTF) => format!("{:?}", char::from_u32(bits as u32)?),
            Shape::Scalar(_) => bits.to_string(),
            Shape::Enumeration(values) => {
                values.iter().find(|(value, _)| value << spare == bits << spare)?.1.to_owned()
            }
            Shape::Variants(_, variants) => {
                let is_it =
                    |value: &Option<u64>| value.is_some_and(|it| it << spare == bits << spare);
                let tagged = variants.iter().find(|(value, _)| is_it(value));
                let (_, payload) = tagged.or(variants.iter().find(|(value, _)| value.is_none()))?;
                let has_data =
                    matches!(&payload.ty.layout().shape, Shape::Struct(it, _) if !it.is_empty());
                format!("{}{}", payload.name, if has_data { "(..)" } else { "" })
            }
            _ => return None,
        })
    }
}

fn read_layout(die: Die) -> Option<Layout> {
    let (die, alias) = without_aliases(die)?;
    let with_tag = |die: &Die, tag| die.children().filter(move |child| child.tag() == tag);
    let shape = match die.tag() {
        gimli::DW_TAG_base_type => match die.attr(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => Shape::Scalar(encoding),
            _ => Shape::Opaque,
        },
        _ if is_pointer(&die) => Shape::Pointer(Type::of(&die.type_of().unwrap_or(die.clone()))),
        gimli::DW_TAG_enumeration_type => {
            let value =
                |item: Die| Some((constant(&item, gimli::DW_AT_const_value)?, item.name()?));
            Shape::Enumeration(die.children().filter_map(value).collect())
        }
        gimli::DW_TAG_array_type => Shape::Array(Type::of(&die.type_of()?), element_count(&die)),
        // Nothing says which member of a union is in use. Rust's own unions only wrap a value.
        gimli::DW_TAG_union_type
            if !die.owner().namespace_of(die.entry().offset()).is_some_and(is_runtime_crate)
                && !alias.is_some_and(|alias| alias.starts_with("pthread_")) =>
        {
            Shape::Opaque
        }
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
            match with_tag(&die, gimli::DW_TAG_variant_part).next() {
                Some(part) => {
                    let variant = |variant: Die| {
                        let payload = variant.children().find_map(|child| field(&child))?;
                        Some((constant(&variant, gimli::DW_AT_discr_value), payload))
                    };
                    let tag = part.reference(gimli::DW_AT_discr).and_then(|tag| field(&tag));
                    let variants = with_tag(&part, gimli::DW_TAG_variant).filter_map(variant);
                    Shape::Variants(tag, variants.collect())
                }
                None => {
                    let mut arguments = with_tag(&die, gimli::DW_TAG_template_type_parameter);
                    let argument = arguments.find_map(|argument| argument.type_of());
                    let fields = die.children().filter_map(|child| field(&child)).collect();
                    Shape::Struct(fields, argument.as_ref().map(Type::of))
                }
            }
        }
        _ => Shape::Opaque,
    };
    let name = die.name().or(alias).unwrap_or_default();
    // Tuples and fat pointers are the language's own; C reserves the rest for its library.
    let is_runtime = name.starts_with(['(', '&', '*', '_'])
        || [name, alias.unwrap_or_default()].iter().any(|name| name.starts_with("pthread_"))
        || name.starts_with("alloc::")
        || die.owner().namespace_of(die.entry().offset()).is_some_and(is_runtime_crate);
    Some(Layout { name, size: size_of(die).unwrap_or(0), is_runtime, shape })
}

/// The type under any typedefs and qualifiers, and the nearest typedef's name.
fn without_aliases(mut die: Die) -> Option<(Die, Option<&'static str>)> {
    let mut alias = None;
    for _ in 0..MAX_ALIASES {
        match die.tag() {
            gimli::DW_TAG_typedef => alias = die.name(),
            gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => {}
            _ => return Some((die, alias)),
        }
        die = die.type_of()?;
    }
    None
}

fn is_pointer(die: &Die) -> bool {
    use gimli::{DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type};
    [DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type].contains(&die.tag())
}

fn size_of(mut die: Die) -> Option<u64> {
    let mut count = 1u64;
    for _ in 0..MAX_ALIASES {
        if let Some(size) = die.number(gimli::DW_AT_byte_size).or(is_pointer(&die).then_some(8)) {
            return count.checked_mul(size);
        }
        if die.tag() == gimli::DW_TAG_array_type {
            count = count.checked_mul(element_count(&die))?;
        }
        die = die.type_of()?;
    }
    None
}

fn element_count(array: &Die) -> u64 {
    let length = |range: Die| {
        let from_bound = || range.number(gimli::DW_AT_upper_bound)?.checked_add(1);
        range.number(gimli::DW_AT_count).or_else(from_bound).unwrap_or(0)
    };
    array.children().map(length).fold(1, u64::saturating_mul)
}

fn constant(die: &Die, attribute: gimli::DwAt) -> Option<u64> {
    die.number(attribute).or_else(|| Some(die.attr(attribute)?.sdata_value()?.cast_unsigned()))
}

fn field(die: &Die) -> Option<Field> {
    let is_member = matches!(die.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
    if !is_member || die.entry().has_attr(gimli::DW_AT_declaration) {
        return None;
    }
    let offset = die.number(gimli::DW_AT_data_member_location).unwrap_or(0);
    Some(Field { name: die.name().unwrap_or_default(), offset, ty: Type::of(&die.type_of()?) })
}
