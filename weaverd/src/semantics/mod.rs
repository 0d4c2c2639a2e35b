//! What a program's functions mean. Every rule on a symbol's name belongs here.

pub mod atomics;
pub mod executors;
pub mod roles;
pub mod spawners;
pub mod suppressions;

/// A parsed ELF file.
pub type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;
