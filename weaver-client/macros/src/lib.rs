//! The attributes and macros of `weaver-client`. Use them through that crate.

mod options;
mod test;

use proc_macro::TokenStream;

/// Makes a test whose whole body is searched, with whatever threads it starts.
///
/// It takes the methods of `weaver::Options` as arguments, as in
/// `#[weaver::test(seconds = 5, strategy = "pct")]`. The function may return a `Result`, and may
/// carry `#[ignore]` or `#[should_panic]`; the latter passes if some interleaving fails.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    or_compile_error(test::expand(arguments.into(), item.into()))
}

fn or_compile_error(expanded: Result<proc_macro2::TokenStream, venial::Error>) -> TokenStream {
    expanded.unwrap_or_else(|error| error.to_compile_error()).into()
}
