//! Chooses schedules. Pure: it sees logical threads and logged steps, never a process.

mod schedule;

pub use schedule::{Schedule, Segment, ThreadId};
