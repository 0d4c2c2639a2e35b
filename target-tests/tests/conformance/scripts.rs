//! Scripts. A and B each write 1 to 4 in one method, and 5 to 8 in another.

use std::collections::BTreeSet;

use weaver::{Breakpoint, CodePosition, Role, Scripts, position};

use crate::subjects::Journal;
use crate::support::{assert_fails, panic_of};

#[track_caller]
fn assert_order(scripts: Scripts<Journal>, expected: &str) {
    let result = scripts.observe(Journal::read).try_run();
    result.assert_passed();
    assert_eq!(result.outcomes(), BTreeSet::from([&*format!("{expected:?}")]));
}

fn two_handovers<'a>(first: fn(&Journal, char), handover: CodePosition) -> Scripts<'a, Journal> {
    weaver::scripts(Journal::default)
        .task("A", move |journal, _| first(journal, 'A'))
        .task("A", |journal, script| {
            script.release_at(position!(start of Journal::second), "B");
            journal.second('A');
        })
        .task("B", move |journal, script| {
            first(journal, 'B');
            script.release_to("A");
        })
        .task("B", |journal, _| journal.second('B'))
        .release_at("A", handover, "B")
}

const TAIL: &str = "B5 B6 B7 B8 A5 A6 A7 A8";

#[test]
fn s1_control_passes_at_positions_and_on_request() {
    let scripts = two_handovers(Journal::first, position!(in Journal::first, after Journal::inner));
    assert_order(scripts, &format!("A1 B1 B2 B3 B4 A2 A3 A4 {TAIL}"));
}

#[test]
fn s2_a_releaser_is_stepped_just_out_of_a_lock() {
    let handover = position!(in Journal::briefly_locked, after Journal::inner);
    let scripts = two_handovers(Journal::briefly_locked, handover);
    assert_order(scripts, &format!("A1 B1 B2 B3 B4 A2 A3 A4 {TAIL}"));
}

#[test]
fn s3_even_one_that_covers_the_whole_method() {
    let handover = position!(in Journal::first, after Journal::inner);
    let scripts = two_handovers(Journal::wholly_locked, handover);
    assert_order(scripts, &format!("A1 A2 A3 A4 B1 B2 B3 B4 {TAIL}"));
}

#[test]
fn three_scripts_end_in_the_order_in_which_they_were_named() {
    let part = |who, receiver| {
        move |journal: &Journal, script: &weaver::Script| {
            journal.write(who, 1);
            script.release_to(receiver);
            journal.write(who, 2);
        }
    };
    let scripts = weaver::scripts(Journal::default)
        .task("A", part('A', "D"))
        .task("B", part('B', "A"))
        .task("C", |journal, _| journal.write('C', 1))
        .task("D", part('D', "C"));
    assert_order(scripts, "A1 D1 C1 A2 B1 B2 D2");
}

#[test]
fn the_script_that_holds_the_lock_is_the_one_stepped() {
    let scripts = weaver::scripts(Journal::default)
        .task("A", |journal, script| {
            script.release_to("B");
            journal.write('A', 1);
            script.release_to("C");
            journal.write('A', 2);
        })
        .task("B", |journal, script| {
            let guard = journal.lock.lock();
            script.release_to("A");
            journal.write('B', 1);
            drop(guard);
            journal.write('B', 2);
        })
        .task("C", |journal, _| {
            drop(journal.lock.lock());
            journal.write('C', 1);
        });
    assert_order(scripts, "A1 B1 C1 A2 B2");
}

#[test]
fn a_release_may_count_hits() {
    let scripts = weaver::scripts(Journal::default)
        .task("A", |journal, script| {
            script.release_on(Breakpoint::at(position!(end of Journal::write)).nth(3), "B");
            journal.second('A');
        })
        .task("B", |journal, _| journal.write('B', 1));
    assert_order(scripts, "A5 A6 A7 B1 A8");
}

#[test]
fn a_script_that_panics_lets_the_rest_finish() {
    let result = weaver::scripts(Journal::default)
        .task("A", |_, script| script.release_to("B"))
        .task("A", |journal, _| weaver::observe(journal.read()))
        .task("B", |journal, _| {
            journal.write('B', 1);
            panic!("thrown by B");
        })
        .try_run();
    assert_fails(&result, "panic", Role::Thread(1), "thrown by B");
    assert_eq!(result.outcomes(), BTreeSet::from([r#""B1""#]));
}

#[test]
fn misuse_is_refused() {
    let with_a =
        |task: fn(&Journal, &weaver::Script)| weaver::scripts(Journal::default).task("A", task);
    let run = |task| with_a(task).task("B", |journal, _| journal.second('B')).try_run();
    let first = Role::Thread(0);
    assert_fails(&run(|_, script| script.release_to("A")), "panic", first, "to itself");
    assert_fails(&run(|_, script| script.release_to("Z")), "panic", first, "no script named");
    let unreached = run(|_, script| script.release_at(position!(start of Journal::second), "B"));
    assert_fails(&unreached, "unreached", first, "Journal::second");
    assert!(panic_of(|| with_a(|_, _| ()).run()).contains("at least two scripts"));
}
