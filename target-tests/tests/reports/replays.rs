//! Tokens and regression files, against programs that change under them.

use std::fs;

use target_tests::support::replay;

use super::{Built, CASES, RACY_C, assert_phrase, search};

fn fixed() -> String {
    let racy = "    int seen = tally.count;\n    tally.count = seen + 1;";
    RACY_C.replace(racy, "    __atomic_fetch_add(&tally.count, 1, __ATOMIC_SEQ_CST);\n")
}

#[test]
fn a_token_is_short_and_gives_the_same_report() {
    for case in ["put-if-absent", "timeout", "lock-order"] {
        let found = search(case, &[]);
        assert!(found.token().len() <= 64, "{found}");
        let again = replay(found.token(), &[CASES, case]);
        for key in
            ["verdict", "replay", "preemptions", "cause", "facts", "trace", "stacks", "notes"]
        {
            assert_eq!(again.record()[key], found.record()[key], "{key}: {found}\n{again}");
        }
    }
}

#[test]
fn a_changed_program_and_its_divergence_are_named() {
    let built = Built::new(RACY_C, &["-g"]);
    let found = built.search(&[]);
    built.compile(&fixed(), &["-g"]);
    let again = replay(found.token(), &[&built.path("tally")]);
    again.assert_verdict("pass");
    for phrase in ["The program has changed", "The replay diverged", " step ", " at tally.c:"] {
        assert_phrase(&again, phrase);
    }
}

#[test]
fn a_saved_schedule_runs_first_until_it_no_longer_applies() {
    let built = Built::new(RACY_C, &["-g"]);
    let file = built.path("saved.txt");
    let found = built.search(&["--regressions", &file, "--save"]);
    assert_ne!(found.record()["executions"], 1);
    let saved = fs::read_to_string(&file).unwrap();
    assert!(
        saved.contains(found.token()) && saved.contains("# thread 1 wrote `tally.count`"),
        "{saved}"
    );

    fs::write(&file, saved.replace('\n', "\r\n\r\n")).unwrap();
    let again = built.search(&["--regressions", &file]);
    assert_eq!(again.assert_verdict("exit").record()["executions"], 1);

    built.compile(&fixed(), &["-g"]);
    let mended = built.search(&["--regressions", &file]);
    assert!(mended.assert_verdict("pass").record()["executions"].as_u64() > Some(1));
    assert_phrase(&mended, "no longer applies");

    for (content, says) in
        [(&saved[..saved.len() - 12], "cut short"), (&saved.replace("s 1\n", "s 7\n"), "format 7")]
    {
        fs::write(&file, content).unwrap();
        assert_phrase(built.search(&["--regressions", &file, "--save"]).assert_status(2), says);
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}
