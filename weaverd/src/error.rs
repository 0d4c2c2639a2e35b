//! Failures of Weaver itself. A bug in the subject is an outcome, never one of these.

use std::io;
use std::path::PathBuf;

/// A result whose error means that Weaver could not do its job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why Weaver could not do its job. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot read {}: {source}. Check the path, and build the program first", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is not an ELF program. Name the compiled binary, not a script or a source file", .0.display())]
    NotElf(PathBuf),
    #[error("{} is built for another architecture. Build it for x86_64 Linux", .0.display())]
    WrongArchitecture(PathBuf),
    #[error("cannot start {} under ptrace: {source}. `weaverd doctor` shows what this machine allows", path.display())]
    Launch { path: PathBuf, source: io::Error },
    #[error(
        "the program uses {what}, which Weaver cannot control, at {place}. Leave that call out of the searched test"
    )]
    Unsupported { what: String, place: String },
    #[error("the program went past Weaver's limit of {0}. Search a smaller test")]
    Limit(&'static str),
    #[error(
        "no execution finished within {seconds:.0} s; {state}. Give it longer with --seconds, or search a shorter test"
    )]
    TooLong { seconds: f64, state: String },
    #[error(
        "an execution switched threads or passed a position four million times, and was still running near {place}. Search a shorter test, or keep positions out of long loops"
    )]
    TooManyStops { place: String },
    #[error(
        "something outside Weaver ended the traced program with signal {0}. Run it again; if memory ran out, search a smaller test"
    )]
    Killed(i32),
    #[error(
        "an execution failed, but not again under the same schedule, so the program depends on something that Weaver does not control. Remove its use of outside files, servers or processes"
    )]
    Unrepeatable,
    #[error(
        "the program took another path when it was restarted. Make what it does before the search independent of outside files, servers and processes"
    )]
    Unrestartable,
    #[error(
        "cannot keep private copies of the program's files: {0}. Make room in TMPDIR, or set it to another folder"
    )]
    PrivateFiles(io::Error),
    #[error("{0}")]
    Directed(String),
    #[error("{0}")]
    Suppressions(String),
    #[error("interrupted")]
    Interrupted,
    #[error(
        "the test broke the client protocol: {0}. Use weaver-client and weaverd of the same version"
    )]
    Protocol(String),
    #[error("the program's memory at {0:#x} cannot be accessed")]
    Memory(u64),
    #[error("tracing failed: {0}. `weaverd doctor` shows what this machine allows")]
    System(#[from] io::Error),
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Error {
        match errno {
            // Only SIGKILL takes a stopped tracee away.
            nix::Error::ESRCH => Error::Killed(libc::SIGKILL),
            _ => Error::System(errno.into()),
        }
    }
}
