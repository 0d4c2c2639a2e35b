//! Speaks to Rust's test harness.

use std::ffi::OsString;
use std::process::Stdio;

use object::{Object, ObjectSection};

use super::{Error, Invocation, Result};
use crate::debuginfo::DebugFile;

/// A test that the user's filters select.
pub(super) struct Test {
    pub name: String,
    /// Whether the harness would pass it over.
    pub ignored: bool,
}

/// Whether the program holds the harness. It is not run to find out: it might be anything.
pub(super) fn is_test_binary(binary: &Invocation) -> Result<bool> {
    let constants = DebugFile::open(&binary.program)?.elf().section_by_name(".rodata");
    let constants = constants.and_then(|section| section.data().ok()).unwrap_or_default();
    // One of the harness's options. It is joined here so that weaverd does not hold it too.
    let marker = ["exclude", "should", "panic"].join("-");
    Ok(memchr::memmem::find(constants, marker.as_bytes()).is_some())
}

/// Whether the arguments ask for something other than running tests.
pub(super) fn runs_no_tests(binary: &Invocation) -> bool {
    has_any(binary, &["--list", "--bench", "--help", "-h"])
}

/// Whether the user asked to see the output of passing tests.
pub(super) fn shows_output(binary: &Invocation) -> bool {
    has_any(binary, &["--nocapture", "--no-capture", "--show-output"])
}

/// The arguments that run one test, with its output uncaptured so that a crash loses none.
pub(super) fn only(name: &str) -> Vec<OsString> {
    ["--exact", name, "--include-ignored", "--test-threads=1", "--nocapture"].map(Into::into).into()
}

/// The tests that the binary's arguments select.
pub(super) fn select(binary: &Invocation) -> Result<Vec<Test>> {
    let mut filters = Vec::new();
    let mut args = binary.args.iter();
    while let Some(arg) = args.next() {
        if arg == "--format" {
            args.next();
        } else if arg != "--" && !arg.as_encoded_bytes().starts_with(b"--format=") {
            filters.push(arg.clone());
        }
    }
    let selected = list(binary, filters)?;
    let ignored = if has_any(binary, &["--ignored", "--include-ignored"]) {
        Vec::new()
    } else {
        list(binary, vec!["--ignored".into()])?
    };
    Ok(selected.into_iter().map(|name| Test { ignored: ignored.contains(&name), name }).collect())
}

/// Every test of the binary, whatever its arguments select.
pub(super) fn all(binary: &Invocation) -> Result<Vec<String>> {
    list(binary, Vec::new())
}

fn list(binary: &Invocation, mut args: Vec<OsString>) -> Result<Vec<String>> {
    args.extend(["--list", "--format=terse"].map(Into::into));
    let listing = binary.command_with(&args).stdin(Stdio::null()).output();
    let listing = listing.map_err(|error| Error::Start(binary.program.clone(), error))?;
    if !listing.status.success() {
        let said = String::from_utf8_lossy(&listing.stderr);
        let reason = format!("{} ({})", said.trim().trim_start_matches("error: "), listing.status);
        return Err(Error::Listing(binary.program.clone(), reason));
    }
    let name = |line: &str| {
        line.strip_suffix(": test").or_else(|| line.strip_suffix(": benchmark")).map(String::from)
    };
    Ok(String::from_utf8_lossy(&listing.stdout).lines().filter_map(name).collect())
}

fn has_any(binary: &Invocation, flags: &[&str]) -> bool {
    binary.args.iter().any(|arg| flags.iter().any(|flag| arg == flag))
}
