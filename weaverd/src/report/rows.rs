//! Folds events into rows: one for each line run, with loops and uneventful calls closed up.

use super::{Event, EventKind, place};
use crate::debuginfo::{Frame, short_name};

/// The longest loop body, in rows, that is recognised.
const MAX_PERIOD: usize = 6;

/// One or more events that a thread ran from one line.
#[derive(Clone, Debug)]
pub(super) struct Row<'a> {
    pub thread: usize,
    /// The most telling kind among its events.
    pub kind: EventKind,
    /// The frame shown, and its callers.
    pub frames: &'a [Frame],
    pub events: Vec<&'a Event>,
    /// On the last row of a loop: the rows in its body, and how often the body ran.
    pub repeats: Option<(usize, usize)>,
}

impl Row<'_> {
    /// What its events did, the most telling first if not all fit in `limit`.
    pub fn actions(&self, limit: usize) -> Vec<&str> {
        let mut events = self.events.clone();
        events.dedup_by_key(|event| &event.text);
        while events.len() > limit {
            let dullest = (0..events.len()).max_by_key(|at| events[*at].kind);
            events.remove(dullest.unwrap_or_default());
        }
        events.iter().map(|event| event.text.as_str()).collect()
    }

    /// Says how often the loop that ends here ran.
    pub fn repetition(&self) -> Option<String> {
        self.repeats.map(|(rows, times)| match rows {
            1 => format!("{times} times in all"),
            _ => format!("the last {rows} lines, {times} times in all"),
        })
    }

    fn is_plain(&self) -> bool {
        matches!(self.kind, EventKind::Related | EventKind::Step)
    }
}

/// A frame's file and line, or failing that its function.
pub(super) fn position(frame: &Frame) -> String {
    let function = || frame.function.as_deref().map_or("(unnamed code)".into(), short_name);
    frame.location.as_ref().map_or_else(function, place)
}

/// Makes rows. With `close_calls`, a call that holds no switch and no decisive step is shown as
/// its caller's line.
pub(super) fn fold(events: &[Event], close_calls: bool) -> Vec<Row<'_>> {
    let opens = |event: &&Event| event.kind <= EventKind::Time || event.kind == EventKind::Block;
    let mut rows: Vec<Row> = Vec::new();
    for (at, event) in events.iter().enumerate() {
        let mut frames = if close_calls { event.shown() } else { &event.frames };
        if close_calls && !opens(&event) {
            let own = |other: &&Event| other.thread == event.thread && opens(other);
            let neighbours = [events[..at].iter().rfind(own), events[at..].iter().find(own)];
            let depth = |other: &Event| {
                let pairs = frames.iter().rev().zip(other.shown().iter().rev());
                other.shown().len().min(1 + pairs.take_while(|(a, b)| a == b).count())
            };
            let depth = neighbours.into_iter().flatten().map(depth).max().unwrap_or(0).max(1);
            frames = &frames[frames.len().saturating_sub(depth)..];
        }
        let stands_alone = |kind| {
            use EventKind::{Choice, Gap, Preemption, Time};
            matches!(kind, Preemption | Choice | Time | Gap)
        };
        match rows.last_mut() {
            Some(row)
                if (row.thread, row.frames) == (event.thread, frames)
                    && !stands_alone(row.kind)
                    && !stands_alone(event.kind) =>
            {
                row.kind = row.kind.min(event.kind);
                row.events.push(event);
            }
            _ => {
                let Event { thread, kind, .. } = *event;
                rows.push(Row { thread, kind, frames, events: vec![event], repeats: None });
            }
        }
    }
    fold_loops(&rows)
}

fn fold_loops<'a>(rows: &[Row<'a>]) -> Vec<Row<'a>> {
    let alike = |(a, b): (&Row, &Row)| {
        a.is_plain() && b.is_plain() && (a.thread, a.frames) == (b.thread, b.frames)
    };
    let mut folded = Vec::new();
    let mut rest = rows;
    while !rest.is_empty() {
        let turns = |period: usize| {
            let matching = rest.iter().zip(&rest[period..]).take_while(|pair| alike(*pair)).count();
            // Two turns that bear on the failure are worth their lines.
            let is_related = rest[..period].iter().any(|row| row.kind == EventKind::Related);
            (matching >= period << usize::from(is_related))
                .then_some((period, 1 + matching / period))
        };
        let repeats = (1..=MAX_PERIOD.min(rest.len() / 2)).find_map(turns);
        let (period, times) = repeats.unwrap_or((1, 1));
        folded.extend_from_slice(&rest[..period - 1]);
        folded.push(Row { repeats, ..rest[period - 1].clone() });
        rest = &rest[period * times..];
    }
    folded
}
