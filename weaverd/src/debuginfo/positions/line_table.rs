//! One unit's line table. `addr2line`'s own drops the mark that ends a function's prologue.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::debuginfo::{CompileUnit, Die, Location, Reader};

/// A line in one of a table's files. Line 0 is code that the compiler gives to no line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub file: usize,
    pub number: u32,
}

/// The line of the code from one address up to the next row's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub address: u64,
    pub line: Line,
    pub column: u32,
    pub ends_prologue: bool,
}

/// The rows of one unit, by address.
#[derive(Default)]
pub(super) struct LineTable {
    pub files: Vec<PathBuf>,
    pub rows: Vec<Row>,
}

impl LineTable {
    pub fn new(unit: &'static CompileUnit) -> LineTable {
        let Some(program) = unit.lines().and_then(|unit| unit.line_program.clone()) else {
            return LineTable::default();
        };
        let mut rows = Vec::new();
        let mut reader = program.rows();
        let mut discarded = None;
        while let Ok(Some((_, row))) = reader.next_row() {
            let is_discarded = *discarded.get_or_insert(row.address() == 0);
            if row.end_sequence() {
                discarded = None;
            } else if !is_discarded {
                let number = row.line().map_or(0, |line| line.get() as u32);
                rows.push(Row {
                    address: row.address(),
                    line: Line { file: row.file_index() as usize, number },
                    column: match row.column() {
                        gimli::ColumnType::Column(column) => column.get() as u32,
                        gimli::ColumnType::LeftEdge => 0,
                    },
                    ends_prologue: row.prologue_end(),
                });
            }
        }
        rows.sort_by_key(|row| row.address);
        LineTable { files: files(unit), rows }
    }

    pub fn row_at(&self, address: u64) -> Option<&Row> {
        self.rows[..self.rows.partition_point(|row| row.address <= address)].last()
    }

    pub fn line_at(&self, address: u64) -> Line {
        self.row_at(address).map_or_else(Line::default, |row| row.line)
    }

    pub fn rows_in(&self, range: &Range<u64>) -> impl Iterator<Item = &Row> {
        let first = self.rows.partition_point(|row| row.address < range.start);
        self.rows[first..].iter().take_while(|row| row.address < range.end)
    }

    pub fn location(&self, line: Line) -> Option<Location> {
        let file = self.files.get(line.file).filter(|_| line.number != 0)?;
        Some(Location { file: file.clone(), line: line.number })
    }
}

/// A unit's files, by index.
pub(super) fn files(unit: &'static CompileUnit) -> Vec<PathBuf> {
    let program = unit.lines().and_then(|unit| unit.unit.line_program.as_ref());
    let count = program.map_or(0, |program| program.header().file_names().len());
    // DWARF 4 counts from 1 and DWARF 5 from 0.
    (0..=count as u64).map(|index| path(unit, index).unwrap_or_default()).collect()
}

/// The whole path of one of a unit's files, with no `..` in it.
pub(crate) fn path(unit: &'static CompileUnit, index: u64) -> Option<PathBuf> {
    let unit = unit.lines()?;
    let header = unit.unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];

    Some(normalized(&parts.into_iter().flatten().map(as_path).collect::<PathBuf>()))
}

pub(super) fn as_path(text: Reader) -> &'static Path {
    Path::new(OsStr::from_bytes(text.slice()))
}

pub(super) fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}

/// An attribute that names one of its unit's files.
pub(crate) fn file_index(die: &Die, name: gimli::DwAt) -> Option<u64> {
    match die.attr(name)? {
        gimli::AttributeValue::FileIndex(index) => Some(index),
        other => other.udata_value(),
    }
}
