//! Interrupts a child that runs its own code for long without a system call.
//!
//! Nothing else would stop one that spins until it is signalled, and the process that is to signal
//! it would never get a turn.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// How much CPU time such a run gets.
pub const TIME_SLICE: Duration = Duration::from_millis(100);
const PATROL: Duration = Duration::from_millis(25);

#[derive(Default)]
struct Timed {
    /// The process that is running, and its CPU time at the first patrol of this run.
    run: Option<(i32, Option<Duration>)>,
    /// Those that have been sent SIGSTOP, and have yet to report it.
    signalled: Vec<i32>,
}

impl Timed {
    fn patrol(&mut self) -> Option<()> {
        let (pid, start) = self.run.as_mut()?;
        let now = cpu_time(*pid)?;
        if now - *start.get_or_insert(now) >= TIME_SLICE && !self.signalled.contains(pid) {
            kill(Pid::from_raw(*pid), Signal::SIGSTOP).ok()?;
            self.signalled.push(*pid);
        }
        Some(())
    }
}

fn cpu_time(pid: i32) -> Option<Duration> {
    let statistics = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
    Some(Duration::from_nanos(statistics.split(' ').next()?.parse().ok()?))
}

/// Its thread starts when it is first needed.
#[derive(Default)]
pub struct SliceTimer {
    /// Whether native runs are timed.
    pub is_wanted: bool,
    is_running: bool,
    has_expired: bool,
    timed: Arc<Mutex<Timed>>,
    dismissal: Option<Sender<()>>,
}

fn lock(timed: &Mutex<Timed>) -> MutexGuard<'_, Timed> {
    timed.lock().expect("nothing panics under this lock")
}

impl SliceTimer {
    pub fn start(&mut self, pid: i32) {
        (self.is_running, lock(&self.timed).run) = (true, Some((pid, None)));
        self.dismissal.get_or_insert_with(|| {
            let ((dismissal, dismissed), timed) =
                (crossbeam_channel::bounded(0), self.timed.clone());
            std::thread::spawn(move || {
                while dismissed.recv_timeout(PATROL) == Err(RecvTimeoutError::Timeout) {
                    lock(&timed).patrol();
                }
            });
            dismissal
        });
    }

    /// Ends a run, and says whether its slice ran out.
    pub fn stop(&mut self) -> bool {
        if std::mem::take(&mut self.is_running) {
            lock(&self.timed).run = None;
        }
        std::mem::take(&mut self.has_expired)
    }

    pub fn expire(&mut self) {
        self.has_expired = true;
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Whether the SIGSTOP that a process has just reported came from here.
    pub fn has_signalled(&self, pid: i32) -> bool {
        let signalled = &mut lock(&self.timed).signalled;
        let index = signalled.iter().position(|other| *other == pid);
        index.map(|index| signalled.swap_remove(index)).is_some()
    }
}
