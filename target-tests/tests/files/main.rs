//! Searches programs that change files, and compares what they see and leave with a native run.

mod client;
mod outcomes;
mod property;
mod tools;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use target_tests::program::Program;
use target_tests::support::{WEAVERD, command};
use tempfile::TempDir;

/// Compiles a source in `programs/files` into `folder`.
fn build(name: &str, folder: &Path, flags: &[&str]) -> PathBuf {
    let built = Program::build("gcc", &format!("files/{name}.c"), &[flags, &["-pthread"]].concat());
    let program = folder.join(name);
    succeed(command("cp").arg("-f").arg(&built.path).arg(&program));
    program
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    let ended = command.output().unwrap();
    let [output, errors] =
        [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ended.status.success(), "{command:?}: {}\n{output}{errors}", ended.status);
    output.into()
}

/// A folder of the files that a shell line makes.
fn folder_after(line: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    succeed(command("sh").args(["-ec", line]).current_dir(&folder));
    folder
}

/// `weaverd explore` with these options, short of the program.
fn search(options: &[&str]) -> Command {
    let mut search = command(WEAVERD);
    search
        .args(["explore", "--without=races,weak-memory", "--strategy", "pct"])
        .args(options)
        .arg("--");
    search
}

/// Describes everything below a folder. Names of one file all give the first of them.
fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut described, mut first_names) = (BTreeMap::new(), BTreeMap::new());
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let (metadata, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(root).unwrap());
        let kind = metadata.file_type();
        if !kind.is_symlink() && metadata.mode() & 0o700 != 0o700 {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(metadata.mode() | 0o700);
            // The mode of a file with several names is read under its first.
            fs::set_permissions(&path, mode).unwrap();
        }
        let contents = if kind.is_dir() {
            let mut inside: Vec<_> =
                path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
            inside.sort();
            pending.extend(inside);
            String::new()
        } else if kind.is_symlink() {
            path.read_link().unwrap().display().to_string()
        } else if kind.is_fifo() || kind.is_socket() {
            String::new()
        } else {
            let (bytes, mut hasher) = (fs::read(&path).unwrap(), std::hash::DefaultHasher::new());
            std::hash::Hasher::write(&mut hasher, &bytes);
            format!("{} bytes, hash {:x}", bytes.len(), std::hash::Hasher::finish(&hasher))
        };
        // Only a time that was set is the same in every run.
        let time = Some(metadata.mtime()).filter(|time| *time < 100_000);
        let description =
            format!("{name:?}: mode {:o}, time {time:?}, {contents}", metadata.mode());
        described
            .insert(name.into(), first_names.entry(metadata.ino()).or_insert(description).clone());
    }
    described
}

#[track_caller]
fn assert_same_tree(searched: &Path, native: &Path, case: &str) {
    let (searched, native) = (tree(searched), tree(native));
    for name in searched.keys().chain(native.keys()) {
        assert_eq!(searched.get(name), native.get(name), "{case}: {name:?}, searched and native");
    }
}
