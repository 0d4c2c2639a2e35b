//! Runs the `weaverd` command from a test and reads what it wrote.

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use serde_json::Value;
use tempfile::TempDir;

/// The controller under test.
pub const WEAVERD: &str = env!("WEAVERD");

/// A command that has ended. It displays as its status and output, for assertion messages.
#[derive(Debug)]
pub struct Ran {
    /// The exit status; `None` if a signal ended it.
    pub status: Option<i32>,
    /// Standard output and then standard error.
    pub output: String,
    /// The JSON records, one for each test or program.
    pub records: Vec<Value>,
    /// The folder that it ran in, which holds any reports given by relative paths.
    pub folder: TempDir,
}

impl Ran {
    /// The only record.
    #[track_caller]
    pub fn record(&self) -> &Value {
        assert_eq!(self.records.len(), 1, "expected one record: {self}");
        &self.records[0]
    }

    /// The replay token of the only record.
    #[track_caller]
    pub fn token(&self) -> &str {
        self.record()["replay"].as_str().unwrap_or_else(|| panic!("no token: {self}"))
    }

    /// Asserts the only record's verdict, and the exit status that goes with it.
    #[track_caller]
    pub fn assert_verdict(&self, verdict: &str) -> &Self {
        assert_eq!(self.record()["verdict"], verdict, "{self}");
        self.assert_status((verdict != "pass").into())
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn assert_status(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    /// Asserts that the output holds `text`.
    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.output.contains(text), "expected {text:?} in: {self}");
        self
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:?}\n{}", self.status, self.output)
    }
}

const RECORDS: &str = "records.json";

/// A command that is killed if it hangs, and whose surroundings set no Weaver options.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "120"]).arg(program).stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"WEAVER_") || name == "GITHUB_ACTIONS" {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end in an empty folder.
pub fn finish(command: &mut Command) -> Ran {
    let folder = TempDir::new().expect("a temporary folder can be made");
    let ended = command.current_dir(&folder).output().expect("the command can be started");
    let records = fs::read_to_string(folder.path().join(RECORDS)).unwrap_or_default();
    Ran {
        status: ended.status.code(),
        output: String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned(),
        records: records.lines().map(|line| serde_json::from_str(line).expect(line)).collect(),
        folder,
    }
}

/// Runs `weaverd SUBCOMMAND --json FILE ARGUMENTS`.
pub fn weaverd(subcommand: &str, arguments: &[&str]) -> Ran {
    finish(command(WEAVERD).args([subcommand, "--json", RECORDS]).args(arguments))
}

/// Runs `weaverd explore OPTIONS -- PROGRAM`.
pub fn explore(options: &[&str], program: &[&str]) -> Ran {
    weaverd("explore", &[options, &["--"], program].concat())
}

/// Runs `weaverd replay TOKEN -- PROGRAM`.
pub fn replay(token: &str, program: &[&str]) -> Ran {
    weaverd("replay", &[&[token, "--"], program].concat())
}

/// The path of the calling test binary.
pub fn test_binary() -> String {
    let path = env::current_exe().expect("a test knows its own path");
    path.into_os_string().into_string().expect("the target folder's path is UTF-8")
}

/// Runs `weaverd run OPTIONS` on one test of the calling binary, even an ignored one.
pub fn run_test(options: &[&str], name: &str) -> Ran {
    weaverd("run", &[options, &[&test_binary(), "--exact", name, "--include-ignored"]].concat())
}

/// One test of the calling binary, even an ignored one, as plain `cargo test` would run it.
pub fn plain_test(name: &str) -> Command {
    let mut command = command(test_binary());
    command.args(["--exact", name, "--include-ignored"]).env("WEAVERD", WEAVERD);
    command
}
