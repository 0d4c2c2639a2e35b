//! JSON, JUnit and annotations: a program's words stay text, and a bad path loses nothing.

use std::fs;

use target_tests::support::{WEAVERD, command, finish};

use super::{CASES, search};

pub const MARKUP: &str = "</script><img src=x onerror=\"document.title='message'\">";

#[test]
fn awkward_text_stays_text_in_json_xml_and_the_terminal() {
    let ran = search("awkward-text", &["--junit", "junit.xml"]);
    ran.assert_verdict("panic");
    assert!(ran.output.chars().all(|c| c == '\n' || !c.is_control()), "{:?}", ran.output);

    let record = ran.record();
    assert!(
        record["message"].as_str().unwrap().contains(&format!("{MARKUP} ]]> 100% \x1b[2J\x01"))
    );
    assert!(record["cause"].as_str().unwrap().contains("</script>\"'\x1b\n"));
    assert!(record["output"].as_str().unwrap().contains("raw \u{fffd}\u{fffd}\0\x07"));

    let xml = fs::read_to_string(ran.folder.path().join("junit.xml")).unwrap();
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let tags: Vec<_> =
        xml.descendants().filter(|n| n.is_element()).map(|n| n.tag_name().name()).collect();
    assert_eq!(tags, ["testsuites", "testsuite", "testcase", "failure", "system-out"]);
    assert_eq!(xml.root_element().attribute("failures"), Some("1"));
    let failure = xml.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.attribute("type"), Some("panic"));
    assert!(failure.attribute("message").unwrap().contains(r#"</script>"'\u{1b}\n"#));
    assert!(failure.text().unwrap().contains(MARKUP));
}

#[test]
fn github_gets_one_annotation_on_the_racing_line() {
    let checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut weaverd = command(WEAVERD);
    weaverd.args(["explore", "--", CASES, "awkward-text"]);
    let ran = finish(weaverd.env("GITHUB_ACTIONS", "true").env("GITHUB_WORKSPACE", checkout));
    let commands: Vec<_> =
        ran.output.lines().filter(|line| line.trim().starts_with("::")).collect();
    let [annotation] = commands[..] else { panic!("{ran}") };

    let file = "target-tests/src/bin/explained/awkward_text.rs";
    let source = fs::read_to_string(checkout.join(file)).unwrap();
    let line = source.lines().position(|line| line.contains("COUNT.store")).unwrap() + 1;
    let start = format!("::error file={file},line={line},title=Weaver%3A ");
    assert!(annotation.starts_with(&start), "{annotation}");
    assert!(annotation.contains(&format!("{MARKUP} ]]> 100%25 \\u{{1b}}")), "{annotation}");
}

#[test]
fn an_unwritable_path_loses_neither_the_finding_nor_the_other_files() {
    let ran = search("lost-update", &["--junit", "absent/junit.xml", "--html", "page.html"]);
    ran.assert_verdict("panic")
        .assert_says("Account.balance")
        .assert_says("cannot write \"absent/junit.xml\"");
    let names = fs::read_dir(&ran.folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.collect();
    names.sort();
    assert_eq!(names, ["page.html", "records.json"]);
}
