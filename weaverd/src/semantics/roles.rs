//! The functions of std and libc that are treated specially, recognised by symbol.
//!
//! None of this is needed for a right verdict. It keeps the bookkeeping of thread start-up and
//! join, which races harmlessly in every program, from multiplying the interleavings.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolFlags, SymbolIndex, elf};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Elf;
use super::spawners::{Spawners, is_c_spawner, is_rust_spawner};

/// What a call of a function means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Until it returns, nothing is a step.
    Muted,
    /// `pthread_join`: muted, and ordered after the exit of the thread in its first argument.
    Join,
    /// Waits, but may return this at once.
    Wait(u8),
    /// Reads `rdx` bytes at `rsi` and writes them at `rdi`.
    Copy,
    /// Writes `rdx` bytes at `rdi`.
    Fill,
    /// Reads `rdx` bytes at `rdi` and at `rsi`.
    Compare,
    /// Reads a string at `rdi`.
    Scan,
}

/// Which instructions of a function's own body are steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Every access to memory that threads could share.
    Loud,
    /// Atomics alone. The C runtime's loops depend on alignment, CPU and environment, so counting
    /// their accesses would tie a schedule to one machine.
    Quiet,
    /// None.
    Silent,
    /// `std::thread::scope`: loud, but the calls in which it waits for its threads are muted.
    Scope,
}

/// The roles in one ELF file, by file address.
pub struct Roles {
    pub entries: FxHashMap<u64, Entry>,
    /// Entries that are the resolvers of indirect functions, rather than the functions.
    pub resolvers: Vec<(u64, Entry)>,
    /// What `std::thread::scope` calls to read its count of running threads.
    pub loads: FxHashSet<u64>,
    /// What it calls to sleep.
    pub parks: FxHashSet<u64>,
    bodies: RangeMap<u64, Body>,
    usual: Body,
    /// Every function, by address.
    functions: Vec<(Range<u64>, SymbolIndex)>,
    pub spawners: Spawners,
}

const MUTED_C: &[&str] = &[
    "pthread_create",
    "pthread_detach",
    "pthread_getattr_np",
    "__cxa_thread_atexit_impl",
    "_Unwind_Find_FDE",
    "dl_iterate_phdr",
    "getenv",
];

/// Ends of paths, with angle brackets removed.
const MUTED_RUST: &[&str] = &[
    "::spawn_unchecked",
    "::spawn_unchecked_",
    "::make_handler",
    "::drop_handler",
    "::ChildSpawnHooks::run",
    "::ThreadInit::init",
    "::guard::key::enable",
    "::increment_num_running_threads",
];

/// std's types whose destructors only count references.
const MUTED_DROPS: &[&str] = &["JoinInner", "Packet", "ScopeData", "Thread", "Inner"];

impl Roles {
    pub fn new(elf: &Elf, runtime: bool) -> Roles {
        let mut roles = Roles {
            entries: FxHashMap::default(),
            resolvers: Vec::new(),
            loads: FxHashSet::default(),
            parks: FxHashSet::default(),
            bodies: RangeMap::new(),
            usual: if runtime { Body::Quiet } else { Body::Loud },
            functions: Vec::new(),
            spawners: Spawners::default(),
        };
        let own = elf.symbols().map(|symbol| (symbol.index(), symbol));
        for (index, symbol) in
            own.chain(elf.dynamic_symbols().map(|symbol| (SymbolIndex(0), symbol)))
        {
            let (address, size) = (symbol.address(), symbol.size());
            if symbol.kind() != object::SymbolKind::Text || address == 0 || size == 0 {
                continue;
            }
            let Ok(name) = symbol.name() else { continue };
            if !runtime {
                roles.functions.push((address..address.saturating_add(size), index));
            }
            if is_c_spawner(name) {
                roles.spawners.add(address);
            }
            let (entry, body) = if name.starts_with("_ZN") || name.starts_with("_R") {
                roles.of_rust(name, address)
            } else {
                of_c(name)
            };
            let indirect = matches!(symbol.flags(),
                SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC);
            match entry {
                Some(entry) if indirect => roles.resolvers.push((address, entry)),
                Some(entry) => drop(roles.entries.insert(address, entry)),
                None => {}
            }
            if let Some(body) = body {
                roles.bodies.insert(address..address.saturating_add(size).max(address), body);
            }
        }
        roles.functions.sort_unstable_by_key(|(function, index)| (function.start, index.0));
        roles.spawners.add_references(elf);
        roles
    }

    /// The function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.symbol(address).map(|(function, _)| function)
    }

    /// The same, with its place in the symbol table.
    pub fn symbol(&self, address: u64) -> Option<(Range<u64>, SymbolIndex)> {
        let after = self.functions.partition_point(|(function, _)| function.start <= address);
        self.functions[..after].last().filter(|(function, _)| function.contains(&address)).cloned()
    }

    pub fn body(&self, address: u64) -> Body {
        self.bodies.get(&address).copied().unwrap_or(self.usual)
    }

    fn of_rust(&mut self, mangled: &str, address: u64) -> (Option<Entry>, Option<Body>) {
        if mangled.contains("6atomic") && mangled.contains("4load") {
            self.loads.insert(address);
        }
        if mangled.contains("6weaver7session8unlogged") {
            return (Some(Entry::Muted), None);
        }
        if let Some(result) = super::atomics::spurious_result(mangled) {
            return (Some(Entry::Wait(result)), None);
        }
        // Demangling every symbol would take longer than a small search.
        if !mangled.contains("thread") && !mangled.contains("stack_overflow") {
            return (None, None);
        }
        let name = format!("{:#}", rustc_demangle::demangle(mangled));
        if is_thread_bookkeeping_drop(&name) {
            return (Some(Entry::Muted), None);
        }
        let path = without_generics(&name);
        if !path.starts_with("std::thread::") && !path.starts_with("std::sys::") {
            return (None, None);
        }
        if is_rust_spawner(&path) {
            self.spawners.add(address);
        }
        if path.ends_with("::park") {
            self.parks.insert(address);
        }
        let muted =
            path.ends_with("::JoinInner::join") || MUTED_RUST.iter().any(|end| path.ends_with(end));
        (
            muted.then_some(Entry::Muted),
            (path == "std::thread::scoped::scope").then_some(Body::Scope),
        )
    }
}

fn of_c(name: &str) -> (Option<Entry>, Option<Body>) {
    let bare = name.trim_start_matches('_');
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| bare.starts_with(prefix));
    let entry = match name {
        "memcpy" | "memmove" => Some(Entry::Copy),
        "memset" => Some(Entry::Fill),
        "memcmp" | "bcmp" => Some(Entry::Compare),
        "strlen" => Some(Entry::Scan),
        "pthread_cond_wait" | "pthread_cond_timedwait" | "pthread_cond_clockwait" => {
            Some(Entry::Wait(0))
        }
        "pthread_join" => Some(Entry::Join),
        _ => MUTED_C.contains(&name).then_some(Entry::Muted),
    };
    let is_string_routine = name.starts_with("__")
        && starts(&["mem", "str", "stp", "rawmem", "wcs", "wmem"])
        && ["_sse", "_ssse", "_avx", "_evex", "_erms"].iter().any(|tag| name.contains(tag));
    let body = if matches!(name, "__call_tls_dtors" | "start_thread" | "__nptl_free_tcb") {
        Some(Body::Silent)
    } else if starts(&["pthread_", "sem_", "mtx_", "cnd_", "lll_"]) {
        Some(Body::Loud)
    } else {
        is_string_routine.then_some(Body::Quiet)
    };
    (entry, body)
}

/// `<a::B<T>>::c::<U>` and `a::B<T>::c` both become `a::B::c`.
pub(super) fn without_generics(name: &str) -> String {
    let mut depth = 0;
    let keep = |c: &char| {
        depth += i32::from(*c == '<') - i32::from(*c == '>' && depth > 0);
        depth == 0 && *c != '>'
    };
    let path: String = name.strip_prefix('<').unwrap_or(name).chars().filter(keep).collect();
    path.trim_end_matches("::").to_owned()
}

fn is_thread_bookkeeping_drop(name: &str) -> bool {
    let dropped = match name.strip_prefix("core::ptr::drop_in_place") {
        Some(argument) => argument.trim_start_matches([':', '<']),
        None if name.ends_with("::drop_slow") => name.trim_start_matches('<'),
        None => return false,
    };
    let dropped = dropped.strip_prefix("alloc::sync::Arc<").unwrap_or(dropped);
    let path = dropped.split(['<', '>', ',']).next().unwrap_or_default();
    let last = path.rsplit("::").next().unwrap_or_default();
    path.starts_with("std::thread::") && MUTED_DROPS.contains(&last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_give_one_path() {
        for name in
            ["std::thread::JoinInner<T>::join", "<std::thread::JoinInner<Vec<u8>>>::join::<()>"]
        {
            assert_eq!(without_generics(name), "std::thread::JoinInner::join");
        }
    }

    #[test]
    fn only_stds_own_handles_are_bookkeeping() {
        let drops =
            |of: &str| is_thread_bookkeeping_drop(&format!("core::ptr::drop_in_place<{of}>"));
        assert!(drops("alloc::sync::Arc<std::thread::lifecycle::Packet<bool>>"));
        assert!(drops("std::thread::thread::Thread"));
        assert!(!drops("pool::Worker<std::thread::thread::Thread>"));
        assert!(!drops(
            "std::thread::lifecycle::spawn_unchecked<app::main::{{closure}}>::{{closure}}"
        ));
    }
}
