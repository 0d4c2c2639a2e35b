//! Searches small programs that know nothing of Weaver. Their sources are in `programs/`.

mod awkward;
mod hazards;
mod pairs;

use std::path::Path;

use target_tests::support::{self, Ran};
use tempfile::TempDir;

/// A compiled subject.
struct Program {
    path: String,
    _folder: TempDir,
}

impl Program {
    /// Compiles one source with debug info. Later flags win.
    #[track_caller]
    fn build(compiler: &str, source: &str, flags: &[&str]) -> Program {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(source);
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(source.file_stem().unwrap()).to_str().unwrap().to_owned();
        let mut command = support::command(compiler);
        command.arg(&source).args(["-g", "-o", &path]).args(flags);
        let built = command.output().unwrap();
        assert!(built.status.success(), "{compiler}: {}", String::from_utf8_lossy(&built.stderr));
        Program { path, _folder: folder }
    }

    #[track_caller]
    fn c(name: &str) -> Program {
        Program::build("gcc", &format!("{name}.c"), &["-pthread"])
    }

    fn explore(&self, executions: u32, arguments: &[&str]) -> Ran {
        let options = ["--jobs", "1", "--executions", &executions.to_string()];
        support::explore(&options, &[&[self.path.as_str()], arguments].concat())
    }

    /// The default search may be done after one execution, so a pass is also tried with PCT.
    #[track_caller]
    fn assert_verdict(&self, executions: u32, verdict: &str) {
        self.explore(executions, &[]).assert_verdict(verdict);
        if verdict == "pass" {
            let options = ["--strategy", "pct", "--executions", &executions.to_string()];
            support::explore(&options, &[&self.path]).assert_verdict(verdict);
        }
    }

    /// Asserts the buggy variant's verdict, and that the fixed one passes.
    #[track_caller]
    fn assert_pair(&self, verdict: &str, arguments: &[&str]) -> Ran {
        let buggy = self.explore(2000, &[&["buggy"], arguments].concat());
        buggy.assert_verdict(verdict);
        self.explore(20, &[&["fixed"], arguments].concat()).assert_verdict("pass");
        buggy
    }
}

/// Declares a test for each C program in a folder: its verdict within so many executions.
macro_rules! verdicts {
    ($folder:literal, $executions:literal: $($name:ident => $verdict:literal,)*) => {$(
        #[test]
        fn $name() {
            let program = $crate::Program::c(concat!($folder, "/", stringify!($name)));
            program.assert_verdict($executions, $verdict);
        }
    )*};
}
use verdicts;
