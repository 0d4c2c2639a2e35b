//! Pins a controller thread, and so the subject that it launches, to one core.
//!
//! A stop costs less than half as much when both ends share a core.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::LazyLock;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The cores that weaverd was allowed before it pinned anything.
static ALLOWED: LazyLock<CpuSet> =
    LazyLock::new(|| sched_getaffinity(THIS_THREAD).unwrap_or_default());

fn allowed() -> impl Iterator<Item = usize> + Clone {
    (0..CpuSet::count()).filter(|core| ALLOWED.is_set(*core) == Ok(true))
}

/// How many cores weaverd may use.
pub fn available() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *COUNT
}

/// A core that no other weaverd on this machine has claimed, or a share of a busy one.
pub struct Core {
    number: usize,
    /// An abstract socket name is a machine-wide lock that no crash can leave behind.
    claim: Option<UnixDatagram>,
}

impl Core {
    /// A free core, if there is one.
    pub fn free() -> Option<Core> {
        available();
        let current = sched_getcpu().unwrap_or(0);
        let (later, earlier) = (allowed().filter(|core| *core >= current), allowed());
        later.chain(earlier).find_map(|number| {
            let name = SocketAddr::from_abstract_name(format!("weaver-core-{number}")).ok()?;
            Some(Core { number, claim: Some(UnixDatagram::bind_addr(&name).ok()?) })
        })
    }

    /// A free core, or else any.
    pub fn any() -> Core {
        Core::free().unwrap_or_else(|| {
            let cores: Vec<usize> = allowed().collect();
            Core { number: fastrand::choice(cores).unwrap_or(0), claim: None }
        })
    }

    /// Pins this thread until the result is dropped.
    pub fn pin(self) -> Pinned {
        let mut only = CpuSet::new();
        // Pinning only buys speed, so a refusal is no error.
        let _ = only.set(self.number).and_then(|()| sched_setaffinity(THIS_THREAD, &only));
        Pinned { _claim: self.claim }
    }
}

/// Keeps this thread on its core.
pub struct Pinned {
    _claim: Option<UnixDatagram>,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &ALLOWED);
    }
}
