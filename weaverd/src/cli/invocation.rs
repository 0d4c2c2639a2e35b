//! A program with its arguments and surroundings.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::{Error, Result};
use crate::debuginfo::DebugFile;

#[derive(Clone, Debug)]
pub(super) struct Invocation {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Variables to add to ours.
    pub env: Vec<(OsString, OsString)>,
    pub directory: Option<PathBuf>,
}

impl Invocation {
    /// Finds the first word as a file, or else on `PATH`, and checks that it can be traced.
    pub fn resolve(mut command: Vec<OsString>) -> Result<Invocation> {
        let named = PathBuf::from(command.remove(0));
        let program = if named.as_os_str().as_encoded_bytes().contains(&b'/') {
            named.exists().then(|| named.clone()).ok_or(Error::NoProgram(named, ""))?
        } else {
            let path = env::var_os("PATH").unwrap_or_default();
            let folders = std::iter::once(".".into()).chain(env::split_paths(&path));
            let found = folders.map(|folder| folder.join(&named)).find(|file| file.is_file());
            found.ok_or(Error::NoProgram(named, " here or on PATH"))?
        };
        DebugFile::open(&program)?;
        Ok(Invocation { program, args: command, env: Vec::new(), directory: None })
    }

    /// The folder of the package that the program belongs to, or else the one it runs in.
    pub fn package(&self) -> PathBuf {
        self.variable("CARGO_MANIFEST_DIR").unwrap_or_default().into()
    }

    /// The test binary's name without cargo's hash.
    pub fn target(&self) -> String {
        let file = self.program.file_name().unwrap_or_default().to_string_lossy();
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
        file.rsplit_once('-')
            .filter(|(_, end)| is_hash(end))
            .map_or(&*file, |(name, _)| name)
            .into()
    }

    /// A variable as the program will see it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let added = self.env.iter().find(|(added, _)| added == name);
        added.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
    }

    /// A command that runs it untraced.
    pub fn command(&self) -> Command {
        self.command_with(&self.args)
    }

    /// A command that runs it untraced, with other arguments.
    pub fn command_with(&self, args: &[OsString]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).envs(self.env.iter().cloned());
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }

    /// Becomes the program, untraced. Returns only if that fails.
    pub fn exec(self) -> Error {
        let error = self.command().exec();
        Error::Start(self.program, error)
    }
}
