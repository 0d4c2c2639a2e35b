//! The functions of `core::sync::atomic`, and the code that is trusted to synchronise as it should.
//!
//! Unoptimised, each of those functions is a real call that matches on its `Ordering` through a jump
//! table. The index into that table is the ordering, however the function's signature changes.

use iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind, Register};

use super::names::is_in_std;
use crate::memory_model::Ordering;

/// What an atomic function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicFunction {
    Load,
    Store,
    /// `swap`, `fetch_add` and their kin.
    Update,
    Exchange,
    WeakExchange,
    Fence,
    CompilerFence,
    /// One that only calls others, or touches nothing shared.
    Other,
}

/// The parts of std that lock, count references and start threads.
const SYNCHRONISING: &[&str] = &[
    "std::sync::",
    "std::sys::",
    "std::thread::",
    "std::panicking::",
    "std::rt::",
    "alloc::sync::",
];

/// The functions that race on purpose and throw away what they read if they lost.
const INTENDED_RACES: &[&str] =
    &["crossbeam_deque::deque::Buffer", "crossbeam_utils::atomic::atomic_cell::atomic_load"];

fn path_of(mangled: &str) -> Option<String> {
    let name = format!("{:#}", rustc_demangle::try_demangle(mangled).ok()?);
    Some(name.trim_start_matches(['<', '&']).to_owned())
}

/// What the function with this symbol does, if it is an atomic one.
pub fn atomic_function(mangled: &str) -> Option<AtomicFunction> {
    let path = mangled.contains("4sync6atomic").then(|| path_of(mangled))??;
    let path = path.strip_prefix("core::sync::atomic::").filter(|path| !path.contains(" as "))?;
    let name = path.split("::<").next()?.rsplit("::").next()?;
    Some(match name.strip_prefix("atomic_").unwrap_or(name) {
        "load" => AtomicFunction::Load,
        "store" => AtomicFunction::Store,
        "compare_exchange" => AtomicFunction::Exchange,
        "compare_exchange_weak" => AtomicFunction::WeakExchange,
        "fence" => AtomicFunction::Fence,
        "compiler_fence" => AtomicFunction::CompilerFence,
        "swap" => AtomicFunction::Update,
        _ if name.starts_with("fetch_") || name.starts_with("atomic_") => AtomicFunction::Update,
        _ => AtomicFunction::Other,
    })
}

/// Whether an atomic function's code is unoptimised: it spills its arguments before it branches.
/// Next to optimised code a fence may have vanished, so no ordering there can be taken as it is.
pub fn is_unoptimised(code: &[u8]) -> bool {
    let mut start = Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .take_while(|instruction| instruction.flow_control() == FlowControl::Next);
    start.any(|instruction| {
        instruction.op0_kind() == OpKind::Memory
            && matches!(instruction.memory_base(), Register::RSP | Register::RBP)
    })
}

/// If the function with this symbol is a wait of std's that may end for nothing, its result then.
pub fn spurious_result(mangled: &str) -> Option<u8> {
    let is_likely = mangled.contains("3std") && mangled.contains("7Condvar");
    match is_likely.then(|| path_of(mangled))??.replace('>', "").as_str() {
        "std::sys::sync::condvar::futex::Condvar::wait" => Some(0),
        // True: it did not time out.
        "std::sys::sync::condvar::futex::Condvar::wait_timeout" => Some(1),
        _ => None,
    }
}

/// Whether a locked instruction of std's in this function acquires. Copying an `Arc` does not, and
/// of the bookkeeping around threads only the drop of a reference may.
pub fn acquires(mangled: &str, is_bookkeeping: bool) -> bool {
    let copies_reference = mangled.contains("alloc..sync..") || mangled.contains("5alloc4sync");
    if is_bookkeeping {
        mangled.contains("drop")
    } else {
        !(copies_reference && mangled.contains("5clone") && is_synchronising(mangled))
    }
}

/// Part of the symbol of a function that an optimiser always inlines.
pub const DEV_BUILD_SYMBOL: &str = "4sync6atomic11atomic_load";

pub const CPP_LIBRARY: &str = "libstdc++.so";
/// The header of libstdc++ that has the operations of `std::atomic`.
pub const CPP_HEADER: &str = "bits/atomic_base.h";
/// Added to a C++ ordering's number, to tell it from Rust's.
pub const CPP_ORDERINGS: u8 = 5;
/// C++'s number for its strongest ordering.
pub const CPP_SEQUENTIAL: u8 = 5;

/// What the function of this name in [`CPP_HEADER`] does.
pub fn cpp_function(name: &str) -> Option<AtomicFunction> {
    Some(match name {
        "load" | "test" => AtomicFunction::Load,
        "store" | "clear" => AtomicFunction::Store,
        "compare_exchange_strong" => AtomicFunction::Exchange,
        "compare_exchange_weak" => AtomicFunction::WeakExchange,
        "atomic_thread_fence" => AtomicFunction::Fence,
        "exchange" | "test_and_set" => AtomicFunction::Update,
        _ if name.starts_with("fetch_") || name.starts_with("operator") => AtomicFunction::Update,
        _ => return None,
    })
}

/// Whether a source file has a fence, other than `std::atomic_thread_fence`, that may compile to
/// nothing: a builtin, C's macro, or a barrier in assembly.
pub fn has_traceless_fence(source: &str, is_c: bool) -> bool {
    source.contains("_atomic_thread_fence")
        || source.contains("\"memory\"")
        || is_c && source.contains("atomic_thread_fence")
}

/// The ordering that has this number: one of Rust's, and then one of C++'s.
pub fn ordering(number: u8) -> Option<Ordering> {
    use Ordering::*;
    // Compilers treat `consume` as `acquire`.
    [Relaxed, Release, Acquire, AcqRel, SeqCst, Relaxed, Acquire, Acquire, Release, AcqRel, SeqCst]
        .get(usize::from(number))
        .copied()
}

/// Whether the function with this symbol is std's. Its fences may be gone even from a dev build,
/// since std's generic code is shipped part-optimised. Weaver's own client counts as std too.
pub fn is_std(mangled: &str) -> bool {
    is_in_std(mangled) || path_of(mangled).is_some_and(|path| path.starts_with("weaver::"))
}

/// Whether it is a part of std whose every access is taken on trust.
pub fn is_synchronising(mangled: &str) -> bool {
    path_of(mangled).is_some_and(|path| SYNCHRONISING.iter().any(|module| path.starts_with(module)))
}

/// Whether the function with this demangled name is in `core::sync::atomic`.
pub fn is_atomic_function(function: &str) -> bool {
    function.trim_start_matches('<').starts_with("core::sync::atomic::")
}

/// Whether a function's demangled name says that its access may be atomic, given its source file.
pub fn may_be_atomic(function: &str, source: impl FnOnce() -> Option<std::rc::Rc<str>>) -> bool {
    let function = function.trim_start_matches('<');
    let name = function.split("::<").next().and_then(|path| path.rsplit("::").next());
    let is_suggestive =
        name.is_some_and(|name| ["atomic", "load", "store"].iter().any(|word| name.contains(word)));
    // Inline assembly is how libraries make the atomics that std lacks.
    is_atomic_function(function)
        || is_suggestive
            && !function.starts_with("core::")
            && source().is_none_or(|text| text.contains("asm!"))
}

/// Whether the function with this demangled name races on purpose.
pub fn intends_races(function: &str) -> bool {
    INTENDED_RACES.iter().any(|path| function.trim_start_matches('<').starts_with(path))
}
