//! The terminal report. After a deliberate change, rerun with `INSTA_UPDATE=always`.

use std::fs::File;
use std::time::{Duration, SystemTime};

use target_tests::support::{Ran, WEAVERD, command, finish};

use super::{Built, CASES, RACY_C, assert_phrase, search};

/// The report without what depends on the machine or on the order of the search.
fn steady(ran: &Ran) -> String {
    let (head, body) = ran.output.split_once("\n\n").unwrap_or_else(|| panic!("{ran}"));
    let head = head.split_whitespace().collect::<Vec<_>>().join(" ");
    let report = format!("{}\n\n{body}", head.split(", found in").next().unwrap_or_default());
    report.replace(ran.token(), "TOKEN").replace(CASES, "explained").replace(WEAVERD, "weaverd")
}

#[track_caller]
fn check(case: &str, verdict: &str, preemptions: u64) {
    let ran = search(case, &[]);
    ran.assert_verdict(verdict);
    assert_eq!(ran.record()["preemptions"], preemptions, "{ran}");
    let (main, _) = ran.output.split_once("Replay:").unwrap();
    assert!(main.lines().count() <= 58, "{ran}");
    assert!(main.lines().all(|line| line.chars().count() <= 100), "{ran}");
    assert!(!main.contains("0x"), "{ran}");
    insta::assert_snapshot!(case, steady(&ran), case);
}

#[test]
fn lost_update() {
    check("lost-update", "panic", 1);
}

#[test]
fn check_then_act_under_a_lock() {
    check("put-if-absent", "panic", 1);
}

#[test]
fn lock_order_deadlock() {
    check("lock-order", "deadlock", 1);
}

#[test]
fn the_manual_shows_a_real_report() {
    let report = steady(&search("lock-order", &[]));
    assert!(include_str!("../../../docs/reports.md").contains(report.trim_end()), "{report}");
}

#[test]
fn lost_wake_up() {
    check("lost-wake-up", "deadlock", 1);
}

#[test]
fn a_deadlock_names_the_panic_that_came_before_it() {
    let ran = search("orphaned-wait", &[]);
    ran.assert_verdict("deadlock");
    assert_phrase(&ran, "│ a number: ParseIntError");
    assert_phrase(&ran, "The wait may follow from that panic.");
}

#[test]
fn timeout_race() {
    check("timeout", "panic", 0);
}

#[test]
fn use_after_free() {
    check("use-after-free", "use-after-free", 1);
}

#[test]
fn double_free() {
    check("double-free", "double-free", 1);
}

#[test]
fn twenty_threads() {
    check("crowd", "panic", 1);
}

#[test]
fn failure_without_a_preemption() {
    check("missing-wait", "panic", 0);
}

#[test]
fn a_hundred_thousand_steps_fold() {
    let ran = search("long-trace", &[]);
    ran.assert_verdict("panic").assert_says("HITS").assert_says("shared steps not shown");
    assert!(ran.output.lines().count() <= 62, "{ran}");
    assert!(ran.record()["trace"].as_array().unwrap().len() < 500);
}

#[test]
fn a_random_schedule_shrinks_to_one_preemption() {
    for seed in ["1", "2", "3"] {
        let ran = search("crowd", &["--strategy", "pct", "--seed", seed]);
        assert_eq!(ran.record()["preemptions"], 1, "{ran}");
        assert_phrase(&ran, "wrote `NEXT_TICKET` at crowd.rs");
    }
}

#[test]
fn colour_needs_a_terminal_and_no_no_color() {
    let on_terminal = |no_color| {
        let line = weaverd::report::shell_line([WEAVERD, "explore", "--", CASES, "lost-update"]);
        let mut script = command("script");
        script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").env("NO_COLOR", no_color);
        finish(&mut script).assert_status(1).output.contains("\x1b[1;31m")
    };
    assert!(on_terminal("") && !on_terminal("1"));
}

#[test]
fn c_gets_names_and_source_until_the_source_changes_or_goes() {
    let built = Built::new(RACY_C, &["-g"]);
    let report = |phrase| {
        let ran = built.search(&[]);
        ran.assert_verdict("exit");
        assert_phrase(&ran, "wrote `tally.count` at tally.c:5 between");
        assert_phrase(&ran, phrase);
        ran.output.contains("int seen = tally.count;")
    };
    assert!(report("The program exited with status 3."));
    let later = SystemTime::now() + Duration::from_secs(60);
    File::open(built.path("tally.c")).unwrap().set_modified(later).unwrap();
    assert!(!report("No source is shown for tally.c: changed since"));
    std::fs::remove_file(built.path("tally.c")).unwrap();
    assert!(!report("No source is shown for tally.c: not found"));
}

#[test]
fn a_stripped_program_says_what_was_lost() {
    for (flags, cause, loss) in [
        (&[][..], "wrote `tally+8` in `add`", "has no debug info"),
        (&["-s"], "wrote `memory#1` between", "is stripped"),
    ] {
        let ran = Built::new(RACY_C, flags).search(&[]);
        ran.assert_verdict("exit");
        for phrase in [cause, loss, "`debug = true` and `strip = false`"] {
            assert_phrase(&ran, phrase);
        }
    }
}

#[test]
fn the_holder_of_a_pthread_lock_is_named_even_after_it_exits() {
    let source = "#include <pthread.h>
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static void *forget(void *unused) { pthread_rwlock_rdlock(&table); return unused; }
int main(void) {
    pthread_t other;
    pthread_create(&other, 0, forget, 0);
    pthread_join(other, 0);
    return pthread_rwlock_wrlock(&table);
}";
    let ran = Built::new(source, &["-g"]).search(&[]);
    ran.assert_verdict("deadlock");
    assert_phrase(
        &ran,
        "main waits for the lock `table`, held by thread 1 (exited; locked at tally.c:3)",
    );
}
