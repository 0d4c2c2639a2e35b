//! Generated programs end with the same registers and memory natively and translated.
//!
//! Each runs its code on two threads that share nothing, and prints what they end with. The
//! translated runs switch between the two every few steps, so every kind of stub is also stopped at
//! and resumed. `WEAVER_TEST_SEEDS` sets how many programs each test makes.

mod assembly;
mod functions;

use std::time::Duration;

use target_tests::program::Program;
use target_tests::support;
use weaverd::engine::{Launch, Outcome, Pause, Subject};
use weaverd::schedule::{Rules, Schedule, Segment, ThreadId};

/// Runs `work_0` and `work_1`, each on its own random state, and prints the states.
const HARNESS: &str = r#"
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = 1024 };
static uint64_t states[2][WORDS] __attribute__((aligned(64)));
void *work_0(void *), *work_1(void *);

int main(void) {
    uint64_t random = SEED + 1;
    for (int i = 0; i < 2 * WORDS; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        states[i / WORDS][i % WORDS] = random ^ random >> 29;
    }
    pthread_t threads[2];
    pthread_create(&threads[0], 0, work_0, states[0]);
    pthread_create(&threads[1], 0, work_1, states[1]);
    pthread_join(threads[0], 0);
    pthread_join(threads[1], 0);
    return write(1, states, sizeof states) != sizeof states;
}
"#;

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("WEAVER_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// Lets both threads start, and then gives them turns of a few steps.
fn alternating(random: &mut fastrand::Rng, steps: &[usize]) -> Schedule {
    let segment =
        |thread, steps| Segment { thread: ThreadId(thread), steps, stall: Duration::ZERO };
    let mut segments = vec![segment(0, steps[0] as u64)];
    let longest_turn = (steps[1].max(steps[2]) / 1500).max(2) as u64;
    let mut left = [steps[1] as u64, steps[2] as u64];
    while left != [0, 0] {
        for (thread, left) in (1..).zip(&mut left).filter(|(_, left)| **left > 0) {
            let turn = random.u64(1..=longest_turn).min(*left);
            segments.push(segment(thread, turn));
            *left -= turn;
        }
    }
    Schedule { segments, rules: Rules::sequential(), ..Schedule::default() }
}

#[track_caller]
fn compare(compiler: &str, flags: &[&str], seed: u64, code: &str) {
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, format!("#define SEED {seed}\n{HARNESS}{code}")).unwrap();
    let flags = [flags, &["-pthread", "-w"]].concat();
    let program = Program::build(compiler, source.path().to_str().unwrap(), &flags);
    let native = support::command(&program.path).output().unwrap();
    assert!(native.status.success(), "seed {seed} makes a bad program: {:?}", native.status);

    let launch =
        Launch { program: program.path.clone().into(), whole_program: true, ..Launch::default() };
    let mut subject = Subject::launch(&launch).unwrap();
    assert!(matches!(subject.advance().unwrap(), Pause::Spawn));
    let run = |subject: &mut Subject, schedule: &Schedule, how: &str| {
        let execution = subject.replay(schedule).unwrap();
        let case = format!("seed {seed}, {compiler} {flags:?}, {how}");
        assert_eq!(execution.outcome, Outcome::Pass, "{case}");
        assert_eq!(execution.output.len(), native.stdout.len(), "{case}");
        let differs = execution.output.iter().zip(&native.stdout).position(|(a, b)| a != b);
        assert_eq!(differs, None, "the states differ at this byte: {case}");
        execution.trace.steps
    };
    let unswitched = Schedule { rules: Rules::sequential(), ..Schedule::default() };
    let steps = run(&mut subject, &unswitched, "unswitched");
    let count = |thread| steps.iter().filter(|step| step.thread == ThreadId(thread)).count();
    let until_join = steps.iter().take_while(|step| step.thread == ThreadId(0)).count();
    let mut random = fastrand::Rng::with_seed(seed);
    let schedule = alternating(&mut random, &[until_join, count(1), count(2)]);
    let switched = run(&mut subject, &schedule, "switched");
    let switches = switched.windows(2).filter(|pair| pair[0].thread != pair[1].thread).count();
    assert!(switches > 200, "only {switches} switches");

    // Each change of probes discards some translations, which must link up with the rest again.
    for _ in 0..2 {
        let probes: Vec<u64> = (0..3).map(|_| steps[random.usize(..steps.len())].pc).collect();
        subject.set_probes(&probes);
        let probed = run(&mut subject, &unswitched, "probed");
        let hits = probed.iter().filter(|step| step.kind == weaverd::schedule::StepKind::Probe);
        let hit: std::collections::BTreeSet<u64> = hits.map(|step| step.pc).collect();
        assert!(
            !hit.is_empty() && hit.iter().all(|pc| probes.contains(pc)),
            "{hit:x?} of {probes:x?}"
        );
    }
}

#[test]
fn generated_instructions() {
    for seed in seeds(6) {
        let linking = ["-pie", "-no-pie", "-static"][seed as usize % 3];
        compare("gcc", &[linking], seed, &assembly::generate(seed));
    }
}

#[test]
fn generated_functions() {
    let builds: [(&str, &[&str]); 6] = [
        ("gcc", &["-O0"]),
        ("gcc", &["-Os", "-minline-all-stringops"]),
        ("gcc", &["-O2", "-mfpmath=387"]),
        ("gcc", &["-O3", "-march=native"]),
        ("clang", &["-O1"]),
        ("clang", &["-O3", "-march=native"]),
    ];
    for (seed, (compiler, flags)) in seeds(6).zip(builds.iter().cycle()) {
        compare(compiler, flags, seed, &functions::generate(seed));
    }
}
