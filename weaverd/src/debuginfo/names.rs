//! Reads demangled names: whose code it is, and what to call it briefly.

use std::path::Path;

use super::Frame;

/// Whether a top-level namespace belongs to a standard library or to Weaver's client.
pub(super) fn is_runtime_crate(name: &str) -> bool {
    matches!(name, "std" | "core" | "alloc" | "test" | "__rustc" | "__gnu_cxx" | "weaver")
}

/// Whether a demangled path starts in such a namespace.
pub(super) fn is_runtime_path(name: &str) -> bool {
    matches!(&path_segments(name)[..], [first, _, ..] if is_runtime_crate(first))
}

/// `name` without generic arguments, traits, or more than its last two path segments:
/// `<a::List<T> as b::Set>::insert::{{closure}}` becomes `List::insert`.
pub fn short_name(name: &str) -> String {
    let segments = path_segments(name);
    let named: Vec<&str> =
        segments.iter().map(String::as_str).filter(|segment| !segment.starts_with('{')).collect();
    let is_type = |segment: &str| segment.starts_with(char::is_uppercase);
    match named[..] {
        [.., owner, function] if is_type(owner) => format!("{owner}::{function}"),
        [.., function] => function.to_owned(),
        [] => name.to_owned(),
    }
}

/// The segments of a path, with `<T as Trait>` and `<impl T>` read as `T` and arguments dropped.
fn path_segments(name: &str) -> Vec<String> {
    let mut plain = String::new();
    // For each open bracket, whether its text is kept.
    let mut brackets: Vec<bool> = Vec::new();
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let keeping = brackets.last().copied().unwrap_or(true);
        let mut length = next.len_utf8();
        match next {
            '-' if rest.starts_with("->") => length = 2,
            '<' => {
                let is_impl = rest.starts_with("<impl ");
                brackets.push(keeping && (is_impl || plain.is_empty()));
            }
            '(' => brackets.push(false),
            '>' | ')' => drop(brackets.pop()),
            ' ' if keeping && rest.starts_with(" as ") => {
                brackets.pop();
                brackets.push(false);
            }
            // What came before was `impl`, `Trait for`, `&mut` or a C++ return type.
            ' ' if keeping && !rest.starts_with(" const") => plain.clear(),
            '&' | '*' => {}
            _ if keeping => plain.push(next),
            _ => {}
        }
        rest = &rest[length..];
    }
    let segments = plain.trim_end_matches(" const").split("::");
    segments.filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

impl Frame {
    /// Whether this is the code of a crate that cargo fetched, rather than the user's own.
    pub fn is_dependency(&self) -> bool {
        let file = self.location.as_ref().map(|location| location.file.to_string_lossy());
        file.is_some_and(|file| {
            ["/registry/src/", "/git/checkouts/"].iter().any(|it| file.contains(it))
        })
    }

    /// Whether this is code that users do not want to be shown: std, libc, or Weaver's own.
    pub fn is_runtime(&self) -> bool {
        let name = self.function.as_deref().unwrap_or_default();
        match &self.location {
            _ if self.system => true,
            // Go by the file: `impl Trait for Vec<T>` is named after `alloc` wherever it is.
            Some(location) => {
                is_runtime_source(&location.file)
                    || name.trim_start_matches('<').starts_with("weaver::")
            }
            None => is_runtime_path(name) || matches!(name, "_start" | "rust_panic" | "__rust_try"),
        }
    }
}

pub(super) fn is_runtime_source(file: &Path) -> bool {
    let file = file.to_string_lossy();
    ["/rustc/", "/rust/deps/", "/usr/include/", "library/"].iter().any(|at| file.starts_with(at))
        || ["/rustlib/src/rust/", "/include/c++/"].iter().any(|part| file.contains(part))
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn shortens_every_style_of_name() {
        for (long, short) in [
            ("app::List<T>::insert", "List::insert"),
            ("<app::List<i32>>::insert", "List::insert"),
            ("<app::List<T> as core::ops::Drop>::drop", "List::drop"),
            ("app::other::<impl app::Account>::close", "Account::close"),
            ("app::m::<impl app::Store for app::Account>::get", "Account::get"),
            ("app::main::{{closure}}", "main"),
            ("app::run::<fn(&i32) -> u8>::{closure#0}", "run"),
            ("<&std::fs::File as std::io::Write>::write", "File::write"),
            ("int bank::Account<int>::balance(char const*) const", "Account::balance"),
            ("pthread_mutex_lock", "pthread_mutex_lock"),
        ] {
            assert_eq!(short_name(long), short);
        }
    }
}
