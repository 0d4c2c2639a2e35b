//! Finds the decisive pair: two steps whose order alone decides between failing and passing.
//!
//! It slides a switch along a thread until one more step turns the failure into a pass. That step
//! is half of the pair, and the passing execution is the proof.

use super::panics::panic_counters;
use super::planned::Run;
use super::plans::{UNTIL_BLOCKED, until_blocked};
use super::shrink::boundary;
use super::trials::Trials;
use crate::schedule::{Segment, Step, StepKind, ThreadId};

/// How far into a critical section to look for the data that it guards.
const CRITICAL_SECTION: usize = 2000;
/// How many of the steps in a window are compared with those of the critical section.
const MOST_INTRUDERS: usize = 50_000;
/// How many of the last segments may be interrupted in the search for a passing order.
const STARTING_POINTS: usize = 6;

/// A step of one thread that lands between two of another's.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The victim's step that opens the window, in the failing run.
    pub opens: Option<usize>,
    /// The other thread's step, in the failing run.
    pub intrudes: usize,
    /// The victim's step that closes the window, in the passing run.
    pub closes: usize,
    /// The same step in the failing run, if the victim got that far.
    pub closed: Option<usize>,
}

/// Why a run fails.
pub enum Reason {
    /// A preemption let a step in. If the victim was about to take a lock, the second window is
    /// on the data behind that lock.
    Window(Window, Option<Window>),
    /// A step of the failing run came before this step of the passing run.
    Order { early: usize, late: usize, late_in_failure: Option<usize> },
}

/// A reason, with the execution that proves it.
pub struct Cause {
    pub reason: Reason,
    /// The step count at which the two executions part.
    pub switch: usize,
    pub passing: Run,
}

/// The cause of a failure. If `may_shift`, the failure may be replaced by one that is preempted
/// right before the decisive step.
pub fn find(trials: &mut Trials, failure: &mut Run, may_shift: bool) -> Option<Cause> {
    if !failure.execution.trace.whole {
        return None;
    }
    let preempted =
        (0..failure.shape.segments.len()).rev().filter(|at| failure.shape.preempted[*at]);
    for at in preempted.collect::<Vec<_>>() {
        if trials.is_spent() {
            return None;
        }
        if let Some(cause) = slide_preemption(trials, failure, at, may_shift) {
            return Some(cause);
        }
    }
    find_order(trials, failure)
}

fn start_of(segments: &[Segment], at: usize) -> usize {
    segments[..at].iter().map(|segment| segment.steps as usize).sum()
}

/// The plan with one segment given another length, which its thread's next segment makes up for.
fn resized(plan: &[Segment], at: usize, steps: u64) -> Vec<Segment> {
    let mut plan = plan.to_vec();
    let Segment { thread, steps: before, .. } = plan[at];
    plan[at].steps = steps;
    let next = plan[at + 1..].iter_mut().find(|segment| segment.thread == thread);
    if let Some(next) = next.filter(|next| next.steps != UNTIL_BLOCKED) {
        next.steps = (next.steps + before).saturating_sub(steps);
    }
    plan
}

fn slide_preemption(
    trials: &mut Trials,
    failure: &mut Run,
    at: usize,
    may_shift: bool,
) -> Option<Cause> {
    let plan = failure.shape.plan();
    let (start, Segment { thread, steps: length, .. }) =
        (start_of(&failure.shape.segments, at), plan[at]);
    let unbroken = trials.passing(&resized(&plan, at, UNTIL_BLOCKED))?;
    let own =
        unbroken.execution.trace.steps.iter().skip(start).take_while(|step| step.thread == thread);
    let mut passes = |steps| trials.passing(&resized(&plan, at, steps)).is_some();
    let enough = boundary(length, (own.count() as u64).max(length + 1), &mut passes);
    let too_few = (length > 0 && passes(0))
        .then(|| length - boundary(0, length, |fewer| passes(length - fewer)));

    let passing = trials.passing(&resized(&plan, at, enough))?;
    let shifted = trials.failing(&resized(&plan, at, enough - 1))?;
    let is_as_simple = shifted.preemptions.len() <= failure.preemptions.len();
    if !is_as_simple || enough - 1 != length && !may_shift {
        return None;
    }
    let switch = start + enough as usize - 1;
    let (failed, passed) = (&shifted.execution.trace.steps, &passing.execution.trace.steps);
    let (counters, opens) =
        (panic_counters(trials.subject.machine()), too_few.map(|steps| start + steps as usize));
    // If all that intrudes follows a panic, that panic was handled and the failure comes later.
    let (failed, window) = [true, false].into_iter().find_map(|is_fatal| {
        let failed = without_aftermath(failed, switch, &counters, is_fatal);
        let window = window(&failed, passed, switch, opens)?;
        Some((failed, window))
    })?;
    let reason = Reason::Window(window, guarded_window(&failed, passed, switch, window));
    *failure = shifted;
    Some(Cause { reason, switch, passing })
}

/// The steps with no address where they cannot be a cause: on std's count of panics and, if the
/// first panic after `switch` is fatal, in the unwinding of its thread.
fn without_aftermath(steps: &[Step], switch: usize, counters: &[u64], is_fatal: bool) -> Vec<Step> {
    let (mut steps, mut unwinding) = (steps.to_vec(), None);
    for (at, step) in steps.iter_mut().enumerate() {
        let is_counter = counters.contains(&step.address);
        if is_fatal && is_counter && at >= switch && step.kind == StepKind::Atomic {
            unwinding.get_or_insert(step.thread);
        }
        if is_counter || unwinding == Some(step.thread) {
            (step.kind, step.address) = (StepKind::Local, 0);
        }
    }
    steps
}

/// Whether a step changes what it touches.
pub fn changes(step: &Step) -> bool {
    use StepKind::{Atomic, Exit, Free, Wake, Write};
    matches!(step.kind, Write | Atomic | Free | Wake | Exit)
        || step.kind == StepKind::Syscall && step.kernel_objects().any(|(_, writes)| writes)
}

/// Whether the order of two steps can matter.
fn conflict(a: &Step, b: &Step) -> bool {
    let end = |step: &Step| step.address.saturating_add(step.size.max(1).into());
    let overlap = a.address != 0 && a.address < end(b) && b.address < end(a);
    let in_kernel = a.kind == StepKind::Syscall && b.kind == StepKind::Syscall;
    let meets = |(object, writes)| b.kernel_objects().any(|it| it.0 == object && (it.1 || writes));
    let shares_object = || a.address == 0 || b.address == 0 || a.kernel_objects().any(meets);
    a.thread != b.thread
        && if in_kernel { shares_object() } else { overlap && (changes(a) || changes(b)) }
}

/// Where `thread` next runs, from `from` on.
fn resumption(steps: &[Step], from: usize, thread: ThreadId) -> Option<usize> {
    (from..steps.len()).find(|at| steps[*at].thread == thread)
}

fn window(failed: &[Step], passed: &[Step], switch: usize, opens: Option<usize>) -> Option<Window> {
    let closing = passed.get(switch)?;
    let closed = resumption(failed, switch, closing.thread);
    let between = switch..closed.unwrap_or(failed.len());
    let against = |step: &Step| {
        let step = *step;
        between.clone().filter(move |at| conflict(&step, &failed[*at]))
    };
    let is_call = |step: &Step| step.kind == StepKind::Syscall;
    let opens = opens.filter(|at| failed[*at].address != 0 || is_call(&failed[*at]));
    let opening = opens.map(|opens| &failed[opens]);
    // Best is a write that spoils what one end of the window reads.
    // Of several system calls the first often only looks, as the victim's own did.
    let spoils = |step: &Step| match () {
        () if is_call(step) => against(step).next_back(),
        () => against(step).next().filter(|_| !changes(step)),
    };
    let intrudes = spoils(closing)
        .or_else(|| spoils(opening?))
        .or_else(|| against(closing).next())
        .or_else(|| against(opening?).next())?;
    Some(Window { opens, intrudes, closes: switch, closed })
}

/// Supposing that `window` closes on a lock: the race on the data inside the critical section.
fn guarded_window(
    failed: &[Step],
    passed: &[Step],
    switch: usize,
    window: Window,
) -> Option<Window> {
    let (locked, lock) = (window.closed?, passed[switch]);
    let is_release = |step: &Step| step.address == lock.address && changes(step);
    let inside = (locked + 1..failed.len().min(locked + CRITICAL_SECTION))
        .take_while(|at| failed[*at].thread == lock.thread && !is_release(&failed[*at]));
    // A write that spoils the data says more than a read that comes too soon.
    let mut between: Vec<usize> = (switch..locked).filter(|at| failed[*at].address != 0).collect();
    between.sort_by_key(|at| !changes(&failed[*at]));
    let race = |closed: usize| {
        let step = &failed[closed];
        let intrudes =
            *between.iter().take(MOST_INTRUDERS).find(|at| conflict(step, &failed[**at]))?;
        let is_same = |at: &usize| (passed[*at].pc, passed[*at].address) == (step.pc, step.address);
        let alone = (switch..passed.len()).take_while(|at| !conflict(step, &passed[*at]));
        let closes = alone.filter(|at| passed[*at].thread == step.thread).find(is_same)?;
        let is_earlier =
            |other: &Step| other.thread == step.thread && other.address == step.address;
        let opens = failed[..switch].iter().rposition(is_earlier);
        Some(Window { opens, intrudes, closes, closed: Some(closed) })
    };
    let races = inside.filter(|at| !matches!(failed[*at].kind, StepKind::Atomic)).filter_map(race);
    let best = races.min_by_key(|race| {
        (!changes(&failed[race.intrudes]), race.opens.is_none(), !changes(&passed[race.closes]))
    })?;
    Some(Window { opens: best.opens.or(window.opens), ..best })
}

/// For a failure that needs no preemption: a thread that, had it run sooner, would have saved it.
fn find_order(trials: &mut Trials, failure: &Run) -> Option<Cause> {
    let (segments, failed) = (&failure.shape.segments, &failure.execution.trace.steps);
    let interrupted_at = |step: usize, thread| {
        let mut left = step as u64;
        let cut = segments.iter().map_while(|segment| {
            let steps = segment.steps.min(left);
            let is_reached = left > 0;
            left -= steps;
            is_reached.then_some(Segment { steps, ..*segment })
        });
        cut.chain([until_blocked(thread)]).collect::<Vec<_>>()
    };
    let last_segments = segments.len().saturating_sub(STARTING_POINTS)..segments.len();
    let mut points: Vec<usize> = last_segments.map(|at| start_of(segments, at)).collect();
    points.extend(
        (0..failed.len()).filter(|at| failed[*at].kind == StepKind::Spawn).map(|at| at + 1),
    );
    points.sort_unstable();
    points.dedup();

    // An early timeout is the likeliest cause, and needs no search for the step.
    let threads = || (0..failure.execution.trace.threads as u16).map(ThreadId);
    for delay in failure.delays.iter().rev().filter(|delay| delay.timeout).take(STARTING_POINTS) {
        for thread in threads().filter(|thread| *thread != delay.thread) {
            let Some(passing) = trials.passing(&interrupted_at(delay.step, thread)) else {
                continue;
            };
            if let Some(reason) = order(failed, &passing.execution.trace.steps, delay.step) {
                return Some(Cause { reason, switch: delay.step, passing });
            }
        }
    }
    for point in points.into_iter().rev().take(STARTING_POINTS) {
        for thread in threads() {
            let is_running = failed.get(point).is_none_or(|step| step.thread == thread);
            if trials.is_spent() {
                return None;
            }
            if is_running || trials.passing(&interrupted_at(point, thread)).is_none() {
                continue;
            }
            let too_late = |step| trials.passing(&interrupted_at(step as usize, thread)).is_none();
            let early = boundary(point as u64, failed.len() as u64, too_late) as usize - 1;
            let passing = trials.passing(&interrupted_at(early, thread))?;
            if let Some(reason) = order(failed, &passing.execution.trace.steps, early) {
                return Some(Cause { reason, switch: early, passing });
            }
        }
    }
    None
}

fn order(failed: &[Step], passed: &[Step], early: usize) -> Option<Reason> {
    let step = failed.get(early)?;
    let ahead = early..resumption(passed, early, step.thread).unwrap_or(passed.len());
    let conflicts = || ahead.clone().filter(|at| conflict(step, &passed[*at]));
    let late = conflicts()
        .rfind(|at| changes(&passed[*at]) && passed[*at].kind != StepKind::Wake)
        .or_else(|| conflicts().next())?;
    let key = |step: &Step| (step.thread, step.pc, step.address);
    let late_in_failure = (early..failed.len()).rfind(|at| key(&failed[*at]) == key(&passed[late]));
    Some(Reason::Order { early, late, late_in_failure })
}
