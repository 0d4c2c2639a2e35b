//! The closing summary of a run of many tests.

use super::{Finding, Reach, Record, Status, count, printable};

/// How many tests ended each way, and the names of those that need a look.
pub fn summary(records: &[Record]) -> String {
    let with = |verdict| records.iter().filter(|record| record.verdict() == verdict).count();
    let reaching = |reach| records.iter().filter(move |record| record.reach() == Some(reach));
    let counted = |counts: &[(usize, &str)]| -> Vec<String> {
        counts.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("{n} {word}")).collect()
    };
    let passes = [
        (Reach::Exhausted, "exhausted"),
        (Reach::Searched, "searched"),
        (Reach::OneThread, "one thread only"),
        (Reach::TooLong, "too long"),
        (Reach::Unsearched, "not searched"),
    ];
    let passes = counted(&passes.map(|(reach, word)| (reaching(reach).count(), word)));
    let passed = format!("passed ({})", passes.join(", "));
    let failed = records.iter().filter_map(Record::finding).count();
    let mut parts = vec![count(records.len() as u64, "test")];
    parts.extend(counted(&[
        (with("pass"), &passed),
        (failed, "failed"),
        (with("skipped"), "skipped"),
        (with("error"), "could not be run"),
    ]));

    let failures = |is_mild: bool| {
        let line = |record: &Record| {
            let finding =
                record.finding().filter(|it| it.needs_only_timing_or_order() == is_mild)?;
            Some(format!("{}: {}", record.name, what_fails(finding)))
        };
        records.iter().filter_map(line).collect::<Vec<_>>()
    };
    let errors = records.iter().filter(|record| matches!(record.status, Status::Error(_)));
    let name = |record: &Record| record.name.clone();
    let groups = [
        ("Too long to search, and run once", reaching(Reach::TooLong).map(name).collect()),
        ("Could not be run", errors.map(name).collect()),
        ("Failed only with a stall or an order that nobody promises", failures(true)),
        ("Failed", failures(false)),
    ];
    let mut text = String::new();
    for (title, lines) in groups.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("{title}:\n");
        text.extend(lines.iter().map(|line| format!("    {}\n", printable(line))));
    }
    text + &parts.join("; ") + "\n"
}

fn what_fails(finding: &Finding) -> String {
    let needs: Vec<&str> = finding.needs.iter().map(|need| need.phrase()).collect();
    let with = if needs.is_empty() { "" } else { ", with " };
    format!("{}{with}{}", finding.verdict.name(), needs.join(" and "))
}
