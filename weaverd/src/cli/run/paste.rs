//! Writes a scenario as a test to paste: the user's own test, with the scenario added.

use std::fs;
use std::path::Path;

/// The function that calls `run` at `caller`, with the method call `scenario` put before that.
pub(super) fn test(caller: &str, scenario: &str, package: &Path) -> String {
    let copy = || {
        let mut parts = caller.rsplitn(3, ':');
        let mut index = || parts.next()?.parse::<usize>().ok()?.checked_sub(1);
        let (column, line, file) = (index()?, index()?, parts.next()?);
        // The path is relative to the workspace, which the package is somewhere in.
        let package = std::path::absolute(Path::new(".").join(package)).ok()?;
        let source = package.ancestors().find_map(|f| fs::read_to_string(f.join(file)).ok())?;
        splice(&source, line, column, scenario)
    };
    copy().unwrap_or_else(|| format!("// Add this to the check at {caller}:\n{scenario}"))
}

fn splice(source: &str, line: usize, column: usize, scenario: &str) -> Option<String> {
    let lines: Vec<&str> = source.lines().collect();
    let (left, right) = lines.get(line)?.split_at(lines[line].char_indices().nth(column)?.0);
    let left = left.strip_suffix('.').filter(|_| right.contains("run()"))?;

    let first = lines[..line].iter().rposition(|text| text.trim_start().starts_with("fn "))?;
    let (margin, signature) = lines[first].split_once("fn ")?;
    let (name, rest) = signature.split_once("()")?;
    let last = first + lines[first..].iter().position(|l| l.strip_prefix(margin) == Some("}"))?;
    let unindent = |text: &str| text.strip_prefix(margin).unwrap_or(text).to_owned();
    let block = |lines: &[&str]| lines.iter().map(|l| unindent(l) + "\n").collect::<String>();

    let (above, below) = (block(&lines[first + 1..line]), block(lines.get(line + 1..=last)?));
    let left = unindent(left);
    let gap = if left.trim().is_empty() { format!("\n{left}") } else { String::new() };
    Some(format!(
        "#[test]\nfn {name}_scenario(){rest}\n{above}{left}{scenario}{gap}.{right}\n{below}"
    ))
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
        assert_eq!(
            splice(SOURCE, 4, 13, ".scenario(..)").unwrap(),
            "#[test]\nfn stack_scenario() {\n    operations()\n        .scenario(..)\n        .run();\n}\n"
        );
    }

    #[test]
    fn a_source_that_has_changed_is_not_copied() {
        for (line, column) in [(3, 8), (4, 80), (40, 0), (0, 0)] {
            assert_eq!(splice(SOURCE, line, column, ""), None);
        }
    }
}
