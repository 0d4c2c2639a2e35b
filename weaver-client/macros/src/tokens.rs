//! Keeps from venial the valid Rust that it cannot parse. `syn` could, but takes seconds to build.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::quote;

/// Stands for `->` inside angle brackets, where venial would take it for their end.
const ARROW: &str = "__weaver_arrow";

/// Opens the invisible groups that `macro_rules!` puts around a `$body` or a `$vis`.
pub(crate) fn ungroup(tokens: TokenStream) -> TokenStream {
    let open = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => ungroup(group.stream()),
        other => other.into(),
    };
    tokens.into_iter().flat_map(open).collect()
}

/// Changes what is between the braces that end an item.
pub(crate) fn map_body(
    item: TokenStream,
    change: impl FnOnce(TokenStream) -> TokenStream,
) -> TokenStream {
    let mut tokens = Vec::from_iter(ungroup(item));
    if let Some(TokenTree::Group(body)) = tokens.last_mut() {
        *body = refilled(body, change(ungroup(body.stream())));
    }
    tokens.into_iter().collect()
}

/// Splits the body of an `impl` after each `;` and each pair of braces.
pub(crate) fn members(body: TokenStream) -> Vec<Vec<TokenTree>> {
    let ends_member = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        other => sign(other) == Some(';'),
    };
    Vec::from_iter(body).split_inclusive(ends_member).map(<[_]>::to_vec).collect()
}

/// Hides the arrows in lists of generics.
pub(crate) fn hide_arrows(tokens: TokenStream) -> TokenStream {
    let (mut kept, mut depth) = (Vec::<TokenTree>::new(), 0);
    for mut token in tokens {
        match (kept.last().and_then(sign), sign(&token)) {
            (Some('-'), Some('>')) if depth > 0 => {
                kept.pop();
                token = Ident::new(ARROW, token.span()).into();
            }
            (Some('-'), Some('>')) => {}
            (_, Some('<')) => depth += 1,
            (_, Some('>')) => depth -= 1,
            _ => {}
        }
        kept.push(token);
    }
    kept.into_iter().collect()
}

/// A trait whose arrows are hidden, less the defaults of its parameters.
pub(crate) fn without_defaults(item: TokenStream) -> TokenStream {
    let (mut depth, mut in_default, mut is_past_parameters) = (0, false, false);
    let is_kept = |token: &TokenTree| {
        match sign(token) {
            Some('<') => depth += 1,
            Some('>') => depth -= 1,
            Some(':') if depth == 0 => is_past_parameters = true,
            Some(sign @ ('=' | ',')) if depth == 1 => in_default = sign == '=',
            _ => {}
        }
        in_default &= depth > 0 && !is_past_parameters;
        !in_default
    };
    item.into_iter().filter(is_kept).collect()
}

/// Puts back the arrows that [`hide_arrows`] hid.
pub(crate) fn restore_arrows(tokens: TokenStream) -> TokenStream {
    let restore = |token| match token {
        TokenTree::Ident(name) if name == ARROW => quote!(->),
        TokenTree::Group(it) => TokenTree::from(refilled(&it, restore_arrows(it.stream()))).into(),
        other => other.into(),
    };
    tokens.into_iter().flat_map(restore).collect()
}

fn refilled(group: &Group, tokens: TokenStream) -> Group {
    let mut refilled = Group::new(group.delimiter(), tokens);
    refilled.set_span(group.span());
    refilled
}

fn sign(token: &TokenTree) -> Option<char> {
    if let TokenTree::Punct(punct) = token { Some(punct.as_char()) } else { None }
}
