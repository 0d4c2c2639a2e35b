//! The steps at the entry of a function that has a meaning. The flags are dead there, and so are
//! the registers that hold no argument.

use iced_x86::Register::{R8, R9, R10, R11, RAX, RDI, RDX, RSI, RSP, SIL};
use iced_x86::{Code, MemoryOperand};

use super::code::{JB, JE, JMP};
use super::functions::Function;
use super::steps::{ALWAYS, Access, ENTRY_STAGE, OWN_STAGE};
use super::{SiteKind, Translator};
use crate::process::Loaded;
use crate::process::agent::routine_code;
use crate::semantics::libc::{Argument, Extent, Limit, Span};
use crate::semantics::roles::{Body, Entry, Role};

/// An address within this distance of the stack pointer is that of a local.
const LOCAL_BYTES: i32 = 16 << 10;

impl Translator {
    /// Emits what happens at `pc`, if a function with a meaning starts there.
    pub(super) fn emit_entries(&mut self, module: &Loaded, function: &Function, pc: u64) {
        let is_start = pc == function.range.start;
        let entries = match function.role {
            Role::Entry(entries) if is_start => entries,
            Role::Wait(result) if is_start => &[Entry::Wait(result)],
            _ if function.body == Body::Silent => {
                self.resolved.get(&pc).copied().unwrap_or_default()
            }
            _ => return,
        };
        for (stage, entry) in (ENTRY_STAGE..).zip(entries) {
            match *entry {
                Entry::Mute => self.code.mute(false),
                Entry::MuteButOneAtomic => self.code.mute(true),
                Entry::Join => self.emit_join(pc),
                Entry::Wait(result) => self.emit_wait(pc, result),
                Entry::LeaveScope => self.emit_notice(pc, SiteKind::LeaveScope, stage),
                Entry::Park => self.emit_notice(pc, SiteKind::Park, stage),
                Entry::Unseen(what) => self.emit_notice(pc, SiteKind::Unseen(what), stage),
                Entry::Copy => self.emit_copy(pc),
                Entry::Fill => self.emit_fill(pc),
                Entry::Touch(span) => self.emit_span(pc, stage, span),
                Entry::Environment { writes } => {
                    let Some(variable) = module.image.roles().environment else { continue };
                    let operand = MemoryOperand::with_displ(variable + module.bias, 8);
                    let access = Access { quiet: true, ..Access::new(kind(writes), operand, 8) };
                    self.emit_access(pc, stage, &access);
                }
            }
        }
    }

    /// Mutes a call, and logs what it waits for.
    pub(super) fn emit_muted_wait(&mut self, pc: u64, kind: SiteKind) {
        self.code.mute(false);
        self.emit_event(pc, kind, OWN_STAGE + 2, ALWAYS);
    }

    /// Mutes `pthread_join`, unless it is to store the thread's result where others could see it.
    fn emit_join(&mut self, pc: u64) {
        let code = &mut self.code;
        code.two(Code::Test_rm64_r64, RSI, RSI);
        let unwanted = code.far_skip(JE);
        code.two(Code::Mov_r64_rm64, RAX, RSI);
        code.two(Code::Sub_r64_rm64, RAX, RSP);
        code.two(Code::Cmp_rm64_imm32, RAX, LOCAL_BYTES);
        let local = code.far_skip(JB);
        let shared = code.far_skip(JMP);
        [unwanted, local].into_iter().for_each(|skip| code.land_far(skip));
        self.emit_muted_wait(pc, SiteKind::Join);
        self.code.land_far(shared);
    }

    /// Copies the last word apart from the rest, so that another thread can see or cause a torn
    /// copy. What is left is always a valid call.
    fn emit_copy(&mut self, pc: u64) {
        let code = &mut self.code;
        code.two(Code::Cmp_rm64_imm32, RDX, 16);
        let short = code.far_skip(JB);
        code.two(Code::Mov_r64_rm64, RAX, RSI);
        code.two(Code::Sub_r64_rm64, RAX, RDI);
        code.two(Code::Cmp_r64_rm64, RAX, RDX);
        let must_go_forward = code.far_skip(JB);
        for (distance, pointer) in [(R8, RDI), (R9, RSI)] {
            code.two(Code::Mov_r64_rm64, distance, pointer);
            code.two(Code::Sub_r64_rm64, distance, RSP);
        }
        code.two(Code::Or_r64_rm64, R8, R9);
        code.two(Code::Cmp_rm64_imm32, R8, LOCAL_BYTES);
        let local = code.far_skip(JB);

        let [from, to] = [RSI, RDI].map(|base| last_bytes(base, 8));
        self.emit_access(pc, ENTRY_STAGE, &Access::part(SiteKind::Read, from, 8));
        self.code.two(Code::Mov_r64_rm64, RAX, from);
        self.emit_access(pc, ENTRY_STAGE + 1, &Access::part(SiteKind::Write, to, 8));
        self.code.two(Code::Mov_rm64_r64, to, RAX);
        self.code.two(Code::Sub_rm64_imm32, RDX, 8);
        [short, must_go_forward, local].into_iter().for_each(|skip| self.code.land_far(skip));
        self.emit_access(pc, ENTRY_STAGE + 2, &Access::many(SiteKind::Read, RSI, 1, RDX));
        self.emit_access(pc, ENTRY_STAGE + 3, &Access::many(SiteKind::Write, RDI, 1, RDX));
    }

    /// Fills the last byte apart from the rest.
    fn emit_fill(&mut self, pc: u64) {
        self.code.two(Code::Cmp_rm64_imm32, RDX, 16);
        let short = self.code.far_skip(JB);
        let last = last_bytes(RDI, 1);
        self.emit_access(pc, ENTRY_STAGE, &Access::part(SiteKind::Write, last, 1));
        self.code.two(Code::Mov_rm8_r8, last, SIL);
        self.code.two(Code::Sub_rm64_imm32, RDX, 1);
        self.code.land_far(short);
        self.emit_access(pc, ENTRY_STAGE + 1, &Access::many(SiteKind::Write, RDI, 1, RDX));
    }

    fn emit_span(&mut self, pc: u64, stage: u8, span: Span) {
        let pointer = if span.pointer == Argument::First { RDI } else { RSI };
        let (kind, width) = (kind(span.writes), if span.is_wide { 4 } else { 1 });
        let scan = match span.extent {
            Extent::Count => {
                return self.emit_access(pc, stage, &Access::many(kind, pointer, width, RDX));
            }
            Extent::Word => {
                let operand = MemoryOperand::with_base(pointer);
                return self.emit_access(pc, stage, &Access::new(kind, operand, 8));
            }
            Extent::String => "string",
            Extent::Source => "source",
            Extent::Appended => "appended",
            Extent::Found => "found",
            Extent::FoundLast => "found_last",
            Extent::FoundInString => "found_in_string",
            Extent::Common => "common",
            Extent::CommonCaseless => "common_caseless",
            Extent::Among => "among",
            Extent::NotAmong => "not_among",
            Extent::Substring => "substring",
        };
        let start = self.code.here();
        self.code.two(Code::Mov_r64_rm64, R10, pointer);
        match span.limit {
            Limit::None => self.code.set(R11, u64::MAX),
            Limit::Second => self.code.two(Code::Mov_r64_rm64, R11, RSI),
            Limit::Third => self.code.two(Code::Mov_r64_rm64, R11, RDX),
        }
        self.code.raw(routine_code(&format!("scan_{scan}_{width}")));
        self.emit_access(pc, stage, &Access::many(kind, R10, width, RAX));
        // Another thread may change the string while this one is stopped.
        self.resume_last_site_at(start);
    }
}

fn kind(writes: bool) -> SiteKind {
    if writes { SiteKind::Write } else { SiteKind::Read }
}

/// The last bytes of the `rdx` at `base`.
fn last_bytes(base: iced_x86::Register, size: i64) -> MemoryOperand {
    MemoryOperand::with_base_index_scale_displ_size(base, RDX, 1, -size, 1)
}
