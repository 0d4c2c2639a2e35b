//! C++20's memory model, which Rust shares, applied to one execution as it runs. Pure.
//!
//! It finds data races by happens-before, and says which older stores an atomic operation may see.
//! Whatever is not certainly plain is taken to acquire and release, which invents no race.

mod atomics;
mod clock;
mod consistency;
mod repeats;
mod shadow;
mod stores;

use std::collections::{BTreeSet, VecDeque};

pub use atomics::{Effect, Operation};
use clock::{Clock, Link, Moment, Stamp};
use consistency::Event;
use repeats::Repeats;
use rustc_hash::{FxHashMap, FxHashSet};
use shadow::{Entry, Shadow};
use stores::History;

use crate::schedule::ThreadId;

/// How many kinds of race are kept from one execution.
const MOST_RACES: usize = 64;

/// An atomic operation's ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Ordering {
    Relaxed,
    Release,
    Acquire,
    AcqRel,
    SeqCst,
}

impl Ordering {
    fn acquires(self) -> bool {
        !matches!(self, Ordering::Relaxed | Ordering::Release)
    }

    fn releases(self) -> bool {
        !matches!(self, Ordering::Relaxed | Ordering::Acquire)
    }
}

/// One end of a synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Half {
    Acquire,
    Release,
}

/// What the source says an access is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// Certainly not atomic.
    Plain,
    /// Atomic, with a known ordering.
    Atomic,
    /// Part of std or libc, which are taken to synchronise as they should.
    Trusted,
    /// Possibly atomic, with an ordering that the binary does not show.
    Uncertain,
}

/// Says what the instruction at an address is, given whether it writes. That takes debug info, so
/// it is asked only of accesses that nothing orders.
pub type Classify<'a> = &'a mut dyn FnMut(u64, bool) -> Nature;

/// An access to memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Its first byte.
    pub address: u64,
    /// Its instruction.
    pub pc: u64,
    /// How many bytes it touches.
    pub size: u32,
    /// A hash of the calls that led to it.
    pub callers: u32,
    /// How many steps came before it.
    pub step: u32,
    /// Who makes it.
    pub thread: ThreadId,
    /// Whether it writes or frees.
    pub writes: bool,
    /// `None` if only [`Classify`] can tell.
    pub nature: Option<Nature>,
}

impl Access {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.size.into())
    }
}

/// An atomic operation that does not acquire, or does not release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weakness {
    /// Its access.
    pub access: Access,
    /// What it did.
    pub effect: Effect,
    /// The ordering that it has.
    pub ordering: Ordering,
    /// What it lacks.
    pub half: Half,
}

/// Two conflicting accesses, not both atomic, of which neither happens before the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataRace {
    /// The earlier and the later.
    pub accesses: [Access; 2],
    /// Whether the later frees the memory.
    pub frees: bool,
    /// The latest operations that might have ordered them, had they been stronger.
    pub weaknesses: Vec<Weakness>,
}

impl DataRace {
    /// The same for races between the same code, reached through the same calls.
    pub fn kind(&self) -> [(u64, u32); 2] {
        self.accesses.map(|access| (access.pc, access.callers))
    }
}

#[derive(Default)]
struct Thread {
    clock: Clock,
    /// What its Relaxed loads have read, and an Acquire fence would learn.
    for_acquire_fence: Clock,
    /// What its Relaxed stores release.
    release_fence: Stamp,
    /// How many times it would have emptied an x86 store buffer.
    drains: u32,
    after_sequential_update: bool,
}

/// The model's state in one execution.
#[derive(Default)]
pub struct MemoryModel {
    time: u32,
    threads: Vec<Thread>,
    /// What threads have passed to the kernel.
    kernel: Stamp,
    shadow: Shadow,
    repeats: Repeats,
    unordered: Vec<Entry>,
    histories: FxHashMap<u64, History>,
    events: VecDeque<Event>,
    /// For each weak choice, the times of the first store that it passed over and of itself.
    weak_choices: Vec<(u32, u32)>,
    /// The time of the latest atomic access that was not SeqCst.
    last_weak: u32,
    early_checks: u32,
    weaknesses: Vec<Weakness>,
    /// The instructions, with their callers, that are to count as stronger than they are.
    pub strengthened: FxHashSet<(u64, u32, Half)>,
    /// The instructions whose races are excused, with their callers where those matter.
    pub excused: FxHashSet<(u64, Option<u32>)>,
    /// The first race of each kind.
    pub races: Vec<DataRace>,
    /// Whether something had to be assumed stronger than it may be.
    pub has_assumed: bool,
    /// What was not tried.
    pub gaps: BTreeSet<&'static str>,
}

impl MemoryModel {
    /// Starts an execution, before which everything is ordered.
    pub fn start(&mut self) {
        (self.time, self.last_weak, self.early_checks, self.has_assumed) = (0, 0, 0, false);
        self.kernel = Stamp::default();
        self.threads.clear();
        self.shadow.clear();
        self.repeats.span = None;
        self.histories.clear();
        self.events.clear();
        self.weak_choices.clear();
        self.weaknesses.clear();
        self.races.clear();
        self.gaps.clear();
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.shadow.bytes() + 512 * self.histories.len() + 8 * self.threads.len().pow(2)
    }

    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        if self.threads.len() <= id.index() {
            self.threads.resize_with(id.index() + 1, Thread::default);
        }
        &mut self.threads[id.index()]
    }

    /// The stamp of a thread's next event.
    #[inline]
    fn now(&mut self, thread: ThreadId) -> Stamp {
        let moment = Moment { thread, time: self.time + 1 };
        Stamp { clock: self.thread(thread).clock.clone(), moment }
    }

    fn tick(&mut self, thread: ThreadId) -> Stamp {
        let now = self.now(thread);
        self.time += 1;
        now
    }

    /// Makes all that `earlier` has done happen before what `later` does next.
    pub fn order(&mut self, earlier: ThreadId, later: ThreadId) {
        let now = self.tick(earlier);
        self.thread(later).clock.join(&now, Link::HappensBefore);
    }

    /// A system call through which threads may pass anything to each other.
    pub fn pass_through_kernel(&mut self, id: ThreadId) {
        let kernel = std::mem::take(&mut self.kernel);
        let thread = self.thread(id);
        thread.clock.join(&kernel, Link::HappensBefore);
        thread.drains += 1;
        self.kernel = self.tick(id);
    }

    /// Whether a load or store that is not known to be atomic can be left out. If not, it is next
    /// given to [`Self::plain`]. Accesses of different natures or sizes differ in `manner`.
    #[inline]
    pub fn is_repeat(&mut self, thread: ThreadId, address: u64, manner: u16) -> bool {
        if self.repeats.span != Some(Moment { thread, time: self.time }) {
            self.time += 1;
            self.repeats.start_span(Moment { thread, time: self.time });
        }
        self.repeats.has_had(address, manner)
    }

    /// Such an access. If it turns out to release, it releases all of its span.
    #[inline]
    pub fn plain(&mut self, access: Access, classify: Classify) {
        let moment = Moment { thread: access.thread, time: self.time };
        let now = Stamp { clock: self.thread(access.thread).clock.clone(), moment };
        let entry = Entry::new(access, self.time, now);
        self.shadow.touch(&entry, &entry.released, &mut self.unordered);
        if !self.unordered.is_empty() {
            self.resolve(access, !access.writes, classify);
        }
    }

    /// Any other load or store whose ordering is not known.
    pub fn access(&mut self, access: Access, classify: Classify) {
        self.time += 1;
        self.plain(access, classify);
    }

    /// A locked instruction whose ordering is not known. Outside std and libc it may stand for a
    /// fence, or be next to one that the optimiser has left no trace of.
    pub fn locked(&mut self, access: Access, classify: Classify) {
        let fences = access.nature == Some(Nature::Uncertain);
        if fences {
            self.fence(access.thread, Ordering::SeqCst);
        }
        // As a read first, so that what it releases includes what it acquires.
        self.access(Access { writes: false, ..access }, classify);
        self.access(access, classify);
        self.thread(access.thread).drains += 1;
        if fences {
            self.fence(access.thread, Ordering::SeqCst);
        }
    }

    /// A locked instruction of std's that acquires nothing, but passes on what it reads.
    pub fn count(&mut self, access: Access, classify: Classify) {
        let now = self.tick(access.thread);
        let released = self
            .shadow
            .latest_write(&access)
            .map_or(now.clone(), |read| now.joined(&read.released));
        self.thread(access.thread).drains += 1;
        self.check(Entry::new(access, now.moment.time, released), false, classify);
    }

    /// Ends the life of some memory, which counts as a write to all of it.
    pub fn free(&mut self, access: Access, classify: Classify) {
        let now = self.tick(access.thread);
        let entry = Entry::new(access, now.moment.time, Stamp::default());
        self.shadow.retire(&entry, &now, &mut self.unordered);
        let known = self.races.len();
        self.resolve(access, false, classify);
        self.races[known..].iter_mut().for_each(|race| race.frees = true);
    }

    fn check(&mut self, entry: Entry, reads: bool, classify: Classify) {
        let now = Stamp { moment: entry.moment(), ..self.now(entry.access.thread) };
        self.shadow.touch(&entry, &now, &mut self.unordered);
        if !self.unordered.is_empty() {
            self.resolve(entry.access, reads, classify);
        }
    }

    /// Deals with the accesses that conflict with `later` and were not ordered before it.
    fn resolve(&mut self, later: Access, reads: bool, classify: Classify) {
        use Nature::*;
        let mut unordered = std::mem::take(&mut self.unordered);
        let mut nature_of =
            |access: &Access| access.nature.unwrap_or_else(|| classify(access.pc, access.writes));
        let (mut own, now) = (None, Moment { thread: later.thread, time: self.time });
        let mut suspects = Vec::new();
        for earlier in unordered.drain(..) {
            let own = *own.get_or_insert_with(|| nature_of(&later));
            match (own, nature_of(&earlier.access)) {
                (Atomic, Atomic) => {}
                (Plain | Atomic, Plain | Atomic) => suspects.push(earlier),
                (_, theirs) => {
                    self.has_assumed |= own == Uncertain || theirs == Uncertain;
                    if reads && earlier.access.writes {
                        let clock = &mut self.threads[later.thread.index()].clock;
                        clock.join(&earlier.released, Link::HappensBefore);
                        self.repeats.span = None;
                    }
                }
            }
        }
        self.unordered = unordered;
        if reads && matches!(own, Some(Trusted | Uncertain)) {
            // It saw the newest store, so its thread cannot go back to an older one.
            let history = self.histories.get_mut(&later.address);
            history.into_iter().for_each(|history| history.aged_mut(0).note_reader(now));
        }
        for earlier in suspects {
            if !self.threads[later.thread.index()]
                .clock
                .knows(earlier.moment(), Link::HappensBefore)
            {
                self.note_race([earlier.access, later]);
            }
        }
    }

    fn note_race(&mut self, accesses: [Access; 2]) {
        let is_excused = |access: &Access| {
            [None, Some(access.callers)]
                .iter()
                .any(|callers| self.excused.contains(&(access.pc, *callers)))
        };
        let mut race = DataRace { accesses, frees: false, weaknesses: Vec::new() };
        if self.races.len() < MOST_RACES
            && !accesses.iter().any(is_excused)
            && !self.races.iter().any(|known| known.kind() == race.kind())
        {
            race.weaknesses.clone_from(&self.weaknesses);
            self.races.push(race);
        }
    }
}
