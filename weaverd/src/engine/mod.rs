//! Runs a subject under a schedule. It never prints.
//!
//! A script, a sweep, a search and a replay differ only in their [`Driver`].

mod calls;
mod checker;
mod choices;
mod driver;
mod faults;
mod idle;
mod machine;
mod processes;
mod progress;
mod races;
mod recorder;
mod run;
mod scratch;
mod seeds;
mod signals;
mod snapshot;
mod spurious;
mod subject;
mod tasks;
mod visit;
mod weak_choices;

pub(crate) use calls::Effect;
pub(crate) use driver::Scheduled;
pub use driver::{Answer, Driver, Execution, Outcome};
pub use machine::{Machine, Status};
pub use subject::{Launch, Pause, Subject};

pub use crate::error::{Error, Result};
pub use crate::model::Wait;
pub use crate::process::{interrupt, interrupted};
pub use crate::schedule::{Grant, Until};
