//! The command line.

mod args;
mod budget;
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
mod suite;
mod untraced;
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
use crate::report::printable;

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
            suite::run(&[binary], options)
        }
        Command::Test { options, cargo } => suite::run(&cargo::test_binaries(cargo)?, options),
        Command::Explore { mut search, files, program } => {
            search.lists_conflicts = files.shows_coverage();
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

fn replay_job(replay: Replay, command: Vec<OsString>, mut flags: SearchFlags) -> Result<Job> {
    let invocation = Invocation::resolve(command)?;
    let explore = replay.token.whole_program;
    if flags.replay.take().is_some_and(|other| other != replay.token) {
        warn("WEAVER_REPLAY was not used: the token on the command line wins.");
    }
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

fn warn(note: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(note));
}

fn complain(error: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "error: {error}");
}
