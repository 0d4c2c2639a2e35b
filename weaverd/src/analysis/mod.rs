//! Works out which steps of a trace conflict, and what orders them. Pure.

mod conflicts;
mod footprint;

pub use conflicts::{Analysis, Race};
