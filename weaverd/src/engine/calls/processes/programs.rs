//! `execve`: a process starts another program, and stays under control.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use libc::*;

use crate::engine::calls::{Call, Done, fails};
use crate::engine::machine::Phase;
use crate::engine::{Error, Launch, Machine, Result};
use crate::model::processes::ProcessId;
use crate::model::random;
use crate::process::Image;
use crate::sys::abi::Pace;
use crate::sys::abi::layout::NO_SIGNALS;
use crate::sys::abi::quick_calls::{Attributes, SS_DISABLE};
use crate::translate::Position;

impl Machine {
    pub(super) fn read_text(&self, address: u64) -> OsString {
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

    pub(super) fn directory(&self) -> PathBuf {
        std::fs::read_link(self.process.tracee().proc_path("cwd")).unwrap_or_default()
    }

    pub(in crate::engine::calls) fn is_missing(&self, path: u64) -> bool {
        !self.directory().join(self.read_text(path)).exists()
    }

    /// The program to search in place of this one, if `call` executes one and nothing is lost by
    /// launching it afresh.
    pub(in crate::engine::calls) fn replacement(&self, call: Call) -> Result<Option<Launch>> {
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
        let env: Vec<_> = self.read_texts(environment)?.into_iter().filter_map(variable).collect();
        // A launch adds to weaverd's environment, and so cannot take anything out of it.
        if std::env::vars_os().any(|(name, _)| env.iter().all(|(kept, _)| *kept != name)) {
            return Ok(None);
        }
        Ok(Some(Launch {
            program,
            args: self.read_texts(arguments)?.into_iter().skip(1).collect(),
            env,
            directory: Some(self.directory()),
            ..Launch::default()
        }))
    }

    pub(in crate::engine::calls) fn execute_call(&mut self, call: Call) -> Result<Done> {
        if call.number == SYS_execve && self.is_missing(call.arguments[0]) {
            return fails(ENOENT);
        }
        let searching = self.state.phase == Phase::Searching;
        if !searching && !self.state.whole_program {
            return self.execute_natively(call);
        }
        let obstacle = self.obstacle(call);
        let block = if obstacle.is_none() { self.process.open_shared_block()? } else { None };
        let Some(block) = block else {
            return self.execute_uncontrolled(call, obstacle.unwrap_or("has changed its user"));
        };
        if let Some(errno) = self.process.replace_image(call.number, &call.arguments)? {
            self.process.syscall(SYS_close, &[block as u64])?;
            return Ok(Done::Returns(errno));
        }
        if searching {
            self.found_tree()?;
        }
        self.start_program(call, block)
    }

    /// Why the program that `call` names cannot be controlled, if it cannot.
    fn obstacle(&mut self, call: Call) -> Option<&'static str> {
        let path = self.directory().join(self.read_text(call.arguments[0]));
        let file = path.metadata().ok().filter(|_| call.number == SYS_execve)?;
        if file.is_file() && file.mode() & (S_ISUID | S_ISGID) != 0 {
            return Some("executes a setuid or setgid program");
        }
        match self.image(&path).is_none().then(|| Image::open(&path)) {
            Some(Err(Error::WrongArchitecture(_))) => Some("executes a program that is not x86_64"),
            Some(Err(Error::Unreadable { .. })) => Some("executes a program that cannot be read"),
            _ => None,
        }
    }

    fn execute_uncontrolled(&mut self, call: Call, why: &str) -> Result<Done> {
        if self.current() == ProcessId::FIRST {
            if self.state.world.processes.those(|other| other.is_controlled()).len() > 1 {
                let what = "a program that Weaver cannot enter, while it has children";
                return Err(self.unsupported(call.thread, what.into()));
            }
            self.note_gap(format!("the program {why}, and so runs outside the scheduler"));
            return self.execute_natively(call);
        }
        self.prepare_release(call.thread)?;
        let Some(errno) = self.process.replace_image(call.number, &call.arguments)? else {
            return self.release_process(why);
        };
        self.process.syscall(SYS_rt_sigprocmask, &[SIG_SETMASK as u64, NO_SIGNALS, 0, 8])?;
        Ok(Done::Returns(errno))
    }

    /// Takes control of a process that is before the first instruction of a new program.
    fn start_program(&mut self, Call { thread, .. }: Call, block: i32) -> Result<Done> {
        let Some(image) = self.process.program().and_then(|path| self.image(&path)) else {
            if self.current() == ProcessId::FIRST {
                return Err(self.unsupported(thread, "a program that cannot be read".into()));
            }
            return self.release_process("executes a program that cannot be read");
        };
        let name = Some(self.scratch.view.borrow().path_in_view(image.path.clone()).into());
        self.end_threads(Some(thread));
        let record = self.state.world.thread_mut(thread);
        (record.name, record.inherited_name) = (None, None);
        (record.exit_word, record.unfinished) = (0, None);
        let mut random = [0; 16];
        random::fill(self.seed, thread, 0, &mut random);
        let loaded = self.process.boot_member(thread.index(), block, image, random)?;
        self.set_loaded(loaded);
        self.forget_program();
        self.delete_signal_timers();
        self.state.positions[thread.index()] = Position::Instruction;
        let (control, context) = self.process.shared.control_and_context(thread.index());
        (context.tid, context.pace) = (control.pid, Pace::fresh());
        (context.robust_list, context.signal_stack) = (0, [0, SS_DISABLE, 0]);
        let Attributes { barred_cpus, idle, .. } = context.attributes;
        context.attributes = Attributes { barred_cpus, idle, ..Attributes::default() };
        let id = self.current();
        if let Some(process) = self.state.world.processes.all.get_mut(id.index()) {
            (process.space, process.program, process.shared) = (id, name, Vec::new());
            process.has_executed = true;
            self.return_memory(id);
        }
        self.after_kernel_change().map(|()| Done::Jumped)
    }
}
