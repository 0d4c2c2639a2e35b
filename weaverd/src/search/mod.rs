//! Strategies, which plan executions from the analyses of earlier ones. Pure.

mod alternatives;
mod bounded;
mod candidate;
mod draws;
mod history;
mod pct;
mod portfolio;
mod priorities;
mod profile;
mod reversal;
mod strategy;
mod walk;

pub use alternatives::bounds_in_words;
pub use portfolio::{Shard, StrategyName};
pub use profile::{Profile, class_of};
pub use strategy::{Claim, Strategy};
