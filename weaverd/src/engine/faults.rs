//! Faults: the subject's own, and those that stand for an instruction that weaverd emulates.

use iced_x86::{Instruction, Mnemonic};

use super::machine::Machine;
use super::run::{Flow, Halt};
use super::{Error, Outcome};
use crate::process::SignalInfo;
use crate::schedule::ThreadId;
use crate::sys::abi::layout::{AGENT, AGENT_END, PAGE};
use crate::translate::Position;

/// The virtual time stamp counter runs at 3 GHz, and reading it takes this long.
const CYCLES_PER_NANO: u64 = 3;
const READ_NANOS: u64 = 100;

impl Machine {
    pub(super) fn fault(&mut self, id: ThreadId, mut info: SignalInfo) -> Flow {
        let (mut signal, real_pc) = (i32::from(info[0]), self.registers(id).rip);
        let address = u64::from_le_bytes(*info[16..].first_chunk().expect("it is 128 bytes long"));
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
        let page = address / PAGE * PAGE;
        if self.undecided.remove(&page) {
            return self
                .process
                .protect(page..page + PAGE, libc::PROT_READ | libc::PROT_WRITE)
                .map(|()| None);
        }
        if signal == libc::SIGSEGV && self.process.lift_guard(address, pc)? {
            self.translator.flush(&mut self.process);
            return Ok(None);
        }
        let instruction = instruction_at(self, pc);
        if signal == libc::SIGTRAP && origin.is_some() {
            self.place(id, instruction.next_ip(), Position::Instruction);
        } else if self.emulate(id, &instruction)? {
            self.place(id, instruction.next_ip(), Position::Instruction);
            return Ok(None);
        }
        if address == real_pc {
            info[16..24].copy_from_slice(&pc.to_le_bytes());
        }
        self.force_signal(id, signal, &info)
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
                    context.registers.rcx = 0;
                }
            }
            Mnemonic::Rdrand | Mnemonic::Rdseed => {
                const CARRY: u64 = 1;
                let (mut bytes, register) = ([0; 8], instruction.op0_register());
                self.draw_random(id, &mut bytes[..register.size()]);
                let registers = &mut self.context_mut(id).registers;
                *registers.general_mut()[register.full_register().number()] =
                    u64::from_le_bytes(bytes);
                registers.rflags |= CARRY;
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
