//! Small things done to text: escaping, fitting, counting and colour.

use std::ffi::OsStr;
use std::io::IsTerminal;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::debuginfo::Location;

/// The columns that a terminal report may use.
pub(super) const WIDTH: usize = 100;

/// Whether a report is coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// No escape sequences.
    Plain,
    /// ANSI colours.
    Color,
}

impl Style {
    /// Colour if the stream is a terminal and `NO_COLOR` is not set.
    pub fn of(stream: &impl IsTerminal) -> Style {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if stream.is_terminal() && !refused { Style::Color } else { Style::Plain }
    }

    pub(super) fn paint(self, ink: Ink, text: &str) -> String {
        let code = match ink {
            Ink::Bold => "1",
            Ink::Dim => "2",
            Ink::Red => "1;31",
            Ink::Green => "1;32",
            Ink::Yellow => "1;33",
            Ink::Thread(index) => ["36", "35", "34", "32"][index % 4],
        };
        match self {
            Style::Color if !text.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text.to_owned(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ink {
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
    Thread(usize),
}

/// `text` on one line, with whatever could steer a terminal or break XML spelled as an escape.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => line.push_str("    "),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                line.extend(character.escape_unicode());
            }
            _ if character.is_control() => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    line
}

/// [`printable`], keeping line breaks.
pub(super) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// A command line that a shell reads back as exactly these words.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quote = |word: &OsStr| {
        let plain = word.to_str().filter(|text| printable(text) == *text);
        match plain.and_then(|text| shlex::try_quote(text).ok()) {
            Some(quoted) => quoted.into_owned(),
            None => format!("$'{}'", word.as_encoded_bytes().escape_ascii()),
        }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// [`printable`], cut with an ellipsis to at most `width` columns.
pub(super) fn fit(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text;
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain((width > 0).then_some('…')).collect()
}

/// [`printable`], as lines of at most `width` columns.
pub(super) fn wrap(text: &str, width: usize) -> Vec<String> {
    let options =
        textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).into_iter().map(Into::into).collect()
}

/// Such as `1 step` or `12,000 steps`.
pub fn count(number: u64, noun: &str) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `a, b and c`, or `a, b, c and 9 more`.
pub fn list(items: &[&str]) -> String {
    match items {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [first @ .., last] if first.len() < 4 => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", items[..3].join(", "), items.len() - 3),
    }
}

/// Such as `list.rs:14`. A name that many files share keeps its folder: `mpsc/mod.rs:14`.
pub fn place(location: &Location) -> String {
    let mut parts = location.file.iter().rev().map(OsStr::to_string_lossy);
    let name = parts.next().unwrap_or_default();
    let folder = match &*name {
        "mod.rs" => parts.next(),
        // A dependency's folder is `name-1.2.3`.
        "lib.rs" => parts.nth(1).and_then(|package| {
            let (at, _) = package.match_indices('-').find(|(at, _)| {
                let major = package[at + 1..].split_once('.');
                major.is_some_and(|(major, _)| major.parse::<u32>().is_ok())
            })?;
            Some(package[..at].to_owned().into())
        }),
        _ => None,
    };
    let folder = folder.map(|folder| format!("{folder}/")).unwrap_or_default();
    format!("{folder}{name}:{}", location.line)
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_shell_reads_back_every_word() {
        let words: [&[u8]; 6] =
            [b"a b", b"it's \"$HOME\"", b"", b"\x1b[0m\n'", b"\xff\\", b"`id`;*"];
        let line = shell_line(words.map(OsStr::from_bytes));
        assert_eq!(printable(&line), line);
        let script = format!("printf '%s\\0' {line}");
        let echoed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(echoed.stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn wide_characters_count_as_two_columns() {
        assert_eq!(fit("日本語の行", 6), "日本…");
        assert_eq!(fit("abcdef", 6), "abcdef");
    }

    #[test]
    fn counts_have_separators() {
        assert_eq!(
            [1, 999, 1_234_567].map(|n| count(n, "run")),
            ["1 run", "999 runs", "1,234,567 runs"]
        );
    }
}
