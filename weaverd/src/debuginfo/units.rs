//! The compilation units of a file, each parsed on first use.

use std::sync::OnceLock;

use gimli::{DebugInfoOffset, UnitHeader, UnitOffset};
use object::Object;

use super::{DebugFile, Die, Reader, Unit};

/// How much a file says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Stripped.
    Nothing,
    /// Function names.
    Symbols,
    /// Source lines too.
    Lines,
    /// Variables and types too.
    Full,
}

impl Detail {
    /// What a report lacks at this level, and how to get it back.
    pub fn remedy(self) -> Option<String> {
        let lost = match self {
            Detail::Nothing => "is stripped, so function names, source lines and variables",
            Detail::Symbols => "has no debug info, so source lines and variables",
            Detail::Lines => "has line tables only, so the names of variables",
            Detail::Full => return None,
        };
        let strip = if self == Detail::Lines { "" } else { " and `strip = false`" };
        Some(format!(
            "The program {lost} are missing. Put `debug = true`{strip} under `[profile.dev]` or \
             `[profile.release]` in Cargo.toml; for C or C++, compile with -g."
        ))
    }
}

/// One compilation unit.
pub struct CompileUnit {
    file: &'static DebugFile,
    header: UnitHeader<Reader>,
    lines: OnceLock<Option<gimli::Unit<Reader>>>,
    namespaces: OnceLock<Vec<(UnitOffset, Option<&'static str>)>>,
    split: OnceLock<Option<(gimli::Dwarf<Reader>, gimli::Unit<Reader>)>>,
}

impl CompileUnit {
    /// The unit as the program holds it: the owner of the line table and the address ranges.
    pub fn lines(&'static self) -> Option<Unit> {
        let dwarf = self.file.dwarf();
        Some(self.lines.get_or_init(|| dwarf.unit(self.header).ok()).as_ref()?.unit_ref(dwarf))
    }

    /// The unit that holds the entries: the split half if there is one, else [`Self::lines`].
    pub fn entries(&'static self) -> Option<Unit> {
        let skeleton = self.lines()?;
        let load = || {
            let id = skeleton.dwo_id?;
            let name = skeleton.dwo_name().ok()?.and_then(|name| skeleton.attr_string(name).ok());
            let dwarf = self.file.split_dwarf(id, skeleton.comp_dir, name)?;
            let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            unit.copy_relocated_attributes(&skeleton);
            Some((dwarf, unit))
        };
        let split = self.split.get_or_init(load).as_ref();
        Some(split.map_or(skeleton, |(dwarf, unit)| unit.unit_ref(dwarf)))
    }

    /// The unit's own entry.
    pub fn root(&'static self) -> Option<Die> {
        Die::at(self, self.entries()?.header.root_offset())
    }

    /// The top-level namespace, which in Rust is the crate, that an entry is declared in.
    pub(super) fn namespace_of(&'static self, offset: UnitOffset) -> Option<&'static str> {
        let starts = self.namespaces.get_or_init(|| {
            let start = |die: Die| {
                (die.entry().offset(), die.name().filter(|_| die.tag() == gimli::DW_TAG_namespace))
            };
            self.root().iter().flat_map(Die::children).map(start).collect()
        });
        starts[..starts.partition_point(|(start, _)| *start <= offset)].last()?.1
    }

    /// The file that it is part of.
    pub fn file(&self) -> &'static DebugFile {
        self.file
    }
}

impl DebugFile {
    /// Every compilation unit, in file order.
    pub fn units(&'static self) -> &'static [CompileUnit] {
        self.units.get_or_init(|| {
            let unit = |header| CompileUnit {
                file: self,
                header,
                lines: OnceLock::new(),
                namespaces: OnceLock::new(),
                split: OnceLock::new(),
            };
            self.dwarf().units().map_while(Result::ok).map(unit).collect()
        })
    }

    /// The unit that spans an offset in `.debug_info`.
    pub fn unit_holding(&'static self, offset: DebugInfoOffset) -> Option<&'static CompileUnit> {
        let units = self.units();
        units[..units.partition_point(|unit| unit.header.offset().0 <= offset.0)].last()
    }

    /// What the build kept. Precompiled std has lines only, so one unit with types makes it full.
    pub fn detail(&'static self) -> Detail {
        let has_types = |unit: &'static CompileUnit| {
            let is_type = |die: Die| die.tag() == gimli::DW_TAG_base_type;
            unit.root().is_some_and(|root| root.children().any(is_type))
        };
        match self.units() {
            [] if self.elf().symbols().next().is_none() => Detail::Nothing,
            [] => Detail::Symbols,
            units if units.iter().any(has_types) => Detail::Full,
            _ => Detail::Lines,
        }
    }
}
