//! Compiles and searches the small programs in `programs/`.

use std::path::Path;

use tempfile::TempDir;

use crate::support::{self, Ran};

/// A compiled subject.
pub struct Program {
    /// Where it is.
    pub path: String,
    _folder: TempDir,
}

impl Program {
    /// Compiles one source with debug info. Later flags win.
    #[track_caller]
    pub fn build(compiler: &str, source: &str, flags: &[&str]) -> Program {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(source);
        let folder = TempDir::new().expect("a temporary folder can be made");
        let path = folder
            .path()
            .join(source.file_stem().expect("the path is usable"))
            .to_str()
            .expect("the path is usable")
            .to_owned();
        let mut command = support::command(compiler);
        command.arg(&source).args(["-g", "-o", &path]).args(flags);
        let built = command.output().expect("the compiler is installed: run scripts/test");
        assert!(built.status.success(), "{compiler}: {}", String::from_utf8_lossy(&built.stderr));
        Program { path, _folder: folder }
    }

    /// Compiles a C source, named without its extension.
    #[track_caller]
    pub fn c(name: &str) -> Program {
        Program::build("gcc", &format!("{name}.c"), &["-pthread"])
    }

    /// Searches it with one job.
    pub fn explore(&self, executions: u32, arguments: &[&str]) -> Ran {
        let options = ["--jobs", "1", "--executions", &executions.to_string()];
        support::explore(&options, &[&[self.path.as_str()], arguments].concat())
    }

    /// The default search may be done after one execution, so a pass is also tried with PCT.
    #[track_caller]
    pub fn assert_verdict(&self, executions: u32, verdict: &str) {
        self.explore(executions, &[]).assert_verdict(verdict);
        if verdict == "pass" {
            let options = ["--strategy", "pct", "--executions", &executions.to_string()];
            support::explore(&options, &[&self.path]).assert_verdict(verdict);
        }
    }

    /// Asserts the buggy variant's verdict, and that the fixed one passes.
    #[track_caller]
    pub fn assert_pair(&self, verdict: &str, arguments: &[&str]) -> Ran {
        let buggy = self.explore(2000, &[&["buggy"], arguments].concat());
        buggy.assert_verdict(verdict);
        self.explore(20, &[&["fixed"], arguments].concat()).assert_verdict("pass");
        buggy
    }
}
