//! Runs a subject under a schedule. It never prints.
//!
//! A script, a sweep, a search and a replay differ only in their [`Driver`].

mod calls;
mod driver;
mod faults;
mod idle;
mod machine;
mod progress;
mod recorder;
mod run;
mod scratch;
mod searcher;
mod signals;
mod snapshot;
mod subject;
mod workers;

pub use driver::{Choice, Driver, Execution, Outcome};
pub use machine::{Machine, Status};
pub use searcher::{Coverage, SearchOptions, Searched};
pub use subject::{Launch, Pause, Subject};
pub use workers::search;

pub use crate::error::{Error, Result};
pub use crate::model::Wait;
pub use crate::process::{interrupt, interrupted};
pub use crate::search::{Grant, Until};
