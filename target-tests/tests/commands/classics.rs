//! Each classic bug is found, and its twin passes, however Weaver is started.

use target_tests::classics::{self, Twin};
use target_tests::support::{explore, finish, plain_test, replay, run_test, test_binary};

use crate::CLASSICS;

const BUDGET: [&str; 2] = ["--executions", "300"];

macro_rules! classic {
    ($name:ident, $verdict:literal, $text:literal) => {
        mod $name {
            use super::*;

            const BUGGY: &str = concat!("classics::", stringify!($name), "::buggy");
            const FIXED: &str = concat!("classics::", stringify!($name), "::fixed");

            #[weaver::test]
            #[ignore = "a subject that fails"]
            fn buggy() {
                classics::$name(Twin::Buggy);
            }

            #[weaver::test(executions = 300)]
            fn fixed() {
                classics::$name(Twin::Fixed);
            }

            #[test]
            fn under_cargo_test() {
                let ran = finish(&mut plain_test(BUGGY));
                ran.assert_status(101).assert_says(concat!(": ", $verdict)).assert_says($text);
            }

            #[test]
            fn under_run() {
                let ran = run_test(&[], BUGGY);
                ran.assert_verdict($verdict).assert_says($text);
                replay(ran.token(), &[&test_binary(), "--exact", BUGGY]).assert_verdict($verdict);
                run_test(&[], FIXED).assert_verdict("pass");
            }

            #[test]
            fn under_explore() {
                let buggy = [CLASSICS, stringify!($name), "buggy"];
                let ran = explore(&[], &buggy);
                ran.assert_verdict($verdict).assert_says($text);
                assert_eq!(ran.record()["preemptions"], 1, "{ran}");
                replay(ran.token(), &buggy).assert_verdict($verdict);
                explore(&BUDGET, &[CLASSICS, stringify!($name), "fixed"]).assert_verdict("pass");
            }
        }
    };
}

classic!(put_if_absent, "panic", "the item is there twice");
classic!(lost_update, "panic", "an update was lost");
classic!(lock_order, "deadlock", "inner.lock()");
classic!(lost_wakeup, "deadlock", "changed.wait(guard)");
