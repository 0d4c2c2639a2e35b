//! The report that people read in a terminal or a CI log.

use unicode_width::UnicodeWidthStr;

use super::rows::position;
use super::text::{Ink, WIDTH, fit, wrap};
use super::trace::trace;
use super::{Finding, Record, Stack, Status, Style, Verdict, count, list, place, printable};
use crate::debuginfo::short_name;

/// The lines in which everything before the program's output should fit.
const HEIGHT: usize = 60;
/// The trace keeps this many lines, however long the rest is.
const MIN_TRACE: usize = 28;
const MAX_TRACE: usize = 40;
/// How many lines of a long message come before the cause.
const LEAD: usize = 4;
/// How many different things the threads that have one stack are said to wait for.
const MAX_CAPTIONS: usize = 8;
const MAX_OUTPUT: usize = 20;

/// A record's report, ending in a newline. A quiet pass takes one line.
pub fn terminal(record: &Record, style: Style) -> String {
    let (ink, word) = match record.status {
        Status::Pass => (Ink::Green, "PASS"),
        Status::Failed(_) => (Ink::Red, "FAIL"),
        Status::Skipped(_) => (Ink::Yellow, "SKIP"),
        Status::Error(_) => (Ink::Red, "ERROR"),
    };
    let headline = format!("{}: {}", record.name, record.summary());
    let mut lines = match record.status {
        // A pass stays on one line, so that a suite's log can be searched and counted.
        Status::Pass => vec![format!("{} {}", style.paint(ink, word), printable(&headline))],
        _ => labelled(word, ink, &headline, style),
    };
    let mut remarks = Vec::new();
    for warning in record.warnings() {
        remarks.extend(labelled("WARNING", Ink::Yellow, &warning, style));
    }
    for note in record.all_notes() {
        remarks.extend(labelled("note:", Ink::Bold, note, style));
    }
    match record.finding() {
        Some(finding) => {
            for section in sections(finding, lines.len(), remarks, style) {
                lines.push(String::new());
                lines.extend(section);
            }
        }
        None => lines.extend(remarks),
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// `text` wrapped beside a label.
fn labelled(label: &str, ink: Ink, text: &str, style: Style) -> Vec<String> {
    let mut margin = style.paint(ink, label);
    let lines = text.lines().flat_map(|line| wrap(line, WIDTH - label.len() - 1));
    let beside =
        |line| format!("{} {line}", std::mem::replace(&mut margin, " ".repeat(label.len())));
    lines.map(beside).collect()
}

fn sections(
    finding: &Finding,
    used: usize,
    remarks: Vec<String>,
    style: Style,
) -> Vec<Vec<String>> {
    let cause = finding.cause.iter().flat_map(|cause| wrap(cause, WIDTH));
    let facts = finding.facts.iter().flat_map(|fact| wrap(fact, WIDTH));
    let symptom = symptom(finding).map(|text| wrap(&text, WIDTH)).into_iter().flatten();
    let summary =
        symptom.chain(cause.map(|line| style.paint(Ink::Bold, &line))).chain(facts).collect();

    // The history in a linearizability check's message is its explanation, so that stays whole.
    let mut message = quote(finding.message.as_deref().unwrap_or_default(), style);
    let mut rest = Vec::new();
    if message.len() > LEAD + 1 && !finding.events.is_empty() && finding.test.is_none() {
        rest = message.split_off(LEAD);
        message.push(style.paint(Ink::Dim, "⋮ continued below"));
        rest.insert(0, style.paint(Ink::Bold, "The rest of the message:"));
    }
    let (stacks, replay) = (stacks(finding, style), replay(finding, style));
    let others = [&summary, &message, &stacks, &remarks, &replay].map(Vec::len);
    let used =
        used + others.iter().filter(|lines| **lines > 0).map(|lines| lines + 1).sum::<usize>();
    let trace = trace(finding, HEIGHT.saturating_sub(used + 1).clamp(MIN_TRACE, MAX_TRACE), style);

    let (output, test) = (output(finding, style), test(finding, style));
    let sections = [message, summary, trace, stacks, remarks, replay, rest, output, test];
    sections.into_iter().filter(|section| !section.is_empty()).collect()
}

/// For a failure with no message: what the thread at its place is doing.
fn symptom(finding: &Finding) -> Option<String> {
    // A race's cause says as much.
    let is_wanted = finding.message.is_none() && finding.verdict != Verdict::DataRace;
    let location = finding.location.as_ref().filter(|_| is_wanted)?;
    let stack = finding.stacks.iter().find(|stack| {
        stack.frames.first().is_some_and(|frame| frame.location.as_ref() == Some(location))
    })?;
    Some(format!("At {}, {} {}.", place(location), finding.thread(stack.thread), stack.caption))
}

/// The program's own words behind a bar, so that no CI takes a line of them for a command.
fn quote(text: &str, style: Style) -> Vec<String> {
    let bar = style.paint(Ink::Dim, "│");
    let lines = text.lines().flat_map(|line| wrap(line, WIDTH - 2));
    lines.map(|line| format!("{bar} {line}").trim_end().to_owned()).collect()
}

/// Each stack once, under the captions of all the threads that have it.
fn stacks(finding: &Finding, style: Style) -> Vec<String> {
    let mut groups: Vec<Vec<&Stack>> = Vec::new();
    for stack in &finding.stacks {
        match groups.iter_mut().find(|group| group[0].frames == stack.frames) {
            Some(group) => group.push(stack),
            None => groups.push(vec![stack]),
        }
    }
    let depth = (12 / groups.len().max(1)).clamp(2, 5);
    let mut lines = Vec::new();
    for group in groups {
        let mut captions = group.chunk_by(|a, b| a.caption == b.caption);
        for alike in captions.by_ref().take(MAX_CAPTIONS) {
            let threads: Vec<_> = alike.iter().map(|stack| finding.thread(stack.thread)).collect();
            let each = if threads.len() > 1 { "each of " } else { "" };
            let caption = format!("{each}{} {}", list(&threads), alike[0].caption);
            lines.extend(wrap(&caption, WIDTH).iter().map(|line| style.paint(Ink::Bold, line)));
        }
        if let others @ 1.. = captions.flatten().count() {
            lines
                .push(style.paint(Ink::Dim, &format!("⋮ {}", count(others as u64, "more thread"))));
        }
        // The outermost frame is the caller's own code, however deep a library goes.
        let frames = &group[0].frames;
        let elided = frames.len().saturating_sub(depth);
        for (at, frame) in frames.iter().enumerate() {
            if at + 1 >= depth && at + 1 < frames.len() {
                continue;
            }
            let lead = if elided > 0 && at + 1 == frames.len() { "  ⋮ " } else { "    " };
            let mut head = format!("{lead}{}", position(frame));
            let mut source = "";
            if let (Some(function), Some(location)) = (&frame.function, &frame.location) {
                head += &format!(" in {}", short_name(function));
                source = finding.sources.line(location);
            }
            let head = fit(&head, WIDTH);
            let source = fit(format!("  {source}").trim_end(), WIDTH - head.width());
            lines.push(head + &style.paint(Ink::Dim, &source));
        }
    }
    lines
}

/// Commands are never wrapped, since they are there to be pasted.
fn replay(finding: &Finding, style: Style) -> Vec<String> {
    let title = style.paint(Ink::Bold, "Replay:");
    if finding.commands.is_empty() {
        return finding.replay.iter().map(|token| format!("{title} {token}")).collect();
    }
    let commands = finding.commands.iter().map(|command| format!("    {}", printable(command)));
    [title].into_iter().chain(commands).collect()
}

fn test(finding: &Finding, style: Style) -> Vec<String> {
    let Some(test) = &finding.test else { return Vec::new() };
    let lines = test.lines().map(|line| format!("    {}", printable(line)));
    [style.paint(Ink::Bold, "As a test:")].into_iter().chain(lines).collect()
}

/// The end of what the failing execution printed, less the message that was shown already.
fn output(finding: &Finding, style: Style) -> Vec<String> {
    let shown: Vec<&str> = finding.message.iter().flat_map(|message| message.lines()).collect();
    let is_news = |line: &&str| {
        let heads_message = || {
            let tail = line.rfind("panicked at ").map(|at| &line[at..]);
            tail.is_some_and(|tail| shown.iter().any(|line| line.ends_with(tail)))
        };
        let is_hint = line.starts_with("note: run with `RUST_BACKTRACE=1`");
        !line.is_empty() && !is_hint && !shown.contains(line) && !heads_message()
    };
    let news: Vec<&str> = finding.output.lines().filter(is_news).collect();
    let omitted = news.len().saturating_sub(MAX_OUTPUT);
    let title = match (news.len(), omitted) {
        (0, _) => return Vec::new(),
        (_, 0) => "Output:".to_owned(),
        (all, _) => format!("Output, the last {MAX_OUTPUT} of {}:", count(all as u64, "line")),
    };
    let tail: Vec<String> = news[omitted..].iter().map(|line| fit(line, 10 * WIDTH)).collect();
    [vec![style.paint(Ink::Bold, &title)], quote(&tail.join("\n"), style)].concat()
}
