//! The symbol table: names for code and statics when there is no DWARF.

use object::{Object, ObjectSymbol, SymbolKind};

use super::DebugFile;
use crate::address::FileAddress;

/// A function or a static that a file defines.
#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// The name as the linker saw it.
    pub mangled: &'static str,
    /// Where it starts.
    pub address: FileAddress,
    /// Its length in bytes.
    pub size: u64,
    /// Whether it is code.
    pub is_function: bool,
}

/// The readable form of a Rust (legacy or v0) or C++ name, without hashes. Others are unchanged.
pub fn demangle(mangled: &str) -> String {
    // Left to itself, the C++ demangler reads a C function named `f` as the type `float`.
    if mangled.starts_with("_Z") || mangled.starts_with("_R") {
        addr2line::demangle_auto(mangled.into(), None).into_owned()
    } else {
        mangled.to_owned()
    }
}

impl DebugFile {
    /// Every defined function and static, by address.
    pub fn symbols(&self) -> &[Symbol] {
        self.symbols.get_or_init(|| {
            let elf = self.elf();
            let mut symbols: Vec<Symbol> = (elf.symbols().chain(elf.dynamic_symbols()))
                .filter(|symbol| symbol.is_definition() && symbol.size() > 0)
                .filter(|symbol| matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data))
                .filter_map(|symbol| {
                    Some(Symbol {
                        mangled: symbol.name().ok()?,
                        address: FileAddress(symbol.address()),
                        size: symbol.size(),
                        is_function: symbol.kind() == SymbolKind::Text,
                    })
                })
                .collect();
            // Among aliases the shortest comes last and wins: `free` rather than `__libc_free`.
            symbols.sort_unstable_by_key(|symbol| (symbol.address, !symbol.mangled.len()));
            symbols.dedup_by_key(|symbol| (symbol.address, symbol.mangled));
            symbols
        })
    }

    /// The function or static that holds `address`.
    pub fn symbol_at(&self, address: FileAddress) -> Option<Symbol> {
        let symbols = self.symbols();
        let symbol =
            symbols[..symbols.partition_point(|symbol| symbol.address <= address)].last()?;
        (address.0 - symbol.address.0 < symbol.size).then_some(*symbol)
    }
}
