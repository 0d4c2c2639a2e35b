//! Misuse of the attributes is a compile error that points at the spot.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use target_tests::support::{command, finish, test_binary};

/// The line that holds `HERE` must get an error with the text that follows.
const SOURCE: &str = r#"
#[weaver::threaded(T)]
impl W1 { fn helper(&self) {} } // HERE this block has no test
#[weaver::threaded(T)]
impl W2 { #[main]
    #[secondary] fn both(&self) {} } // HERE a method has one role
#[weaver::threaded(T)]
impl W3 { #[main]
    fn main() {} } // HERE takes `&self` and nothing else
#[weaver::threaded(T)]
impl W3Before { #[before]
    fn before(&self) -> Self {} } // HERE takes no `self`
#[weaver::threaded(T)]
impl W4 {
    #[main(adding)] // HERE `#[main(adding)]` needs a `#[secondary(adding)]`
    fn main(&self) {} #[secondary] fn secondary(&self) {} }
#[weaver::threaded(T)]
impl W5 {
    #[secondary] fn secondary(&self) {} } // HERE `#[secondary]` needs a `#[main]`
#[weaver::threaded(T)]
impl W6 { #[secondary] fn one(&self) {} #[main] fn main(&self) {}
    #[secondary] fn two(&self) {} } // HERE there is already a `#[secondary]`
#[weaver::threaded(T)]
impl W7 {
    #[before_all] fn all(&self) {} } // HERE takes no `self`
#[weaver::threaded(T)]
impl W8 {
    #[after_all] fn all(&self) {} } // HERE takes no `self`
#[weaver::threaded]
impl W9 { #[secondary] fn secondary(&self) {}
    #[main] fn main(&self) {} } // HERE nowhere to stop
#[weaver::threaded]
impl T3 { #[test] fn test(&self) {} #[before] fn one() -> Self {}
    #[before] fn two() -> Self {} } // HERE there is already a `#[before]`
#[weaver::threaded]
impl T4 { #[test] fn test(&self) {} #[after] fn one(&self) {}
    #[after] fn two(&self) {} } // HERE there is already a `#[after]`
#[weaver::threaded(T)]
impl StrayVerification { #[main] fn main(&self) {} #[secondary] fn secondary(&self) {}
    #[verification(typo)] fn check(&self) {} } // HERE needs a `#[main(typo)]`
#[weaver::threaded(T)]
impl Asynchronous {
    #[main] async fn main(&self) {} } // HERE cannot be `async`
#[weaver::threaded(everything(T))] // HERE expected the types under test
impl UnknownMode {}
#[weaver::threaded(T)]
fn not_a_block() {} // HERE goes on an `impl` block
#[weaver::proxy]
trait Consuming {
    fn close(self); } // HERE a proxy cannot forward
"#;

/// The macros as cargo last built them.
fn macros() -> PathBuf {
    let folder = Path::new(&test_binary()).with_file_name("");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    let is_macros =
        |name: &str| name.starts_with("libweaver_macros-") && name.ends_with(DLL_SUFFIX);
    let builds = files.filter(|file| is_macros(&file.file_name().to_string_lossy()));
    builds.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path()
}

#[test]
fn w1_to_w9_t3_to_t5() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("misuse.rs");
    fs::write(&file, SOURCE).unwrap();
    let mut rustc = command(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "--test", "--emit=metadata", "--error-format=short", "--extern"]);
    let ran = finish(rustc.arg(format!("weaver={}", macros().display())).arg(file));
    for (index, line) in SOURCE.lines().enumerate() {
        let Some((_, text)) = line.split_once("// HERE ") else { continue };
        let place = format!("misuse.rs:{}:", index + 1);
        let found = ran.output.lines().any(|error| error.contains(&place) && error.contains(text));
        assert!(found, "expected {text:?} at {place} in: {ran}");
    }
}
