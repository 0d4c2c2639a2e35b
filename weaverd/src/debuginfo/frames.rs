//! From an address to its function, file and line, through inlined calls.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::DebugInfoOffset;

use super::{DebugFile, Die, Reader, demangle};
use crate::address::FileAddress;

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The path that the compiler recorded, joined to its working folder.
    pub file: PathBuf,
    /// Counted from 1.
    pub line: u32,
}

/// One call, real or inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name of the function.
    pub function: Option<String>,
    /// Where in it.
    pub location: Option<Location>,
    /// Whether it is in a system library, or in no file at all.
    pub system: bool,
}

impl DebugFile {
    /// The calls active at `address`, innermost first: the last is the real function and the rest
    /// are inlined in it. Without DWARF it is one frame named by the symbol table. Never empty.
    pub fn frames(&self, address: FileAddress) -> Vec<Frame> {
        let mut frames = self.dwarf_frames(address).unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame::default());
        }
        // Symbols have full paths even where the DWARF has only bare names.
        if let (Some(real), Some(symbol)) = (frames.last_mut(), self.symbol_at(address))
            && real.function.as_ref().is_none_or(|name| !name.contains("::"))
        {
            real.function = Some(demangle(symbol.mangled));
        }
        frames
    }

    /// The entry of the real function that holds `address`.
    pub fn function_at(&'static self, address: FileAddress) -> Option<Die> {
        let context = self.context()?;
        let mut frames = self.resolve(context.find_frames(address.0)).ok()?;
        let offset = std::iter::from_fn(|| frames.next().ok().flatten()).last()?.dw_die_offset?;
        let unit = self.resolve(context.find_dwarf_and_unit(address.0))?;
        let owner = match unit.dwo_id {
            None => self.unit_holding(DebugInfoOffset(unit.header.offset().0))?,
            id => self.units().iter().find(|unit| unit.lines().is_some_and(|u| u.dwo_id == id))?,
        };
        Die::at(owner, offset)
    }

    /// Looks at the path of the source file of `address`, which costs far less than its frames.
    pub(super) fn source_file<T>(
        &self,
        address: FileAddress,
        look: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        look(self.context()?.find_location(address.0).ok()??.file?)
    }

    fn dwarf_frames(&self, address: FileAddress) -> Option<Vec<Frame>> {
        let context = self.context()?;
        let mut frames = self.resolve(context.find_frames(address.0)).ok()?;
        let convert = |frame: addr2line::Frame<Reader>| Frame {
            function: frame.function.map(|function| demangle(&function.name.to_string_lossy())),
            location: frame.location.and_then(|location| {
                Some(Location { file: location.file?.into(), line: location.line? })
            }),
            system: false,
        };
        Some(std::iter::from_fn(|| frames.next().ok().flatten()).map(convert).collect())
    }

    fn context(&self) -> Option<MutexGuard<'_, Context<Reader>>> {
        let parse = || Context::from_arc_dwarf(self.dwarf().clone()).ok().map(Mutex::new);
        let context = self.context.get_or_init(parse).as_ref()?;
        Some(context.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn resolve<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let split = self.split_dwarf(load.dwo_id, load.comp_dir, load.path);
                    lookup = continuation.resume(split.map(Arc::new));
                }
            }
        }
    }
}
