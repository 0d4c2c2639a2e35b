//! Finds the functions that start threads.
//!
//! Accesses relative to the stack pointer are no steps, because they are most of all code and
//! nearly always private. The exception is a function that lends its locals to a thread that it
//! starts and goes on using them, as optimised code does through the stack pointer.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashSet;

use super::Elf;

const STUB_BYTES: u64 = 8;

pub fn is_c_spawner(name: &str) -> bool {
    matches!(name, "pthread_create" | "thrd_create")
        || name.starts_with("_ZNSt6thread15_M_start_thread")
}

/// Whether a path in std, without its generics, is that of a function which starts a thread.
pub fn is_rust_spawner(path: &str) -> bool {
    let ends = [
        "::spawn",
        "::spawn_unchecked",
        "::spawn_unchecked_",
        "::spawn_scoped",
        "::unix::Thread::new",
    ];
    ends.iter().any(|end| path.ends_with(end))
}

/// The ways in which a file's code can name a spawner: its address, slot or linkage stub.
#[derive(Default)]
pub struct Spawners(FxHashSet<u64>);

/// What each four bytes of `code` would refer to as a displacement. Taking them all needs no
/// decoding, and a chance match only adds steps.
fn references(address: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    let displacements = code.windows(4).map(|w| i32::from_le_bytes([w[0], w[1], w[2], w[3]]));
    (address + 4..)
        .zip(displacements)
        .map(|(end, displacement)| end.wrapping_add_signed(displacement.into()))
}

impl Spawners {
    pub fn add(&mut self, function: u64) {
        self.0.insert(function);
    }

    /// Adds the slots and stubs that lead to spawners.
    pub fn add_references(&mut self, elf: &Elf) {
        let functions = &mut self.0;
        let imports = elf.dynamic_symbol_table();
        let leads_to_one = |relocation: &object::Relocation| match relocation.target() {
            RelocationTarget::Symbol(index) => {
                let symbol = imports.as_ref().and_then(|table| table.symbol_by_index(index).ok());
                symbol.is_some_and(|symbol| symbol.name().is_ok_and(is_c_spawner))
            }
            _ => functions.contains(&(relocation.addend() as u64)),
        };
        let relocations = elf.dynamic_relocations().into_iter().flatten();
        let slots: FxHashSet<u64> = relocations
            .filter(|(_, relocation)| leads_to_one(relocation))
            .map(|(slot, _)| slot)
            .collect();
        for section in elf
            .sections()
            .filter(|section| section.name().is_ok_and(|name| name.starts_with(".plt")))
        {
            let code = section.data().unwrap_or_default();
            for (offset, target) in (0..).zip(references(section.address(), code)) {
                // A stub's jump may follow an `endbr64` and a prefix.
                let stub = section.address() + offset / STUB_BYTES * STUB_BYTES;
                functions.extend(slots.contains(&target).then_some(stub));
            }
        }
        functions.extend(slots);
    }

    /// Whether the function whose `code` is at `address` refers to a spawner.
    pub fn are_named_in(&self, address: u64, code: &[u8]) -> bool {
        references(address, code).any(|target| self.0.contains(&target))
    }
}
