//! Finds, in what a Rust program printed, the panics that it died of.

use std::path::PathBuf;

use weaver::Panic;

use crate::debuginfo::{DebugFile, Location};
use crate::engine::Machine;

/// Messages that only pass another thread's panic on.
const ECHOES: [&str; 8] = [
    "Any { .. }",
    "a scoped thread panicked",
    "PoisonError",
    "Poisoned(..)",
    "has previously been poisoned",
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
    /// Whether `thread` is a role of the test.
    pub is_role: bool,
    /// What tells its thread from the others, if anything does.
    identity: Option<String>,
}

/// The places of panics that an execution which passes has too, and which so are no failure.
#[derive(Clone, Debug, Default)]
pub struct Handled(Vec<String>);

impl Handled {
    pub fn in_pass(output: &[u8]) -> Handled {
        let panics = printed(&String::from_utf8_lossy(output));
        Handled(panics.into_iter().filter_map(|panic| panic.place).collect())
    }

    /// Whether a failure with this output has any panic to judge.
    pub fn matters_in(output: &[u8]) -> bool {
        !printed(&String::from_utf8_lossy(output)).is_empty()
    }
}

impl Printed {
    /// The place, with the file as the compiler was given it.
    pub fn location(&self) -> Option<Location> {
        let mut parts = self.place.as_deref()?.rsplitn(3, ':').skip(1);
        let line = parts.next()?.parse().ok()?;
        Some(Location { file: PathBuf::from(parts.next()?), line })
    }

    fn is_echo(&self) -> bool {
        ECHOES.iter().any(|echo| self.message.contains(echo))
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
        Printed { thread: panic.role.to_string(), place, message, is_role: true, identity: None }
    }
}

/// The earliest panic in `output` that was not handled, and is no echo of another.
pub fn first_panic(output: &str, handled: &Handled) -> Option<Printed> {
    let mut panics = printed(output);
    panics.retain(|panic| !panic.is_echo());
    let was_caught = |at: usize| {
        let Printed { identity, place, .. } = &panics[at];
        let goes_on =
            identity.is_some() && panics[at + 1..].iter().any(|it| it.identity == *identity);
        goes_on || place.as_ref().is_some_and(|place| handled.0.contains(place))
    };
    (0..panics.len()).find(|at| !was_caught(*at)).map(|at| panics[at].clone())
}

/// The panics to report, the first failure first. `ending` is what the test's roles died of, or
/// empty for a program, which dies of its last panic.
pub fn fatal_panics(output: &str, mut ending: Vec<Printed>, handled: &Handled) -> Vec<Printed> {
    if ending.is_empty() {
        let all = printed(output);
        ending.extend(all.iter().rfind(|panic| !panic.is_echo()).or(all.last()).cloned());
    }
    if let Some(first) = first_panic(output, handled) {
        let is_it = |panic: &Printed| panic.place == first.place;
        let first = ending.iter().position(is_it).map_or(first.clone(), |at| ending.remove(at));
        ending.retain(|panic| !panic.is_echo());
        ending.insert(0, first);
    }
    ending
}

/// The addresses of std's count of panics, which each panic raises and each catch lowers.
pub fn panic_counters(machine: &Machine) -> Vec<u64> {
    let counter = |module: &crate::address::Module| {
        let file = DebugFile::open(&module.path).ok().filter(|file| !file.is_system())?;
        let mut statics = file.symbols().iter().filter(|symbol| !symbol.is_function);
        let count = statics.find(|symbol| symbol.mangled.contains("GLOBAL_PANIC_COUNT"))?;
        Some(module.runtime_address(count.address))
    };
    machine.modules().iter().filter_map(counter).collect()
}

/// What a C or C++ program said as it aborted.
pub fn last_words(output: &str) -> Option<String> {
    let lines: Vec<&str> = output.lines().collect();
    let is_start =
        |line: &&str| line.contains(": Assertion `") || line.starts_with("terminate called");
    let start = lines.iter().rposition(is_start).filter(|start| start + 2 >= lines.len())?;
    Some(lines[start..].join("\n"))
}

fn printed(output: &str) -> Vec<Printed> {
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
    panics.iter_mut().for_each(|panic| panic.message.truncate(panic.message.trim_end().len()));
    panics
}

/// Reads `thread 'NAME' (ID) panicked at PLACE:`. Before Rust 1.91 there is no ID.
fn header(line: &str) -> Option<Printed> {
    let (who, place) = line.strip_suffix(':')?.rsplit_once(" panicked at ")?;
    let who = who.split_once("thread '")?.1;
    let (name, id) = who.rsplit_once('\'')?;
    let is_unnamed = name == "<unnamed>";
    Some(Printed {
        thread: if is_unnamed { "a thread" } else { name }.into(),
        place: Some(place.into()),
        message: String::new(),
        is_role: false,
        identity: (!is_unnamed || !id.is_empty()).then(|| who.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "
thread 'main' (7) panicked at src/main.rs:3:5:
caught
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace

thread 'it's 2' panicked at src/a:b.rs:14:9:
assertion failed
  left: 1

thread '<unnamed>' (9) panicked at src/main.rs:10:14:
called `Result::unwrap()` on an `Err` value: PoisonError { .. }

thread 'main' (7) panicked at src/main.rs:20:14:
no answer came
";

    #[test]
    fn the_first_failure_leads_and_caught_panics_and_echoes_are_left_out() {
        let [first, last] = &fatal_panics(OUTPUT, Vec::new(), &Handled::default())[..] else {
            panic!("there are two")
        };
        assert_eq!(
            first.text(),
            "it's 2 panicked at src/a:b.rs:14:9:\nassertion failed\n  left: 1"
        );
        assert_eq!(first.location(), Some(Location { file: "src/a:b.rs".into(), line: 14 }));
        assert_eq!(last.message, "no answer came");
        assert_eq!(first_panic("nothing panicked at all:\n", &Handled::default()), None);
    }

    #[test]
    fn a_panic_that_a_pass_has_too_is_no_failure() {
        let handled = Handled::in_pass(b"thread 'x' panicked at src/a:b.rs:14:9:\nexpected\n");
        assert_eq!(first_panic(OUTPUT, &handled).unwrap().message, "no answer came");
    }
}
