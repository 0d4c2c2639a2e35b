//! Reads programs built in every way that compilers offer, and damaged copies of them.

use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection};
use tempfile::TempDir;

use super::*;
use crate::address::{FileAddress, Module, Registers};

const C: &str = "
struct account { long id; int balance[2]; } bank;
static inline __attribute__((always_inline)) void credit(struct account *to) {
    to->balance[1] += 1; // inlined
}
void deposit(struct account *to) {
    credit(to); // caller
}
int main(void) { deposit(&bank); }
";

const RUST: &str = "
#![no_std]
#![no_main]
pub struct Account { pub id: i64, pub balance: [i32; 2] }
#[allow(non_upper_case_globals)]
static mut bank: Account = Account { id: 0, balance: [0; 2] };
#[inline(always)]
fn credit(to: &mut Account) {
    to.balance[1] = 1; // inlined
}
fn deposit(to: &mut Account) {
    credit(to); // caller
}
#[unsafe(no_mangle)]
extern \"C\" fn main() { deposit(unsafe { &mut *&raw mut bank }) }
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
";

const RUSTC: &str = "rustc -Cpanic=abort -Cdebug-assertions=no -Clink-arg=-lc -o bank bank.rs";

/// Runs a shell command that makes `bank` from `bank.c` or `bank.rs`.
fn build(command: &str) -> (TempDir, &'static DebugFile) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("bank.c"), C).unwrap();
    fs::write(folder.path().join("bank.rs"), RUST).unwrap();
    let built = Command::new("sh").args(["-c", command]).current_dir(&folder).output().unwrap();
    assert!(built.status.success(), "{command}: {}", String::from_utf8_lossy(&built.stderr));
    let file = DebugFile::open(&folder.path().join("bank")).unwrap();
    (folder, file)
}

fn symbol(file: &DebugFile, name: &str) -> Symbol {
    let named = |symbol: &&Symbol| short_name(&demangle(symbol.mangled)) == name;
    *file.symbols().iter().find(named).unwrap_or_else(|| panic!("no symbol {name}"))
}

fn addresses(symbol: Symbol) -> impl Iterator<Item = FileAddress> {
    (symbol.address.0..symbol.address.0 + symbol.size).map(FileAddress)
}

fn unrelocated(path: &Path) -> [Module; 1] {
    [Module { path: path.into(), bias: 0, range: 0..1 << 32 }]
}

#[test]
fn every_kind_of_build_gives_inlined_frames_and_field_names() {
    let debug_link = "objcopy --only-keep-debug bank bank.debug && \
                      objcopy --strip-debug --add-gnu-debuglink=bank.debug bank";
    for command in [
        "cc -gdwarf-4 -no-pie -o bank bank.c".to_owned(),
        "cc -gdwarf-5 -gz -o bank bank.c".to_owned(),
        "cc -gdwarf-5 -gsplit-dwarf -o bank bank.c".to_owned(),
        format!("cc -g -o bank bank.c && {debug_link}"),
        "c++ -g -x c++ -o bank bank.c".to_owned(),
        format!("{RUSTC} -g -Clink-arg=-Wl,--compress-debug-sections=zlib"),
        format!("{RUSTC} -g -Csymbol-mangling-version=v0 -Cdwarf-version=5"),
        format!("{RUSTC} -g -Csplit-debuginfo=unpacked"),
        format!("{RUSTC} -g -Csplit-debuginfo=packed"),
    ] {
        let (_folder, file) = build(&command);
        assert_eq!(file.detail(), Detail::Full, "{command}");
        let source = if command.starts_with("rustc") { RUST } else { C };
        let describe = |frame: Frame| {
            let line = source.lines().nth(frame.location?.line as usize - 1)?;
            Some(format!("{} {}", short_name(&frame.function?), line.split_once("// ")?.1))
        };
        let is_inlined = |at| {
            let frames: Vec<_> = file.frames(at).into_iter().filter_map(describe).collect();
            frames == ["credit inlined", "deposit caller"]
        };
        let deposit = symbol(file, "deposit");
        assert!(addresses(deposit).any(is_inlined), "{command}");
        assert_eq!(file.function_at(deposit.address).unwrap().name(), Some("deposit"), "{command}");

        let modules = unrelocated(file.path());
        let target = Target::new(&modules, &|_, _: &mut [u8]| false);
        let named = target.name(symbol(file, "bank").address.0 + 12, &[]).unwrap();
        assert_eq!(named.name, "bank.balance[1]", "{command}");
        assert_eq!(named.layout.unwrap().render(0xffff_fffe).unwrap(), "-2");
    }
}

#[test]
fn a_file_says_what_it_lacks() {
    for (command, detail) in [
        (format!("{RUSTC} -Cdebuginfo=line-tables-only"), Detail::Lines),
        ("cc -o bank bank.c".to_owned(), Detail::Symbols),
        ("cc -s -o bank bank.c".to_owned(), Detail::Nothing),
    ] {
        let (_folder, file) = build(&command);
        assert_eq!(file.detail(), detail, "{command}");
        assert!(detail.remedy().unwrap().contains("`debug = true`"));
        if detail > Detail::Nothing {
            let frame = file.frames(symbol(file, "deposit").address).pop().unwrap();
            assert_eq!(short_name(&frame.function.unwrap()), "deposit");
            assert_eq!(frame.location.is_some(), detail == Detail::Lines);
        }
    }
}

#[test]
fn a_file_is_shared_and_its_dwarf_waits_until_needed() {
    let (folder, file) = build("cc -g -o bank bank.c");
    assert!(std::ptr::eq(file, DebugFile::open(file.path()).unwrap()));
    symbol(file, "main");
    assert!(file.context.get().is_none() && file.units.get().is_none());
    let open = |name| DebugFile::open(&folder.path().join(name)).err().unwrap();
    assert!(matches!(open("bank.c"), LoadError::NotElf(..)));
    assert!(matches!(open("absent"), LoadError::Unreadable(..)));
}

#[test]
fn damaged_files_neither_panic_nor_hang() {
    let (folder, original) = build("cc -g -o bank bank.c");
    let bytes = fs::read(original.path()).unwrap();
    let (deposit, bank) = (symbol(original, "deposit"), symbol(original, "bank"));
    let is_read =
        |name: &str| [".debug", ".eh_frame", ".symtab"].iter().any(|s| name.starts_with(s));
    let sections = original.elf().sections().filter(|section| section.name().is_ok_and(is_read));
    let mut regions: Vec<_> = sections.filter_map(|section| section.file_range()).collect();
    regions.extend([(0, 1024), (bytes.len() as u64 - 2048, 2048)]);

    let mut random = fastrand::Rng::with_seed(5);
    let (mut refused, mut named) = (0, 0);
    for round in 0..1500 {
        let mut damaged = bytes.clone();
        for _ in 0..random.usize(1..6) {
            let (start, length) = regions[random.usize(..regions.len())];
            let byte = [0, 0xff, random.u8(..), random.u8(..)][random.usize(..4)];
            damaged[(start + random.u64(..length)) as usize] = byte;
        }
        if round % 20 == 0 {
            damaged.truncate(random.usize(..bytes.len()));
        }
        let path = folder.path().join(round.to_string());
        fs::write(&path, damaged).unwrap();
        let Ok(file) = DebugFile::open(&path) else {
            refused += 1;
            continue;
        };
        file.detail();
        file.bytes_at(deposit.address);
        // Every word points at the function, so stacks and pointer chains never end.
        let memory = |_, buffer: &mut [u8]| {
            buffer.copy_from_slice(&(deposit.address.0 + 12).to_le_bytes()[..buffer.len()]);
            true
        };
        let modules = unrelocated(&path);
        let target = Target::new(&modules, &memory);
        let registers = Registers { rip: deposit.address.0 + 20, ..Registers::default() };
        let stack: Vec<_> = target.unwind(&registers).take(3).collect();
        for variable in target.variables(&stack[0]) {
            target.render(&variable);
        }
        target.name(1 << 40, &stack);
        named += target.name(bank.address.0, &stack).iter().filter(|n| n.name == "bank.id").count();
    }
    assert!(refused > 20 && named > 200, "{refused} refused, {named} still named");
}
