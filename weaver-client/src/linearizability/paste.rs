//! Writes a scenario as a test to paste: the user's own test, with the scenario added.

use std::panic::Location;
use std::{env, fs};

use super::scenario::{Call, Scenario};

/// The text on either side of the place where `.scenario(..)` goes.
#[derive(Debug, PartialEq)]
pub(super) struct Template {
    head: String,
    tail: String,
}

impl Template {
    /// Copies the function that calls `run` at `caller`.
    pub fn at(caller: &Location) -> Template {
        // The path is relative to the workspace, and tests run in one of its packages.
        let folder = env::current_dir().unwrap_or_default();
        let source =
            folder.ancestors().find_map(|f| fs::read_to_string(f.join(caller.file())).ok());
        let (line, column) = (caller.line() as usize - 1, caller.column() as usize - 1);
        source.and_then(|source| Template::cut(&source, line, column)).unwrap_or_else(|| Template {
            head: format!("// Add this to the check at {caller}:\n"),
            tail: String::new(),
        })
    }

    fn cut(source: &str, line: usize, column: usize) -> Option<Template> {
        let lines: Vec<&str> = source.lines().collect();
        let (left, right) = lines.get(line)?.split_at(lines[line].char_indices().nth(column)?.0);
        let left = left.strip_suffix('.').filter(|_| right.contains("run()"))?;

        let first = lines[..line].iter().rposition(|text| text.trim_start().starts_with("fn "))?;
        let (margin, signature) = lines[first].split_once("fn ")?;
        let (name, rest) = signature.split_once("()")?;
        let last =
            first + lines[first..].iter().position(|l| l.strip_prefix(margin) == Some("}"))?;
        let unindent = |text: &str| text.strip_prefix(margin).unwrap_or(text).to_owned();
        let block = |lines: &[&str]| lines.iter().map(|l| unindent(l) + "\n").collect::<String>();

        let (above, below) = (block(&lines[first + 1..line]), block(lines.get(line + 1..=last)?));
        let left = unindent(left);
        let gap = if left.trim().is_empty() { format!("\n{left}") } else { String::new() };
        Some(Template {
            head: format!("#[test]\nfn {name}_scenario(){rest}\n{above}{left}"),
            tail: format!("{gap}.{right}\n{below}"),
        })
    }

    pub fn fill<'t>(&self, scenario: &Scenario, text: &dyn Fn(Call) -> &'t str) -> String {
        let slice = |calls: &Vec<Call>| {
            format!("&{:?}", calls.iter().map(|&call| text(call)).collect::<Vec<_>>())
        };
        let threads = scenario.threads.iter().map(slice).collect::<Vec<_>>().join(", ");
        let (before, after) = (slice(&scenario.before), slice(&scenario.after));
        format!("{}.scenario({before}, &[{threads}], {after}){}", self.head, self.tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "\
mod tests {
    #[test]
    fn stack() {
        operations()
            .run();
    }
}";

    #[test]
    fn the_test_is_copied_with_the_scenario_added() {
        let call = vec![Call { operation: 0, argument: 0 }];
        let scenario = Scenario { threads: vec![call.clone(), call], ..Scenario::default() };
        let pasted = Template::cut(SOURCE, 4, 13).unwrap().fill(&scenario, &|_| r#"put("a")"#);
        let expected = r#"#[test]
fn stack_scenario() {
    operations()
        .scenario(&[], &[&["put(\"a\")"], &["put(\"a\")"]], &[])
        .run();
}
"#;
        assert_eq!(pasted, expected);
    }

    #[test]
    fn a_source_that_has_changed_is_not_copied() {
        for (line, column) in [(3, 8), (4, 80), (40, 0), (0, 0)] {
            assert_eq!(Template::cut(SOURCE, line, column), None);
        }
    }
}
