//! Reads search options, written as `name = value` in an attribute.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use venial::Error;

const NAMES: [&str; 9] = [
    "seconds",
    "executions",
    "seed",
    "jobs",
    "strategy",
    "without",
    "faults",
    "stall",
    "suppressions",
];

/// An expression of type `weaver::Options`.
pub(crate) fn expand(arguments: TokenStream) -> Result<TokenStream, Error> {
    let tokens: Vec<TokenTree> = arguments.into_iter().collect();
    let mut options = quote!(::weaver::Options::new());
    let mut given = Vec::new();
    for argument in tokens.split(|token| is_punct(token, ',')) {
        let (name, value) = match argument {
            [] => continue,
            [TokenTree::Ident(name), sign, value @ ..]
                if is_punct(sign, '=') && !value.is_empty() =>
            {
                (name, value)
            }
            [first, ..] => {
                let message = "expected `name = value`, such as `seconds = 5`";
                return Err(Error::new_at_span(first.span(), message));
            }
        };
        if !NAMES.iter().any(|known| name == known) {
            let message = format!("unknown option `{name}`; expected one of {}", NAMES.join(", "));
            return Err(Error::new_at_span(name.span(), message));
        }
        if given.contains(&name) {
            return Err(Error::new_at_span(name.span(), format!("`{name}` is given twice")));
        }
        given.push(name);
        options.extend(quote!(.#name(#(#value)*)));
    }
    Ok(options)
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}
