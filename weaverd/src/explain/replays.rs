//! Makes tokens, replays them, and says so when the program no longer does what they recorded.

use object::{Object, ObjectSection, SectionKind};

use super::inspect::{Inspector, at_most};
use super::wording::{at, thread_names};
use crate::debuginfo::DebugFile;
use crate::engine::{Answer, Driver, Execution, Machine, Outcome, Result, Subject};
use crate::replay::Token;
use crate::schedule::{Follow, Schedule, Scheduler, Step};

/// The execution that a token led to.
pub struct Replayed {
    /// The execution.
    pub execution: Execution,
    /// How it differed from the one that the token was made from.
    pub notes: Vec<String>,
}

/// What a test's saved schedules did.
#[derive(Default)]
pub struct Saved {
    /// The first that failed.
    pub failure: Option<Execution>,
    /// How many were run.
    pub executions: u64,
    /// Which no longer apply.
    pub notes: Vec<String>,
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
    let execution = subject.replay(&token.schedule)?;
    let mut notes = Vec::new();
    if build(subject.machine()) != token.build {
        notes.push("The program has changed since this token was made.".to_owned());
    }
    if let Some(divergence) = divergence(token, &execution) {
        notes.push(format!(
            "The replay diverged {}, so it is not the execution that was recorded. Check the \
             program's arguments and environment, or search again.",
            describe(subject, token, divergence)?
        ));
    }
    Ok(Replayed { execution, notes })
}

/// Runs saved schedules until one fails. Even one that no longer applies is a real execution.
pub fn run_saved(subject: &mut Subject, tokens: &[Token], search: u32) -> Result<Saved> {
    let mut saved = Saved::default();
    for token in tokens.iter().filter(|token| token.search == search) {
        let execution = subject.replay(&token.schedule)?;
        saved.executions += 1;
        if execution.outcome.is_failure() {
            saved.notes.push(format!("The saved schedule {token} fails again."));
            saved.failure = Some(execution);
            break;
        }
        if let Some(divergence) = divergence(token, &execution) {
            saved.notes.push(format!(
                "The saved schedule {token} no longer applies: it diverges {}. Weaver searched \
                 afresh; the line can be deleted.",
                describe(subject, token, divergence)?
            ));
        }
    }
    Ok(saved)
}

/// Says where a divergence is, by replaying up to it.
fn describe(subject: &mut Subject, token: &Token, (step, exact): (usize, bool)) -> Result<String> {
    let follow = Follow::new(token.schedule.segments.clone());
    let mut approach = Approach { follow, step, inspector: Inspector::default(), place: None };
    subject.execute(&mut approach)?;
    let place = approach.place.map(|place| format!(", with {place}")).unwrap_or_default();
    Ok(format!("{} step {step}{place}", if exact { "at" } else { "after" }))
}

/// Runs up to a step, and remembers the last line of the program's own on the way.
struct Approach {
    follow: Follow,
    step: usize,
    inspector: Inspector,
    place: Option<String>,
}

impl Driver for Approach {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        /// A thread that exits takes fewer steps than this after its last line.
        const WATCHED: usize = 200;
        let grant = self.follow.choose(&machine.view());
        let left = self.step.saturating_sub(machine.steps().len());
        let expected = grant.filter(|_| self.follow.divergence.is_none());
        let thread = expected.map_or(machine.running(), |grant| grant.thread);
        if let Some(frame) = self.inspector.calls(machine, thread, 0).own.first() {
            self.place = Some(thread_names(machine).swap_remove(thread.index()) + &at(Some(frame)));
        }
        Ok(match grant {
            _ if left == 0 => Answer::End(Outcome::Abandoned),
            Some(grant) => Answer::Run(at_most(grant, left.saturating_sub(WATCHED).max(1) as u64)),
            None => Answer::Default,
        })
    }
}
