//! Draws the trace for a terminal: a column for each thread, time running down.

use unicode_width::UnicodeWidthStr;

use super::rows::{Row, fold, position};
use super::text::{Ink, WIDTH, fit};
use super::{EventKind, Finding, Style, count};
use crate::debuginfo::Frame;

/// With more threads than this, the trace is a list.
const MAX_COLUMNS: usize = 3;
/// How many rows away from the cause still count as its surroundings.
const NEAR: usize = 6;

/// How threads are told apart.
enum Layout {
    /// These threads, each starting this many columns after the last.
    Columns(Vec<usize>, usize),
    /// Each row starts with a name in a field this wide.
    List(usize),
}

/// The trace in at most `height` lines: the most telling rows, and a count of those left out.
pub(super) fn trace(finding: &Finding, height: usize, style: Style) -> Vec<String> {
    let rows = fold(&finding.events, true);
    // How many of the user's own lines head the rows depends on which rows are shown.
    let mut drawn = (0..height).rev().map(|room| draw_all(finding, &rows, room, style));
    drawn.find(|lines| lines.len() <= height).unwrap_or_default()
}

/// The user's own line that led to a row inside a dependency.
fn own_line<'a>(row: &Row<'a>) -> Option<&'a Frame> {
    let is_inside = has_source_line(row) && row.frames[0].is_dependency();
    row.frames.iter().find(|frame| is_inside && !frame.is_dependency() && frame.location.is_some())
}

fn draw_all(finding: &Finding, rows: &[Row], height: usize, style: Style) -> Vec<String> {
    let shown = select(rows, height);
    let mut threads: Vec<usize> =
        rows.iter().zip(&shown).filter(|(_, shown)| **shown).map(|(row, _)| row.thread).collect();
    threads.sort_unstable();
    threads.dedup();

    let mut lines = Vec::new();
    let layout = match threads.len() {
        0 => return lines,
        1..=MAX_COLUMNS => {
            let pitch = if threads.len() == MAX_COLUMNS { 20 } else { 34 };
            let title = |(column, thread): (usize, &usize)| {
                let name = fit(finding.thread(*thread), pitch - 2);
                style.paint(Ink::Thread(column), &name) + &" ".repeat(pitch - name.width())
            };
            let titles: String = threads.iter().enumerate().map(title).collect();
            lines.push(format!("  {}", titles.trim_end()));
            Layout::Columns(threads, pitch)
        }
        _ => {
            let widths = threads.iter().map(|thread| fit(finding.thread(*thread), 16).width());
            Layout::List(widths.max().unwrap_or(0))
        }
    };
    let (mut at, mut heading) = (0, None);
    for run in shown.chunk_by(|a, b| a == b) {
        if run[0] {
            for row in &rows[at..at + run.len()] {
                let own = own_line(row).map(|frame| (row.thread, frame));
                let is_new = has_source_line(row) && std::mem::replace(&mut heading, own) != own;
                lines.extend(draw(row, is_new, finding, &layout, style));
            }
        } else {
            let gap = format!("  ⋮ {}", count(run.len() as u64, "more line"));
            lines.push(style.paint(Ink::Dim, &gap));
        }
        at += run.len();
    }
    lines
}

fn has_source_line(row: &Row) -> bool {
    row.frames.first().is_some_and(|frame| frame.function.is_some() || frame.location.is_some())
        && !matches!(row.kind, EventKind::Preemption | EventKind::Time | EventKind::Gap)
}

/// Picks rows by their kind, then by their nearness to the cause, while they fit.
fn select(rows: &[Row], height: usize) -> Vec<bool> {
    let anchors: Vec<usize> =
        (0..rows.len()).filter(|at| rows[*at].kind <= EventKind::Choice).collect();
    let distance = |at: usize| anchors.iter().map(|anchor| anchor.abs_diff(at)).min();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    // A dull row next to the cause says more than a wait far from it.
    order.sort_by_cached_key(|at| {
        let distance = distance(*at).unwrap_or(rows.len() - at);
        match rows[*at].kind {
            EventKind::Related => (EventKind::Step, distance / 4),
            EventKind::Block => (EventKind::Step, distance / 2),
            kind => (kind, distance),
        }
    });

    // In a trace too long to show whole, what is far from the cause only distracts.
    if rows.iter().map(|row| 1 + usize::from(has_source_line(row))).sum::<usize>() > height {
        order.retain(|at| {
            rows[*at].kind <= EventKind::Time || distance(*at).is_none_or(|far| far <= NEAR)
        });
    }

    let mut shown = vec![false; rows.len()];
    // Everything starts inside one gap, which takes a line.
    let mut used = 1;
    for at in order {
        let hidden = |at: Option<usize>| at.and_then(|at| shown.get(at)) == Some(&false);
        let gaps = usize::from(hidden(at.checked_sub(1))) + usize::from(hidden(Some(at + 1)));
        let cost = usize::from(has_source_line(&rows[at])) + gaps;
        if used + cost <= height {
            (shown[at], used) = (true, used + cost);
        }
    }
    shown
}

/// With `is_headed`, a row inside a dependency goes beneath the user's own line.
fn draw(
    row: &Row,
    is_headed: bool,
    finding: &Finding,
    layout: &Layout,
    style: Style,
) -> Vec<String> {
    let (ink, first, later, indent) = match layout {
        Layout::Columns(threads, pitch) => {
            let column = threads.iter().position(|thread| *thread == row.thread).unwrap_or(0);
            let lanes = style.paint(Ink::Dim, &format!("{:pitch$}", "  │").repeat(column));
            (Ink::Thread(column), lanes.clone(), lanes, column * pitch)
        }
        Layout::List(width) => {
            let (ink, name) = (Ink::Thread(row.thread), fit(finding.thread(row.thread), *width));
            let padding = " ".repeat(width + 1 - name.width());
            let first = format!("  {}{padding}", style.paint(ink, &name));
            (ink, first, " ".repeat(width + 3), width + 3)
        }
    };
    let room = WIDTH - indent - 2;
    let marker = match row.kind {
        EventKind::Decisive => style.paint(Ink::Yellow, "* "),
        EventKind::Choice => style.paint(Ink::Yellow, "? "),
        EventKind::Failure => style.paint(Ink::Red, "! "),
        _ => "  ".to_owned(),
    };
    let action_ink = match row.kind {
        EventKind::Decisive | EventKind::Preemption | EventKind::Choice | EventKind::Time => {
            Ink::Yellow
        }
        EventKind::Failure => Ink::Red,
        _ => Ink::Dim,
    };
    if !has_source_line(row) {
        let text = fit(&format!("── {}", describe(row, room - 3)), room);
        return vec![format!("{first}{marker}{}", style.paint(action_ink, &text))];
    }
    let line = |frame: &Frame, room: usize| {
        let position = fit(&position(frame), room);
        let source = frame.location.as_ref().map_or("", |location| finding.sources.line(location));
        let source = fit(format!("  {source}").trim_end(), room - position.width());
        style.paint(ink, &position) + &source
    };
    let actions = |room| style.paint(action_ink, &describe(row, room));
    let Some(own) = own_line(row) else {
        let head = format!("{first}{marker}{}", line(&row.frames[0], room));
        return vec![head, format!("{later}    {}", actions(room - 2))];
    };
    let heading = is_headed.then(|| format!("{first}  {}", line(own, room)));
    let margin = if is_headed { &later } else { &first };
    let beneath = format!("{margin}{marker}↳ {}", line(&row.frames[0], room - 2));
    heading.into_iter().chain([beneath, format!("{later}      {}", actions(room - 4))]).collect()
}

/// As many of a row's actions as fit.
fn describe(row: &Row, room: usize) -> String {
    let all = row.actions(usize::MAX).len();
    let repetition = row.repetition().map(|text| format!(" ({text})")).unwrap_or_default();
    let with = |limit: usize| {
        let more = if limit < all { ", …" } else { "" };
        format!("{}{more}{repetition}", row.actions(limit).join(", "))
    };
    let fitting = (2..=all.min(6)).rev().map(with).find(|text| text.width() <= room);
    fit(&fitting.unwrap_or_else(|| with(1)), room)
}
