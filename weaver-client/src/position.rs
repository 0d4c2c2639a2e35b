//! Names a place in the code under test.

use std::fmt;
use std::str::FromStr;

use nanoserde::{DeJson, SerJson};

/// A place in the code under test, at which a thread can be stopped.
///
/// Make one with [`position!`](crate::position), with a constructor, or by parsing the text that
/// it displays as. Names are looked up in the debug info when the position is first used.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerJson, DeJson)]
pub enum CodePosition {
    /// Before the first statement of a function.
    Start {
        /// The function's path, or enough of its end to tell it from others.
        function: String,
    },
    /// Where a function returns or unwinds, after its locals have been dropped.
    End {
        /// The function's path.
        function: String,
    },
    /// Just before each matching call that a function makes.
    Before {
        /// The caller's path.
        function: String,
        /// What it calls.
        call: Call,
    },
    /// Just after each matching call returns. A call that unwinds does not count.
    After {
        /// The caller's path.
        function: String,
        /// What it calls.
        call: Call,
    },
    /// Before a line of source runs.
    Line {
        /// The file's path, or enough of its end to tell it from others.
        file: String,
        /// Counted from 1.
        line: u32,
    },
}

/// The calls that a [`CodePosition`] lies before or after. A string converts to [`Call::To`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerJson, DeJson)]
pub enum Call {
    /// Calls to any function whose path ends like this.
    To(String),
    /// Calls that take a lock.
    Locking,
    /// Calls that release a lock, such as the drop of a guard.
    Unlocking,
}

impl CodePosition {
    /// Before the first statement of `function`.
    pub fn start_of(function: impl Into<String>) -> Self {
        Self::Start { function: function.into() }
    }

    /// Where `function` returns or unwinds.
    pub fn end_of(function: impl Into<String>) -> Self {
        Self::End { function: function.into() }
    }

    /// In `function`, just before `call`.
    pub fn before(function: impl Into<String>, call: impl Into<Call>) -> Self {
        Self::Before { function: function.into(), call: call.into() }
    }

    /// In `function`, just after `call` returns.
    pub fn after(function: impl Into<String>, call: impl Into<Call>) -> Self {
        Self::After { function: function.into(), call: call.into() }
    }

    /// Before a line of source runs.
    pub fn line(file: impl Into<String>, line: u32) -> Self {
        Self::Line { file: file.into(), line }
    }
}

impl From<&str> for Call {
    fn from(callee: &str) -> Self {
        Call::To(callee.into())
    }
}

impl From<String> for Call {
    fn from(callee: String) -> Self {
        Call::To(callee)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Call::To(callee) => callee,
            Call::Locking => "locking",
            Call::Unlocking => "unlocking",
        })
    }
}

impl fmt::Display for CodePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { function } => write!(f, "start of {function}"),
            Self::End { function } => write!(f, "end of {function}"),
            Self::Before { function, call } => write!(f, "in {function}, before {call}"),
            Self::After { function, call } => write!(f, "in {function}, after {call}"),
            Self::Line { file, line } => write!(f, "{file}:{line}"),
        }
    }
}

/// Text that is not a [`CodePosition`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsePositionError {
    text: String,
    cause: &'static str,
}

impl fmt::Display for ParsePositionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a position: {}.\nWrite `start of F`, `end of F`, `in F, before G`, \
             `in F, after G` or `FILE:LINE`, where G is a function, `locking` or `unlocking`.",
            self.text, self.cause
        )
    }
}

impl std::error::Error for ParsePositionError {}

impl FromStr for CodePosition {
    type Err = ParsePositionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).map_err(|cause| ParsePositionError { text: text.into(), cause })
    }
}

fn parse(text: &str) -> Result<CodePosition, &'static str> {
    // No function's name ends in a colon and digits, but a file's may begin with any word.
    if let Some((mut file, mut line)) = before_number(text) {
        // Panics and compiler messages give a column too.
        while let Some(without_column) = before_number(file) {
            (file, line) = without_column;
        }
        return match line.parse() {
            _ if file.is_empty() => Err("it names no file"),
            Ok(0) => Err("lines are counted from 1"),
            Ok(line) => Ok(CodePosition::line(file, line)),
            Err(_) => Err("the line number is too large"),
        };
    }
    if let Some(function) = after_words(text, &["start", "of"]) {
        return Ok(CodePosition::start_of(function));
    }
    if let Some(function) = after_words(text, &["end", "of"]) {
        return Ok(CodePosition::end_of(function));
    }
    let inside = after_words(text, &["in"]).ok_or("it has none of the known forms")?;
    // Generic arguments have commas too.
    for (comma, _) in inside.match_indices(',') {
        let (function, rest) = (inside[..comma].trim_end(), inside[comma + 1..].trim_start());
        if function.is_empty() {
            return Err("it names no function after `in`");
        }
        if let Some(callee) = after_words(rest, &["before"]) {
            return Ok(CodePosition::before(function, call(callee)));
        }
        if let Some(callee) = after_words(rest, &["after"]) {
            return Ok(CodePosition::after(function, call(callee)));
        }
    }
    Err("`in F` must be followed by `, before G` or `, after G`")
}

fn before_number(text: &str) -> Option<(&str, &str)> {
    text.rsplit_once(':').filter(|(before, digits)| {
        !before.ends_with(':') && !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit())
    })
}

fn after_words<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
    words.iter().try_fold(text, |text, word| {
        let (first, rest) = text.split_once(char::is_whitespace)?;
        first.eq_ignore_ascii_case(word).then(|| rest.trim_start())
    })
}

fn call(text: &str) -> Call {
    match text {
        "locking" => Call::Locking,
        "unlocking" => Call::Unlocking,
        callee => callee.into(),
    }
}

/// Lets text stand wherever a position is wanted.
///
/// # Panics
/// If the text is not a position. [`str::parse`] returns an error instead.
impl From<&str> for CodePosition {
    #[track_caller]
    fn from(text: &str) -> Self {
        match text.parse() {
            Ok(position) => position,
            Err(error) => crate::session::cannot_run(&error.to_string()),
        }
    }
}

impl From<&CodePosition> for CodePosition {
    fn from(position: &CodePosition) -> Self {
        position.clone()
    }
}

/// The full name of the function at a path, which the compiler checks.
///
/// A generic function needs its arguments, as in `function!(Cache::<u32>::get)`, and then names
/// that instantiation alone. A string stands for itself, and can name every instantiation.
#[macro_export]
macro_rules! function {
    (closure in $function:expr) => {
        ::std::format!("{}::{{{{closure}}}}", $crate::function!($function))
    };
    (closure $index:literal in $function:expr) => {
        ::std::format!("{}::{{closure#{}}}", $crate::function!($function), $index)
    };
    ($name:literal) => {
        $name
    };
    ($function:expr) => {
        ::std::any::type_name_of_val(&$function)
    };
}

/// The names of several functions, as [`function!`] gives them.
#[macro_export]
macro_rules! function_names {
    ($($function:expr),+ $(,)?) => { [$($crate::function!($function)),+] };
}

/// The names of several types, which the compiler checks, for [`SweepOptions`](crate::SweepOptions).
#[macro_export]
macro_rules! type_names {
    ($($name:ty),+ $(,)?) => { [$(::std::any::type_name::<$name>()),+] };
}

/// A [`CodePosition`] whose paths the compiler checks.
///
/// ```
/// # struct Log;
/// # impl Log { fn append(&self) {} fn flush(&self) {} }
/// weaver::position!(start of Log::append);
/// weaver::position!(end of Log::append);
/// weaver::position!(in Log::append, before Log::flush);
/// weaver::position!(in Log::append, after Vec::<u8>::push);
/// weaver::position!(in Log::append, after "Vec::contains");
/// weaver::position!(in Log::append, after locking);
/// weaver::position!(in Log::append, before unlocking);
/// weaver::position!(start of closure in Log::append);
/// weaver::position!(end of closure 1 in Log::append);
/// ```
#[macro_export]
macro_rules! position {
    (@call locking) => { $crate::Call::Locking };
    (@call unlocking) => { $crate::Call::Unlocking };
    (@call $($callee:tt)+) => { $crate::function!($($callee)+) };
    (start of $($function:tt)+) => {
        $crate::CodePosition::start_of($crate::function!($($function)+))
    };
    (end of $($function:tt)+) => {
        $crate::CodePosition::end_of($crate::function!($($function)+))
    };
    (in $function:expr, before $($call:tt)+) => {
        $crate::CodePosition::before($crate::function!($function), $crate::position!(@call $($call)+))
    };
    (in $function:expr, after $($call:tt)+) => {
        $crate::CodePosition::after($crate::function!($function), $crate::position!(@call $($call)+))
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let cases = [
            ("start of A::f", CodePosition::start_of("A::f")),
            ("  end  of <A as B>::f ", CodePosition::end_of("<A as B>::f")),
            ("in Map<K, V>::f, before g<A, B>", CodePosition::before("Map<K, V>::f", "g<A, B>")),
            ("In f, Before g", CodePosition::before("f", "g")),
            ("src/list.rs:12:5", CodePosition::line("src/list.rs", 12)),
            ("in f,after locking", CodePosition::after("f", Call::Locking)),
            ("in f, before unlocking", CodePosition::before("f", Call::Unlocking)),
            ("in a folder/list.rs:12", CodePosition::line("in a folder/list.rs", 12)),
        ];
        for (text, position) in cases {
            assert_eq!(text.parse(), Ok(position));
        }
    }

    #[test]
    fn bad_text_is_refused_with_its_cause() {
        let cases = [
            ("", "none of the known forms"),
            ("start of", "none of the known forms"),
            ("List::push", "none of the known forms"),
            ("in f", "must be followed by"),
            ("in f, after", "must be followed by"),
            ("in , after g", "no function"),
            ("list.rs:0", "counted from 1"),
            ("list.rs:99999999999", "too large"),
            (":3", "no file"),
        ];
        for (text, cause) in cases {
            let error = text.parse::<CodePosition>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }

    #[test]
    fn random_text_is_refused_or_survives_being_printed() {
        const PIECES: [&str; 16] = [
            "start of ",
            "end of ",
            "in ",
            ", before ",
            ", after ",
            "locking",
            "A::f",
            "é",
            ":",
            "12",
            "0",
            ",",
            " ",
            "\t",
            "<",
            "list.rs",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut read = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            if let Ok(position) = text.parse::<CodePosition>() {
                assert_eq!(position.to_string().parse(), Ok(position), "{text:?}");
                read += 1;
            }
        }
        assert!(read > 1_000, "only {read} texts were positions");
    }
}
