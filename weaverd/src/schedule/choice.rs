//! Choices other than of which thread runs.
//!
//! Wherever the program may rely on nothing, the engine reaches a *choice point* with several
//! alternatives. Alternative 0 is what a native run would usually get. A schedule lists the others.

use rustc_hash::FxHashMap;

use super::ThreadId;

/// What is chosen. Tokens store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChoiceKind {
    /// How many stores back an atomic operation takes its place.
    WeakMemory = 0,
    /// Whether `compare_exchange_weak` fails for no reason.
    FailedExchange = 1,
    /// Whether a wait ends with nobody having ended it.
    SpuriousWake = 2,
    /// Which task is polled.
    Poll = 3,
    /// Which branch of a `select!` is tried first.
    Branch = 4,
    /// Which random bytes are drawn.
    RandomBytes = 5,
    /// Whether `malloc` hands out an address that was just freed.
    AddressReuse = 6,
    /// Where a read or write of a stream stops short.
    ShortIo = 7,
    /// Whether a call fails with EINTR.
    Interrupt = 8,
    /// Whether a call on a file fails with EIO.
    IoError = 9,
    /// Whether a call on a file fails with ENOSPC.
    NoSpace = 10,
    /// Whether a child process is killed.
    Kill = 11,
}

impl ChoiceKind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [ChoiceKind; 12] = {
        use ChoiceKind::*;
        [
            WeakMemory,
            FailedExchange,
            SpuriousWake,
            Poll,
            Branch,
            RandomBytes,
            AddressReuse,
            ShortIo,
            Interrupt,
            IoError,
            NoSpace,
            Kill,
        ]
    };

    /// Whether it is made at an atomic operation. Its ordinal then counts all such operations.
    pub fn is_at_atomic(self) -> bool {
        matches!(self, ChoiceKind::WeakMemory | ChoiceKind::FailedExchange)
    }
}

/// The alternative taken at one choice point. It does not depend on how steps are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Choice {
    /// The thread that reaches the point.
    pub thread: ThreadId,
    /// What is chosen.
    pub kind: ChoiceKind,
    /// How many points of this kind the thread has passed before.
    pub ordinal: u32,
    /// Which alternative. One that the point does not have counts as 0.
    pub alternative: u32,
}

/// A choice point that an execution passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChoicePoint {
    /// What was chosen there.
    pub taken: Choice,
    /// How many alternatives it had, at least 2.
    pub alternatives: u32,
    /// How many steps had been logged. The thread's next step is the first that it can change.
    pub step: u32,
    /// Identifies the code that reached it, alike in threads that run the same code.
    pub context: u64,
}

/// What a report says of a choice that was not the usual one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The choice.
    pub choice: Choice,
    /// How many steps had been logged.
    pub step: u32,
    /// What happened, as it follows the thread's name: `wakes with no notification`.
    pub event: String,
    /// Who allows that, in whole sentences.
    pub reason: String,
    /// Another step that the reason speaks of.
    pub other_step: Option<u32>,
}

impl Remark {
    /// Stands in a reason for the words that say where the other step is.
    pub const OTHER_PLACE: &str = "{place}";
    /// The reason of every choice that holds work up until a timer is due.
    pub const STALL: &str = "Work can be that slow on a busy machine, and timers then fire first. \
                             `--stall` sets the limit.";

    /// Whether the choice let time pass, whatever its kind.
    pub fn is_stall(&self) -> bool {
        self.reason == Remark::STALL
    }
}

/// How an execution is to choose.
#[derive(Clone, Debug, Default)]
pub struct ChoicePlan {
    /// The alternatives that are settled.
    pub fixed: Vec<Choice>,
    /// At any other point of these kinds, the chance of a random alternative in place of 0.
    pub chances: Vec<(ChoiceKind, f32)>,
    /// The seed of those draws.
    pub seed: u64,
}

/// Carries out a [`ChoicePlan`].
#[derive(Default)]
pub struct Chooser {
    fixed: FxHashMap<(ThreadId, ChoiceKind, u32), u32>,
    chances: Vec<(ChoiceKind, f32)>,
    random: Option<fastrand::Rng>,
    passed: FxHashMap<(ThreadId, ChoiceKind), u32>,
}

impl Chooser {
    /// Starts an execution.
    pub fn new(plan: &ChoicePlan) -> Chooser {
        let entry = |c: &Choice| ((c.thread, c.kind, c.ordinal), c.alternative);
        Chooser {
            fixed: plan.fixed.iter().map(entry).collect(),
            chances: plan.chances.clone(),
            random: Some(fastrand::Rng::with_seed(plan.seed)),
            passed: FxHashMap::default(),
        }
    }

    /// Chooses among `alternatives` at the thread's next point of this kind.
    pub fn next(&mut self, thread: ThreadId, kind: ChoiceKind, alternatives: u32) -> Choice {
        let passed = self.passed.entry((thread, kind)).or_default();
        let ordinal = std::mem::replace(passed, *passed + 1);
        let fixed = self.fixed.get(&(thread, kind, ordinal)).copied();
        let alternative = fixed.or_else(|| self.draw(kind, alternatives));
        let alternative = alternative.filter(|taken| *taken < alternatives).unwrap_or(0);
        Choice { thread, kind, ordinal, alternative }
    }

    fn draw(&mut self, kind: ChoiceKind, alternatives: u32) -> Option<u32> {
        let (_, chance) = self.chances.iter().find(|(drawn, _)| *drawn == kind)?;
        let random = self.random.as_mut().filter(|_| alternatives > 1)?;
        (random.f32() < *chance).then(|| random.u32(..alternatives))
    }
}
