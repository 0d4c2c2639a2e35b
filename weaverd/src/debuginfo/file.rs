//! Opens an ELF file and finds its DWARF, wherever the build put it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{Dwarf, DwarfPackage, DwoId, LittleEndian};
use object::{Architecture, Object, ObjectSection, ObjectSegment};

use super::unwind::UnwindTables;
use super::{CompileUnit, Reader, Symbol, Type};
use crate::address::FileAddress;
use crate::sys::map_file;

/// Why a file cannot be read as a program.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// It could not be opened.
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    /// It is something else, or damaged.
    #[error("{0} is not a readable ELF file ({1}); give the path of a built program")]
    NotElf(PathBuf, object::Error),
    /// It is for another processor.
    #[error("{0} is built for {1:?}; build it for x86_64")]
    Architecture(PathBuf, Architecture),
}

/// An ELF file and whatever debug info goes with it.
pub struct DebugFile {
    path: PathBuf,
    elf: object::File<'static>,
    separate: OnceLock<Option<object::File<'static>>>,
    dwarf: OnceLock<Arc<Dwarf<Reader>>>,
    package: OnceLock<Option<DwarfPackage<Reader>>>,
    pub(super) symbols: OnceLock<Vec<Symbol>>,
    pub(super) statics: OnceLock<Vec<(FileAddress, Type)>>,
    pub(super) unwind_tables: OnceLock<Option<UnwindTables>>,
    pub(super) may_hide_fences: OnceLock<bool>,
    pub(super) units: OnceLock<Vec<CompileUnit>>,
    pub(super) context: OnceLock<Option<Mutex<addr2line::Context<Reader>>>>,
}

impl DebugFile {
    /// The file at `path`. Later calls share it, unless it has been rebuilt. Reads no DWARF.
    pub fn open(path: &Path) -> Result<&'static DebugFile, LoadError> {
        type Identity = (u64, u64, i64, i64);
        static OPEN: Mutex<BTreeMap<Identity, &DebugFile>> = Mutex::new(BTreeMap::new());

        let stat = path.metadata().map_err(|error| LoadError::Unreadable(path.into(), error))?;
        let identity = (stat.dev(), stat.ino(), stat.mtime(), stat.mtime_nsec());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = open.get(&identity) {
            return Ok(file);
        }
        let file = Box::leak(Box::new(DebugFile {
            path: path.into(),
            elf: parse_elf(path)?,
            separate: OnceLock::new(),
            dwarf: OnceLock::new(),
            package: OnceLock::new(),
            symbols: OnceLock::new(),
            statics: OnceLock::new(),
            unwind_tables: OnceLock::new(),
            may_hide_fences: OnceLock::new(),
            units: OnceLock::new(),
            context: OnceLock::new(),
        }));
        open.insert(identity, file);
        Ok(file)
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is the C or C++ runtime.
    pub fn is_system(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        let libraries =
            ["libc.so", "libm.so", "libpthread.so", "libgcc_s.", "libstdc++.", "ld-linux"];
        libraries.iter().any(|library| name.starts_with(library.as_bytes()))
    }

    /// Its sections, segments and relocations.
    pub fn elf(&self) -> &object::File<'static> {
        &self.elf
    }

    /// The file's bytes from `address` to the end of that segment.
    pub fn bytes_at(&self, address: FileAddress) -> Option<&'static [u8]> {
        self.elf.segments().find_map(|segment| {
            let offset = usize::try_from(address.0.checked_sub(segment.address())?).ok()?;
            segment.data().ok()?.get(offset..).filter(|bytes| !bytes.is_empty())
        })
    }

    /// The DWARF sections, decompressed. They are empty in a stripped file.
    pub fn dwarf(&self) -> &Arc<Dwarf<Reader>> {
        self.dwarf.get_or_init(|| {
            let elf = self.separate().unwrap_or(&self.elf);
            let mut dwarf = Dwarf::load(|id| section(elf, Some(id.name()))).unwrap_or_default();
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            Arc::new(dwarf)
        })
    }

    /// The file that `objcopy --only-keep-debug` moved the debug info to, if any.
    pub(super) fn separate(&self) -> Option<&object::File<'static>> {
        let find = || {
            if self.elf.has_debug_symbols() {
                return None;
            }
            let build_id = self.elf.build_id().ok().flatten();
            let mut candidates = Vec::new();
            if let Ok(Some((name, _))) = self.elf.gnu_debuglink() {
                let (folder, name) = (self.path.parent()?, OsStr::from_bytes(name));
                candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
            }
            if let Some([first, rest @ ..]) = build_id {
                let rest = data_encoding::HEXLOWER.encode(rest);
                candidates
                    .push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into());
            }
            let mut files = candidates.iter().filter_map(|path| parse_elf(path).ok());
            files.find(|elf| elf.has_debug_symbols() && elf.build_id().ok().flatten() == build_id)
        };
        self.separate.get_or_init(find).as_ref()
    }

    /// The split half of a unit, from the `.dwp` beside the program or from its own `.dwo`.
    pub(super) fn split_dwarf(
        &self,
        id: DwoId,
        folder: Option<Reader>,
        name: Option<Reader>,
    ) -> Option<Dwarf<Reader>> {
        if let Some(Ok(Some(dwarf))) = self.package().map(|dwp| dwp.find_cu(id, self.dwarf())) {
            return Some(dwarf);
        }
        let as_path = |text: Reader| Path::new(OsStr::from_bytes(text.slice()));
        let elf = parse_elf(&folder.map_or(Path::new(""), as_path).join(as_path(name?))).ok()?;
        let mut dwarf = Dwarf::load(|id| section(&elf, id.dwo_name())).ok()?;
        dwarf.make_dwo(self.dwarf());
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        (unit.dwo_id == Some(id)).then_some(dwarf)
    }

    fn package(&self) -> Option<&DwarfPackage<Reader>> {
        let load = || {
            let mut path = self.path.clone().into_os_string();
            path.push(".dwp");
            let elf = parse_elf(path.as_ref()).ok()?;
            DwarfPackage::load(|id| section(&elf, id.dwo_name()), Reader::default()).ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}

fn parse_elf(path: &Path) -> Result<object::File<'static>, LoadError> {
    let map = map_file(path).map_err(|error| LoadError::Unreadable(path.into(), error))?;
    let bytes: &'static [u8] = Box::leak(Box::new(map));
    let elf = object::File::parse(bytes).map_err(|error| LoadError::NotElf(path.into(), error))?;
    match elf.architecture() {
        Architecture::X86_64 => Ok(elf),
        other => Err(LoadError::Architecture(path.into(), other)),
    }
}

/// A section's contents; empty if it is missing or damaged.
fn section(elf: &object::File<'static>, name: Option<&str>) -> gimli::Result<Reader> {
    let bytes = match name.and_then(|name| elf.section_by_name(name)?.uncompressed_data().ok()) {
        Some(Cow::Borrowed(bytes)) => bytes,
        Some(Cow::Owned(bytes)) => bytes.leak(),
        None => &[],
    };
    Ok(Reader::new(bytes, LittleEndian))
}
