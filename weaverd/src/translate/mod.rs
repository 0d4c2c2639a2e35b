//! Copies the subject's code, a function at a time as it is reached, with a stub at every step.
//!
//! The original code stays as it is and stacks hold original addresses. A stub costs nanoseconds,
//! and executes `int3` only when the running thread is due to stop there.

mod atomics;
mod batches;
mod code;
mod entries;
mod frames;
mod functions;
mod hooks;
mod instruction;
mod lanes;
mod links;
mod lookahead;
mod muting;
mod repeats;
mod steps;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use batches::Batch;
use code::{Assembler, JMP};
use functions::Function;
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory};
use links::Awaited;
use lookahead::{Link, Lookahead, Reach};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result};
use crate::process::{Image, Loaded, Process};
use crate::semantics::atomics::AtomicFunction;
use crate::semantics::roles::{Blind, Entry};
use crate::sys::abi::layout::{CODE, JUMPS, PAGE, PRISTINE};

/// How far one translation follows branches ahead of the thread.
const BATCH_INSTRUCTIONS: usize = 1500;
const LONGEST_INSTRUCTION: u64 = 15;
const JUMP_BYTES: u64 = 5;
const CHUNK_BYTES: u64 = PAGE;
const MOST_SITES: usize = 1 << 24;

/// What a stub stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    Read,
    Write,
    Atomic,
    Free,
    Syscall,
    /// The return from a system call or a tick.
    Resume,
    Pause,
    Probe,
    /// A call of `pthread_join`.
    Join,
    /// `std::thread::scope` counting its running threads.
    Await,
    /// What an atomic function has just done, for the memory model. It is no step.
    Note(AtomicFunction),
    /// The same for `mfence`.
    Barrier,
    /// An atomic instruction for which the schedule has a choice.
    Choice,
    /// The start of a wait that may end for nothing.
    Wait,
    /// See [`Entry::LeaveScope`]. Like the next two, it is logged but is no step.
    LeaveScope,
    /// A call of `std::thread::park`.
    Park,
    /// Accesses that are not seen.
    Unseen(Blind),
    /// An instruction that could not be translated.
    Untranslatable,
    /// A loop that has run out of fuel.
    Fuel,
    /// An executor's hook, or the return of a call that one awaits. Neither is a step.
    Hook,
    HookReturn,
    /// A branch to untranslated code.
    Link,
}

/// A stub.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub pc: u64,
    pub kind: SiteKind,
    /// The bytes accessed, for each repetition if `repeated`.
    pub size: u16,
    /// Whether the log gives a count of repetitions.
    pub repeated: bool,
    /// Whether it is an atomic addition.
    pub adds: bool,
    /// Whether it is in the C runtime.
    pub quiet: bool,
    /// The atomic function whose access it is, if a note may follow.
    pub atomic: Option<AtomicFunction>,
    /// Whether it is a compare-and-exchange.
    pub compares: bool,
    /// See [`Step::bulk`](crate::schedule::Step::bulk).
    pub is_bulk: bool,
    /// Tells apart the steps of one instruction.
    stage: u8,
    code: u32,
}

impl Site {
    /// How many bytes the step in `record` touches.
    #[inline]
    pub fn bytes(&self, record: &crate::sys::abi::Record) -> u32 {
        u32::from(self.size).saturating_mul(if self.repeated { record.extra } else { 1 })
    }
}

/// Where a stopped thread goes on. It stays valid when the translations are thrown away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the start of the instruction in `rip`.
    Instruction,
    /// The same, but the return from a system call is a step first.
    Returning,
    /// At one of that instruction's steps.
    Step { stage: u8, generation: u32, code: u32 },
}

impl Position {
    pub fn is_at_probe(self) -> bool {
        matches!(self, Position::Step { stage: steps::PROBE_STAGE, .. })
    }
}

/// What the translator needs to know of the subject.
pub struct Subject<'a> {
    pub process: &'a mut Process,
    pub modules: &'a [Loaded],
}

pub struct Translator {
    code: Assembler,
    sites: Vec<Site>,
    /// The translation of each branch target.
    blocks: FxHashMap<u64, u64>,
    returns: FxHashMap<u64, u64>,
    /// The original address of each translated instruction, by its offset in the cache.
    origins: Vec<(u32, u64)>,
    probes: FxHashSet<u64>,
    hooked_returns: FxHashSet<u64>,
    chunks: FxHashMap<u64, Vec<u8>>,
    /// The modules that have translations.
    modules: Vec<Loaded>,
    /// The entries of string routines, as their resolvers chose them for this CPU.
    resolved: BTreeMap<u64, &'static [Entry]>,
    /// The functions that have translations, by their starts.
    functions: BTreeMap<u64, Rc<Function>>,
    /// Whether code that no file backs has been translated.
    pub has_generated_code: bool,
    generation: u32,
    /// The current batch: its instructions, and its branches.
    batch: FxHashMap<u64, u64>,
    links: Vec<Link>,
    lookahead: Lookahead,
    /// The targets that have been branched to but not translated.
    awaited: FxHashMap<u64, Awaited>,
    enclosing: atomics::Enclosing,
    current: Batch,
    batches: Vec<Batch>,
    discarded_bytes: u64,
    info: InstructionInfoFactory,
}

impl Translator {
    pub fn new(process: &mut Process) -> Translator {
        let mut translator = Translator {
            code: Assembler::new(),
            sites: Vec::new(),
            blocks: FxHashMap::default(),
            returns: FxHashMap::default(),
            origins: Vec::new(),
            probes: FxHashSet::default(),
            hooked_returns: FxHashSet::default(),
            chunks: FxHashMap::default(),
            modules: Vec::new(),
            resolved: BTreeMap::new(),
            functions: BTreeMap::new(),
            has_generated_code: false,
            generation: 0,
            batch: FxHashMap::default(),
            links: Vec::new(),
            lookahead: Lookahead::default(),
            awaited: FxHashMap::default(),
            enclosing: Default::default(),
            current: Batch::default(),
            batches: Vec::new(),
            discarded_bytes: 0,
            info: InstructionInfoFactory::new(),
        };
        translator.flush(process);
        translator
    }

    /// Throws every translation away. The log must have been read.
    pub fn flush(&mut self, process: &mut Process) {
        if !self.blocks.is_empty() {
            process.shared.bytes(JUMPS, 4 << 16).fill(0);
        }
        self.sites.clear();
        self.blocks.clear();
        self.returns.clear();
        self.hooked_returns.clear();
        self.origins.clear();
        self.chunks.clear();
        self.modules.clear();
        self.resolved.clear();
        self.functions.clear();
        self.batches.clear();
        self.awaited.clear();
        self.lookahead = Lookahead::default();
        self.discarded_bytes = 0;
        self.has_generated_code = false;
        self.generation += 1;
        // Empty slots of the jump table lead here.
        self.code.base = CODE;
        self.code.branch(JMP, self.code.routines.miss);
        self.commit(process);
    }

    /// The image at `path`, if some of its code has been translated.
    pub fn image_at(&self, path: &std::path::Path) -> Option<Arc<Image>> {
        self.modules
            .iter()
            .find(|module| module.image.path == path)
            .map(|module| module.image.clone())
    }

    /// Whether `module` would lie where the code of another has been translated.
    pub fn clashes_with(&self, module: &Loaded) -> bool {
        let (new, path) = (module.range(), &module.image.path);
        self.modules.iter().any(|old| {
            let same = old.bias == module.bias && old.image.path == *path;
            !same && old.range().start < new.end && new.start < old.range().end
        })
    }

    /// The site that a log record or a stop names.
    pub fn site(&self, number: u32) -> Option<&Site> {
        self.sites.get(number as usize % MOST_SITES)
    }

    /// The position of a thread that stopped before the step at `site`.
    pub fn position(&self, site: &Site) -> Position {
        match site.kind {
            SiteKind::Resume => Position::Returning,
            _ => Position::Step { stage: site.stage, generation: self.generation, code: site.code },
        }
    }

    /// The original address of the instruction whose translation holds `address`.
    pub fn origin(&self, address: u64) -> Option<u64> {
        let offset =
            u32::try_from(address.checked_sub(CODE)?).ok().filter(|_| address < self.code.base)?;
        let after = self.origins.partition_point(|(start, _)| *start <= offset);
        Some(self.origins.get(after.checked_sub(1)?)?.1)
    }

    /// The code that continues a thread at `pc`.
    pub fn entry(&mut self, subject: &mut Subject, pc: u64, position: Position) -> Result<u64> {
        match position {
            Position::Instruction => self.block(subject, pc),
            Position::Step { generation, code, .. } if generation == self.generation => {
                Ok(code.into())
            }
            Position::Step { stage, .. } => {
                let block = self.block(subject, pc)?;
                let first = self.sites.partition_point(|site| u64::from(site.code) < block);
                let mut own = self.sites[first..].iter().take_while(|site| site.pc == pc);
                let is_step =
                    |site: &&Site| site.stage >= stage && !matches!(site.kind, SiteKind::Fuel);
                Ok(own.find(is_step).map_or(block, |site| site.code.into()))
            }
            Position::Returning => {
                if let Some(code) = self.returns.get(&pc) {
                    return Ok(*code);
                }
                let block = self.block(subject, pc)?;
                let code = self.emit_return(pc);
                self.code.branch(JMP, block);
                self.commit(subject.process);
                Ok(code)
            }
        }
    }

    /// Translates the target of the direct branch that stopped at `site`, and links the two.
    pub fn link(&mut self, subject: &mut Subject, site: &Site) -> Result<()> {
        if site.kind == SiteKind::Untranslatable {
            let (instruction, bytes) = self.decode(subject.process, site.pc);
            let what = format!("the instruction {:02x?}", &bytes[..instruction.len()]);
            let module = subject.modules.iter().find(|module| module.has_code_at(site.pc));
            let place = module.map_or("generated code".into(), |module| {
                format!("{:#x} in {}", site.pc - module.bias, module.image.path.display())
            });
            return Err(Error::Unsupported { what, place });
        }
        self.block(subject, site.pc).map(drop)
    }

    /// Lets indirect branches find `pc`.
    pub fn add_landing(&mut self, subject: &mut Subject, pc: u64) -> Result<()> {
        let block = self.block(subject, pc)?;
        self.emit_landing(subject.process, pc);
        self.code.restore_rcx();
        self.code.branch(JMP, block);
        self.commit(subject.process);
        Ok(())
    }

    fn emit_landing(&mut self, process: &mut Process, pc: u64) {
        let slot = process.shared.bytes(JUMPS + 4 * (pc & 0xffff), 4);
        let next = u32::from_le_bytes([slot[0], slot[1], slot[2], slot[3]]);
        slot.copy_from_slice(&((self.code.here() - CODE) as u32).to_le_bytes());
        self.current.landings.push((self.code.here(), CODE + u64::from(next)));
        self.code.landing(pc, CODE + u64::from(next));
    }

    fn commit(&mut self, process: &mut Process) {
        process.shared.write(self.code.base, &self.code.bytes);
        self.code.base = self.code.here();
        self.code.bytes.clear();
    }

    fn block(&mut self, subject: &mut Subject, pc: u64) -> Result<u64> {
        if let Some(code) = self.blocks.get(&pc) {
            return Ok(*code);
        }
        if self.code.base > PRISTINE - (4 << 20) || self.sites.len() > MOST_SITES - (1 << 16) {
            return Err(Error::Limit("256 MiB of translated code"));
        }
        let module = subject.modules.iter().find(|module| module.has_code_at(pc));
        let start = self.code.here();
        self.blocks.insert(pc, start);
        match module {
            Some(module) => self.learn(subject.process, module)?,
            None if subject.process.protection(pc) & libc::PROT_EXEC != 0 => {
                self.has_generated_code = true
            }
            None => {
                self.code.jump_away(pc);
                self.commit(subject.process);
                self.link_to(subject.process, pc);
                return Ok(start);
            }
        }
        let may_change = module.is_none() || subject.process.has_patched_code();
        self.has_generated_code |= may_change;
        self.batch.clear();
        self.enclosing = Default::default();
        self.current = Batch { blocks: vec![pc], ..Batch::default() };
        let first_origin = self.origins.len();
        self.translate_run(subject.process, module, pc, Reach::Certain);
        let mut next = 0;
        while let Some(&Link { displacement, target, reach }) = self.links.get(next) {
            next += 1;
            let code = self.translated(target).unwrap_or_else(|| {
                let code = self.code.here();
                if reach != Reach::Doubtful
                    && self.batch.len() < BATCH_INSTRUCTIONS
                    && module.is_some_and(|m| m.has_code_at(target))
                {
                    self.translate_run(subject.process, module, target, reach);
                    self.blocks.insert(target, code);
                    self.current.blocks.push(target);
                    code
                } else {
                    self.await_translation(target, displacement)
                }
            });
            self.code.aim(displacement, code);
        }
        self.links.clear();
        let (code, origins) = (start..self.code.here(), first_origin..self.origins.len());
        let batch = Batch { code, origins, ..std::mem::take(&mut self.current) };
        if may_change {
            let mut ends = self.batch.keys().flat_map(|pc| [*pc, pc + LONGEST_INSTRUCTION - 1]);
            ends.try_for_each(|code| subject.process.guard(code))?;
            // The chunks may include pages that are not guarded.
            self.chunks.clear();
        }
        self.commit(subject.process);
        batch.blocks.iter().for_each(|block| self.link_to(subject.process, *block));
        self.batches.push(batch);
        Ok(start)
    }

    fn translated(&self, pc: u64) -> Option<u64> {
        self.batch.get(&pc).or_else(|| self.blocks.get(&pc)).copied()
    }

    fn learn(&mut self, process: &mut Process, module: &Loaded) -> Result<()> {
        if !self.modules.iter().any(|known| Arc::ptr_eq(&known.image, &module.image)) {
            self.modules.retain(|known| known.bias != module.bias);
            self.modules.push(module.clone());
            // A chunk may have been read before this module filled the rest of it.
            self.chunks.clear();
            for (resolver, entry) in &module.image.roles().resolvers {
                self.resolved.insert(process.call(resolver + module.bias)?, *entry);
            }
        }
        Ok(())
    }

    /// Translates from `pc` until control cannot fall through.
    fn translate_run(
        &mut self,
        process: &mut Process,
        module: Option<&Loaded>,
        mut pc: u64,
        reach: Reach,
    ) {
        self.lookahead.start_run(reach);
        let (block, mut function) = (self.code.here(), self.function_at(module, pc));
        loop {
            let start = self.code.here();
            self.batch.insert(pc, start);
            self.origins.push(((start - CODE) as u32, pc));
            if module.is_some() && !function.range.contains(&pc) {
                function = self.function_at(module, pc);
            }
            let (instruction, bytes) = self.decode(process, pc);
            let bytes = &bytes[..instruction.len()];
            self.lookahead.visit(&function, &instruction);
            let goes_on = self.translate(process, module, &function, &instruction, bytes);
            if std::mem::take(&mut self.code.has_failed) {
                return self.refuse(pc, start);
            }
            if !goes_on {
                // Discarding a block overwrites its start with a jump.
                let room = (block + JUMP_BYTES).saturating_sub(self.code.here());
                return self.code.raw(&[0x90; JUMP_BYTES as usize][..room as usize]);
            }
            pc = instruction.next_ip();
            if self.batch.len() >= 2 * BATCH_INSTRUCTIONS || self.translated(pc).is_some() {
                return self.jump(JMP, pc);
            }
        }
    }

    /// Makes the translation of `pc`, at `start`, a stop. It is an error only if a thread gets there.
    fn refuse(&mut self, pc: u64, start: u64) {
        self.code.raw(&[0x90; JUMP_BYTES as usize]);
        self.links.retain(|link| link.displacement < start);
        self.code.bytes[(start - self.code.base) as usize] = JMP[0];
        self.code.aim(start + 1, self.code.here());
        self.emit_stop(pc, SiteKind::Untranslatable);
    }

    fn emit_stop(&mut self, pc: u64, kind: SiteKind) {
        let site = self.new_site(pc, kind, 0);
        self.code.spill_rcx();
        self.code.call(self.code.routines.site, site);
    }

    /// The instruction at `pc`, and the bytes that start there.
    fn decode(
        &mut self,
        process: &Process,
        pc: u64,
    ) -> (Instruction, [u8; LONGEST_INSTRUCTION as usize]) {
        let bytes = self.bytes_at(process, pc);
        (Decoder::with_ip(64, &bytes, pc, DecoderOptions::NONE).decode(), bytes)
    }

    /// Memory that does not change.
    fn bytes_at(&mut self, process: &Process, pc: u64) -> [u8; LONGEST_INSTRUCTION as usize] {
        let start = pc / CHUNK_BYTES * CHUNK_BYTES;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let mut chunk = vec![0xcc; (CHUNK_BYTES + LONGEST_INSTRUCTION) as usize];
            process.read_some(start, &mut chunk);
            chunk
        });
        *chunk[(pc - start) as usize..].first_chunk().expect("chunks overlap")
    }

    fn jump(&mut self, opcode: &[u8], target: u64) {
        let displacement = self.code.branch(opcode, 0);
        self.links.push(self.lookahead.link(displacement, target));
    }

    /// Adds a site whose stub starts here, and returns its number.
    fn new_site(&mut self, pc: u64, kind: SiteKind, stage: u8) -> u32 {
        let code = self.code.here() as u32;
        self.sites.push(Site {
            pc,
            kind,
            size: 0,
            repeated: false,
            adds: false,
            quiet: false,
            atomic: None,
            compares: false,
            is_bulk: false,
            stage,
            code,
        });
        self.sites.len() as u32 - 1
    }
}
