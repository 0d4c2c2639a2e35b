//! Tells plain accesses from atomic ones, which on x86 are the same instructions.

use std::path::PathBuf;
use std::rc::Rc;

use gimli::AttributeValue;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CompileUnit, DebugFile, Die, Location};
use crate::address::FileAddress;
use crate::semantics::atomics::may_be_atomic;

/// How many of a unit's variables are looked at to tell whether it is optimised.
const SAMPLED_VARIABLES: usize = 200;
/// Real types nest less deeply; damaged ones may loop.
const DEEPEST_TYPE: usize = 16;
/// The words of C and C++ that hide no atomic access. `static` can: it guards its variable.
const HARMLESS_WORDS: &[&str] = &[
    "NULL",
    "assert",
    "auto",
    "bool",
    "break",
    "case",
    "char",
    "const",
    "continue",
    "default",
    "delete",
    "do",
    "double",
    "else",
    "enum",
    "false",
    "float",
    "for",
    "goto",
    "if",
    "int",
    "long",
    "new",
    "nullptr",
    "return",
    "short",
    "signed",
    "sizeof",
    "static_cast",
    "struct",
    "switch",
    "this",
    "true",
    "union",
    "unsigned",
    "void",
    "while",
];

/// What has been learned of one compilation unit.
#[derive(Default)]
struct Survey {
    is_unoptimised: bool,
    /// In C and C++: each declared name, and whether something of that name is atomic or volatile.
    names: Option<FxHashMap<&'static str, bool>>,
}

/// Answers questions about accesses, and remembers what it has read for them.
#[derive(Default)]
pub struct Accesses {
    surveys: FxHashMap<*const CompileUnit, Rc<Survey>>,
    sources: FxHashMap<PathBuf, Option<Rc<str>>>,
}

impl Accesses {
    /// Whether the source certainly has a plain access where this instruction is.
    pub fn is_plain(
        &mut self,
        file: &'static DebugFile,
        address: FileAddress,
        writes: bool,
    ) -> bool {
        let Some(survey) = file.function_at(address).map(|function| self.survey(function.owner()))
        else {
            return false;
        };
        // An optimiser may load what the source does not, or fold an atomic load into other code.
        if !writes && !survey.is_unoptimised {
            return false;
        }
        let frames = file.frames(address);
        let Some(location) = frames[0].location.as_ref().filter(|location| location.line > 0)
        else {
            return false;
        };
        match &survey.names {
            Some(names) => self.source(file, location).is_some_and(|text| {
                text.lines()
                    .nth(location.line as usize - 1)
                    .is_some_and(|line| is_plain_line(line, names, &text))
            }),
            None => !frames.iter().any(|frame| {
                let source = || self.source(file, frame.location.as_ref()?);
                may_be_atomic(frame.function.as_deref().unwrap_or_default(), source)
            }),
        }
    }

    /// The text of a source file, unless it has changed since the program was built.
    fn source(&mut self, program: &DebugFile, location: &Location) -> Option<Rc<str>> {
        let read = || {
            let [built, changed] =
                [program.path(), &location.file].map(|path| path.metadata()?.modified());
            (changed.ok()? <= built.ok()?).then(|| std::fs::read(&location.file).ok())?
        };
        let text = || read().map(|bytes| String::from_utf8_lossy(&bytes).into());
        self.sources.entry(location.file.clone()).or_insert_with(text).clone()
    }

    fn survey(&mut self, unit: &'static CompileUnit) -> Rc<Survey> {
        let survey = || {
            let root = unit.root()?;
            let is_rust = root.attr(gimli::DW_AT_language)
                == Some(AttributeValue::Language(gimli::DW_LANG_Rust));
            let names = (!is_rust).then(|| declared_names(unit));
            Some(Survey { is_unoptimised: is_unoptimised(unit), names })
        };
        self.surveys.entry(unit).or_insert_with(|| Rc::new(survey().unwrap_or_default())).clone()
    }
}

fn entries(unit: &'static CompileUnit) -> impl Iterator<Item = Die> {
    let mut cursor = unit.entries().map(|entries| entries.unit.entries());
    std::iter::from_fn(move || Die::at(unit, cursor.as_mut()?.next_dfs().ok()??.offset()))
}

/// Unoptimised code keeps nearly every variable in its frame for the whole of a call.
pub(super) fn is_unoptimised(unit: &'static CompileUnit) -> bool {
    let producer =
        unit.root().and_then(|root| root.string(gimli::DW_AT_producer)).unwrap_or_default();
    if producer.starts_with("GNU") && producer.contains(" -m") {
        return producer
            .rsplit(' ')
            .find(|word| word.starts_with("-O"))
            .is_none_or(|level| level == "-O0");
    }
    let (mut located, mut in_frame) = (0, 0);
    for die in entries(unit) {
        // Only an optimising LLVM describes its calls.
        if [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites]
            .iter()
            .any(|name| die.attr(*name).is_some())
        {
            return false;
        }
        let operation = match die.attr(gimli::DW_AT_location) {
            None => continue,
            Some(AttributeValue::Exprloc(expression)) => {
                expression.0.first().copied().map(gimli::DwOp)
            }
            Some(_) => None,
        };
        if !matches!(operation, Some(gimli::DW_OP_addr | gimli::DW_OP_addrx | gimli::DW_OP_const8u))
        {
            located += 1;
            in_frame += usize::from(operation == Some(gimli::DW_OP_fbreg));
        }
        if located == SAMPLED_VARIABLES {
            break;
        }
    }
    10 * in_frame > 7 * located
}

fn declared_names(unit: &'static CompileUnit) -> FxHashMap<&'static str, bool> {
    let mut names = FxHashMap::default();
    let special = FxHashSet::from_iter([gimli::DW_TAG_atomic_type, gimli::DW_TAG_volatile_type]);
    for die in entries(unit) {
        let Some(name) = die.name() else { continue };
        let mut types = std::iter::successors(die.type_of(), Die::type_of).take(DEEPEST_TYPE);
        // A template is named with its arguments.
        *names.entry(name.split('<').next().unwrap_or(name)).or_default() |=
            types.any(|layer| special.contains(&layer.tag()));
    }
    names
}

/// Whether each word on a line of C or C++ is harmless, a declared name that is neither atomic nor
/// volatile, or a macro that `file` defines with such words alone.
fn is_plain_line(line: &str, names: &FxHashMap<&str, bool>, file: &str) -> bool {
    let is_plain = |word: &str| {
        let is_builtin =
            ["__atomic", "__sync", "__c11"].iter().any(|start| word.starts_with(start));
        HARMLESS_WORDS.contains(&word)
            || word.starts_with("memory_order")
            || !is_builtin && names.get(word) == Some(&false)
    };
    let is_plain_macro = |name: &str| {
        let mut definitions =
            file.lines().filter(|line| words(line).take(2).eq(["define", name])).peekable();
        definitions.peek().is_some()
            && definitions
                .all(|line| !line.trim_end().ends_with('\\') && words(line).skip(2).all(is_plain))
    };
    words(line).all(|word| is_plain(word) || is_plain_macro(word))
}

/// The identifiers on a line, outside its strings and before any comment that runs to its end.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut in_comment = false;
    let code = line.split('"').step_by(2).map_while(move |part| {
        let code = (!in_comment).then(|| part.split("//").next())?;
        in_comment = part.contains("//");
        code
    });
    // A word that follows a quote or a backslash is part of a character.
    let is_part = |c: char| c.is_alphanumeric() || matches!(c, '_' | '\'' | '\\');
    let words = code.flat_map(move |code| code.split(move |c| !is_part(c)));
    words.filter(|word| word.starts_with(|c: char| c.is_alphabetic() || c == '_'))
}
