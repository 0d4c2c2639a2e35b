//! Strategies, which plan executions from the analyses of earlier ones. Pure.

mod alternatives;
mod bounded;
mod candidate;
mod draws;
mod history;
mod holds;
mod pct;
mod portfolio;
mod priorities;
mod profile;
mod reversal;
mod strategy;
mod task_orders;
mod uniform;
mod walk;

pub use alternatives::bounds_in_words;
pub use holds::Holds;
pub use portfolio::{Shard, StrategyName};
pub use profile::Profile;
pub use strategy::{Claim, Strategy};
