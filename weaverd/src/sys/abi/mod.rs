//! What weaverd and its agent share. Both compile this module, so it uses `core` alone.

pub mod layout;
pub mod quick_calls;
mod registers;
pub mod reserve;

pub use registers::Registers;

/// Bits that classify a step. A site supplies some, and the class of its address the rest.
pub mod flag {
    /// The step is logged.
    pub const LOGGED: u8 = 1;
    /// Threads have been seen to contend for its address.
    pub const CONTENDED: u8 = 2;
    /// Its address is in the class that this execution concentrates on.
    pub const FOCUS: u8 = 4;
    /// It is logged whatever its address: an atomic, a system call, a tick.
    pub const ALWAYS: u8 = 8;
    /// It is a step even inside a muted function.
    pub const UNMUTABLE: u8 = 16;
    /// It is no step at all.
    pub const SILENT: u8 = 32;
    /// It is a probe.
    pub const PROBE: u8 = 64;
    /// Its address may have been freed.
    pub const FREED: u8 = 128;
}

/// What the agent does when it is next continued.
pub mod command {
    /// Stop again at once.
    pub const NOTHING: u32 = 0;
    /// Run the thread whose context is current.
    pub const RESUME: u32 = 1;
    /// Make the system call in `arguments`.
    pub const SYSCALL: u32 = 2;
    /// The same, with its first argument, a descriptor, made non-blocking for the call.
    pub const ATTEMPT: u32 = 3;
    /// Call the function at `arguments[0]`.
    pub const CALL: u32 = 4;
}

/// Why the agent has stopped.
pub mod reason {
    /// It has not.
    pub const NONE: u32 = 0;
    /// A command is done.
    pub const DONE: u32 = 1;
    /// The thread is about to take a step that it was not granted.
    pub const DUE: u32 = 2;
    /// The log has no room for the thread's next step.
    pub const LOG_FULL: u32 = 3;
    /// The thread's last step touches freed memory.
    pub const FREED: u32 = 4;
    /// The thread reached a branch to untranslated code, or ran out of fuel. The site says which.
    pub const SITE: u32 = 5;
    /// An indirect branch leads to untranslated code.
    pub const MISS: u32 = 6;
    /// The thread makes a system call that the agent cannot answer.
    pub const SYSCALL: u32 = 7;
    /// The agent answered a system call, and the thread has used up its credit for them.
    pub const NO_CREDIT: u32 = 8;
    /// A rewind was refused, because pages that it does not list may have been written.
    pub const NEW_PAGES: u32 = 9;
}

/// The counters of the running thread that translated code updates.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// Steps at or below this stack pointer are muted, until a return leaves it. Zero if none are,
    /// and `u64::MAX` while glibc starts or ends the thread.
    pub muted: u64,
    /// The stack pointer with which glibc, at that time, has called the program. Zero if it has not.
    pub callback: u64,
    /// What the first half of an unlocked read-modify-write read.
    pub loaded: u64,
    /// Loop iterations left until the next tick.
    pub fuel: u32,
    /// The fuel when muting began, so that muted code never moves a tick.
    pub saved_fuel: u32,
    /// What a system call sets `fuel` to, so that a loop that yields ticks at its yield.
    pub full_fuel: u32,
    /// System calls left until the next tick.
    pub credit: u32,
    /// The sum of a hash of each call that is under way.
    pub callers: u32,
    /// The flags of the step on which the current system call returns.
    pub call_flags: u8,
    /// One more than each of the last two orderings matched on in an atomic function, latest first.
    pub orderings: [u8; 2],
    /// Whether the program called the latest atomic function, rather than std.
    pub is_own_atomic: u8,
    /// Atomic operations left until one stops for a choice. Zero if none is to.
    pub until_choice: u32,
    /// Whether the next atomic operation is a step even though it is muted.
    pub next_atomic_is_step: bool,
    /// Whether `malloc` hands out blocks that other threads have just freed, and so is a step.
    pub takes_others_blocks: bool,
}

/// The size of the `xsave` area kept for each thread: enough for AVX-512.
pub const EXTENDED_STATE_BYTES: usize = 2752;

/// A thread's floating-point and vector registers.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct ExtendedState(pub [u8; EXTENDED_STATE_BYTES]);

/// A thread that is not running.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    pub registers: Registers,
    pub pace: Pace,
    pub tid: u64,
    pub robust_list: u64,
    pub signal_mask: u64,
    /// A `stack_t`: base, flags, size.
    pub signal_stack: [u64; 3],
    pub attributes: quick_calls::Attributes,
    pub extended: ExtendedState,
}

/// One entry of the step log.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Record {
    pub address: u64,
    /// The site's number in the low three bytes, its flags in the high one.
    pub site: u32,
    pub callers: u32,
    /// A length, or a system call's number and the low half of its second argument.
    pub extra: u32,
    /// Without [`flag::LOGGED`], this is muted code's synchronisation rather than a step.
    pub flags: u8,
}

/// What a record says that follows an atomic function's access, or stands for a fence.
#[derive(Clone, Copy)]
pub struct Note {
    /// What was in memory before a write, in the access's low bytes.
    pub before: u64,
    /// As in [`Pace`].
    pub orderings: [u8; 2],
    pub is_own: bool,
    /// The zero flag, which says that an exchange succeeded.
    pub is_equal: bool,
}

impl Note {
    pub fn of(record: &Record) -> Note {
        let [latest, previous, is_own, flags] = record.extra.to_le_bytes();
        let (is_own, is_equal) = (is_own != 0, flags & 1 << 6 != 0);
        Note { before: record.address, orderings: [latest, previous], is_own, is_equal }
    }

    /// The discriminant of the ordering that has `back` later ones.
    pub fn ordering(&self, back: usize) -> Option<u8> {
        self.orderings[back].checked_sub(1)
    }
}

/// The block through which weaverd steers the agent and the translated code.
#[repr(C)]
pub struct Control {
    pub spilled_rcx: u64,
    pub spilled_rsp: u64,
    pub spilled_other: u64,
    pub spilled_vector: [u64; 8],
    /// A part of the next step's address that its operand does not give.
    pub offset: u64,
    /// Where an indirect branch leads.
    pub target: u64,
    /// Steps that match `mask` and may still be taken.
    pub budget: u64,
    pub log_next: u64,
    pub pace: Pace,
    pub extra: u32,
    pub mask: u8,
    /// Whether [`Note`]s are logged.
    pub logs_notes: bool,
    /// Whether [`command::RESUME`] first restores the dirty pages.
    pub rewind: bool,
    /// Whether the agent leaves even quick calls to weaverd, as while a signal is pending.
    pub leaves_calls: bool,
    /// Set by weaverd with each command, and cleared by the agent when it has stopped again.
    pub agents_turn: bool,
    /// Whether the agent may wait for its turn by yielding.
    pub may_yield: bool,
    /// Whether the agent has executed `int3`, rather than the subject.
    pub trapped: bool,
    pub command: u32,
    pub reason: u32,
    pub site: u32,
    pub thread: u32,
    /// The address of the current [`Context`].
    pub context: u64,
    /// The code address at which the thread continues.
    pub resume: u64,
    pub arguments: [u64; 7],
    pub result: i64,
    /// Whether the descriptor of a [`command::ATTEMPT`] is a blocking one.
    pub blocking: u64,
    /// Virtual nanoseconds since the subject started.
    pub clock: u64,
    pub clock_reads: u64,
    pub futex_waiters: u64,
    pub pid: u64,
    /// The process's page faults at the last rewind, or `u64::MAX` to rewind regardless.
    pub faults: u64,
    pub dirty_pages: u64,
    /// Whether the agent can set a thread's `fs` base by itself.
    pub sets_fs_base: bool,
    /// The client's request, if that is what the thread stopped for.
    pub request: [u64; 4],
    pub reserve: reserve::Reserve,
    pub settled: reserve::Settled,
    /// The flags of each shadow byte.
    pub classes: [u8; 256],
    /// The flags of each system call, by the low half of its number.
    pub calls: [u8; 1 << 16],
}

/// The descriptor that the client writes its requests to.
pub const CHANNEL: u64 = 1000;

/// How often either side yields in wait for the other before it falls back on a trap.
pub const HANDOVER_YIELDS: u32 = 4;

impl Pace {
    /// Accounts for a system call that has returned. False if the thread is due a tick.
    pub fn charge_call(&mut self) -> bool {
        if self.muted == 0 && self.call_flags & flag::SILENT == 0 {
            self.fuel = self.full_fuel;
            self.credit = self.credit.saturating_sub(1);
        }
        self.credit > 0
    }
}
