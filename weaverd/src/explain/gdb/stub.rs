//! Speaks gdb's remote protocol, on a thread of its own, by asking the thread that traces.

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;

use crossbeam_channel::{Sender, bounded};
use gdbstub::common::{Signal, Tid};
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, MultiThreadStopReason};
use gdbstub::target::ext::auxv;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps,
};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};
use gdbstub_arch::x86::X86_64_SSE;
use gdbstub_arch::x86::reg::X86_64CoreRegs;
use object::Object;

use crate::debuginfo::DebugFile;
use crate::engine::{Machine, Status};
use crate::explain::wording::thread_names;
use crate::schedule::ThreadId;

pub type Stop = MultiThreadStopReason<u64>;

/// What gdb wants of the thread that traces.
pub enum Request {
    Look(Box<dyn FnOnce(&Machine) + Send>),
    /// Go on, and say where it stopped.
    Resume(Resumption, Sender<Stop>),
}

/// When to stop next.
#[derive(Clone, Default)]
pub struct Resumption {
    pub breakpoints: BTreeSet<u64>,
    /// The thread that stops after one instruction.
    pub stepping: Option<ThreadId>,
    /// Whether gdb expects to hear of no other thread. The schedule may run them all the same.
    pub locked: bool,
}

struct Stub {
    requests: Sender<Request>,
    resumption: Resumption,
    /// gdb takes the first thread listed to be the one that stopped.
    first: ThreadId,
}

/// The tracing thread has gone.
type Gone = &'static str;

/// gdb's number for a thread.
pub fn tid(thread: ThreadId) -> Tid {
    Tid::MIN.saturating_add(thread.index())
}

fn thread(tid: Tid) -> ThreadId {
    ThreadId((tid.get() - 1) as u16)
}

/// Serves gdb until it disconnects.
pub fn serve(connection: UnixStream, requests: Sender<Request>, first: ThreadId) {
    let mut stub = Stub { requests, resumption: Resumption::default(), first };
    // However the connection ends, the replay just runs on.
    let _ = GdbStub::new(connection).run_blocking::<Stub>(&mut stub);
}

impl Stub {
    fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Machine) -> T + Send + 'static,
    ) -> Result<T, Gone> {
        let (reply, answer) = bounded(1);
        let request = Request::Look(Box::new(move |machine| drop(reply.send(look(machine)))));
        self.requests.send(request).ok().and_then(|()| answer.recv().ok()).ok_or("the replay ended")
    }
}

impl BlockingEventLoop for Stub {
    type Target = Stub;
    type Connection = UnixStream;
    type StopReason = Stop;

    fn wait_for_stop_reason(
        stub: &mut Stub,
        _: &mut UnixStream,
    ) -> Result<Event<Stop>, WaitForStopReasonError<Gone, std::io::Error>> {
        let (reply, stop) = bounded(1);
        let sent = stub.requests.send(Request::Resume(stub.resumption.clone(), reply));
        let stop = sent.ok().and_then(|()| stop.recv().ok());
        Ok(Event::TargetStopped(stop.unwrap_or(Stop::Terminated(Signal::SIGKILL))))
    }

    fn on_interrupt(_: &mut Stub) -> Result<Option<Stop>, Gone> {
        Ok(None)
    }
}

impl Target for Stub {
    type Arch = X86_64_SSE;
    type Error = Gone;

    fn base_ops(&mut self) -> BaseOps<'_, X86_64_SSE, Gone> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<auxv::AuxvOps<'_, Self>> {
        Some(self)
    }
}

/// Writes are refused, since they would make it another execution.
impl MultiThreadBase for Stub {
    fn read_registers(&mut self, into: &mut X86_64CoreRegs, tid: Tid) -> TargetResult<(), Self> {
        let find = move |machine: &Machine| {
            machine.threads().find(|id| *id == thread(tid)).map(|id| machine.registers(id))
        };
        let r = self.look(find).map_err(TargetError::Fatal)?.ok_or(TargetError::NonFatal)?;
        into.regs = [
            r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ];
        (into.rip, into.eflags) = (r.rip, r.rflags as u32);
        Ok(())
    }

    fn write_registers(&mut self, _: &X86_64CoreRegs, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn read_addrs(&mut self, address: u64, into: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        let mut bytes = vec![0; into.len()];
        let read = self.look(move |machine| {
            machine.read_in(thread(tid), address, &mut bytes).then_some(bytes)
        });
        into.copy_from_slice(&read.map_err(TargetError::Fatal)?.ok_or(TargetError::NonFatal)?);
        Ok(into.len())
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<(), Gone> {
        let first = self.first;
        let mut live: Vec<ThreadId> = self.look(move |machine| {
            machine
                .in_same_program(first)
                .filter(|thread| machine.status(*thread) != Status::Exited)
                .collect()
        })?;
        live.sort_by_key(|thread| *thread != self.first);
        live.into_iter().map(tid).for_each(list);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl ThreadExtraInfo for Stub {
    fn thread_extra_info(&self, tid: Tid, into: &mut [u8]) -> Result<usize, Gone> {
        let name =
            self.look(move |machine| thread_names(machine).get(thread(tid).index()).cloned())?;
        Ok(fill(into, crate::report::printable(&name.unwrap_or_default()).as_bytes()))
    }
}

fn fill(buffer: &mut [u8], bytes: &[u8]) -> usize {
    let length = buffer.len().min(bytes.len());
    buffer[..length].copy_from_slice(&bytes[..length]);
    length
}

/// From the entry point gdb works out where the program is loaded, and from that its libraries.
impl auxv::Auxv for Stub {
    fn get_auxv(&self, offset: u64, length: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        let first = self.first;
        let entry = self.look(move |machine| {
            let program = machine.modules_of(first).first()?;
            Some(program.bias + DebugFile::open(&program.path).ok()?.elf().entry())
        });
        let entry = entry.map_err(TargetError::Fatal)?.ok_or(TargetError::NonFatal)?;
        let vector = [libc::AT_ENTRY, entry, libc::AT_NULL, 0].map(u64::to_le_bytes).concat();
        let rest = vector.get(offset as usize..).unwrap_or_default();
        Ok(fill(into, &rest[..length.min(rest.len())]))
    }
}

impl MultiThreadResume for Stub {
    fn resume(&mut self) -> Result<(), Gone> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Gone> {
        (self.resumption.stepping, self.resumption.locked) = (None, false);
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<(), Gone> {
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Stub {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<(), Gone> {
        self.resumption.stepping = Some(thread(tid));
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Stub {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Gone> {
        self.resumption.locked = true;
        Ok(())
    }
}

impl Breakpoints for Stub {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.resumption.breakpoints.insert(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.resumption.breakpoints.remove(&address))
    }
}
