//! Each rule on a name still matches something that today's toolchain and C library produce. A rule
//! that has gone stale would cost proofs without a word.
//!
//! These use the `rustc` that `RUSTUP_TOOLCHAIN` selects; `scripts/check-symbols` runs them on nightly.

use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use super::*;
use crate::process::Image;
use crate::semantics::libc;
use crate::semantics::roles::{Body, Library};

/// Uses every function of std that has a rule.
const SAMPLE: &str = "
    mod session { #[inline(never)] pub fn unlogged() {} }
    #[test]
    fn sample() {
        session::unlogged();
        std::thread::spawn(|| ()).join().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(std::thread::park)));
        std::thread::park_timeout(Default::default());
    }";

/// Compiles a source, and returns the folder that holds the program `sample`.
fn compile(compiler: &str, file: &str, source: &str, flags: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join(file), source).unwrap();
    let mut command = Command::new(compiler);
    command.current_dir(&folder).args([file, "-o", "sample"]).args(flags);
    assert!(command.status().unwrap().success());
    folder
}

/// The name and address of each symbol that a file defines.
fn symbols(path: &Path) -> Vec<(String, u64)> {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let defined = file.symbols().chain(file.dynamic_symbols()).filter(|it| !it.is_undefined());
    defined.map(|symbol| (symbol.name().unwrap().to_owned(), symbol.address())).collect()
}

/// The file of a library that this test has loaded.
fn loaded(name: &str) -> std::path::PathBuf {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.contains(name)).unwrap();
    line[line.find('/').unwrap()..].into()
}

#[test]
fn every_rule_on_std_matches_in_both_manglings() {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let folder = compile("rustc", "weaver.rs", SAMPLE, &[flags, &["--test"]].concat());
        let mangled: Vec<String> =
            symbols(&folder.path().join("sample")).into_iter().map(|(name, _)| name).collect();
        let build = Build::of((mangled.join("\0") + "__cxa_thread_atexit_impl").as_bytes());
        assert!(build.is_unoptimised && !build.has_own_allocator, "{build:?}");
        let has_role = |name: &&String| role(name, build) != Role::None;
        let names: Vec<String> = mangled.iter().filter(has_role).map(|it| demangled(it)).collect();
        for rule in RULES {
            let is_its = |name: &String| {
                rule_for(&without_generics(name)).is_some_and(|found| found.ends == rule.ends)
            };
            assert!(names.iter().any(is_its), "nothing matches {:?} with {flags:?}", rule.ends);
        }
        let dropped: Vec<&str> = names.iter().filter_map(|name| dropped_type(name)).collect();
        for end in ["::Packet<()>>", "::JoinInner<()>", "::ScopeData>", "::Thread", "Handle<()>"] {
            assert!(dropped.iter().any(|it| it.ends_with(end)), "no drop of {end} in {dropped:#?}");
        }
        for part in ["SpawnHooks>>", "Vec<u8>>>>>>", "session::unlogged", "atomic_load"] {
            assert!(names.iter().any(|name| name.contains(part)), "nothing matches {part}");
        }
    }
}

#[test]
fn every_rule_on_the_c_runtime_matches() {
    let path = loaded("/libc.so");
    let (image, defined) = (Image::open(&path).unwrap(), symbols(&path));
    assert_eq!(image.library, Library::Glibc);
    for (name, entries) in libc::FUNCTIONS {
        let (_, address) = defined.iter().find(|(it, _)| it == name).expect(name);
        assert_eq!(image.function(*address).role, Role::Entry(entries), "{name}");
    }
    let roles = image.roles();
    assert!(roles.environment.is_some());
    for name in ["memcpy", "memmove", "memset", "strlen", "strcpy", "wcslen"] {
        let is_it = |at: &u64| defined.iter().any(|(it, address)| it == name && address == at);
        assert!(roles.resolvers.iter().any(|(at, _)| is_it(at)), "{name} has no resolver");
    }
    let unknown = roles.resolvers.iter().filter(|(_, it)| matches!(it, [Entry::Unseen(_)]));
    let unknown: Vec<_> = unknown.map(|(at, _)| image.symbol(*at).map(|it| it.1)).collect();
    assert!(unknown.is_empty(), "string routines with no rule: {unknown:?}");

    let path = loaded("/libgcc_s.so");
    let (_, address) = symbols(&path).into_iter().find(|it| it.0 == libc::FRAME_SEARCH).unwrap();
    assert_eq!(Image::open(&path).unwrap().function(address).role, MUTED);
    assert_eq!(Image::open(&loaded("/ld-linux")).unwrap().library, Library::Support);
}

#[test]
fn every_rule_on_a_static_glibc_matches() {
    let source = "#include <pthread.h>
        int main() { pthread_t it; pthread_create(&it, 0, 0, 0); pthread_join(it, 0);
            __cxa_thread_atexit_impl(0, 0, 0); }";
    let folder = compile("gcc", "sample.c", source, &["-static", "-pthread", "-w"]);
    let path = folder.path().join("sample");
    let (image, defined) = (Image::open(&path).unwrap(), symbols(&path));
    let function = |name| image.function(defined.iter().find(|it| it.0 == name).expect(name).1);
    for name in libc::LIFE_CYCLE {
        assert_eq!(function(name).body, Body::Silent, "{name}");
    }
    for name in ["pthread_create", "pthread_join"] {
        assert_eq!(function(name).role, Role::Entry(libc::function(name)));
    }
    assert!(!image.roles().resolvers.is_empty());
}

#[test]
fn nothing_that_may_run_the_programs_code_is_muted() {
    let of = |dropped: &str| role_of_drop(dropped);
    assert_eq!(of("std::thread::lifecycle::Packet<(bool, [u8; 4])>"), MUTED);
    assert_eq!(of("std::thread::lifecycle::Packet<core::option::Option<app::u8>>"), Role::None);
    assert_eq!(of("std::thread::lifecycle::JoinInner<T>"), Role::None);
    assert_eq!(of("pool::Worker<std::thread::thread::Thread>"), Role::None);
    assert_eq!(of("std::thread::lifecycle::spawn_unchecked<app::main>::{{closure}}"), Role::None);
    let own_trait = without_generics("<std::thread::Builder as app::Spawn>::spawn_unchecked");
    assert!(rule_for(&own_trait).is_none());
}
