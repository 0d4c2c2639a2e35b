//! Finds the next line that a stopped thread comes to.

use rustc_hash::{FxHashMap, FxHashSet};
use weaver::Place;

use super::code::Code;
use super::watch::Probed;
use super::whereabouts::place;
use crate::debuginfo::Operand;
use crate::debuginfo::positions::CopyId;
use crate::engine::Machine;
use crate::schedule::ThreadId;

/// A line that begins at some address.
struct Line {
    /// The copy that it is a line of, real or inlined.
    function: CopyId,
    /// How many inlined calls deep that is.
    inlining: usize,
    place: Place,
}

/// The lines and indirect calls of the functions that have been stepped through so far.
#[derive(Default)]
pub(super) struct Stepper {
    loaded: FxHashSet<CopyId>,
    /// Outermost first.
    lines: FxHashMap<u64, Vec<Line>>,
    pointers: FxHashMap<u64, Operand>,
}

/// One step in progress.
#[derive(Clone, Debug)]
pub(super) struct Step {
    into_calls: bool,
    /// Each copy that was on the stack, real or inlined, with its stack pointer.
    frames: Vec<(CopyId, u64)>,
}

impl Stepper {
    /// Probes every line that can be a thread's next, given how deep in inlined calls it is.
    pub fn begin(
        &mut self,
        machine: &Machine,
        code: &mut Code,
        thread: ThreadId,
        inlining: usize,
        into_calls: bool,
    ) -> Step {
        let (catalog, registers) = (code.catalog(), machine.registers(thread));
        let mut frames = Vec::new();
        let mut depth = registers.rsp;
        for frame in machine.target().unwind(&registers) {
            let address = code.program.file_address(frame.site());
            let mut copies = address.map_or(Vec::new(), |it| catalog.copies_at(it));
            if frame.pc == registers.rip && depth == registers.rsp {
                copies.truncate(inlining + 1);
            }
            frames.extend(copies.into_iter().map(|copy| (copy, depth)));
            depth = frame.cfa.unwrap_or(depth);
        }
        for (function, _) in frames.iter().filter(|(copy, _)| catalog.inlining(*copy) == 0) {
            self.load(code, *function);
            if into_calls && catalog.is_project_code(*function) {
                catalog
                    .neighbours(*function)
                    .into_iter()
                    .for_each(|callee| self.load(code, callee));
            }
        }
        if into_calls && let Some(pointer) = self.pointers.get(&registers.rip).copied() {
            self.load_callee(
                code,
                &Probed { machine, thread, registers, is_landing: false },
                pointer,
            );
        }
        Step { into_calls, frames }
    }

    /// Where a step has ended, with the depth of inlining there, if it has.
    pub fn observe(&mut self, step: &Step, at: &Probed, code: &mut Code) -> Option<(Place, usize)> {
        if step.into_calls
            && let Some(pointer) = self.pointers.get(&at.registers.rip).copied()
        {
            self.load_callee(code, at, pointer);
        }
        let is_in_old_frame = |line: &&Line| {
            step.frames
                .iter()
                .any(|(copy, depth)| *copy == line.function && at.registers.rsp >= *depth)
        };
        let mut lines = self.lines.get(&at.registers.rip)?.iter();
        let line = if step.into_calls { lines.next_back() } else { lines.rfind(is_in_old_frame) }?;
        Some((line.place.clone(), line.inlining))
    }

    fn load_callee(&mut self, code: &mut Code, at: &Probed, pointer: Operand) {
        let address = at.pointer(pointer).and_then(|target| code.program.file_address(target));
        if let Some(callee) = address.and_then(|address| code.catalog().function_at(address)) {
            self.load(code, callee);
        }
    }

    fn load(&mut self, code: &mut Code, function: CopyId) {
        if !self.loaded.insert(function) {
            return;
        }
        let catalog = code.catalog();
        for site in catalog.steps_through(function) {
            let (function, inlining) = (site.function, catalog.inlining(site.function));
            for (address, location) in &site.lines {
                let (address, place) =
                    (code.runtime_address(*address), place(&site.family, Some(location), None));
                self.lines.entry(address).or_default().push(Line { function, inlining, place });
                code.probe(address);
            }
            for call in site.calls.iter().map(|call| &call.region) {
                if let Some(pointer) = call.pointer {
                    let address = code.runtime_address(call.entries[0]);
                    self.pointers.insert(address, pointer);
                    code.probe(address);
                }
            }
        }
    }
}
