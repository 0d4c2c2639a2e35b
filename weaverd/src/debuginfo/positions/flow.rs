//! The control-flow graph of one real function, without the paths that only unwinding takes.

use std::collections::BTreeSet;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::callee::Callee;
use super::{Catalog, CopyId};
use crate::address::FileAddress;

/// How far before its jump a switch adds the table's address to the entry.
const SWITCH_SPAN: usize = 6;

/// One instruction, and its edges as indices.
pub(super) struct Node {
    pub instruction: Instruction,
    /// What it calls, or jumps to if that is another function.
    pub callee: Option<Callee>,
    pub next: Vec<usize>,
    /// Empty for the first instruction and for those that cannot be reached.
    pub previous: Vec<usize>,
    /// Its place in an order in which only a loop's closing edge goes backwards.
    pub rank: Option<usize>,
}

impl Node {
    pub fn address(&self) -> FileAddress {
        FileAddress(self.instruction.ip())
    }

    pub fn is_return(&self) -> bool {
        self.instruction.flow_control() == FlowControl::Return
    }

    /// Whether another thread could tell that it has run, or change what it does.
    pub fn has_effect(&self) -> bool {
        let instruction = &self.instruction;
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
        self.callee.is_some() || has_memory && instruction.memory_base() != Register::RSP
    }

    pub fn is_tail_call(&self) -> bool {
        self.callee.is_some() && self.instruction.mnemonic() != Mnemonic::Call
    }
}

/// The instructions of a function, by address.
pub(super) struct Flow {
    pub nodes: Vec<Node>,
    pub entry: usize,
}

impl Flow {
    pub fn new(catalog: &Catalog, function: CopyId) -> Flow {
        let mut ranges = catalog.ranges(function);
        let entry = ranges.first().map_or(0, |range| range.start);
        ranges.sort_by_key(|range| range.start);
        let instructions = ranges.iter().flat_map(|range| {
            let code = catalog.file.bytes_at(FileAddress(range.start)).unwrap_or_default();
            let code = code.get(..(range.end - range.start) as usize).unwrap_or_default();
            Decoder::with_ip(64, code, range.start, DecoderOptions::NONE)
        });
        let node = |instruction| Node {
            instruction,
            callee: None,
            next: Vec::new(),
            previous: Vec::new(),
            rank: None,
        };
        let mut flow = Flow { nodes: instructions.map(node).collect(), entry: 0 };
        let Some(entry) = flow.index_of(entry) else { return flow };
        flow.entry = entry;
        for index in 0..flow.nodes.len() {
            (flow.nodes[index].next, flow.nodes[index].callee) = flow.edges(catalog, index);
        }
        // A call through a register is known only once the edges are, and may then cut one.
        flow.order();
        for index in 0..flow.nodes.len() {
            if flow.nodes[index].callee == Some(Callee::Computed) {
                flow.nodes[index].callee =
                    flow.loaded_callee(catalog, index).or(Some(Callee::Computed));
            }
            let node = &mut flow.nodes[index];
            if !node.is_tail_call() && node.callee.is_some_and(|it| catalog.never_returns(it)) {
                node.next.clear();
            }
        }
        flow.order();
        flow
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.nodes.binary_search_by_key(&address, |node| node.instruction.ip()).ok()
    }

    /// The instructions in an address range that can be reached.
    pub fn within(&self, range: &std::ops::Range<u64>) -> impl Iterator<Item = usize> + use<'_> {
        let up_to = |address| self.nodes.partition_point(|node| node.instruction.ip() < address);
        (up_to(range.start)..up_to(range.end)).filter(|index| self.nodes[*index].rank.is_some())
    }

    /// Whether an edge closes a loop.
    pub fn loops_back(&self, from: usize, to: usize) -> bool {
        self.nodes[to].rank <= self.nodes[from].rank
    }

    /// The instructions that follow one, other than round a loop.
    pub fn onward(&self, from: usize) -> impl Iterator<Item = usize> {
        self.nodes[from].next.iter().copied().filter(move |to| !self.loops_back(from, *to))
    }

    /// The instructions that lead to one, other than round a loop.
    pub fn backward(&self, to: usize) -> impl Iterator<Item = usize> {
        self.nodes[to].previous.iter().copied().filter(move |from| !self.loops_back(*from, to))
    }

    /// Everything that `step` leads to from `start`, which is included.
    pub fn spread<I: IntoIterator<Item = usize>>(
        &self,
        start: impl IntoIterator<Item = usize>,
        mut step: impl FnMut(usize) -> I,
    ) -> BTreeSet<usize> {
        let mut pending: Vec<usize> = start.into_iter().collect();
        let mut seen = BTreeSet::new();
        while let Some(index) = pending.pop() {
            if seen.insert(index) {
                pending.extend(step(index));
            }
        }
        seen
    }

    fn edges(&self, catalog: &Catalog, index: usize) -> (Vec<usize>, Option<Callee>) {
        let instruction = &self.nodes[index].instruction;
        let following = Vec::from_iter(self.index_of(instruction.next_ip()));
        let through_memory = || match instruction.is_ip_rel_memory_operand() {
            true => catalog.slots.read(instruction.ip_rel_memory_address()),
            false => Callee::Computed,
        };
        let target = instruction.near_branch_target();
        let branch = |mut next: Vec<usize>| match self.index_of(target) {
            Some(taken) => {
                next.push(taken);
                (next, None)
            }
            None => (next, Some(catalog.slots.follow(target))),
        };
        match instruction.flow_control() {
            FlowControl::Call if target != 0 => (following, Some(catalog.slots.follow(target))),
            FlowControl::IndirectCall => (following, Some(through_memory())),
            FlowControl::UnconditionalBranch => branch(Vec::new()),
            FlowControl::ConditionalBranch => branch(following),
            FlowControl::IndirectBranch => match self.switch_targets(catalog, index) {
                cases if cases.is_empty() => (cases, Some(through_memory())),
                cases => (cases, None),
            },
            FlowControl::Return | FlowControl::Exception | FlowControl::Interrupt => (vec![], None),
            _ => (following, None),
        }
    }

    /// The cases of the jump table that an indirect jump goes through, if it goes through one.
    fn switch_targets(&self, catalog: &Catalog, jump: usize) -> Vec<usize> {
        let instructions = || self.nodes.iter().map(|node| &node.instruction);
        let before = || instructions().take(jump + 1).rev();
        let load = before().take(SWITCH_SPAN).find(|it| it.memory_index() != Register::None);
        let (table, width) = match load.map(|load| (load, load.memory_index_scale())) {
            Some((load, 8)) if load.memory_base() == Register::None => {
                (load.memory_displacement64(), 8)
            }
            Some((load, 4)) if load.mnemonic() == Mnemonic::Movsxd => {
                let sets_base = |it: &&Instruction| {
                    is_address_load(it) && it.op0_register() == load.memory_base()
                };
                let Some(base) = before().chain(instructions()).find(sets_base) else {
                    return Vec::new();
                };
                (base.ip_rel_memory_address(), 4)
            }
            _ => return Vec::new(),
        };
        // A table has no length. It ends at the next one, or at an entry that is no instruction.
        let others = instructions().map(Instruction::memory_displacement64);
        let length = others.filter(|other| *other > table).min().unwrap_or(u64::MAX) - table;
        let entries = catalog.file.bytes_at(FileAddress(table)).unwrap_or_default();
        let target = |entry: &[u8]| match entry.try_into() {
            Ok(offset) => Some(table.wrapping_add_signed(i32::from_le_bytes(offset).into())),
            Err(_) => entry.try_into().ok().map(u64::from_le_bytes),
        };
        let entries = entries.chunks_exact(width).take(length as usize / width);
        let cases: BTreeSet<usize> = entries.map_while(|it| self.index_of(target(it)?)).collect();
        cases.into_iter().collect()
    }

    /// The function in a call's register, if every path loads the same one from a fixed place.
    fn loaded_callee(&self, catalog: &Catalog, call: usize) -> Option<Callee> {
        use Register::{R12, R13, R14, R15, RBP, RBX};
        let register =
            Some(self.nodes[call].instruction.op0_register()).filter(|it| it.is_gpr())?;
        let survives_calls = [RBX, RBP, R12, R13, R14, R15].contains(&register);
        let mut analyzer = InstructionInfoFactory::new();
        let mut loaded = Vec::new();
        self.spread(self.nodes[call].previous.clone(), |index| {
            let Node { instruction, callee, previous, .. } = &self.nodes[index];
            let writes = analyzer.info(instruction).used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            });
            if !writes && (survives_calls || callee.is_none()) && index != self.entry {
                return previous.clone();
            }
            let address = instruction.ip_rel_memory_address();
            let is_fixed = writes && instruction.is_ip_rel_memory_operand();
            loaded.push(match instruction.mnemonic() {
                Mnemonic::Mov if is_fixed => catalog.slots.read(address),
                Mnemonic::Lea if is_fixed => catalog.slots.follow(address),
                _ => Callee::Computed,
            });
            Vec::new()
        });
        loaded.first().copied().filter(|first| loaded.iter().all(|other| other == first))
    }

    /// Ranks the instructions in reverse postorder and fills in their predecessors.
    fn order(&mut self) {
        for node in &mut self.nodes {
            (node.rank, node.previous) = (None, Vec::new());
        }
        let mut rank = self.nodes.len();
        let mut path = vec![(self.entry, 0)];
        self.nodes[self.entry].rank = Some(0);
        while let Some((index, visited)) = path.pop() {
            let Some(&next) = self.nodes[index].next.get(visited) else {
                rank -= 1;
                self.nodes[index].rank = Some(rank);
                continue;
            };
            path.push((index, visited + 1));
            self.nodes[next].previous.push(index);
            if self.nodes[next].rank.is_none() {
                self.nodes[next].rank = Some(0);
                path.push((next, 0));
            }
        }
    }
}

fn is_address_load(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Lea
        && instruction.op0_kind() == OpKind::Register
        && instruction.is_ip_rel_memory_operand()
}
