//! Points the tests at this package's own build of `weaverd`, unless `WEAVERD` names another.
//!
//! Cargo builds no other package's commands for a test, so this keeps the controller present
//! and up to date under `cargo test -p target-tests`.

use std::env;
use std::path::PathBuf;

fn main() {
    let built = || {
        let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
        let build = out.ancestors().find(|folder| folder.ends_with("build"));
        build.expect("OUT_DIR is under PROFILE/build").with_file_name("workspace-weaverd")
    };
    let weaverd = env::var_os("WEAVERD").map_or_else(built, PathBuf::from);
    println!("cargo::rustc-env=WEAVERD={}", weaverd.display());
    println!("cargo::rerun-if-env-changed=WEAVERD");
}
