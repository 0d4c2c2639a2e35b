//! Compares Weaver's model of the kernel with Linux. The subjects are in `programs/kernel`.

mod heap;
mod oracle;

use target_tests::program::Program;
use target_tests::support::{self, Ran};
use weaverd::engine::{Launch, Pause, Subject};
use weaverd::schedule::Schedule;

fn program(name: &str) -> Program {
    Program::c(&format!("kernel/{name}"))
}

/// Searches with data races left out, for a subject that is to fail in some other way.
fn explore_sequential(program: &Program, executions: u32, arguments: &[&str]) -> Ran {
    let executions = executions.to_string();
    let options = ["--jobs", "1", "--executions", &executions, "--without", "races,weak-memory"];
    support::explore(&options, &[&[program.path.as_str()], arguments].concat())
}

/// Asserts that the buggy variant fails and replays, and that the fixed one passes.
#[track_caller]
fn assert_pair(program: &Program, verdict: &str, arguments: &[&str]) -> Ran {
    let variant = |name| [&[name], arguments].concat();
    let buggy = explore_sequential(program, 2000, &variant("buggy"));
    buggy.assert_verdict(verdict);
    let command = [&[program.path.as_str()], &variant("buggy")[..]].concat();
    support::replay(buggy.token(), &command).assert_verdict(verdict);
    explore_sequential(program, 30, &variant("fixed")).assert_verdict("pass");
    buggy
}

/// Declares a test for each program that passes natively, and must within so many executions.
macro_rules! as_natively {
    ($($name:ident: $executions:literal,)*) => {$(
        #[test]
        fn $name() {
            let program = program(stringify!($name));
            support::finish(&mut support::command(&program.path)).assert_status(0);
            program.explore($executions, &[]).assert_verdict("pass");
        }
    )*};
}

as_natively! {
    allocator_answers: 2,
    changing_code: 2,
    fault_details: 2,
    fresh_mappings: 20,
    hidden_progress: 1,
    locks_end: 20,
    own_ids: 3,
    raised_stack: 2,
}

#[test]
fn cpus_are_counted_alike_and_affinity_is_per_thread() {
    program("affinity").explore(3, &[]).assert_verdict("pass");
}

#[test]
fn a_signal_for_the_process_goes_to_the_main_thread() {
    program("signal_to_main").explore(30, &[]).assert_verdict("pass");
}

#[test]
fn a_spin_before_the_first_thread_is_interrupted() {
    let program = program("early_spin");
    program.explore(2, &[]).assert_verdict("pass");
    program.explore(2, &["child"]).assert_verdict("pass");
}

#[test]
fn time_passes_faster_only_for_a_time_box() {
    program("busy_second").explore(1, &[]).assert_verdict("pass");
}

#[test]
fn spins_hand_over_at_once() {
    program("hand_off").explore(1, &[]).assert_verdict("pass");
}

#[test]
fn a_change_to_a_mapping_races_with_its_use() {
    let program = program("mapping_race");
    for (how, verdict) in
        [("unmap", "signal"), ("protect", "signal"), ("empty", "exit"), ("move", "signal")]
    {
        assert_pair(&program, verdict, &[how]);
    }
    assert_pair(&program, "signal", &["unmap", "new"]);
}

#[test]
fn a_signal_arrives_between_any_two_steps() {
    let program = program("handler_race");
    for (how, verdict) in [("thread", "exit"), ("timer", "exit"), ("late", "signal")] {
        assert_pair(&program, verdict, &[how]);
    }
}

#[test]
fn rdrand_is_seeded_before_the_first_thread() {
    // Weaver emulates it, so the CPU need not have it.
    let program = program("early_rdrand");
    let drawn = |ran: &Ran| {
        let (_, rest) = ran.assert_verdict("exit").output.split_once("drew ").unwrap();
        rest.lines().next().unwrap().to_owned()
    };
    let first = program.explore(1, &[]);
    assert_eq!(drawn(&first), drawn(&support::replay(first.token(), &[&program.path])));
}

#[test]
fn starting_and_ending_threads_needs_no_fork() {
    let program = program("seven_threads");
    let launch =
        Launch { program: (&program.path).into(), whole_program: true, ..Launch::default() };
    let mut subject = Subject::launch(&launch).unwrap();
    assert!(matches!(subject.advance().unwrap(), Pause::Spawn));
    let processes = [(); 4].map(|()| subject.replay(&Schedule::default()).unwrap().output);
    assert!(!processes[0].is_empty() && processes.iter().all(|process| *process == processes[0]));
}

#[test]
fn doctor_tries_each_part_of_a_rewind() {
    let ran = support::finish(support::command(support::WEAVERD).arg("doctor"));
    for check in ["Linux", "launched", "getrusage", "pagemap", "rewound", "forked"] {
        ran.assert_status(0).assert_says(&format!("ok    {check}"));
    }
}
