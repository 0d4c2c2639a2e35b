//! The ways in which a command cannot do its job. Each names its cause and the remedy.

use std::io;
use std::path::PathBuf;

use weaver::protocol::{VERSION, WireError};

use crate::debuginfo::LoadError;
use crate::engine;
use crate::explain;
use crate::replay::RegressionError;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Files(#[from] crate::files::Uncommitted),
    #[error(transparent)]
    Engine(#[from] engine::Error),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Regressions(#[from] RegressionError),
    #[error(transparent)]
    Debug(#[from] explain::DebugError),
    #[error("{0:?} does not exist{1}; check the path, and build the program first")]
    NoProgram(PathBuf, &'static str),
    #[error("cannot start {0:?}: {1}; check that it is installed and executable")]
    Start(PathBuf, io::Error),
    #[error("{0:?} is not a Rust test binary; search it with `weaverd explore -- PROGRAM`")]
    NotLibtest(PathBuf),
    #[error(
        "{0:?} would not list its tests: {1}\nWeaver's options go before the test binary, and \
         the harness's go after it."
    )]
    Listing(PathBuf, String),
    #[error("no test matches, so nothing was checked; see the names with `--list`")]
    NoTests,
    #[error("every test that matches is ignored, so nothing was checked; add `--include-ignored`")]
    OnlyIgnored,
    #[error("a token replays one test, but {0} match; name it: `-- TEST_BIN --exact NAME`")]
    NotOneTest(usize),
    #[error(
        "the program ended before the search that this token belongs to; give the same program \
         and arguments as in the report, or search again"
    )]
    SearchNotReached,
    #[error(
        "WEAVER_REPLAY holds a token from `--explore`, which plain `cargo test` cannot replay; run \
         `weaverd replay TOKEN -- TEST_BIN --exact NAME`, as in the report"
    )]
    WholeTestToken,
    #[error("cargo could not build the tests; correct what it reported above")]
    Build,
    #[error("the test's `{0}` option is wrong: {1}")]
    SourceOption(&'static str, String),
    #[error("cannot read the suppressions in {0:?}: {1}; check the path")]
    Suppressions(PathBuf, io::Error),
    #[error(
        "the test uses weaver-client {0}, but this is weaverd {VERSION}; install the matching one \
         with `cargo install --locked weaverd --version {0}`, or change the dependency"
    )]
    ClientVersion(String),
    #[error(
        "the test's request is garbled ({0}); rebuild the test and weaverd from the same version"
    )]
    Garbled(String),
    #[error(
        "the traced copy of this test ended before it reached this call. A test must make the \
         same calls to Weaver each time it runs, on its own thread.\n{0}"
    )]
    CopyEnded(String),
    #[error("{0}")]
    Client(String),
    #[error("interrupted; nothing was found in {0}")]
    Interrupted(String),
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Version(version) => Error::ClientVersion(version),
            WireError::Garbled(reason) => Error::Garbled(reason),
        }
    }
}
