//! The agent: the few routines that weaverd maps into a subject.
//!
//! It logs steps, saves and loads thread contexts, makes system calls on weaverd's behalf, rewinds
//! memory and replaces `malloc`. It decides nothing. `build.rs` compiles it on its own.
#![no_std]

#[allow(dead_code)]
#[path = "../abi/mod.rs"]
mod abi;
mod heap;

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ptr;

use abi::layout::{self, PAGE};
use abi::quick_calls::{self, Words};
use abi::{Context, Control, Pace, command, flag, reason};

macro_rules! control_field {
    ($($field:ident).+) => { layout::CONTROL + offset_of!(Control, $($field).+) as u64 };
}

global_asm!(
    include_str!("stubs.s"),
    include_str!("scans.s"),
    stopped = sym stopped,
    serve = sym serve,
    spilled_rcx = const control_field!(spilled_rcx),
    spilled_rsp = const control_field!(spilled_rsp),
    target = const control_field!(target),
    budget = const control_field!(budget),
    log_next = const control_field!(log_next),
    extra = const control_field!(extra),
    mask = const control_field!(mask),
    reason = const control_field!(reason),
    site = const control_field!(site),
    context = const control_field!(context),
    resume = const control_field!(resume),
    classes = const control_field!(classes),
    muted = const control_field!(pace.muted),
    next_atomic_is_step = const control_field!(pace.next_atomic_is_step),
    fuel = const control_field!(pace.fuel),
    saved_fuel = const control_field!(pace.saved_fuel),
    loaded = const control_field!(pace.loaded),
    orderings = const control_field!(pace.orderings),
    logs_notes = const control_field!(logs_notes),
    callers = const control_field!(pace.callers),
    agents_turn = const control_field!(agents_turn),
    may_yield = const control_field!(may_yield),
    trapped = const control_field!(trapped),
    HANDOVER_YIELDS = const abi::HANDOVER_YIELDS,
    extended = const offset_of!(Context, extended),
    STACK = const layout::STACK,
    SHADOW = const layout::SHADOW,
    JUMPS = const layout::JUMPS,
    CODE = const layout::CODE,
    LOG_END = const layout::LOG_END,
    HEAP = const layout::HEAP,
    HEAP_BYTES = const layout::HEAP_END - layout::HEAP,
    FREED_BITS = const layout::FREED_BITS,
    LOGGED = const flag::LOGGED,
    ALWAYS = const flag::ALWAYS,
    UNMUTABLE = const flag::UNMUTABLE,
    SILENT = const flag::SILENT,
    FREED = const flag::FREED,
    STOP_DUE = const reason::DUE,
    STOP_LOG_FULL = const reason::LOG_FULL,
    STOP_FREED = const reason::FREED,
    STOP_SITE = const reason::SITE,
    STOP_MISS = const reason::MISS,
    STOP_SYSCALL = const reason::SYSCALL,
);

unsafe extern "C" {
    /// Loads the current context and jumps to `Control::resume`.
    fn weaver_enter() -> !;
}

fn control() -> &'static mut Control {
    // SAFETY: weaverd maps the block before any agent code runs, and only touches it during stops.
    unsafe { &mut *(layout::CONTROL as *mut Control) }
}

fn context(control: &Control) -> &'static mut Context {
    // SAFETY: weaverd points this at a slot of the context table.
    unsafe { &mut *(control.context as *mut Context) }
}

struct OwnMemory;

impl Words for OwnMemory {
    fn get(&mut self, address: u64) -> u64 {
        // SAFETY: the subject passed this pointer; a bad one faults, as its own use of it would.
        unsafe { ptr::read_unaligned(address as *const u64) }
    }

    fn get_half(&mut self, address: u64) -> u32 {
        // SAFETY: as in `get`.
        unsafe { ptr::read_unaligned(address as *const u32) }
    }

    fn set(&mut self, address: u64, value: u64) {
        // SAFETY: as in `get`.
        unsafe { ptr::write_unaligned(address as *mut u64, value) }
    }
}

fn enter(control: &mut Control, pace: Pace) -> ! {
    control.pace = pace;
    // SAFETY: the context and the resume address are both set.
    unsafe { weaver_enter() }
}

/// Runs when a thread's registers have been saved. Returning hands over to weaverd.
extern "C" fn stopped() {
    let control = control();
    let thread = context(control);
    thread.pace = control.pace;
    if control.sets_fs_base {
        // SAFETY: the kernel allows it. The thread may have set either base by itself.
        unsafe {
            asm!("rdfsbase {}", "rdgsbase {}", out(reg) thread.registers.fs_base,
                out(reg) thread.attributes.gs_base, options(nostack));
        }
    }
    if control.reason != reason::SYSCALL {
        return;
    }
    control.leaves_calls |= quick_calls::is_observable(thread);
    if control.leaves_calls {
        return;
    }
    let Some(result) = quick_calls::answer(control, thread, &mut OwnMemory) else { return };
    thread.registers.rax = result as u64;
    if thread.pace.charge_call() {
        enter(control, thread.pace);
    }
    control.reason = reason::NO_CREDIT;
}

/// Carries out one command. Returning hands over to weaverd.
extern "C" fn serve() {
    let control = control();
    if control.rewind && !rewind(control) {
        control.reason = reason::NEW_PAGES;
        return;
    }
    match control.command {
        command::RESUME => {
            heap::set_thread(control.thread);
            let thread = context(control);
            if control.sets_fs_base {
                // SAFETY: the kernel allows it, and the agent has no thread-local storage.
                unsafe { asm!("wrfsbase {}", in(reg) thread.registers.fs_base, options(nostack)) };
                // SAFETY: likewise.
                unsafe { asm!("wrgsbase {}", in(reg) thread.attributes.gs_base, options(nostack)) };
            }
            enter(control, thread.pace)
        }
        command::SYSCALL => control.result = syscall(control.arguments),
        command::ATTEMPT => attempt(control),
        command::CALL => {
            // SAFETY: weaverd names an ifunc resolver, which takes no arguments.
            let function: extern "C" fn() -> i64 =
                unsafe { core::mem::transmute(control.arguments[0]) };
            control.result = function();
        }
        _ => {}
    }
    control.reason = reason::DONE;
}

fn syscall([number, a, b, c, d, e, f]: [u64; 7]) -> i64 {
    let result;
    // SAFETY: the call is the subject's own, or one that weaverd chose for it.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

fn attempt(control: &mut Control) {
    const O_NONBLOCK: u64 = 0o4000;
    let descriptor = control.arguments[1];
    let set_flags = |flags| syscall([72, descriptor, 4, flags, 0, 0, 0]);
    let flags = syscall([72, descriptor, 3, 0, 0, 0, 0]) as u64;
    let blocking = (flags as i64) >= 0 && flags & O_NONBLOCK == 0;
    if blocking {
        set_flags(flags | O_NONBLOCK);
    }
    control.result = syscall(control.arguments);
    control.blocking = blocking.into();
    if blocking {
        set_flags(flags);
    }
}

fn page_faults() -> u64 {
    let mut usage = [0u64; 18];
    syscall([98, 1, usage.as_mut_ptr() as u64, 0, 0, 0, 0]);
    usage[8] + usage[9]
}

/// Restores the dirty pages. The first write to any page since the snapshot takes a fault, so the
/// list is whole unless the process has faulted since the last rewind.
fn rewind(control: &mut Control) -> bool {
    let forced = control.faults == u64::MAX;
    if !forced && page_faults() != control.faults {
        return false;
    }
    for index in 0..control.dirty_pages {
        // SAFETY: weaverd lists only writable pages, each with its copy.
        unsafe {
            let page = *(layout::DIRTY_LIST as *const *mut u8).add(index as usize);
            let copy = (layout::PRISTINE + index * PAGE) as *const u8;
            ptr::copy_nonoverlapping(copy, page, PAGE as usize);
        }
    }
    if forced {
        control.faults = page_faults();
    }
    control.rewind = false;
    true
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only faults.
    unsafe { asm!("ud2", options(noreturn)) }
}
