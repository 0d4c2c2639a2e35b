//! Reads ELF and DWARF: symbols, frames, stacks, variables and types.
//!
//! A file is mapped once and kept for the life of the process, so everything read from it is
//! `'static`. Each table is built on first use. Damaged debug info reads as absent.

mod accesses;
mod atomics;
pub mod awaits;
mod die;
mod expression;
mod file;
mod frames;
mod futures;
mod names;
mod naming;
mod operand;
pub mod positions;
mod symbols;
mod target;
#[cfg(test)]
mod tests;
mod types;
mod units;
mod unwind;
mod variables;

pub use accesses::Accesses;
pub use die::Die;
pub use expression::Place;
pub use file::{DebugFile, LoadError};
pub use frames::{Frame, Location};
pub use names::short_name;
pub use naming::Named;
pub use operand::Operand;
pub use symbols::{Symbol, demangle};
pub use target::{Memory, Target};
pub use types::{Field, Layout, Shape, Type};
pub use units::{CompileUnit, Detail};
pub use unwind::Activation;
pub use variables::Variable;

/// The one reader type.
pub type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A parsed compilation unit with its sections.
pub type Unit = gimli::UnitRef<'static, Reader>;
