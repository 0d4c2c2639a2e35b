//! The descriptors that the subject has open. The kernel holds the objects themselves.

use std::collections::BTreeMap;

use crate::schedule::ThreadId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Standard output or error, whose writes weaverd keeps.
    Output,
    /// A file opened for reading. Its only state is its offset, so a snapshot may include it.
    ReadOnly,
    /// `/dev/urandom` and its kin.
    Random,
    /// A `timerfd` on this clock, which is an `eventfd` that the model feeds.
    Timer(i32),
    /// A file in the temporary folder, opened for writing. Its times follow the virtual clock.
    Temporary,
    /// The file under `/proc` through which this thread is named.
    Name(ThreadId),
    Other,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    pub kind: Kind,
    /// Whether the snapshot that the process was forked from has it too.
    pub in_snapshot: bool,
    /// `SO_RCVTIMEO` and `SO_SNDTIMEO`, in nanoseconds.
    pub timeouts: [Option<u64>; 2],
}

impl Descriptor {
    pub fn new(kind: Kind) -> Descriptor {
        Descriptor { kind, in_snapshot: false, timeouts: [None; 2] }
    }
}

#[derive(Clone)]
pub struct Descriptors {
    pub open: BTreeMap<i32, Descriptor>,
    /// Whether some descriptor leads to what the subject does not control.
    pub reach_outside: bool,
    /// Whether it has used the network stack, whose work the kernel may put off.
    pub use_network: bool,
    /// The ports and paths that it has bound, as the tails of socket addresses.
    pub bound: Vec<Vec<u8>>,
}

impl Default for Descriptors {
    fn default() -> Descriptors {
        let standard =
            |number, kind| (number, Descriptor { in_snapshot: true, ..Descriptor::new(kind) });
        let open =
            [standard(0, Kind::Other), standard(1, Kind::Output), standard(2, Kind::Output)].into();
        Descriptors { open, reach_outside: false, use_network: false, bound: Vec::new() }
    }
}

impl Descriptors {
    pub fn kind(&self, number: u64) -> Option<Kind> {
        self.open.get(&(number as i32)).map(|descriptor| descriptor.kind)
    }
}
