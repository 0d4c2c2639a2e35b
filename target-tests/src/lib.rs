//! Subjects for Weaver's own tests, in buggy and fixed pairs.

pub mod support;
