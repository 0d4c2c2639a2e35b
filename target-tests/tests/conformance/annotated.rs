//! Annotated tests. Each suite writes what it does to a file, which outlives the rewinds.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use target_tests::support::{Ran, finish, plain_test};
use weaver::SweepOptions;

use crate::subjects::{Journal, Steps};

fn record(event: impl std::fmt::Display) {
    let mut file = OpenOptions::new().create(true).append(true).open("events").unwrap();
    file.write_all(format!("{event}\n").as_bytes()).unwrap();
}

fn run(test: &str) -> (Ran, Vec<String>) {
    let ran = finish(&mut plain_test(&format!("annotated::{test}")));
    let events = fs::read_to_string(ran.folder.path().join("events")).unwrap_or_default();
    (ran, events.lines().map(String::from).collect())
}

/// What the secondary saw, in a test that passed.
fn seen(test: &str) -> Vec<usize> {
    let (ran, events) = run(test);
    ran.assert_status(0).assert_says("1 passed");
    let seen = events.iter().filter_map(|event| event.parse().ok());
    seen.collect::<BTreeSet<_>>().into_iter().collect()
}

static PREPARED: AtomicU32 = AtomicU32::new(0);

struct FullSuite {
    steps: Steps,
    journal: Journal,
}

#[weaver::threaded(Steps, Journal)]
impl FullSuite {
    #[expect(dead_code, reason = "it has only to compile")]
    fn helper<F: Fn() -> u8, const N: usize>(
        self: std::sync::Arc<Self>,
        (make, _): (F, [u8; N]),
    ) -> u8 {
        make()
    }

    #[before_all]
    fn prepare() {
        PREPARED.fetch_add(1, SeqCst);
    }

    #[before]
    fn new() -> Self {
        assert_eq!(PREPARED.load(SeqCst), 1);
        Steps::default().three();
        FullSuite { steps: Steps::default(), journal: Journal::default() }
    }

    #[main]
    #[ignore = "writes to its working folder"]
    fn main(&self) {
        self.steps.outer();
        self.steps.three();
    }

    #[secondary]
    fn secondary(&self) {
        record(self.steps.count());
    }

    #[verification]
    fn verify(&self) {
        record("verification");
    }

    #[main(journal)]
    #[ignore = "writes to its working folder"]
    fn write(&self) {
        self.journal.first('A');
    }

    #[secondary(journal)]
    fn read(&self) {
        record(self.entries());
    }

    #[options(chosen)]
    fn options() -> SweepOptions {
        SweepOptions::at(["end of Steps::three"])
    }

    #[main(chosen)]
    #[ignore = "writes to its working folder"]
    fn chosen_main(&self) {
        self.main();
    }

    #[secondary(chosen)]
    fn chosen_secondary(&self) {
        self.secondary();
    }

    #[test]
    #[ignore = "writes to its working folder"]
    fn plain(&self) {
        record("test");
    }

    #[test]
    #[ignore = "writes to its working folder"]
    #[should_panic(expected = "on purpose")]
    fn throws(&self) {
        self.steps.throwing();
    }

    #[test]
    #[ignore = "fails on purpose"]
    #[should_panic]
    fn does_not_throw(&self) {}

    #[test]
    #[ignore = "fails on purpose"]
    #[should_panic(expected = "something else")]
    fn throws_the_wrong_thing(&self) {
        self.steps.throwing();
    }

    #[after]
    fn after(&self) {
        record("after");
    }

    #[after_all]
    fn finish() {
        record("after all");
    }

    fn entries(&self) -> usize {
        self.journal.read().split_whitespace().count()
    }
}

#[test]
fn a1_a4_a5_w10_only_mains_first_call_is_swept() {
    assert_eq!(seen("full_suite"), [0, 1, 4, 5]);
}

#[test]
fn a2_a_named_group_is_a_test_of_its_own() {
    assert_eq!(seen("full_suite_journal"), [0, 1, 4]);
    assert_eq!(seen("full_suite_chosen"), [4]);
}

#[test]
fn a3_each_run_is_verified_and_torn_down_and_all_are_bracketed() {
    let (_, events) = run("full_suite");
    let runs = ["0", "1", "4", "5", "5"].map(|seen| [seen, "verification", "after"]).concat();
    assert_eq!(events, [&runs[..], &["after all"]].concat());
}

#[test]
fn t1_a_test_method_runs_between_before_and_after() {
    assert_eq!(run("full_suite_plain").1, ["test", "after", "after all"]);
    let (ran, events) = run("full_suite_throws");
    ran.assert_status(0).assert_says("1 passed");
    assert_eq!(events, ["after", "after all"]);
}

#[test]
fn t2_an_expected_panic_must_happen_and_be_the_right_one() {
    run("full_suite_does_not_throw").0.assert_status(101).assert_says("should have panicked");
    run("full_suite_throws_the_wrong_thing").0.assert_status(101).assert_says("in another way");
}

macro_rules! suite {
    ($name:ident, $($under_test:tt)*) => {
        #[derive(Default)]
        struct $name(Steps);

        #[weaver::threaded($($under_test)*)]
        impl $name {
            #[main]
            #[ignore = "writes to its working folder"]
            fn main(&self) {
                self.0.outer();
            }

            #[secondary]
            fn secondary(&self) {
                record(self.0.count());
            }
        }
    };
}

suite!(Everything, types(Steps));
suite!(Listed, functions(Steps::three, Steps::first_helper));

#[test]
fn d1_d3_the_attribute_chooses_everything_reached_or_a_list() {
    assert_eq!(seen("everything"), [0, 1, 2, 3, 4, 5]);
    assert_eq!(seen("listed"), [1, 2, 3, 4]);
}
