//! Hands out addresses for the subject's mappings. None is used twice, so each starts zeroed.

use super::layout::*;

const LARGE_BYTES: u64 = 256 << 10;
/// Room for the dynamic loader.
const LOADER_BYTES: u64 = 2 << 20;
const STARTS: [u64; 3] = [LIBRARIES + LOADER_BYTES, SMALL_MAPPINGS, LARGE_MAPPINGS];
const ENDS: [u64; 3] = [AGENT, LARGE_MAPPINGS, MAPPINGS_END];

/// The bytes handed out for libraries, small mappings and large ones. Keeping sizes apart puts
/// stacks and their guard pages in the same places whatever the schedule.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Reserve([u64; 3]);

impl Reserve {
    /// An address for `len` bytes, which are whole pages.
    pub fn place(&mut self, len: u64, library: bool) -> Option<u64> {
        let first = if library { 0 } else { 1 + usize::from(len >= LARGE_BYTES) };
        let zone = (first..3).find(|zone| len <= ENDS[*zone] - STARTS[*zone] - self.0[*zone])?;
        self.0[zone] += len;
        Some(STARTS[zone] + self.0[zone] - len)
    }

    /// The addresses in the reserve that have never been handed out.
    pub fn untouched(&self) -> [core::ops::Range<u64>; 3] {
        let rest = |zone: usize| STARTS[zone] + self.0[zone]..ENDS[zone];
        [MAPPINGS..MAIN_STACK_FLOOR, rest(1), rest(2)]
    }

    /// Whether `address` has been handed out since the reserve was `earlier`.
    pub fn is_newer(&self, earlier: &Reserve, address: u64) -> bool {
        (1..3).any(|zone| {
            (earlier.0[zone]..self.0[zone]).contains(&address.wrapping_sub(STARTS[zone]))
        })
    }
}

/// An `mmap` or `mprotect`: its number, address, length, and protection and flags.
pub type Request = [u64; 4];

/// Requests that the real protections already satisfy, as an earlier execution left them.
#[repr(C)]
pub struct Settled([Request; 1024]);

impl Settled {
    fn slot([number, address, ..]: &Request) -> usize {
        ((address + number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize
    }

    pub fn contains(&self, request: &Request) -> bool {
        self.0[Self::slot(request)].iter().zip(request).all(|(known, asked)| known == asked)
    }

    pub fn insert(&mut self, request: Request) {
        self.0[Self::slot(&request)] = request;
    }

    /// Drops the requests that touch the addresses from `start` to `end`.
    pub fn forget(&mut self, start: u64, end: u64) {
        for request in self.0.iter_mut().filter(|[_, at, len, _]| *at < end && start < at + len) {
            *request = [0; 4];
        }
    }
}
