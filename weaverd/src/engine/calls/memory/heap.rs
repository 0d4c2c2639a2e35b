//! The choice of whether a thread's `malloc` hands out again the blocks that have just been freed.
//!
//! Quarantine finds use after free but hides ABA, so both are tried. The allocator runs without
//! stops, so each thread chooses as it enters the search: once for the blocks that it frees itself,
//! and once for other threads'. Afterwards a choice point is withdrawn unless reuse could have
//! fooled a thread, or it would double every search.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::Machine;
use crate::schedule::{Buffer, ChoiceKind, ChoicePoint, Remark, Step, StepKind, ThreadId};
use crate::sys::abi::layout::{FREE_LISTS, thread_heap};

/// How many shared words are read, to see whether they hold only counts.
const MOST_WORDS: usize = 8;
/// How many are read, to see whether they point to a freed block.
const MOST_POINTERS: usize = 64;

/// A step's address as its own process knows it.
fn local_address(step: &Step) -> u64 {
    step.address % (1 << 47)
}

/// Whether a point is the second of its thread's two.
fn is_for_others_blocks(point: &ChoicePoint) -> bool {
    point.taken.ordinal % 2 == 1
}

impl Machine {
    pub(in crate::engine) fn choose_address_reuse(&mut self, thread: ThreadId) {
        let [own, others] =
            [(); 2].map(|()| self.choose(thread, ChoiceKind::AddressReuse, 2).alternative != 0);
        let context = self.context_mut(thread);
        (context.attributes.reuses_blocks, context.pace.takes_others_blocks) = (own, others);
    }

    /// Admits what a Rust program's own allocator hides.
    pub(in crate::engine) fn note_global_allocator(&mut self) {
        let mut programs = self.state.loaded.iter().filter(|module| !module.image.is_runtime());
        if programs.any(|module| module.image.roles().build.has_own_allocator) {
            self.note_gap(
                "the program has a global allocator, which std calls unseen as threads start, and \
                 uses of freed memory are caught only if it calls malloc",
            );
        }
    }

    /// Ends an execution: explains reuse where it happened, and withdraws it where it cannot matter.
    pub(in crate::engine) fn review_address_reuse(&mut self) {
        let mut points = std::mem::take(&mut self.recorder.trace.choice_points);
        let frees = (0..).zip(self.steps()).filter(|(_, step)| step.kind == StepKind::Free);
        let frees: Vec<(u32, Step)> = frees.map(|(index, step)| (index, *step)).collect();
        points.retain(|point| {
            let thread = point.taken.thread;
            if point.taken.kind != ChoiceKind::AddressReuse {
                true
            } else if point.taken.alternative != 0 {
                self.explain_reuse(point);
                if is_for_others_blocks(point) {
                    self.note_free_lists(thread);
                }
                true
            } else if is_for_others_blocks(point) {
                self.could_misuse_others_blocks(thread, &frees)
            } else {
                self.context(thread).attributes.could_reuse
                    && self.publishes_pointers(thread, |_| true)
            }
        });
        self.recorder.trace.choice_points = points;
    }

    fn explain_reuse(&mut self, point: &ChoicePoint) {
        let attributes = self.context(point.taken.thread).attributes;
        let (has_happened, who, when) = match is_for_others_blocks(point) {
            true => {
                (attributes.took_others_block, "another thread", " once a thread's cache is full")
            }
            false => (attributes.could_reuse, "it", ""),
        };
        if has_happened {
            let remark = Remark {
                choice: point.taken,
                step: point.step,
                other_step: None,
                event: format!("gets from malloc the addresses that {who} has just freed"),
                reason: format!(
                    "An allocator may hand out a freed block again at once, and glibc's does{when}. \
                     Two pointers can then be equal and yet name different objects."
                ),
            };
            let remarks = &mut self.recorder.trace.remarks;
            remarks.insert(remarks.partition_point(|other| other.step < point.step), remark);
        }
    }

    /// Has the allocations of a thread that takes others' blocks race with the frees that could
    /// supply them. Its own frees count too, since `realloc` is one.
    fn note_free_lists(&mut self, thread: ThreadId) {
        let allocations = self.context(thread).attributes.allocations;
        let trace = &mut self.recorder.trace;
        let uses_lists = |step: &Step| match step.kind {
            StepKind::Free => step.thread == thread || allocations.has(step.size.into()),
            kind => kind == StepKind::Write && local_address(step) == FREE_LISTS,
        };
        let users = (0..).zip(&trace.steps).filter(|(_, step)| uses_lists(step));
        let buffer = |(step, _)| Buffer { step, address: FREE_LISTS, size: 1, writes: true };
        trace.buffers.extend(users.map(buffer));
        trace.buffers.sort_by_key(|buffer| buffer.step);
    }

    /// Whether, in some order, a thread could be given a block that another frees, and a stale
    /// pointer be taken for the new one.
    fn could_misuse_others_blocks(&self, thread: ThreadId, frees: &[(u32, Step)]) -> bool {
        let allocations = self.context(thread).attributes.allocations;
        let own = allocations.first_own..thread_heap(thread.index() + 1);
        let own = if own.start < thread_heap(thread.index()) { 0..0 } else { own };
        // The only block of a size that it asks for cannot be freed before it asks.
        let fits = |free: &&Step| match own.contains(&local_address(free)) {
            _ if free.thread == thread => false,
            true => allocations.has_several(free.size.into()),
            false => allocations.has(free.size.into()),
        };
        if !frees.iter().any(|(_, free)| fits(&free)) {
            return false;
        }
        let joins = self.joins_of(thread);
        let in_time =
            frees.iter().filter(|(at, free)| joins.get(&free.thread).is_none_or(|to| at < to));
        let blocks = in_time.map(|(_, free)| free).filter(fits);
        let blocks: FxHashMap<_, _> = blocks.map(|free| (local_address(free), free.size)).collect();
        if blocks.is_empty() {
            return false;
        }
        // A thread that follows a pointer is not using it as a mere name.
        let is_only_named = |block: u64| {
            let bytes = block..block + u64::from(blocks[&block]);
            !self.steps().iter().any(|it| it.thread == thread && bytes.contains(&local_address(it)))
        };
        let (mut stores, mut theirs) = (FxHashMap::<u64, u32>::default(), FxHashSet::default());
        for step in self.word_steps().filter(|step| step.writes()) {
            *stores.entry(step.address).or_default() += 1;
            theirs.extend((step.thread != thread).then_some(step.address));
        }
        let is_loaded = |step: &&Step| step.thread == thread && step.kind != StepKind::Write;
        let loaded =
            self.word_steps().filter(is_loaded).filter(|step| theirs.remove(&step.address));
        let dangles = |(count, step): (usize, &Step)| {
            count >= MOST_POINTERS
                || self
                    .process
                    .read_words(step.address)
                    .is_ok_and(|[it]| blocks.contains_key(&it) && is_only_named(it))
        };
        // A pointer comes back only to a word that has been stored to in between.
        loaded.enumerate().any(dangles) || self.publishes_pointers(thread, |word| stores[&word] > 1)
    }

    /// For each thread that waited for the end of `thread`, its first step after that.
    fn joins_of(&self, thread: ThreadId) -> FxHashMap<ThreadId, u32> {
        let (steps, edges) = (self.steps(), &self.recorder.trace.edges);
        let last = steps.iter().rposition(|step| step.thread == thread);
        let last = last.filter(|last| steps[*last].kind == StepKind::Exit);
        let joins =
            edges.iter().rev().filter(|edge| Some(edge.from as usize) == last && !edge.timed);
        joins.filter_map(|edge| Some((steps.get(edge.to as usize)?.thread, edge.to))).collect()
    }

    /// The accesses that could move a pointer.
    fn word_steps(&self) -> impl Iterator<Item = &Step> {
        let is_word = |step: &&Step| matches!(step.size, 8 | 16) && step.kind != StepKind::Free;
        self.steps().iter().filter(is_word).filter(|step| !step.adds)
    }

    /// Whether a thread has stored what may be a pointer in a word that another looks at twice.
    /// Only the words that are `eligible` count.
    fn publishes_pointers(&self, thread: ThreadId, eligible: impl Fn(u64) -> bool) -> bool {
        let stored = self.word_steps().filter(|step| step.thread == thread && step.writes());
        let stored: FxHashSet<_> =
            stored.map(|step| step.address).filter(|at| eligible(*at)).collect();
        let looks = |step: &&Step| {
            step.thread != thread && matches!(step.kind, StepKind::Read | StepKind::Atomic)
        };
        let (mut looked, mut looked_again) = (FxHashSet::default(), FxHashSet::default());
        self.word_steps().filter(looks).any(|step| {
            // No block has an address that fits in 32 bits.
            let is_count = |[value]: [u64; 1]| value != 0 && i32::try_from(value as i64).is_ok();
            stored.contains(&step.address)
                && !looked.insert((step.address, step.thread))
                && looked_again.insert(step.address)
                && (step.size == 16
                    || looked_again.len() > MOST_WORDS
                    || !self.process.read_words(step.address).is_ok_and(is_count))
        })
    }
}
