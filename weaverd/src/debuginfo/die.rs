//! A handle on one DWARF entry that follows references across units.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};

use super::{CompileUnit, Reader, Unit};
use crate::address::FileAddress;

/// Real chains of origin and specification have two links; damaged ones may loop.
const MAX_ORIGINS: usize = 8;

/// A debugging information entry.
#[derive(Clone)]
pub struct Die {
    owner: &'static CompileUnit,
    unit: Unit,
    entry: DebuggingInformationEntry<Reader>,
}

impl Die {
    /// The entry at an offset in [`CompileUnit::entries`].
    pub fn at(owner: &'static CompileUnit, offset: UnitOffset) -> Option<Die> {
        let unit = owner.entries()?;
        Some(Die { owner, unit, entry: unit.entry(offset).ok()? })
    }

    /// The compilation unit that it is in.
    pub fn owner(&self) -> &'static CompileUnit {
        self.owner
    }

    /// The unit against which its attributes are read.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The raw entry.
    pub fn entry(&self) -> &DebuggingInformationEntry<Reader> {
        &self.entry
    }

    /// What kind of entry it is.
    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    /// One of its own attributes.
    pub fn attr(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry.attr_value(name)
    }

    /// A numeric attribute of its own.
    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attr(name)?.udata_value()
    }

    /// A string attribute, its own or its origin's or specification's.
    pub fn string(&self, name: DwAt) -> Option<&'static str> {
        let holder = self.holder_of(name)?;
        holder.unit.attr_string(holder.attr(name)?).ok()?.to_string().ok()
    }

    /// Its plain name.
    pub fn name(&self) -> Option<&'static str> {
        self.string(gimli::DW_AT_name)
    }

    /// Its type.
    pub fn type_of(&self) -> Option<Die> {
        self.holder_of(gimli::DW_AT_type)?.reference(gimli::DW_AT_type)
    }

    /// The entry that one of its own attributes refers to.
    pub fn reference(&self, name: DwAt) -> Option<Die> {
        match self.attr(name)? {
            AttributeValue::UnitRef(offset) => Die::at(self.owner, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let owner = match self.unit.dwarf.file_type {
                    gimli::DwarfFileType::Main => self.owner.file().unit_holding(offset)?,
                    gimli::DwarfFileType::Dwo => self.owner,
                };
                Die::at(owner, offset.to_unit_offset(&owner.entries()?.header)?)
            }
            _ => None,
        }
    }

    /// This entry, or the abstract origin or specification that has the attribute.
    pub fn holder_of(&self, name: DwAt) -> Option<Die> {
        let origin = |die: &Die| {
            die.reference(gimli::DW_AT_abstract_origin)
                .or_else(|| die.reference(gimli::DW_AT_specification))
        };
        let mut die = self.clone();
        for _ in 0..MAX_ORIGINS {
            if die.entry.has_attr(name) {
                return Some(die);
            }
            die = origin(&die)?;
        }
        None
    }

    /// Its direct children.
    pub fn children(&self) -> impl Iterator<Item = Die> + use<> {
        let (owner, unit) = (self.owner, self.unit);
        let start = self.entry.has_children().then(|| self.entry.offset());
        let mut cursor = start.and_then(|start| {
            let mut cursor = unit.unit.entries_at_offset(start).ok()?;
            cursor.next_entry().ok()?;
            cursor.next_entry().ok()?;
            Some(cursor)
        });
        std::iter::from_fn(move || {
            let entry = cursor.as_ref()?.current()?.clone();
            if cursor.as_mut()?.next_sibling().is_err() {
                cursor = None;
            }
            Some(Die { owner, unit, entry })
        })
    }

    /// Whether its code includes `address`.
    pub fn covers(&self, address: FileAddress) -> bool {
        let Ok(mut ranges) = self.unit.die_ranges(&self.entry) else { return false };
        std::iter::from_fn(|| ranges.next().ok().flatten())
            .any(|range| (range.begin..range.end).contains(&address.0))
    }
}
