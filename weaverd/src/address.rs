//! Addresses in the traced process, as opposed to addresses in its ELF files.

use std::ops::Range;
use std::path::PathBuf;

pub use crate::sys::abi::Registers;

/// An address as an ELF file states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileAddress(pub u64);

/// An ELF file mapped into the traced process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// Where the file is.
    pub path: PathBuf,
    /// Run-time address less file address.
    pub bias: u64,
    /// The run-time addresses that its segments span.
    pub range: Range<u64>,
}

impl Module {
    /// The file address of a run-time address, if it lies in this module.
    pub fn file_address(&self, address: u64) -> Option<FileAddress> {
        self.range.contains(&address).then(|| FileAddress(address - self.bias))
    }

    /// The run-time address of a file address.
    pub fn runtime_address(&self, address: FileAddress) -> u64 {
        address.0 + self.bias
    }
}

/// Words as they lie in memory.
pub fn word_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
