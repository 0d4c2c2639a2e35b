//! The translation of one instruction: its steps, and then its effect.

use iced_x86::{Code, FlowControl, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::code::{CALL, JMP, JMP_SHORT};
use super::functions::Function;
use super::steps::{ALWAYS, Access, OWN_STAGE, PROBE_STAGE, operand_of};
use super::{SiteKind, Translator};
use crate::process::agent::routine;
use crate::process::{Loaded, Process};
use crate::semantics::roles::{Body, Library, Role};
use crate::sys::abi::flag;
use crate::sys::abi::layout::{AGENT, AGENT_END, FREE_LISTS};

impl Translator {
    /// Translates `instruction`, and says whether control can fall through it.
    pub(super) fn translate(
        &mut self,
        process: &mut Process,
        module: Option<&Loaded>,
        function: &Function,
        instruction: &Instruction,
        bytes: &[u8],
    ) -> bool {
        let pc = instruction.ip();
        let flow = instruction.flow_control();
        let target = instruction.near_branch_target();
        let loops = match flow {
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => target <= pc,
            _ => flow == FlowControl::IndirectBranch,
        };
        let mut burns_fuel = loops && matches!(function.body, Body::Program | Body::Libc);
        if self.probes.contains(&pc) {
            // A tick starts the instruction again, and the probe must not be hit twice.
            if std::mem::take(&mut burns_fuel) {
                self.emit_fuel(pc);
            }
            let flags = ALWAYS | flag::PROBE | flag::UNMUTABLE;
            self.emit_event(pc, SiteKind::Probe, PROBE_STAGE, flags);
        }
        if module.is_some_and(|m| m.image.executors().hooks.contains_key(&(pc - m.bias))) {
            self.emit_hook(pc, SiteKind::Hook);
        }
        if let Some(module) = module {
            self.emit_entries(module, function, pc);
        }
        if burns_fuel {
            self.emit_fuel(pc);
        }
        if Translator::is_repeated(instruction)
            && matches!(function.body, Body::Program | Body::Libc)
        {
            self.emit_repeated(instruction, bytes, function.body == Body::Libc);
            return true;
        }
        let reads_table = self.reads_jump_table(process, module, instruction);
        self.emit_ordering(module, instruction, reads_table);
        if !reads_table && self.emit_atomic(module, instruction, bytes) {
            return true;
        }
        if !reads_table {
            self.emit_accesses(module, function, instruction);
        }

        match (flow, instruction.mnemonic()) {
            (_, Mnemonic::Syscall) => self.emit_syscall(instruction),
            (_, Mnemonic::Pause) => self.emit_event(pc, SiteKind::Pause, OWN_STAGE, ALWAYS),
            _ if !can_be_followed(instruction) => {
                self.code.has_failed = true;
                return false;
            }
            // The fault handler emulates or refuses these.
            (
                _,
                Mnemonic::Rdtsc
                | Mnemonic::Rdtscp
                | Mnemonic::Rdrand
                | Mnemonic::Rdseed
                | Mnemonic::Int
                | Mnemonic::Sysenter
                | Mnemonic::Xbegin,
            ) => {
                self.code.trap();
                return false;
            }
            (FlowControl::UnconditionalBranch, _) => {
                if (AGENT..AGENT_END).contains(&target) {
                    self.emit_allocator_call(pc, target);
                } else {
                    self.jump(JMP, target);
                }
                return false;
            }
            (FlowControl::ConditionalBranch, _) => self.emit_conditional(instruction, bytes),
            (FlowControl::Call | FlowControl::IndirectCall, _) => {
                self.emit_call(process, module, function, instruction);
            }
            (FlowControl::IndirectBranch, _) => {
                if let Some(target) = self.bound_target(process, module, instruction) {
                    self.jump(JMP, target);
                    return false;
                }
                self.load_target(instruction);
                self.code.jump_to_target();
                return false;
            }
            (FlowControl::Return, _) => {
                let arguments = if instruction.code() == Code::Retnq_imm16 {
                    instruction.immediate16()
                } else {
                    0
                };
                self.code.ret(arguments);
                return false;
            }
            (FlowControl::Interrupt | FlowControl::Exception, _) | (_, Mnemonic::Hlt) => {
                self.code.raw(bytes);
                return false;
            }
            (_, Mnemonic::Nop | Mnemonic::Endbr64) => {}
            _ if instruction.is_ip_rel_memory_operand() => self.emit_relocated(instruction),
            _ => self.code.raw(bytes),
        }
        true
    }

    fn emit_syscall(&mut self, instruction: &Instruction) {
        let site = self.new_site(instruction.ip(), SiteKind::Syscall, OWN_STAGE);
        self.code.spill_rcx();
        self.code.classify_syscall();
        self.code.call_step(site, true);
        self.code.call(self.code.routines.syscall, site);
        self.emit_return(instruction.next_ip());
    }

    fn emit_fuel(&mut self, pc: u64) {
        let site = self.new_site(pc, SiteKind::Fuel, PROBE_STAGE);
        self.code.burn_fuel(site);
    }

    /// The step on which a system call or a tick returns to `pc`.
    pub(super) fn emit_return(&mut self, pc: u64) -> u64 {
        let start = self.code.here();
        self.returns.insert(pc, start);
        let site = self.new_site(pc, SiteKind::Resume, PROBE_STAGE);
        self.code.spill_rcx();
        self.code.call_step(site, false);
        self.code.restore_rcx();
        start
    }

    /// The agent's allocator runs untranslated, so its work is indivisible.
    fn emit_allocator_call(&mut self, pc: u64, function: u64) {
        let call = |code: &mut super::code::Assembler, function| {
            code.raw(&[0x57]); // push rdi, which aligns the stack
            code.branch(CALL, function);
            code.raw(&[0x5f]); // pop rdi
        };
        if function != routine("free") {
            self.code.count_allocation_steps();
            let lists = MemoryOperand::with_displ(FREE_LISTS, 8);
            let write = Access::new(SiteKind::Write, lists, 1);
            let write = Access { count: Some(Register::RAX), quiet: true, ..write };
            self.emit_access(pc, OWN_STAGE - 1, &write);
        }
        if function == routine("free") || function == routine("realloc") {
            let start = self.code.here();
            call(&mut self.code, routine("freed_size"));
            let block = Access::many(SiteKind::Free, Register::RDI, 1, Register::RAX);
            self.emit_access(pc, OWN_STAGE, &block);
            self.resume_last_site_at(start);
        }
        call(&mut self.code, function);
        self.code.ret(0);
    }

    fn emit_conditional(&mut self, instruction: &Instruction, bytes: &[u8]) {
        let target = instruction.near_branch_target();
        if instruction.is_jcc_short_or_near() {
            let opcode = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }];
            return self.jump(&[0x0f, 0x80 | opcode & 0x0f], target);
        }
        // `loop` and `jrcxz` have only short forms.
        self.code.raw(&bytes[..bytes.len() - 1]);
        self.code.raw(&[2, JMP_SHORT, 5]);
        self.jump(JMP, target);
    }

    fn emit_call(
        &mut self,
        process: &mut Process,
        module: Option<&Loaded>,
        function: &Function,
        instruction: &Instruction,
    ) {
        let (pc, after) = (instruction.ip(), instruction.next_ip());
        let direct = instruction.is_call_near().then(|| instruction.near_branch_target());
        let callee = direct.or_else(|| self.bound_target(process, module, instruction));
        self.code.note_call(after);
        if let Some(callee) = callee {
            self.emit_atomic_caller(module, pc, callee);
        }
        if callee.is_none() {
            self.load_target(instruction);
        }
        let libc = module.filter(|it| callee.is_none() && it.image.library == Library::Glibc);
        if let Some(libc) = libc {
            self.code.begin_callback(libc.range());
        }
        self.code.push(after);
        if let (Role::Scope, Some(callee)) = (function.role, callee) {
            match self.function_at(module.filter(|it| it.has_code_at(callee)), callee).role {
                Role::ScopeCount => self.emit_muted_wait(pc, SiteKind::Await),
                Role::ScopeSleep => self.code.mute(false),
                _ => {}
            }
        }
        match callee {
            Some(callee) => self.jump(JMP, callee),
            None => {
                self.code.jump_to_target();
                self.expect_callee(process, module, instruction);
            }
        }
        self.emit_return_landing(process, after);
        if libc.is_some() {
            self.code.end_callback();
        }
    }

    /// Prepares for the callee of `mov rax, [slot]; call rax`, as unoptimised code calls other
    /// crates. The call stays indirect, since a branch may reach it with another `rax`.
    fn expect_callee(
        &mut self,
        process: &mut Process,
        module: Option<&Loaded>,
        call: &Instruction,
    ) {
        let load = self.lookahead.load_of_callee(call);
        let callee = load.and_then(|load| self.bound_target(process, module, &load));
        if let Some(callee) = callee.filter(|callee| self.lookahead.expect(*callee)) {
            self.emit_landing(process, callee);
            self.code.restore_rcx();
            self.jump(JMP, callee);
        }
    }

    /// The target of a branch through a slot that relocation has fixed for good.
    fn bound_target(
        &mut self,
        process: &Process,
        module: Option<&Loaded>,
        instruction: &Instruction,
    ) -> Option<u64> {
        let slot =
            instruction.is_ip_rel_memory_operand().then(|| instruction.ip_rel_memory_address())?;
        // A library's slots are not final while it is being loaded, but then it does not run.
        module.filter(|module| module.is_constant(slot))?;
        self.bytes_at(process, slot)
            .first_chunk()
            .copied()
            .map(u64::from_le_bytes)
            .filter(|target| *target != 0)
    }

    /// Spills `rcx`, and puts an indirect branch's target there and in the control block.
    fn load_target(&mut self, instruction: &Instruction) {
        self.code.spill_rcx();
        if instruction.op0_kind() == OpKind::Register {
            self.code.copy_to_rcx(instruction.op0_register());
        } else {
            self.code.load_to_rcx(operand_of(instruction));
        }
        self.code.set_target();
    }

    /// An instruction that addresses memory relative to its own place.
    fn emit_relocated(&mut self, instruction: &Instruction) {
        if self.code.try_encode(instruction) {
            return;
        }
        let used = self.info.info(instruction).used_registers();
        let is_free = |register: &Register| {
            used.iter().all(|used| used.register().full_register() != *register)
        };
        let base = [Register::RSI, Register::RDI, Register::RBX]
            .into_iter()
            .find(is_free)
            .unwrap_or(Register::RBP);
        let mut moved = *instruction;
        moved.set_memory_base(base);
        moved.set_memory_displacement64(0);
        moved.set_memory_displ_size(1);
        self.code.borrowing(base, |code| {
            code.set(base, instruction.ip_rel_memory_address());
            code.encode(&moved);
        });
    }
}

/// Whether the translator knows an instruction and where it leads. One that the decoder does not
/// know may be valid on a newer CPU, so its fault must not be taken for the program's.
fn can_be_followed(instruction: &Instruction) -> bool {
    let is_far = instruction.is_jmp_far_indirect() || instruction.is_call_far_indirect();
    let is_other_return = instruction.flow_control() == FlowControl::Return
        && instruction.mnemonic() != Mnemonic::Ret;
    !instruction.is_invalid() && !is_far && !is_other_return
}
