//! Finds what a call instruction calls. rustc describes no call sites, so this reads the code.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::Catalog;
use super::matching::Signature;
use super::name::Name;
use crate::address::FileAddress;
use crate::debuginfo::{DebugFile, Die, demangle};

/// Where a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Callee {
    /// To a function in this file.
    Local(FileAddress),
    /// To a function in a shared library.
    Imported(&'static str),
    /// Through a pointer or a vtable, which only the running program knows.
    Computed,
}

/// The pointers that the loader fills in and then makes read-only.
pub(super) struct Slots {
    file: &'static DebugFile,
    relocated: FxHashMap<u64, Callee>,
}

impl Slots {
    pub fn new(file: &'static DebugFile) -> Slots {
        let elf = file.elf();
        let read = |(slot, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return Some((slot, Callee::Local(FileAddress(relocation.addend() as u64))));
            };
            let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            Some((slot, Callee::Imported(symbol.name().ok()?)))
        };
        let relocations = elf.dynamic_relocations().into_iter().flatten();
        Slots { file, relocated: relocations.filter_map(read).collect() }
    }

    /// What the pointer at a fixed address points to.
    pub fn read(&self, slot: u64) -> Callee {
        let is_constant = [".got", ".got.plt"].iter().any(|name| {
            self.file.elf().section_by_name(name).is_some_and(|section| {
                (section.address()..section.address() + section.size()).contains(&slot)
            })
        });
        let linked = || {
            let word = self.file.bytes_at(FileAddress(slot))?.first_chunk()?;
            Some(Callee::Local(FileAddress(u64::from_le_bytes(*word))))
        };
        let callee = self.relocated.get(&slot).copied().or_else(linked);
        callee.filter(|_| is_constant).unwrap_or(Callee::Computed)
    }

    /// What a call to a fixed address reaches, which may lie behind a linkage stub.
    pub fn follow(&self, target: u64) -> Callee {
        let address = FileAddress(target);
        let behind_stub = || {
            let code = self.file.bytes_at(address)?;
            let mut stub =
                Decoder::with_ip(64, code, target, DecoderOptions::NONE).into_iter().take(2);
            let jump = stub.find(|it| it.flow_control() == FlowControl::IndirectBranch)?;
            jump.is_ip_rel_memory_operand().then(|| self.read(jump.ip_rel_memory_address()))
        };
        let stub = self.file.symbol_at(address).is_none().then(behind_stub);
        stub.flatten().unwrap_or(Callee::Local(address))
    }
}

impl Catalog {
    /// Every name of a callee. The optimiser merges functions that have the same code.
    pub(super) fn signatures_of(&self, callee: Callee) -> Vec<Signature> {
        let described = self.definition_of(callee).and_then(|it| it.signature().cloned());
        let others = self.symbols_of(callee).into_iter().filter(|mangled| {
            self.definition_of(callee).is_none_or(|it| !mangled.starts_with(it.mangled))
        });
        let others = others.filter_map(|mangled| Signature::new(&demangle(mangled), None, true));
        described.into_iter().chain(others).collect()
    }

    pub(super) fn definition_of(&self, callee: Callee) -> Option<&super::catalog::Definition> {
        let Callee::Local(address) = callee else { return None };
        Some(self.definition(self.function_at(address)?))
    }

    fn symbols_of(&self, callee: Callee) -> Vec<&'static str> {
        match callee {
            Callee::Local(address) => {
                let symbols = self.file.symbols();
                let from = &symbols[symbols.partition_point(|symbol| symbol.address < address)..];
                from.iter().take_while(|it| it.address == address).map(|it| it.mangled).collect()
            }
            Callee::Imported(name) => vec![name],
            Callee::Computed => Vec::new(),
        }
    }

    /// Whether a call cannot come back, so that the code after it is unrelated.
    pub(super) fn never_returns(&self, callee: Callee) -> bool {
        let is_marked = |die: &Die| die.holder_of(gimli::DW_AT_noreturn).is_some();
        match self.definition_of(callee) {
            Some(definition) => is_marked(&definition.die()),
            None => self.symbols_of(callee).into_iter().any(is_known_failure),
        }
    }
}

/// Whether a function without debug info, such as one in the precompiled std, never returns.
fn is_known_failure(mangled: &str) -> bool {
    let Some(name) = Name::parse(&demangle(mangled)) else { return false };
    let (path, stem) = (name.bare(), name.stem());
    match path.split_once("::") {
        None => {
            ["_Unwind_Resume", "abort", "exit", "__assert_fail", "__stack_chk_fail"].contains(&stem)
        }
        Some(("core" | "alloc" | "std", rest)) => {
            let endings = ["_fail", "_failed", "_overflow", "handle_error", "handle_alloc_error"];
            path.starts_with("core::panicking::")
                || stem.starts_with("panic_")
                || endings.iter().any(|ending| stem.ends_with(ending))
                || ["process::abort", "process::exit", "panic::resume_unwind"].contains(&rest)
        }
        Some(_) => false,
    }
}

/// Whether a function takes a lock: by its name, or because it makes a guard.
pub(super) fn takes_lock(signature: &Signature, die: Option<&Die>) -> bool {
    let makes_guard = |die: &Die| {
        let holds_guard = |typed: &Die| {
            let name = typed.type_of().and_then(|it| it.name()).and_then(Name::parse);
            name.is_some_and(|name| mentions_guard(&name))
        };
        let is_parameter = |child: &Die| child.tag() == gimli::DW_TAG_formal_parameter;
        holds_guard(die) && !die.children().filter(is_parameter).any(|it| holds_guard(&it))
    };
    let by_name = lock_method(signature).is_some_and(|method| {
        let method = method.trim_start_matches("try_").trim_start_matches("blocking_");
        let starts = ["lock", "read", "write", "upgradable_read"];
        starts.iter().any(|start| method.starts_with(start))
            || ["trylock", "timedlock", "rdlock", "wrlock"].iter().any(|end| method.ends_with(end))
    });
    by_name || die.is_some_and(makes_guard)
}

/// Whether a function releases a lock: by its name, or because it drops a guard.
pub(super) fn releases_lock(signature: &Signature) -> bool {
    let name = &signature.name;
    let drops =
        matches!(name.stem(), "drop" | "drop_in_place") || name.stem().starts_with("unlock");
    (drops && (mentions_guard(name) || signature.arguments.iter().any(mentions_guard)))
        || lock_method(signature).is_some_and(|method| method.contains("unlock"))
}

/// The function's own name, if it is a method of a lock.
fn lock_method(signature: &Signature) -> Option<&str> {
    match &signature.name.path[..] {
        [function] => ["pthread_mutex_", "pthread_rwlock_", "pthread_spin_"]
            .iter()
            .find_map(|family| function.ident.strip_prefix(family)),
        [.., owner, method] => ["Mutex", "RwLock", "SpinLock", "Spinlock", "ReentrantLock"]
            .iter()
            .any(|kind| owner.ident.ends_with(kind))
            .then_some(&*method.ident),
        [] => None,
    }
}

fn mentions_guard(name: &Name) -> bool {
    name.path.iter().any(|segment| {
        let ident = &segment.ident;
        (ident.ends_with("Guard") && (ident.contains("Mutex") || ident.contains("Lock")))
            || (ident != "&" && segment.arguments.iter().any(mentions_guard))
    })
}
