//! Workflow commands that make GitHub Actions mark the line of a race in a pull request.

use std::env;
use std::path::{Path, PathBuf};

use super::text::printable_lines;
use super::{Finding, Record, Status, printable};
use crate::debuginfo::Location;

/// One line for each failure, error and warning, to be printed to standard output.
pub fn annotations(records: &[Record]) -> String {
    let checkout = env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
    let checkout = checkout.or_else(|| env::current_dir().ok()).unwrap_or_default();
    let mut lines = String::new();
    for record in records {
        let title = property(&format!("Weaver: {} ({})", record.name, record.verdict()));
        match &record.status {
            Status::Failed(finding) => {
                let at = position(finding, &checkout).unwrap_or_default();
                let parts = finding.cause.iter().chain(&finding.facts).chain(&finding.message);
                let mut parts: Vec<String> = parts.chain(&finding.commands).cloned().collect();
                parts.extend(parts.is_empty().then(|| record.summary()));
                lines += &format!("::error {at}title={title}::{}\n", data(&parts.join("\n")));
            }
            Status::Error(reason) => lines += &format!("::error title={title}::{}\n", data(reason)),
            Status::Pass | Status::Skipped(_) => {}
        }
        for warning in record.warnings() {
            lines += &format!("::warning title={title}::{}\n", data(&warning));
        }
    }
    lines
}

/// The most telling line inside the checkout: GitHub cannot show one in a dependency.
fn position(finding: &Finding, checkout: &Path) -> Option<String> {
    let mut events: Vec<_> = finding.events.iter().collect();
    events.sort_by_key(|event| event.kind);
    let frames = events.into_iter().flat_map(|event| event.shown());
    let mut candidates = (finding.cause_location.iter())
        .chain(frames.filter_map(|frame| frame.location.as_ref()))
        .chain(&finding.location);
    candidates.find_map(|Location { file, line }| {
        let file = if file.is_relative() { file } else { file.strip_prefix(checkout).ok()? };
        Some(format!("file={},line={line},", property(&file.to_string_lossy())))
    })
}

fn data(text: &str) -> String {
    printable_lines(text).replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
