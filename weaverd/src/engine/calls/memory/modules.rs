//! What is done with the code that a subject maps: its allocator is replaced, its `rdrand`s are
//! caught, and its translations are thrown away when it changes.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use libc::{PROT_EXEC, PROT_READ, SYS_mprotect};
use object::{Object, ObjectSection, SectionKind};

use crate::engine::{Machine, Result};
use crate::process::Loaded;
use crate::semantics::allocator::{self, Found};
use crate::sys::abi::layout::{AGENT, PAGE};

/// Decoding from anywhere falls into step with the real instructions well within this many bytes.
const RUN_UP_BYTES: usize = 64;

impl Machine {
    /// Looks through the program and its loader, before they first run.
    pub(in crate::engine) fn survey_program(&mut self) -> Result<()> {
        self.state.world.mappings.is_surveyed = true;
        let loaded = self.state.loaded.clone();
        loaded.iter().try_for_each(|module| self.survey(module, loaded.len() == 1))
    }

    fn survey(&mut self, module: &Loaded, is_static: bool) -> Result<()> {
        match allocator::find(&module.image.elf(), is_static) {
            Found::Nothing => {}
            Found::Replaceable(allocator) if module.range().end <= AGENT => {
                self.process.replace_allocator(&allocator, module.bias)?
            }
            Found::Replaceable(_) | Found::Unknown => self.note_gap(
                "malloc was not found in the program, so uses of freed memory are not caught",
            ),
            Found::Custom => self.note_gap(
                "the program has a malloc of its own, so uses of freed memory are not caught",
            ),
        }
        if !self.state.translated && !module.image.is_runtime() {
            for page in pages_with_random_instructions(module) {
                self.process.require(SYS_mprotect, &[page, PAGE, PROT_READ as u64])?;
                self.state.world.mappings.random_pages.push(page);
            }
        }
        Ok(())
    }

    /// Has the subject run translated code from now on, which can be stopped at any step.
    pub(in crate::engine) fn start_translating(&mut self) -> Result<()> {
        self.state.translated = true;
        for page in std::mem::take(&mut self.state.world.mappings.random_pages) {
            self.process.syscall(SYS_mprotect, &[page, PAGE, (PROT_READ | PROT_EXEC) as u64])?;
        }
        Ok(())
    }

    /// Adds the ELF file, if it is one, whose code has just been mapped.
    pub(super) fn note_module(&mut self, descriptor: u64, address: u64, offset: u64) -> Result<()> {
        let path = std::fs::read_link(self.process.tracee().descriptor_path(descriptor))?;
        let Some(image) = self.image(&path) else { return Ok(()) };
        let Some(bias) = image.bias_of_code(address, offset) else { return Ok(()) };
        let module = Loaded { image, bias };
        if self.state.translated && self.translator.clashes_with(&module) {
            self.translator.flush(&mut self.process);
        }
        self.survey(&module, false)?;
        let others = self.state.loaded.iter().filter(|other| other.range() != module.range());
        self.set_loaded(others.cloned().chain([module.clone()]).collect());
        Ok(())
    }

    pub(super) fn forget_modules_in(&mut self, range: &Range<u64>) {
        self.state.world.mappings.random_pages.retain(|page| !range.contains(page));
        let is_gone = |module: &Loaded| range.contains(&module.range().start);
        if self.state.loaded.iter().any(is_gone) {
            self.set_loaded(self.state.loaded.iter().filter(|it| !is_gone(it)).cloned().collect());
        }
    }

    /// Notes that `range` has become writable, in case it holds the code of a file.
    pub(super) fn note_writable_code(&mut self, range: &Range<u64>) {
        let has_code = |module: &Loaded| {
            let overlap = range.start.max(module.range().start)..range.end.min(module.range().end);
            overlap.step_by(PAGE as usize).any(|page| module.has_code_at(page))
        };
        if self.state.loaded.iter().any(has_code) {
            self.process.note_patched_code();
            self.translator.flush(&mut self.process);
        }
    }

    /// Code may have been rewritten while it was not executable.
    pub(super) fn note_new_code(&mut self, protection: i32) {
        if protection & PROT_EXEC != 0 && self.translator.has_generated_code {
            self.translator.flush(&mut self.process);
        }
    }
}

/// The pages on which a module has `rdrand` or `rdseed`, which no switch makes fault.
fn pages_with_random_instructions(module: &Loaded) -> Vec<u64> {
    const OPCODE: [u8; 2] = [0x0f, 0xc7];
    let (elf, mut pages) = (module.image.elf(), Vec::new());
    for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
        let code = section.data().unwrap_or_default();
        let found = memchr::memmem::find_iter(code, &OPCODE).filter(|at| is_random(code, *at));
        pages.extend(found.map(|at| (module.bias + section.address() + at as u64) / PAGE * PAGE));
    }
    pages.dedup();
    pages
}

/// Whether the byte at `at` is part of such an instruction, rather than of an operand.
fn is_random(code: &[u8], at: usize) -> bool {
    let start = at.saturating_sub(RUN_UP_BYTES);
    (start..at.min(start + 2) + 1).any(|start| {
        let decoder = Decoder::with_ip(64, &code[start..], start as u64, DecoderOptions::NONE);
        let covering = decoder.into_iter().find(|instruction| instruction.next_ip() > at as u64);
        covering.is_some_and(|it| matches!(it.mnemonic(), Mnemonic::Rdrand | Mnemonic::Rdseed))
    })
}
