//! The subject's code as a driver sees it: resolved positions, and the probes that they need.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use weaver::CodePosition;
use weaver::protocol::directed::{Question, Response};

use super::sites::Sites;
use crate::address::{FileAddress, Module, Registers};
use crate::debuginfo::DebugFile;
use crate::debuginfo::positions::{Catalog, PositionError, Site};
use crate::engine::{Error, Machine, Result};

/// The unwinder's function that is told the address of each landing pad, in `rsi`.
const SETS_LANDING_PAD: &str = "_Unwind_SetIP";

thread_local! {
    /// A test may make many sweeps, and reading the debug info takes longer than one.
    static LATEST: RefCell<Option<(&'static DebugFile, Rc<Catalog>)>> = const { RefCell::new(None) };
}

/// Outlives executions. Probes are only ever added, since each change costs a retranslation.
pub(super) struct Code {
    file: &'static DebugFile,
    pub program: Module,
    resolved: FxHashMap<Vec<CodePosition>, Rc<Sites>>,
    probes: Vec<u64>,
    probed: FxHashSet<u64>,
    unwinder: Option<u64>,
    landing_pads: FxHashSet<u64>,
}

impl Code {
    pub fn new(machine: &Machine) -> Result<Code> {
        let program = machine.modules()[0].clone();
        let file = DebugFile::open(&program.path).map_err(|it| Error::Directed(it.to_string()))?;
        let libraries = machine.modules().iter().filter(|module| {
            let name = module.path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("libgcc_s") || name.starts_with("libunwind")
        });
        let unwinder = libraries.chain([&program]).find_map(|module| {
            let symbols = DebugFile::open(&module.path).ok()?.symbols();
            let symbol = symbols.iter().find(|symbol| symbol.mangled == SETS_LANDING_PAD)?;
            Some(module.runtime_address(symbol.address))
        });
        Ok(Code {
            file,
            program,
            resolved: FxHashMap::default(),
            probes: Vec::from_iter(unwinder),
            probed: FxHashSet::from_iter(unwinder),
            unwinder,
            landing_pads: FxHashSet::default(),
        })
    }

    pub fn catalog(&self) -> Rc<Catalog> {
        LATEST.with_borrow_mut(|latest| {
            latest.take_if(|(file, _)| !std::ptr::eq(*file, self.file));
            latest.get_or_insert_with(|| (self.file, Catalog::new(self.file).into())).1.clone()
        })
    }

    pub fn probes(&self) -> &[u64] {
        &self.probes
    }

    pub fn probe(&mut self, address: u64) {
        if self.probed.insert(address) {
            self.probes.push(address);
        }
    }

    pub fn runtime_address(&self, address: FileAddress) -> u64 {
        self.program.runtime_address(address)
    }

    /// Notes a stop at a probe, and says whether unwinding has just come to a frame there.
    ///
    /// A function with nothing to drop runs no instruction of its own as it unwinds, so its end
    /// can be seen only from the next landing pad.
    pub fn is_landing(&mut self, registers: &Registers) -> bool {
        if Some(registers.rip) == self.unwinder {
            self.landing_pads.insert(registers.rsi);
            self.probe(registers.rsi);
        }
        self.landing_pads.contains(&registers.rip)
    }

    /// The sites of any of some positions, probed.
    pub fn resolve(&mut self, positions: &[CodePosition]) -> Result<Rc<Sites>> {
        if let Some(sites) = self.resolved.get(positions) {
            return Ok(sites.clone());
        }
        let catalog = self.catalog();
        let mut sites = Vec::new();
        for position in positions {
            let context = |error| Error::Directed(format!("cannot stop at `{position}`: {error}"));
            sites.extend(catalog.resolve(position).map_err(context)?);
        }
        let names: Vec<String> = positions.iter().map(|position| format!("`{position}`")).collect();
        let sites = self.adopt(names.join(" or "), sites);
        self.resolved.insert(positions.to_vec(), sites.clone());
        Ok(sites)
    }

    /// Probes some sites, which messages call `name`.
    pub fn adopt(&mut self, name: String, sites: Vec<Site>) -> Rc<Sites> {
        let sites = Sites::new(name, sites, &self.program);
        sites.addresses().for_each(|address| self.probe(address));
        Rc::new(sites)
    }

    pub fn answer(&self, question: &Question) -> Response {
        let catalog = self.catalog();
        let answer: Result<Vec<String>, PositionError> = match question {
            Question::Check(position) => catalog.resolve(position).map(|_| Vec::new()),
            Question::Functions(owner) => catalog.functions_of(owner),
            Question::Lines(function) => catalog.lines_of(function).map(|lines| {
                lines.iter().map(|it| format!("{}:{}", it.file.display(), it.line)).collect()
            }),
        };
        answer.map_or_else(|error| Response::Refused(error.to_string()), Response::List)
    }
}
