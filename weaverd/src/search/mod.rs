//! Chooses schedules. Pure: it sees logical threads and logged steps, never a process.

mod analysis;
mod bounded;
mod candidate;
mod follow;
mod footprint;
mod history;
mod pct;
mod portfolio;
mod priorities;
mod profile;
mod reversal;
mod schedule;
mod strategy;
mod trace;
mod walk;

pub use analysis::{Analysis, Race};
pub use follow::Follow;
pub use portfolio::{Shard, StrategyName};
pub use profile::{Profile, class_of};
pub use schedule::{Schedule, Segment, ThreadId};
pub use strategy::{Claim, Detail, Grant, Readiness, Scheduler, Strategy, Until, View};
pub use trace::{Edge, Step, StepKind, Trace};
