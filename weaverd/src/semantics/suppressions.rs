//! Races to excuse, in ThreadSanitizer's format: one `kind:pattern` on a line.

use std::path::Path;
use std::str::FromStr;

/// Kinds that ThreadSanitizer has for other reports. One file may serve both tools.
const OTHER_KINDS: &[&str] = &["mutex", "thread", "signal", "deadlock", "called_from_lib"];

/// The patterns of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suppressions {
    /// `race:` matches any frame of either stack, or the variable.
    anywhere: Vec<String>,
    /// `race_top:` matches only the innermost frame.
    innermost: Vec<String>,
}

impl Suppressions {
    /// Reads a file. The error names the cause and the remedy.
    pub fn load(path: &Path) -> Result<Suppressions, String> {
        let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => "it is not UTF-8. Save it as UTF-8".to_owned(),
            _ => format!("{error}. Check the path"),
        });
        let parsed = text.and_then(|text| text.parse());
        parsed.map_err(|reason| {
            format!("cannot use the suppressions in {}: {reason}", path.display())
        })
    }

    /// Whether a race is excused by the name of a function, file, module or variable in it.
    pub fn excuse(&self, name: &str, is_innermost: bool) -> bool {
        let innermost = self.innermost.iter().filter(|_| is_innermost);
        self.anywhere.iter().chain(innermost).any(|pattern| matches(pattern, name))
    }
}

impl FromStr for Suppressions {
    type Err = String;

    fn from_str(text: &str) -> Result<Suppressions, String> {
        let mut suppressions = Suppressions::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').split('\n')) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (kind, pattern) = line.split_once(':').unwrap_or((line, ""));
            let (kind, pattern) = (kind.trim().to_ascii_lowercase(), pattern.trim().to_owned());
            match kind.as_str() {
                _ if line.contains('\r') => {
                    return Err(
                        "its lines end in a bare carriage return. Save it with LF or CRLF".into()
                    );
                }
                "race" if !pattern.is_empty() => suppressions.anywhere.push(pattern),
                "race_top" if !pattern.is_empty() => suppressions.innermost.push(pattern),
                kind if OTHER_KINDS.contains(&kind) => {}
                _ => {
                    return Err(format!(
                        "line {number}, {line:?}, is no suppression. Write `race:PATTERN` or `race_top:PATTERN`"
                    ));
                }
            }
        }
        Ok(suppressions)
    }
}

/// A pattern matches anywhere in a name, unless `^` or `$` ties it to an end. `*` matches anything.
fn matches(pattern: &str, name: &str) -> bool {
    let start = pattern.strip_prefix('^').map_or_else(|| format!("*{pattern}"), str::to_owned);
    let whole = start.strip_suffix('$').map_or_else(|| format!("{start}*"), str::to_owned);
    wildmatch::WildMatchPattern::<'*', '\0'>::new(&whole).matches(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_thread_sanitizer() {
        assert!(matches("ring", "app::ring::push") && matches("^app*push$", "app::ring::push"));
        assert!(!matches("^ring", "app::ring::push") && !matches("ring$", "app::ring::push"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean: Suppressions = "race:a::b\nrace_top:c\n".parse().unwrap();
        let typed = "\u{feff}# Known\r\n\r\n  Race : a::b \r\nmutex:m\r\nRACE_TOP:c";
        assert_eq!(typed.parse().as_ref(), Ok(&clean));
        assert!(clean.excuse("c", true) && !clean.excuse("c", false));
        for mistake in ["race:", "rce:a", "a::b"] {
            assert!(mistake.parse::<Suppressions>().unwrap_err().contains("line 1"));
        }
    }
}
