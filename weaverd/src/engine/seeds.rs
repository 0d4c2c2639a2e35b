//! Runs an execution with another seed for the program's random bytes.
//!
//! The seed is one choice for the whole execution. Bytes that were drawn before the search started
//! are drawn again, by going back to before the first of them.

use super::machine::Phase;
use super::snapshot::Snapshot;
use super::{Machine, Subject};
use crate::model::descriptors::Kind;
use crate::schedule::{Choice, ChoiceKind, ChoicePoint, Remark, ThreadId, Trace};

/// What a subject keeps in order to change its seed.
#[derive(Default)]
pub(super) struct Seeding {
    /// Where a program that is searched whole was about to draw its first bytes.
    pub before_draws: Option<Snapshot>,
    /// The seed with which the latest snapshots were taken.
    seed: u32,
}

/// The first bytes that the program itself drew.
#[derive(Clone, Copy)]
pub(crate) struct FirstDraw {
    thread: ThreadId,
    step: u32,
    is_in_set_up: bool,
}

impl Machine {
    /// Which of the seeds that follow from the launch's this execution has.
    pub(super) fn chosen_seed(&self) -> u32 {
        let chosen = self.choices.fixed.iter().find(|c| c.kind == ChoiceKind::RandomBytes);
        chosen.map_or(0, |choice| choice.alternative)
    }

    /// Whether the program, rather than its test harness, has drawn random bytes.
    pub fn has_drawn(&self) -> bool {
        self.state.first_draw.is_some()
    }

    /// Whether a snapshot is due before this call, as the first that draws for the program.
    pub(super) fn starts_drawing(
        &mut self,
        thread: ThreadId,
        number: libc::c_long,
        first: u64,
    ) -> bool {
        let is_random = || self.state.world.descriptors.kind(first) == Some(Kind::Random);
        (number == libc::SYS_getrandom || number == libc::SYS_read && is_random())
            && self.state.phase == Phase::Outside
            && self.state.whole_program
            && !self.state.entangled
            && !self.is_harness(thread)
            && !std::mem::replace(&mut self.state.has_paused_to_draw, true)
    }

    /// Notes that a thread draws bytes, and gives their seed.
    pub(super) fn seed_for(&mut self, thread: ThreadId) -> u64 {
        if self.is_harness(thread) {
            return self.seed;
        }
        let is_in_set_up = self.state.phase != Phase::Searching;
        let step = if is_in_set_up { 0 } else { self.recorder.steps as u32 };
        self.state.first_draw.get_or_insert(FirstDraw { thread, step, is_in_set_up });
        self.seed ^ u64::from(self.chosen_seed()) << 32
    }

    /// Adds the seed to a finished trace, if it is not the usual one and had a part.
    pub(super) fn record_seed(&self, trace: &mut Trace) {
        let alternative = self.chosen_seed();
        let Some(FirstDraw { thread, step, .. }) =
            self.state.first_draw.filter(|_| alternative != 0)
        else {
            return;
        };
        let choice = Choice { thread, kind: ChoiceKind::RandomBytes, ordinal: 0, alternative };
        let point = ChoicePoint { taken: choice, alternatives: u32::MAX, step, context: 0 };
        trace.choice_points.insert(trace.choice_points.partition_point(|it| it.step < step), point);
        let event = "draws other random bytes than in the first execution".into();
        let reason =
            "Random bytes differ from run to run, and so does the order of a HashMap.".into();
        let position = trace.remarks.partition_point(|remark| remark.step < step);
        trace.remarks.insert(position, Remark { choice, step, event, reason, other_step: None });
    }
}

impl Subject {
    /// Drops the snapshots that hold bytes of another seed than the next execution's.
    pub(super) fn follow_seed(&mut self) {
        let seed = self.machine.chosen_seed();
        let has_drawn_early = self.machine.state.first_draw.is_some_and(|draw| draw.is_in_set_up);
        if std::mem::replace(&mut self.seeding.seed, seed) != seed && has_drawn_early {
            self.go_back(self.seeding.before_draws.is_some());
        }
    }
}
