//! Writes the programs that time the discovery of so many types.

use std::fmt::Write;
use std::{env, fs};

const MAIN: &str = r#"
fn main() {
    let began = std::time::Instant::now();
    let deployment = weaver::fixture::Discovery::<T0>::new().deploy();
    let discovered = began.elapsed().as_secs_f64();
    let _fixture = deployment.build();
    let built = began.elapsed().as_secs_f64() - discovered;
    let types = deployment.entries().len();
    println!("{{\"types\":{types},\"discover\":{discovered},\"build\":{built}}}");
}
"#;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for count in [250, 1000] {
        let mut source = String::from(MAIN);
        for index in 0..count {
            // A tree in which neighbours share a need.
            let needs = (2 * index + 1..=2 * index + 3).filter(|&need| need < count);
            let fields: String =
                needs.map(|it| format!("#[inject] std::sync::Arc<T{it}>,")).collect();
            let derive = "#[derive(weaver::fixture::Inject)] #[allow(dead_code)]";
            writeln!(source, "{derive} struct T{index}({fields});").unwrap();
        }
        fs::write(format!("{}/types_{count}.rs", env::var("OUT_DIR").unwrap()), source).unwrap();
    }
}
