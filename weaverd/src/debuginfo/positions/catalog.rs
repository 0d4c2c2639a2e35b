//! Lists every copy of every function that has code, real or inlined.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::ops::Range;

use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

use super::callee::Slots;
use super::flow::Flow;
use super::line_table::LineTable;
use super::matching::Signature;
use crate::address::FileAddress;
use crate::debuginfo::{CompileUnit, DebugFile, Die, Frame, Location, Reader, Unit, demangle};

/// The attributes that the scan reads.
const WANTED: [gimli::DwAt; 5] = [
    gimli::DW_AT_low_pc,
    gimli::DW_AT_ranges,
    gimli::DW_AT_linkage_name,
    gimli::DW_AT_abstract_origin,
    gimli::DW_AT_specification,
];

/// One copy of a function's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId(usize);

/// A function as one unit declares it. Its copies may be spread over many callers.
pub(super) struct Definition {
    unit: &'static CompileUnit,
    offset: UnitOffset,
    /// Its symbol, or failing that its plain name.
    pub mangled: &'static str,
    pub copies: Vec<CopyId>,
    signature: OnceCell<Option<Signature>>,
}

/// Copies are kept in the order of their entries, so those inlined in one follow it.
struct Copy {
    unit: usize,
    offset: UnitOffset,
    definition: usize,
    inlined_in: Option<CopyId>,
    flow: OnceCell<Box<Flow>>,
}

/// The functions of one program, ready to have positions resolved in them.
pub struct Catalog {
    pub(super) file: &'static DebugFile,
    pub(super) definitions: Vec<Definition>,
    copies: Vec<Copy>,
    /// Real functions, by address.
    starts: Vec<(u64, CopyId)>,
    line_tables: Vec<OnceCell<LineTable>>,
    pub(super) slots: Slots,
}

impl Catalog {
    /// Reads the function entries of every unit.
    pub fn new(file: &'static DebugFile) -> Catalog {
        let mut catalog = Catalog {
            file,
            definitions: Vec::new(),
            copies: Vec::new(),
            starts: Vec::new(),
            line_tables: file.units().iter().map(|_| OnceCell::new()).collect(),
            slots: Slots::new(file),
        };
        for (index, unit) in file.units().iter().enumerate() {
            // What the standard library ships compiled is a third of the entries, and no test's concern.
            let folder = unit.lines().and_then(|unit| unit.comp_dir);
            if folder.is_some_and(|folder| folder.slice().starts_with(b"/rustc/")) {
                continue;
            }
            // A damaged unit contributes what was read before the damage.
            let _ = unit.entries().map(|entries| catalog.read_unit(index, entries));
        }
        catalog.starts.sort_unstable();
        catalog
    }

    fn read_unit(&mut self, index: usize, unit: Unit) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        // Both are keyed by an entry's offset, and by whether that is in another unit.
        let (mut known, mut symbols) = (FxHashMap::default(), FxHashMap::default());
        let mut enclosing: Vec<(isize, CopyId)> = Vec::new();
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let inlined_in = match (abbreviation.tag(), enclosing.last()) {
                (gimli::DW_TAG_subprogram, _) => None,
                (gimli::DW_TAG_inlined_subroutine, Some((_, outer))) => Some(*outer),
                _ => {
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };
            let (mut start, mut origin, mut symbol) = (None, (false, offset.0), None);
            for specification in abbreviation.attributes() {
                let name = specification.name();
                if !WANTED.contains(&name) {
                    entries.skip_attributes(std::slice::from_ref(specification))?;
                    continue;
                }
                match (name, entries.read_attribute(*specification)?) {
                    (gimli::DW_AT_low_pc | gimli::DW_AT_ranges, _) if inlined_in.is_some() => {}
                    (gimli::DW_AT_low_pc | gimli::DW_AT_ranges, attribute) => {
                        start = first_address(unit, attribute.value())?;
                    }
                    (gimli::DW_AT_linkage_name, attribute) => symbol = Some(attribute.raw_value()),
                    (_, attribute) => match attribute.raw_value() {
                        AttributeValue::UnitRef(at) => origin = (false, at.0),
                        AttributeValue::DebugInfoRef(at) => origin = (true, at.0),
                        _ => {}
                    },
                }
            }
            if let Some(symbol) = symbol.or_else(|| symbols.get(&origin).copied()) {
                symbols.insert((false, offset.0), symbol);
            }
            // The linker leaves the entries of discarded code at address 0.
            let start = start.filter(|start| *start != 0);
            if inlined_in.is_none() && start.is_none() {
                continue;
            }
            let definition = *known.entry(origin).or_insert(self.definitions.len());
            if definition == self.definitions.len() {
                let symbol = symbols.get(&(false, offset.0)).and_then(|it| text(unit, *it));
                self.define(&self.file.units()[index], offset, symbol, start);
            }
            let id = CopyId(self.copies.len());
            let flow = OnceCell::new();
            self.copies.push(Copy { unit: index, offset, definition, inlined_in, flow });
            self.definitions[definition].copies.push(id);
            self.starts.extend(start.map(|start| (start, id)));
            enclosing.push((depth, id));
        }
        Ok(())
    }

    fn define(
        &mut self,
        unit: &'static CompileUnit,
        offset: UnitOffset,
        symbol: Option<&'static str>,
        start: Option<u64>,
    ) {
        // The scan knows no symbol if the origin comes later, or if the build kept only lines.
        let die = || Die::at(unit, offset);
        let mangled = symbol
            .or_else(|| die()?.string(gimli::DW_AT_linkage_name))
            .or_else(|| Some(self.file.symbol_at(FileAddress(start?))?.mangled))
            .or_else(|| die()?.name());
        let (mangled, signature) = (mangled.unwrap_or_default(), OnceCell::new());
        self.definitions.push(Definition { unit, offset, mangled, copies: Vec::new(), signature });
    }

    /// The real function that holds `address`.
    pub fn function_at(&self, address: FileAddress) -> Option<CopyId> {
        let before = self.starts.partition_point(|(start, _)| *start <= address.0);
        let (_, copy) = *self.starts[..before].last()?;
        self.die(copy).covers(address).then_some(copy)
    }

    /// The copies that hold `address`: the real function, and then those inlined in it.
    pub fn copies_at(&self, address: FileAddress) -> Vec<CopyId> {
        let inner = |outer: &CopyId| self.inlined(*outer).find(|it| self.die(*it).covers(address));
        std::iter::successors(self.function_at(address), inner).collect()
    }

    /// The entry of one copy, under which its variables are.
    pub fn die(&self, copy: CopyId) -> Die {
        let Copy { unit, offset, .. } = self.copies[copy.0];
        Die::at(&self.file.units()[unit], offset).expect("the entry was read before")
    }

    /// The function's demangled name.
    pub fn name(&self, copy: CopyId) -> String {
        demangle(self.definition(copy).mangled)
    }

    /// Whether this is the user's code, as opposed to that of the standard library or Weaver.
    pub fn is_project_code(&self, copy: CopyId) -> bool {
        let definition = self.definition(copy);
        let function = Some(demangle(definition.mangled));
        !Frame { function, location: definition.declared_at(), system: false }.is_runtime()
    }

    /// How many inlined calls deep a copy is: 0 for a real function.
    pub fn inlining(&self, copy: CopyId) -> usize {
        std::iter::successors(self.inlined_in(copy), |outer| self.inlined_in(*outer)).count()
    }

    /// The entry of a method's `self`, or of the one that a closure or async body captured.
    pub fn receiver(&self, copy: CopyId) -> Option<Die> {
        self.die(copy).children().find(|child| child.name() == Some("self"))
    }

    pub(super) fn definition(&self, copy: CopyId) -> &Definition {
        &self.definitions[self.copies[copy.0].definition]
    }

    /// The copy that this one is inlined in, if it is not a real function.
    pub(super) fn inlined_in(&self, copy: CopyId) -> Option<CopyId> {
        self.copies[copy.0].inlined_in
    }

    /// The copies inlined directly in `outer`.
    pub(super) fn inlined(&self, outer: CopyId) -> impl Iterator<Item = CopyId> {
        let following = (outer.0 + 1..self.copies.len()).map(CopyId);
        following
            .take_while(move |copy| self.inlined_in(*copy).is_some_and(|parent| parent >= outer))
            .filter(move |copy| self.inlined_in(*copy) == Some(outer))
    }

    /// The copies whose entries are in one unit.
    pub(super) fn copies_in(&self, unit: usize) -> impl Iterator<Item = CopyId> + use<> {
        let up_to = |unit| self.copies.partition_point(|copy| copy.unit < unit);
        (up_to(unit)..up_to(unit + 1)).map(CopyId)
    }

    pub(super) fn ranges(&self, copy: CopyId) -> Vec<Range<u64>> {
        let die = self.die(copy);
        let Ok(mut ranges) = die.unit().die_ranges(die.entry()) else { return Vec::new() };
        std::iter::from_fn(|| ranges.next().ok().flatten()).map(|it| it.begin..it.end).collect()
    }

    /// The control flow of the real function that holds this copy.
    pub(super) fn flow(&self, copy: CopyId) -> &Flow {
        match self.inlined_in(copy) {
            Some(outer) => self.flow(outer),
            None => self.copies[copy.0].flow.get_or_init(|| Flow::new(self, copy).into()),
        }
    }

    pub(super) fn line_table_of(&self, copy: CopyId) -> &LineTable {
        self.line_table(self.copies[copy.0].unit)
    }

    pub(super) fn line_table(&self, unit: usize) -> &LineTable {
        self.line_tables[unit].get_or_init(|| LineTable::new(&self.file.units()[unit]))
    }
}

impl Definition {
    /// The entry of its first copy.
    pub fn die(&self) -> Die {
        Die::at(self.unit, self.offset).expect("the entry was read before")
    }

    /// `None` for a name that is no path, such as a C++ operator's.
    pub fn signature(&self) -> Option<&Signature> {
        let read = || {
            let in_type = self.die().holder_of(gimli::DW_AT_declaration).is_some();
            Signature::new(&demangle(self.mangled), self.die().name(), in_type)
        };
        self.signature.get_or_init(read).as_ref()
    }

    /// Whether this is the state machine of an `async fn`.
    pub fn is_async_body(&self) -> bool {
        self.die().name().is_some_and(|name| name.starts_with("{async_fn#"))
    }

    pub fn declared_at(&self) -> Option<Location> {
        let line = self.die().holder_of(gimli::DW_AT_decl_line)?.number(gimli::DW_AT_decl_line)?;
        let holder = self.die().holder_of(gimli::DW_AT_decl_file)?;
        let file = super::line_table::path(
            holder.owner(),
            super::line_table::file_index(&holder, gimli::DW_AT_decl_file)?,
        )?;
        Some(Location { file, line: line as u32 })
    }
}

fn first_address(unit: Unit, value: AttributeValue<Reader>) -> gimli::Result<Option<u64>> {
    match unit.attr_ranges(value)? {
        Some(mut ranges) => Ok(ranges.next()?.map(|range| range.begin)),
        None => unit.attr_address(value),
    }
}

/// A string attribute. Symbols are long, and gimli looks for their end a byte at a time.
fn text(unit: Unit, value: AttributeValue<Reader>) -> Option<&'static str> {
    let AttributeValue::DebugStrRef(offset) = value else {
        return unit.attr_string(value).ok()?.to_string().ok();
    };
    let rest = gimli::Section::reader(&unit.dwarf.debug_str).slice().get(offset.0..)?;
    CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()
}
