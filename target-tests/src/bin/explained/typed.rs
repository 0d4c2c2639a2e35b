//! A check and an act on values that mean little as bare numbers.

use std::sync::Mutex;
use std::thread;

enum Phase {
    Idle,
    Running(u32),
}

struct Job {
    phase: Phase,
    owner: usize,
}

fn claim(job: &Mutex<Job>, id: u32) -> bool {
    let is_idle = matches!(job.lock().unwrap().phase, Phase::Idle);
    if is_idle {
        let mut job = job.lock().unwrap();
        job.owner -= 1;
        job.phase = Phase::Running(id);
    }
    is_idle
}

pub fn run() {
    let job = Mutex::new(Job { phase: Phase::Idle, owner: usize::MAX });
    let both = thread::scope(|scope| {
        let other = scope.spawn(|| claim(&job, 1));
        claim(&job, 2) & other.join().unwrap()
    });
    assert!(!both && matches!(job.into_inner().unwrap().phase, Phase::Running(1 | 2)));
}
