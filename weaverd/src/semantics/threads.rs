//! The functions with which Rust's standard library starts, ends and waits for threads.
//!
//! Their bookkeeping races in every program, and no order of it can be told from another. It is
//! muted, so that it does not multiply the interleavings. A function that can run the program's own
//! code, such as the destructor of a thread's result, never is.

use super::names::{demangled, dropped_type, is_in_std, without_generics};
use super::roles::{Entry, Role};

/// What is known of a Rust program as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Build {
    /// Whether its root crate was compiled without optimisation, so that std's generic functions
    /// have nothing of the program inlined in them.
    pub is_unoptimised: bool,
    /// Whether it has a `#[global_allocator]`.
    pub has_own_allocator: bool,
    /// Whether the C library runs the destructors of its thread-locals, rather than std.
    pub libc_runs_destructors: bool,
}

impl Build {
    /// Reads a table of symbol names.
    pub fn of(names: &[u8]) -> Build {
        let has = |name: &str| memchr::memmem::find(names, name.as_bytes()).is_some();
        // Any optimisation inlines `<() as Termination>::report`.
        let reports = ["$RP$$u20$as$u20$std..process..Termination$GT$6report", "3std7processuNtB"];
        Build {
            is_unoptimised: reports.into_iter().any(has),
            has_own_allocator: !has("__rdl_alloc") && has("__rust_alloc"),
            libc_runs_destructors: has("__cxa_thread_atexit_impl"),
        }
    }
}

/// A function of `std::thread` or `std::sys`: the ends that its path has had, and its role.
struct Rule {
    ends: &'static [&'static str],
    role: fn(Build) -> Role,
}

const MUTED: Role = Role::Entry(&[Entry::Mute]);
const LEAVE_SCOPE: Role = Role::Entry(&[Entry::LeaveScope, Entry::Mute]);
/// A park may end for nothing.
const PARK: Role = Role::Entry(&[Entry::Park, Entry::Wait(0)]);

const RULES: &[Rule] = &[
    Rule { ends: &["::spawn_unchecked", "::spawn_unchecked_"], role: |_| MUTED },
    Rule { ends: &["::unix::Thread::new", "::thread::Thread::new"], role: |_| MUTED },
    Rule { ends: &["::run_spawn_hooks"], role: |_| MUTED },
    Rule { ends: &["::ChildSpawnHooks::run"], role: |_| MUTED },
    Rule { ends: &["::make_handler"], role: |_| MUTED },
    Rule { ends: &["::drop_handler"], role: |_| MUTED },
    Rule { ends: &["::guard::key::enable"], role: |_| MUTED },
    Rule { ends: &["::guard::key::enable::run"], role: thread_cleanup },
    Rule { ends: &["::increment_num_running_threads"], role: |_| MUTED },
    Rule { ends: &["::decrement_num_running_threads"], role: |_| LEAVE_SCOPE },
    Rule { ends: &["::JoinInner::join"], role: |_| MUTED },
    Rule { ends: &["::scoped::scope"], role: scope },
    Rule { ends: &["::Thread::park"], role: |_| Role::ScopeSleep },
    Rule { ends: &["::functions::park", "::thread::park"], role: |_| PARK },
    Rule { ends: &["::functions::park_timeout", "::thread::park_timeout"], role: |_| PARK },
];

fn thread_cleanup(build: Build) -> Role {
    if build.libc_runs_destructors { MUTED } else { Role::None }
}

fn scope(build: Build) -> Role {
    if build.is_unoptimised { Role::Scope } else { Role::None }
}

/// The role of a Rust function.
pub fn role(mangled: &str, build: Build) -> Role {
    if let Some(result) = super::atomics::spurious_result(mangled) {
        return Role::Wait(result);
    }
    // Demangling every name would take longer than a small search.
    let hints = ["6thread", "..thread..", "12thread_local", "stack_overflow", "load"];
    let may_match = is_in_std(mangled) && hints.iter().any(|hint| mangled.contains(hint));
    if !may_match && !mangled.contains("8unlogged") {
        return Role::None;
    }
    let name = demangled(mangled);
    if let Some(dropped) = dropped_type(&name) {
        return role_of_drop(dropped);
    }
    if is_own_thread_local(&name) {
        return MUTED;
    }
    let path = without_generics(&name);
    if path == "weaver::session::unlogged" {
        return MUTED;
    }
    if path.starts_with("core::sync::atomic::") && path.ends_with("load") {
        return Role::ScopeCount;
    }
    rule_for(&path).map_or(Role::None, |rule| (rule.role)(build))
}

fn rule_for(path: &str) -> Option<&'static Rule> {
    // A program may implement its own trait, with any names, for a type of std.
    let is_std = path.starts_with("std::thread::") || path.starts_with("std::sys::");
    let matches = |rule: &&Rule| rule.ends.iter().any(|end| path.ends_with(end));
    RULES.iter().filter(|_| is_std && !path.contains(" as ")).find(matches)
}

/// Whether a function destroys one of the thread-locals through which libtest captures output.
fn is_own_thread_local(name: &str) -> bool {
    const HOOKS: &str = "std::thread::spawnhook::SpawnHooks";
    const OUTPUT: &str = "core::option::Option<alloc::sync::Arc<\
        std::sync::poison::mutex::Mutex<alloc::vec::Vec<u8>>>>";
    name.strip_prefix("std::sys::thread_local::native::eager::destroy::<core::cell::Cell<")
        .and_then(|rest| rest.strip_suffix(">>"))
        .is_some_and(|held| held == HOOKS || held == OUTPUT)
}

fn role_of_drop(dropped: &str) -> Role {
    let counted = dropped.strip_prefix("alloc::sync::Arc<");
    let inner = counted.or(dropped.strip_prefix("alloc::sync::ArcInner<")).unwrap_or(dropped);
    let (path, arguments) = inner.split_at(inner.find(['<', '>', ',']).unwrap_or(inner.len()));
    if !path.starts_with("std::thread::") {
        return Role::None;
    }
    match path.rsplit("::").next().unwrap_or_default() {
        "ScopeData" | "Thread" | "Inner" => MUTED,
        // `is_finished` reads the count that a thread lowers when it lets go of its result.
        "Packet" if counted.is_some() && has_no_destructor(arguments) => {
            Role::Entry(&[Entry::MuteButOneAtomic])
        }
        "Packet" | "JoinInner" | "JoinHandle" | "ScopedJoinHandle"
            if has_no_destructor(arguments) =>
        {
            MUTED
        }
        _ => Role::None,
    }
}

/// Whether the types in a list are surely dropped without running any code.
fn has_no_destructor(types: &str) -> bool {
    const PLAIN: &str = "bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize str \
        core::option::Option core::result::Result core::time::Duration std::time::Instant";
    let mut words = types.split(|c: char| !c.is_alphanumeric() && c != ':' && c != '_');
    words.all(|word| {
        word.bytes().all(|digit| digit.is_ascii_digit()) || PLAIN.split(' ').any(|it| it == word)
    })
}

#[cfg(test)]
mod tests;
