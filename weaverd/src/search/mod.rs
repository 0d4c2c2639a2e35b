//! Strategies, which plan executions from the analyses of earlier ones. Pure.

mod bounded;
mod candidate;
mod history;
mod pct;
mod portfolio;
mod priorities;
mod profile;
mod reversal;
mod strategy;
mod walk;

pub use portfolio::{Shard, StrategyName};
pub use profile::{Profile, class_of};
pub use strategy::{Claim, Strategy};
