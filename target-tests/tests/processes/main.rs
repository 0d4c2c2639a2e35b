//! Searches programs that have several processes, with and without faults.

mod faults;
mod races;

use target_tests::program::Program;
use target_tests::support::{self, Ran};

#[track_caller]
fn program(name: &str) -> Program {
    Program::c(&format!("processes/{name}"))
}

fn explore(executions: u32, options: &[&str], command: &[&str]) -> Ran {
    let executions = executions.to_string();
    support::explore(&[&["--jobs", "1", "--executions", &executions], options].concat(), command)
}

/// Asserts that the buggy variant fails and replays, and that the fixed one passes.
#[track_caller]
fn assert_pair(options: &[&str], command: &[&str], verdict: &str) -> Ran {
    let [buggy, fixed] = ["buggy", "fixed"].map(|variant| [command, &[variant]].concat());
    let found = explore(500, options, &buggy);
    support::replay(found.assert_verdict(verdict).token(), &buggy).assert_verdict(verdict);
    explore(30, options, &fixed).assert_verdict("pass");
    found
}

/// Declares a test for each program: it passes natively, and so it must under every schedule.
macro_rules! as_on_linux {
    ($($name:ident: $executions:literal,)*) => {$(
        #[test]
        fn $name() {
            let program = program(stringify!($name));
            support::finish(&mut support::command(&program.path)).assert_status(0);
            explore($executions, &[], &[&program.path]).assert_verdict("pass");
        }
    )*};
}

as_on_linux! {
    ids: 20,
    waits: 20,
    orphans: 20,
    inheritance: 10,
    signal_timer: 5,
    child_timers: 10,
    fifo: 20,
    record_locks: 20,
    dead_owner: 20,
    spinning_child: 1,
    shared_spin: 3,
    private_memory: 30,
    native_signals: 3,
    terminal: 3,
    timer_clocks: 2,
}

#[test]
fn a_child_that_cannot_be_controlled_runs_natively_and_is_a_gap() {
    let ran = explore(2, &[], &[&program("uncontrolled").path]);
    let gaps = ran.assert_verdict("pass").record()["gaps"].to_string();
    assert!(gaps.contains("setuid") && gaps.contains("ptrace"), "{gaps}");
}

#[test]
fn no_signal_reaches_weaverd_or_leaves_the_program() {
    explore(2, &[], &[&program("stray_signals").path]).assert_verdict("pass");
}

#[test]
fn a_timer_is_no_gap_unless_it_counts_cpu_time() {
    let ran = explore(2, &[], &[&program("signal_timer").path]);
    assert!(!ran.assert_verdict("pass").record()["gaps"].to_string().contains("timer_"), "{ran}");
    let ran = explore(2, &[], &[&program("timer_clocks").path, "in the first process"]);
    ran.assert_status(2).assert_says("a CPU-time timer");
}

#[test]
fn gdb_stops_at_a_failure_in_a_child() {
    let program = program("child_deadlock");
    let found = explore(200, &[], &[&program.path]);
    let mut arguments = vec![found.assert_verdict("deadlock").token(), "--gdb"];
    arguments.extend(["--gdb-arg=-batch", "--gdb-arg=-nx"]);
    for command in ["continue", "print in_child", "thread apply all backtrace"] {
        arguments.extend(["--gdb-arg=-ex", "--gdb-arg", command]);
    }
    support::weaverd("replay", &[&arguments[..], &["--", &program.path]].concat())
        .assert_verdict("deadlock")
        .assert_says("stopped at the failure: deadlock")
        .assert_says("$1 = 1")
        .assert_says("in forwards ()")
        .assert_says("in backwards ()");
}

#[test]
fn running_a_helper_and_waiting_for_it_is_one_interleaving() {
    let ran = explore(20, &[], &[&program("helper").path, "/bin/true"]);
    let record = ran.assert_verdict("pass").record();
    assert_eq!((&record["executions"], &record["complete"]), (&1.into(), &true.into()), "{ran}");
}

#[test]
fn a_shell_pipeline_passes_and_its_sleep_takes_no_time() {
    let script = "test \"$(seq 3 | sort -r | head -n 1)\" = 3 && id && ! timeout 1000 sleep 2000 2>&1 | grep .";
    let ran = explore(2, &[], &["/bin/sh", "-c", script]);
    assert!(!ran.assert_verdict("pass").output.contains("outside the scheduler"), "{ran}");
}

#[test]
fn a_wrapper_passes_on_its_environment_and_descriptors() {
    let script = "test -z \"$HOME\" && test /dev/stdin -ef /dev/zero";
    let wrapper = ["/bin/sh", "-c", "exec \"$@\" </dev/zero", "sh", "env", "-u", "HOME"];
    explore(2, &[], &[&wrapper[..], &["sh", "-c", script]].concat()).assert_verdict("pass");
}
