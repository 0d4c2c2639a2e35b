//! Follows a list of segments: all of a replay, or the start of a planned execution.

use std::time::Duration;

use super::{Detail, Grant, Readiness, Scheduler, Segment, Until, View};

/// Follows segments as far as they apply, and then leaves the choice to someone else.
#[derive(Clone, Default)]
pub struct Follow {
    segments: Vec<Segment>,
    next: usize,
    /// Steps left in the segment before `next`, while it lasts.
    left: Option<u64>,
    /// Whether the last choice was a grant of ours.
    granted: bool,
    taken: u64,
    /// How many steps had been taken when a segment first failed to apply.
    pub divergence: Option<usize>,
}

impl Follow {
    /// Starts at the first of `segments`.
    pub fn new(segments: Vec<Segment>) -> Follow {
        Follow { segments, ..Follow::default() }
    }

    /// Follows just the first `steps` steps of `segments`.
    pub fn first(segments: &[Segment], steps: u64) -> Follow {
        let mut left = steps;
        let clip = |segment: &Segment| {
            let steps = segment.steps.min(left);
            (left > 0).then(|| {
                left -= steps;
                Segment { steps, ..*segment }
            })
        };
        Follow::new(segments.iter().map_while(clip).collect())
    }

    /// Adds a segment at the end.
    pub fn then(mut self, segment: Segment) -> Follow {
        self.segments.push(segment);
        self
    }

    /// Whether every segment has been run or skipped.
    pub fn is_done(&self) -> bool {
        self.left.is_none() && self.next == self.segments.len()
    }

    /// Notes that the execution has ended, `steps` steps in.
    pub fn finish(&mut self, steps: u64) {
        let planned =
            self.segments.iter().fold(0, |sum: u64, segment| sum.saturating_add(segment.steps));
        if steps < planned {
            self.divergence.get_or_insert(steps as usize);
        }
    }
}

impl Scheduler for Follow {
    fn choose(&mut self, view: &View) -> Option<Grant> {
        if std::mem::take(&mut self.granted) {
            self.taken += view.taken;
            self.left =
                self.left.map(|left| left.saturating_sub(view.taken)).filter(|left| *left > 0);
        }
        loop {
            let starting = self.left.is_none();
            let segment = *self.segments.get(self.next - usize::from(!starting))?;
            let stall = if starting { view.allowed_stall(segment.stall) } else { Duration::ZERO };
            if view.of(segment.thread).is_possible() {
                self.next += usize::from(starting);
                let steps = *self.left.get_or_insert(segment.steps);
                self.granted = true;
                return Some(Grant { thread: segment.thread, until: Until::Steps(steps), stall });
            }
            // With nobody ready, the default policy only lets time pass, and then asks again.
            view.those(Readiness::is_ready).next()?;
            self.divergence.get_or_insert(self.taken as usize);
            self.next += usize::from(starting);
            self.left = None;
        }
    }

    fn detail(&self) -> Detail {
        Detail::Everything
    }
}
