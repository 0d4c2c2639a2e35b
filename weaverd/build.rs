//! Compiles the agent, the small freestanding library that weaverd maps into each subject.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/sys/agent");
    println!("cargo::rerun-if-changed=src/sys/abi");
    let variable = |name| env::var_os(name).expect("cargo sets this for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["src/sys/agent/main.rs", "--crate-name=agent", "--crate-type=cdylib"])
        .args(["--edition=2024", "-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=debuginfo"])
        .args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-Bsymbolic", "-o"])
        .arg(Path::new(&variable("OUT_DIR")).join("agent.so"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the agent does not build; weaverd needs Linux on x86_64");
}
