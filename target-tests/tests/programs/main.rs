//! Searches small programs that know nothing of Weaver. Their sources are in `programs/`.

mod awkward;
mod hazards;
mod pairs;
mod reference;

use target_tests::program::Program;

/// Declares a test for each C program in a folder: its verdict within so many executions.
macro_rules! verdicts {
    ($folder:literal, $executions:literal: $($name:ident => $verdict:literal,)*) => {$(
        #[test]
        fn $name() {
            let program = $crate::Program::c(concat!($folder, "/", stringify!($name)));
            program.assert_verdict($executions, $verdict);
        }
    )*};
}
use verdicts;
