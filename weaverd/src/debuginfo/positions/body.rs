//! One copy of a function as its source sees it: where it starts and ends, its lines, its calls.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{FlowControl, MemorySize, Mnemonic, OpKind};

use super::callee::Callee;
use super::flow::{Flow, Node};
use super::line_table::{Line, LineTable, file_index};
use super::unrolled::Looper;
use super::{Catalog, CopyId, Extent, Region};
use crate::address::FileAddress;
use crate::debuginfo::{Location, Operand};

/// One call in the source.
#[derive(Clone, Copy)]
pub(super) enum CallSite {
    /// The instruction at this index.
    Real(usize, Callee),
    Inlined(CopyId),
}

/// What the source says of one instruction.
#[derive(Clone, Copy, PartialEq)]
struct Origin {
    /// Code inlined from a callee has the line of the call.
    line: Option<Line>,
    inlined: Option<CopyId>,
}

/// The instructions of one run through a function, and those at which it may begin.
struct Span {
    entries: BTreeSet<usize>,
    inside: BTreeSet<usize>,
}

/// The instructions of one copy, with those of the callees inlined in it.
pub(super) struct Body<'a> {
    catalog: &'a Catalog,
    copy: CopyId,
    flow: &'a Flow,
    table: &'a LineTable,
    origins: BTreeMap<usize, Origin>,
}

impl<'a> Body<'a> {
    pub fn new(catalog: &'a Catalog, copy: CopyId) -> Body<'a> {
        let (flow, table) = (catalog.flow(copy), catalog.line_table_of(copy));
        let mut body = Body { catalog, copy, flow, table, origins: BTreeMap::new() };
        // A macro from another file leaves its own lines, which are not this function's.
        let home = catalog.definition(copy).declared_at().map(|location| location.file);
        let own = |line: Line| {
            let is_home = home.is_none() || table.files.get(line.file) == home.as_ref();
            (line.number != 0 && is_home).then_some(line)
        };
        for index in body.instructions(copy) {
            let line = own(table.line_at(flow.nodes[index].address().0));
            body.origins.insert(index, Origin { line, inlined: None });
        }
        for callee in catalog.inlined(copy) {
            let origin = Origin { line: own(catalog.call_line(callee)), inlined: Some(callee) };
            body.origins.extend(body.instructions(callee).into_iter().map(|index| (index, origin)));
        }
        if catalog.inlined_in(copy).is_none() && !body.origins.is_empty() {
            for (_, origin) in body.origins.range_mut(flow.entry..body.first_statement()) {
                origin.line = None;
            }
        }
        body
    }

    fn instructions(&self, copy: CopyId) -> BTreeSet<usize> {
        // Padding before a loop has the line of the loop's body, but runs only once.
        let is_code =
            |index: &usize| self.flow.nodes[*index].instruction.mnemonic() != Mnemonic::Nop;
        let ranges = self.catalog.ranges(copy);
        ranges.iter().flat_map(|range| self.flow.within(range)).filter(is_code).collect()
    }

    /// Whether nothing of it is left but code that runs in unwinding.
    pub fn is_empty(&self) -> bool {
        self.origins.is_empty()
    }

    /// The instructions that every call of a real function runs first.
    fn opening(&self) -> impl Iterator<Item = (usize, &'a Node)> + use<'a> {
        let nodes = self.flow.nodes.iter().enumerate().skip(self.flow.entry);
        let mut goes_on = true;
        nodes.take_while(move |(index, node)| {
            // A large frame is probed in a loop.
            let stays =
                node.next.contains(&(index + 1)) && node.next.iter().all(|it| *it <= index + 1);
            std::mem::replace(&mut goes_on, stays)
        })
    }

    /// The end of the prologue, from which the parameters are where the debug info says.
    fn first_statement(&self) -> usize {
        let ends_prologue = |node: &Node| {
            let address = node.address().0;
            self.table.rows_in(&(address..address + 1)).any(|row| row.ends_prologue)
        };
        let found = self.opening().find(|(_, node)| ends_prologue(node));
        found.map_or(self.flow.entry, |(index, _)| index)
    }

    /// The region from the function's start to its end.
    pub fn whole(&self) -> Region {
        let mut region = self.region(self.copy);
        region.location = self.catalog.definition(self.copy).declared_at();
        if self.catalog.inlined_in(self.copy).is_some() {
            return region;
        }
        // An async body begins by switching on the byte that says how far it has got.
        let reads_state = |(_, node): &(usize, &Node)| {
            let instruction = &node.instruction;
            instruction.mnemonic() == Mnemonic::Movzx
                && instruction.op1_kind() == OpKind::Memory
                && instruction.memory_size() == MemorySize::UInt8
        };
        let is_async = self.catalog.definition(self.copy).signature().is_some_and(|it| it.is_async);
        let state = self.opening().find(reads_state).filter(|_| is_async);
        let start = state.map_or_else(|| self.first_statement(), |(index, _)| index);
        region.entries = vec![self.flow.nodes[start].address()];
        region.state = state.map(|(_, node)| Operand { instruction: node.instruction, index: 1 });
        region.extent = Extent::Frame;
        region
    }

    /// The last line of the function, which is where it ends.
    pub fn last_line(&self) -> Option<Location> {
        self.table.location(self.origins.values().filter_map(|origin| origin.line).max()?)
    }

    /// The region of a copy, which is entered once for each round of a caller's unrolled loop.
    fn region(&self, copy: CopyId) -> Region {
        let (flow, own) = (self.flow, self.instructions(copy));
        let mut region = Region::new(self.table.location(self.catalog.call_line(copy)));
        region.ranges = self.catalog.ranges(copy);
        let firsts = self.span(own.clone()).entries;
        let mut heads = BTreeSet::new();
        if self.catalog.inlined_in(copy).is_some() {
            for round in self.catalog.later_rounds(self.copy, firsts, &own) {
                match self.catalog.looper(copy, &flow.nodes[round]) {
                    Looper::Itself => {}
                    Looper::Caller => drop(heads.insert(round)),
                    Looper::Unknown => region.blurs.push(flow.nodes[round].address()),
                }
            }
        }
        let later = heads.iter().map(|head| {
            &flow.spread([*head], |from| flow.onward(from).filter(|to| !heads.contains(to))) & &own
        });
        let mut rounds: Vec<BTreeSet<usize>> = later.collect();
        rounds.push(rounds.iter().fold(own.clone(), |first, later| &first - later));
        for Span { entries, inside } in rounds.into_iter().map(|round| self.span(round)) {
            region.entries.extend(entries.iter().map(|index| flow.nodes[*index].address()));
            for node in inside.iter().map(|index| &flow.nodes[*index]) {
                let leaves = node.next.iter().filter(|next| !inside.contains(next));
                region.exits.extend(leaves.map(|next| flow.nodes[*next].address()));
                region.returns.extend(node.is_return().then(|| node.address()));
                region.tail_calls.extend(node.is_tail_call().then(|| node.address()));
            }
        }
        region.exits.sort();
        region.exits.dedup();
        region
    }

    /// From the first of some instructions to the last, which the optimiser mixes with others.
    fn span(&self, own: BTreeSet<usize>) -> Span {
        let (flow, own) = (self.flow, self.without_strays(own));
        let (onward, backward) = (|from| flow.onward(from), |to| flow.backward(to));
        let after = flow.spread(own.iter().copied(), onward);
        let is_entry =
            |index: &usize| *index == flow.entry || backward(*index).any(|it| !after.contains(&it));
        // A loop that goes back to any other of its instructions is its own, not its caller's.
        let own_loops =
            own.iter().filter(|it| !is_entry(it)).flat_map(|it| &flow.nodes[*it].previous);
        let inside = &after & &flow.spread(own.iter().chain(own_loops).copied(), backward);
        Span { entries: inside.iter().copied().filter(is_entry).collect(), inside }
    }

    /// Leaves out arithmetic that was moved past a neighbouring statement's effects. Otherwise the
    /// stop after a call could come after the next statement too.
    fn without_strays(&self, own: BTreeSet<usize>) -> BTreeSet<usize> {
        let flow = self.flow;
        let (onward, backward) = (|from| flow.onward(from), |to| flow.backward(to));
        let effects = || own.iter().copied().filter(|index| flow.nodes[*index].has_effect());
        let (begun, unfinished) =
            (flow.spread(effects(), onward), flow.spread(effects(), backward));
        let is_foreign = |index: &usize| !own.contains(index) && flow.nodes[*index].has_effect();
        let late = flow.spread(begun.difference(&unfinished).copied().filter(is_foreign), onward);
        let early =
            flow.spread(unfinished.difference(&begun).copied().filter(is_foreign), backward);
        own.iter()
            .copied()
            .filter(|index| !late.contains(index) && !early.contains(index))
            .collect()
    }

    /// The calls that the function's own source makes.
    pub fn calls(&self) -> Vec<CallSite> {
        let mut inlined = BTreeSet::new();
        let site = |(index, origin): (&usize, &Origin)| match origin.inlined {
            Some(callee) => inlined.insert(callee).then_some(CallSite::Inlined(callee)),
            None => Some(CallSite::Real(*index, self.flow.nodes[*index].callee?)),
        };
        self.origins.iter().filter_map(site).collect()
    }

    /// The region from just before a call to just after it.
    pub fn call(&self, site: CallSite) -> Region {
        let (index, callee) = match site {
            CallSite::Inlined(callee) => return self.region(callee),
            CallSite::Real(index, callee) => (index, callee),
        };
        let node = &self.flow.nodes[index];
        let line = self.table.line_at(node.address().0);
        let mut region = Region::new(self.table.location(line));
        region.ranges.push(node.address().0..node.instruction.next_ip());
        region.entries.push(node.address());
        if node.is_tail_call() {
            region.tail_calls.push(node.address());
        } else {
            region.exits.extend(node.next.iter().map(|next| self.flow.nodes[*next].address()));
        }
        if callee == Callee::Computed && node.instruction.flow_control() != FlowControl::Call {
            region.pointer = Some(Operand { instruction: node.instruction, index: 0 });
        }
        region
    }

    /// Each instruction at which control comes to a line, or comes round to it again.
    pub fn line_changes(&self) -> Vec<(FileAddress, Location)> {
        let changes = |index: usize, line: Line| {
            let mut changed = false;
            self.flow.spread([index], |to| {
                let previous = &self.flow.nodes[to].previous;
                changed |= to == self.flow.entry;
                changed |= previous.iter().any(|from| {
                    self.repeats(*from, to) || self.line(*from).is_some_and(|other| other != line)
                });
                let unlined = previous.iter().copied().filter(|from| self.line(*from).is_none());
                unlined.filter(|_| !changed).collect::<Vec<_>>()
            });
            changed
        };
        let indices = self.origins.keys().copied();
        let mut stops: BTreeSet<usize> = indices
            .filter(|index| self.line(*index).is_some_and(|it| changes(*index, it)))
            .collect();
        // A round that follows a change of line, with no effect in between, has its stop already.
        let is_idle = |index: &usize| !self.flow.nodes[*index].has_effect();
        let covered = self.flow.spread(stops.iter().copied(), |from| {
            self.flow.onward(from).filter(move |_| is_idle(&from))
        });
        let lines: BTreeSet<u32> =
            stops.iter().filter_map(|index| Some(self.line(*index)?.number)).collect();
        let rounds = lines.into_iter().flat_map(|number| self.rounds(number, &self.firsts(number)));
        stops.extend(rounds.filter(|round| !covered.contains(round)));
        self.locate(stops.into_iter())
    }

    /// The instructions at which one line begins: once in a call, or once each time round a loop.
    pub fn line_starts(&self, number: u32) -> Vec<(FileAddress, Location)> {
        let firsts = self.firsts(number);
        self.locate(firsts.union(&self.rounds(number, &firsts)).copied())
    }

    /// The first instructions of a line on the way from the function's start or a loop's.
    fn firsts(&self, number: u32) -> BTreeSet<usize> {
        let flow = self.flow;
        let is_wanted = |index: &usize| self.is_on(*index, number);
        let is_loop_head =
            |to: &usize| flow.nodes[*to].previous.iter().any(|from| self.repeats(*from, *to));
        let starts = (0..flow.nodes.len()).filter(is_loop_head).chain([flow.entry]);
        let reached = flow.spread(starts, |index| {
            flow.nodes[index].next.iter().copied().filter(move |_| !is_wanted(&index))
        });
        reached.into_iter().filter(is_wanted).collect()
    }

    /// Where a line begins again in an unrolled loop, other than one inside an inlined callee.
    fn rounds(&self, number: u32, firsts: &BTreeSet<usize>) -> BTreeSet<usize> {
        let code =
            self.origins.keys().copied().filter(|index| self.is_on(*index, number)).collect();
        let mut rounds = self.catalog.later_rounds(self.copy, firsts.iter().copied(), &code);
        rounds.retain(|index| {
            let looper = |callee| self.catalog.looper(callee, &self.flow.nodes[*index]);
            self.origins[index].inlined.map(looper) != Some(Looper::Itself)
        });
        rounds
    }

    fn is_on(&self, index: usize, number: u32) -> bool {
        self.line(index).is_some_and(|line| line.number == number)
    }

    fn line(&self, index: usize) -> Option<Line> {
        self.origins.get(&index)?.line
    }

    /// Whether an edge closes a loop, other than one inside an inlined callee.
    fn repeats(&self, from: usize, to: usize) -> bool {
        let callee = |index| self.origins.get(&index).and_then(|origin| origin.inlined);
        self.flow.loops_back(from, to) && (callee(from).is_none() || callee(from) != callee(to))
    }

    fn locate(&self, indices: impl Iterator<Item = usize>) -> Vec<(FileAddress, Location)> {
        let located = |index: usize| {
            Some((self.flow.nodes[index].address(), self.table.location(self.line(index)?)?))
        };
        indices.filter_map(located).collect()
    }
}

impl Catalog {
    /// The line of the call that an inlined copy stands for.
    pub(super) fn call_line(&self, copy: CopyId) -> Line {
        let die = self.die(copy);
        let file = file_index(&die, gimli::DW_AT_call_file).unwrap_or(0) as usize;
        Line { file, number: die.number(gimli::DW_AT_call_line).unwrap_or(0) as u32 }
    }
}
