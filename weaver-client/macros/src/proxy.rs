//! Expands `#[weaver::proxy]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use venial::{Error, FnParam, Function, Item, Trait, TraitMember};

use crate::tokens::{hide_arrows, map_body, without_defaults};

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let simple = without_defaults(hide_arrows(map_body(item.clone(), hide_arrows)));
    let parsed = venial::parse_item(simple)?;
    let Item::Trait(declared) = parsed else {
        return Err(Error::new_at_tokens(parsed, "`#[weaver::proxy]` goes on a trait"));
    };
    let Trait { name, vis_marker, generic_params, attributes, .. } = &declared;
    let parameters = generic_params.iter().flat_map(|list| list.params.items());
    let parameters = quote!(#(#parameters,)*);
    let predicates = declared.where_clause.iter().flat_map(|clause| clause.items.items());
    let (async_trait, attributes): (Vec<_>, Vec<_>) = attributes.iter().partition(|attribute| {
        attribute.path.last().is_some_and(|name| name.to_string() == "async_trait")
    });
    // Its futures hold the target, and are `Send` unless it says `?Send`.
    let is_send = async_trait.iter().any(|it| it.get_value_tokens().is_empty());
    let shared = is_send.then(|| quote!(Proxied: Send + Sync,));
    let predicates = quote!(#shared #(#predicates,)*);
    let must_be_sized = declared.body_items.iter().any(|member| match member {
        TraitMember::AssocFunction(function) => function.body.is_none() && needs_size(function),
        _ => false,
    });
    let size = (!must_be_sized).then(|| quote!(?Sized+));

    let arguments: Vec<TokenTree> = arguments.into_iter().collect();
    match &arguments[..] {
        [] => {
            let generics = generic_params.as_ref().map(|list| list.as_inline_args());
            let path = quote!(#name #generics);
            let members = members(&declared, &path, quote!(self))?;
            let inherited = declared.bound.as_ref().map(|bound| quote!(Self #bound,));
            Ok(quote! {
                #item
                #(#async_trait)*
                impl<#parameters Proxied: #size #path> #path for ::weaver::Intercepted<Proxied>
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
                #(#async_trait)*
                impl<#parameters Proxied: #size #path> #path for #name<Proxied>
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

/// Whether a trait object would lack this method.
fn needs_size(function: &Function) -> bool {
    let mut predicates = function.where_clause.iter().flat_map(|it| it.items.items());
    predicates.any(|it| it.bound.tokens.iter().any(|token| token.to_string() == "Sized"))
}

fn method(
    function: &Function,
    path: &TokenStream,
    intercepted: &TokenStream,
    names: &TokenStream,
) -> Result<TokenStream, Error> {
    let begin = match function.params.items().next() {
        Some(FnParam::Receiver(receiver)) if receiver.tk_ref.is_some() => {
            Some(if receiver.tk_mut.is_some() {
                quote!(weaver_call_mut)
            } else {
                quote!(weaver_call)
            })
        }
        _ => None,
    };
    let begin = match begin {
        _ if function.body.is_some() && (needs_size(function) || begin.is_none()) => {
            return Ok(quote!());
        }
        Some(begin) => begin,
        None => {
            let message = "a proxy cannot forward a function without `&self` or `&mut self`; \
                           give it a default body";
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
    let forward = match function.qualifiers.tk_async {
        Some(_) => quote!(forward_async(move |target| #call).await),
        None => quote!(forward(move |target| #call)),
    };
    let body = quote!({ #intercepted.#begin(#names, #text).#forward });
    signature.body = body.into_iter().find_map(|token| match token {
        TokenTree::Group(group) => Some(group),
        _ => None,
    });
    Ok(quote!(#signature))
}
