//! Runs a search: its workers, its budget, and what it may claim. It never prints.

mod harm;
mod searcher;
mod workers;

pub use harm::search;
pub use searcher::{Coverage, SearchOptions, Searched};
