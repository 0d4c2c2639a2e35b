//! A stopped process, seen through the debug info of its modules.

use super::{DebugFile, Frame, demangle};
use crate::address::{FileAddress, Module, Registers};

/// Something that can read a stopped process.
pub trait Memory {
    /// Fills `buffer` from `address`, or returns false.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

impl<F: Fn(u64, &mut [u8]) -> bool> Memory for F {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self(address, buffer)
    }
}

/// A stopped process. Its addresses are run-time addresses. Making one costs nothing.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    modules: &'a [Module],
    memory: &'a dyn Memory,
}

impl<'a> Target<'a> {
    /// The process that has these modules and this memory.
    pub fn new(modules: &'a [Module], memory: &'a dyn Memory) -> Self {
        Target { modules, memory }
    }

    /// The file mapped at `address`, and the address within it.
    pub fn locate(&self, address: u64) -> Option<(&'static DebugFile, FileAddress)> {
        let mut modules = self.modules.iter();
        let (module, address) = modules.find_map(|m| Some((m, m.file_address(address)?)))?;
        Some((DebugFile::open(&module.path).ok()?, address))
    }

    /// The calls active at `pc`, innermost first. Never empty.
    pub fn frames(&self, pc: u64) -> Vec<Frame> {
        match self.locate(pc) {
            Some((file, address)) if !file.is_system() => file.frames(address),
            // Inflating libc's debug info would take longer than most searches.
            found => {
                let symbol = found.and_then(|(file, address)| file.symbol_at(address));
                let function = symbol.map(|symbol| demangle(symbol.mangled));
                vec![Frame { function, location: None, system: true }]
            }
        }
    }

    /// The nearest line of the program's own code on a thread's stack, for a message.
    pub fn describe_place(&self, registers: &Registers) -> String {
        let mut frames = self.unwind(registers).flat_map(|call| self.frames(call.site()));
        match frames.find(|frame| !frame.is_runtime()).unwrap_or_default() {
            Frame { location: Some(at), .. } => format!("{}:{}", at.file.display(), at.line),
            Frame { function: Some(function), .. } => function,
            _ => "a place with no debug info".into(),
        }
    }

    /// The little-endian number of up to eight bytes at `address`.
    pub fn read_number(&self, address: u64, size: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        let buffer = bytes.get_mut(..usize::try_from(size).ok()?)?;
        self.memory.read(address, buffer).then(|| u64::from_le_bytes(bytes))
    }
}
