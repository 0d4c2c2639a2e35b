//! The commands and the client, end to end. The ignored tests are subjects that others run.

mod bad_input;
mod classics;
mod client;
mod harness;
mod reduction;
mod suites;

const CLASSICS: &str = env!("CARGO_BIN_EXE_classics");
