//! Writes the report files, each whole or not at all.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Record;
use super::html::html;
use super::json::json;
use super::junit::junit;

/// The files that were asked for.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// One JSON object a line.
    pub json: Option<PathBuf>,
    /// JUnit XML.
    pub junit: Option<PathBuf>,
    /// One self-contained page.
    pub html: Option<PathBuf>,
}

/// A report that could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path:?}: {error}; {}", self.remedy())]
pub struct WriteError {
    option: &'static str,
    path: PathBuf,
    error: io::Error,
}

impl WriteError {
    fn remedy(&self) -> String {
        let option = self.option;
        match self.error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                format!("free some space, or give {option} a file on another disk")
            }
            _ => format!("give {option} a file in a folder that exists and is writable"),
        }
    }
}

impl Outputs {
    /// Writes every file that can be written, and says which could not.
    pub fn write(&self, records: &[Record]) -> Vec<WriteError> {
        type Form = fn(&[Record]) -> io::Result<Vec<u8>>;
        let forms: [(_, _, Form); 3] = [
            ("--json", &self.json, |records| Ok(json(records).into())),
            ("--junit", &self.junit, junit),
            ("--html", &self.html, |records| Ok(html(records).into())),
        ];
        let attempt = |(option, path, form): (_, &Option<PathBuf>, Form)| {
            let path = path.as_ref()?;
            let error = form(records).and_then(|bytes| write_atomically(path, &bytes)).err()?;
            Some(WriteError { option, path: path.clone(), error })
        };
        forms.into_iter().filter_map(attempt).collect()
    }
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces a file in one step, so that no reader sees half of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = path.metadata().ok();
    // A pipe or `/dev/stdout` is to be written to, never replaced.
    let is_stream = path.starts_with("/dev/stdout") || path.starts_with("/dev/fd");
    if is_stream || existing.as_ref().is_some_and(|stat| !stat.is_file()) {
        return OpenOptions::new().append(true).open(path)?.write_all(bytes);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let permissions = existing.map_or(Permissions::from_mode(0o666), |stat| stat.permissions());
    let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder_of(&path));
    // The temporary file's name would only confuse.
    let mut file = file.map_err(|error| io::Error::from(error.kind()))?;
    file.as_file_mut().write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
