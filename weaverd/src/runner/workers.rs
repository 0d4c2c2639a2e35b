//! Runs a search within its budget, on as many cores as it may.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::searcher::Searcher;
use super::verdict::{self, Ending};
use super::{Coverage, SearchOptions, Searched};
use crate::engine::{Error, Execution, Launch, Outcome, Pause, Result, Subject, interrupted};
use crate::schedule::Schedule;
use crate::search::Claim;
use crate::sys::cores::{self, Core};

const DEFAULT_SECONDS: f64 = 5.0;
const DEFAULT_EXECUTIONS: u64 = 20_000;
/// A search that ends sooner is not worth launching more workers for.
const SOLO_TIME: Duration = Duration::from_millis(40);
/// The first execution may outlast a short budget by this much, since without it nothing is known.
const FIRST_EXECUTION_TIME: Duration = Duration::from_secs(15);
/// Later ones are abandoned after this, or after many times the longest that finished.
const LEAST_EXECUTION_TIME: Duration = Duration::from_secs(3);
/// How long a later execution may outlast the budget.
const GRACE: Duration = Duration::from_millis(400);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const MOST_COUNTED_ORDERS: usize = 100_000;
const MOST_OBSERVATIONS: usize = 1 << 16;
const MOST_SAMPLES: usize = 500;
const MOST_SAMPLED_STEPS: usize = 300_000;
const CONFIRMATIONS: usize = 3;

/// What the workers have done together.
#[derive(Default)]
struct Tally {
    coverage: Coverage,
    /// Executions begun, finished or not.
    begun: u64,
    longest: Duration,
    orders: FxHashSet<u64>,
    observations: BTreeSet<Vec<u8>>,
    first_output: Vec<u8>,
    sample: Vec<Execution>,
    sampled_steps: usize,
    /// A failure that has yet to be confirmed.
    suspect: Option<Schedule>,
    stopping: bool,
    /// The first error that another worker than the leader met in an execution.
    error: Option<Error>,
}

struct Shared<'a> {
    options: &'a SearchOptions,
    start: Instant,
    time: Option<Duration>,
    executions: u64,
    /// How long the caller lets an execution take.
    time_limit: Duration,
    tally: Mutex<Tally>,
}

/// Searches from where `subject` is paused. `progress` is called a few times a second.
pub fn search(
    subject: &mut Subject,
    options: &SearchOptions,
    progress: &mut dyn FnMut(&Coverage),
) -> Result<Searched> {
    let unlimited = options.seconds.is_none() && options.executions.is_none();
    let seconds = if unlimited { Some(DEFAULT_SECONDS) } else { options.seconds };
    let shared = Shared {
        options,
        start: Instant::now(),
        time: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        executions: options.executions.unwrap_or(if unlimited {
            DEFAULT_EXECUTIONS
        } else {
            u64::MAX
        }),
        time_limit: subject.time_limit,
        tally: Mutex::default(),
    };
    let failure = shared.find_failure(subject, progress);
    subject.set_time_limit(shared.time_limit);
    let coverage = shared.coverage();
    let Tally { observations, first_output: output, sample, .. } =
        std::mem::take(&mut *shared.tally());
    Ok(Searched { failure: failure?, coverage, observations, output, sample })
}

impl Shared<'_> {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn time_left(&self) -> Option<Duration> {
        self.time.map(|time| time.saturating_sub(self.start.elapsed()))
    }

    fn coverage(&self) -> Coverage {
        let tally = self.tally();
        let seconds_left = self.time_left().map(|left| left.as_secs_f64());
        Coverage {
            seconds_left,
            distinct: tally.orders.len().max(1) as u64,
            distinct_capped: tally.orders.len() >= MOST_COUNTED_ORDERS,
            ..tally.coverage.clone()
        }
    }

    fn find_failure(
        &self,
        subject: &mut Subject,
        progress: &mut dyn FnMut(&Coverage),
    ) -> Result<Option<Execution>> {
        let mut leader = Searcher::new(subject, self.options, 0);
        let wanted = self.options.jobs.unwrap_or_else(cores::available);
        let mut jobs = if self.options.strategy.is_parallel() { wanted } else { 1 };
        loop {
            self.work_together(&mut leader, jobs, progress)?;
            let Some(schedule) = self.tally().suspect.take() else { break };
            // Workers may have met each other's ports or files, so a failure must repeat alone.
            leader.subject.set_time_limit(self.time_limit);
            for _ in 0..CONFIRMATIONS {
                let execution = leader.subject.replay(&schedule)?;
                if execution.outcome.is_failure() {
                    return Ok(Some(execution));
                }
            }
            if interrupted() {
                break;
            }
            if std::mem::replace(&mut jobs, 1) == 1 {
                return Err(Error::Unrepeatable);
            }
            let mut tally = self.tally();
            tally.stopping = false;
            tally.coverage.abandoned += 1;
            tally.coverage.gaps.insert(verdict::UNREPEATED.into());
        }
        let mut tally = self.tally();
        if let Some(error) = tally.error.take().filter(|_| !interrupted()) {
            return Err(error);
        }
        if tally.coverage.executions == 0 && !interrupted() {
            return Err(leader.subject.too_long());
        }
        let ending = Ending { interrupted: interrupted(), ..leader.ending() };
        verdict::decide(&mut tally.coverage, ending);
        Ok(None)
    }

    fn work_together(
        &self,
        leader: &mut Searcher,
        jobs: usize,
        progress: &mut dyn FnMut(&Coverage),
    ) -> Result<()> {
        let (launch, results) = (leader.subject.launch.clone(), leader.subject.results.clone());
        let (launch, results) = (&launch, &results[..]);
        let (mut helpers, mut reported) = (1..jobs, Instant::now());
        std::thread::scope(|scope| {
            let worked = self.work(leader, &mut |searcher| {
                if self.start.elapsed() > SOLO_TIME && !searcher.subject.machine.shares_machine {
                    for job in helpers.by_ref() {
                        let core = if self.options.jobs.is_some() {
                            Some(Core::any())
                        } else {
                            Core::free()
                        };
                        core.map(|core| scope.spawn(move || self.help(launch, results, core, job)));
                    }
                }
                if reported.elapsed() > PROGRESS_INTERVAL {
                    reported = Instant::now();
                    let bound = if let Claim::Preemptions(bound) = searcher.claim() {
                        Some(bound)
                    } else {
                        None
                    };
                    progress(&Coverage { bound, ..self.coverage() });
                }
            });
            self.tally().stopping = true;
            worked
        })
    }

    /// Works on another copy of the subject.
    fn help(&self, launch: &Launch, results: &[Vec<u8>], core: Core, job: usize) {
        match self.bring_to_search(launch, results, core) {
            Ok(mut subject) => {
                let mut searcher = Searcher::new(&mut subject, self.options, job);
                if let Err(error) = self.work(&mut searcher, &mut |_| {}) {
                    let mut tally = self.tally();
                    tally.stopping = true;
                    tally.error.get_or_insert(error);
                }
            }
            // The search ended before this copy was ready for it.
            Err(Error::TooLong { .. } | Error::Interrupted) => {}
            Err(error) => {
                let gap =
                    format!("a second copy of the program did not reach the search ({error})");
                self.tally().coverage.gaps.insert(gap.into());
            }
        }
    }

    fn bring_to_search(&self, launch: &Launch, results: &[Vec<u8>], core: Core) -> Result<Subject> {
        let mut subject = Subject::launch_on(launch, core)?;
        subject.results = results.to_vec();
        loop {
            subject.set_time_limit(self.time_left().unwrap_or(self.time_limit));
            match subject.advance()? {
                Pause::Told(_) => {}
                Pause::Ended(_) => return Err(Error::Unrestartable),
                Pause::Search(_) | Pause::Spawn => return Ok(subject),
            }
        }
    }

    /// Reserves one execution of the budget, and says how long it may take.
    fn begin_execution(&self) -> Option<Duration> {
        let mut tally = self.tally();
        let left = self.time_left();
        let is_spent = tally.begun >= self.executions || left == Some(Duration::ZERO);
        if tally.stopping || interrupted() || is_spent && tally.begun > 0 {
            return None;
        }
        tally.begun += 1;
        if tally.coverage.executions == 0 {
            return Some(
                self.options
                    .seconds
                    .and(left)
                    .map_or(self.time_limit, |left| left.max(FIRST_EXECUTION_TIME)),
            );
        }
        let usual = LEAST_EXECUTION_TIME.max(20 * tally.longest);
        Some(left.map_or(usual, |left| usual.min(left + GRACE)))
    }

    fn work(&self, searcher: &mut Searcher, between: &mut dyn FnMut(&Searcher)) -> Result<()> {
        while let Some(limit) = self.begin_execution() {
            searcher.subject.set_time_limit(limit);
            let began = Instant::now();
            let Some(mut execution) = searcher.next(self.time_left())? else { break };
            self.count(searcher.subject, &execution, began.elapsed());
            if execution.outcome.is_failure() {
                self.tally().stopping = true;
                searcher.subject.set_time_limit(self.time_limit);

                let schedule = searcher.schedule_of(execution)?;
                self.tally().suspect.get_or_insert(schedule);
                break;
            }
            let order = searcher.learn(&mut execution)?;
            let mut tally = self.tally();
            if execution.outcome != Outcome::Abandoned {
                tally.coverage.gaps.append(&mut execution.trace.gaps);
            }
            let is_new = tally.orders.len() < MOST_COUNTED_ORDERS && tally.orders.insert(order);
            let has_room =
                tally.sample.len() < MOST_SAMPLES && tally.sampled_steps < MOST_SAMPLED_STEPS;
            if is_new && has_room && self.options.keeps_sample && execution.outcome == Outcome::Pass
            {
                tally.sampled_steps += execution.trace.steps.len();
                tally.sample.push(execution.clone());
            }
            searcher.subject.machine.recorder.trace = execution.trace;
            if tally.coverage.executions == 0 {
                break;
            }
            drop(tally);
            between(searcher);
        }
        Ok(())
    }

    fn count(&self, subject: &Subject, execution: &Execution, took: Duration) {
        let mut tally = self.tally();
        if execution.outcome == Outcome::Abandoned {
            // One of usual length that the end of the budget cut off is nothing to warn of.
            let is_cut_off = self.time_left() == Some(Duration::ZERO) || interrupted();
            if !is_cut_off || took >= PROGRESS_INTERVAL.max(20 * tally.longest) {
                tally.coverage.abandoned += 1;
                tally.coverage.gaps.insert(verdict::ABANDONED.into());
            }
        } else if !tally.stopping {
            tally.longest = tally.longest.max(took);
            if tally.coverage.executions == 0 {
                tally.first_output.clone_from(&execution.output);
            }
            let coverage = &mut tally.coverage;
            coverage.executions += 1;
            coverage.seconds = self.start.elapsed().as_secs_f64();
            coverage.threads =
                coverage.threads.max(execution.trace.threads - usize::from(subject.launch.libtest));
            let room = MOST_OBSERVATIONS - tally.observations.len();
            tally.observations.extend(execution.observations.iter().take(room).cloned());
        }
    }
}
