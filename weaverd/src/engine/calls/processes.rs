//! Starting other processes and waiting for them.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use libc::*;

use super::threads::Cloning;
use super::{Call, Done};
use crate::engine::run::Halt;
use crate::engine::{Launch, Machine, Outcome, Result, Wait};
use crate::process::{Image, Inheritance, word_bytes};
use crate::schedule::ThreadId;
use crate::sys::Event;
use crate::sys::abi::layout::SCRATCH;

impl Machine {
    /// The calls that make real what `thread` has only in the model.
    fn inheritance(&mut self, thread: ThreadId) -> Vec<Inheritance> {
        let mut words = vec![self.context(thread).signal_mask];
        let mut calls = vec![
            (SYS_prctl, [PR_SET_TSC as u64, PR_TSC_ENABLE as u64, 0, 0]),
            (SYS_rt_sigprocmask, [SIG_SETMASK as u64, SCRATCH, 0, 8]),
        ];
        for (number, action) in self.state.world.signals.actions.iter() {
            calls
                .push((SYS_rt_sigaction, [*number as u64, SCRATCH + 8 * words.len() as u64, 0, 8]));
            words.extend(action);
        }
        self.process.shared.write(SCRATCH, &word_bytes(&words));
        calls
    }

    pub(super) fn spawn_process(&mut self, call: Call, cloning: &Cloning) -> Result<Done> {
        self.recorder.trace.open_ended = true;
        let mut registers = self.registers(call.thread);
        registers.rax = 0;
        if cloning.stack != 0 {
            registers.rsp = cloning.stack;
        }
        let inheritance = self.inheritance(call.thread);
        let result =
            self.process.spawn_child(call.number, &call.arguments, &registers, &inheritance)?;
        self.after_kernel_change()?;
        Ok(Done::Returns(result))
    }

    fn read_text(&self, address: u64) -> OsString {
        OsString::from_vec(self.read_string(address))
    }

    fn read_texts(&self, mut list: u64) -> Result<Vec<OsString>> {
        let mut texts = Vec::new();
        while let [text @ 1..=u64::MAX] = self.process.read_words(list)? {
            texts.push(self.read_text(text));
            list += 8;
        }
        Ok(texts)
    }

    fn directory(&self) -> PathBuf {
        std::fs::read_link(self.process.tracee().proc_path("cwd")).unwrap_or_default()
    }

    pub(super) fn is_missing(&self, path: u64) -> bool {
        !self.directory().join(self.read_text(path)).exists()
    }

    /// The program to search in place of this one, if `call` executes one and nothing is lost by
    /// launching it afresh.
    pub(super) fn replacement(&self, call: Call) -> Result<Option<Launch>> {
        let state = &self.state;
        if call.number != SYS_execve
            || !state.whole_program
            || state.entangled
            || state.world.threads.len() > 1
        {
            return Ok(None);
        }
        let [path, arguments, environment, ..] = call.arguments;
        let path = self.read_text(path);
        let program = if path == "/proc/self/exe" {
            self.modules()[0].path.clone()
        } else {
            self.directory().join(path)
        };
        if Image::open(&program).is_err() {
            return Ok(None);
        }
        let variable = |text: OsString| {
            let (name, value) =
                text.as_bytes().split_at(text.as_bytes().iter().position(|byte| *byte == b'=')?);
            Some((OsString::from_vec(name.into()), OsString::from_vec(value[1..].into())))
        };
        Ok(Some(Launch {
            program,
            args: self.read_texts(arguments)?.into_iter().skip(1).collect(),
            env: self.read_texts(environment)?.into_iter().filter_map(variable).collect(),
            directory: Some(self.directory()),
            ..Launch::default()
        }))
    }

    pub(super) fn execute_call(&mut self, call: Call) -> Result<Done> {
        if call.number == SYS_execve && self.is_missing(call.arguments[0]) {
            return super::fails(ENOENT);
        }
        let inheritance = self.inheritance(call.thread);
        self.in_call = Some(call.number as u64);
        let outcome = match self.process.execute(call.number, &call.arguments, &inheritance)? {
            Ok(Event::Killed(signal)) => Outcome::Signal { signal, thread: call.thread },
            Ok(Event::Exited(status)) => Outcome::of_exit(status),
            Ok(_) => Outcome::Abandoned,
            Err(errno) => return Ok(Done::Returns(errno)),
        };
        Ok(Done::Halts(Halt::Ended(outcome)))
    }

    pub(super) fn wait_for_child(&mut self, mut call: Call) -> Result<Done> {
        let options = if call.number == SYS_wait4 { 2 } else { 3 };
        let waits = call.arguments[options] as i32 & WNOHANG == 0;
        call.arguments[options] |= WNOHANG as u64;
        self.process.children.settle()?;
        let result = self.pass(call)?;
        const PID_IN_INFO: u64 = 16;
        let info = call.arguments[2];
        let found = result != 0
            || call.number == SYS_waitid
                && (info == 0 || self.process.read_u32(info + PID_IN_INFO)? != 0);
        if found || !waits {
            return Ok(Done::Returns(result));
        }
        Ok(self.block_and_retry(call, Wait::Kernel, self.attempts(call, None, true), 0))
    }
}
