//! The functions of async executors at which a thread is stopped, recognised by symbol.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind, Register};
use object::{Object, ObjectSection, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Elf;
use super::names::without_generics;

/// Where `poll` is in the vtable of a `dyn Future`: after the destructor, size and alignment.
pub const POLL_SLOT: u64 = 24;

/// What a thread is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// Poll the tokio task in its first argument.
    TokioPoll,
    /// Queue the task in its second argument on the current-thread scheduler that its first refers
    /// to, in a version of tokio whose tasks do not know their scheduler until they are polled.
    TokioQueue,
    /// Poll the async-task task in its first argument.
    AsyncTaskRun,
    /// Poll the tasks of a futures `LocalPool`.
    PoolRun,
    /// Call through [`POLL_SLOT`] of a vtable, where a `LocalPool` may be polling a task.
    PoolPoll {
        /// The number of the register that points to the vtable.
        vtable: usize,
        /// The length of the call instruction.
        len: u64,
    },
    /// Draw a number below its first argument, which says where a `select!` starts.
    Select,
    /// Put off the waker in its first argument until tokio has polled its driver.
    Defer,
    /// Wake the future that tokio's `block_on` runs.
    WakeMain,
    /// Make a tokio `Sleep`, alone or for a timeout.
    Timer,
    /// Pause tokio's clock.
    PauseTime,
    /// Advance the paused clock by the duration in its second and third arguments.
    AdvanceTime,
    /// Run tasks in an executor whose order Weaver cannot vary.
    Unknown(&'static str),
}

/// What a function is to an executor.
#[derive(Clone, Copy)]
enum Role {
    Hook(Hook),
    Schedule,
    WakeByValue,
    CountsNotifications,
    RunLoop,
    Tick,
    PollsObject,
}

/// Part of a mangled name, which saves demangling the rest, then the start and end of the path.
const ROLES: &[(&str, &str, &str, Role)] = &[
    ("3raw4poll", "tokio::runtime::task::", "::poll", Role::Hook(Hook::TokioPoll)),
    ("8schedule", "tokio::runtime::task::raw", "::schedule", Role::Schedule),
    ("8schedule", "tokio::runtime::basic_scheduler::", "::schedule", Role::Hook(Hook::TokioQueue)),
    ("11wake_by_val", "tokio::runtime::task::waker", "::wake_by_val", Role::WakeByValue),
    ("notified_by_val", "tokio::runtime::task::state::", "_by_val", Role::CountsNotifications),
    ("12thread_rng_n", "tokio::macros::", "::thread_rng_n", Role::Hook(Hook::Select)),
    ("12thread_rng_n", "tokio::util::rand", "::thread_rng_n", Role::Hook(Hook::Select)),
    ("9gen_index", "futures_util::async_await::", "::gen_index", Role::Hook(Hook::Select)),
    ("5defer", "tokio::runtime::context", "context::defer", Role::Hook(Hook::Defer)),
    ("11wake_by_", "tokio::runtime::scheduler::current_thread::wake", "", WAKE_MAIN),
    ("4wake", "tokio::runtime::park::wake", "", WAKE_MAIN),
    ("11wake_by_ref", "tokio::runtime::park::wake", "", WAKE_MAIN),
    ("arc_raw", "tokio::util::wake::wake", "", WAKE_MAIN),
    ("11new_timeout", "tokio::time::", "::Sleep::new_timeout", Role::Hook(Hook::Timer)),
    ("5pause", "tokio::time::clock::", "::pause", Role::Hook(Hook::PauseTime)),
    ("7advance", "tokio::time::clock::", "::Clock::advance", Role::Hook(Hook::AdvanceTime)),
    ("3run", "async_task::raw::", "::RawTask::run", Role::Hook(Hook::AsyncTaskRun)),
    ("8schedule", "async_task::raw", "::schedule", Role::Schedule),
    ("6Runner", "async_executor::Runner", "", Role::RunLoop),
    ("8try_tick", "async_executor::", "::try_tick", Role::Tick),
    ("4tick", "async_executor::", "", Role::Tick),
    ("9poll_pool", "futures_executor::", "::poll_pool", Role::Hook(Hook::PoolRun)),
    ("4poll", "futures_task::future_obj::LocalFutureObj", "::poll", Role::PollsObject),
    ("9poll_next", "futures_util::stream::futures_unordered::", "::poll_next", Role::PollsObject),
    ("4work", "futures_executor::thread_pool::", "::work", unknown("futures' ThreadPool")),
    ("3run", "futures_executor::thread_pool::", "::Task::run", unknown("futures' ThreadPool")),
    ("3run", "glommio::task::raw::", "::run", unknown("glommio")),
    ("3raw4poll", "monoio::task::", "::poll", unknown("monoio")),
    ("4poll", "embassy_executor::raw::", "::poll", unknown("embassy")),
];
const WAKE_MAIN: Role = Role::Hook(Hook::WakeMain);
const CRATES: [&str; 8] = [
    "tokio",
    "futures_",
    "async_task",
    "async_executor",
    "async_io",
    "glommio",
    "monoio",
    "embassy_executor",
];

/// Whether a crate is an executor or one of the parts that they are made of.
pub fn is_executor_crate(name: &str) -> bool {
    let parts = ["mio", "polling", "parking", "event_listener", "async_lock", "async_channel"];
    let futures = ["core", "util", "task", "executor", "channel", "lite"];
    match name.strip_prefix("futures_") {
        Some(part) => futures.contains(&part),
        None => CRATES.contains(&name) || parts.contains(&name),
    }
}

const fn unknown(executor: &'static str) -> Role {
    Role::Hook(Hook::Unknown(executor))
}

/// The executors in one ELF file, by file address.
#[derive(Default)]
pub struct Executors {
    pub hooks: FxHashMap<u64, Hook>,
    /// The functions in tasks' vtables that put a task in its executor's queue.
    pub schedules: FxHashSet<u64>,
    /// The `wake` of the wakers of tokio's tasks.
    pub wakes: FxHashSet<u64>,
    /// Whether tokio's vtables have a `schedule`, which its early versions lack.
    pub tokio_schedules: bool,
    /// Whether a task of tokio's holds the id of its owner, which a blocking one does not have.
    pub tokio_has_owners: bool,
    /// Whether tokio counts a task's place in a queue as a reference to it.
    pub tokio_counts_notifications: bool,
    /// The functions that name async-executor or one of its types.
    pub of_async_executor: FxHashSet<u64>,
    /// Whether async-executor's loop is linked. It alone promises no order.
    pub has_run_loop: bool,
    /// async-executor's functions that promise to poll one task, if one is ready.
    pub ticks: Vec<Range<u64>>,
    /// Whether there are timers with no hook.
    pub has_unseen_timers: bool,
}

impl Executors {
    pub fn new(elf: &Elf) -> Executors {
        let mut executors = Executors::default();
        let names = elf.section_by_name(".strtab").and_then(|section| section.data().ok());
        let finders = CRATES.map(memchr::memmem::Finder::new);
        let mentions_one = |text: &[u8]| finders.iter().any(|finder| finder.find(text).is_some());
        if !names.is_some_and(mentions_one) {
            return executors;
        }
        let mut object_pollers = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.is_definition()) {
            let Ok(name) = symbol.name() else { continue };
            if !mentions_one(name.as_bytes()) {
                continue;
            }
            let code = symbol.address()..symbol.address().saturating_add(symbol.size());
            if symbol.kind() != object::SymbolKind::Text {
                executors.tokio_has_owners |= name.contains("NEXT_OWNED_TASKS_ID");
                continue;
            }
            executors.has_unseen_timers |= name.contains("8async_io");
            if name.contains("async_executor") {
                executors.of_async_executor.insert(code.start);
            }
            let role = role_of(name);
            if matches!(role, Some(Role::PollsObject | Role::Hook(Hook::PoolRun))) {
                object_pollers.push(code.clone());
            }
            match role {
                Some(Role::Hook(hook)) => drop(executors.hooks.insert(code.start, hook)),
                Some(Role::Schedule) => {
                    executors.schedules.insert(code.start);
                    executors.tokio_schedules |= name.contains("5tokio7runtime4task3raw");
                }
                Some(Role::WakeByValue) => drop(executors.wakes.insert(code.start)),
                Some(Role::CountsNotifications) => executors.tokio_counts_notifications = true,
                Some(Role::RunLoop) => executors.has_run_loop = true,
                Some(Role::Tick) => executors.ticks.push(code),
                Some(Role::PollsObject) | None => {}
            }
        }
        if executors.tokio_has_owners {
            executors.hooks.retain(|_, hook| *hook != Hook::TokioQueue);
        }
        if executors.hooks.values().any(|hook| *hook == Hook::PoolRun) {
            executors.hooks.extend(object_pollers.iter().flat_map(|code| poll_calls(elf, code)));
        }
        executors
    }
}

fn role_of(mangled: &str) -> Option<Role> {
    // Most names that mention an executor are of std's generic functions.
    if ["_ZN4core", "_ZN5alloc", "_ZN3std"].iter().any(|start| mangled.starts_with(start)) {
        return None;
    }
    let mut possible = ROLES.iter().filter(|(part, ..)| mangled.contains(part)).peekable();
    possible.peek()?;
    let path = without_generics(&format!("{:#}", rustc_demangle::demangle(mangled)));
    let found = possible.find(|(_, start, end, _)| path.starts_with(start) && path.ends_with(end));
    found.map(|(.., role)| *role)
}

/// The calls in a function that may poll a `dyn Future`. Optimised code has no function for that.
fn poll_calls(elf: &Elf, code: &Range<u64>) -> Vec<(u64, Hook)> {
    let len = code.end - code.start;
    let bytes = elf.sections().find_map(|section| section.data_range(code.start, len).ok()?);
    let decoder = Decoder::with_ip(64, bytes.unwrap_or_default(), code.start, DecoderOptions::NONE);
    let calls = decoder.into_iter().filter(|call| {
        call.flow_control() == FlowControl::IndirectCall
            && call.op0_kind() == OpKind::Memory
            && call.memory_base().is_gpr64()
            && call.memory_base() != Register::RSP
            && call.memory_index() == Register::None
            && call.memory_displacement64() == POLL_SLOT
    });
    let hook = |call: iced_x86::Instruction| {
        (call.ip(), Hook::PoolPoll { vtable: call.memory_base().number(), len: call.len() as u64 })
    };
    calls.map(hook).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hook_of(mangled: &str) -> Option<Hook> {
        role_of(mangled)
            .and_then(|role| if let Role::Hook(hook) = role { Some(hook) } else { None })
    }

    #[test]
    fn both_manglings_name_a_hook_and_its_closures_do_not() {
        let poll = Some(Hook::TokioPoll);
        assert_eq!(hook_of("_ZN5tokio7runtime4task3raw4poll17h0123456789abcdefE"), poll);
        assert_eq!(hook_of("_RINvNtNtNtCs1_5tokio7runtime4task3raw4polluuE"), poll);
        let closure =
            "_ZN5tokio7runtime7context5defer28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE";
        assert_eq!(hook_of(closure), None);
        assert_eq!(hook_of("_ZN8my_tokio7runtime4task3raw4poll17h0123456789abcdefE"), None);
    }
}
