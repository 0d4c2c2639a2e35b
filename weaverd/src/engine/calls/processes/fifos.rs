//! Opening a FIFO, which waits for the other end. Whoever would open that is stopped meanwhile, so
//! the wait has to be in the model.

use std::os::unix::fs::FileTypeExt;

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
        let Some((path, flags)) = opened.filter(|(path, _)| self.may_be_fifo(*path)) else {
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
                if is_fifo(self.process.tracee().descriptor_path(descriptor)) {
                    self.after_kernel_change()?;
                    if flags & O_ACCMODE == O_RDONLY {
                        return self.await_writer(asked, path, descriptor);
                    }
                }
                Ok(Done::Returns(descriptor as i64))
            }
            done => Ok(done),
        }
    }

    fn may_be_fifo(&self, path: u64) -> bool {
        let processes = &self.state.world.processes;
        processes.has_fifos
            || !processes.is_empty() && is_fifo(self.directory().join(self.read_text(path)))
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

fn is_fifo(path: impl AsRef<std::path::Path>) -> bool {
    std::fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo())
}
