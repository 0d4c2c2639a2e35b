//! Expands `#[weaver::proxy]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use venial::{Error, FnParam, Function, Item, Trait, TraitMember};

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let parsed = venial::parse_item(item.clone())?;
    let Item::Trait(declared) = parsed else {
        return Err(Error::new_at_tokens(parsed, "`#[weaver::proxy]` goes on a trait"));
    };
    let Trait { name, vis_marker, generic_params, attributes, .. } = &declared;
    let parameters = generic_params.iter().flat_map(|list| list.params.items());
    let parameters = quote!(#(#parameters,)*);
    let predicates = declared.where_clause.iter().flat_map(|clause| clause.items.items());
    let predicates = quote!(#(#predicates,)*);

    let arguments: Vec<TokenTree> = arguments.into_iter().collect();
    match &arguments[..] {
        [] => {
            let generics = generic_params.as_ref().map(|list| list.as_inline_args());
            let path = quote!(#name #generics);
            let members = members(&declared, &path, quote!(self))?;
            let inherited = declared.bound.as_ref().map(|bound| quote!(Self #bound,));
            Ok(quote! {
                #item
                impl<#parameters Proxied: ?Sized + #path> #path for ::weaver::Intercepted<Proxied>
                where #inherited #predicates
                { #members }
            })
        }
        [TokenTree::Ident(key), TokenTree::Punct(sign), path @ ..]
            if key == "of" && sign.as_char() == '=' && !path.is_empty() =>
        {
            let path = quote!(#(#path)*);
            let members = members(&declared, &path, quote!(self.0))?;
            let inherited = declared.bound.as_ref().map(|bound| quote!(Self #bound,));
            Ok(quote! {
                #(#attributes)*
                #vis_marker struct #name<Proxied: ?Sized>(pub ::weaver::Intercepted<Proxied>);
                impl<#parameters Proxied: ?Sized + #path> #path for #name<Proxied>
                where #inherited #predicates
                { #members }
            })
        }
        [first, ..] => Err(Error::new_at_span(first.span(), "expected nothing, or `of = Trait`")),
    }
}

/// The items of an implementation that forwards everything through `intercepted`.
fn members(
    declared: &Trait,
    path: &TokenStream,
    intercepted: TokenStream,
) -> Result<TokenStream, Error> {
    let names = declared.body_items.iter().filter_map(|member| match member {
        TraitMember::AssocFunction(function) => Some(function.name.to_string()),
        _ => None,
    });
    let names = quote!(&[#(#names),*]);
    let member = |member: &TraitMember| match member {
        TraitMember::AssocFunction(function) => method(function, path, &intercepted, &names),
        TraitMember::AssocType(alias) => {
            let name = &alias.name;
            Ok(quote!(type #name = <Proxied as #path>::#name;))
        }
        TraitMember::AssocConstant(constant) => {
            let (name, ty) = (&constant.name, &constant.ty);
            Ok(quote!(const #name: #ty = <Proxied as #path>::#name;))
        }
        call => Err(Error::new_at_tokens(call, "a proxy cannot see what a macro writes")),
    };
    declared.body_items.iter().map(member).collect()
}

fn method(
    function: &Function,
    path: &TokenStream,
    intercepted: &TokenStream,
    names: &TokenStream,
) -> Result<TokenStream, Error> {
    let forward = match function.params.items().next() {
        _ if function.qualifiers.tk_async.is_some() => Err("an `async` method"),
        Some(FnParam::Receiver(receiver)) if receiver.tk_ref.is_some() => {
            Ok(if receiver.tk_mut.is_some() { quote!(forward_mut) } else { quote!(forward) })
        }
        _ => Err("a function without `&self` or `&mut self`"),
    };
    // The target may be a trait object, which has no method that needs a size.
    let needs_size = function
        .where_clause
        .iter()
        .flat_map(|it| it.items.items())
        .any(|it| it.bound.tokens.iter().any(|token| token.to_string() == "Sized"));
    let forward = match forward {
        _ if function.body.is_some() && (needs_size || forward.is_err()) => return Ok(quote!()),
        Ok(forward) => forward,
        Err(kind) => {
            let message = format!("a proxy cannot forward {kind}; give it a default body");
            return Err(Error::new_at_span(function.name.span(), message));
        }
    };

    let mut signature = function.clone();
    (signature.body, signature.tk_semicolon) = (None, None);
    signature.attributes.retain(|it| it.get_single_path_segment().is_some_and(|it| it == "cfg"));
    let mut arguments = Vec::new();
    for (parameter, _) in signature.params.iter_mut() {
        if let FnParam::Typed(typed) = parameter {
            (typed.name, typed.tk_mut) = (format_ident!("argument_{}", arguments.len()), None);
            arguments.push(typed.name.clone());
        }
    }
    let (name, unsafety) = (&function.name, &function.qualifiers.tk_unsafe);
    let text = name.to_string();
    let call = quote!(#unsafety { <Proxied as #path>::#name(target, #(#arguments),*) });
    let body = quote!({ #intercepted.#forward(#names, #text, move |target| #call) });
    signature.body = body.into_iter().find_map(|token| match token {
        TokenTree::Group(group) => Some(group),
        _ => None,
    });
    Ok(quote!(#signature))
}
