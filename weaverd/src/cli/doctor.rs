//! Checks, by doing, that this machine and a given program can be traced.

use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs, thread};

use super::{Error, Exit, Invocation, Job, Result, SearchFlags, libtest, say};
use crate::debuginfo::DebugFile;
use crate::engine::Subject;
use crate::process::{Finding, Process};
use crate::report::{Status, count};

/// Two threads increment a counter without a lock, and the status says if an update was lost.
pub(super) fn sample_race() -> Exit {
    let counter = AtomicU32::new(0);
    let increment = || counter.store(counter.load(SeqCst) + 1, SeqCst);
    thread::scope(|scope| {
        scope.spawn(increment);
        increment();
    });
    if counter.into_inner() == 2 { Exit::Clean } else { Exit::Found }
}

pub(super) fn examine(program: Option<PathBuf>) -> Result<Exit> {
    let program = program.map(|program| Invocation::resolve(vec![program.into()])).transpose()?;
    let machine = machine()?;
    let healthy = machine && program.map_or(Ok(true), examine_program)?;
    Ok(if healthy { Exit::Clean } else { Exit::Trouble })
}

fn machine() -> Result<bool> {
    let weaverd = env::current_exe().map_err(|error| Error::Start("weaverd".into(), error))?;
    for finding in Process::check_machine(&weaverd) {
        match finding {
            Finding::Works(what) => say(&format!("ok    {what}\n")),
            Finding::Slow(what) => say(&format!("note  {what}\n")),
            Finding::Broken(problem) => return Ok(fail(&problem)),
        }
    }
    let sample = Invocation::resolve(vec![weaverd.into(), "sample-race".into()])?;
    let flags = SearchFlags { seconds: Some(20.0), jobs: Some(1), ..SearchFlags::default() };
    let record = Job::program(sample, true, flags).run();
    let problem = match &record.status {
        Status::Failed(finding) if finding.replay.is_some() => {
            let executions = count(record.covered.executions, "execution");
            say(&format!(
                "ok    traced a sample, found its race in {executions} and replayed it\n"
            ));
            return Ok(true);
        }
        Status::Error(reason) => reason.clone(),
        _ => format!("a sample's race was not found (verdict: {})", record.verdict()),
    };
    Ok(fail(&problem))
}

/// Prints a problem and what may be behind it, and says that the machine is not healthy.
fn fail(problem: &str) -> bool {
    say(&format!("FAIL  {problem}\n"));
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    for remedy in remedies(&read("/proc/sys/kernel/yama/ptrace_scope"), &read("/proc/self/status"))
    {
        say(&format!("      {remedy}\n"));
    }
    false
}

/// What may be in the way, given Yama's setting and this process's status file.
fn remedies(yama: &str, status: &str) -> Vec<&'static str> {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let mut remedies = Vec::new();
    remedies.extend(match yama.trim() {
        "2" => Some("Yama allows only root to trace. Run: sudo sysctl kernel.yama.ptrace_scope=1"),
        "3" => {
            Some("Yama forbids tracing. Set kernel.yama.ptrace_scope=1 and restart the machine.")
        }
        _ => None,
    });
    if field("Seccomp:") == Some("2") {
        remedies.push(
            "A seccomp filter is in force. In a container, use Docker's default profile, or add \
             --cap-add=SYS_PTRACE --security-opt seccomp=unconfined.",
        );
    }
    if field("TracerPid:").is_some_and(|pid| pid != "0") {
        remedies.push("weaverd is itself being traced. Run it outside the debugger or strace -f.");
    }
    if remedies.is_empty() {
        remedies.push("Weaver needs ptrace on real x86_64; emulators often lack it.");
    }
    remedies
}

fn examine_program(program: Invocation) -> Result<bool> {
    let kind = if libtest::is_test_binary(&program)? {
        format!("a test binary with {}", count(libtest::select(&program)?.len() as u64, "test"))
    } else {
        "a program for `weaverd explore`".to_owned()
    };
    let detail = DebugFile::open(&program.program)?.detail();
    let job = Job::program(program, true, SearchFlags::default());
    if let Err(error) = Subject::launch(&job.launch()) {
        say(&format!("FAIL  {error}\n"));
        return Ok(false);
    }
    say(&format!("ok    {} can be traced: it is {kind}\n", job.name));
    match detail.remedy() {
        Some(remedy) => say(&format!("note  {remedy}\n")),
        None => say("ok    it has full debug info\n"),
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::remedies;

    #[test]
    fn each_obstacle_gets_its_own_remedy() {
        let free = "TracerPid:\t0\nSeccomp:\t0\n";
        let only = |yama, status, word| {
            assert!(matches!(remedies(yama, status)[..], [remedy] if remedy.contains(word)));
        };
        only("2\n", free, "sysctl");
        only("3\n", free, "restart");
        only("1\n", "TracerPid:\t0\nSeccomp:\t2\n", "SYS_PTRACE");
        only("", "TracerPid:\t41\nSeccomp:\t0\n", "being traced");
        only("1\n", free, "emulators");
    }
}
