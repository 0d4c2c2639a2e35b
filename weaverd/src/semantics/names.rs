//! Rust's symbol names, in both manglings.

/// The crates of the standard library.
const STD_CRATES: [&str; 4] = ["core", "alloc", "std", "hashbrown"];

/// Whether a symbol is Rust's. The older mangling is that of C++, with a hash at its end.
pub fn is_rust(mangled: &str) -> bool {
    const HASH: usize = "17h0123456789abcdefE".len();
    let has_hash = |name: &str| {
        name.rfind("17h").is_some_and(|at| name.as_bytes().get(at + HASH - 1) == Some(&b'E'))
    };
    mangled.starts_with("_R") || mangled.starts_with("_ZN") && has_hash(mangled)
}

/// The readable name of a Rust symbol, without hashes.
pub fn demangled(mangled: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(mangled))
}

/// `<a::B<T>>::c::<U>` and `a::B<T>::c` both become `a::B::c`.
pub fn without_generics(name: &str) -> String {
    let mut depth = 0;
    let keep = |c: &char| {
        depth += i32::from(*c == '<') - i32::from(*c == '>' && depth > 0);
        depth == 0 && *c != '>'
    };
    let path: String = name.strip_prefix('<').unwrap_or(name).chars().filter(keep).collect();
    path.trim_end_matches("::").replace("::::", "::")
}

/// The type that a function drops, if the compiler or `Arc` made it for that.
pub fn dropped_type(name: &str) -> Option<&str> {
    let glue = ["core::ptr::drop_in_place", "core::ptr::drop_glue"];
    match glue.iter().find_map(|glue| name.strip_prefix(glue)) {
        Some(argument) => argument.trim_start_matches(':').strip_prefix('<')?.strip_suffix('>'),
        None => name.strip_suffix(">::drop_slow")?.strip_prefix('<'),
    }
}

/// Whether the source of a function is in the standard library. It takes no demangling, which
/// would be too slow for every function that is translated.
pub fn is_in_std(mangled: &str) -> bool {
    let is_std = |name: &str| STD_CRATES.contains(&name);
    if let Some(path) = mangled.strip_prefix("_R") {
        return v0_crate(path).is_some_and(is_std);
    }
    let Some(first) = mangled.strip_prefix("_ZN").and_then(identifier) else { return false };
    let Some(implementation) = first.strip_prefix("_$LT$") else { return is_std(first) };
    // `<Type as Trait>` is std's if neither comes from elsewhere. A bare type is generic or primitive.
    implementation.splitn(2, "$u20$as$u20$").all(|part| {
        let part = part.trim_start_matches("$RF$").trim_start_matches("mut$u20$");
        let path = part.split('$').next().unwrap_or_default();
        path.split_once("..").is_none_or(|(root, _)| is_std(root))
    })
}

/// The identifier that `text` starts with, after its length.
fn identifier(text: &str) -> Option<&str> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    text[digits..].get(..text[..digits].parse().ok()?)
}

/// The crate that defines a v0 path. That of a method is the crate of its `impl`.
fn v0_crate(mut path: &str) -> Option<&str> {
    fn skip_disambiguator(text: &str) -> &str {
        text.strip_prefix('s').and_then(|rest| rest.split_once('_')).map_or(text, |(_, rest)| rest)
    }
    loop {
        let (tag, rest) = path.split_at_checked(1)?;
        path = match tag {
            "I" => rest,
            "N" => rest.get(1..)?,
            "M" | "X" => skip_disambiguator(rest),
            "C" => return identifier(skip_disambiguator(rest)),
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_give_one_path() {
        for name in
            ["std::thread::JoinInner<T>::join", "<std::thread::JoinInner<Vec<u8>>>::join::<()>"]
        {
            assert_eq!(without_generics(name), "std::thread::JoinInner::join");
        }
    }

    #[test]
    fn a_method_is_stds_only_if_its_impl_is() {
        let legacy = |item: &str| format!("_ZN{}{item}4drop17h0123456789abcdefE", item.len());
        let of = |kind: &str, with: &str| legacy(&format!("_$LT${kind}$u20$as$u20${with}$GT$"));
        assert!(is_in_std(&of("alloc..vec..Vec$LT$T$GT$", "core..ops..drop..Drop")));
        assert!(is_in_std(&of("T", "core..convert..Into$LT$U$GT$")));
        assert!(!is_in_std(&of("app..Pool", "core..ops..drop..Drop")));
        assert!(!is_in_std(&of("alloc..vec..Vec$LT$T$GT$", "app..Sink")));
        assert!(!is_in_std(&legacy("stdx")));
        assert!(is_in_std("_RNvXsZ_NtCsi4IsKQVxMg0_3std7processuNtB5_11Termination6report"));
        assert!(!is_in_std("_RNvXCskOGwlKjLXpR_1tNtB2_1GNtNtNtCs1_4core3ops4drop4Drop4drop"));
    }
}
