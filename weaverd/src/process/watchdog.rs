//! Keeps the time limit of an execution. It never decides a verdict.
//!
//! Translated code stops often enough for the engine to notice that its time is up. Untranslated
//! code and blocked system calls do not, so a process that overstays is killed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};

const PATROL: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_millis(300);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every search stop and return what it has covered.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Whether [`interrupt`] has been called.
pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

#[derive(Default)]
struct Watched {
    /// Cleared when the process is reaped, so that no other with its id is killed.
    pid: Option<i32>,
    deadline: Option<Instant>,
    /// That of the process and of its controller, at the last patrol.
    usage: Option<[Usage; 2]>,
    fired: bool,
}

/// How long a thread has run, and how long it has been ready to but had to wait, in nanoseconds.
type Usage = [i64; 2];

fn usage(tid: i32) -> Usage {
    let statistics = std::fs::read_to_string(format!("/proc/{tid}/schedstat")).unwrap_or_default();
    let mut fields = statistics.split(' ').map(|nanos| nanos.parse().unwrap_or(0));
    std::array::from_fn(|_| fields.next().unwrap_or(0))
}

impl Watched {
    fn patrol(&mut self, controller: i32) {
        let (Some(pid), Some(deadline)) = (self.pid, &mut self.deadline) else { return };
        // Time that a busy machine withholds does not count. Waiting for each other does.
        let now = [pid, controller].map(usage);
        if let Some(before) = self.usage.replace(now) {
            let grown = |thread: usize, field: usize| now[thread][field] - before[thread][field];
            let withheld = (grown(0, 1) - grown(1, 0)).max(grown(1, 1) - grown(0, 0));
            *deadline += Duration::from_nanos(withheld.max(0) as u64);
        }
        if interrupted() || *deadline + GRACE < Instant::now() {
            self.fired = kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
            self.pid = None;
        }
    }
}

pub struct Watchdog {
    watched: Arc<Mutex<Watched>>,
    _dismissal: Sender<()>,
}

fn lock(watched: &Mutex<Watched>) -> MutexGuard<'_, Watched> {
    watched.lock().expect("nothing panics under this lock")
}

impl Watchdog {
    pub fn start() -> Watchdog {
        let watched = Arc::<Mutex<Watched>>::default();
        let (dismissal, dismissed) = crossbeam_channel::bounded(0);
        let (shared, controller) = (watched.clone(), gettid().as_raw());
        std::thread::spawn(move || {
            while dismissed.recv_timeout(PATROL) == Err(RecvTimeoutError::Timeout) {
                lock(&shared).patrol(controller);
            }
        });
        Watchdog { watched, _dismissal: dismissal }
    }

    pub fn arm(&self, pid: i32, deadline: Option<Instant>) {
        *lock(&self.watched) = Watched { pid: Some(pid), deadline, ..Watched::default() };
    }

    /// Watches another process, or none, under the same deadline.
    pub fn follow(&self, pid: Option<i32>) {
        let mut watched = lock(&self.watched);
        (watched.pid, watched.usage) = (pid, None);
    }

    pub fn is_overdue(&self) -> bool {
        interrupted()
            || lock(&self.watched).deadline.is_some_and(|deadline| deadline < Instant::now())
    }

    pub fn fired(&self) -> bool {
        lock(&self.watched).fired
    }
}
