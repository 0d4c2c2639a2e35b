//! Ends a process that overstays its deadline where no stop would let weaverd notice: in
//! untranslated code, or in a system call that blocks. It never decides a verdict.

use crossbeam_channel::{RecvTimeoutError, Sender};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const PATROL: Duration = Duration::from_millis(100);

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
    /// Cleared before the process is reaped, so that no other process can have this id.
    pid: Option<i32>,
    deadline: Option<Instant>,
    fired: bool,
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
        let shared = watched.clone();
        std::thread::spawn(move || {
            while dismissed.recv_timeout(PATROL) == Err(RecvTimeoutError::Timeout) {
                let mut watched = lock(&shared);
                let due = watched.deadline.is_some_and(|at| interrupted() || at < Instant::now());
                if let Some(pid) = watched.pid.take_if(|_| due) {
                    watched.fired = kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
                }
            }
        });
        Watchdog { watched, _dismissal: dismissal }
    }

    pub fn arm(&self, pid: i32, deadline: Option<Instant>) {
        *lock(&self.watched) = Watched { pid: Some(pid), deadline, fired: false };
    }

    /// Watches `pid` under the same deadline.
    pub fn follow(&self, pid: i32) {
        lock(&self.watched).pid = Some(pid);
    }

    pub fn release(&self) {
        lock(&self.watched).pid = None;
    }

    pub fn fired(&self) -> bool {
        lock(&self.watched).fired
    }
}
