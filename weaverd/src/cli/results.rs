//! Prints each record as it comes, then writes the report files and decides the exit status.

use std::{env, io};

use super::{complain, say};
use crate::engine::interrupted;
use crate::report::{self, Outputs, Record, Status, Style};

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// Nothing was found.
    Clean = 0,
    /// A bug was found, or a test failed.
    Found = 1,
    /// Weaver could not do its job.
    Trouble = 2,
}

pub(super) struct Results {
    outputs: Outputs,
    records: Vec<Record>,
    is_quiet: bool,
}

impl Results {
    pub fn new(outputs: Outputs) -> Results {
        Results { outputs, records: Vec::new(), is_quiet: false }
    }

    /// If `is_quiet`, a test with one thread and nothing else to say is only counted.
    pub fn quiet(self, is_quiet: bool) -> Results {
        Results { is_quiet, ..self }
    }

    pub fn add(&mut self, record: Record) {
        match &record.status {
            Status::Error(reason) => complain(&format!("{}: {reason}", record.name)),
            _ if self.is_quiet && record.is_unremarkable() => {}
            status => {
                let gap = if matches!(status, Status::Failed(_)) { "\n" } else { "" };
                say(&(report::terminal(&record, Style::of(&io::stdout())) + gap));
            }
        }
        self.records.push(record);
    }

    /// Prints how the tests ended.
    pub fn summarise(&self) {
        say(&report::summary(&self.records));
    }

    pub fn finish(self) -> Exit {
        say(&annotations(&self.records));
        let unwritten = self.outputs.write(&self.records);
        unwritten.iter().for_each(|error| complain(error));
        let errors = self.records.iter().any(|record| matches!(record.status, Status::Error(_)));
        if self.records.iter().any(|record| record.finding().is_some()) {
            Exit::Found
        } else if errors || !unwritten.is_empty() || interrupted() {
            Exit::Trouble
        } else {
            Exit::Clean
        }
    }
}

/// The lines that mark failures in a pull request, when running under GitHub Actions.
pub(super) fn annotations(records: &[Record]) -> String {
    let wanted = env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
    if wanted { report::annotations(records) } else { String::new() }
}
