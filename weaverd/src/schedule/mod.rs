//! Schedules and traces as plain data, and the question that a scheduler answers. Pure.

mod choice;
mod follow;
mod plan;
mod rules;
mod scheduler;
mod trace;
mod unseen;

pub use choice::{Choice, ChoiceKind, ChoicePlan, ChoicePoint, Chooser, Remark};
pub use follow::Follow;
pub use plan::{Schedule, Segment, ThreadId};
pub use rules::{Check, Fault, Rules};
pub use scheduler::{Detail, Grant, Readiness, Scheduler, Until, View};
pub use trace::{Buffer, Edge, Gap, Step, StepKind, Trace};
pub use unseen::Unseen;
