//! Tests that change files before, in and after their searches.

use std::fs;

use target_tests::support::{finish, plain_test, run_test};

fn search_that_makes(name: &'static str) {
    let options = weaver::Options::default().executions(5);
    weaver::check(options, move || {
        fs::File::create_new(name).unwrap();
        std::thread::spawn(move || fs::write(name, name).unwrap()).join().unwrap();
    })
    .assert_passed();
    assert_eq!(fs::read_to_string(name).unwrap(), name);
}

#[test]
#[ignore = "writes to its working folder"]
fn two_searches() {
    search_that_makes("first");
    search_that_makes("second");
}

#[test]
#[ignore = "writes to its working folder"]
fn set_up_and_tear_down() {
    fs::create_dir("fixture").unwrap();
    search_that_makes("fixture/first");
    search_that_makes("second");
    fs::remove_file("fixture/first").unwrap();
    fs::remove_dir("fixture").unwrap();
}

#[test]
fn code_after_a_search_sees_one_execution_s_files() {
    for ran in
        [run_test(&[], "client::two_searches"), finish(&mut plain_test("client::two_searches"))]
    {
        ran.assert_status(0);
        assert_eq!(fs::read_to_string(ran.folder.path().join("second")).unwrap(), "second");
    }
}

#[test]
fn set_up_that_is_repeated_finds_the_files_as_they_were() {
    let ran = run_test(&[], "client::set_up_and_tear_down");
    ran.assert_status(0);
    assert!(
        ran.folder.path().join("second").exists() && !ran.folder.path().join("fixture").exists()
    );
}
