//! Expands `#[weaver::test]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use venial::{Attribute, Error, Item};

use crate::options;
use crate::tokens::ungroup;

pub(crate) fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream, Error> {
    let options = options::expand(arguments.clone())?;
    let item = venial::parse_item(ungroup(item))?;
    let Item::Function(mut function) = item else {
        return Err(Error::new_at_tokens(item, "`#[weaver::test]` goes on a function"));
    };
    let is_async = function.qualifiers.tk_async.is_some();
    if is_async && let Some(index) = function.attributes.iter().position(is_qualified_test) {
        // `#[tokio::test]` and its like go first, and leave a function that builds the runtime.
        let runtime = function.attributes.remove(index);
        return Ok(quote!(#runtime #[::weaver::test(#arguments)] #function));
    }
    if !function.params.is_empty() {
        return Err(Error::new_at_tokens(&function.params, "a Weaver test takes no arguments"));
    }
    if let Some(generics) = &function.generic_params {
        return Err(Error::new_at_tokens(generics, "a Weaver test cannot be generic"));
    }
    if let Some(twice) = function.attributes.iter().find(|attribute| is_named(attribute, "test")) {
        return Err(Error::new_at_tokens(twice, "remove this: `#[weaver::test]` makes the test"));
    }

    function.attributes.retain(|attribute| !is_builtin_test(attribute));

    // The body keeps the function's name, which is what its frames show in a report.
    let attributes = test_attributes(&std::mem::take(&mut function.attributes));
    let visibility = function.vis_marker.take();
    let name = &function.name;
    let body =
        if is_async { quote!(|| ::weaver::asynchronous::block_on(#name())) } else { quote!(#name) };
    Ok(quote! {
        #attributes
        #visibility fn #name() {
            #function
            ::weaver::check(#options, #body).assert_passed();
        }
    })
}

/// `#[test]` and the user's own attributes. The test is ignored where Weaver cannot run.
pub(crate) fn test_attributes(own: &[Attribute]) -> TokenStream {
    let mut attributes = quote!(#[::core::prelude::v1::test]);
    attributes.extend(own.iter().map(ToTokens::to_token_stream));
    if !own.iter().any(|attribute| is_named(attribute, "ignore")) {
        attributes.extend(quote! {
            #[cfg_attr(
                not(all(target_os = "linux", target_arch = "x86_64", not(miri))),
                ignore = "Weaver runs on Linux x86_64 only"
            )]
        });
    }
    attributes
}

fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.get_single_path_segment().is_some_and(|segment| segment == name)
}

fn path(attribute: &Attribute) -> String {
    attribute.path.iter().map(ToString::to_string).collect()
}

fn is_qualified_test(attribute: &Attribute) -> bool {
    path(attribute).ends_with("::test")
}

/// Whether it is `#[test]` as another macro writes it.
fn is_builtin_test(attribute: &Attribute) -> bool {
    let path = path(attribute);
    let path = path.trim_start_matches(':');
    is_qualified_test(attribute) && ["core::", "std::"].iter().any(|at| path.starts_with(at))
}
