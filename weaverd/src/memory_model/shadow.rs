//! For each byte of memory, the accesses that a later one could race with. None is ever evicted.

use rustc_hash::FxHashMap;

use super::clock::{Link, Moment, Stamp};
use super::{Access, Nature};

const WORD_BYTES: u64 = 8;
const CHUNK_WORDS: usize = 64;
const CHUNK_BYTES: u64 = WORD_BYTES * CHUNK_WORDS as u64;
const RECENT_CHUNKS: usize = 64;
/// Ends a list. Entry 0 is never used.
const NONE: u32 = 0;

/// An access that is remembered.
#[derive(Clone, Default)]
pub struct Entry {
    pub access: Access,
    pub time: u32,
    /// What a thread learns if it synchronises with this write.
    pub released: Stamp,
    /// The bytes of its word for which it still counts.
    bytes: u8,
    next: u32,
}

impl Entry {
    pub fn new(access: Access, time: u32, released: Stamp) -> Entry {
        Entry { access, time, released, bytes: 0, next: NONE }
    }

    pub fn moment(&self) -> Moment {
        Moment { thread: self.access.thread, time: self.time }
    }

    /// Whether, if it comes after `earlier`, whatever races with that also races with this.
    fn stands_for(&self, earlier: &Entry) -> bool {
        let is_atomic = |entry: &Entry| !matches!(entry.access.nature, None | Some(Nature::Plain));
        (self.access.writes || !earlier.access.writes) && (!is_atomic(self) || is_atomic(earlier))
    }
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// The accesses that covered all of it, so that a large copy costs little.
    whole: u32,
    /// Where the lists of its words start in [`Shadow::lists`], or 0 if it has none.
    words: u32,
}

#[derive(Default)]
pub struct Shadow {
    chunks: FxHashMap<u64, Chunk>,
    /// Chunks that have words, by the low bits of their numbers.
    recent: Vec<Option<(u64, Chunk)>>,
    lists: Vec<u32>,
    entries: Vec<Entry>,
    spare: u32,
}

impl Shadow {
    pub fn clear(&mut self) {
        self.chunks.clear();
        self.recent.clear();
        self.recent.resize(RECENT_CHUNKS, None);
        self.lists.clear();
        self.lists.push(NONE);
        self.entries.clear();
        self.entries.push(Entry::default());
        self.spare = NONE;
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.lists[..])
    }

    #[inline]
    fn chunk_with_words(&mut self, number: u64) -> Chunk {
        let recent = &mut self.recent[number as usize % RECENT_CHUNKS];
        if let Some((_, chunk)) = recent.filter(|(recent, _)| *recent == number) {
            return chunk;
        }
        let chunk = self.chunks.entry(number).or_default();
        if chunk.words == 0 {
            chunk.words = self.lists.len() as u32;
            self.lists.resize(self.lists.len() + CHUNK_WORDS, NONE);
        }
        *recent = Some((number, *chunk));
        *chunk
    }

    /// Remembers `new`, made at `now`. Adds to `unordered` what conflicts with it and does not
    /// happen before it.
    #[inline]
    pub fn touch(&mut self, new: &Entry, now: &Stamp, unordered: &mut Vec<Entry>) {
        let (mut at, end) = (new.access.address, new.access.end());
        while at < end {
            if at % CHUNK_BYTES == 0 && end - at >= CHUNK_BYTES {
                self.touch_chunk(at / CHUNK_BYTES, new, now, unordered);
                at += CHUNK_BYTES;
                continue;
            }
            let len = (end - at).min(WORD_BYTES - at % WORD_BYTES);
            let bytes = u8::MAX >> (WORD_BYTES - len) << (at % WORD_BYTES);
            let chunk = self.chunk_with_words(at / CHUNK_BYTES);
            // An entry for a whole chunk stays, since this covers only part of it.
            if chunk.whole != NONE {
                self.compare(chunk.whole, new, bytes, 0, now, unordered);
            }
            let list = chunk.words as usize + (at % CHUNK_BYTES / WORD_BYTES) as usize;
            let rest = self.compare(self.lists[list], new, bytes, bytes, now, unordered);
            self.lists[list] = self.prepend(new, bytes, rest);
            at += len;
        }
    }

    fn touch_chunk(&mut self, number: u64, new: &Entry, now: &Stamp, unordered: &mut Vec<Entry>) {
        let mut chunk = self.chunks.get(&number).copied().unwrap_or_default();
        for list in (chunk.words as usize..).take(if chunk.words == 0 { 0 } else { CHUNK_WORDS }) {
            self.lists[list] = self.compare(self.lists[list], new, !0, !0, now, unordered);
        }
        let rest = self.compare(chunk.whole, new, !0, !0, now, unordered);
        chunk.whole = self.prepend(new, !0, rest);
        self.replace(number, chunk);
    }

    fn replace(&mut self, number: u64, chunk: Chunk) {
        self.chunks.insert(number, chunk);
        self.recent[number as usize % RECENT_CHUNKS] = None;
    }

    /// Compares `bytes` of `new` with a list, takes the `covered` bytes from the entries that it
    /// stands for, and returns what is left of the list.
    #[inline]
    fn compare(
        &mut self,
        mut first: u32,
        new: &Entry,
        bytes: u8,
        covered: u8,
        now: &Stamp,
        unordered: &mut Vec<Entry>,
    ) -> u32 {
        let (mut previous, mut index) = (NONE, first);
        while index != NONE {
            let entry = &mut self.entries[index as usize];
            let next = entry.next;
            if entry.bytes & bytes != 0 {
                if now.follows(entry.moment(), Link::HappensBefore) {
                    entry.bytes &= !if new.stands_for(entry) { covered } else { 0 };
                } else if (entry.access.writes || new.access.writes)
                    && unordered.last().is_none_or(|last| last.access != entry.access)
                {
                    unordered.push(entry.clone());
                }
            }
            if entry.bytes == 0 {
                entry.next = std::mem::replace(&mut self.spare, index);
                *if previous == NONE {
                    &mut first
                } else {
                    &mut self.entries[previous as usize].next
                } = next;
            } else {
                previous = index;
            }
            index = next;
        }
        first
    }

    #[inline]
    fn prepend(&mut self, new: &Entry, bytes: u8, next: u32) -> u32 {
        let entry = Entry { bytes, next, ..new.clone() };
        if self.spare == NONE {
            self.entries.push(entry);
            return self.entries.len() as u32 - 1;
        }
        let index = self.spare;
        self.spare = std::mem::replace(&mut self.entries[index as usize], entry).next;
        index
    }

    fn list(&self, first: u32) -> impl Iterator<Item = &Entry> {
        let at = |index: u32| (index != NONE).then(|| &self.entries[index as usize]);
        std::iter::successors(at(first), move |entry| at(entry.next))
    }

    /// The latest write to any byte of an access that lies within one word.
    pub fn latest_write(&mut self, access: &Access) -> Option<&Entry> {
        let at = access.address;
        let bytes = ((1u32 << access.size.min(8)) - 1) << (at % WORD_BYTES);
        let chunk = self.chunk_with_words(at / CHUNK_BYTES);
        let word = self.lists[chunk.words as usize + (at % CHUNK_BYTES / WORD_BYTES) as usize];
        let entries = self.list(word).chain(self.list(chunk.whole));
        let writes =
            entries.filter(|entry| entry.access.writes && u32::from(entry.bytes) & bytes != 0);
        writes.max_by_key(|entry| entry.time)
    }

    /// Ends the life of the memory that `last` covers, which starts and ends on a word's edge.
    /// Adds to `unordered` the accesses that do not happen before it.
    pub fn retire(&mut self, last: &Entry, now: &Stamp, unordered: &mut Vec<Entry>) {
        let (start, end) = (last.access.address, last.access.end());
        let numbers = start / CHUNK_BYTES..end.div_ceil(CHUNK_BYTES);
        let sparse: Option<Vec<u64>> = (numbers.end - numbers.start > self.chunks.len() as u64)
            .then(|| {
                self.chunks.keys().copied().filter(|number| numbers.contains(number)).collect()
            });
        let dense = sparse.is_none().then_some(numbers);
        for number in sparse.into_iter().flatten().chain(dense.into_iter().flatten()) {
            let Some(mut chunk) = self.chunks.get(&number).copied() else { continue };
            let base = number * CHUNK_BYTES;
            let [from, to] =
                [start, end].map(|at| (at.clamp(base, base + CHUNK_BYTES) - base) / WORD_BYTES);
            for word in (from..to).filter(|_| chunk.words != 0) {
                let list = chunk.words as usize + word as usize;
                let first = std::mem::take(&mut self.lists[list]);
                self.discard(first, last, now, unordered);
            }
            // What covered this whole chunk was in this block, since no access spans two.
            self.discard(std::mem::take(&mut chunk.whole), last, now, unordered);
            self.replace(number, chunk);
        }
    }

    fn discard(&mut self, first: u32, last: &Entry, now: &Stamp, unordered: &mut Vec<Entry>) {
        let mut index = self.compare(first, last, !0, !0, now, unordered);
        while index != NONE {
            let spare = std::mem::replace(&mut self.spare, index);
            index = std::mem::replace(&mut self.entries[index as usize].next, spare);
        }
    }
}
