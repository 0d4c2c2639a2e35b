//! The commands and their options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{FalseyValueParser, RangedU64ValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};

use super::Invocation;
use super::values::{Given, List, Time, budget, seconds};
use crate::replay::{Token, read_pasted};
use crate::report::Outputs;
use crate::schedule::{Check, Fault};
use crate::search::{Shard, StrategyName};

const AFTER_HELP: &str = "\
Examples:
  weaverd test --explore              search the ordinary tests of the crate in this folder
  weaverd explore -- ./server --demo  search any program
  weaverd replay w2-... -- ./server   run one reported schedule again

Exit status: 0 nothing found; 1 a bug found or a test failed; 2 Weaver could not do its job.";

/// Finds, explains and replays thread-interleaving bugs in unmodified Linux programs.
#[derive(Debug, Parser)]
#[command(name = "weaverd", version, after_help = AFTER_HELP)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Runs each test of a test binary in its own traced process
    Run {
        #[command(flatten)]
        options: TestOptions,
        /// The test binary, then filters and other arguments for its harness
        #[arg(help_heading = None)]
        #[arg(value_name = "TEST_BIN", required = true, trailing_var_arg = true)]
        #[arg(value_hint = ValueHint::CommandWithArguments)]
        command: Vec<OsString>,
    },
    /// Builds a crate's tests with cargo, then runs them as `run` does
    Test {
        #[command(flatten)]
        options: TestOptions,
        /// Arguments as for `cargo test`
        #[arg(help_heading = None)]
        #[arg(value_name = "CARGO_ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
        cargo: Vec<OsString>,
    },
    /// Searches the interleavings of any program
    Explore {
        #[command(flatten)]
        search: SearchFlags,
        #[command(flatten)]
        files: ReportFiles,
        #[command(flatten)]
        program: Program,
    },
    /// Runs one reported schedule again
    Replay {
        /// The token from the report, or @FILE for one in a file
        #[arg(value_parser = read_pasted)]
        token: Token,
        /// Stop at the failure and hand the process to gdb
        #[arg(long)]
        gdb: bool,
        /// An argument for gdb; may be repeated
        #[arg(long, value_name = "ARG", requires = "gdb", allow_hyphen_values = true)]
        gdb_arg: Vec<OsString>,
        #[command(flatten)]
        search: SearchFlags,
        #[command(flatten)]
        files: ReportFiles,
        /// The program and its arguments, as in the report
        #[arg(help_heading = None)]
        #[arg(value_name = "PROGRAM", required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Checks that this machine, and a program if one is given, can be traced
    Doctor {
        /// A program or test binary to examine
        #[arg(value_hint = ValueHint::ExecutablePath)]
        program: Option<PathBuf>,
    },
    /// Prints a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Traces a copy of one test for the client library
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        test: Option<String>,
        #[command(flatten)]
        search: SearchFlags,
        #[command(flatten)]
        program: Program,
    },
    /// Stands in for cargo's runner, and tells `weaverd test` what cargo would have run
    #[command(hide = true)]
    Enlist(Program),
    /// Loses an update in some interleavings, for `weaverd doctor` to find
    #[command(hide = true)]
    SampleRace,
}

#[derive(Debug, Args)]
pub(super) struct Program {
    /// The program and its arguments
    #[arg(help_heading = None)]
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub(super) struct TestOptions {
    /// Search ordinary #[test]s too
    #[arg(long)]
    pub explore: bool,
    /// One budget for all the tests, spent on those that still show new behaviour
    #[arg(long, value_name = "TIME", env = "WEAVER_TOTAL", value_parser = budget)]
    #[arg(allow_hyphen_values = true)]
    pub total: Option<Duration>,
    #[command(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    pub files: ReportFiles,
}

/// Options that win over those in a test's source. The variables reach plain `cargo test`.
#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Search", about = None, long_about = None)]
pub(super) struct SearchFlags {
    /// Stop each search after this long
    #[arg(long, value_name = "S", env = "WEAVER_SECONDS", value_parser = seconds)]
    #[arg(allow_negative_numbers = true)]
    pub seconds: Option<f64>,
    /// Stop each search after this many executions
    #[arg(long, value_name = "N", env = "WEAVER_EXECUTIONS")]
    #[arg(value_parser = RangedU64ValueParser::<u64>::new().range(1..))]
    pub executions: Option<u64>,
    /// Seed the search and the program's random bytes [default: fixed]
    #[arg(long, value_name = "N", env = "WEAVER_SEED")]
    pub seed: Option<u64>,
    /// Search with this many workers [default: the free cores]
    #[arg(long, value_name = "N", env = "WEAVER_JOBS")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub jobs: Option<usize>,
    /// One of auto, reversal, systematic, pct and random [default: auto]
    #[arg(long, value_name = "NAME", env = "WEAVER_STRATEGY")]
    pub strategy: Option<Given<StrategyName>>,
    /// Run part I of N of each search, for a CI matrix
    #[arg(long, value_name = "I/N", env = "WEAVER_SHARD")]
    pub shard: Option<Given<Shard>>,
    /// Leave out any of races, weak-memory, spurious, task-order and random-bytes
    #[arg(long, value_name = "LIST", env = "WEAVER_WITHOUT")]
    pub without: Vec<Given<List<Check>>>,
    /// Inject any of short-io, interrupt, io-error, no-space and kill
    #[arg(long, value_name = "LIST", env = "WEAVER_FAULTS")]
    pub faults: Vec<Given<List<Fault>>>,
    /// How long runnable work may be held up in one execution [default: 50ms]
    #[arg(long, value_name = "TIME", env = "WEAVER_STALL", allow_hyphen_values = true)]
    pub stall: Option<Given<Time>>,
    /// Excuse the data races that this file lists, in ThreadSanitizer's format
    #[arg(long, value_name = "FILE", env = "WEAVER_SUPPRESSIONS")]
    pub suppressions: Option<PathBuf>,
    /// Take no short cut: stop at an int3 for each decision, and fork for each execution
    #[arg(long, env = "WEAVER_REFERENCE", value_parser = FalseyValueParser::new())]
    pub reference: bool,
    /// Add each failing schedule to the regression file, whose schedules run first from then on
    #[arg(long, env = "WEAVER_SAVE", value_parser = FalseyValueParser::new())]
    pub save: bool,
    /// The regression file [default: weaver-regressions.txt in the package or current folder]
    #[arg(long, value_name = "FILE", env = "WEAVER_REGRESSIONS")]
    pub regressions: Option<PathBuf>,
    /// Whether a report file will list the lines that conflict.
    #[arg(skip)]
    pub lists_conflicts: bool,
    #[arg(long, env = "WEAVER_REPLAY", hide = true, value_parser = read_pasted)]
    pub replay: Option<Token>,
}

impl SearchFlags {
    /// The regression file of a program.
    pub fn regression_file(&self, program: &Invocation) -> PathBuf {
        let beside_package = || program.package().join("weaver-regressions.txt");
        self.regressions.clone().unwrap_or_else(beside_package)
    }

    /// The given options that decide which executions a search makes, by name.
    pub fn steering(&self) -> Vec<(&'static str, String)> {
        let options = [
            ("executions", self.executions.map(|executions| executions.to_string())),
            ("seed", self.seed.map(|seed| seed.to_string())),
            ("strategy", self.strategy.as_ref().map(|given| given.text.clone())),
            ("shard", self.shard.as_ref().map(|given| given.text.clone())),
            ("without", joined(&self.without)),
            ("faults", joined(&self.faults)),
            ("stall", self.stall.as_ref().map(|given| given.text.clone())),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn joined<T>(lists: &[Given<T>]) -> Option<String> {
    let texts: Vec<&str> = lists.iter().map(|list| list.text.as_str()).collect();
    (!texts.is_empty()).then(|| texts.join(","))
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct ReportFiles {
    /// Write one JSON object a line, for each test or program
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl ReportFiles {
    /// Whether one of the files says what a pass covered.
    pub fn shows_coverage(&self) -> bool {
        self.json.is_some() || self.html.is_some()
    }

    pub fn any(&self) -> bool {
        self.json.is_some() || self.junit.is_some() || self.html.is_some()
    }
}

impl From<ReportFiles> for Outputs {
    fn from(ReportFiles { json, junit, html }: ReportFiles) -> Self {
        Outputs { json, junit, html }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Command {
        Cli::try_parse_from(line.split(' ')).unwrap().command
    }

    #[test]
    fn everything_after_the_test_binary_is_the_harnesss() {
        let Command::Run { options, command } =
            parse("weaverd run --seed 3 bin --exact a --seed 4")
        else {
            panic!("not `run`")
        };
        assert_eq!(options.search.seed, Some(3));
        assert_eq!(command, ["bin", "--exact", "a", "--seed", "4"]);
    }

    #[test]
    fn cargos_arguments_may_start_with_a_dash() {
        let Command::Test { options, cargo } = parse("weaverd test --explore -p a -- --exact b")
        else {
            panic!("not `test`")
        };
        assert!(options.explore);
        assert_eq!(cargo, ["-p", "a", "--", "--exact", "b"]);
    }
}
