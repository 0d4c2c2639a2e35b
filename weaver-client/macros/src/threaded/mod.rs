//! Expands `#[weaver::threaded]`.

mod roles;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use venial::{Error, ImplMember, Item, TypeExpr};

use self::roles::{Kind, Method};
use crate::test::test_attributes;
use crate::tokens::{map_body, members};

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let mut helpers = Vec::new();
    let item = venial::parse_item(map_body(item, |body| {
        let marked: Vec<_>;
        (marked, helpers) = members(body).into_iter().partition(|it| roles::is_marked(it));
        marked.into_iter().flatten().collect()
    }))?;
    let Item::Impl(mut block) = item else {
        return Err(Error::new_at_tokens(item, "`#[weaver::threaded]` goes on an `impl` block"));
    };
    if let Some(implemented) = &block.trait_ty {
        return Err(Error::new_at_tokens(implemented, "the block cannot implement a trait"));
    }
    if let Some(generics) = &block.impl_generic_params {
        return Err(Error::new_at_tokens(generics, "the block cannot be generic"));
    }
    let mut methods = Vec::new();
    for member in &mut block.body_items {
        if let ImplMember::AssocFunction(function) = member {
            methods.extend(roles::take(function)?);
        }
    }
    let discovered = arguments.to_string() == "fixture";
    let options = if discovered { None } else { options(arguments)? };
    let suite = Suite { subject: &block.self_ty, methods, options, discovered };
    let tests = suite.tests()?;
    let block = map_body(quote!(#block), |marked| quote!(#(#(#helpers)*)* #marked));
    Ok(quote!(#block #tests))
}

/// The `SweepOptions` that the attribute's own arguments stand for.
fn options(arguments: TokenStream) -> Result<Option<TokenStream>, Error> {
    let arguments: Vec<TokenTree> = arguments.into_iter().collect();
    let (mode, list) = match &arguments[..] {
        [] => return Ok(None),
        [TokenTree::Ident(mode), TokenTree::Group(list)] => (mode.to_string(), list.stream()),
        types => ("first_call".into(), quote!(#(#types)*)),
    };
    let span = arguments[0].span();
    if list.is_empty() {
        return Err(Error::new_at_span(span, "list at least one"));
    }
    let names = match mode.as_str() {
        "first_call" | "types" => quote!(::weaver::type_names!(#list)),
        "functions" => quote!(::weaver::function_names!(#list)),
        _ => {
            let message = "expected the types under test, `types(..)` or `functions(..)`";
            return Err(Error::new_at_span(span, message));
        }
    };
    let mode = Ident::new(&mode, span);
    Ok(Some(quote!(::weaver::SweepOptions::#mode(#names))))
}

struct Suite<'a> {
    subject: &'a TypeExpr,
    methods: Vec<Method>,
    options: Option<TokenStream>,
    /// The subject is a discovered fixture, which supplies the set-up and the types under test.
    discovered: bool,
}

impl Suite<'_> {
    fn tests(&self) -> Result<TokenStream, Error> {
        let mut tests = TokenStream::new();
        for method in &self.methods {
            self.check(method)?;
            tests.extend(match method.kind {
                Kind::Main => self.sweep(method)?,
                Kind::Test => self.directed(method),
                _ => continue,
            });
        }
        if tests.is_empty() {
            let message =
                "this block has no test: mark a `#[main]` and a `#[secondary]`, or a `#[test]`";
            return Err(Error::new_at_tokens(self.subject, message));
        }
        Ok(tests)
    }

    fn find(&self, kind: Kind, group: Option<&Ident>) -> Option<&Method> {
        self.methods.iter().find(|method| method.kind == kind && method.group.as_ref() == group)
    }

    fn check(&self, method: &Method) -> Result<(), Error> {
        let (role, group) = (method.kind.name(), method.group.as_ref());
        let suffix = group.map(|group| format!("({group})")).unwrap_or_default();
        let is_first = self.find(method.kind, group).is_some_and(|it| it.name == method.name);
        let partner = if method.kind == Kind::Main { Kind::Secondary } else { Kind::Main };
        let message = match method.kind {
            Kind::Test => return Ok(()),
            Kind::Before if self.discovered => "a discovered fixture builds itself".into(),
            _ if !is_first => format!("there is already a `#[{role}{suffix}]`"),
            Kind::Options if group.is_none() => return Ok(()),
            kind if kind.is_grouped() && self.find(partner, group).is_none() => {
                format!("`#[{role}{suffix}]` needs a `#[{}{suffix}]`", partner.name())
            }
            _ => return Ok(()),
        };
        Err(Error::new_at_span(method.span, message))
    }

    /// The test of one group.
    fn sweep(&self, main: &Method) -> Result<TokenStream, Error> {
        let (subject, group) = (self.subject, main.group.as_ref());
        let given = self.find(Kind::Options, group).or(self.find(Kind::Options, None));
        let given = given.map(|method| {
            let name = &method.name;
            quote_spanned!(name.span()=> <#subject>::#name())
        });
        let options = given.or(self.options.clone());
        if options.is_none() && !self.discovered {
            let message = "this has nowhere to stop: name the types under test, as in \
                           `#[weaver::threaded(MyList)]`, or add an `#[options]` function";
            return Err(Error::new_at_span(main.span, message));
        }
        let members = [
            (Kind::Main, quote!(main), quote!(MAIN)),
            (Kind::Secondary, quote!(secondary), quote!(SECONDARY)),
            (Kind::Verification, quote!(after), quote!(After)),
        ];
        let (mut stages, mut attributes, mut expected) = (quote!(), Vec::new(), None);
        for (kind, stage, role) in members {
            let Some(method) = self.find(kind, group) else { continue };
            let call = self.call(method);
            stages.extend(quote!(.#stage(#call)));
            attributes.extend(method.attributes.iter().cloned());
            if let Some(text) = &method.expected
                && expected.replace(quote!((::weaver::Role::#role, #text))).is_some()
            {
                let message = "one method of a group may have `#[should_panic]`";
                return Err(Error::new_at_span(method.span, message));
            }
        }
        let after = self.find(Kind::After, None).map(|after| self.call(after)).into_iter();
        let (before, options) = (self.before(), options.into_iter());
        let start = if self.discovered {
            quote!(::weaver::fixture::sweep::<#subject>())
        } else {
            quote!(::weaver::sweep(#before))
        };
        let run = quote!(#start #stages #(.tear_down(#after))* #(.options(#options))* .try_run());
        Ok(self.test(group, &attributes, run, expected))
    }

    /// The test of one `#[test]` method, which runs under `weaver::direct`.
    fn directed(&self, method: &Method) -> TokenStream {
        let (before, call) = (self.before(), self.call(method));
        let after = self.find(Kind::After, None).map_or(quote!(|_| ()), |after| self.call(after));
        let run = quote!(::weaver::Group::directed(#before, #call, #after));
        let expected = method.expected.as_ref().map(|text| quote!((::weaver::Role::Body, #text)));
        self.test(Some(&method.name), &method.attributes, run, expected)
    }

    fn test(
        &self,
        suffix: Option<&Ident>,
        attributes: &[venial::Attribute],
        run: TokenStream,
        expected: Option<TokenStream>,
    ) -> TokenStream {
        let subject = self.subject;
        let last = subject.as_path().and_then(|path| Some(path.segments.last()?.ident.to_string()));
        let stem = snake_case(&last.unwrap_or_else(|| "threaded".into()));
        let name =
            suffix.map_or(format_ident!("{stem}"), |suffix| format_ident!("{stem}_{suffix}"));
        let attributes = test_attributes(attributes);
        let [before_all, after_all] = [Kind::BeforeAll, Kind::AfterAll].map(|kind| {
            let name = self.find(kind, None).map(|method| &method.name).into_iter();
            quote!(|| { #(::weaver::check_return(<#subject>::#name());)* })
        });
        let expected = expected.map_or(quote!(None), |expected| quote!(Some(#expected)));
        quote! {
            #attributes
            fn #name() {
                ::weaver::Group {
                    before_all: #before_all,
                    run: || #run,
                    after_all: #after_all,
                    expected: ::core::option::Option::#expected,
                }
                .test();
            }
        }
    }

    fn before(&self) -> TokenStream {
        let subject = self.subject;
        match self.find(Kind::Before, None).map(|method| &method.name) {
            Some(name) => quote_spanned!(name.span()=> || -> #subject { <#subject>::#name() }),
            None if self.discovered => quote!(|| ::weaver::fixture::discover::<#subject>()()),
            None => quote!(<#subject as ::core::default::Default>::default),
        }
    }

    fn call(&self, method: &Method) -> TokenStream {
        let (subject, name) = (self.subject.to_token_stream(), &method.name);
        let state =
            if self.discovered { quote!(::weaver::fixture::Fixture<#subject>) } else { subject };
        quote_spanned!(name.span()=> |state: &#state| ::weaver::check_return(state.#name()))
    }
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut in_word = false;
    for letter in name.chars() {
        if letter.is_uppercase() && in_word {
            snake.push('_');
        }
        in_word = !letter.is_uppercase() && letter != '_';
        snake.extend(letter.to_lowercase());
    }
    snake
}
