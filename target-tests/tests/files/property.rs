//! Random series of calls give the results of a native run in every execution, and leave its tree.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use target_tests::support::{WEAVERD, command};
use tempfile::TempDir;

use super::{assert_same_tree, build, succeed};

const FILES: &str =
    "mkdir -p d/d e; echo one >a; seq 200 >b; ln b d/b; echo three >d/d/c; echo four >e/a
    ln -s d link; ln -s a d/link; seq 200000 >big; touch -d @500 a big e; chmod 444 e/a";
const NOBODY: u32 = 65534;

/// `SEEDS=1000` makes a longer run of it.
fn compare(who: &str) {
    let tools = TempDir::new().unwrap();
    fs::set_permissions(&tools, fs::Permissions::from_mode(0o777)).unwrap();
    let program = build("random_operations", tools.path(), &[]);
    let weaverd = tools.path().join("weaverd");
    fs::hard_link(WEAVERD, &weaverd).or_else(|_| fs::copy(WEAVERD, &weaverd).map(drop)).unwrap();
    let is_root = program.metadata().unwrap().uid() == 0;
    for seed in 0..std::env::var("SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        let run = |program: &std::path::Path, folder: &std::path::Path| {
            let mut command = command(program);
            // Root would meet no permission error.
            if is_root && seed % 2 == 0 {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(folder);
            command
        };
        let [native, searched] = ["native", "searched"].map(|name| {
            let line = format!("mkdir {name}{seed}; cd {name}{seed}; {FILES}");
            succeed(run("sh".as_ref(), tools.path()).args(["-ec", &line]));
            tools.path().join(format!("{name}{seed}"))
        });
        let arguments = [seed.to_string(), [20, 100, 400][seed % 3].to_string(), who.into()];
        let expected = tools.path().join("expected");
        fs::write(&expected, succeed(run(&program, &native).args(&arguments))).unwrap();
        let mut search = run(&weaverd, &searched);
        search
            .args([
                "explore",
                "--without=races,weak-memory",
                "--strategy",
                "pct",
                "--executions",
                "2",
                "--",
            ])
            .arg(&program);
        let said = succeed(search.args(&arguments).arg(&expected));
        assert!(said.contains("2 executions"), "{said}");
        assert_same_tree(&searched, &native, &format!("seed {seed}"));
        [native, searched].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    }
}

#[test]
fn before_the_first_spawn() {
    compare("main");
}

#[test]
fn in_a_thread() {
    compare("thread");
}

#[test]
fn in_a_child() {
    compare("child");
}
