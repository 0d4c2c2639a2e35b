//! The translation of one instruction: its steps, and then its effect.

use iced_x86::{Code, FlowControl, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::code::{CALL, JMP, JMP_SHORT};
use super::steps::{ALWAYS, Access, OWN_STAGE, PROBE_STAGE};
use super::{SiteKind, Translator};
use crate::process::agent::routine;
use crate::process::{Loaded, Process};
use crate::semantics::roles::Body;
use crate::sys::abi::flag;
use crate::sys::abi::layout::{AGENT, AGENT_END};

impl Translator {
    /// Translates `instruction`, and says whether control can fall through it.
    pub(super) fn translate(
        &mut self,
        process: &mut Process,
        module: Option<&Loaded>,
        instruction: &Instruction,
        bytes: &[u8],
    ) -> bool {
        let pc = instruction.ip();
        let roles = module.map(|module| (module.image.roles(), pc.wrapping_sub(module.bias)));
        let body = roles.map_or(Body::Loud, |(roles, address)| roles.body(address));
        let flow = instruction.flow_control();
        let target = instruction.near_branch_target();
        let loops = match flow {
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => target <= pc,
            _ => flow == FlowControl::IndirectBranch,
        };
        let mut burns_fuel = loops && matches!(body, Body::Loud | Body::Scope);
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
        let entry = roles.and_then(|(roles, address)| roles.entries.get(&address));
        if let Some(entry) = entry.or_else(|| self.resolved.get(&pc)) {
            self.emit_entry(pc, *entry);
        }
        if burns_fuel {
            self.emit_fuel(pc);
        }
        let reads_table = self.reads_jump_table(process, module, instruction);
        self.emit_ordering(module, instruction, reads_table);
        if !reads_table && self.emit_atomic(module, instruction, bytes) {
            return true;
        }
        if body != Body::Silent && !reads_table {
            self.emit_accesses(module, instruction, body == Body::Quiet);
        }

        match (flow, instruction.mnemonic()) {
            (_, Mnemonic::Syscall) => self.emit_syscall(instruction),
            (_, Mnemonic::Pause) => self.emit_event(pc, SiteKind::Pause, OWN_STAGE, ALWAYS),
            // The fault handler emulates or refuses these.
            (
                _,
                Mnemonic::Rdtsc
                | Mnemonic::Rdtscp
                | Mnemonic::Rdrand
                | Mnemonic::Rdseed
                | Mnemonic::Int
                | Mnemonic::Sysenter
                | Mnemonic::Xbegin
                | Mnemonic::INVALID,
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
                self.emit_call(process, module, instruction, body);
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

    /// The agent's allocator runs untranslated, so it is one indivisible step at most.
    fn emit_allocator_call(&mut self, pc: u64, function: u64) {
        let call = |code: &mut super::code::Assembler, function| {
            code.raw(&[0x57]); // push rdi, which aligns the stack
            code.branch(CALL, function);
            code.raw(&[0x5f]); // pop rdi
        };
        if function == routine("free") || function == routine("realloc") {
            let start = self.code.here() as u32;
            call(&mut self.code, routine("freed_size"));
            self.emit_access(
                pc,
                OWN_STAGE,
                &Access::at(Register::RDI, SiteKind::Free, Some(Register::RAX)),
                false,
            );
            self.sites.last_mut().expect("just added").code = start;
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
        instruction: &Instruction,
        body: Body,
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
        self.code.push(after);
        if let (Body::Scope, Some(module), Some(callee)) = (body, module, callee) {
            let (roles, callee) = (module.image.roles(), callee.wrapping_sub(module.bias));
            if roles.loads.contains(&callee) {
                self.emit_muted_wait(pc, SiteKind::Await);
            } else if roles.parks.contains(&callee) {
                self.code.mute();
            }
        }
        match callee {
            Some(callee) => self.jump(JMP, callee),
            None => self.code.jump_to_target(),
        }
        self.emit_return_landing(process, after);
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
            let base = Some(instruction.memory_base()).filter(|base| *base != Register::RIP);
            let (index, scale) = (instruction.memory_index(), instruction.memory_index_scale());
            let displacement = instruction.memory_displacement64() as i64;
            let segment = instruction.segment_prefix();
            self.code.load_to_rcx(MemoryOperand::new(
                base.unwrap_or_default(),
                index,
                scale,
                displacement,
                8,
                false,
                segment,
            ));
        }
        self.code.set_target();
    }

    /// An instruction that addresses memory relative to its own place.
    fn emit_relocated(&mut self, instruction: &Instruction) {
        if self.code.instruction(instruction) {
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
            code.instruction(&moved);
        });
    }
}
