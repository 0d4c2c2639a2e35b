//! Finds, in what a Rust program printed, the panic that it died of.

use std::path::PathBuf;

use weaver::Panic;

use crate::debuginfo::Location;

/// Messages that only pass another thread's panic on.
const ECHOES: [&str; 6] = [
    "Any { .. }",
    "a scoped thread panicked",
    "PoisonError",
    "JoinError::Panic",
    "panic in a function that cannot unwind",
    "panic in a destructor during cleanup",
];

/// What std and libtest print after a message.
const TRAILERS: [&str; 6] =
    ["note: ", "stack backtrace:", "failures:", "test ", "FAILED", "thread caused non-unwinding"];

/// A panic as it was printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Printed {
    /// The name of the thread, or of its role.
    pub thread: String,
    /// `file:line:column`.
    pub place: Option<String>,
    pub message: String,
}

impl Printed {
    /// The place, with the file as the compiler was given it.
    pub fn location(&self) -> Option<Location> {
        let mut parts = self.place.as_deref()?.rsplitn(3, ':').skip(1);
        let line = parts.next()?.parse().ok()?;
        Some(Location { file: PathBuf::from(parts.next()?), line })
    }

    /// The whole report of it.
    pub fn text(&self) -> String {
        let at = self.place.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
        format!("{} panicked{at}:\n{}", self.thread, self.message)
    }
}

impl From<&Panic> for Printed {
    fn from(panic: &Panic) -> Self {
        let (place, message) = (panic.location.clone(), panic.message.clone());
        Printed { thread: panic.role.to_string(), place, message }
    }
}

/// The last panic that is not an echo of another. Earlier ones were probably caught.
pub fn fatal_panic(output: &str) -> Option<Printed> {
    let mut panics: Vec<Printed> = Vec::new();
    let mut in_message = false;
    for line in output.lines() {
        if let Some(panic) = header(line) {
            panics.push(panic);
            in_message = true;
        } else if let Some(panic) = panics.last_mut().filter(|_| in_message) {
            in_message = panic.message.is_empty() || !TRAILERS.iter().any(|t| line.starts_with(t));
            if in_message {
                panic.message.extend([line, "\n"]);
            }
        }
    }
    let is_original = |panic: &&Printed| !ECHOES.iter().any(|echo| panic.message.contains(echo));
    let panic = panics.iter().rfind(is_original).or(panics.last())?;
    Some(Printed { message: panic.message.trim_end().to_owned(), ..panic.clone() })
}

/// Reads `thread 'NAME' (ID) panicked at PLACE:`. Before Rust 1.91 there is no ID.
fn header(line: &str) -> Option<Printed> {
    let (who, place) = line.strip_suffix(':')?.rsplit_once(" panicked at ")?;
    let (name, _) = who.split_once("thread '")?.1.rsplit_once('\'')?;
    let thread = if name == "<unnamed>" { "a thread" } else { name };
    Some(Printed { thread: thread.into(), place: Some(place.into()), message: String::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_caught_panics_and_echoes() {
        let output = "
thread 'main' (7) panicked at src/main.rs:3:5:
caught
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace

thread 'it's 2' panicked at src/a:b.rs:14:9:
assertion failed
  left: 1

thread 'main' (7) panicked at src/main.rs:20:14:
called `Result::unwrap()` on an `Err` value: Any { .. }
";
        let panic = fatal_panic(output).unwrap();
        assert_eq!(
            panic.text(),
            "it's 2 panicked at src/a:b.rs:14:9:\nassertion failed\n  left: 1"
        );
        assert_eq!(panic.location(), Some(Location { file: "src/a:b.rs".into(), line: 14 }));
        assert_eq!(fatal_panic("nothing panicked at all:\n"), None);
    }
}
