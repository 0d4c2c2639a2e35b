//! One self-contained page: the records as data, and a script that shows them as text.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::json::kind_name;
use super::rows::{fold, position};
use super::text::printable_lines;
use super::{Conflict, Finding, Record, Sources, place, printable};
use crate::debuginfo::{Frame, short_name};

/// The lines kept on each side of one that a frame points at.
const CONTEXT: usize = 14;

/// The page for these records.
pub(super) fn html(records: &[Record]) -> String {
    // With no `<` in it, nothing in the data can end its script element.
    let data = records.iter().map(record).collect::<Value>().to_string().replace('<', "\\u003c");
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        script = include_str!("page/page.js"),
        data = data,
    )
}

fn texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> Value {
    texts.into_iter().map(|text| printable(text)).collect()
}

fn record(record: &Record) -> Value {
    json!({
        "name": printable(&record.name),
        "verdict": record.verdict(),
        "summary": printable_lines(&record.summary()),
        "notes": texts(record.warnings().iter().chain(record.all_notes())),
        "finding": record.finding().map(finding),
        "gaps": record.covered.gaps.iter().map(|gap| printable(gap)).collect::<Value>(),
        "conflicts": conflicts(&record.covered.conflicts),
    })
}

fn conflicts(conflicts: &[Conflict]) -> Value {
    let files = conflicts.iter().flat_map(|conflict| &conflict.lines);
    let sources = Sources::read(files.map(|line| line.file.as_path()), None);
    let line = |line| json!({ "position": printable(&place(line)), "text": printable(sources.line(line)) });
    conflicts
        .iter()
        .map(|it| json!({ "lines": it.lines.each_ref().map(line), "both": it.both_orders }))
        .collect()
}

fn finding(finding: &Finding) -> Value {
    let mut excerpts: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let mut frame = |frame: &Frame| {
        let location = frame.location.as_ref();
        let file = location.map(|location| printable(&location.file.to_string_lossy()));
        if let (Some(location), Some(file)) = (location, &file) {
            let lines = finding.sources.lines(&location.file).iter().zip(1usize..);
            let start = (location.line as usize).saturating_sub(CONTEXT + 1);
            let excerpt = excerpts.entry(file.clone()).or_default();
            for (text, number) in lines.skip(start).take(2 * CONTEXT + 1) {
                excerpt.entry(number.to_string()).or_insert_with(|| printable(text));
            }
        }
        json!({
            "position": printable(&position(frame)),
            "name": frame.function.as_deref().map(|name| printable(&short_name(name))),
            "file": file,
            "line": location.map(|location| location.line),
        })
    };
    let mut rows = Vec::new();
    for row in fold(&finding.events, false) {
        let actions = row.actions(12).into_iter().map(printable).chain(row.repetition());
        rows.push(json!({
            "thread": row.thread,
            "kind": kind_name(row.kind),
            "focus": row.events.iter().map(|event| event.focus).max(),
            "actions": actions.collect::<Value>(),
            "frames": row.frames.iter().map(&mut frame).collect::<Value>(),
        }));
    }
    let mut stacks = Vec::new();
    for stack in &finding.stacks {
        stacks.push(json!({
            "caption": printable(&format!("{} {}", finding.thread(stack.thread), stack.caption)),
            "frames": stack.frames.iter().map(&mut frame).collect::<Value>(),
        }));
    }
    let token = finding.replay.as_ref().filter(|_| finding.commands.is_empty());
    json!({
        "cause": finding.cause.as_deref().map(printable),
        "facts": texts(&finding.facts),
        "message": finding.message.as_deref().map(printable_lines),
        "commands": texts(finding.commands.iter().chain(token)),
        "threads": texts(&finding.threads),
        "output": printable_lines(&finding.output),
        "rows": rows,
        "stacks": stacks,
        "excerpts": excerpts,
    })
}
