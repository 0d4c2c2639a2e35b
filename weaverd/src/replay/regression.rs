//! The file of failing schedules that a project commits, so that they always run first.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};

use super::notation::Notation;
use super::{BY_DEFAULT, Landmark, Scenario, Token, TokenError};
use crate::report::{folder_of, printable, write_atomically};

const HEADER: &str = "weaver-regressions";
const VERSION: u32 = 1;
/// The last line, whose absence shows that the file was cut short.
const END: &str = "end";

/// Opens a line of [`Notation`]. A tag follows, which ties the line to its token.
const NOTATION: &str = "#@";
/// How many segments the comment above a token spells out.
const MOST_SPELLED: usize = 24;

/// One saved failure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    /// Its schedule.
    pub token: Token,
    /// The schedule's decisive events, in order.
    pub landmarks: Vec<Landmark>,
    /// Its scenario, if a linearizability check found it.
    pub scenario: Option<Scenario>,
}

fn tag(token: &Token) -> String {
    format!("{:08x}", crc32fast::hash(token.to_string().as_bytes()))
}

/// Saved schedules, by test.
#[derive(Clone, Debug, Default)]
pub struct RegressionFile {
    /// Every line before the last, so that saving keeps people's comments.
    lines: Vec<String>,
    entries: Vec<(String, Saved)>,
}

/// A regression file that cannot be used. It has not been changed.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct RegressionError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(
        "{0}; a regression file is UTF-8 text, in a folder that Weaver may write to and that has room"
    )]
    Io(#[from] io::Error),
    #[error("its first line is not `{HEADER} {VERSION}`; restore the file, or delete it")]
    Header,
    #[error("it has format {0}, and this weaverd reads format {VERSION}; update Weaver")]
    Version(u32),
    #[error("it is cut short, since its last line is not `{END}`; restore the file, or delete it")]
    Truncated,
    #[error("line {0} is neither `TEST = TOKEN` nor a `#` comment; mend or delete that line")]
    Line(usize),
    #[error("line {0}: {1}, or delete that line")]
    Token(usize, TokenError),
    #[error("line {0} starts with `{NOTATION}` but cannot be read; restore or delete that line")]
    Notation(usize),
}

impl RegressionFile {
    /// Reads the file. A missing one holds nothing.
    pub fn load(path: &Path) -> Result<Self, RegressionError> {
        Self::read(path).map_err(|problem| RegressionError { path: path.into(), problem })
    }

    /// The schedules saved for a test, oldest first.
    pub fn saved(&self, test: &str) -> Vec<Saved> {
        let key = key(test);
        self.entries.iter().filter(|(name, _)| *name == key).map(|(_, t)| t.clone()).collect()
    }

    /// The keys that start with `prefix` and are none of `tests`.
    pub fn strays(&self, prefix: &str, tests: &[String]) -> BTreeSet<&str> {
        let known: BTreeSet<String> = tests.iter().map(|test| key(test)).collect();
        let names = self.entries.iter().map(|(name, _)| name.as_str());
        names.filter(|name| name.starts_with(prefix) && !known.contains(*name)).collect()
    }

    /// Adds a schedule, unless the file has it. Tests that run at once may all call this.
    pub fn save(
        path: &Path,
        test: &str,
        new: &Saved,
        comment: &str,
    ) -> Result<(), RegressionError> {
        let save = || {
            // The file itself is replaced, so it cannot carry the lock.
            let _lock = Flock::lock(File::open(folder_of(path))?, FlockArg::LockExclusive)
                .map_err(|(_, errno)| io::Error::from(errno))?;
            let file = Self::read(path)?;
            let same = |Saved { token, scenario, .. }: &Saved| match scenario {
                Some(_) => *scenario == new.scenario,
                None => (&token.schedule, token.search) == (&new.token.schedule, new.token.search),
            };
            if !file.saved(test).iter().any(same) {
                write_atomically(path, file.with_entry(test, new, comment).as_bytes())?;
            }
            Ok(())
        };
        save().map_err(|problem| RegressionError { path: path.into(), problem })
    }

    fn read(path: &Path) -> Result<Self, Problem> {
        match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            text => Self::parse(&text?),
        }
    }

    fn parse(text: &str) -> Result<Self, Problem> {
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        let mut content = (lines.iter().map(|line| line.trim()).zip(1..lines.len() + 1))
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let (header, _) = content.next().ok_or(Problem::Truncated)?;
        match header.strip_prefix(HEADER).and_then(|version| version.trim().parse().ok()) {
            Some(VERSION) => {}
            Some(other) => return Err(Problem::Version(other)),
            None => return Err(Problem::Header),
        }
        let Some((END, end)) = content.next_back() else { return Err(Problem::Truncated) };
        let mut notations = Vec::new();
        for (line, number) in lines.iter().zip(1..) {
            if let Some(line) = line.trim().strip_prefix(NOTATION) {
                let parts = line.split_once(' ');
                let read = parts.and_then(|(tag, json)| Some((tag, Notation::parse(json)?)));
                // In a file that Weaver has never added such a line to, it is someone's comment.
                let is_ours = parts.is_some_and(|(_, json)| json.starts_with('{'));
                notations.extend(if is_ours {
                    Some(read.ok_or(Problem::Notation(number))?)
                } else {
                    None
                });
            }
        }
        let entry = |(line, number): (&str, usize)| {
            let entry = line.rsplit_once('=').filter(|(_, token)| !token.is_empty());
            let (test, token) = entry.ok_or(Problem::Line(number))?;
            let token = token.parse().map_err(|error| Problem::Token(number, error))?;
            let (own, mut saved) = (tag(&token), Saved { token, ..Saved::default() });
            for (_, notation) in notations.iter().filter(|(tag, _)| *tag == own) {
                match notation.clone() {
                    Notation::Scenario(scenario) => saved.scenario = Some(scenario),
                    Notation::Landmark(landmark) if saved.landmarks.contains(&landmark) => {}
                    Notation::Landmark(landmark) => saved.landmarks.push(landmark),
                }
            }
            Ok((test.trim().to_owned(), saved))
        };
        let kept = lines.iter().zip(1..).filter(|(_, number)| *number != end);
        Ok(RegressionFile {
            entries: content.map(entry).collect::<Result<_, Problem>>()?,
            lines: kept.map(|(line, _)| (*line).to_owned()).collect(),
        })
    }

    fn with_entry(&self, test: &str, saved: &Saved, comment: &str) -> String {
        let Saved { token, landmarks, scenario } = saved;
        let mut text = self.lines.join("\n").trim_end().to_owned();
        if text.is_empty() {
            text = format!("{HEADER} {VERSION}\n# Schedules that once failed. They run first.");
        }
        text.push_str("\n\n");
        let runs: Vec<String> = (token.schedule.segments.iter())
            .map(|segment| match segment.thread {
                BY_DEFAULT => format!("each in turn for {}", segment.steps),
                thread => format!("thread {} for {}", thread.0, segment.steps),
            })
            .collect();
        let steps = (1..=MOST_SPELLED)
            .contains(&runs.len())
            .then(|| format!("Steps: {}.", runs.join(", ")));
        for paragraph in comment.lines().map(printable).chain(steps) {
            text.extend(textwrap::wrap(&paragraph, 98).iter().map(|line| format!("# {line}\n")));
        }
        let scenario = scenario.iter().cloned().map(Notation::Scenario);
        for notation in scenario.chain(landmarks.iter().cloned().map(Notation::Landmark)) {
            text += &format!("{NOTATION}{} {}\n", tag(token), notation.to_json());
        }
        format!("{text}{} = {token}\n\n{END}\n", key(test))
    }
}

/// A test's name as it fits on one line, where it must not open a comment.
fn key(test: &str) -> String {
    printable(test).trim().replace('#', "\\x23")
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::replay::token::tests::arbitrary;

    fn sample() -> (String, Saved) {
        let landmark = Landmark {
            segment: 1,
            choice: None,
            step: "write".into(),
            functions: vec!["List::push".into(), "operator=".into()],
            object: Some("List.len".into()),
            occurrence: 2,
        };
        let token = Saved {
            token: arbitrary(&mut Rng::with_seed(3)),
            landmarks: vec![landmark],
            scenario: Some(vec![vec![], vec![], vec!["push(\"=\n\")".into()]]),
        };
        (RegressionFile::default().with_entry("tests::race", &token, "panic: oops"), token)
    }

    #[test]
    fn line_ends_blank_lines_and_a_byte_order_mark_change_nothing() {
        let (text, token) = sample();
        for variant in [
            text.replace('\n', "\r\n"),
            text.replace('\n', " \n\n\t"),
            format!("\u{feff}{text}"),
            format!("\n# note\n{}", text.trim_end()),
        ] {
            let file = RegressionFile::parse(&variant).unwrap();
            assert_eq!(file.saved("tests::race"), std::slice::from_ref(&token), "{variant:?}");
            assert_eq!(file.saved("tests"), []);
        }
    }

    #[test]
    fn a_cut_at_any_byte_is_noticed() {
        let (text, _) = sample();
        for length in 0..text.trim_end().len() {
            assert!(RegressionFile::parse(&text[..length]).is_err(), "{}", &text[..length]);
        }
    }

    #[test]
    fn a_bad_file_is_explained_and_left_untouched() {
        let (text, token) = sample();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("saved.txt");
        for (content, says) in [
            (text[..text.len() - 9].to_owned(), "cut short"),
            (text.replace("regressions 1", "regressions 2"), "has format 2"),
            (text.replace("\nend", "=======\nend"), "neither `TEST = TOKEN`"),
            (text.replace("w2-", "w2-0"), "garbled"),
            (text.replace("\"segment\"", "\"sgment\""), "cannot be read"),
            ("[package]\n".to_owned(), "first line"),
        ] {
            fs::write(&path, &content).unwrap();
            let error = RegressionFile::save(&path, "other", &token, "").unwrap_err().to_string();
            assert!(error.contains(says) && error.contains("saved.txt"), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }

    #[test]
    fn tests_that_save_at_once_lose_nothing_and_repeat_nothing() {
        let (_, token) = sample();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("saved.txt");
        let names = ["plain", "a = b", "#hash", "two\nlines", "end", "plain"];
        std::thread::scope(|scope| {
            for name in names {
                let (path, token) = (&path, &token);
                scope.spawn(move || RegressionFile::save(path, name, token, "x\nend\r").unwrap());
            }
        });
        let file = RegressionFile::load(&path).unwrap();
        assert_eq!(names.map(|name| file.saved(name).len()), [1; 6]);
    }

    #[test]
    fn damage_never_yields_another_schedule() {
        let (text, token) = sample();
        let mut random = Rng::with_seed(4);
        for _ in 0..5000 {
            let damaged = crate::replay::mutate(&text, &mut random);
            if let Ok(file) = RegressionFile::parse(&String::from_utf8_lossy(&damaged)) {
                assert!(file.entries.iter().all(|(_, read)| read.token == token.token));
            }
        }
    }
}
