//! The attributes and macros of `weaver-client`. Use them through that crate.

mod options;
mod proxy;
mod test;
mod threaded;
mod tokens;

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

/// Makes tests of an `impl` block whose methods have roles.
///
/// Each `#[main]` with its `#[secondary]` becomes a `#[test]` that sweeps main's first call into
/// the types named here. `types(A, B)` sweeps everything that main reaches in them, and
/// `functions(A::f, B::g)` just those.
///
/// | Role | Signature | Runs |
/// |---|---|---|
/// | `#[before_all]`, `#[after_all]` | `fn()` | around each test |
/// | `#[before]` | `fn() -> Self` | first; without it `Self` must be `Default` |
/// | `#[options]` | `fn() -> SweepOptions` | to say where main stops |
/// | `#[main]`, `#[secondary]` | `fn(&self)` | on the two threads |
/// | `#[verification]` | `fn(&self)` | when both have returned |
/// | `#[after]` | `fn(&self)` | last, even after a failure |
/// | `#[test]` | `fn(&self)` | as a test of its own, under `weaver::direct` |
///
/// `#[main(name)]` and its like form a group, which is a test of its own.
#[proc_macro_attribute]
pub fn threaded(arguments: TokenStream, item: TokenStream) -> TokenStream {
    or_compile_error(threaded::expand(arguments.into(), item.into()))
}

/// Implements a trait for `weaver::Intercepted`, so that a `BlockingProxy` can wrap it.
///
/// For a trait of another crate, put `#[weaver::proxy(of = other::Trait)]` on a copy of its
/// methods under a new name. That name becomes a struct around an `Intercepted`.
#[proc_macro_attribute]
pub fn proxy(arguments: TokenStream, item: TokenStream) -> TokenStream {
    or_compile_error(proxy::expand(arguments.into(), item.into()).map(tokens::restore_arrows))
}

fn or_compile_error(expanded: Result<proc_macro2::TokenStream, venial::Error>) -> TokenStream {
    expanded.unwrap_or_else(|error| error.to_compile_error()).into()
}
