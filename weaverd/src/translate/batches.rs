//! Discards the translations that a change of probes touches, and no others.

use std::ops::Range;

use super::Translator;
use super::code::JMP;
use crate::process::Process;

/// How much discarded code is worth starting afresh for.
const MOST_DISCARDED_BYTES: u64 = 16 << 20;

/// Code that was translated together. Branches within it may lead to any of its instructions, but
/// from elsewhere only to its blocks and landings.
#[derive(Default)]
pub struct Batch {
    pub code: Range<u64>,
    /// Its part of [`Translator::origins`].
    pub origins: Range<usize>,
    /// The original addresses of its blocks.
    pub blocks: Vec<u64>,
    /// Each landing, with the one that it tries next.
    pub landings: Vec<(u64, u64)>,
}

impl Translator {
    /// Makes exactly these instructions probes.
    pub fn set_probes(&mut self, process: &mut Process, addresses: &[u64]) {
        let before = std::mem::replace(&mut self.probes, addresses.iter().copied().collect());
        let mut changed: Vec<u64> = self.probes.symmetric_difference(&before).copied().collect();
        changed.sort_unstable();
        if changed.is_empty() {
            return;
        }
        if self.discarded_bytes > MOST_DISCARDED_BYTES {
            return self.flush(process);
        }
        let is_touched = |batch: &mut Batch| {
            self.origins[batch.origins.clone()]
                .iter()
                .any(|(_, pc)| changed.binary_search(pc).is_ok())
        };
        let touched: Vec<Batch> = self.batches.extract_if(.., is_touched).collect();
        touched.into_iter().for_each(|batch| self.discard(process, batch));
        self.commit(process);
    }

    /// Turns every way into `batch` into a request for a new translation.
    fn discard(&mut self, process: &mut Process, batch: Batch) {
        for awaited in self.awaited.values_mut() {
            awaited.branches.retain(|displacement| !batch.code.contains(displacement));
        }
        for pc in batch.blocks {
            let Some(block) = self.blocks.remove(&pc) else { continue };
            redirect(process, block, self.await_translation(pc, block + 1));
        }
        batch.landings.into_iter().for_each(|(landing, next)| redirect(process, landing, next));
        self.returns.retain(|_, code| !batch.code.contains(code));
        self.discarded_bytes += batch.code.end - batch.code.start;
        // Stopped threads must find their places again.
        self.generation += 1;
    }
}

/// Overwrites the code at `from` with a jump.
fn redirect(process: &mut Process, from: u64, to: u64) {
    let distance = to.wrapping_sub(from + 5) as u32;
    process.shared.write(from, &[JMP, &distance.to_le_bytes()].concat());
}
