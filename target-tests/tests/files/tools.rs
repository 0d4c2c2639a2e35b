//! Real programs leave what one native run leaves.

use std::ffi::OsStr;

use target_tests::support::command;
use tempfile::TempDir;

use super::{assert_same_tree, build, folder_after, search, succeed};

#[track_caller]
fn assert_as_native<S: AsRef<OsStr>>(before: &str, program: &[S]) {
    let [native, searched] = [(); 2].map(|()| folder_after(before));
    succeed(command(&program[0]).args(&program[1..]).current_dir(&native));
    succeed(search(&["--executions", "2"]).args(program).current_dir(&searched));
    assert_same_tree(searched.path(), native.path(), &program[0].as_ref().to_string_lossy());
}

#[test]
fn compressors_replace_their_input() {
    assert_as_native("seq 3000 >data", &["xz", "-0", "-T2", "data"]);
    assert_as_native("seq 3000 >data", &["zstd", "-q", "-T2", "--rm", "data"]);
}

#[test]
fn sort_overwrites_its_input() {
    assert_as_native("seq 3000 >data; ln data twin", &["sort", "-o", "data", "data"]);
}

#[test]
fn a_database_gets_one_execution_s_updates() {
    let tools = TempDir::new().unwrap();
    let client = build("sqlite_client", tools.path(), &["-lsqlite3"]);
    for mode in ["delete", "wal"] {
        let rows = "create table tally(count); insert into tally values (0)";
        assert_as_native(
            &format!("sqlite3 data.db 'pragma journal_mode={mode}; {rows}'"),
            &[&client],
        );
    }
}

/// Children run natively before the first spawn, and under the scheduler after it.
#[test]
fn children_s_changes_are_private_too() {
    const LINE: &str = r#"set -e
        mv folder moved; cd moved/inner; test "$(pwd -P)" != "${PWD%/moved/inner}"; rm ../../data
        printf '#!/bin/sh\ntest "$0" = ./script && echo "$1" >said' >script; chmod +x script; ./script hello
        cp /bin/true program; ./program; rm program
        scratch=$(mktemp -d); echo new >"$scratch/new"; mv file "$scratch"; echo more >>"$scratch/file"
        mv "$scratch" back"#;
    let tools = TempDir::new().unwrap();
    let program = build("run_line", tools.path(), &[]);
    for when in ["before", "after"] {
        let before = "mkdir -p folder/inner; echo old >data; echo old >folder/inner/file";
        assert_as_native(before, &[program.to_str().unwrap(), when, LINE]);
    }
}
