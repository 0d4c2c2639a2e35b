//! Recognises glibc's allocator in a static program that has no symbols.
//!
//! Most of its functions name themselves in their assertions, and unwind tables say where each
//! starts. Unless exactly one function fits each description, nothing is replaced.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};

use super::Allocator;
use crate::semantics::Elf;

/// The allocator is one object file, so its functions lie this close together.
const NEIGHBOURHOOD: u64 = 64 << 10;
/// The bit in a chunk's size that says it has a mapping of its own.
const IS_MMAPPED: u64 = 2;

/// A section's address and bytes.
type Section<'a> = (u64, &'a [u8]);

struct Program<'a> {
    text: Section<'a>,
    constants: Section<'a>,
    functions: Vec<Range<u64>>,
    /// Where each `lea` of a constant is, and that constant's address.
    references: Vec<(u64, u64)>,
}

pub fn find_in_glibc(elf: &Elf) -> Option<Allocator> {
    let program = Program::read(elf)?;
    let inner_free = program.function_that_says("free(): invalid pointer")?;
    let nearby =
        program.functions.iter().filter(|it| it.start.abs_diff(inner_free) < NEIGHBOURHOOD);
    let of_chunks = nearby.map(|function| (function.start, program.instructions(function)));
    let of_chunks: Vec<_> = of_chunks.filter(|(_, code)| reads_chunk_of_pointer(code)).collect();
    let frees = |(start, code): &&(u64, Vec<Instruction>)| {
        *start == inner_free || code.iter().any(|it| it.near_branch_target() == inner_free)
    };
    let is_leaf = |(_, code): &&(u64, Vec<Instruction>)| !code.iter().any(|it| it.is_call_near());
    let functions = vec![
        (program.function_that_says("__libc_malloc")?, "malloc"),
        (program.function_that_says("__libc_calloc")?, "calloc"),
        (program.function_that_says("__libc_realloc")?, "realloc"),
        (program.function_that_says("_mid_memalign")?, "memalign"),
        (only(of_chunks.iter().filter(frees).map(|(start, _)| *start))?, "free"),
        (only(of_chunks.iter().filter(is_leaf).map(|(start, _)| *start))?, "malloc_usable_size"),
    ];
    Some(Allocator { functions, errno_location: None })
}

/// The one address that all of `addresses` are.
fn only(mut addresses: impl Iterator<Item = u64>) -> Option<u64> {
    let first = addresses.next()?;
    addresses.all(|other| other == first).then_some(first)
}

/// Whether a function starts by testing its argument for null, and then looks at the size before it.
fn reads_chunk_of_pointer(code: &[Instruction]) -> bool {
    let first = code.iter().find(|it| it.mnemonic() != Mnemonic::Endbr64);
    let tests_null = first
        .is_some_and(|it| it.mnemonic() == Mnemonic::Test && it.op0_register() == Register::RDI);
    let reads_size = |it: &Instruction| {
        it.memory_base() == Register::RDI && it.memory_displacement64() as i64 == -8
    };
    let tests_flag = |it: &Instruction| {
        matches!(it.mnemonic(), Mnemonic::Test | Mnemonic::And)
            && it.op1_kind() != OpKind::Register
            && it.try_immediate(1).is_ok_and(|bits| bits == IS_MMAPPED)
    };
    tests_null && code.iter().any(reads_size) && code.iter().any(tests_flag)
}

impl<'a> Program<'a> {
    fn read(elf: &Elf<'a>) -> Option<Program<'a>> {
        let section = |name| {
            let section = elf.section_by_name(name)?;
            Some((section.address(), section.data().ok()?))
        };
        let (text, constants, frames) =
            (section(".text")?, section(".rodata")?, section(".eh_frame")?);
        let bases = BaseAddresses::default().set_eh_frame(frames.0);
        let frames = EhFrame::new(frames.1, LittleEndian);
        let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
        while let Some(entry) = entries.next().ok()? {
            if let CieOrFde::Fde(partial) = entry {
                let function = partial.parse(EhFrame::cie_from_offset).ok()?;
                functions.push(function.initial_address()..function.end_address());
            }
        }
        const LEA: u8 = 0x8d;
        let reference = |at: usize| {
            let [_, operands, displacement @ ..] = *text.1[at..].first_chunk::<6>()?;
            let (here, is_relative) = (text.0 + at as u64, operands & 0xc7 == 5);
            let target = (here + 6).wrapping_add_signed(i32::from_le_bytes(displacement).into());
            is_relative.then_some((here, target))
        };
        let references = memchr::memchr_iter(LEA, text.1).filter_map(reference).collect();
        Some(Program { text, constants, functions, references })
    }

    /// The start of the one function that refers to this string.
    fn function_that_says(&self, text: &str) -> Option<u64> {
        let (base, bytes) = self.constants;
        let text = format!("{text}\0");
        let copies: Vec<u64> =
            memchr::memmem::find_iter(bytes, &text).map(|at| base + at as u64).collect();
        let places = self.references.iter().filter(|(_, target)| copies.contains(target));
        let around = |(at, _): &(u64, u64)| self.functions.iter().find(|it| it.contains(at));
        only(places.filter_map(around).map(|function| function.start))
    }

    fn instructions(&self, function: &Range<u64>) -> Vec<Instruction> {
        let offset = |address: u64| address.wrapping_sub(self.text.0) as usize;
        let bytes = self.text.1.get(offset(function.start)..offset(function.end));
        let bytes = bytes.unwrap_or_default();
        Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE).into_iter().collect()
    }
}
