//! How the commands treat test binaries, options and signals.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use target_tests::classics::{self, Twin};
use target_tests::support::{
    Ran, WEAVERD, command, explore, finish, replay, run_test, test_binary, weaverd,
};

mod ordinary {
    use super::*;

    #[test]
    #[ignore = "a subject that can fail"]
    fn racy() {
        classics::lost_update(Twin::Buggy);
    }

    #[test]
    fn sound() {
        classics::lost_update(Twin::Fixed);
    }

    #[test]
    #[should_panic(expected = "on purpose")]
    fn expects_a_panic() {
        classics::lost_update(Twin::Fixed);
        panic!("on purpose");
    }
}

fn verdicts(ran: &Ran) -> Vec<&str> {
    ran.records.iter().map(|record| record["verdict"].as_str().unwrap()).collect()
}

#[test]
fn ordinary_tests_are_searched_only_with_explore() {
    let binary = test_binary();
    let run = |options: &[&str], harness: &[&str]| {
        weaverd("run", &[options, &[&binary, "harness::ordinary::"], harness].concat())
    };
    let explore = ["--explore", "--executions", "200"];
    assert_eq!(verdicts(run(&[], &["--include-ignored"]).assert_status(0)), ["pass"; 3]);
    assert_eq!(verdicts(run(&explore, &[]).assert_status(0)), ["pass", "skipped", "pass"]);

    let found = run(&explore, &["--ignored"]);
    found.assert_verdict("panic").assert_says("an update was lost");
    let again = [found.token(), "--", &binary, "--exact", "harness::ordinary::racy"];
    weaverd("replay", &again).assert_verdict("panic");
}

#[test]
fn the_command_line_wins_over_the_source() {
    let executions = |options: &[&str]| {
        run_test(options, "classics::lost_update::fixed").record()["executions"].clone()
    };
    assert_eq!(executions(&["--strategy", "pct", "--jobs", "1"]), 300);
    assert_eq!(executions(&["--strategy", "pct", "--jobs", "1", "--executions", "321"]), 321);
}

#[test]
fn a_listing_passes_straight_through() {
    let args = ["harness::ordinary::s", "--list", "--format", "terse"];
    let ran = finish(command(WEAVERD).args(["run", &test_binary()]).args(args));
    assert_eq!(ran.output, "harness::ordinary::sound: test\n");
}

#[test]
fn test_builds_with_cargo_and_searches_an_unchanged_crate() {
    let project = tempfile::tempdir().unwrap();
    let manifest = project.path().join("Cargo.toml");
    let package = "[package]\nname = 'sample'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n";
    fs::write(&manifest, package).unwrap();
    let source = r#"
        #[test]
        fn in_its_folder() { assert!(std::path::Path::new("lib.rs").exists()) }
        #[test]
        fn assumes_an_order() {
            let log = std::sync::Mutex::new(String::new());
            std::thread::scope(|s| {
                s.spawn(|| log.lock().unwrap().push('b'));
                log.lock().unwrap().push('a');
            });
            assert_eq!(*log.lock().unwrap(), "ab");
        }"#;
    fs::write(project.path().join("lib.rs"), source).unwrap();

    let target = project.path().join("target");
    let cargo =
        ["--manifest-path", manifest.to_str().unwrap(), "--target-dir", target.to_str().unwrap()];
    let test = |filter: &[&str]| weaverd("test", &[&["--explore"], &cargo[..], filter].concat());
    assert_eq!(verdicts(test(&[]).assert_status(1)), ["panic", "pass"]);
    test(&["folder"]).assert_verdict("pass");
    test(&["--", "--exact", "folder"]).assert_status(2).assert_says("no test matches");
}

#[test]
fn a_new_crate_finds_its_own_lines_and_fails_as_the_readme_shows() {
    let readme = include_str!("../../../README.md");
    let block = |fence| readme.split_once(fence).unwrap().1.split_once("```").unwrap().0;
    let project = tempfile::tempdir().unwrap();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let client = root.join("weaver-client");
    let package = format!(
        "[package]\nname = 'app'\nedition = '2024'\n[[test]]\nname = 'race'\n\
         [dev-dependencies]\nweaver-client.path = {client:?}\n"
    );
    fs::create_dir(project.path().join("tests")).unwrap();
    fs::write(project.path().join("Cargo.toml"), package).unwrap();
    fs::copy(root.join("Cargo.lock"), project.path().join("Cargo.lock")).unwrap();
    fs::write(project.path().join("tests/race.rs"), block("```rust\n")).unwrap();

    // The client, as a path dependency, has a `src/lib.rs` too.
    let own_line =
        "#[test] fn t() { weaver::CodePosition::from(\"src/lib.rs:1\").check().unwrap() }";
    fs::create_dir(project.path().join("src")).unwrap();
    fs::write(project.path().join("src/lib.rs"), own_line).unwrap();

    let test = |target: &str| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["test", "--offline", "--target-dir=target", target]).current_dir(&project);
        cargo.env("WEAVERD", WEAVERD).env("NO_COLOR", "1").output().unwrap()
    };
    let resolved = test("--lib");
    assert!(resolved.status.success(), "{}", String::from_utf8_lossy(&resolved.stdout));

    let ran = test("--test=race");
    let printed = String::from_utf8_lossy(&ran.stdout);
    let cause = block("```text\n").split("\n\n").nth(2).unwrap();
    assert!(!ran.status.success() && printed.contains(cause), "{printed}");
}

#[test]
fn sigterm_reports_what_was_covered() {
    // The first test's line shows that weaverd is listening; the second would run for a minute.
    let mut child = Command::new(WEAVERD)
        .args(["run", "--explore", "--strategy=pct", "--seconds=60"])
        .args([&test_binary(), "--exact", "--include-ignored"])
        .args(["harness::ordinary::sound", "harness::a_brief_test"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    assert!(Command::new("kill").arg(child.id().to_string()).status().unwrap().success());

    let ended = child.wait_with_output().unwrap();
    let mut said = String::from_utf8(ended.stderr).unwrap();
    stdout.read_to_string(&mut said).unwrap();
    assert_eq!(ended.status.code(), Some(2), "{said}");
    assert!(said.contains("interrupted") && said.contains("2 tests; 1 passed"), "{said}");
}

#[test]
#[ignore = "a subject that ends at once, and gets a line of its own"]
fn a_brief_test() {
    weaver::direct(|| ());
}

#[test]
#[ignore = "a subject that ends at once"]
fn a_plain_test() {}

#[test]
fn a_failure_that_needs_no_thread_replays_too() {
    let program = [crate::CLASSICS, "no_such_classic", "buggy"];
    let found = explore(&[], &program);
    replay(found.assert_verdict("panic").token(), &program).assert_verdict("panic");
}

#[test]
fn doctor_finds_a_race_and_examines_a_binary() {
    finish(command(WEAVERD).args(["doctor", &test_binary()]))
        .assert_status(0)
        .assert_says("found its race")
        .assert_says("a test binary with");
}

#[test]
fn completions_know_the_options() {
    finish(command(WEAVERD).args(["completions", "bash"])).assert_status(0).assert_says("--shard");
}
