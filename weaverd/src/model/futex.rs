//! Futex queues. Waiters are woken in the order in which they came, as the kernel does.

use super::{State, Wait, World};
use crate::schedule::ThreadId;

impl World {
    /// Up to `limit` threads that wait at `word` for one of `wanted`.
    pub fn futex_queue(&self, word: u64, wanted: u32, limit: usize) -> Vec<ThreadId> {
        let word = self.global_address(word);
        let matches = |wait: &Wait| matches!(wait, Wait::Futex { address, bits, .. } if *address == word && bits & wanted != 0);
        let waiters = self.futex_waiters.iter().copied();
        waiters.filter(|id| self.thread(*id).wait().is_some_and(matches)).take(limit).collect()
    }

    /// Moves up to `limit` waiters to another futex, and says how many that was.
    pub fn requeue(&mut self, from: u64, to: u64, limit: usize) -> usize {
        let (moved, to) = (self.futex_queue(from, u32::MAX, limit), self.global_address(to));
        for id in &moved {
            if let State::Blocked(Wait::Futex { address, .. }) = &mut self.thread_mut(*id).state {
                *address = to;
            }
        }
        moved.len()
    }

    /// The wait of a thread that sleeps at `address`.
    pub fn futex_wait(&self, address: u64, bits: u32) -> Wait {
        let joining =
            self.local().find(|(_, thread)| thread.exit_word == address).map(|(id, _)| id);
        Wait::Futex { address: self.global_address(address), bits, joining }
    }

    /// How many threads wait on futexes.
    pub fn futex_waiters(&self) -> usize {
        self.futex_waiters.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_queue_by_arrival_and_bits() {
        let mut world = World::with_threads(4);
        for (id, bits) in [(2, 1), (0, 2), (3, 1), (1, 1)] {
            world.block(ThreadId(id), world.futex_wait(64, bits), None);
        }
        assert_eq!(world.futex_queue(64, 1, 2), [ThreadId(2), ThreadId(3)]);
        assert_eq!(world.requeue(64, 128, 2), 2);
        assert_eq!(world.futex_queue(128, u32::MAX, 9), [ThreadId(2), ThreadId(0)]);
    }
}
