//! Reads ELF and DWARF: symbols, frames, stacks, variables and types.
//!
//! A file is mapped once and kept for the life of the process, so everything read from it is
//! `'static`. Each table is built on first use. Damaged debug info reads as absent.

mod die;
mod file;
mod frames;
mod symbols;
mod units;

pub use die::Die;
pub use file::{DebugFile, LoadError};
pub use frames::{Frame, Location};
pub use symbols::{Symbol, demangle};
pub use units::{CompileUnit, Detail};

/// The one reader type.
pub type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A parsed compilation unit with its sections.
pub type Unit = gimli::UnitRef<'static, Reader>;
