//! Tries, on a process of its own, each thing that snapshots and rewinding rely on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use crate::error::Result;
use crate::process::boot::kernel_release;
use crate::process::{Image, Process};
use crate::sys::abi::layout::{HEAP, PAGE, SCRATCH};

/// Two pages in the first thread's part of the heap.
const WRITTEN: u64 = HEAP + PAGE;
const UNTOUCHED: u64 = WRITTEN + PAGE;

/// One thing that Weaver relies on, and how it went.
pub enum Finding {
    /// It works.
    Works(String),
    /// It does not, and searches are slower for it.
    Slow(String),
    /// It does not, and nothing can be searched.
    Broken(String),
}

impl Process {
    /// Runs the checks in order, up to the first that is broken. `program` is only launched:
    /// none of its code runs.
    pub fn check_machine(program: &Path) -> Vec<Finding> {
        let mut findings = Vec::new();
        if let Err(reason) = check(program, &mut findings) {
            findings.push(Finding::Broken(reason));
        }
        findings
    }

    /// Has the process itself write a page, as an execution would.
    fn scribble(&mut self, page: u64) -> Result<()> {
        self.require(libc::SYS_uname, &[page]).map(drop)
    }

    fn is_blank(&mut self, page: u64) -> Result<bool> {
        // A command carries out a rewind that is pending.
        self.require(libc::SYS_getpid, &[])?;
        Ok(self.read_words(page)? == [0])
    }

    fn fault_count(&mut self) -> Result<u64> {
        self.require(libc::SYS_getrusage, &[libc::RUSAGE_THREAD as u64, SCRATCH])?;
        let [.., minor, major] = self.read_words::<10>(SCRATCH)?;
        Ok(minor + major)
    }
}

fn check(program: &Path, findings: &mut Vec<Finding>) -> Result<(), String> {
    let release = kernel_release()?;
    findings.push(Finding::Works(format!("Linux {release} is new enough")));
    write_read_only_memory().map_err(|error| {
        format!(
            "read-only memory cannot be written through /proc/PID/mem ({error}). Run outside \
             gVisor, and on a kernel that is not booted with proc_mem.force_override=never"
        )
    })?;
    let launch = |image| Process::launch(&mut Command::new(program), image, [0; 16]);
    let (mut process, _) = Image::open(program).and_then(launch).map_err(|e| e.to_string())?;
    findings.push(Finding::Works("launched a process under ptrace and patched its code".into()));
    check_snapshots(&mut process, findings).map_err(|error| format!("a snapshot failed: {error}"))
}

/// Writes a constant's own bytes over it.
fn write_read_only_memory() -> std::io::Result<()> {
    static CONSTANT: [u8; 1] = [1];
    let written = File::options()
        .write(true)
        .open("/proc/self/mem")
        .and_then(|memory| memory.write_all_at(&CONSTANT, CONSTANT.as_ptr().addr() as u64));
    // A kernel may allow it to tracers alone, and then says EIO. The launch will tell.
    written
        .or_else(|error| if error.raw_os_error() == Some(libc::EIO) { Ok(()) } else { Err(error) })
}

fn check_snapshots(process: &mut Process, findings: &mut Vec<Finding>) -> Result<()> {
    let mut report = |works: bool, what: &str, otherwise: &str| {
        findings.push(match works {
            true => Finding::Works(what.into()),
            false => Finding::Slow(format!("{otherwise}, so each execution costs a fork")),
        });
    };
    let zygote = process.snapshot()?;
    let before = process.fault_count()?;
    process.scribble(WRITTEN)?;
    let counts = process.fault_count()? > before;
    report(counts, "getrusage counts the first write to a page", "getrusage counts no faults");
    let written = process.written_pages(1).unwrap_or_default();
    let lists = written.contains(&WRITTEN) && !written.contains(&UNTOUCHED);
    report(lists, "pagemap lists the written pages", "pagemap does not list the written pages");

    // The second round writes a page that the first rewind did not know of.
    let (pid, mut is_undone) = (process.tracee(), true);
    for page in [WRITTEN, UNTOUCHED] {
        process.scribble(page)?;
        process.restore(&zygote, 1)?;
        is_undone &= process.is_blank(page)?;
    }
    let in_place = process.tracee() == pid;
    report(is_undone && in_place, "rewound memory in place", "memory is not rewound in place");
    process.scribble(WRITTEN)?;
    process.tainted = true;
    process.restore(&zygote, 1)?;
    findings.push(match is_undone && process.is_blank(WRITTEN)? {
        true => Finding::Works("forked a snapshot afresh".into()),
        false => Finding::Broken(
            "a write outlived its execution, so verdicts would be wrong. Run outside this sandbox"
                .into(),
        ),
    });
    if !process.shared.control().sets_fs_base {
        let slow = "FSGSBASE is off (Linux 5.9 brought it), so each thread switch costs a trap";
        findings.push(Finding::Slow(slow.into()));
    }
    Ok(())
}
