//! Makes tokens, replays them, and says so when the program no longer does what they recorded.

use object::{Object, ObjectSection, SectionKind};

use super::inspect::{Inspector, at_most};
use super::planned::Run;
use super::wording::{at, thread_names};
use crate::debuginfo::DebugFile;
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::replay::{BY_DEFAULT, Token};
use crate::schedule::{Follow, Schedule, Scheduler, Step};

/// The execution that a token led to.
pub struct Replayed {
    /// The execution.
    pub execution: Execution,
    /// Whether the program's code is not what the token was made from.
    pub has_changed: bool,
    /// Where the execution left the one that was recorded, such as `at step 17, with main at ..`.
    pub divergence: Option<String>,
}

impl Replayed {
    /// How it differed from the execution that the token was made from.
    pub fn notes(&self) -> Vec<String> {
        let changed =
            self.has_changed.then_some("The program has changed since this token was made.");
        let diverged = self.divergence.as_ref().map(|place| {
            format!("The replay diverged {place}, so it is not the execution that was recorded.")
        });
        changed.map(String::from).into_iter().chain(diverged).collect()
    }
}

/// The token of a run. It leaves out what the default policy chooses anyway.
pub fn shortest_token(subject: &mut Subject, run: &Run, search: u32) -> Result<Token> {
    let Execution { schedule: whole, trace, outcome, .. } = &run.execution;
    let brief = Schedule { segments: run.brief(), ..whole.clone() };
    let again = follow(subject, &brief)?;
    let is_enough = again.trace.steps == trace.steps && again.outcome == *outcome;
    let schedule = if is_enough { brief } else { whole.clone() };
    Ok(token(subject.machine(), schedule, &trace.steps, search))
}

fn follow(subject: &mut Subject, schedule: &Schedule) -> Result<Execution> {
    if schedule.segments.iter().any(|segment| segment.thread == BY_DEFAULT) {
        return Ok(Run::of(subject, schedule, &schedule.segments, None)?.execution);
    }
    subject.replay(schedule)
}

/// The token for a schedule that took these steps.
pub fn token(machine: &Machine, schedule: Schedule, steps: &[Step], search: u32) -> Token {
    let checks = checks(&schedule, steps).map(|(_, check)| check).collect();
    Token { schedule, search, build: build(machine), checks, ..Token::default() }
}

/// A digest of the program's code.
fn build(machine: &Machine) -> u16 {
    let mut digest = crc32fast::Hasher::new();
    if let Some(Ok(file)) = machine.modules().first().map(|module| DebugFile::open(&module.path)) {
        let code = file.elf().sections().filter(|section| section.kind() == SectionKind::Text);
        code.for_each(|section| digest.update(section.data().unwrap_or_default()));
    }
    digest.finalize() as u16
}

/// Each segment's first step, and a digest of its steps that moving the code does not change.
fn checks(schedule: &Schedule, steps: &[Step]) -> impl Iterator<Item = (usize, u8)> {
    schedule.segments.iter().scan(0usize, |next, segment| {
        let start = std::mem::replace(next, next.saturating_add(segment.steps as usize));
        let taken = steps.iter().skip(start).take(segment.steps as usize);
        let kinds: Vec<u8> =
            taken.flat_map(|step| [step.kind as u8, step.thread.0 as u8]).collect();
        Some((start, crc32fast::hash(&kinds) as u8))
    })
}

/// The first step at which an execution is known to have left its token, and whether that is
/// exact or only the start of the segment in which it did.
fn divergence(token: &Token, execution: &Execution) -> Option<(usize, bool)> {
    let mut checks = checks(&token.schedule, &execution.trace.steps).zip(&token.checks);
    let unlike = checks.find(|((_, found), saved)| found != *saved).map(|((start, _), _)| start);
    execution.divergence.map(|step| (step, true)).or(unlike.map(|start| (start, false)))
}

/// Runs a token's schedule. The subject must be paused at the token's search.
pub fn replay(subject: &mut Subject, token: &Token) -> Result<Replayed> {
    let execution = follow(subject, &token.schedule)?;
    let has_changed = build(subject.machine()) != token.build;
    let divergence = divergence(token, &execution).map(|at| describe(subject, &execution, at));
    Ok(Replayed { has_changed, divergence: divergence.transpose()?, execution })
}

/// Says where a divergence is, by replaying up to it.
fn describe(
    subject: &mut Subject,
    run: &Execution,
    (step, exact): (usize, bool),
) -> Result<String> {
    let follow = Follow::new(run.schedule.segments.clone());
    let inspector = Inspector::default();
    let mut approach = Approach { follow, step, exact, inspector, place: None };
    subject.execute(&mut approach)?;
    let place = approach.place.map(|place| format!(", with {place}")).unwrap_or_default();
    Ok(format!("{} step {step}{place}", if exact { "at" } else { "after" }))
}

/// Runs up to a step, and remembers the last line of the program's own on the way.
struct Approach {
    follow: Follow,
    step: usize,
    /// Whether the thread that runs at `step` is already the wrong one.
    exact: bool,
    inspector: Inspector,
    place: Option<String>,
}

impl Driver for Approach {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        /// A thread that exits takes fewer steps than this after its last line.
        const WATCHED: usize = 200;
        let grant = self.follow.choose(&machine.view());
        let left = self.step.saturating_sub(machine.view().steps as usize);
        let expected = grant.filter(|_| left > 0 || !self.exact);
        let thread = expected.map_or(machine.running(), |grant| grant.thread);
        if left <= WATCHED
            && let Some(frame) = self.inspector.calls(machine, thread, 0).own.first()
        {
            self.place = Some(thread_names(machine).swap_remove(thread.index()) + &at(Some(frame)));
        }
        Ok(match grant {
            _ if left == 0 => Answer::End(Outcome::Abandoned),
            Some(grant) => Answer::Run(at_most(grant, left.saturating_sub(WATCHED).max(1) as u64)),
            None => Answer::Default,
        })
    }
}
