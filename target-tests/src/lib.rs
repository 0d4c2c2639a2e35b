//! Subjects for Weaver's own tests, in buggy and fixed pairs.

pub mod classics;
pub mod support;

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/linearizability.md")]
    mod linearizability {}
}
