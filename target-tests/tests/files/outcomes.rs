//! What the real files get when a search ends, and when it is killed.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use target_tests::support::WEAVERD;

use super::{build, folder_after, search, succeed};

static USES: LazyLock<PathBuf> =
    LazyLock::new(|| build("uses", env!("CARGO_TARGET_TMPDIR").as_ref(), &[]));

/// The status and all the output of a search of one of the uses.
fn run(folder: impl AsRef<Path>, options: &[&str], case: &str) -> (i32, String) {
    let ended = search(options).arg(&*USES).arg(case).current_dir(folder).output().unwrap();
    (
        ended.status.code().unwrap(),
        String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap(),
    )
}

fn read(folder: impl AsRef<Path>, name: &str) -> String {
    fs::read_to_string(folder.as_ref().join(name)).unwrap_or_default()
}

#[test]
fn a_log_gets_the_text_of_every_execution_of_every_job() {
    let folder = folder_after("echo old >log");
    let (status, said) = run(&folder, &["--executions", "40", "--jobs", "2"], "log");
    assert_eq!(status, 0, "{said}");
    assert_eq!(read(&folder, "log"), format!("old\n{}", "ran\n".repeat(40)));
}

#[test]
fn a_journal_that_is_read_back_gets_one_execution_s() {
    let folder = folder_after("echo old >log");
    assert_eq!(run(&folder, &["--executions", "5"], "journal").0, 0);
    assert_eq!(read(&folder, "log"), "old\nran\n");
}

#[test]
fn a_file_that_stops_being_appended_to_is_no_log() {
    let folder = folder_after("echo old >log");
    let (status, said) = run(&folder, &["--executions", "3"], "stop-appending");
    assert_eq!((status, &*read(&folder, "log")), (0, "new\n"), "{said}");
}

#[test]
fn files_that_are_left_in_tmpdir_are_not_lost_with_it() {
    let folder =
        folder_after("mkdir -p a/b; echo one >a/b/file; echo two >data; echo three >trash");
    let line = r#"mv a data trash "$TMPDIR"; rm "$TMPDIR/trash"; echo new >data"#;
    succeed(search(&["--executions", "2"]).args(["sh", "-ec", line]).current_dir(&folder));
    let texts =
        ["a.weaver-old-1/b/file", "data.weaver-old-1", "data"].map(|name| read(&folder, name));
    assert_eq!(texts, ["one\n", "two\n", "new\n"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn the_reported_execution_s_files_are_kept() {
    let folder = folder_after("");
    let (status, said) = run(&folder, &["--executions", "2000"], "result");
    assert_eq!((status, &*read(&folder, "result")), (1, "wrong"), "{said}");
}

#[test]
fn descriptors_and_mappings_from_before_a_change_see_it() {
    let folder = folder_after("echo old >data");
    let (status, said) = run(&folder, &["--executions", "5"], "early-reader");
    assert_eq!((status, &*read(&folder, "data")), (0, "new\n"), "{said}");
}

#[test]
fn a_big_file_is_mended_between_executions_and_patched_in_place() {
    let folder = folder_after(
        "seq 1000000 >data; truncate -s 1G data; cp data wanted
        printf ! | dd of=wanted bs=1 seek=5000000 conv=notrunc",
    );
    let inode = || folder.path().join("data").metadata().unwrap().ino();
    let before = inode();
    let (status, said) = run(&folder, &["--executions", "5"], "one-byte");
    assert_eq!((status, inode()), (0, before), "{said}");
    succeed(Command::new("cmp").args(["-n", "10000000", "data", "wanted"]).current_dir(&folder));
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn links_in_proc_and_tmpdir_sockets_and_fifos_are_private_too() {
    let folder = folder_after("echo old >data; echo old >other");
    let (status, said) = run(&folder, &["--executions", "5"], "side-doors");
    assert_eq!(status, 0, "{said}");
    assert_eq!([read(&folder, "new/data"), read(&folder, "other")], ["longer\n"; 2]);
    assert_eq!(folder.path().join("new").read_dir().unwrap().count(), 5);
}

#[test]
fn a_file_that_was_half_written_when_weaver_stopped_the_program_is_not_kept() {
    let folder = folder_after("echo old >data");
    let (status, said) = run(&folder, &["--executions", "5"], "freed");
    assert_eq!((status, &*read(&folder, "data")), (1, "old\n"), "{said}");
}

#[test]
fn what_cannot_be_kept_private_is_refused() {
    let folder = folder_after("");
    let (status, said) = run(&folder, &["--executions", "5"], "chroot");
    assert!(status == 2 && said.contains("chroot"), "{said}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_that_somebody_else_changes_meanwhile_is_left_alone() {
    let folder = folder_after("echo old >data; mkfifo begun go-on");
    let open =
        |name| fs::File::options().read(true).write(true).open(folder.path().join(name)).unwrap();
    let (mut begun, mut go_on) = (open("begun"), open("go-on"));
    std::thread::scope(|scope| {
        let searching = scope.spawn(|| run(&folder, &["--executions", "1"], "slow-move"));
        scope.spawn(|| {
            begun.read_exact(&mut [0]).unwrap();
            fs::write(folder.path().join("data"), "somebody else's").unwrap();
            go_on.write_all(b"x").unwrap();
        });
        let ended = searching.join();
        // The other thread must end even if the program never began.
        open("begun").write_all(b"x").unwrap();
        let (status, said) = ended.unwrap();
        assert!(status == 0 && said.contains("dropped"), "{said}");
    });
    assert_eq!((&*read(&folder, "data"), &*read(&folder, "moved")), ("somebody else's", ""));
}

#[test]
fn nothing_is_lost_whenever_weaverd_is_killed() {
    const BEFORE: &str = "echo old >data; echo zero >log; echo one >log.1; echo edited >edited
        mkdir folder; echo inner >folder/file";
    let start = |folder: &Path| {
        let mut search = Command::new(WEAVERD);
        search.args(["explore", "--without=races,weak-memory", "--executions", "1", "--"]);
        search
            .arg(&*USES)
            .arg("reorganise")
            .current_dir(folder)
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let (folder, mut random) = (folder_after(BEFORE), fastrand::Rng::with_seed(1));
    LazyLock::force(&USES);
    let began = Instant::now();
    assert!(start(folder.path()).wait().unwrap().success());
    let whole = began.elapsed();
    for round in 0..20 {
        let folder = folder_after(BEFORE);
        let mut weaverd = start(folder.path());
        if round % 2 == 0 {
            std::thread::sleep(whole.mul_f64(random.f64()));
        } else {
            // The first new name shows that the real files have begun to change.
            while folder.path().read_dir().unwrap().count() == 5
                && weaverd.try_wait().unwrap().is_none()
            {
                std::thread::yield_now();
            }
            std::thread::sleep(std::time::Duration::from_micros(random.u64(..5000)));
        }
        weaverd.kill().and_then(|()| weaverd.wait()).unwrap();
        for (text, names) in [
            ("old\n", &["data", "copy"][..]),
            ("zero\n", &["log", "log.1"]),
            ("one\n", &["log.1", "log.2"]),
            ("inner\n", &["folder/file", "archive/folder/file"]),
            ("edited\n", &["edited"]),
        ] {
            assert!(
                names.iter().any(|name| read(&folder, name).starts_with(text)),
                "lost {names:?}"
            );
        }
    }
}
