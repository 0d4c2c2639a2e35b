//! The text of source files, read once when a finding is made.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::list;
use crate::debuginfo::Location;

/// Larger files are generated, and not worth showing.
const MAX_BYTES: u64 = 8 << 20;

/// Source text by file.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: BTreeMap<PathBuf, Text>,
}

#[derive(Clone, Debug, PartialEq)]
enum Text {
    Lines(Vec<String>),
    Missing,
    /// Edited since the build, so its lines would mislead.
    Changed,
}

impl Sources {
    /// Reads these files, for a program that was built at `built`.
    pub fn read<'a>(paths: impl IntoIterator<Item = &'a Path>, built: Option<SystemTime>) -> Self {
        let read = |path: &Path| {
            let stat = path.metadata().ok().filter(|s| s.is_file() && s.len() <= MAX_BYTES)?;
            if built.is_some_and(|built| stat.modified().is_ok_and(|edited| edited > built)) {
                return Some(Text::Changed);
            }
            let bytes = fs::read(path).ok()?;
            Some(Text::Lines(String::from_utf8_lossy(&bytes).lines().map(Into::into).collect()))
        };
        let mut files = BTreeMap::new();
        for path in paths {
            if !files.contains_key(path) {
                files.insert(path.to_owned(), read(path).unwrap_or(Text::Missing));
            }
        }
        Sources { files }
    }

    /// The lines of a file, if it could be read.
    pub fn lines(&self, file: &Path) -> &[String] {
        match self.files.get(file) {
            Some(Text::Lines(lines)) => lines,
            _ => &[],
        }
    }

    /// One line without its indentation; empty if it is unknown.
    pub fn line(&self, location: &Location) -> &str {
        let index = (location.line as usize).wrapping_sub(1);
        self.lines(&location.file).get(index).map_or("", |line| line.trim())
    }

    /// Says which files are not shown, and why.
    pub fn notes(&self) -> Vec<String> {
        let reasons = [
            (Text::Missing, "not found where the program was built"),
            (Text::Changed, "changed since the program was built; build it again"),
        ];
        let note = |(state, reason)| {
            let names: Vec<_> = (self.files.iter().filter(|(_, text)| **text == state))
                .map(|(path, _)| path.file_name().unwrap_or_default().to_string_lossy())
                .collect();
            let names = list(&names.iter().map(AsRef::as_ref).collect::<Vec<_>>());
            (!names.is_empty()).then(|| format!("No source is shown for {names}: {reason}."))
        };
        reasons.into_iter().filter_map(note).collect()
    }
}
