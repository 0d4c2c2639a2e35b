//! Puts the subject's calls through its private view of the files.

use std::time::Duration;

use libc::*;

use super::table::{self, Footprint};
use super::{Call, Done};
use crate::engine::{Error, Machine, Result};
use crate::files::{Failure, Guest, Plan, Request};
use crate::model::descriptors::Kind;
use crate::sys::abi::layout::SCRATCH;
use crate::sys::abi::quick_calls::REALTIME_START;

/// The part of the scratch memory that holds rewritten arguments, while other calls use the rest.
const STASH: std::ops::Range<u64> = SCRATCH + 0x13_0000..SCRATCH + 0x1b_0000;

struct Caller<'p> {
    machine: &'p mut Machine,
    stash: u64,
}

impl Guest for Caller<'_> {
    fn pid(&self) -> i32 {
        self.machine.process.tracee().pid()
    }

    fn is_own_id(&self, id: u64) -> bool {
        id == self.machine.process.shared.control().pid
            || self.machine.thread_with_tid(id).is_some()
    }

    fn runs_alone(&self) -> bool {
        true
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(REALTIME_START + self.machine.now())
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.machine.process.read_some(address, buffer)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.machine.process.write(address, bytes).is_ok()
    }

    fn stash(&mut self, bytes: &[u8]) -> Result<u64> {
        let address = self.stash;
        self.stash += bytes.len().next_multiple_of(8) as u64;
        if self.stash > STASH.end {
            return Err(Error::Limit("65,536 arguments to a script"));
        }
        self.machine.process.shared.write(address, bytes);
        Ok(address)
    }

    fn call(&mut self, number: c_long, arguments: &[u64]) -> Result<i64> {
        self.machine.process.syscall(number, arguments)
    }
}

impl Machine {
    fn caller(&mut self) -> Caller<'_> {
        Caller { machine: self, stash: STASH.start }
    }

    /// See [`crate::files::View::look_up`].
    pub(super) fn look_up(&mut self, start: u64, path: &[u8]) -> Option<(u32, std::path::PathBuf)> {
        self.scratch.view.clone().borrow_mut().look_up(&self.caller(), start, path)
    }

    pub(super) fn call_in_view(&mut self, call: Call, footprint: Footprint) -> Result<Done> {
        if self.names_process_file(call)
            && let Some(done) = self.open_thread_file(call)?
        {
            return Ok(done);
        }
        if self.is_beside_view(call) {
            return self.carry_out(call, footprint);
        }
        let view = self.scratch.view.clone();
        // Another process may have copied a file since this one's last call.
        self.follow_copies(call)?;
        let request = Request { number: call.number, arguments: call.arguments };
        let plan = view.borrow_mut().enter(&mut self.caller(), request);
        let plan = plan.map_err(|failure| self.refusal(call, failure))?;
        self.shares_machine |= view.borrow().shares_machine;
        let (request, sequel) = match plan {
            Plan::Unchanged => {
                return self.follow_copies(call).and_then(|()| self.carry_out(call, footprint));
            }
            Plan::Returns(result) => return self.note_answered(call, footprint, result),
            Plan::Becomes(request, sequel) => (request, sequel),
        };
        let Request { number, arguments } = request;
        let done = self.carry_out(Call { number, arguments, ..call }, footprint)?;
        if let Done::Returns(result) = done {
            view.borrow_mut().leave(&mut self.caller(), sequel, result)?;
            self.follow_copies(call)?;
        }
        Ok(done)
    }

    /// Whether a call opens a file of the kernel's own, and not a link from `/proc` to another.
    fn names_process_file(&self, call: Call) -> bool {
        let Some((address, _)) = table::opened_path(call) else { return false };
        let path = self.read_string(address);
        let is_link = |name: &[u8]| matches!(name, b"cwd" | b"root" | b"exe" | b"..");
        (path.starts_with(b"/proc/") || path.starts_with(b"/sys/"))
            && memchr::memmem::find(&path, b"/fd/").is_none()
            && !path.split(|byte| *byte == b'/').any(is_link)
    }

    /// Whether a call moves bytes through a descriptor that is known to be no file of the view.
    fn is_beside_view(&self, call: Call) -> bool {
        let kind = self.state.world.descriptors.kind(call.arguments[0]);
        matches!(call.number, SYS_write | SYS_writev | SYS_fstat)
            && matches!(kind, Some(Kind::Output | Kind::Name(_) | Kind::Timer(_)))
    }

    fn follow_copies(&mut self, call: Call) -> Result<()> {
        let moved = self.scratch.view.clone().borrow_mut().catch_up(&mut self.caller());
        self.process.tainted |= moved.map_err(|failure| self.refusal(call, failure))?;
        Ok(())
    }

    fn refusal(&self, call: Call, failure: Failure) -> Error {
        failure.into_error(|| self.source_line(call.thread))
    }

    /// Notes what the model must know of a call that the view has carried out.
    fn note_answered(&mut self, call: Call, footprint: Footprint, result: i64) -> Result<Done> {
        match call.number {
            _ if result < 0 => return Ok(Done::Returns(result)),
            _ if table::opens_descriptor(call) => self.note_opened(result, Kind::Other),
            SYS_bind => self.note_bound(call.arguments[0])?,
            SYS_getdents | SYS_getdents64 => self.state.world.inputs += 1,
            _ => {}
        }
        self.follow_copies(call)?;
        if footprint >= Footprint::Shared {
            self.after_kernel_change()?;
        }
        Ok(Done::Returns(result))
    }

    /// The path that the program knows a descriptor's file by, or else its kind, such as `pipe`.
    pub fn descriptor_name(&self, descriptor: i32) -> Option<String> {
        let link = std::fs::read_link(self.process.tracee().descriptor_path(descriptor as u64));
        let name = self.scratch.view.borrow().path_in_view(link.ok()?).display().to_string();
        if name.starts_with('/') {
            return Some(name);
        }
        let kind = name.strip_prefix("anon_inode:").unwrap_or(&name).split(':').next()?;
        Some(kind.trim_matches(['[', ']']).into())
    }
}
