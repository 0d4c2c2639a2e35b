//! Subjects for Weaver's own tests, in buggy and fixed pairs.

pub mod classics;
pub mod guide;
pub mod program;
pub mod support;

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/linearizability.md")]
    mod linearizability {}
    #[doc = include_str!("../../docs/async.md")]
    mod asynchronous {}
    #[doc = include_str!("../../docs/positions.md")]
    mod positions {}
    #[doc = include_str!("../../docs/breakpoints.md")]
    mod breakpoints {}
    #[doc = include_str!("../../docs/sweeps.md")]
    mod sweeps {}
    #[doc = include_str!("../../docs/annotated-tests.md")]
    mod annotated_tests {}
    #[doc = include_str!("../../docs/scripts.md")]
    mod scripts {}
    #[doc = include_str!("../../docs/without-instrumentation.md")]
    mod without_instrumentation {}
    #[doc = include_str!("../../docs/fixtures.md")]
    mod fixtures {}
}
