//! The JSON record: one object on one line for each test or program.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{EventKind, Finding, Reach, Record, Status};
use crate::debuginfo::{Frame, Location};

/// Every record, as JSON lines.
pub(super) fn json(records: &[Record]) -> String {
    records.iter().map(|record| format!("{}\n", object(record))).collect()
}

fn object(record: &Record) -> Value {
    let covered = &record.covered;
    let mut object = json!({
        "name": record.name,
        "verdict": record.verdict(),
        "executions": covered.executions,
        "seconds": record.seconds,
        "complete": covered.complete,
        "gaps": covered.gaps,
        "bound": covered.bound,
        "bounds": covered.bounds,
        "distinct": covered.distinct,
        "distinct_capped": covered.is_capped,
        "reach": record.reach().map(reach_name),
        "threads": covered.threads,
        "abandoned": covered.abandoned,
        "warnings": record.warnings(),
        "notes": record.all_notes().collect::<Vec<_>>(),
    });
    match &record.status {
        Status::Pass => {
            let conflicts = covered.conflicts.iter().map(|conflict| {
                let lines = conflict.lines.each_ref().map(Some).map(location);
                json!({ "lines": lines, "both_orders": conflict.both_orders })
            });
            object["conflicts"] = conflicts.collect();
        }
        Status::Skipped(reason) | Status::Error(reason) => object["message"] = json!(reason),
        Status::Failed(finding) => add_finding(&mut object, finding),
    }
    object
}

fn add_finding(object: &mut Value, finding: &Finding) {
    let frames = |frames: &[Frame]| frames.iter().map(frame).collect::<Value>();
    let stacks = finding.stacks.iter().map(|stack| {
        let thread = finding.thread(stack.thread);
        json!({ "thread": thread, "caption": stack.caption, "frames": frames(&stack.frames) })
    });
    let events = finding.events.iter().map(|event| {
        let (thread, kind) = (finding.thread(event.thread), kind_name(event.kind));
        let frame = event.shown().first().map(frame);
        json!({ "thread": thread, "kind": kind, "text": event.text, "frame": frame })
    });
    object["replay"] = json!(finding.replay);
    object["preemptions"] = json!(finding.preemptions);
    object["message"] = json!(finding.message);
    object["test"] = json!(finding.test);
    object["location"] = location(finding.location.as_ref());
    object["cause"] = json!(finding.cause);
    object["cause_location"] = location(finding.cause_location.as_ref());
    object["facts"] = json!(finding.facts);
    object["needs"] = json!(finding.needs.iter().map(|need| need.name()).collect::<BTreeSet<_>>());
    object["commands"] = json!(finding.commands);
    object["stacks"] = stacks.collect();
    object["trace"] = events.collect();
    object["output"] = json!(finding.output);
}

fn location(location: Option<&Location>) -> Value {
    json!(location.map(|at| json!({ "file": at.file.to_string_lossy(), "line": at.line })))
}

fn frame(frame: &Frame) -> Value {
    json!({ "function": frame.function, "location": location(frame.location.as_ref()) })
}

fn reach_name(reach: Reach) -> &'static str {
    match reach {
        Reach::Exhausted => "exhausted",
        Reach::Searched => "searched",
        Reach::OneThread => "one-thread",
        Reach::TooLong => "too-long",
        Reach::Unsearched => "unsearched",
    }
}

pub(super) fn kind_name(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Decisive => "decisive",
        EventKind::Failure => "failure",
        EventKind::Preemption => "preemption",
        EventKind::Choice => "choice",
        EventKind::Time => "time",
        EventKind::Related | EventKind::Step => "step",
        EventKind::Block => "block",
        EventKind::Gap => "gap",
    }
}
