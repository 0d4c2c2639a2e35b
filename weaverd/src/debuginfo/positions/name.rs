//! Reads the path of a function or type, as a user, `type_name` or either demangler spells it.

/// Real names nest a dozen levels; deeper ones would only exhaust the stack.
const MAX_DEPTH: usize = 64;

/// The identifier given to closures, async blocks and the bodies of async functions.
pub(super) const CLOSURE: &str = "{closure}";

/// One step of a path. A type that is not a path is one step, named `&`, `[]`, `()` or `fn`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub ident: String,
    pub arguments: Vec<Name>,
    /// Which closure of its parent this is, where the spelling says.
    pub index: Option<u32>,
}

/// A path. `<T as Trait>::f` and `m::<impl Trait for T>::f` both read as `T::f`, via `Trait::f`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Name {
    pub path: Vec<Segment>,
    /// The same item's path through its trait.
    pub via: Option<Vec<Segment>>,
    /// Whether the path starts with a trait object.
    pub is_dyn: bool,
}

impl Name {
    /// Returns `None` if the text is not a path.
    pub fn parse(text: &str) -> Option<Name> {
        parse(text, 0)
    }

    /// The last identifier that appears in a mangled name: a closure's is its function's.
    pub fn stem(&self) -> &str {
        self.path.iter().rfind(|segment| segment.ident != CLOSURE).map_or("", |last| &last.ident)
    }

    /// Whether it names a closure.
    pub fn is_closure(&self) -> bool {
        self.path.last().is_some_and(|last| last.ident == CLOSURE)
    }

    /// Whether it names the method through which a closure is called, such as `Fn::call`.
    pub fn is_call_operator(&self) -> bool {
        let [.., owner, method] = &self.via.as_ref().unwrap_or(&self.path)[..] else {
            return false;
        };
        matches!(&*owner.ident, "Fn" | "FnMut" | "FnOnce") && method.ident.starts_with("call")
    }

    /// The name less its last step.
    pub fn parent(&self) -> Name {
        let mut parent = self.clone();
        parent.path.pop();
        parent.via.as_mut().map(Vec::pop);
        parent
    }

    /// Its identifiers, without generic arguments.
    pub fn bare(&self) -> String {
        let step = |segment: &Segment| match segment.index {
            Some(index) => format!("{{closure#{index}}}"),
            None => segment.ident.clone(),
        };
        self.path.iter().map(step).collect::<Vec<_>>().join("::")
    }

    fn push(&mut self, segment: Segment) {
        if let Some(via) = &mut self.via {
            via.push(segment.clone());
        }
        self.path.push(segment);
    }

    fn single(ident: &str, arguments: Vec<Name>) -> Name {
        Name { path: vec![Segment::new(ident, arguments)], ..Name::default() }
    }
}

impl Segment {
    fn new(ident: &str, arguments: Vec<Name>) -> Segment {
        Segment { ident: ident.into(), arguments, index: None }
    }

    /// Whether it looks like a type or trait, rather than a module or function.
    pub fn is_type(&self) -> bool {
        self.ident.starts_with(char::is_uppercase)
    }
}

fn parse(text: &str, depth: usize) -> Option<Name> {
    let text = text.trim();
    if depth > MAX_DEPTH {
        return None;
    }
    let inner = |text| parse(text, depth + 1);
    if let Some(bounds) = text.strip_prefix("dyn ") {
        return Some(Name { is_dyn: true, ..inner(split(bounds, " + ")?[0])? });
    }
    if let Some(target) = ["&", "*const ", "*mut "].iter().find_map(|it| text.strip_prefix(it)) {
        let past_lifetime = target.strip_prefix('\'').and_then(|it| it.split_once(' '));
        let target = past_lifetime.map_or(target, |(_, rest)| rest);
        return Some(Name::single(
            "&",
            vec![inner(target.strip_prefix("mut ").unwrap_or(target))?],
        ));
    }
    if let Some(element) = enclosed(text, '[', ']') {
        return Some(Name::single("[]", vec![inner(split(element, ";")?[0])?]));
    }
    if let Some(fields) = enclosed(text, '(', ')').filter(|fields| split(fields, ",").is_some()) {
        return Some(Name::single("()", arguments(fields, depth)?));
    }
    if ["fn(", "unsafe ", "extern ", "for<"].iter().any(|start| text.starts_with(start)) {
        return Some(Name::single("fn", Vec::new()));
    }
    let mut name = Name::default();
    for step in split(text.strip_prefix("::").unwrap_or(text), "::")? {
        match enclosed(step.trim(), '<', '>') {
            Some(header) if name.path.is_empty() || header.starts_with("impl ") => {
                name = implementor(header, depth)?;
            }
            Some(turbofish) => {
                let arguments = arguments(turbofish, depth)?;
                for path in [Some(&mut name.path), name.via.as_mut()].into_iter().flatten() {
                    path.last_mut()?.arguments = arguments.clone();
                }
            }
            // A shim stands for the function that it forwards to.
            None if step.starts_with('{') && is_shim(step) => {}
            None => name.push(segment(step.trim(), depth)?),
        }
    }
    (!name.path.is_empty()).then_some(name)
}

/// Whether a demangled name is that of a function which the compiler made to forward a call.
pub(super) fn is_shim(text: &str) -> bool {
    let last = split(text, "::").and_then(|mut steps| steps.pop()).unwrap_or_default();
    last.starts_with("{shim:") || last.ends_with(".shim}}")
}

/// Reads `T`, `T as Trait`, `impl T` or `impl Trait for T`.
fn implementor(header: &str, depth: usize) -> Option<Name> {
    let (implementor, implemented) = match header.strip_prefix("impl ") {
        Some(header) => match split(header, " for ")?[..] {
            [implemented, implementor] => (implementor, Some(implemented)),
            _ => (header, None),
        },
        None => match split(header, " as ")?[..] {
            [implementor, implemented] => (implementor, Some(implemented)),
            _ => (header, None),
        },
    };
    let mut name = parse(implementor, depth + 1)?;
    name.via = match implemented {
        Some(implemented) => Some(parse(implemented, depth + 1)?.path),
        None => None,
    };
    Some(name)
}

fn segment(text: &str, depth: usize) -> Option<Segment> {
    let (ident, arguments) = match text.find('<') {
        Some(open) => (&text[..open], arguments(enclosed(&text[open..], '<', '>')?, depth)?),
        None => (text, Vec::new()),
    };
    if let Some(kind) = enclosed(ident, '{', '}') {
        let (kind, index) = match kind.split_once('#') {
            Some((kind, index)) => (kind, Some(index.parse().ok()?)),
            None => (kind, None),
        };
        if kind.contains("closure") || kind.contains("async") {
            return Some(Segment { ident: CLOSURE.into(), arguments, index });
        }
        return Some(Segment::new(ident, arguments));
    }
    // The legacy demangler leaves `f{{reify.shim}}` in one step.
    let ident = ident.split("{{").next()?;
    let ident = ident.strip_prefix("r#").unwrap_or(ident);
    let is_word = !ident.is_empty() && ident.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_word.then(|| Segment::new(ident, arguments))
}

/// Reads generic arguments. One that is no type, such as a constant, is kept as plain text.
fn arguments(text: &str, depth: usize) -> Option<Vec<Name>> {
    let given = split(text, ",")?.into_iter().map(str::trim);
    let types = given.filter(|text| !text.is_empty() && !text.starts_with('\''));
    let read = |text| parse(text, depth + 1).unwrap_or_else(|| Name::single(text, Vec::new()));
    Some(types.map(without_suffix).map(read).collect())
}

/// Legacy symbols write a number with its type, as in `4_usize`.
fn without_suffix(argument: &str) -> &str {
    let number = argument.split_once('_').map(|(number, _)| number);
    number.filter(|number| number.parse::<i128>().is_ok()).unwrap_or(argument)
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

/// Splits at each `separator` outside brackets. Returns `None` if the brackets do not balance.
fn split<'a>(text: &'a str, separator: &str) -> Option<Vec<&'a str>> {
    let bytes = text.as_bytes();
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'<' | b'(' | b'[' | b'{' => depth += 1,
            b'>' if at > 0 && bytes[at - 1] == b'-' => {}
            b'>' | b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
            _ if depth == 0 && at >= start && bytes[at..].starts_with(separator.as_bytes()) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    (depth == 0).then_some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bare(text: &str) -> String {
        Name::parse(text).unwrap_or_else(|| panic!("{text} is a path")).bare()
    }

    #[test]
    fn every_spelling_of_a_method_reads_alike() {
        for text in [
            "app::List<i32>::put",
            "app::List::<i32>::put",
            "<app::List<i32>>::put",
            "<app::List<fn(&'_ i32) -> u8> as app::Store>::put",
            "app::other::<impl app::List<T>>::put",
            "app::other::<impl app::Store for app::List<(u8, [u8; 4])>>::put::<u8>",
            "app::List::put{{reify.shim}}",
            "<app::List>::put::{shim:reify#0}",
        ] {
            assert_eq!(bare(text), "app::List::put", "{text}");
        }
    }

    #[test]
    fn closures_keep_their_index() {
        assert_eq!(bare("app::f::{{closure}}"), "app::f::{closure}");
        assert_eq!(bare("app::f::{closure#2}"), "app::f::{closure#2}");
    }

    #[test]
    fn what_is_no_path_is_refused() {
        for text in ["", "a::", "a b", "List<i32::put", "List>::put", "put()", "a.b", "<>::f"] {
            assert_eq!(Name::parse(text), None, "{text}");
        }
        assert_eq!(Name::parse(&("&".repeat(100_000) + "a")), None);
    }

    #[test]
    fn random_text_is_read_or_refused_and_a_path_matches_itself() {
        const PIECES: [&str; 22] = [
            "a",
            "List",
            "é",
            "::",
            "::",
            "<",
            ">",
            " as ",
            "impl ",
            " for ",
            "dyn ",
            "&",
            "[",
            "]",
            "(",
            ")",
            ", ",
            "->",
            "{{closure}}",
            "{closure#1}",
            "{",
            " ",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        let mut read = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(1..9)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            if let Some(name) = Name::parse(&text) {
                assert!(super::super::matching::same_path(&name.path, &name.path, &[]), "{text}");
                read += 1;
            }
        }
        assert!(read > 500, "only {read} texts were paths");
    }
}
