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

#[test]
fn files_keep_their_times_and_links_through_tmpdir() {
    let before = "mkdir folder; echo old >folder/file; echo old >data; ln data folder/twin
        touch -d @1000 folder/file folder data";
    let line = r#"aside=$(mktemp -d); mv folder data "$aside"; touch -d @2000 "$aside/new"
        mv "$aside"/* .; rmdir "$aside""#;
    assert_as_native(before, &["sh", "-ec", line]);
}

/// Its second name means that it is saved and then written in place. Root may read any file.
#[test]
fn a_file_that_cannot_be_read_can_be_overwritten() {
    let folder = folder_after("echo old >data; ln data twin; chmod 200 data");
    let searching = search(&["--executions", "2"]);
    let mut line = command("sh");
    let as_owner = r#"[ "$(id -u)" = 0 ] || exec "$@"
        exec setpriv --bounding-set=-dac_override,-dac_read_search "$@""#;
    line.args(["-c", as_owner, "sh"]).arg(searching.get_program()).args(searching.get_args());
    succeed(line.args(["sh", "-c", "! cat data && echo new >data"]).current_dir(&folder));
    let native = folder_after("echo new >data; ln data twin; chmod 200 data");
    assert_same_tree(folder.path(), native.path(), "an unreadable file");
}

#[test]
fn a_set_group_id_folder_hands_its_group_down() {
    let line = "mkdir shared/new; test -g shared/new; chmod g+s plain; mkdir -p plain/a/b; test -g plain/a/b";
    assert_as_native("mkdir shared plain; chmod g+s shared", &["sh", "-ec", line]);
}

#[test]
fn inotify_reports_what_it_does_natively() {
    let tools = TempDir::new().unwrap();
    let program = build("watches", tools.path(), &[]);
    let before = "mkdir watched unwatched; for name in a b settings watched/a unwatched/a; do echo old >$name; done";
    for seed in ["1", "2", "3", "4"] {
        let events = tools.path().join(seed);
        assert_as_native(before, &[program.as_os_str(), seed.as_ref(), events.as_os_str()]);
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
