"""Builds the programs under scripts/peers, and runs them and weaverd for the measuring scripts."""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sample_crate import ROOT, Word

PEERS = ROOT / "scripts/peers"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target/peers")).resolve()
CORES = sorted(os.sched_getaffinity(0))

Record = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line that has `--weaverd`."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--weaverd", type=existing, default=str(ROOT / "target/release/weaverd"))
    return made


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist; run `cargo build --release -p weaverd`")
    return Path(text).resolve()


@functools.cache
def build(folder: Path, profile: str, *arguments: str) -> Path:
    """Builds one executable, and returns a link to it that other features will not overwrite."""
    command = ["cargo", "build", "--locked", "--profile", profile, *arguments]
    command += ["--message-format=json-render-diagnostics", "--quiet"]
    command += ["--target-dir", str(TARGET if folder == PEERS else ROOT / "target")]
    print(f"building {profile} {' '.join(arguments)}", file=sys.stderr, flush=True)
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed in {folder}")
    messages = map(json.loads, done.stdout.splitlines())
    built = [Path(it["executable"]) for it in messages if it.get("executable")][-1]
    link = built.with_name("-".join(word.strip("-") for word in arguments))
    link.unlink(missing_ok=True)
    link.hardlink_to(built)
    return link


def peer(profile: str, tool: str = "") -> Path:
    """The scenarios on std, or on the types of `shuttle` or `loom`."""
    return build(PEERS, profile, "-p", "peers", *(["--features", tool] if tool else []))


@functools.cache
def sanitized() -> Path:
    """The scenarios under ThreadSanitizer, on a std that is rebuilt for it.

    That needs the `rust-src` component, or its `library` folder in RUST_LIBRARY_SOURCE.
    """
    triple = "x86_64-unknown-linux-gnu"
    env = os.environ | {"RUSTC_BOOTSTRAP": "1", "RUSTFLAGS": "-Zsanitizer=thread"}
    if source := os.environ.get("RUST_LIBRARY_SOURCE"):
        env["__CARGO_TESTS_ONLY_SRC_ROOT"] = source
    command = ["cargo", "build", "-q", "--locked", "-p", "peers", "-Zbuild-std", "--target", triple]
    if subprocess.run([*command, "--target-dir", str(TARGET / "sanitized")], cwd=PEERS, env=env).returncode:
        raise RuntimeError("ThreadSanitizer needs std's source: `rustup component add rust-src`")
    return TARGET / "sanitized" / triple / "debug/peers"


def woven(profile: str, kind: str, name: str, feature: str = "") -> Path:
    """A `test` or `bin` that uses Weaver's client."""
    return build(PEERS, profile, "-p", "woven", f"--{kind}", name, *(["--features", feature] if feature else []))


def start(command: list[Word], cores: int = 1, **options: Any) -> subprocess.Popen[str]:
    """Starts a command on so many cores, with its two outputs merged."""
    return subprocess.Popen(
        command, text=True, errors="replace", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, preexec_fn=lambda: os.sched_setaffinity(0, CORES[-cores:]), **options,
    )


def output(command: list[Word], **options: Any) -> str:
    """What a command prints, run on one core."""
    return start(command, **options).communicate()[0]


@dataclass
class Usage:
    """What a process holds at one moment."""

    megabytes: float
    peak_megabytes: float
    descriptors: int


def usage(pid: int) -> Usage | None:
    """None once the process has ended."""
    try:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        now, peak = (int(fields[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM"))
        return Usage(now, peak, len(os.listdir(f"/proc/{pid}/fd")))
    except (OSError, KeyError):
        return None


@dataclass
class Search:
    """One finished run of weaverd."""

    record: Record
    output: str
    wall: float
    samples: list[Usage]

    @property
    def rate(self) -> float:
        return float(self.record["executions"] / self.record["seconds"])

    @property
    def found(self) -> bool:
        return bool(self.record["verdict"] != "pass")


def search(weaverd: Path, words: list[Word], jobs: int = 1, every: float | None = None) -> Search:
    """Runs `weaverd WORDS` on as many cores as jobs, sampling its usage `every` so many seconds."""
    with tempfile.TemporaryDirectory() as folder:
        records, samples = Path(folder, "records.json"), []
        command = [weaverd, words[0], "--json", records, "--jobs", str(jobs), *words[1:]]
        began = time.perf_counter()
        process = start(command, jobs, cwd=folder)
        while True:
            try:
                text = process.communicate(timeout=every)[0]
                break
            except subprocess.TimeoutExpired:
                samples += filter(None, [usage(process.pid)])
        wall = time.perf_counter() - began
        if process.returncode not in (0, 1):
            raise RuntimeError(f"{' '.join(map(str, command))} gave status {process.returncode}:\n{text}")
        return Search(json.loads(records.read_text()), text, wall, samples)
