//! Opening a FIFO, which waits for the other end. Whoever would open that is stopped meanwhile, so
//! the wait has to be in the model.

use libc::*;

use crate::engine::calls::{Call, Done, table};
use crate::engine::{Machine, Result, Wait};
use crate::process::OWN_SCRATCH;

impl Machine {
    pub(super) fn dispatch_without_blocking(&mut self, mut call: Call) -> Result<Done> {
        let processes = &mut self.state.world.processes;
        processes.has_fifos |= matches!(call.number, SYS_mknod | SYS_mknodat);
        let opened =
            table::opened_path(call).filter(|(_, flags)| flags & (O_NONBLOCK | O_PATH) == 0);
        let Some((path, flags)) = opened.filter(|_| self.opens_fifo(call)) else {
            return self.dispatch_with_faults(call);
        };
        let opening = &mut self.state.world.processes.opening;
        let earlier = opening.iter().position(|it| (it.0, it.1) == (call.thread, path));
        if let Some((_, _, descriptor)) = earlier.map(|index| opening.remove(index)) {
            return self.await_writer(call, path, descriptor);
        }
        let asked = call;
        call.arguments[1 + usize::from(call.number == SYS_openat)] |= O_NONBLOCK as u64;
        match self.dispatch_with_faults(call)? {
            Done::Returns(result)
                if result == -i64::from(ENXIO) && flags & O_ACCMODE == O_WRONLY =>
            {
                Ok(self.await_other_end(asked))
            }
            Done::Returns(descriptor @ 0..) => {
                let descriptor = descriptor as u64;
                self.process.syscall(SYS_fcntl, &[descriptor, F_SETFL as u64, flags as u64])?;
                self.after_kernel_change()?;
                if flags & O_ACCMODE == O_RDONLY {
                    return self.await_writer(asked, path, descriptor);
                }
                Ok(Done::Returns(descriptor as i64))
            }
            done => Ok(done),
        }
    }

    /// The kind of file that `open` or `openat` names, or 0 if there is none.
    pub(in crate::engine::calls) fn kind_to_open(&mut self, call: Call) -> Option<u32> {
        Some(self.file_named(call, usize::from(call.number == SYS_openat))?.0)
    }

    fn opens_fifo(&mut self, call: Call) -> bool {
        let processes = &self.state.world.processes;
        (processes.has_fifos || !processes.is_empty()) && self.kind_to_open(call) == Some(S_IFIFO)
    }

    /// Returns a FIFO's descriptor once the FIFO has had a writer.
    fn await_writer(&mut self, call: Call, path: u64, descriptor: u64) -> Result<Done> {
        // The read takes nothing, as the FIFO is empty. It finds the end unless there is a writer.
        if self.poll(&[(descriptor as i32, POLLIN)], 0)?[0]
            || self.process.attempt(SYS_read, &[descriptor, OWN_SCRATCH, 1])?.0 != 0
        {
            return Ok(Done::Returns(descriptor as i64));
        }
        self.state.world.processes.opening.push((call.thread, path, descriptor));
        Ok(self.await_other_end(call))
    }

    fn await_other_end(&mut self, call: Call) -> Done {
        self.state.world.descriptors.reach_outside |= !self.state.world.processes.has_fifos;
        self.block_and_retry(call, Wait::Kernel, self.attempts(call, None, true), 0)
    }
}
