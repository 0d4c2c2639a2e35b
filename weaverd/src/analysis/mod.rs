//! Works out which steps of a trace conflict, and what orders them. Pure.

mod accesses;
mod clocks;
mod conflicts;
mod footprint;
mod gaps;
mod indivisible;
mod locks;
mod loops;
mod operations;
mod roles;
mod survey;

pub use conflicts::{Analysis, Race};
pub use footprint::Sharing;
pub use loops::{Loop, Round};
pub use roles::{Knowledge, Reduction, Role};
pub use survey::{Findings, Survey, class_of};
