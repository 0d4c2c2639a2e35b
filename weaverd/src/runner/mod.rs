//! Runs a search: its workers, its budget, and what it may claim. It never prints.

mod searcher;
mod workers;

pub use searcher::{Coverage, SearchOptions, Searched};
pub use workers::search;
