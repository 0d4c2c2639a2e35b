//! Finds the allocator of glibc or musl in an ELF file, so that the agent's can replace it.

mod stripped;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::Elf;

/// The functions that are replaced, each with the name of the agent's routine.
const REPLACED: [(&str, &str); 12] = [
    ("malloc", "malloc"),
    ("free", "free"),
    ("calloc", "calloc"),
    ("realloc", "realloc"),
    ("memalign", "memalign"),
    ("aligned_alloc", "memalign"),
    ("posix_memalign", "posix_memalign"),
    ("valloc", "valloc"),
    ("pvalloc", "valloc"),
    ("malloc_usable_size", "malloc_usable_size"),
    ("mallinfo", "mallinfo"),
    ("mallinfo2", "mallinfo2"),
];
/// The symbols that tell whose `malloc` it is, and where `errno` lives.
const LANDMARKS: [&str; 4] = ["__libc_malloc", "default_malloc", "__dls3", "__errno_location"];

/// A C library's allocator, in file addresses.
pub struct Allocator {
    /// Each function, with the name of the agent's routine that stands in for it.
    pub functions: Vec<(u64, &'static str)>,
    pub errno_location: Option<u64>,
}

/// What a file holds of `malloc` and its kin.
pub enum Found {
    Nothing,
    Replaceable(Allocator),
    /// The program's own `malloc`, or that of a library which stands in for libc's.
    Custom,
    /// It is static and stripped, and holds no allocator that can be recognised.
    Unknown,
}

/// Looks for the allocator in a library or a program, which `is_static` if it has no loader.
pub fn find(elf: &Elf, is_static: bool) -> Found {
    let mut defined = FxHashMap::default();
    let names = || REPLACED.iter().map(|(name, _)| name).chain(&LANDMARKS);
    let own_symbols = is_static.then(|| elf.symbols()).into_iter().flatten();
    for symbol in elf.dynamic_symbols().chain(own_symbols).filter(|it| it.is_definition()) {
        let name = symbol.name_bytes().unwrap_or_default();
        if let Some(known) = names().find(|known| known.as_bytes() == name) {
            defined.insert(*known, symbol.address());
        }
    }
    let Some(malloc) = defined.get("malloc") else {
        return match is_static && elf.symbol_table().is_none() {
            true => stripped::find_in_glibc(elf).map_or(Found::Unknown, Found::Replaceable),
            false => Found::Nothing,
        };
    };
    // In glibc and in static musl, libc's own `malloc` has a second name. `__dls3` is musl's loader.
    let is_aliased = ["__libc_malloc", "default_malloc"].map(|alias| defined.get(alias));
    if !is_aliased.contains(&Some(malloc)) && !defined.contains_key("__dls3") {
        return Found::Custom;
    }
    let replaced = |(name, routine): &(_, _)| Some((*defined.get(name)?, *routine));
    Found::Replaceable(Allocator {
        functions: REPLACED.iter().filter_map(replaced).collect(),
        errno_location: defined.get("__errno_location").copied(),
    })
}
