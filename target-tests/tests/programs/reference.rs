//! The fast paths change nothing: each subject takes the same steps to the same end in the
//! reference mode, where every step is an `int3` stop and every execution a fresh fork.

use std::fs;
use std::path::Path;

use target_tests::program::Program;
use weaverd::engine::{
    Answer, Driver, Execution, Launch, Machine, Outcome, Pause, Result, Subject,
};
use weaverd::schedule::{Follow, Grant, Readiness, Rules, Scheduler, Until};

/// The first is a fresh fork either way. The others start from a rewound process.
const EXECUTIONS: usize = 4;
/// Longer executions are compared in long strides, which keeps the test quick.
const SINGLE_STEPS: u64 = 1500;

/// Preempts at a few random steps.
struct Random(fastrand::Rng, u32);

impl Driver for Random {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let ready: Vec<_> = machine.view().those(Readiness::is_ready).collect();
        self.1 += 1;
        let thread = self.0.choice(ready).filter(|_| self.1 < 12);
        Ok(thread.map_or(Answer::Default, |thread| {
            Answer::Run(Grant::new(thread, Until::Steps(self.0.u64(1..40))))
        }))
    }
}

struct SingleStepping(Follow);

impl Driver for SingleStepping {
    fn choose(&mut self, machine: &mut Machine) -> Result<Answer> {
        let view = machine.view();
        let shorten = |grant: Grant| match grant.until {
            Until::Steps(2..) if view.steps < SINGLE_STEPS => {
                Grant { until: Until::Steps(1), ..grant }
            }
            _ => grant,
        };
        Ok(self.0.choose(&view).map(shorten).map_or(Answer::Default, Answer::Run))
    }
}

fn at_search(program: &Program, reference: bool) -> Option<Subject> {
    let (program, args) = (program.path.clone().into(), vec!["buggy".into()]);
    let launch = Launch { program, args, whole_program: true, reference, ..Launch::default() };
    let mut subject = Subject::launch(&launch).unwrap();
    subject.set_rules(&Rules::default());
    matches!(subject.advance(), Ok(Pause::Spawn)).then_some(subject)
}

/// What must agree. The kernel puts the strings of the environment elsewhere at each launch.
fn events(execution: &Execution) -> (Outcome, Vec<String>) {
    const KERNELS_STACK: u64 = 0x7000_0000_0000;
    let steps = execution.trace.steps.iter();
    let told = steps.map(|step| {
        format!(
            "{:?} {:?} at {:#x} of {:#x}+{}",
            step.thread,
            step.kind,
            step.pc,
            step.address.min(KERNELS_STACK),
            step.size
        )
    });
    (execution.outcome.clone(), told.collect())
}

/// How many executions were compared.
fn compare(name: &str) -> usize {
    let program = Program::c(name);
    let Some(mut fast) = at_search(&program, false) else { return 0 };
    let executions: Vec<Execution> = (0..EXECUTIONS as u64)
        .map_while(|seed| fast.execute(&mut Random(fastrand::Rng::with_seed(seed), 0)).ok())
        .collect();
    drop(fast);
    let mut reference = at_search(&program, true).unwrap();
    for execution in &executions {
        let follow = Follow::new(execution.schedule.segments.clone());
        let (ours, theirs) =
            (events(execution), events(&reference.execute(&mut SingleStepping(follow)).unwrap()));
        let first = ours.1.iter().zip(&theirs.1).enumerate().find(|(_, (a, b))| a != b);
        assert_eq!((&ours.0, first, ours.1.len()), (&theirs.0, None, theirs.1.len()), "{name}");
    }
    executions.len()
}

#[test]
fn the_fast_paths_agree_with_the_reference_mode() {
    // These take seconds for one execution, or need a library to be built first.
    const LEFT_OUT: [&str; 3] = ["long_work", "library", "opened_counter"];
    let mut compared = 0;
    for folder in ["hazards", "pairs"] {
        for entry in
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(folder))
                .unwrap()
        {
            let file = entry.unwrap().file_name().into_string().unwrap();
            if let Some(name) = file.strip_suffix(".c").filter(|name| !LEFT_OUT.contains(name)) {
                compared += compare(&format!("{folder}/{name}"));
            }
        }
    }
    assert!(compared >= 35 * EXECUTIONS, "only {compared} executions were compared");
}
