//! The peers' scenarios through `interleave` and `#[weaver::test]`.

#[allow(dead_code)]
#[path = "../../src/cases.rs"]
mod cases;
#[allow(dead_code)]
#[path = "../../src/sync.rs"]
mod sync;

use std::sync::Mutex;

fn put_twice(fixed: bool) {
    weaver::interleave(|| Mutex::new(Vec::new()))
        .thread(|list| cases::insert(list, 7, fixed))
        .thread(|list| cases::insert(list, 7, fixed))
        .after(|list| assert!(list.lock().unwrap().len() == 1, "BUG: duplicate"))
        .run();
}

#[test]
fn interleave_fixed() {
    put_twice(true);
}

#[test]
fn interleave_buggy() {
    put_twice(false);
}

#[weaver::test]
fn attribute_fixed() {
    cases::put_if_absent(true);
}

#[weaver::test]
fn attribute_buggy() {
    cases::put_if_absent(false);
}

#[test]
fn heavy_setup() {
    weaver::interleave(|| (cases::build_table(), Mutex::new(Vec::new())))
        .thread(|(table, list)| cases::insert(list, table[&7], true))
        .thread(|(table, list)| cases::insert(list, table[&7], true))
        .after(|(_, list)| assert!(list.lock().unwrap().len() == 1, "BUG: duplicate"))
        .run();
}
