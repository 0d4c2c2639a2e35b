//! Results as data, and their forms: terminal, JSON, JUnit, HTML and GitHub annotations.

mod annotations;
mod finding;
mod html;
mod json;
mod junit;
mod outputs;
mod record;
mod rows;
mod sources;
mod summary;
mod terminal;
mod text;
mod trace;

pub use annotations::annotations;
pub use finding::{Event, EventKind, Finding, Need, Stack, Verdict};
pub use outputs::{Outputs, WriteError};
pub(crate) use outputs::{folder_of, write_atomically};
pub use record::{Conflict, Covered, Kind, Reach, Record, Status};
pub use sources::Sources;
pub use summary::summary;
pub use terminal::terminal;
pub use text::{Style, printable, shell_line};
pub(crate) use text::{count, list, place};
