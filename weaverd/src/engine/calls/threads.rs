//! The life of threads, and what each has of its own.

use std::ops::Range;

use libc::*;

use super::{Call, Done, fails};
use crate::engine::machine::Phase;
use crate::engine::run::{Halt, STEP};
use crate::engine::{Error, Machine, Outcome, Result};
use crate::model::{Thread, World, random};
use crate::schedule::{Buffer, Readiness, StepKind, ThreadId};
use crate::sys::abi::Pace;
use crate::sys::abi::layout::MAX_THREADS;
use crate::sys::abi::quick_calls::{Attributes, SS_DISABLE};
use crate::translate::Position;

/// Thread ids start above any that the kernel hands out, so they are the same in every run.
pub(super) const FIRST_TID: u64 = 1 << 22;
/// A system call costs several times more from untranslated code, so a set-up that makes more than
/// this many goes on translated.
const MOST_NATIVE_STOPS: u32 = 4096;
const ARCH_SET_GS: i32 = 0x1001;
const ARCH_SET_FS: i32 = 0x1002;
const ARCH_GET_FS: i32 = 0x1003;
const ARCH_GET_GS: i32 = 0x1004;
const END_OF_USER_MEMORY: u64 = (1 << 47) - 4096;

/// The arguments of `clone`, `clone3`, `fork` or `vfork`.
#[derive(Default)]
pub(super) struct Cloning {
    pub flags: u64,
    /// The child's stack pointer, or 0 for the parent's.
    pub stack: u64,
    /// The lowest address of its stack, if that is known.
    stack_base: u64,
    pub parent_tid: u64,
    pub child_tid: u64,
    pub tls: u64,
}

impl Cloning {
    pub fn has(&self, flag: c_int) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }
}

impl Machine {
    fn cloning(&self, call: Call) -> Result<Cloning> {
        Ok(match (call.number, call.arguments) {
            (SYS_clone, [flags, stack, parent_tid, child_tid, tls, _]) => {
                Cloning { flags, stack, stack_base: 0, parent_tid, child_tid, tls }
            }
            (SYS_clone3, [arguments, ..]) => {
                let [flags, _, child_tid, parent_tid, _, base, size, tls] =
                    self.process.read_words(arguments)?;
                Cloning {
                    flags,
                    stack: base.wrapping_add(size),
                    stack_base: base,
                    parent_tid,
                    child_tid,
                    tls,
                }
            }
            _ => Cloning::default(),
        })
    }

    pub(super) fn spawns_thread(&self, call: Call) -> Result<bool> {
        Ok(self.cloning(call)?.has(CLONE_THREAD))
    }

    pub(super) fn clone_call(&mut self, call: Call) -> Result<Done> {
        let cloning = self.cloning(call)?;
        if !cloning.has(CLONE_THREAD) {
            // A child that runs natively needs every page of code. It may also send a signal for
            // which its parent spins, and only translated code can be interrupted.
            let World { mappings, signals, .. } = &self.state.world;
            let may_spin = signals.has_handlers() && self.state.phase != Phase::Searching;
            if may_spin || !mappings.random_pages.is_empty() {
                self.start_translating()?;
            }
            return self.spawn_process(call, &cloning);
        }
        if !std::mem::take(&mut self.state.harness_pending) {
            match self.state.phase {
                Phase::Outside if self.state.whole_program => {
                    return Ok(Done::Deferred(Halt::Spawn));
                }
                Phase::Preparing { until_race: false } => return Ok(Done::Deferred(Halt::Start)),
                // Threads may spin, and only translated code can be interrupted.
                _ if !self.state.translated => {
                    self.start_translating()?;
                    self.rewind_call(call.thread);
                    return Ok(Done::Jumped);
                }
                _ => {}
            }
        }
        self.spawn_thread(call.thread, &cloning)
    }

    fn spawn_thread(&mut self, parent: ThreadId, cloning: &Cloning) -> Result<Done> {
        let child = ThreadId(self.state.world.threads.len() as u16);
        if child.index() == MAX_THREADS {
            return Err(Error::Limit("32,768 threads in one execution"));
        }
        self.process.save_contexts()?;
        let mut context = *self.context(parent);
        let tid = FIRST_TID + u64::from(child.0);
        (context.tid, context.robust_list, context.signal_stack) = (tid, 0, [0, SS_DISABLE, 0]);
        context.pace = Pace { muted: self.first_muting(parent), ..Pace::fresh() };
        let Attributes { gs_base, barred_cpus, .. } = context.attributes;
        context.attributes = Attributes { gs_base, barred_cpus, ..Attributes::default() };
        (context.registers.rax, context.registers.rsp) = (0, cloning.stack);
        if cloning.has(CLONE_SETTLS) {
            context.registers.fs_base = cloning.tls;
        }
        for (flag, address) in
            [(CLONE_PARENT_SETTID, cloning.parent_tid), (CLONE_CHILD_SETTID, cloning.child_tid)]
        {
            if cloning.has(flag) {
                self.process.write(address, &(tid as u32).to_le_bytes())?;
            }
        }
        let exit_word = if cloning.has(CLONE_CHILD_CLEARTID) { cloning.child_tid } else { 0 };
        let Thread { priority, name, inherited_name, .. } = self.state.world.thread(parent);
        self.state.world.spawn(Thread {
            exit_word,
            priority: *priority,
            inherited_name: name.clone().or_else(|| inherited_name.clone()),
            parent: Some(parent),
            ..Thread::default()
        });
        self.state.world.note_thread_pointer(child, cloning.tls);
        self.state.positions.push(Position::Returning);
        *self.context_mut(child) = context;
        self.recorder.order(parent, child, false);
        if cloning.stack_base != 0 && cloning.has(CLONE_SETTLS) {
            // The thread's descriptor and thread-local storage sit on top of its stack.
            let top =
                cloning.tls.max(cloning.stack).next_multiple_of(crate::sys::abi::layout::PAGE);
            let [base, top] =
                [cloning.stack_base, top].map(|at| self.state.world.global_address(at));
            self.recorder.trace.stacks.push((self.recorder.steps, base..top));
        }
        self.recorder.checker.thread_starts(child, self.state.world.global_address(cloning.tls));
        Ok(Done::Returns(tid as i64))
    }

    pub(super) fn exit_thread(&mut self, call: Call) -> Result<Done> {
        let id = call.thread;
        self.abandon_robust_futexes(id)?;
        self.state.world.exit(id);
        self.readiness[id.index()] = Readiness::Exited;
        let word = self.state.world.thread(id).exit_word;
        if word != 0 && self.process.write(word, &[0; 4]).is_ok() {
            self.wake_futex(id, word, u32::MAX, 1);
        }
        if self.state.world.live().next().is_none() {
            return Ok(Done::Halts(Halt::Ended(Outcome::of_exit(call.arguments[0] as i32))));
        }
        Ok(Done::Suspended)
    }

    /// Brings what the agent knows of a thread up to date, before the thread runs.
    pub(in crate::engine) fn prepare_thread(&mut self, id: ThreadId) -> Result<()> {
        let (idle, searched) = (self.state.world.idle, self.is_searched());
        let attributes = &mut self.context_mut(id).attributes;
        attributes.idle = idle;
        if !std::mem::replace(&mut attributes.searched, searched) && searched {
            self.choose_address_reuse(id);
            self.note_global_allocator();
        }
        let is_set_up = !self.state.translated && self.state.phase != Phase::Searching;
        let world = &mut self.state.world;
        world.native_stops += u32::from(is_set_up);
        if is_set_up && world.native_stops > MOST_NATIVE_STOPS
            || self.state.translated && !world.mappings.random_pages.is_empty()
        {
            self.start_translating()?;
        }
        if self.state.world.mappings.is_surveyed { Ok(()) } else { self.survey_program() }
    }

    /// Whether accesses to memory are steps of a search.
    pub(super) fn is_searched(&self) -> bool {
        self.state.phase == Phase::Searching && self.state.translated
    }

    /// Whether a thread is in the bookkeeping of std or libc, where nothing is a step.
    pub(super) fn is_muted(&self, id: ThreadId) -> bool {
        self.context(id).pace.muted != 0
    }

    /// Makes a step of a call that is usually none, because this time other threads could tell when
    /// it is made. If this says true, the thread takes that step and then makes the call again.
    /// `changed` is the memory whose accesses it conflicts with.
    pub(super) fn take_step_first(&mut self, call: Call, changed: Option<&Range<u64>>) -> bool {
        let id = call.thread;
        if std::mem::take(&mut self.state.world.thread_mut(id).has_taken_step) {
            let trace = &mut self.recorder.trace;
            if let Some(range) = changed.filter(|_| trace.steps.len() as u64 == self.recorder.steps)
            {
                let size = u32::try_from(range.end - range.start).unwrap_or(u32::MAX);
                let step = (trace.steps.len() as u32).saturating_sub(1);
                let address = self.state.world.global_address(range.start);
                trace.buffers.push(Buffer { step, address, size, writes: true });
            }
            return false;
        }
        if !self.is_searched() || self.is_muted(id) {
            return false;
        }
        self.state.world.thread_mut(id).has_taken_step = true;
        self.context_mut(id).pace.call_flags = STEP;
        self.recorder.returns_as(id, StepKind::Syscall, 0);
        self.place(id, self.registers(id).rip - super::SYSCALL_BYTES, Position::Returning);
        true
    }

    /// The live thread with this kernel id.
    pub(super) fn thread_with_tid(&self, tid: u64) -> Option<ThreadId> {
        self.state.world.live().map(|(id, _)| id).find(|id| self.tid(*id) as u32 == tid as u32)
    }

    pub(in crate::engine) fn draw_random(&mut self, id: ThreadId, bytes: &mut [u8]) {
        self.state.world.inputs += 1;
        let seed = if bytes.is_empty() { self.seed } else { self.seed_for(id) };
        let thread = self.state.world.thread_mut(id);
        thread.random_draws += 1;
        random::fill(seed, id, thread.random_draws, bytes);
    }

    pub(super) fn give_random(&mut self, id: ThreadId, address: u64, len: u64) -> Result<i64> {
        let mut bytes = vec![0; len.min(32 << 20) as usize];
        self.draw_random(id, &mut bytes);
        self.process.write(address, &bytes).map(|()| bytes.len() as i64)
    }

    pub(super) fn thread_call(&mut self, call: Call) -> Result<Done> {
        let (id, [first, second, ..]) = (call.thread, call.arguments);
        Ok(Done::Returns(match (call.number, first as i32) {
            (SYS_set_tid_address, _) => {
                self.state.world.thread_mut(id).exit_word = first;
                self.tid(id) as i64
            }
            (SYS_getrandom, _) if !are_random_flags(call.arguments[2] as u32) => {
                return fails(EINVAL);
            }
            (SYS_getrandom, _) => self.give_random(id, first, second)?,
            (SYS_getcpu, _) => {
                let answers = [(first, self.context(id).attributes.cpu()), (second, 0)];
                for (address, value) in answers.into_iter().filter(|(address, _)| *address != 0) {
                    self.process.write(address, &value.to_le_bytes())?;
                }
                0
            }
            (SYS_arch_prctl, ARCH_SET_FS | ARCH_SET_GS) if second >= END_OF_USER_MEMORY => {
                return fails(EPERM);
            }
            (SYS_arch_prctl, ARCH_SET_GS) if !self.process.shared.control().sets_fs_base => {
                return Err(self.unsupported(id, "a gs base, on a kernel without FSGSBASE".into()));
            }
            (SYS_arch_prctl, ARCH_SET_GS) => {
                self.context_mut(id).attributes.gs_base = second;
                0
            }
            (SYS_arch_prctl, code @ (ARCH_GET_FS | ARCH_GET_GS)) => {
                let (fs, gs) = (self.registers(id).fs_base, self.context(id).attributes.gs_base);
                self.process.write_words(second, &[if code == ARCH_GET_FS { fs } else { gs }])?;
                0
            }
            (SYS_arch_prctl, ARCH_SET_FS) => {
                self.context_mut(id).registers.fs_base = second;
                0
            }
            (SYS_prctl, PR_SET_NAME) => {
                let name = self.read_string(second);
                if name.is_empty() {
                    self.process.read(second, &mut [0])?;
                }
                self.set_name(id, &name);
                0
            }
            (SYS_prctl, PR_GET_NAME) if self.kernel_name(id).is_some() => {
                let name = format!("{:\0<16}", self.kernel_name(id).unwrap_or_default());
                self.process.write(second, &name.as_bytes()[..16]).map(|()| 0)?
            }
            _ => {
                self.process.tainted = true;
                self.pass(call)?
            }
        }))
    }
}

fn are_random_flags(flags: u32) -> bool {
    const CONTRARY: u32 = GRND_INSECURE | GRND_RANDOM;
    flags & !(GRND_NONBLOCK | CONTRARY) == 0 && flags & CONTRARY != CONTRARY
}
