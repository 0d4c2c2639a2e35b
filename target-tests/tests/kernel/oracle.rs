//! Seeded sequences of system calls must give under Weaver what they give natively.

use std::fs;

use target_tests::support;

use crate::{explore_sequential, program};

const CALLS_IN_SEQUENCE: &str = "400";
const SEEDS: u32 = 6;

/// Each is seen both to work and to fail.
const CALLS: &str = "rt_sigaction rt_sigprocmask rt_sigpending rt_sigtimedwait kill tkill tgkill \
    rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack nanosleep clock_nanosleep clock_gettime \
    gettimeofday time setitimer getitimer timerfd_create timerfd_gettime timerfd_settime futex poll \
    ppoll select pselect6 epoll_wait epoll_pwait mmap munmap mprotect madvise msync mincore munlock \
    mremap sched_getaffinity sched_setaffinity getcpu getrandom prctl arch_prctl getpriority \
    setpriority sched_getscheduler sched_setscheduler sched_getparam sched_setparam set_robust_list";

#[test]
fn emulated_calls_answer_as_linux_does() {
    let (program, mut everything) = (program("calls"), String::new());
    for seed in (1..=SEEDS).map(|seed| seed.to_string()) {
        let native =
            support::finish(support::command(&program.path).args([&seed, CALLS_IN_SEQUENCE]));
        let transcript = native.assert_status(0).folder.path().join("transcript");
        fs::write(&transcript, &native.output).unwrap();
        let arguments = [&seed, CALLS_IN_SEQUENCE, transcript.to_str().unwrap()];
        explore_sequential(&program, 2, &arguments).assert_verdict("pass");
        everything += &native.output;
    }
    let outcomes = CALLS.split(' ').flat_map(|call| [" works", " fails"].map(|end| [call, end]));
    // One of these never fails, and the other never works.
    for outcome in outcomes.chain([["alarm", " works"], ["rt_sigsuspend", " [signal"]]) {
        let line = format!("\n {}", outcome.concat());
        assert!(everything.contains(&line), "no sequence has {line:?}");
    }
}
