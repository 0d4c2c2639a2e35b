//! Reads the attributes that give the methods of an annotated test their roles.

use proc_macro2::{Ident, Literal, Span, TokenTree};
use venial::{Attribute, Error, FnParam, Function};

/// What a method is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    BeforeAll,
    Before,
    Options,
    Main,
    Secondary,
    Verification,
    After,
    AfterAll,
    Test,
}

const KINDS: [(Kind, &str); 9] = [
    (Kind::BeforeAll, "before_all"),
    (Kind::Before, "before"),
    (Kind::Options, "options"),
    (Kind::Main, "main"),
    (Kind::Secondary, "secondary"),
    (Kind::Verification, "verification"),
    (Kind::After, "after"),
    (Kind::AfterAll, "after_all"),
    (Kind::Test, "test"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    pub fn is_grouped(self) -> bool {
        matches!(self, Kind::Options | Kind::Main | Kind::Secondary | Kind::Verification)
    }

    fn takes_self(self) -> bool {
        !matches!(self, Kind::BeforeAll | Kind::Before | Kind::Options | Kind::AfterAll)
    }
}

/// A method that has a role.
pub(super) struct Method {
    pub kind: Kind,
    pub name: Ident,
    /// Where its role is given.
    pub span: Span,
    pub group: Option<Ident>,
    /// From `#[should_panic]`.
    pub expected: Option<Literal>,
    /// What belongs on the test: `#[ignore]`.
    pub attributes: Vec<Attribute>,
}

fn name_of(attribute: &Attribute) -> String {
    attribute.get_single_path_segment().map(Ident::to_string).unwrap_or_default()
}

/// Whether a member of the block has an attribute that [`take`] reads.
pub(super) fn is_marked(member: &[TokenTree]) -> bool {
    let is_read = |name: &str| {
        KINDS.iter().any(|kind| kind.1 == name) || matches!(name, "should_panic" | "ignore")
    };
    member.windows(2).any(|pair| match pair {
        [TokenTree::Punct(sign), TokenTree::Group(attribute)] if sign.as_char() == '#' => {
            attribute.stream().into_iter().next().is_some_and(|name| is_read(&name.to_string()))
        }
        _ => false,
    })
}

/// Takes a function's role, if it has one, out of its attributes.
pub(super) fn take(function: &mut Function) -> Result<Option<Method>, Error> {
    let kind_of =
        |it: &Attribute| KINDS.iter().find(|(_, name)| *name == name_of(it)).map(|it| it.0);
    let mut extract = |is_wanted: &dyn Fn(&Attribute) -> bool| -> Vec<Attribute> {
        function.attributes.extract_if(.., |attribute| is_wanted(attribute)).collect()
    };
    let roles = extract(&|it| kind_of(it).is_some());
    let panics = extract(&|it| name_of(it) == "should_panic");
    let attributes = extract(&|it| name_of(it) == "ignore");
    let (role, kind) = match (&roles[..], roles.first().and_then(kind_of)) {
        ([role], Some(kind)) => (role, kind),
        ([_, second, ..], _) => return Err(Error::new_at_tokens(second, "a method has one role")),
        _ => {
            let Some(stray) = panics.iter().chain(&attributes).next() else { return Ok(None) };
            return Err(Error::new_at_tokens(stray, "this method has no role, so it is no test"));
        }
    };
    check_signature(function, kind)?;
    let makes_test = matches!(kind, Kind::Main | Kind::Secondary | Kind::Verification | Kind::Test);
    if let Some(misplaced) = panics.iter().chain(&attributes).find(|_| !makes_test) {
        let message = "this goes on a `#[main]`, `#[secondary]`, `#[verification]` or `#[test]`";
        return Err(Error::new_at_tokens(misplaced, message));
    }
    Ok(Some(Method {
        kind,
        name: function.name.clone(),
        span: role.path[0].span(),
        group: group(role, kind)?,
        expected: panics.first().map(expected).transpose()?,
        attributes,
    }))
}

fn group(role: &Attribute, kind: Kind) -> Result<Option<Ident>, Error> {
    let name = kind.name();
    let message = match role.get_value_tokens() {
        [] => return Ok(None),
        [TokenTree::Ident(group)] if kind.is_grouped() => return Ok(Some(group.clone())),
        _ if kind.is_grouped() => {
            format!("expected the name of a group, as in `#[{name}(adding)]`")
        }
        _ => format!("`#[{name}]` belongs to no group, so it takes no arguments"),
    };
    Err(Error::new_at_span(role.get_value_tokens()[0].span(), message))
}

fn expected(attribute: &Attribute) -> Result<Literal, Error> {
    match attribute.get_value_tokens() {
        [] => Ok(Literal::string("")),
        [TokenTree::Literal(text)] => Ok(text.clone()),
        [TokenTree::Ident(key), _, TokenTree::Literal(text)] if key == "expected" => {
            Ok(text.clone())
        }
        _ => Err(Error::new_at_tokens(attribute, "write `#[should_panic(expected = \"text\")]`")),
    }
}

fn check_signature(function: &Function, kind: Kind) -> Result<(), Error> {
    let role = kind.name();
    let parameters: Vec<&FnParam> = function.params.items().collect();
    let borrows_self = matches!(
        parameters[..],
        [FnParam::Receiver(receiver)] if receiver.tk_ref.is_some() && receiver.tk_mut.is_none()
    );
    let returns = function.return_ty.is_some();
    let problem = match kind {
        _ if function.qualifiers.tk_async.is_some() => "cannot be `async`",
        _ if function.generic_params.is_some() => "cannot be generic",
        _ if kind.takes_self() && !borrows_self => "takes `&self` and nothing else",
        _ if !kind.takes_self() && !parameters.is_empty() => "takes no `self` and no arguments",
        Kind::Before if !returns => "returns `Self`",
        Kind::Options if !returns => "returns `weaver::SweepOptions`",
        _ => return Ok(()),
    };
    Err(Error::new_at_span(function.name.span(), format!("a `#[{role}]` function {problem}")))
}
