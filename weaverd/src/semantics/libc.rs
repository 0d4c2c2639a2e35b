//! The functions of the C library that are not simply run an access at a time.
//!
//! The string routines are chosen for the CPU, and read past the ends of their strings. Their own
//! accesses would tie a schedule to one machine and invent conflicts, so each is described here by
//! the bytes that the C standard lets it touch.

use super::roles::{Blind, Entry};

/// How the names of string routines start.
const FAMILIES: [&str; 6] = ["mem", "str", "stp", "wc", "wmem", "rawmem"];

/// An argument of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    First,
    Second,
}

/// How far a string routine goes from a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// As far as the third argument says.
    Count,
    /// One word.
    Word,
    /// Through the terminator.
    String,
    /// As far as the string in the second argument is long.
    Source,
    /// The same, from the end of its own string.
    Appended,
    /// Through the character in the second argument.
    Found,
    /// From the last such character to the end of the count.
    FoundLast,
    /// Through that character or the terminator.
    FoundInString,
    /// Through the first difference between the first two arguments, or their terminator.
    Common,
    /// The same, but for the case of letters.
    CommonCaseless,
    /// Through the first character that is not in the second argument.
    Among,
    /// Through the first that is, or the terminator.
    NotAmong,
    /// Through the first occurrence of the second argument, or the terminator.
    Substring,
}

/// The argument that bounds how many characters a routine looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    None,
    Second,
    Third,
}

/// Memory that a function touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub pointer: Argument,
    pub extent: Extent,
    pub limit: Limit,
    pub writes: bool,
    /// Whether its characters are `wchar_t`.
    pub is_wide: bool,
}

macro_rules! spans {
    ($wide:literal: $($access:ident $pointer:ident $extent:ident $limit:ident),+) => {
        &[$(Entry::Touch(Span {
            pointer: Argument::$pointer,
            extent: Extent::$extent,
            limit: Limit::$limit,
            writes: spans!($access),
            is_wide: $wide,
        })),+]
    };
    (read) => { false };
    (write) => { true };
}

/// Defines the routines, each with its names for bytes and for wide characters.
macro_rules! string_routines {
    ($([$($narrow:ident)*] [$($wide:ident)*] => $($($word:ident)+),+;)*) => {
        const STRING_ROUTINES: &[(&[&str], &[Entry])] = &[$(
            (&[$(stringify!($narrow)),*], spans!(false: $($($word)+),+)),
            (&[$(stringify!($wide)),*], spans!(true: $($($word)+),+)),
        )*];
    };
}

string_routines! {
    [mempcpy] [] => read Second Count Third, write First Count Third;
    [] [wmemset] => write First Count Third;
    [memcmp bcmp memcmpeq] [wmemcmp] => read First Count Third, read Second Count Third;
    [memchr] [wmemchr] => read First Found Third;
    [rawmemchr] [] => read First Found None;
    [memrchr] [] => read First FoundLast Third;
    [strlen strrchr rindex] [wcslen wcsrchr] => read First String None;
    [strnlen] [wcsnlen] => read First String Second;
    [strchr strchrnul index] [wcschr wcschrnul] => read First FoundInString None;
    [strcpy stpcpy] [wcscpy wcpcpy] => read Second String None, write First Source None;
    [strncpy stpncpy] [wcsncpy wcpncpy] => read Second String Third, write First Count Third;
    [strcat] [wcscat] => read First String None, read Second String None, write First Appended None;
    [strncat] [wcsncat] =>
        read First String None, read Second String Third, write First Appended Third;
    [strcmp] [wcscmp] => read First Common None, read Second Common None;
    [strncmp] [wcsncmp] => read First Common Third, read Second Common Third;
    [strcasecmp strcasecmp_l] [] => read First CommonCaseless None, read Second CommonCaseless None;
    [strncasecmp strncasecmp_l] [] =>
        read First CommonCaseless Third, read Second CommonCaseless Third;
    [strspn] [] => read Second String None, read First Among None;
    [strcspn strpbrk] [] => read Second String None, read First NotAmong None;
    [strstr] [] => read Second String None, read First Substring None;
}

/// What a call means of the function that glibc picks for the CPU under this name. `None` if that
/// function is ordinary code.
pub fn string_routine(name: &str) -> Option<&'static [Entry]> {
    let name = name.trim_start_matches('_');
    let name = name.strip_prefix("libc_").or(name.strip_prefix("new_")).unwrap_or(name);
    let listed = STRING_ROUTINES.iter().find(|(names, _)| names.contains(&name));
    let is_string_routine = FAMILIES.iter().any(|start| name.starts_with(start));
    match name {
        "memcpy" | "memmove" => Some(&[Entry::Copy]),
        "memset" => Some(&[Entry::Fill]),
        _ if listed.is_some() => listed.map(|(_, entries)| *entries),
        // These check a length, and then fall into the plain routine.
        _ if name.ends_with("_chk") => Some(&[]),
        _ => is_string_routine.then_some(&[Entry::Unseen(Blind::StringRoutine)]),
    }
}

/// Whether a name is that of a string routine's version for some CPU, such as `__strlen_avx2`.
pub fn is_string_variant(name: &str) -> bool {
    name.strip_prefix("__").is_some_and(|name| FAMILIES.iter().any(|start| name.starts_with(start)))
}

const HANDLE: Entry = Entry::Touch(Span {
    pointer: Argument::First,
    extent: Extent::Word,
    limit: Limit::None,
    writes: true,
    is_wide: false,
});

/// The C library's other functions that have a meaning. The muted ones keep its own books on
/// threads and modules, whose order nothing can observe.
pub(super) const FUNCTIONS: &[(&str, &[Entry])] = &[
    ("pthread_create", &[HANDLE, Entry::Mute]),
    ("pthread_join", &[Entry::Join]),
    ("pthread_cond_wait", &[Entry::Wait(0)]),
    ("pthread_cond_timedwait", &[Entry::Wait(0)]),
    ("pthread_cond_clockwait", &[Entry::Wait(0)]),
    ("pthread_detach", &[Entry::Mute]),
    ("pthread_getattr_np", &[Entry::Mute]),
    ("__cxa_thread_atexit_impl", &[Entry::Mute]),
    // A step for each variable would tie a schedule to one environment.
    ("getenv", &[Entry::Environment { writes: false }, Entry::Mute]),
    ("setenv", &[Entry::Environment { writes: true }]),
    ("unsetenv", &[Entry::Environment { writes: true }]),
    ("putenv", &[Entry::Environment { writes: true }]),
    ("clearenv", &[Entry::Environment { writes: true }]),
];

/// What a call of the C library's function of this name means.
pub fn function(name: &str) -> &'static [Entry] {
    FUNCTIONS.iter().find(|(known, _)| *known == name).map_or(&[], |(_, entries)| entries)
}

/// The functions in which a statically linked glibc starts and ends a thread.
pub(super) const LIFE_CYCLE: [&str; 3] = ["start_thread", "__call_tls_dtors", "__nptl_free_tcb"];

/// The unwinder's search for a frame's description, which takes the loader's lock and fills a cache.
pub(super) const FRAME_SEARCH: &str = "_Unwind_Find_FDE";
