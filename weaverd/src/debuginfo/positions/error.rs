//! Says why a position cannot be used, and what could be.

use std::collections::BTreeSet;

/// How many alternatives a message lists.
const MAX_LISTED: usize = 8;

/// Why a position has no place in the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PositionError {
    /// The name is not a path.
    #[error("`{0}` is not a path; write one such as `List::push` or `<List as Store>::get`")]
    Malformed(String),
    /// The build left the debug info out.
    #[error(
        "{0} has no debug info. Set `debug = true` in the Cargo profile that builds it, and do \
         not strip the binary"
    )]
    NoDebugInfo(String),
    /// The function comes with the toolchain.
    #[error(
        "`{0}` is precompiled in the standard library. Stop before or after a call to it instead"
    )]
    Precompiled(String),
    /// No function has this name.
    #[error(
        "no function `{name}` has code in this program. Check the spelling, and that the test \
         calls it: a function that is never called, or that the optimiser folded away, has \
         none{}",
        listed("Similar names", similar)
    )]
    UnknownFunction {
        /// As given.
        name: String,
        /// The nearest names.
        similar: Vec<String>,
    },
    /// The function shares its code with another.
    #[error(
        "the optimiser merged `{name}` with `{other}`, which has the same code, so a stop could \
         not tell them apart. Build with `opt-level = 0`"
    )]
    Merged {
        /// As given.
        name: String,
        /// The function that it shares its code with.
        other: String,
    },
    /// Several functions or files have this name.
    #[error("`{name}` is ambiguous{}", listed("Write one of", candidates))]
    Ambiguous {
        /// As given.
        name: String,
        /// Their full names.
        candidates: Vec<String>,
    },
    /// The function makes no such call.
    #[error(
        "`{function}` makes no call {wanted}. Check the spelling; in an optimised build the \
         call may have left no instructions{}",
        listed("It calls", calls)
    )]
    NoSuchCall {
        /// As given.
        function: String,
        /// The call, in words.
        wanted: String,
        /// What it does call, nearest first.
        calls: Vec<String>,
    },
    /// No source file has this name.
    #[error("no code in this program comes from `{name}`{}", listed("Similar files", similar))]
    UnknownFile {
        /// As given.
        name: String,
        /// The nearest names.
        similar: Vec<String>,
    },
    /// The line has no instructions.
    #[error(
        "line {line} of {file} has no code: it is not a statement, is never called, or was \
         optimised away{}",
        listed("Nearest lines with code", nearest)
    )]
    EmptyLine {
        /// As given.
        file: String,
        /// As given.
        line: u32,
        /// The lines before and after it that have code.
        nearest: Vec<String>,
    },
    /// None of the types under test has a function.
    #[error(
        "no function of {} has code in this program. Check the spelling, and that the test \
         calls one",
        if .0.is_empty() { "an empty list of types".into() } else { .0.join(" or ") }
    )]
    UnknownTypes(Vec<String>),
}

fn listed(title: &str, items: &[String]) -> String {
    let mut text = if items.is_empty() { String::new() } else { format!(".\n{title}:") };
    text.extend(items.iter().take(MAX_LISTED).map(|item| format!("\n    {item}")));
    if items.len() > MAX_LISTED {
        text += &format!("\n    and {} more", items.len() - MAX_LISTED);
    }
    text
}

/// The distinct `names` whose `key` is at least `floor` alike to `wanted`, nearest first.
pub(super) fn nearest(
    wanted: &str,
    floor: f64,
    names: impl IntoIterator<Item = (String, String)>,
) -> Vec<String> {
    let distinct: BTreeSet<(String, String)> = names.into_iter().collect();
    let score = |(key, name): (String, String)| (similarity(wanted, &key), name);
    let mut scored: Vec<_> = distinct.into_iter().map(score).filter(|it| it.0 >= floor).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, name)| name).collect()
}

/// From 0 for nothing in common to 1 for equal.
pub(super) fn similarity(a: &str, b: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(a, b)
}
