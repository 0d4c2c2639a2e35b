//! Faults: the subject's own, and those that stand for an instruction that weaverd emulates.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess};

use super::machine::Machine;
use super::run::{Flow, Halt};
use super::{Error, Outcome};
use crate::process::{SignalInfo, fault_address};
use crate::schedule::ThreadId;
use crate::sys::abi::layout::{AGENT, AGENT_END, HEAP, HEAP_END, PAGE};
use crate::translate::Position;

/// The virtual time stamp counter runs at 3 GHz, and reading it takes this long.
const CYCLES_PER_NANO: u64 = 3;
const READ_NANOS: u64 = 100;
/// The `si_code`s of a page fault.
const UNMAPPED: u8 = 1;
const FORBIDDEN: u8 = 2;
/// Code this far from an instruction may be translated, and so guarded, along with it.
const TRANSLATED_TOGETHER: u64 = 16 * PAGE;

impl Machine {
    pub(super) fn fault(&mut self, id: ThreadId, mut info: SignalInfo) -> Flow {
        let (mut signal, real_pc) = (i32::from(info[0]), self.registers(id).rip);
        let address = fault_address(&info);
        let is_access = signal == libc::SIGSEGV;
        if is_access && self.is_random_page(address) {
            self.place(id, real_pc, Position::Instruction);
            return self.start_translating().map(|()| None);
        }
        if (AGENT..AGENT_END).contains(&real_pc) {
            // The allocator traps where glibc's would abort.
            signal = if signal == libc::SIGILL { libc::SIGABRT } else { signal };
            return Ok(Some(Halt::Ended(Outcome::Signal { signal, thread: id })));
        }
        let origin = self.translator.origin(real_pc - u64::from(signal == libc::SIGTRAP));
        let pc = origin.unwrap_or(real_pc);
        self.place(id, pc, Position::Instruction);
        if pc == super::signals::CALL_RETURN {
            return self.return_from_handler(id).map(|()| None);
        }
        if is_access && self.process.grow_main_stack(address)? {
            return Ok(None);
        }
        let page = address / PAGE * PAGE;
        if self.undecided.remove(&page) {
            return self
                .process
                .protect(page..page + PAGE, libc::PROT_READ | libc::PROT_WRITE)
                .map(|()| None);
        }
        let instruction = instruction_at(self, pc);
        if is_access && self.process.is_guarded(address) {
            return self.write_to_code(id, &instruction, address).map(|()| None);
        }
        if is_access && (HEAP..HEAP_END).contains(&address) && self.process.is_sealed(address) {
            return Ok(Some(Halt::Ended(Outcome::UseAfterFree { thread: id, address })));
        }
        if signal == libc::SIGTRAP && origin.is_some() {
            self.place(id, instruction.next_ip(), Position::Instruction);
        } else if self.emulate(id, &instruction)? {
            self.place(id, instruction.next_ip(), Position::Instruction);
            return Ok(None);
        }
        if address == real_pc {
            info[16..24].copy_from_slice(&pc.to_le_bytes());
        }
        let is_page_fault = is_access && matches!(info[8], UNMAPPED | FORBIDDEN);
        // To the kernel, a hole in the reserve is a mapping that allows nothing.
        if is_page_fault && self.first_hole(&(address..address.saturating_add(1))).is_some() {
            info[8] = UNMAPPED;
        }
        let flow = self.force_signal(id, signal, &info)?;
        if is_page_fault && flow.is_none() {
            let is_present = info[8] == FORBIDDEN && self.process.protection(address) != 0;
            let (fetches, user) = (address == real_pc, true);
            let writes = !fetches && (is_present || writes_memory(&instruction));
            let bits = [is_present, writes, user, false, fetches];
            let code = bits.iter().rev().fold(0, |code, bit| code << 1 | u64::from(*bit));
            self.describe_page_fault(id, code, address)?;
        }
        Ok(flow)
    }

    fn is_random_page(&self, address: u64) -> bool {
        self.state.world.mappings.random_pages.contains(&(address / PAGE * PAGE))
    }

    /// Lets an instruction write to a page that code has been translated from.
    fn write_to_code(
        &mut self,
        id: ThreadId,
        instruction: &Instruction,
        address: u64,
    ) -> super::Result<()> {
        self.process.lift_guard(address)?;
        if instruction.ip().abs_diff(address) < TRANSLATED_TOGETHER {
            let is_done = self.process.step_over_write(id.index(), instruction)?;
            let next = if is_done { instruction.next_ip() } else { instruction.ip() };
            self.place(id, next, Position::Instruction);
            if !is_done {
                self.process.give_up_guard(address)?;
                self.note_gap(
                    "the program keeps writing beside its own code, which may change unseen",
                );
            }
        }
        self.translator.flush(&mut self.process);
        Ok(())
    }

    fn emulate(&mut self, id: ThreadId, instruction: &Instruction) -> super::Result<bool> {
        match instruction.mnemonic() {
            mnemonic @ (Mnemonic::Rdtsc | Mnemonic::Rdtscp) => {
                let (control, context) = self.process.shared.control_and_context(id.index());
                control.clock += READ_NANOS;
                control.clock_reads += 1;
                let cycles = (1 << 40) + control.clock * CYCLES_PER_NANO;
                (context.registers.rax, context.registers.rdx) =
                    (cycles & 0xffff_ffff, cycles >> 32);
                if mnemonic == Mnemonic::Rdtscp {
                    context.registers.rcx = context.attributes.cpu().into();
                }
            }
            Mnemonic::Rdrand | Mnemonic::Rdseed => {
                const CARRY: u64 = 1;
                const ARITHMETIC_FLAGS: u64 = 0x8d5;
                let (mut bytes, register) = ([0; 8], instruction.op0_register());
                self.draw_random(id, &mut bytes[..register.size()]);
                let registers = &mut self.context_mut(id).registers;
                let mut general = registers.general_mut();
                let value = &mut general[register.full_register().number()];
                **value = u64::from_le_bytes(bytes)
                    | if register.size() == 2 { **value & !0xffff } else { 0 };
                registers.rflags = registers.rflags & !ARITHMETIC_FLAGS | CARRY;
            }
            mnemonic @ (Mnemonic::Int | Mnemonic::Sysenter | Mnemonic::Xbegin) => {
                return Err(
                    self.unsupported(id, format!("the instruction {mnemonic:?}").to_lowercase())
                );
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The error for something that a thread is doing and that cannot be controlled.
    pub(super) fn unsupported(&self, id: ThreadId, what: String) -> Error {
        Error::Unsupported { what, place: self.source_line(id) }
    }

    /// The nearest line of the subject's own code on a thread's stack.
    pub(super) fn source_line(&self, id: ThreadId) -> String {
        self.target_of(id).describe_place(&self.registers(id))
    }
}

pub(super) fn instruction_at(machine: &Machine, pc: u64) -> Instruction {
    let mut bytes = [0; 15];
    machine.process.read_some(pc, &mut bytes);
    iced_x86::Decoder::with_ip(64, &bytes, pc, iced_x86::DecoderOptions::NONE).decode()
}

fn writes_memory(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let mut accesses = factory.info(instruction).used_memory().iter().map(|used| used.access());
    accesses.any(|access| !matches!(access, OpAccess::Read | OpAccess::CondRead))
}
