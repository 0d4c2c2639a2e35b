//! Finds the contended memory and the rare paths of an execution of any length, a piece at a time.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::schedule::{Step, StepKind, ThreadId};

/// How many classes contended addresses are spread over. Class 0 is for all others.
const CLASSES: u64 = 127;
/// A survey puts words in bands by how busy they are, each with classes of its own.
const BANDS: u64 = 7;
/// At this many, the words that no two threads contend for are forgotten.
const MOST_WORDS: usize = 1 << 21;
/// How much of a bulk access is looked at.
const LONGEST_ACCESS: u32 = 256;

/// The class of a contended address.
pub fn class_of(address: u64) -> u8 {
    1 + (rustc_hash::FxBuildHasher.hash_one(address) % CLASSES) as u8
}

/// How eight aligned bytes are used.
#[derive(Clone, Copy, Default)]
struct Word {
    /// The latest thread to read and to write it, each with how many threads there were by then.
    reader: (ThreadId, u16),
    writer: (ThreadId, u16),
    is_contended: bool,
    accesses: u32,
}

/// How one thread uses one context.
struct Site {
    count: u64,
    writes: bool,
    /// Its first and latest steps, each with the word that it touches.
    ends: [(u64, u64); 2],
}

/// A survey in progress.
#[derive(Default)]
pub struct Survey {
    words: FxHashMap<u64, Word>,
    sites: FxHashMap<(u64, ThreadId), Site>,
    /// How many threads there are.
    threads: u16,
    steps: u64,
}

/// What a survey found.
#[derive(Default)]
pub struct Findings {
    /// How many steps the execution took.
    pub steps: u64,
    /// The contended memory, with its classes.
    pub contended: Vec<(Range<u64>, u8)>,
    /// How many steps touched it.
    pub contended_steps: u64,
    /// Some steps on it and their threads, those of the rarest contexts first.
    pub rare: Vec<(u64, ThreadId)>,
}

impl Survey {
    /// Starts where the program has this many threads.
    pub fn new(threads: usize) -> Survey {
        Survey { threads: threads as u16, ..Survey::default() }
    }

    /// Takes in the next steps. `first` is the index of the first in the whole execution.
    pub fn feed(&mut self, first: u64, steps: &[Step]) {
        for (index, step) in (first..).zip(steps) {
            self.threads = self.threads.saturating_add((step.kind == StepKind::Spawn).into());
            if !step.touches_memory() || step.size == 0 {
                continue;
            }
            let last = step.address.saturating_add(u64::from(step.size.min(LONGEST_ACCESS)) - 1);
            (step.address / 8..=last / 8).for_each(|word| self.touch(word, step));
            let end = (index, step.address / 8);
            let fresh = Site { count: 0, writes: step.writes(), ends: [end; 2] };
            let site = self.sites.entry((step.context(), step.thread)).or_insert(fresh);
            (site.count, site.ends[1]) = (site.count + 1, end);
        }
        self.steps = first + steps.len() as u64;
        if self.words.len() > MOST_WORDS {
            let mut room = MOST_WORDS / 2;
            self.words.retain(|_, word| {
                room = room.saturating_sub(word.is_contended.into());
                word.is_contended && room > 0
            });
        }
    }

    fn touch(&mut self, word: u64, step: &Step) {
        let word = self.words.entry(word).or_default();
        // What was done before a thread was spawned cannot race with it.
        let races =
            |(other, threads): (ThreadId, u16)| other != step.thread && step.thread.0 < threads;
        word.is_contended |= races(word.writer) || step.writes() && races(word.reader);
        word.accesses = word.accesses.saturating_add(1);
        let own = (step.thread, self.threads.max(step.thread.0 + 1));
        *if step.writes() { &mut word.writer } else { &mut word.reader } = own;
    }

    /// Ends the survey.
    pub fn finish(self) -> Findings {
        let mut findings = Findings { steps: self.steps, ..Findings::default() };
        for (number, word) in self.words.iter().filter(|(_, word)| word.is_contended) {
            let (band, width) =
                (u64::from(word.accesses.ilog2() / 3).min(BANDS - 1), CLASSES / BANDS);
            let class = 1 + band * width + u64::from(class_of(8 * number)) % width;
            findings.contended.push((8 * number..8 * number + 8, class as u8));
            findings.contended_steps += u64::from(word.accesses);
        }
        let mut totals = FxHashMap::<u64, u64>::default();
        for ((context, _), site) in &self.sites {
            *totals.entry(*context).or_default() += site.count;
        }
        let mut rare = Vec::new();
        for ((context, thread), site) in &self.sites {
            let is_contended = |word| self.words.get(word).is_some_and(|word| word.is_contended);
            let ends = site.ends.iter().filter(|(_, word)| is_contended(word));
            rare.extend(ends.map(|(step, _)| (*step, *context, *thread, site.writes)));
        }
        rare.sort_unstable();
        rare.dedup();
        // Every context gets a turn before any gets another. A held write is what loses an update,
        // and code that runs more than once is likelier to meet itself in another thread.
        let mut turns = FxHashMap::<u64, u32>::default();
        rare.sort_by_cached_key(|(_, context, _, writes)| {
            let turn = turns.entry(*context).or_default();
            *turn += 1;
            (*turn, totals[context] == 1, !writes, totals[context])
        });
        findings.rare = rare.into_iter().map(|(step, _, thread, _)| (step, thread)).collect();
        findings
    }
}
