"""A new user's crate, outside the repository, for the install and profile checks."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

SOURCE = """\
use std::sync::Mutex;

pub fn put_if_absent(list: &Mutex<Vec<u8>>, item: u8) {
    if !list.lock().unwrap().contains(&item) {
        list.lock().unwrap().push(item); // the race
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put_twice(first: u8, second: u8) -> usize {
        let list = Mutex::new(Vec::new());
        std::thread::scope(|s| {
            s.spawn(|| put_if_absent(&list, first));
            s.spawn(|| put_if_absent(&list, second));
        });
        list.into_inner().unwrap().len()
    }

    #[weaver::test]
    #[ignore]
    fn racy() {
        assert_eq!(put_twice(1, 1), 1, "added twice");
    }

    #[weaver::test]
    #[should_panic(expected = "added twice")]
    fn expected() {
        assert_eq!(put_twice(1, 1), 1, "added twice");
    }

    #[weaver::test(executions = 200)]
    fn sound() -> Result<(), usize> {
        match put_twice(1, 2) {
            2 => Ok(()),
            other => Err(other),
        }
    }

    #[test]
    fn by_role() {
        weaver::interleave(|| Mutex::new(Vec::new()))
            .thread(|list| put_if_absent(list, 1))
            .thread(|list| put_if_absent(list, 2))
            .after(|list| assert_eq!(list.lock().unwrap().len(), 2))
            .options(weaver::Options::new().executions(200))
            .run();
    }
}
"""

RACE_LINE = 1 + next(n for n, line in enumerate(SOURCE.splitlines()) if "// the race" in line)

Word = str | Path


def quoted(text: Word) -> str:
    """`text` as a TOML string."""
    return json.dumps(str(text), ensure_ascii=False)


def write(folder: Path, dependency: str, extra: str = "") -> Path:
    """Writes a workspace whose one member takes the client as `dependency` says."""
    (folder / "sample/src").mkdir(parents=True)
    (folder / "Cargo.toml").write_text(f'[workspace]\nresolver = "3"\nmembers = ["sample"]\n{extra}')
    (folder / "sample/Cargo.toml").write_text(
        '[package]\nname = "sample"\nversion = "0.1.0"\nedition = "2024"\n'
        f"[dev-dependencies]\nweaver-client = {dependency}\n"
    )
    (folder / "sample/src/lib.rs").write_text(SOURCE)
    (folder / "sample/src/main.rs").write_text('fn main() {\n    println!("plain program");\n}\n')
    return folder


def run(command: list[Word], folder: Path, env: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Runs a command with `env` added, and merges its two outputs."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("WEAVER") and name != "CARGO_TARGET_DIR"
    }
    return subprocess.run(
        command, cwd=folder, env=inherited | env, text=True, timeout=1800,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )


def require(command: list[Word], folder: Path, env: dict[str, str]) -> str:
    """Runs a command that the checks cannot do without."""
    done = run(command, folder, env)
    if done.returncode:
        sys.exit(f"{done.stdout}\n{' '.join(map(str, command))} failed")
    return done.stdout


class Checks:
    """Prints a line for each check and remembers the failures."""

    def __init__(self) -> None:
        self.failed = 0

    def note(self, name: str, passed: bool, detail: str = "") -> None:
        print(f"{'ok  ' if passed else 'FAIL'}  {name}", flush=True)
        if not passed:
            self.failed += 1
            print(detail, flush=True)

    def expect(self, name: str, done: subprocess.CompletedProcess[str], status: int, *texts: str) -> None:
        # Reports are wrapped, so a phrase may span lines.
        words = " ".join(done.stdout.split())
        passed = done.returncode == status and all(text in words for text in texts)
        self.note(name, passed, f"expected status {status} and {texts}; got {done.returncode}:\n{done.stdout}")
