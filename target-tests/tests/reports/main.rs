//! What failures look like, in every form of report, and how they are replayed.

mod explanations;
mod files;
mod gdb;
mod page;
mod replays;
mod stored;
mod terminal;

use std::path::PathBuf;
use std::process::Command;

use target_tests::support::{Ran, explore};
use tempfile::TempDir;

/// The program that holds the cases.
const CASES: &str = env!("CARGO_BIN_EXE_explained");

/// Options under which a search does the same on every machine.
const STEADY: [&str; 4] = ["--jobs", "1", "--executions", "20000"];

fn search(case: &str, options: &[&str]) -> Ran {
    explore(&[&STEADY, options].concat(), &[CASES, case])
}

const RACY_C: &str = "#include <pthread.h>
struct tally { long id; int count; } tally;
static void *add(void *unused) {
    int seen = tally.count;
    tally.count = seen + 1;
    return unused;
}
int main(void) {
    pthread_t other;
    pthread_create(&other, 0, add, 0);
    add(0);
    pthread_join(other, 0);
    return tally.count == 2 ? 0 : 3;
}
";

/// A C program in a folder of its own.
struct Built(TempDir);

impl Built {
    fn new(source: &str, flags: &[&str]) -> Built {
        let built = Built(TempDir::new().unwrap());
        built.compile(source, flags);
        built
    }

    fn compile(&self, source: &str, flags: &[&str]) {
        std::fs::write(self.path("tally.c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-pthread", "-o", "tally", "tally.c"]).args(flags).current_dir(&self.0);
        assert!(cc.status().unwrap().success());
    }

    fn path(&self, name: &str) -> String {
        PathBuf::from(self.0.path()).join(name).into_os_string().into_string().unwrap()
    }

    fn search(&self, options: &[&str]) -> Ran {
        explore(&[&STEADY, options].concat(), &[&self.path("tally")])
    }
}

/// The report as one line, so that a phrase can be looked for wherever it was wrapped.
fn unwrapped(ran: &Ran) -> String {
    ran.output.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_phrase(ran: &Ran, phrase: &str) {
    assert!(unwrapped(ran).contains(phrase), "expected {phrase:?} in: {ran}");
}
