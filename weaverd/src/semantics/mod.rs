//! What a program's functions mean. Every rule on a symbol's name belongs here.

pub mod allocator;
pub mod atomics;
pub mod executors;
pub mod libc;
pub mod names;
pub mod roles;
pub mod suppressions;
mod threads;

/// A parsed ELF file.
pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;
