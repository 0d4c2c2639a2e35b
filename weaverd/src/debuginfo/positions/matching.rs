//! Decides whether a name that a user wrote stands for a function in the program.

use super::name::{CLOSURE, Name, Segment, is_shim};

/// What the debug info calls a function.
#[derive(Clone, Debug)]
pub(super) struct Signature {
    pub name: Name,
    /// The generic arguments of this copy. Legacy symbols show only the parameters.
    pub arguments: Vec<Name>,
    /// Whether it may be a trait's own method, which legacy symbols name without its `Self`.
    pub maybe_provided: bool,
    /// Whether it only forwards to the function whose name it has.
    pub is_shim: bool,
    /// Whether it is the state machine of an `async fn` or an `async` block.
    pub is_async: bool,
}

/// How a name reaches a function. Where several functions fit, the best fit wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// As a free function or an inherent method.
    Direct,
    /// As a method that the named type has from a trait.
    Implemented,
    /// As one of the implementations of the named trait method.
    AnyImplementation,
}

impl Signature {
    /// Reads a demangled symbol and, if there is one, the `DW_AT_name` that goes with it.
    pub fn new(demangled: &str, short_name: Option<&str>, in_type: bool) -> Option<Signature> {
        let mut name = Name::parse(demangled)?;
        let short = short_name.and_then(Name::parse).and_then(|mut short| short.path.pop());
        let last = name.path.last_mut()?;
        let arguments = match short {
            Some(short) => {
                last.index = last.index.or(short.index);
                short.arguments
            }
            None => last.arguments.clone(),
        };
        let owner = name.path.iter().rev().skip_while(|step| step.ident == CLOSURE).nth(1);
        let maybe_provided = !in_type && name.via.is_none() && owner.is_some_and(Segment::is_type);
        let is_async = short_name.is_some_and(|name| name.starts_with("{async_"));
        Some(Signature { name, arguments, maybe_provided, is_shim: is_shim(demangled), is_async })
    }

    /// The signature of what this closure is written in.
    pub fn parent(&self) -> Signature {
        Signature { name: self.name.parent(), ..self.clone() }
    }

    /// How `wanted` stands for this function, if it does.
    pub fn fit(&self, wanted: &Name) -> Option<Fit> {
        let same =
            |wanted: &[Segment], found: &[Segment]| same_path(wanted, found, &self.arguments);
        let provided = self.provided_path();
        let own_path = provided.as_deref().unwrap_or(&self.name.path);
        let trait_path = self.name.via.as_ref().or(provided.as_ref().map(|_| &self.name.path));
        match (&wanted.via, trait_path) {
            (Some(via), Some(trait_path)) if same(via, trait_path) => match wanted.is_dyn {
                true => Some(Fit::AnyImplementation),
                false => same(&wanted.path, own_path).then_some(Fit::Implemented),
            },
            (Some(_), _) => None,
            (None, None) => same(&wanted.path, own_path).then_some(Fit::Direct),
            (None, Some(_)) if same(&wanted.path, own_path) => Some(Fit::Implemented),
            (None, Some(trait_path)) => {
                same(&wanted.path, trait_path).then_some(Fit::AnyImplementation)
            }
        }
    }

    /// As [`Self::fit`] for a callee, where `Vec::contains` is how one thinks of `<[T]>::contains`.
    pub fn is_callee(&self, wanted: &Name) -> bool {
        let through_deref = || match (&wanted.path[..], &self.name.path[..]) {
            ([.., owner, method], [target, found]) if method.ident == found.ident => {
                matches!((&*owner.ident, &*target.ident), ("Vec", "[]") | ("String", "str"))
            }
            _ => false,
        };
        // Whether a closure is called directly or through that method depends on how it was passed.
        let is_callback =
            || (self.name.is_closure() && !self.is_async) || self.name.is_call_operator();
        self.fit(wanted).is_some()
            || through_deref()
            || (wanted.is_call_operator() && is_callback())
    }

    /// Whether this function belongs to a type, to a trait's implementations or to a module.
    pub fn belongs_to(&self, owner: &Name) -> bool {
        let starts_with_owner = |path: &[Segment]| {
            (1..path.len()).any(|length| same_path(&owner.path, &path[..length], &self.arguments))
        };
        starts_with_owner(&self.name.path)
            || self.pointee().is_some_and(|it| same_path(&owner.path, &it.path, &self.arguments))
            || self.name.via.as_deref().is_some_and(starts_with_owner)
            || self.provided_path().as_deref().is_some_and(starts_with_owner)
    }

    /// The `T` of a trait method that is implemented for `&T`, `Arc<T>` or the like.
    fn pointee(&self) -> Option<&Name> {
        let is_pointer = |it: &&Segment| matches!(&*it.ident, "&" | "Arc" | "Rc" | "Box");
        self.name.via.as_ref()?;
        self.name.path.iter().find(is_pointer)?.arguments.first()
    }

    /// The path of a trait's own method through its `Self`, which is its first generic argument.
    fn provided_path(&self) -> Option<Vec<Segment>> {
        let implementor = self.arguments.first().filter(|_| self.maybe_provided)?;
        let method = self.name.path.iter().rposition(Segment::is_type)? + 1;
        Some([&implementor.path[..], &self.name.path[method..]].concat())
    }
}

/// Whether `wanted` is the end of `found`. It may leave out modules, as a re-export does.
pub(super) fn same_path(wanted: &[Segment], found: &[Segment], actual: &[Name]) -> bool {
    let (Some((last, wanted)), Some((found_last, mut found))) =
        (wanted.split_last(), found.split_last())
    else {
        return wanted.is_empty();
    };
    if !same_segment(last, found_last, actual) {
        return false;
    }
    let Some(owner) = wanted.last() else { return true };
    loop {
        if same_path(wanted, found, actual) {
            return true;
        }
        match found.split_last() {
            Some((module, rest)) if !module.is_type() && !owner.is_type() => found = rest,
            _ => return false,
        }
        if last.ident == CLOSURE {
            return false;
        }
    }
}

fn same_segment(wanted: &Segment, found: &Segment, actual: &[Name]) -> bool {
    let is_standard = |ident: &str| matches!(ident, "std" | "core" | "alloc");
    let same_ident =
        wanted.ident == found.ident || (is_standard(&wanted.ident) && is_standard(&found.ident));
    let same_index = wanted.index.zip(found.index).is_none_or(|(a, b)| a == b);
    let same_arguments = match &found.arguments[..] {
        [] => wanted.arguments.iter().all(|wanted| is_among(wanted, actual)),
        // `type_name` leaves out default arguments, so the shorter list decides.
        found => wanted.arguments.iter().zip(found).all(|(a, b)| same_type(a, b, actual)),
    };
    same_ident && same_index && same_arguments
}

fn same_type(wanted: &Name, found: &Name, actual: &[Name]) -> bool {
    match (&wanted.path[..], &found.path[..]) {
        ([only], _) if only.ident == "_" => true,
        // Each spelling names a closure's type in its own way.
        _ if wanted.is_closure() && found.is_closure() => true,
        // A real type has a crate in its path, so this is a parameter. A const one is written `_`.
        (_, [only]) if only.is_type() || only.ident == "_" => {
            wanted == found || is_among(wanted, actual)
        }
        (wanted, found) => same_path(wanted, found, actual),
    }
}

fn is_among(wanted: &Name, actual: &[Name]) -> bool {
    actual.is_empty() || actual.iter().any(|argument| same_type(wanted, argument, &[]))
}

#[cfg(test)]
mod tests {
    use super::Fit::*;
    use super::*;

    #[track_caller]
    fn fit(wanted: &str, symbol: &str, short_name: &str) -> Option<Fit> {
        let in_type = !symbol.starts_with("app::Store");
        let signature = Signature::new(symbol, Some(short_name), in_type).unwrap();
        signature.fit(&Name::parse(wanted).unwrap())
    }

    #[test]
    fn a_name_may_leave_out_modules_but_not_types() {
        let lock = "std::sync::poison::mutex::Mutex<T>::lock";
        assert_eq!(fit("lock", lock, "lock<u8>"), Some(Direct));
        assert_eq!(fit("std::sync::Mutex::lock", lock, "lock<u8>"), Some(Direct));
        assert_eq!(fit("std::sync::lock", lock, "lock<u8>"), None);
        assert_eq!(fit("List::helper", "app::List::put::helper", "helper"), None);
        assert_eq!(fit("app::{{closure}}", "app::f::{{closure}}", "{closure#0}"), None);
    }

    #[test]
    fn generic_arguments_choose_a_copy_under_either_mangling() {
        for symbol in ["app::List<T>::put", "<app::List<alloc::vec::Vec<u8>>>::put"] {
            let short = "put<alloc::vec::Vec<u8, alloc::alloc::Global>>";
            assert_eq!(fit("List::put", symbol, short), Some(Direct));
            assert_eq!(fit("List<Vec<u8>>::put", symbol, short), Some(Direct));
            assert_eq!(fit("List<u8>::put", symbol, short), None);
        }
        assert_eq!(fit("app::f<u8>", "app::f", "f<u16>"), None);
        for (symbol, short) in [
            ("app::Ring<T,_>::put", "put<&str, 4>"),
            ("app::Ring<&str,4_usize>::put", "put"),
            ("<app::Ring<&str, 4>>::put", "put<&str, 4>"),
        ] {
            assert_eq!(fit("Ring<&'static str, 4>::put", symbol, short), Some(Direct), "{symbol}");
            assert_eq!(fit("Ring<&str, 8>::put", symbol, short), None, "{symbol}");
        }
    }

    #[test]
    fn a_trait_method_is_reached_through_its_type_or_its_trait() {
        for (symbol, short) in
            [("<app::Account as app::Store>::get", "get"), ("app::Store::get", "get<app::Account>")]
        {
            assert_eq!(fit("Account::get", symbol, short), Some(Implemented));
            assert_eq!(fit("<Account as Store>::get", symbol, short), Some(Implemented));
            assert_eq!(fit("Store::get", symbol, short), Some(AnyImplementation));
            assert_eq!(fit("<dyn Store as Store>::get", symbol, short), Some(AnyImplementation));
            assert_eq!(fit("<Ledger as Store>::get", symbol, short), None);
        }
        let from = "<app::Id as core::convert::From<u8>>::from";
        assert_eq!(fit("<Id as From<u8>>::from", from, "from"), Some(Implemented));
        assert_eq!(fit("<Id as From<u16>>::from", from, "from"), None);
    }
}
