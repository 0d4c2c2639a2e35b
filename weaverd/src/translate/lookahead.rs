//! Decides what to translate before a thread asks for it.
//!
//! Asking costs a stop, which is as dear as translating a small function. So all of a function is
//! translated at once, and with it the callees that it is sure to reach. Guessing at more was
//! measured to save nothing.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction};
use rustc_hash::FxHashSet;

use super::functions::Function;
use crate::sys::abi::layout::PAGE;

/// How likely the thread that asked for a batch is to reach some code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// No conditional branch lies on the way.
    Certain,
    /// It is in a function that the thread will be in.
    Possible,
    Doubtful,
}

/// A direct branch in the batch that is being translated.
#[derive(Clone, Copy)]
pub struct Link {
    /// The address of its displacement.
    pub displacement: u64,
    pub target: u64,
    pub reach: Reach,
}

/// Follows the instructions that are being translated.
#[derive(Default)]
pub struct Lookahead {
    is_certain: bool,
    function: Range<u64>,
    previous: Instruction,
    current: Instruction,
    /// The callees of indirect calls that have been given a landing.
    expected: FxHashSet<u64>,
}

impl Lookahead {
    pub fn start_run(&mut self, reach: Reach) {
        (self.is_certain, self.current) = (reach == Reach::Certain, Instruction::default());
    }

    pub fn visit(&mut self, function: &Function, instruction: &Instruction) {
        let pc = instruction.ip();
        self.is_certain &= instruction.flow_control() != FlowControl::ConditionalBranch;
        self.previous = std::mem::replace(&mut self.current, *instruction);
        self.function = match &function.range {
            unknown if unknown.is_empty() => pc.saturating_sub(PAGE)..pc + PAGE,
            known => known.clone(),
        };
    }

    /// Describes a branch of the current instruction.
    pub fn link(&self, displacement: u64, target: u64) -> Link {
        let reach = match () {
            () if self.is_certain => Reach::Certain,
            () if self.function.contains(&target) => Reach::Possible,
            () => Reach::Doubtful,
        };
        Link { displacement, target, reach }
    }

    /// The instruction that has just loaded the register that `call` calls, if one has.
    pub fn load_of_callee(&self, call: &Instruction) -> Option<Instruction> {
        let loads = self.previous.code() == Code::Mov_r64_rm64;
        (loads && self.previous.op0_register() == call.op0_register()).then_some(self.previous)
    }

    /// Whether `callee` is sure to be reached, and has no landing yet.
    pub fn expect(&mut self, callee: u64) -> bool {
        self.is_certain && self.expected.insert(callee)
    }
}
