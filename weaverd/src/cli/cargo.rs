//! Has cargo build a project's tests and say how it would run them.
//!
//! `weaverd enlist` stands in as cargo's runner, so that packages, filters, folders and variables
//! are exactly those of `cargo test`.

use std::ffi::OsString;
use std::process::{self, Command, Stdio};
use std::{env, fs};

use super::{Error, Exit, Invocation, Result, say};

const RUNNERS: [&str; 2] = [
    "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER",
    "CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUNNER",
];

/// The starts of cargo's options that choose targets.
const SELECTORS: [&str; 6] = ["--lib", "--bin", "--test", "--example", "--bench", "--all-targets"];

/// A command line, its variables and its folder.
type Enlisted = (Vec<OsString>, Vec<(OsString, OsString)>, Option<OsString>);

/// Builds the tests that these `cargo test` arguments select.
pub(super) fn test_binaries(mut args: Vec<OsString>) -> Result<Vec<Invocation>> {
    // The parser takes a leading `--` for itself, but it means something to cargo.
    if env::args_os().rev().nth(args.len()).is_some_and(|arg| arg == "--") {
        args.insert(0, "--".into());
    }
    let selects = |arg: &OsString| {
        SELECTORS.iter().any(|start| arg.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let selected = args.iter().take_while(|arg| *arg != "--").any(selects);

    let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    // Cargo splits the runner at spaces, which this name for the running weaverd never has.
    let runner = format!("/proc/{}/exe enlist --", process::id());
    let built = Command::new(&cargo)
        .arg("test")
        .args((!selected).then_some("--tests"))
        .args(args)
        .envs(RUNNERS.map(|variable| (variable, &runner)))
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| Error::Start(cargo.into(), error))?;
    if !built.status.success() {
        return Err(Error::Build);
    }

    let invocation = |line: &[u8]| {
        let (mut args, mut env, directory): Enlisted = serde_json::from_slice(line).ok()?;
        env.retain(|(name, _)| RUNNERS.iter().all(|runner| name != runner));
        let program = args.remove(0).into();
        Some(Invocation { program, args, env, directory: directory.map(Into::into) })
    };
    Ok(built.stdout.split(|byte| *byte == b'\n').filter_map(invocation).collect())
}

/// Prints what cargo asked its runner to run.
pub(super) fn enlist(command: Vec<OsString>) -> Exit {
    let enlisted: Enlisted =
        (command, env::vars_os().collect(), env::current_dir().ok().map(Into::into));
    say(&(serde_json::to_string(&enlisted).expect("strings can be serialised") + "\n"));
    Exit::Clean
}

/// Whether cargo led to this process at all. `cargo run` becomes its runner, so is not the parent.
pub(super) fn is_behind() -> bool {
    env::var_os("CARGO").is_some()
}

/// Whether cargo, or a tool of its, started this process as the target's runner.
pub(super) fn is_parent() -> bool {
    let name = fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
    name.is_ok_and(|name| ["cargo", "cargo-nextest", "rustdoc"].contains(&name.trim_end()))
}
