//! Recognises the locks, reference counts and channels of std and libc, from the calls that led to
//! a step and from the code that follows it. What is not recognised is searched step by step.

use std::hash::BuildHasher;
use std::rc::Rc;

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::inspection::inspect;
use super::liveness::{decode, is_unused};
use crate::address::Registers;
use crate::analysis::{Knowledge, Role, Sharing};
use crate::debuginfo::Operand;
use crate::engine::{Execution, Machine, Result, Subject};
use crate::schedule::{Step, StepKind};
use crate::semantics::names::{demangled, without_generics};

/// A program with more contexts than this is too large for a proof to pay for looking at them.
const MOST_CONTEXTS: usize = 4_000;
/// How far a branch is followed to the call that it leads to.
const NEARBY: usize = 12;

const MUTEX: &str = "std::sys::sync::mutex::futex::Mutex::";
const RWLOCK: &str = "std::sys::sync::rwlock::futex::RwLock::";
const CHANNEL: &str = "std::sync::mpmc::";
const INDIVISIBLE: [&str; 2] =
    ["std::sync::barrier::Barrier::wait", "std::sys::sync::once::futex::Once::call"];
const DROP_GLUE: &str = "core::ptr::drop_";
const DROP: &str = " as core::ops::drop::Drop::drop";

/// The names of the functions that have been on a stack.
#[derive(Default)]
pub(super) struct Recogniser {
    names: FxHashMap<u64, Rc<str>>,
}

impl Recogniser {
    /// Adds the roles that `sharing` needs to `knowledge`.
    pub fn learn(
        &mut self,
        subject: &mut Subject,
        execution: &Execution,
        sharing: &Sharing,
        knowledge: &mut Knowledge,
    ) -> Result<()> {
        while knowledge.roles.len() < MOST_CONTEXTS {
            let (mut stops, steps) = (knowledge.unrecognised(sharing), &execution.trace.steps);
            if stops.is_empty() {
                break;
            }
            stops.truncate(MOST_CONTEXTS);
            let contexts = stops.iter().map(|stop| steps[*stop as usize].context());
            knowledge.roles.extend(contexts.map(|context| (context, Role::Plain)));
            inspect(subject, execution, &stops, &mut |machine, stop| {
                let step = &steps[stop as usize];
                knowledge.roles.insert(step.context(), self.role(machine, step));
            })?;
        }
        Ok(())
    }

    /// The function at `pc`: a Rust path with no generics, or a function of libc. Otherwise empty.
    fn name(&mut self, machine: &Machine, pc: u64) -> Rc<str> {
        let find = || {
            let module = machine.state.loaded.iter().find(|module| module.has_code_at(pc))?;
            let mangled = if module.image.is_runtime() {
                let (file, address) = machine.target().locate(pc)?;
                file.symbol_at(address)?.mangled
            } else {
                module.image.symbol(pc - module.bias)?.1
            };
            if mangled.starts_with("_ZN") || mangled.starts_with("_R") {
                return Some(without_generics(&demangled(mangled)));
            }
            let is_libc = module.image.is_runtime() || machine.modules().len() == 1;
            is_libc.then(|| mangled.trim_start_matches('_').to_owned())
        };
        self.names.entry(pc).or_insert_with(|| find().unwrap_or_default().into()).clone()
    }

    fn role(&mut self, machine: &Machine, step: &Step) -> Role {
        let registers = machine.registers(step.thread);
        if registers.rip != step.pc {
            return Role::Plain;
        }
        let frames: Vec<_> = machine.target().unwind(&registers).collect();
        let names: Vec<_> = frames.iter().map(|frame| self.name(machine, frame.site())).collect();
        if let Some(outermost) = indivisible_frame(&names) {
            let callers: Vec<u64> = frames[outermost + 1..].iter().map(|frame| frame.pc).collect();
            return Role::Operation(FxBuildHasher.hash_one(callers));
        }
        let own = names.iter().position(|name| !name.starts_with("core::sync::atomic::"));
        let (function, caller) = match &names[own.unwrap_or(0)..] {
            [function, caller, ..] => (&**function, &**caller),
            _ => ("", ""),
        };
        if let Some(role) = slow_path(function) {
            return if role == Role::Lock { Role::LockWait } else { Role::RwLockWait };
        }
        let instruction = decode(machine, step.pc).filter(|_| step.kind == StepKind::Atomic);
        let Some(instruction) = instruction else { return Role::Plain };
        match instruction.mnemonic() {
            Mnemonic::Cmpxchg => blocking_attempt(function).unwrap_or_else(|| {
                let failure = branch(machine, &instruction, ConditionCode::ne);
                let callee = failure.and_then(|pc| self.first_call(machine, pc, &registers));
                match callee.and_then(|name| slow_path(&name)) {
                    Some(Role::Lock) if is_reentrant(function) => Role::ReentrantLock,
                    role => role.unwrap_or_default(),
                }
            }),
            Mnemonic::Xchg if caller == "pthread_mutex_lock" => Role::LockWait,
            // As it wakes, `pthread_cond_wait` takes its mutex again in a function with no name.
            Mnemonic::Xchg if function.is_empty() && is_relocking(&instruction, &registers) => {
                match names.iter().position(|name| name.starts_with("pthread_cond_wait")) {
                    Some(1) => Role::Lock,
                    Some(2) if names[1].is_empty() => Role::LockWait,
                    _ => Role::Plain,
                }
            }
            _ if step.adds => {
                let returns: Vec<u64> = frames[1..].iter().map(|frame| frame.pc).collect();
                let is_unused = || is_unused(machine, &instruction, &returns);
                self.counting(machine, function, &instruction, &registers)
                    .unwrap_or_else(|| if is_unused() { Role::Addition } else { Role::Plain })
            }
            _ => Role::Plain,
        }
    }

    /// The role of an atomic addition, if it is to the count of an `Arc`.
    fn counting(
        &mut self,
        machine: &Machine,
        function: &str,
        instruction: &Instruction,
        registers: &Registers,
    ) -> Option<Role> {
        let method = ["alloc::sync::Arc", "alloc::sync::Weak"]
            .iter()
            .find_map(|of| function.strip_prefix(of));
        match (method, instruction.mnemonic()) {
            (Some(" as core::clone::Clone::clone"), _) => Some(Role::AddReference),
            (Some(DROP), _) => Some(Role::DropReference),
            // Inlined, a clone traps if the count has overflowed.
            (_, Mnemonic::Inc) => {
                let overflow = decode(machine, branch(machine, instruction, ConditionCode::le)?)?;
                (overflow.mnemonic() == Mnemonic::Ud2).then_some(Role::AddReference)
            }
            (_, Mnemonic::Dec) => {
                let last = branch(machine, instruction, ConditionCode::e)?;
                let callee = self.first_call(machine, last, registers)?;
                (&*callee == "alloc::sync::Arc::drop_slow").then_some(Role::DropReference)
            }
            _ => None,
        }
    }

    /// The function that the code at `pc` calls before it decides or shares anything.
    fn first_call(
        &mut self,
        machine: &Machine,
        mut pc: u64,
        registers: &Registers,
    ) -> Option<Rc<str>> {
        for _ in 0..NEARBY {
            let instruction = decode(machine, pc)?;
            let callee = match instruction.flow_control() {
                FlowControl::Next if is_private_move(&instruction) => {
                    pc = instruction.next_ip();
                    continue;
                }
                FlowControl::Call | FlowControl::UnconditionalBranch => {
                    instruction.near_branch_target()
                }
                FlowControl::IndirectCall | FlowControl::IndirectBranch => {
                    let at_call = Registers { rip: pc, ..*registers };
                    Operand { instruction, index: 0 }.read(machine.target(), &at_call)?
                }
                _ => return None,
            };
            let name = self.name(machine, callee);
            if instruction.flow_control() != FlowControl::UnconditionalBranch
                || name != self.name(machine, pc)
            {
                return Some(name);
            }
            pc = callee;
        }
        None
    }
}

/// The outermost frame of the indivisible operation that a stack is in, if it is in one.
fn indivisible_frame(names: &[Rc<str>]) -> Option<usize> {
    // A `Once` calls the program through a pointer, so none of that is in its own frame.
    let own = names.iter().position(|name| {
        !name.starts_with("core::sync::atomic::")
            && &**name != "syscall"
            && slow_path(name).is_none()
    });
    own.filter(|own| INDIVISIBLE.contains(&&*names[*own])).or_else(|| channel_frame(names))
}

/// The outermost frame of the channel operation that a stack is in, if it is in one.
fn channel_frame(names: &[Rc<str>]) -> Option<usize> {
    let outermost = names.iter().rposition(|name| name.starts_with(CHANNEL))?;
    let inner = &names[..=outermost];
    let first_with = |parts: &[&str]| {
        let has = |name: &Rc<str>| parts.iter().any(|part| name.contains(part));
        inner.iter().position(|name| name.starts_with(CHANNEL) && has(name))
    };
    if first_with(&[
        "Sender as core::ops",
        "Receiver as core::ops",
        "::Channel as ",
        "::release",
        "::disconnect",
        "::discard",
    ])
    .is_none()
    {
        return Some(outermost);
    }
    // A channel that closes drops its messages, which runs the program's own code. That shows in
    // the frames only if they are not inlined, as the call of `release` from a drop then is.
    let is_unoptimised = first_with(&["::release"]).is_some()
        && inner[outermost].ends_with(DROP)
        && names.get(outermost + 2).is_some_and(|name| name.starts_with(DROP_GLUE));
    let dropping = first_with(&["::discard", "::Channel as "]).unwrap_or(0);
    let runs_destructor = inner[..dropping].iter().any(|name| name.starts_with(DROP_GLUE));
    (is_unoptimised && !runs_destructor).then_some(outermost)
}

/// The kind of lock that this function takes, waiting if it must. It runs none of the program's code.
fn blocking_attempt(function: &str) -> Option<Role> {
    let is_locking = function == "pthread_mutex_lock"
        || function.starts_with("std::sys::sync::")
        || function.starts_with("std::sync::poison::");
    let ends = [
        ("pthread_mutex_lock", Role::Lock),
        ("::Mutex::lock", Role::Lock),
        // Waking, a condition variable takes its mutex again.
        ("::Condvar::wait_optional_timeout", Role::Lock),
        ("::RwLock::read", Role::ReadLock),
        ("::RwLock::write", Role::WriteLock),
    ];
    ends.into_iter().find(|(end, _)| is_locking && function.ends_with(end)).map(|(_, role)| role)
}

/// Whether a function's locks are those of the standard streams, which their owner may take again.
fn is_reentrant(function: &str) -> bool {
    let function = function.trim_start_matches('&');
    function.starts_with("std::io::stdio::") || function.starts_with("std::sync::reentrant_lock::")
}

/// Whether an exchange stores the value that marks one of glibc's locks as taken and awaited.
fn is_relocking(exchange: &Instruction, registers: &Registers) -> bool {
    let (mut registers, source) = (*registers, exchange.op1_register().full_register());
    source.is_gpr64() && *registers.general_mut()[source.number()] as u32 == 2
}

/// The kind of lock whose failed attempts lead to this function.
fn slow_path(function: &str) -> Option<Role> {
    match (function.strip_prefix(MUTEX), function.strip_prefix(RWLOCK)) {
        (Some("lock_contended"), _) => Some(Role::Lock),
        (_, Some("read_contended")) => Some(Role::ReadLock),
        (_, Some("write_contended")) => Some(Role::WriteLock),
        _ => (function == "lll_lock_wait_private").then_some(Role::Lock),
    }
}

/// Whether an instruction only moves a value to a register or to its own frame.
fn is_private_move(instruction: &Instruction) -> bool {
    let is_private = instruction.op0_kind() != OpKind::Memory
        || matches!(instruction.memory_base(), Register::RSP | Register::RBP);
    let moves = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Pop);
    moves && is_private
}

/// Where the branch just after `instruction` goes on `condition`, if that is what it tests.
fn branch(machine: &Machine, instruction: &Instruction, condition: ConditionCode) -> Option<u64> {
    let following = |before: &Instruction| decode(machine, before.next_ip());
    let mut next = std::iter::successors(following(instruction), following).take(NEARBY);
    let mut jump =
        next.find(|next| !is_private_move(next)).filter(Instruction::is_jcc_short_or_near)?;
    if jump.condition_code() == condition {
        return Some(jump.near_branch_target());
    }
    jump.negate_condition_code();
    (jump.condition_code() == condition).then(|| jump.next_ip())
}
