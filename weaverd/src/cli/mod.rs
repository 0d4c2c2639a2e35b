//! The command line.

mod args;
mod cargo;
mod doctor;
mod error;
mod interrupts;
mod invocation;
mod job;
mod libtest;
mod progress;
mod results;
mod run;
mod serve;
mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command, SearchFlags, TestOptions};
use self::error::{Error, Result};
use self::invocation::Invocation;
use self::job::{Job, Replay};
use self::results::{Exit, Results};
use crate::engine::interrupted;
use crate::report::{Record, Status};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let exit = dispatch(Cli::parse().command).unwrap_or_else(|error| {
        complain(&error);
        Exit::Trouble
    });
    ExitCode::from(exit as u8)
}

fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run { options, command } => {
            let binary = Invocation::resolve(command)?;
            // Cargo gives its runner everything: listings, benchmarks and plain programs too.
            let plain = !libtest::is_test_binary(&binary)?;
            if plain && (options.explore || options.files.any() || !cargo::is_behind()) {
                return Err(Error::NotLibtest(binary.program));
            }
            if plain || libtest::runs_no_tests(&binary) {
                return Err(binary.exec());
            }
            run_tests(&[binary], options)
        }
        Command::Test { options, cargo } => run_tests(&cargo::test_binaries(cargo)?, options),
        Command::Explore { search, files, program } => {
            let job = Job::program(Invocation::resolve(program.command)?, true, search);
            run_alone(&job, Results::new(files.into()))
        }
        Command::Replay { token, gdb, gdb_arg, search, files, command } => {
            let replay = Replay { token, gdb: gdb.then_some(gdb_arg) };
            run_alone(&replay_job(replay, command, search)?, Results::new(files.into()))
        }
        Command::Doctor { program } => doctor::examine(program),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weaverd", &mut script);
            say(&String::from_utf8_lossy(&script));
            Ok(Exit::Clean)
        }
        Command::Serve { test, search, program } => Ok(serve::serve(test, search, program.command)),
        Command::Enlist(program) => Ok(cargo::enlist(program.command)),
        Command::SampleRace => Ok(doctor::sample_race()),
    }
}

fn run_alone(job: &Job, mut results: Results) -> Result<Exit> {
    interrupts::watch();
    results.add(job.run());
    Ok(results.finish())
}

fn run_tests(binaries: &[Invocation], options: TestOptions) -> Result<Exit> {
    interrupts::watch();
    let mut results = Results::new(options.files.into());
    let (mut listed, mut runnable) = (0, 0);
    for binary in binaries {
        let skipped = |name: String, reason: &str| Record {
            name,
            status: Status::Skipped(reason.into()),
            ..Record::default()
        };
        if !libtest::is_test_binary(binary)? {
            let name = binary.program.display().to_string();
            results.add(skipped(name, "it has its own harness; use `weaverd explore`"));
            continue;
        }
        if libtest::runs_no_tests(binary) {
            binary
                .command()
                .status()
                .map_err(|error| Error::Start(binary.program.clone(), error))?;
            runnable += 1;
            continue;
        }
        for test in libtest::select(binary)? {
            listed += 1;
            runnable += usize::from(!test.ignored);
            results.add(if test.ignored {
                skipped(test.name, "ignored")
            } else if interrupted() {
                skipped(test.name, "interrupted")
            } else {
                Job::test(binary, test.name, options.explore, options.search.clone()).run()
            });
        }
    }
    results.tally();
    let exit = results.finish();
    // As cargo's runner, this sees one binary of many, and another may hold the test.
    match (runnable, listed) {
        (0, 0) if !cargo::is_parent() => Err(Error::NoTests),
        (0, _) if !cargo::is_parent() => Err(Error::OnlyIgnored),
        _ => Ok(exit),
    }
}

fn replay_job(replay: Replay, command: Vec<OsString>, flags: SearchFlags) -> Result<Job> {
    let invocation = Invocation::resolve(command)?;
    let explore = replay.token.whole_program;
    let job = if replay.token.libtest {
        if !libtest::is_test_binary(&invocation)? {
            return Err(Error::SearchNotReached);
        }
        let [test] = <[_; 1]>::try_from(libtest::select(&invocation)?)
            .map_err(|tests| Error::NotOneTest(tests.len()))?;
        Job::test(&invocation, test.name, explore, flags)
    } else {
        Job::program(invocation, explore, flags)
    };
    Ok(Job { replay: Some(replay), ..job })
}

/// Prints to standard output. A reader that has left must not stop the reports being written.
fn say(text: &str) {
    let mut stdout = io::stdout();
    let _ = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
}

fn complain(error: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "error: {error}");
}
