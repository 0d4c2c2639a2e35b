//! Imports point one way: down the table of modules in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The modules in the order of that table, the lowest first.
fn layers() -> Vec<String> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/architecture.md");
    let page = fs::read_to_string(page).unwrap();
    let (_, table) = page.split_once("| Module of `weaverd/src` |").unwrap();
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(str::to_owned).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

fn modules() -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    let named = |path: PathBuf| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path);
    let modules = entries.map(|entry| named(entry.unwrap().path()));
    modules.filter(|(name, _)| name != "lib" && name != "main").collect()
}

#[test]
fn the_manual_lists_every_module() {
    let present: BTreeSet<String> = modules().into_iter().map(|(name, _)| name).collect();
    assert_eq!(BTreeSet::from_iter(layers()), present);
}

#[test]
fn no_module_imports_a_higher_one() {
    let layers = layers();
    let height = |name: &str| layers.iter().position(|layer| layer == name);
    for (module, path) in modules() {
        // A test may drive its module through a higher one.
        for file in sources(path).into_iter().filter(|file| !file.ends_with("tests.rs")) {
            let text = fs::read_to_string(&file).unwrap();
            assert!(!text.contains("crate::{"), "{} groups modules in one import", file.display());
            for rest in text.split("crate::").skip(1) {
                let used = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(height(used) <= height(&module), "{} imports `{used}`", file.display());
            }
        }
    }
}
