//! `splice` and `tee`, which can wait at either of two descriptors.

use libc::*;

use super::{Call, Done};
use crate::engine::{Machine, Result, Wait};

impl Machine {
    pub(super) fn splice(&mut self, mut call: Call) -> Result<Done> {
        let (output_at, flags_at) = if call.number == SYS_splice { (2, 5) } else { (1, 3) };
        let (input, output) = (call.arguments[0], call.arguments[output_at]);
        let asked = call.arguments[flags_at];
        call.arguments[flags_at] |= u64::from(SPLICE_F_NONBLOCK);
        // That flag covers only pipes. The attempt covers the input, and this the output.
        let status = self.process.syscall(SYS_fcntl, &[output, F_GETFL as u64])? as u64;
        self.process.syscall(SYS_fcntl, &[output, F_SETFL as u64, status | O_NONBLOCK as u64])?;
        let (result, input_blocks) = self.process.attempt(call.number, &call.arguments)?;
        self.process.syscall(SYS_fcntl, &[output, F_SETFL as u64, status])?;

        let blocks =
            input_blocks && status & O_NONBLOCK as u64 == 0 && asked != call.arguments[flags_at];
        if result != -i64::from(EAGAIN) || !blocks {
            self.state.world.inputs += u64::from(result > 0);
            return self.after_kernel_change().map(|()| Done::Returns(result));
        }
        let (input, output) = ((input as i32, POLLIN), (output as i32, POLLOUT));
        let awaited = if self.poll(&[input], 0)? == [true] { output } else { input };
        let state = self.attempts(call, None, true);
        Ok(self.block_and_retry(call, Wait::Descriptors([awaited].into()), state, 0))
    }
}
