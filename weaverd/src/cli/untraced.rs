//! Runs a test that is too long to search, once, as `cargo test` would.

use std::io::{Read, Seek};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Error, Job, Result, say};
use crate::engine::interrupted;
use crate::report::{Covered, Finding, Kind, Record, Status, Verdict};

/// A test that takes longer than this, and than `--seconds`, is taken to hang.
const SECONDS: f64 = 300.0;
const POLL: Duration = Duration::from_millis(10);
/// How much of the end of its output is kept.
const OUTPUT_BYTES: u64 = 1 << 20;

/// The test's record, unless it does not end.
pub(super) fn run_once(job: &Job) -> Result<Option<Record>> {
    let ran = run(job).map_err(|error| Error::Start(job.invocation.program.clone(), error))?;
    let Some((status, output)) = ran else { return Ok(None) };
    let status = if status.success() {
        if job.shows_output {
            say(&output);
        }
        Status::Pass
    } else {
        let verdict = if status.code().is_some() { Verdict::Panic } else { Verdict::Signal };
        let message = format!("It is too long to search, and failed in a plain run ({status}).");
        Status::Failed(Box::new(Finding {
            message: Some(message),
            output,
            ..Finding::new(verdict)
        }))
    };
    let gaps = ["it is too long to search".into()].into();
    let covered = Covered { executions: 1, gaps, is_too_long: true, ..Covered::default() };
    let name = job.name.clone();
    Ok(Some(Record { name, kind: Kind::OrdinaryTest, covered, status, ..Record::default() }))
}

fn run(job: &Job) -> io::Result<Option<(std::process::ExitStatus, String)>> {
    let mut log = tempfile::tempfile()?;
    let mut command = job.invocation.command();
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let (mut child, started) = (command.spawn()?, Instant::now());
    let limit = job.flags.seconds.unwrap_or_default().max(SECONDS);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if interrupted() || started.elapsed().as_secs_f64() > limit {
            child.kill()?;
            return child.wait().map(|_| None);
        }
        thread::sleep(POLL);
    };
    let mut output = Vec::new();
    log.seek(io::SeekFrom::Start(log.metadata()?.len().saturating_sub(OUTPUT_BYTES)))?;
    log.read_to_end(&mut output)?;
    Ok(Some((status, String::from_utf8_lossy(&output).into())))
}
