//! Makes a trace of a run too long to keep: its end, and the earlier steps that a report needs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::cause::changes;
use super::inspect::at_most;
use super::planned::Run;
use super::story::freeing_step;
use crate::engine::{Answer, Driver, Machine, Outcome, Result, Subject};
use crate::schedule::{Follow, Scheduler, Step, StepKind, ThreadId};

/// How many steps are run before the trace is emptied. It must have room for these.
pub const STRIDE: u64 = 500_000;
/// How many of the last steps are kept: of the run, of each thread, and of a thread on one atomic.
const TAIL: usize = 50_000;
const THREAD_TAIL: usize = 256;
const ATOMIC_TAIL: usize = 4;
const MOST_ATOMICS: usize = 100_000;
/// How many of the last preemptions and delays are kept.
const MOST_SWITCHES: usize = 16;

/// The last few of some steps, each with the count of steps before it.
#[derive(Default)]
struct Last(VecDeque<(usize, Step)>);

impl Last {
    fn push(&mut self, position: usize, step: Step, room: usize) {
        if self.0.len() == room {
            self.0.pop_front();
        }
        self.0.push_back((position, step));
    }

    fn extend(&mut self, start: usize, steps: &[Step], room: usize) {
        let last = (start..).zip(steps).skip(steps.len().saturating_sub(room));
        last.for_each(|(position, step)| self.push(position, *step, room));
    }
}

struct Thinning<'a> {
    follow: Follow,
    outcome: &'a Outcome,
    /// The positions that are kept whatever is at them.
    wanted: BTreeSet<usize>,
    position: usize,
    kept: BTreeMap<usize, Step>,
    tail: Last,
    of_threads: FxHashMap<ThreadId, Last>,
    of_atomics: FxHashMap<(ThreadId, u64), Last>,
}

impl Thinning<'_> {
    fn take_in(&mut self, steps: &[Step]) {
        let free = freeing_step(steps, self.outcome).map(|at| self.position + at);
        let mut start = self.position;
        for turn in steps.chunk_by(|a, b| a.thread == b.thread) {
            self.of_threads.entry(turn[0].thread).or_default().extend(start, turn, THREAD_TAIL);
            start += turn.len();
        }
        self.tail.extend(self.position, steps, TAIL);
        let within = self.wanted.range(self.position..start).copied().chain(free);
        self.kept.extend(within.map(|position| (position, steps[position - self.position])));
        for (position, step) in (self.position..).zip(steps.iter().copied()) {
            if matches!(step.kind, StepKind::Spawn | StepKind::Exit) {
                self.kept.insert(position, step);
            }
            // These say who holds a lock, and where a panic began.
            let key = (step.thread, step.address);
            if step.kind == StepKind::Atomic && self.of_atomics.len() < MOST_ATOMICS {
                self.of_atomics.entry(key).or_default();
            }
            if let Some(last) = changes(&step).then(|| self.of_atomics.get_mut(&key)).flatten() {
                last.push(position, step, ATOMIC_TAIL);
            }
        }
        self.position += steps.len();
    }
}

impl Driver for Thinning<'_> {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        self.take_in(&machine.take_steps());
        let grant = self.follow.choose(&machine.view());
        Ok(grant.map_or(Answer::Default, |grant| Answer::Run(at_most(grant, STRIDE))))
    }
}

/// The same run with a trace that reaches its end. Its steps are then told by [`Run::positions`].
pub fn thin(subject: &mut Subject, mut run: Run) -> Result<Run> {
    run.preemptions.drain(..run.preemptions.len().saturating_sub(MOST_SWITCHES));
    run.delays.drain(..run.delays.len().saturating_sub(MOST_SWITCHES));
    let switches = run.preemptions.iter().map(|(step, _)| *step);
    let remarks = run.execution.trace.remarks.iter().map(|remark| remark.step as usize);
    let racing = match &run.execution.outcome {
        Outcome::DataRace(race) => race.accesses.map(|access| access.step as usize).into(),
        _ => Vec::new(),
    };
    let delays = run.delays.iter().map(|delay| delay.step);
    let wanted = switches.chain(delays).chain(remarks).chain(racing);
    let mut thinning = Thinning {
        follow: Follow::new(run.execution.schedule.segments.clone()),
        outcome: &run.execution.outcome,
        wanted: wanted.flat_map(|step| [step.saturating_sub(1), step]).collect(),
        position: 0,
        kept: BTreeMap::new(),
        tail: Last::default(),
        of_threads: FxHashMap::default(),
        of_atomics: FxHashMap::default(),
    };
    subject.adopt(&run.execution.schedule);
    let last_steps = subject.execute(&mut thinning)?.trace.steps;
    thinning.take_in(&last_steps);

    let Thinning { mut kept, tail, of_threads, of_atomics, .. } = thinning;
    let tails = of_threads.into_values().chain(of_atomics.into_values()).chain([tail]);
    kept.extend(tails.flat_map(|last| last.0));
    let positions: Vec<usize> = kept.keys().copied().collect();
    let index_of = |step: usize| positions.partition_point(|position| *position < step);
    run.preemptions.iter_mut().for_each(|(step, _)| *step = index_of(*step));
    run.delays.iter_mut().for_each(|delay| delay.step = index_of(delay.step));
    run.execution.trace.steps = kept.into_values().collect();
    Ok(Run { positions: Some(positions), ..run })
}
